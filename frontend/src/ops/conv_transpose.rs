//! Transposed convolution, with no product that has an inserted zero.
//!
//! Input `i` and tap `k` add to position `i * stride + k * dilation`. The positions with one remainder modulo the stride
//! are a phase. A phase gets only some of the taps, and is an ordinary convolution with those. Neighbouring phases with
//! the same number of taps are channels of one convolution, and a view interleaves the phases.

use onrush_ir::graph::WindowAxis;

use super::prelude::*;
use super::window::{AutoPad, per_axis};
use crate::limits::MAX_LIST;

operators! {
    "ConvTranspose" => conv_transpose,
}

/// The most convolutions that one node may become.
const MAX_PARTS: usize = 256;

/// One spatial axis. Position `row * stride + phase` is `skipped` past a position of the result.
struct Axis {
    stride: i64,
    /// The distance between the taps of one phase, in the filter and in the input.
    tap_step: i64,
    input_step: i64,
    runs: Vec<Run>,
    first_row: Dim,
    rows: Dim,
    skipped: Dim,
    length: Dim,
}

/// Neighbouring phases, whose first taps are neighbours too.
#[derive(Clone, Copy)]
struct Run {
    phases: i64,
    first_tap: i64,
    taps: i64,
    /// How many rows the first tap moves its input.
    shift: i64,
}

impl Axis {
    fn new(size: i64, stride: i64, dilation: i64, before: Dim, length: Dim) -> Axis {
        let common = (1..=size.min(stride)).find(|tap| tap * dilation % stride == 0);
        let (tap_step, mut runs, mut covered) = (common.unwrap_or(size), Vec::<Run>::new(), 0);
        let idle = |phases| (phases > 0).then_some(Run { phases, first_tap: 0, taps: 0, shift: 0 });
        for tap in (0..tap_step).sorted_by_key(|tap| tap * dilation % stride) {
            let (phase, shift, taps) =
                (tap * dilation % stride, tap * dilation / stride, (size - 1 - tap) / tap_step + 1);
            runs.extend(idle(phase - covered));
            match runs.last_mut() {
                Some(run) if (run.first_tap + run.phases, run.taps, run.shift) == (tap, taps, shift) => run.phases += 1,
                _ => runs.push(Run { phases: 1, first_tap: tap, taps, shift }),
            }
            covered = phase + 1;
        }
        runs.extend(idle(stride - covered));
        let (first_row, skipped) = (before.floor_div(stride), before.modulo(stride));
        let (rows, input_step) = ((&skipped + &length).ceil_div(stride), (tap_step * dilation / stride).max(1));
        Axis { stride, tap_step, input_step, runs, first_row, rows, skipped, length }
    }
}

fn conv_transpose(node: Node) -> Result<Tensor> {
    let (builder, [x, filters], groups) = (node.builder(), node.inputs()?, node.get("group", 1));
    ensure!(
        x.rank() > 2 && filters.rank() == x.rank() && groups > 0,
        "shape {:?} does not fit filters of shape {:?} in {groups} groups",
        x.shape(),
        filters.shape()
    );
    let axes = axes(node, x, filters)?;
    if axes.iter().map(|axis| axis.runs.len()).fold(1, usize::saturating_mul) > MAX_PARTS {
        return Err(unsupported!("its strides and dilations split it into more than {MAX_PARTS} convolutions"));
    }
    // The filters become [groups, outputs, inputs, then for each axis its taps and its phases].
    let mut bank = filters.widened().split_axis(0, &[groups.into(), filters.size(0).floor_div(groups)]).move_axis(2, 1);
    for (at, axis) in axes.iter().enumerate().rev() {
        let (mut spare, taps) = (bank.shape(), bank.size(3 + at).ceil_div(axis.tap_step));
        spare.get_mut(3 + at).into_iter().for_each(|size| *size = &taps * axis.tap_step - &*size);
        bank = builder
            .concat(&[bank, builder.zeros(bank.dtype(), &spare)], 3 + at)
            .split_axis(3 + at, &[taps, axis.tap_step.into()]);
    }
    builder.check()?;

    let (rank, phases) = (axes.len(), phases(x.widened(), bank, &axes, &[]));
    let order = [0, 1, 2 + rank].into_iter().chain((0..rank).flat_map(|at| [3 + rank + at, 2 + at]));
    let whole = axes.iter().map(|axis| &axis.rows * axis.stride);
    let y = phases
        .transpose(&order.collect_vec())
        .reshape(&[x.size(0), filters.size(1) * groups].into_iter().chain(whole).collect_vec());
    let y = axes.iter().enumerate().fold(y, |y, (at, axis)| y.stride(2 + at, &axis.skipped, 1, &axis.length));
    Ok(super::conv::biased(y, node.optional(2)).cast(x.dtype()))
}

