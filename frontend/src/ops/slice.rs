//! Operators that cut parts out of a tensor or add a border to it.

use onrush_ir::dim::dims;

use super::prelude::*;
use crate::limits::MAX_ELEMENTS;

operators! {
    "CenterCropPad" => center_crop_pad,
    "Pad" => pad,
    "Slice" => slice,
    "Split" => split,
    "Trilu" => trilu,
}

/// Integers that are an attribute in older opsets and an input in newer ones.
fn list(node: Node, position: usize, name: &str) -> Result<Option<Vec<Dim>>> {
    Ok(node.dims(position)?.or_else(|| node.attribute(name).map(|values: Vec<i64>| dims(&values))))
}

/// `negative` where `sign` is, and `otherwise` elsewhere.
pub fn by_sign(sign: &Dim, negative: impl Into<Dim>, otherwise: impl Into<Dim>) -> Dim {
    sign.min(0).if_zero(otherwise, negative)
}

fn slice(node: Node) -> Result<Tensor> {
    let (builder, x) = (node.builder(), node.input(0)?);
    let bounds = |position, name| list(node, position, name)?.ok_or_else(|| invalid!("its {name} are missing"));
    let (starts, ends) = (bounds(1, "starts")?, bounds(2, "ends")?);
    let axes = x.axes(&node.axes(3)?.unwrap_or_else(|| (0..starts.len() as i64).collect()))?;
    let steps = node.dims(4)?.unwrap_or(vec![Dim::ONE; starts.len()]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        "its starts, ends, axes and steps differ in length"
    );
    let (mut origin, mut strides, mut shape) = (vec![Dim::ZERO; x.rank()], vec![Dim::ONE; x.rank()], x.shape());
    for (axis, start, end, step) in itertools::izip!(axes, starts, ends, steps) {
        require!(builder, any([below(&step, 0), below(0, &step)]), "a step is 0");
        let (size, step) = (x.size(axis), step.min(MAX_ELEMENTS).max(-MAX_ELEMENTS));
        // Going backward, the positions lie in -1..size rather than 0..=size.
        let (low, high) = (by_sign(&step, -1, 0), by_sign(&step, &size - 1, &size));
        let start = position(builder, &start, &size, &Dim::ZERO, &high);
        let end = position(builder, &end, &size, &low, &high);
        let mut distance = by_sign(&step, &start - &end, &end - &start);
        if !(is_computed(&start) && is_computed(&end) && builder.assume(at_most(0, &distance))) {
            distance = distance.max(0);
        }
        let length = distance.ceil_div(step.max(-&step).max(1));
        (origin[axis], strides[axis]) = (start, if length.range().max > 1 { step } else { Dim::ONE });
        shape[axis] = length;
    }
    Ok(x.slice(&origin, &strides, &shape))
}

/// Whether a position is a plain formula of sizes.
fn is_computed(position: &Dim) -> bool {
    position.atoms().iter().all(|atom| atom.as_symbol().is_some())
}

/// A bound of a slice as a position in `low..=high`.
fn position(builder: &Builder, bound: &Dim, size: &Dim, low: &Dim, high: &Dim) -> Dim {
    match bound.known() {
        Some(MAX_ELEMENTS..) => return high.clone(),
        Some(far) if far < -MAX_ELEMENTS => return low.min(high),
        _ => {}
    }
    // A bound that is computed from sizes, or is just one element from the edge, is seldom meant to be clamped.
    let is_meant = bound.known().is_none_or(|bound| bound.abs() == 1);
    let holds = |condition| if is_meant { builder.assume(condition) } else { builder.proves(&condition) };
    let counted = match () {
        _ if Dim::ZERO.at_most(bound) => bound.clone(),
        _ if bound.at_most(0) && holds(below(bound, 0)) => bound + size,
        _ if holds(at_most(0, bound)) => bound.clone(),
        _ => by_sign(bound, bound + size, bound),
    };
    let raised = if holds(at_most(low, &counted)) { counted } else { counted.max(low) };
    if holds(at_most(&raised, high)) { raised } else { raised.min(high) }
}

/// The parts of `x` with these sizes along an axis.
pub fn split_into<'a>(x: Tensor<'a>, axis: usize, sizes: &[Dim]) -> Vec<Tensor<'a>> {
    let (builder, mut start) = (x.builder(), Dim::ZERO);
    let sizes = sizes.iter().map(|size| builder.size(size, "the size of a part")).collect_vec();
    let adds_up = equal(sizes.iter().sum::<Dim>(), x.size(axis));
    require!(builder, adds_up, "the parts {} do not add up to axis {} of shape {}", sizes, axis, x.shape());
    let part = |size: &Dim| {
        let end = &start + size;
        x.stride(axis, std::mem::replace(&mut start, end), 1, size)
    };
    sizes.iter().map(part).collect()
}

