//! Takes a rank's part of a tensor, and puts the parts of all ranks together again.

use itertools::Itertools;
use onrush_ir::dim::known_sizes;
use onrush_ir::{Dim, Encoding, Graph, Quantized, Scalar, Value, Weight};

use super::family::Shares;
use super::sharding::Cut;

/// The fewest rows of a quantised matrix that kernels let share a scale.
pub(super) const LEAST_BLOCK: usize = 16;

/// A shape in which the cut's axis has one member's share.
pub(super) fn shape_of_part(shape: &[Dim], cut: &Cut, shares: &Shares, member: usize) -> Vec<Dim> {
    with_axis(shape, cut.axis, &[&cut.outer * shares.length(&cut.period(), member)])
}

/// The own part of a tensor. That of a constant is a smaller constant, so the rest is never stored for this rank.
pub(super) fn take(graph: &mut Graph, whole: Value, cut: &Cut, shares: &Shares) -> Value {
    let (axis, shape) = (cut.axis, graph.shape(whole).to_vec());
    let part = shape_of_part(&shape, cut, shares, shares.own);
    if part[axis] == 0 {
        return graph.splat(Scalar::zero(graph.dtype(whole)), &part);
    }
    let mut offset = Dim::ZERO;
    let ranges = cut.runs.iter().map(|run| {
        offset = &offset + run;
        [&offset - run + shares.own_start(run), shares.own_length(run)]
    });
    let ranges = ranges.collect_vec();
    if let Some(weight) = graph.as_constant(whole).and_then(|weight| part_of_weight(weight, cut, &ranges)) {
        return graph.constant(weight);
    }
    if let ([[start, length]], true) = (&ranges[..], cut.is_plain()) {
        return graph.narrow(whole, axis, start, length);
    }
    let apart = graph.reshape(whole, &with_axis(&shape, axis, &[cut.outer.clone(), cut.period()]));
    let runs = ranges.iter().map(|[start, length]| graph.narrow(apart, axis + 1, start, length)).collect_vec();
    let joined = graph.concat(&runs, axis + 1);
    graph.reshape(joined, &part)
}

/// The tensor that has these parts, one for each member, and so `size` positions along the cut's axis.
pub(super) fn join(graph: &mut Graph, parts: &[Value], cut: &Cut, shares: &Shares, size: &Dim) -> Value {
    let (axis, shape) = (cut.axis, graph.shape(parts[0]).to_vec());
    // The lengths add up to the size only at run time, so the result is narrowed to say so.
    if cut.is_plain() {
        let joined = graph.concat(parts, axis);
        return graph.narrow(joined, axis, 0, size);
    }
    let (mut pieces, mut before) = (vec![], Dim::ZERO);
    for run in &cut.runs {
        for (member, &part) in parts.iter().enumerate() {
            let period = shares.length(&cut.period(), member);
            let apart = graph.reshape(part, &with_axis(&shape, axis, &[cut.outer.clone(), period]));
            pieces.push(graph.narrow(apart, axis + 1, shares.length(&before, member), shares.length(run, member)));
        }
        before = before + run;
    }
    let joined = graph.concat(&pieces, axis + 1);
    let joined = graph.narrow(joined, axis + 1, 0, cut.period());
    graph.reshape(joined, &with_axis(&shape, axis, std::slice::from_ref(size)))
}

pub(super) fn with_axis(shape: &[Dim], axis: usize, sizes: &[Dim]) -> Vec<Dim> {
    [&shape[..axis], sizes, &shape[axis + 1..]].concat()
}

/// `ranges` has a start and a length for each run. The encoding is kept, with shorter blocks of codes if
/// the ranges cut the old ones, unless they would be too short.
fn part_of_weight(weight: &Weight, cut: &Cut, ranges: &[[Dim; 2]]) -> Option<Weight> {
    let ranges: Vec<Vec<usize>> = ranges.iter().map(|range| known_sizes(range)).collect::<Option<_>>()?;
    let [outer, period] = known_sizes(&[cut.outer.clone(), cut.period()])?[..] else { return None };
    let pick = |weight: &Weight, block: usize| {
        let range = |(repeat, range): (usize, &Vec<usize>)| {
            let start = repeat * period + range[0];
            start / block..(start + range[1]) / block
        };
        match &(0..outer).cartesian_product(&ranges).map(range).collect_vec()[..] {
            [only] => weight.slice(cut.axis, only.clone()),
            several => weight.pick(cut.axis, &several.iter().cloned().flatten().collect_vec()),
        }
    };
    let part = pick(weight, 1);
    Some(match weight.encoding() {
        None => part,
        Some(Encoding::Half(half)) => part.with_encoding(Encoding::Half(*half)),
        Some(Encoding::Quantized(all)) => {
            let fits = |block: &usize| {
                cut.axis != 0 || ranges.iter().flatten().chain([&period]).all(|size| size.is_multiple_of(*block))
            };
            let halves = std::iter::successors(Some(all.block), |block| Some(block / 2));
            let Some(block) = halves.take_while(|&block| block >= LEAST_BLOCK).find(fits) else {
                return Some(part);
            };
            let of_blocks = |per_block: &Weight| {
                let (rows, times, columns) = (per_block.shape()[0], all.block / block, per_block.shape()[1]);
                let repeated = per_block.view(&[rows, times, columns], 0, &[columns as isize, 0, 1]);
                pick(&repeated.reshape(&[rows * times, columns]), if cut.axis == 0 { block } else { 1 })
            };
            let (scales, zeros) = (of_blocks(&all.scales), all.zeros.as_ref().map(of_blocks));
            let codes = pick(&all.codes, 1);
            part.with_encoding(Encoding::Quantized(Quantized { codes, scales, zeros, block, bits: all.bits }))
        }
    })
}
