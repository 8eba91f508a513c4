//! Matrix products.

use super::prelude::*;

operators! {
    "Gemm" => gemm,
    "GroupedMatMul" => grouped_matmul,
    "MatMul" => |node| node.inputs().map(|[a, b]| a.matmul(b).cast(a.dtype())),
}

pub fn gemm(node: Node) -> Result<Tensor> {
    let [a, b] = node.inputs()?;
    let ([_, _], dtype) = (b.sizes()?, a.dtype());
    ensure!(a.rank() == 2 || node.opset >= 29, "its first input has shape {:?}, but must have rank 2", a.shape());
    let a = if node.get("transA", false) && a.rank() > 1 { a.transposed() } else { a };
    let b = if node.get("transB", false) { b.transposed() } else { b };
    let (alpha, beta) = (node.get("alpha", 1.0), node.get("beta", 1.0));
    let is_fractional = dtype.is_integer() && (alpha.fract() != 0.0 || beta.fract() != 0.0);
    let product = a.widened().matmul(b.widened());
    let working = if is_fractional { DType::F64 } else { product.dtype() };
    let mut y = scaled(product.cast(working), alpha);
    if let Some(c) = node.optional(2).filter(|_| beta != 0.0) {
        y = y + scaled(c.cast(working), beta).broadcast_to(&y.shape());
    }
    Ok(y.cast(dtype))
}

fn scaled(x: Tensor, factor: f64) -> Tensor {
    if factor == 1.0 { x } else { x * factor }
}

/// Each group multiplies only the rows that chose it.
fn grouped_matmul<'a>(node: Node<'a>) -> Result<Tensor<'a>> {
    const MAX_UNROLLED: i64 = 512;
    let (builder, [x, weights, choices]) = (node.builder(), node.inputs()?);
    let weights = if node.get("transB", false) { weights.transposed() } else { weights };
    let ([rows, _], [groups, _, columns], [_, picks]) = (x.sizes()?, weights.sizes()?, choices.sizes()?);
    let choices = choices.expect_shape(&[rows.clone(), picks.clone()], "its input 'group_indices'").flatten();
    let choices = choices.positions(&groups);
    let bias = node.optional(3).map(|bias| bias.expect_shape(&[groups.clone(), columns.clone()], "the bias"));
    let add_group = |y: Tensor<'a>, group: &Dim| {
        let of_group = |all: Tensor<'a>| all.stride(0, group, 1, 1).squeeze(&[0]).widened();
        let chosen = choices.eq(group).true_positions();
        let product = x.take(0, chosen / &picks).widened().matmul(of_group(weights));
        let product = bias.map_or(product, |bias| product + of_group(bias)).cast(x.dtype());
        y.scatter(&[Index::At(chosen.unsqueeze(&[1])), Index::Axis(1)], product, None)
    };
    let zeros = builder.zeros(x.dtype(), &[choices.count(), columns.clone()]);
    // Unrolled, each group's weights are a constant that can be packed.
    let y = match groups.known().filter(|&groups| groups <= MAX_UNROLLED) {
        Some(groups) => (0..groups).fold(zeros, |y, group| add_group(y, &group.into())),
        None => {
            builder.repeat(&groups, &[zeros], 0, |group, y| Ok(Round::new(vec![add_group(y[0], group)], vec![])))?[0]
        }
    };
    Ok(y.reshape(&[rows, picks, columns]))
}
