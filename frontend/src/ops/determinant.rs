//! Determinants, by Gaussian elimination with partial pivoting.

use super::prelude::*;
use super::reduce::position_of;

operators! {
    "Det" => det,
}

fn det(node: Node) -> Result<Tensor> {
    let (builder, x) = (node.builder(), node.input(0)?);
    let (axis, size) = (x.axis(-2)?, x.size(x.axis(-1)?));
    let batch = &x.shape()[..axis];
    let matrices =
        x.widened().expect_shape(&[batch, &[size.clone(), size.clone()]].concat(), "the matrix").merge_axes(0..axis);
    let ones = builder.full(matrices.dtype(), &[matrices.size(0), Dim::ONE, Dim::ONE], 1);
    let last = builder.repeat(&size, &[matrices, ones], 0, |step, state| {
        let rows = builder.range(&size).along(1, 3);
        let best = position_of(Reducer::Max, rows.ge(step).select(state[0].stride(2, step, 1, 1).abs(), -1), 1, false);
        let source = rows.eq(step).select(best, rows.eq(best).select(step, rows));
        let a = state[0].gather(&Index::along(1, source), &matrices.shape());
        let (row, column) = (a.stride(1, step, 1, 1), a.stride(2, step, 1, 1));
        let pivot = row.stride(2, step, 1, 1);
        let factors = (rows.gt(step) & pivot.ne(0)).select(column / pivot, 0);
        Ok(Round::new(vec![a - factors * row, state[1] * best.eq(step).select(pivot, -pivot)], vec![]))
    })?;
    Ok(last[1].reshape(batch).cast(x.dtype()))
}
