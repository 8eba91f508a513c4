//! Prunes weights by magnitude, when the user asks for it, and measures what that costs.
//!
//! A pruned weight is a lazy selection from the original, so pruning holds no more of it in memory than any pass does.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use itertools::Itertools;
use onrush_ir::{Binary, DType, Model, Op, Scalar, ScalarOp, Unary, Weight};

use super::{is_pointwise, replace_constants};
use crate::encode::{Change, Loss};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pruning {
    /// This share of each of the model's tensors, from 0 up to but not including 1.
    Share(f64),
    /// Two in each run of four along the summed axis.
    TwoOfFour,
}

/// Prunes the constants that products and pointwise convolutions multiply by. They must have been folded.
pub fn prune(model: &mut Model, pruning: Pruning) -> Loss {
    // This shows which tensors are tied.
    *model = crate::share(model);
    let (mut loss, mut replacements, mut tensors) = (Loss::default(), HashMap::new(), HashMap::new());
    for (weight, axis) in prunable(model) {
        let pruned = match pruning {
            Pruning::Share(share) => weight.map_stored(&mut |tensor| {
                tensors.entry(tensor.clone()).or_insert_with(|| without_smallest(tensor, share)).clone()
            }),
            Pruning::TwoOfFour if weight.shape()[axis] % 4 == 0 => two_of_four(&weight, axis),
            Pruning::TwoOfFour => continue,
        };
        let change = Change::between(&weight, &pruned);
        // Only a NaN or an infinity among the weights leaves the change without a size. One of no size is none.
        if change.error().is_finite() && change.error() > 0.0 {
            loss.add(weight.name(), change);
            replacements.insert(weight, pruned);
        }
    }
    replace_constants(model, &replacements);
    loss
}

/// Each weight with its summed axis. A tensor that is also read in another way, as a tied embedding is, stays whole.
fn prunable(model: &Model) -> IndexMap<Weight, usize> {
    let (mut found, mut spared) = (IndexMap::new(), HashSet::new());
    for graph in model.graphs() {
        for (_, node) in graph.nodes() {
            for (position, &operand) in node.operands.iter().enumerate() {
                let Some(weight) = graph.as_constant(operand) else { continue };
                match node.op {
                    _ if !node.op.multiplies_by(position) || !is_stored_float(weight) => spared.extend(tensors(weight)),
                    Op::Conv { .. } if !is_pointwise(graph, node) => spared.extend(tensors(weight)),
                    Op::Conv { .. } => drop(found.insert(weight.clone(), 1)),
                    _ => drop(found.insert(weight.clone(), weight.shape().len() - 2)),
                }
            }
        }
    }
    found.retain(|weight, _| weight.len() > 1 && tensors(weight).iter().all(|tensor| !spared.contains(tensor)));
    found
}

/// Whether a weight is floats of the model's, at most moved and widened. One that is dequantised is not.
fn is_stored_float(weight: &Weight) -> bool {
    matches!(weight.dtype(), DType::F32 | DType::F16 | DType::BF16)
        && weight.as_map().is_none_or(|(op, operands)| matches!(op, ScalarOp::Cast(_)) && is_stored_float(&operands[0]))
}

/// The stored tensors that a weight is made from.
fn tensors(weight: &Weight) -> Vec<Weight> {
    let mut found = vec![];
    weight.map_stored(&mut |tensor| {
        found.push(tensor.clone());
        tensor.clone()
    });
    found
}

fn with(op: Binary, a: &Weight, b: &Weight) -> Weight {
    Weight::map(op.into(), &[a.clone(), b.clone()])
}

fn magnitudes(weight: &Weight) -> Weight {
    Weight::map(Unary::Abs.into(), &[weight.cast(DType::F32)])
}

fn zeroed_where(condition: Weight, weight: Weight) -> Weight {
    let zeros = Weight::from(Scalar::zero(weight.dtype())).broadcast(weight.shape());
    Weight::map(ScalarOp::Select, &[condition, zeros, weight])
}

/// Zeroes the elements of least magnitude, and among equal ones the first.
fn without_smallest(tensor: &Weight, share: f64) -> Weight {
    let (flat, mut wanted) =
        (tensor.reshape(&[tensor.len()]), (share * tensor.len() as f64).round_ties_even() as usize);
    if wanted == 0 {
        return tensor.clone();
    }
    // Magnitudes are in the order of their bits, so two histograms find the last to go, half of its bits at a time.
    let wide = flat.cast(DType::F32);
    let keys = || wide.chunks().flat_map(|chunk| chunk.floats().map(|x| x.abs().to_bits()).collect_vec());
    let mut last = 0;
    for shift in [16, 0] {
        let mut counts = vec![0_usize; 1 << 16];
        keys().filter(|key| key >> shift >> 16 == last).for_each(|key| counts[(key >> shift & 0xffff) as usize] += 1);
        let mut digit = 0;
        while counts[digit] < wanted {
            (wanted, digit) = (wanted - counts[digit], digit + 1);
        }
        last = last << 16 | digit as u32;
    }
    let cut = keys().positions(|key| key == last).nth(wanted - 1).expect("the ties were counted") + 1;
    let part = |comparison: Binary, part: Weight| {
        let limit = Weight::from(Scalar::from_bits(DType::F32, last.into())).broadcast(part.shape());
        zeroed_where(with(comparison, &magnitudes(&part), &limit), part)
    };
    let parts = [part(Binary::LessOrEqual, flat.slice(0, 0..cut)), part(Binary::Less, flat.slice(0, cut..flat.len()))];
    Weight::concat(&parts, 0).reshape(tensor.shape())
}

/// Zeroes the two of least magnitude in each run of four, and among equal ones the first.
fn two_of_four(weight: &Weight, axis: usize) -> Weight {
    let inner: usize = weight.shape()[axis + 1..].iter().product();
    let runs = weight.reshape(&[weight.len() / 4 / inner, 4, inner]);
    let member = |position: usize| runs.slice(1, position..position + 1);
    let pruned = [0, 1, 2, 3].map(|own| {
        let loses_to = |other: usize| {
            let comparison = if own < other { Binary::LessOrEqual } else { Binary::Less };
            with(comparison, &magnitudes(&member(own)), &magnitudes(&member(other)))
        };
        let [a, b, c] = [1, 2, 3].map(|offset| loses_to((own + offset) % 4));
        let loses_twice =
            with(Binary::Or, &with(Binary::And, &a, &b), &with(Binary::And, &c, &with(Binary::Or, &a, &b)));
        zeroed_where(loses_twice, member(own))
    });
    Weight::concat(&pruned, 1).reshape(weight.shape())
}
