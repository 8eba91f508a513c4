//! Reductions, and their running forms.

use super::arithmetic::{formula, formula_in_own_type};
use super::prelude::*;

operators! {
    "ArgMax" => |node| arg_extreme(node, Reducer::Max),
    "ArgMin" => |node| arg_extreme(node, Reducer::Min),
    "CumProd" => |node| cumulative(node, Reducer::Product),
    "CumSum" => |node| cumulative(node, Reducer::Sum),
    "LogCumSumExp" => log_cum_sum_exp,
    "ReduceL1" => |node| reduce(node, |x, axes| x.abs().sum(axes)),
    "ReduceL2" => |node| reduce(node, |x, axes| (real(x) * real(x)).sum(axes).sqrt()),
    "ReduceLogSum" => |node| reduce(node, |x, axes| real(x).sum(axes).log()),
    "ReduceLogSumExp" => |node| reduce(node, |x, axes| log_sum_exp(real(x), axes)),
    "ReduceMax" => |node| reduce(node, Tensor::max_over),
    "ReduceMean" => |node| reduce(node, |x, axes| if x.dtype().is_signed() { x.cast(DType::I64) } else { x }.mean(axes)),
    "ReduceMin" => |node| reduce(node, Tensor::min_over),
    "ReduceProd" => |node| reduce(node, |x, axes| x.reduce(Reducer::Product, axes)),
    "ReduceSum" => |node| reduce(node, Tensor::sum),
    "ReduceSumSquare" => |node| reduce(node, |x, axes| (x * x).sum(axes)),
}

fn real(x: Tensor) -> Tensor {
    if x.dtype().is_integer() { x.cast(DType::F64) } else { x }
}

/// With no axes to reduce, the steps before and after the reduction still apply.
fn reduce<'a>(node: Node<'a>, reduction: impl FnOnce(Tensor<'a>, &[usize]) -> Tensor<'a>) -> Result<Tensor<'a>> {
    let x = node.input(0)?;
    let mut axes = x.axes(&node.axes(1)?.unwrap_or_default())?;
    if axes.is_empty() && !node.get("noop_with_empty_axes", false) {
        axes.extend(0..x.rank());
    }
    let result = formula_in_own_type(node, |x| reduction(x, &axes))?;
    Ok(if node.get("keepdims", true) { result } else { result.squeeze(&axes) })
}

/// The greatest element, or 0 where that is not finite: what to subtract before an exponential.
fn shift_for_exp(greatest: Tensor) -> Tensor {
    greatest.abs().lt(f64::INFINITY).select(greatest, 0)
}

fn log_sum_exp<'a>(x: Tensor<'a>, axes: &[usize]) -> Tensor<'a> {
    let shift = shift_for_exp(x.max_over(axes));
    (x - shift).exp().sum(axes).log() + shift
}

/// The first or last position of the least or greatest element along an axis, which stays. NaN beats every number.
pub fn position_of(extreme: Reducer, x: Tensor, axis: usize, last: bool) -> Tensor {
    let mut is_best = x.eq(x.reduce(extreme, &[axis]));
    if x.dtype().is_float() {
        is_best = is_best | x.is_nan();
    }
    let positions = x.builder().iota(&x.shape(), axis);
    if last {
        is_best.select(positions, 0).max_over(&[axis])
    } else {
        is_best.select(positions, x.size(axis) - 1).min_over(&[axis])
    }
}

fn arg_extreme(node: Node, extreme: Reducer) -> Result<Tensor> {
    let x = node.input(0)?;
    let axis = x.axis(node.get("axis", 0))?;
    let position = position_of(extreme, x.widened(), axis, node.get("select_last_index", false));
    let has_choice = any([at_most(1, x.size(axis)), equal(position.count(), 0)]);
    require!(node.builder(), has_choice, "axis {} of shape {} is empty", axis, x.shape());
    Ok(if node.get("keepdims", true) { position } else { position.squeeze(&[axis]) })
}

fn cumulative(node: Node, reducer: Reducer) -> Result<Tensor> {
    let x = node.input(0)?;
    let Some(&[axis]) = node.constant_ints(1)?.as_deref() else { return Err(invalid!("its axis must be one integer")) };
    let (axis, reverse) = (x.axis(axis)?, node.get("reverse", false));
    let mut terms = if reverse { x.reverse(axis) } else { x };
    if node.get("exclusive", false) {
        terms = terms.pad_axis(axis, 1, -1, reducer.identity(x.dtype()));
    }
    let running = terms.scan(reducer, axis);
    Ok(if reverse { running.reverse(axis) } else { running })
}

/// No single shift suits every prefix, so prefixes are joined in pairs, doubling their length each round.
fn log_cum_sum_exp(node: Node) -> Result<Tensor> {
    let (builder, x) = (node.builder(), node.input(0)?);
    let axis = x.axis(node.get("axis", 0))?;
    let (length, start) = (x.size(axis), [x.widened(), builder.dim(1)]);
    let totals = builder.repeat_while(None, &(&length - 1).min(1).max(0), &start, 0, |_, state| {
        let (own, reach) = (state[0], state[1]);
        let source = builder.range(&length) - reach;
        let earlier = source.ge(0).along(axis, x.rank()).select(own.take(axis, source), f64::NEG_INFINITY);
        let (high, low) = (own.max(earlier), own.min(earlier));
        let joined = high.abs().lt(f64::INFINITY).select(high + (low - high).exp().log1p(), high);
        Ok(Round { proceed: (reach * 2).lt(&length).to_dim()?, state: vec![joined, reach * 2], rows: vec![] })
    })?;
    formula(node, |_| totals[0])
}
