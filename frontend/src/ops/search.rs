//! Operators that pick elements by their values. Most have results whose size the data decides.

use super::prelude::*;

operators! {
    "Compress" => compress,
    "NonZero" => non_zero,
    "TopK" => top_k,
    "Unique" => unique,
}

fn top_k(node: Node) -> Result<[Tensor; 2]> {
    let (builder, x) = (node.builder(), node.input(0)?);
    let (axis, last) = (x.axis(node.get("axis", -1))?, x.rank() - 1);
    let k = builder.size(&node.attribute::<i64>("k").map_or_else(|| node.input(1)?.to_dim(), |k| Ok(k.into()))?, "k");
    require!(builder, at_most(&k, x.size(axis)), "k is {}, but axis {} of shape {} is shorter", k, axis, x.shape());
    let order = x.move_axis(axis, last).argsort(last, node.get("largest", true));
    let indices = order.stride(last, 0, 1, k).move_axis(last, axis);
    Ok([x.take_along(axis, indices), indices])
}

fn non_zero(node: Node) -> Result<Tensor> {
    let (builder, x) = (node.builder(), node.input(0)?);
    let mut rest = x.cast(DType::Bool).flatten().true_positions();
    if x.rank() == 0 {
        return Ok(builder.zeros(DType::I64, &[Dim::ZERO, rest.count()]));
    }
    let mut rows = vec![];
    for size in x.shape()[1..].iter().rev() {
        rows.push((rest % size).known_below(size));
        rest = rest / size;
    }
    rows.push(rest.known_below(&x.size(0)));
    rows.reverse();
    Ok(builder.stack(&rows, 0))
}

/// The first input and the axis to work along. With no `axis` attribute, the input is flattened.
fn input_and_axis(node: Node) -> Result<(Tensor, usize)> {
    let x = node.input(0)?;
    node.attribute("axis").map_or(Ok((x.flatten(), 0)), |axis| Ok((x, x.axis(axis)?)))
}

fn compress(node: Node) -> Result<Tensor> {
    let ((x, axis), condition) = (input_and_axis(node)?, node.input(1)?);
    let [length] = condition.sizes()?;
    // The condition may be shorter than the axis, or longer.
    Ok(x.take(axis, condition.cast(DType::Bool).stride(0, 0, 1, length.min(x.size(axis))).true_positions()))
}

/// The positions that sort the rows of a matrix as words are sorted. Equal rows keep their order.
fn sort_rows(rows: Tensor) -> Result<Tensor> {
    let (builder, [count, width]) = (rows.builder(), rows.sizes()?);
    if width == 1 {
        return Ok(rows.flatten().argsort(0, false));
    }
    let sorted = builder.repeat(&width, &[builder.range(count)], 0, |round, order| {
        let column = rows.stride(1, &width - 1 - round, 1, 1).flatten();
        Ok(Round::new(vec![order[0].take(0, column.take(0, order[0]).argsort(0, false))], vec![]))
    });
    Ok(sorted?[0])
}

/// The order that undoes another.
fn inverse(order: Tensor) -> Tensor {
    order.scatter(&[Index::At(order)], order.builder().range(order.count()), None)
}

fn unique(node: Node) -> Result<[Tensor; 4]> {
    let (builder, (x, axis)) = (node.builder(), input_and_axis(node)?);
    let (slices, count) = (x.move_axis(axis, 0), x.size(axis));
    let rows = slices.reshape(&[count.clone(), slices.shape()[1..].iter().product()]);
    let order = sort_rows(rows)?;
    let (own, previous) = (rows.take(0, order), rows.take(0, order.take(0, builder.range(&count) - 1)));
    let differs = !(own.eq(previous) | own.is_nan() & previous.is_nan());
    let is_first = differs.max_over(&[1]).flatten() | builder.range(&count).eq(0);
    let starts = is_first.true_positions();
    let mut indices = order.take(0, starts);
    let mut groups = (is_first.cast(DType::I64).scan(Reducer::Sum, 0) - 1).take(0, inverse(order));
    let mut counts = starts.pad_axis(0, -1, 1, &count) - starts;
    if !node.get("sorted", true) {
        let by_appearance = indices.argsort(0, false);
        (indices, counts) = (indices.take(0, by_appearance), counts.take(0, by_appearance));
        groups = inverse(by_appearance).take(0, groups);
    }
    Ok([x.take(axis, indices), indices, groups, counts])
}