fn axes(node: Node, x: Tensor, filters: Tensor) -> Result<Vec<Axis>> {
    let (rank, auto_pad) = (x.rank() - 2, AutoPad::of(node)?);
    let (strides, dilations) = (per_axis(node, "strides", rank, 1)?, per_axis(node, "dilations", rank, 1)?);
    let (pads, extras) = (per_axis(node, "pads", 2 * rank, 0)?, per_axis(node, "output_padding", rank, 0)?);
    let wanted: Vec<i64> = node.get("output_shape", vec![]);
    ensure!([0, rank, rank + 2].contains(&wanted.len()), "its attribute 'output_shape' must have {rank} entries");
    let axis = |at: usize| {
        let size = filters.size(2 + at).known().filter(|size| (1..=MAX_LIST as i64).contains(size));
        let size =
            size.ok_or_else(|| unsupported!("its filters have shape {:?}, but need a fixed window", filters.shape()))?;
        let full = (x.size(2 + at) - 1) * strides[at] + (size - 1) * dilations[at] + 1 + extras[at];
        let length = match (wanted.iter().rev().nth(rank - 1 - at), auto_pad) {
            (Some(&length), _) => Dim::new(length),
            (None, AutoPad::SameUpper | AutoPad::SameLower) => x.size(2 + at) * strides[at],
            (None, AutoPad::Valid) => full.clone(),
            (None, AutoPad::Explicit) => &full - pads[at] - pads[rank + at],
        };
        let before = match auto_pad {
            AutoPad::Explicit if wanted.is_empty() => pads[at].into(),
            AutoPad::SameUpper => (full - &length).max(0).floor_div(2),
            _ => (full - &length).max(0).ceil_div(2),
        };
        require!(node.builder(), at_most(0, &length), "an input of shape {} is smaller than the padding", x.shape());
        Ok(Axis::new(size, strides[at], dilations[at], before, length))
    };
    (0..rank).map(axis).collect()
}

/// `[n, groups, phases.., outputs, rows..]`, with the phases of the chosen runs on the first axes and all on the others.
fn phases<'a>(x: Tensor<'a>, mut bank: Tensor<'a>, axes: &[Axis], chosen: &[Run]) -> Tensor<'a> {
    let (builder, rank) = (x.builder(), axes.len());
    if let Some(axis) = axes.get(chosen.len()) {
        let parts = axis.runs.iter().map(|&run| phases(x, bank, axes, &[chosen, &[run]].concat()));
        return builder.concat(&parts.collect_vec(), 2 + chosen.len());
    }
    let (groups, rows) = (bank.size(0), axes.iter().map(|axis| axis.rows.clone()).collect_vec());
    let channels = [groups.clone()]
        .into_iter()
        .chain(chosen.iter().map(|run| run.phases.into()))
        .chain([bank.size(1)])
        .collect_vec();
    if chosen.iter().any(|run| run.taps == 0) {
        return builder.zeros(x.dtype(), &[&[x.size(0)], &channels[..], &rows].concat());
    }
    let mut window = vec![];
    for (at, (axis, run)) in axes.iter().zip(chosen).enumerate() {
        bank = bank.narrow(3 + 2 * at, 0, run.taps).reverse(3 + 2 * at).narrow(4 + 2 * at, run.first_tap, run.phases);
        let before = -&axis.first_row + (run.taps - 1) * axis.input_step + run.shift;
        window.push(WindowAxis { size: run.taps.into(), stride: 1, dilation: axis.input_step, before });
    }
    let order =
        [0].into_iter().chain((0..rank).map(|at| 4 + 2 * at)).chain([1, 2]).chain((0..rank).map(|at| 3 + 2 * at));
    let filters = bank.transpose(&order.collect_vec()).merge_axes(0..rank + 2);
    x.conv(filters, groups.constant_term(), window, &rows).split_axis(1, &channels)
}