fn split(node: Node) -> Result<Vec<Tensor>> {
    let (x, count) = (node.input(0)?, node.output_count() as i64);
    let axis = x.axis(node.get("axis", 0))?;
    let sizes = list(node, 1, "split")?.filter(|sizes| !sizes.is_empty()).unwrap_or_else(|| {
        let (size, is_even) = (x.size(axis), node.attribute::<i64>("num_outputs").is_none());
        let part = if is_even { size.floor_div(count) } else { size.ceil_div(count) };
        (0..count)
            .map(|before| if is_even { part.clone() } else { (&size - &part * before).min(&part).max(0) })
            .collect()
    });
    let parts = node.get("num_outputs", sizes.len() as i64);
    ensure!(parts == count && sizes.len() as i64 == count, "it has {count} outputs for {parts} parts");
    Ok(split_into(x, axis, &sizes))
}

#[derive(Clone, Copy, PartialEq)]
enum Border {
    Constant,
    Edge,
    Reflect,
    Wrap,
}

/// An amount of padding, made small enough that sums of such cannot overflow. One that this changes stays too large.
fn bounded(amount: &Dim) -> Dim {
    let is_from_sizes = amount.known().is_none() && amount.symbols().all(|symbol| symbol.max <= MAX_ELEMENTS);
    if is_from_sizes { amount.clone() } else { amount.min(4 * MAX_ELEMENTS).max(-4 * MAX_ELEMENTS) }
}

fn pad(node: Node) -> Result<Tensor> {
    let (builder, x) = (node.builder(), node.input(0)?);
    let pads = list(node, 1, "pads")?.ok_or_else(|| invalid!("its pads are missing"))?;
    let axes = node.constant_ints(3)?.map_or(Ok((0..x.rank()).collect()), |axes| x.axes(&axes))?;
    ensure!(pads.len() == 2 * axes.len(), "it has {} pads for {} axes", pads.len(), axes.len());
    let (mut before, mut after) = (vec![Dim::ZERO; x.rank()], vec![Dim::ZERO; x.rank()]);
    for (position, &axis) in axes.iter().enumerate() {
        (before[axis], after[axis]) = (bounded(&pads[position]), bounded(&pads[axes.len() + position]));
    }
    let modes =
        [("constant", Border::Constant), ("edge", Border::Edge), ("reflect", Border::Reflect), ("wrap", Border::Wrap)];
    let border = node.choice("mode", &modes)?;
    if border == Border::Constant {
        let default = node.attribute("value").map_or(Scalar::zero(x.dtype()), |value| Scalar::float(x.dtype(), value));
        return Ok(x.pad(
            &before,
            &after,
            node.optional(2).filter(|fill| fill.count() != 0).unwrap_or(x.like(default)),
        ));
    }
    // Negative amounts crop first, and the border repeats what is left.
    let crop = |amounts: &[Dim]| amounts.iter().map(|amount| amount.min(0)).collect_vec();
    let mut y = x.pad(&crop(&before), &crop(&after), Scalar::zero(x.dtype()));
    for axis in (0..x.rank()).filter(|&axis| before[axis].range().max > 0 || after[axis].range().max > 0) {
        let (size, before) = (y.size(axis), before[axis].max(0));
        let at = builder.range(builder.size(&(&before + &size + after[axis].max(0)), "a padded size")) - &before;
        let period = (&size * 2 - 2).max(1);
        let is_narrow = builder.proves(&all([below(&before, &size), below(&after[axis], &size)]));
        let folded = if is_narrow { at.abs() } else { at.abs() % &period };
        y = y.take(
            axis,
            match border {
                Border::Reflect => folded.min(folded.like(&period) - folded),
                Border::Wrap => (at % &size + &size) % &size,
                Border::Edge | Border::Constant => at,
            },
        );
    }
    Ok(y)
}

fn center_crop_pad(node: Node) -> Result<Tensor> {
    let (x, sizes) = (node.input(0)?, super::shape::sizes(node.input(1)?)?);
    let axes = node.attribute("axes").map_or(Ok((0..x.rank()).collect()), |axes: Vec<i64>| x.axes(&axes))?;
    ensure!(sizes.len() == axes.len(), "it has {} sizes for {} axes", sizes.len(), axes.len());
    Ok(axes.into_iter().zip(sizes).fold(x, |x, (axis, size)| {
        let growth = size - x.size(axis);
        let before = growth.max(0).floor_div(2) - (-&growth).max(0).floor_div(2);
        x.pad_axis(axis, &before, growth - &before, Scalar::zero(x.dtype()))
    }))
}

fn trilu(node: Node) -> Result<Tensor> {
    let (builder, x) = (node.builder(), node.input(0)?);
    ensure!(x.rank() >= 2, "its input has shape {:?}, but must have rank 2 or more", x.shape());
    let diagonal = builder.range(x.size(x.rank() - 1)) - builder.range(x.size(x.rank() - 2)).unsqueeze(&[1]);
    let offset = node.optional(1).map_or(builder.dim(0), Tensor::only);
    let keeps = if node.get("upper", true) { diagonal.ge(offset) } else { diagonal.le(offset) };
    Ok(keeps.select(x, Scalar::zero(x.dtype())))
}
