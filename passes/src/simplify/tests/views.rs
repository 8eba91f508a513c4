use onrush_ir::{DType, Op, Unary};

use super::{EXACT, check};
use crate::sketch::sketch;

#[test]
fn transposes_cancel_across_maps_and_residual_connections() {
    let graph = sketch(|s| {
        let last = s.input(&[2, 3, 4]).transpose(&[1, 2, 0]);
        let skip = (last + s.weight(&[2])).unary(Unary::Abs);
        let inner = skip.transpose(&[2, 0, 1]).conv(s.weight(&[3, 3, 1]), 0).transpose(&[1, 2, 0]);
        [(inner + skip).transpose(&[2, 0, 1])]
    });
    check(graph, "add abs conv add", EXACT);
}

#[test]
fn reshapes_cancel_across_maps() {
    let graph =
        sketch(|s| [(s.input(&[6, 4]).reshape(&[2, 3, 4]) * s.weight(&[4])).unary(Unary::Exp).reshape(&[6, 4])]);
    check(graph, "mul exp", EXACT);
    let graph = sketch(|s| [(s.input(&[6, 4]).reshape(&[4, 6]) * s.weight(&[6])).reshape(&[6, 4])]);
    check(graph, "reshape mul reshape", EXACT);
}

#[test]
fn different_transposes_of_a_cube_are_not_confused() {
    let graph = sketch(|s| [s.input(&[3, 3, 3]).transpose(&[1, 2, 0]) + s.input(&[3, 3, 3]).transpose(&[2, 0, 1])]);
    check(graph, "transpose transpose add", EXACT);
}

#[test]
fn a_mask_is_computed_before_it_is_repeated() {
    let graph = sketch(|s| {
        let mask = s.typed_input(DType::Bool, &[2, 1, 5]).broadcast(&[2, 7, 5]).cast(DType::F32);
        let inverse = mask.number(1.0) - mask;
        [inverse.cast(DType::Bool).select(mask.number(-1e30), inverse)]
    });
    let simplified = check(graph, "cast<float32> sub cast<bool> select", EXACT);
    assert!(simplified.nodes().all(|(_, node)| !matches!(node.op, Op::Map(_)) || node.ty.elements() == 10));
}

#[test]
fn rotary_embeddings_need_no_concatenation() {
    let graph = sketch(|s| {
        let (x, cos, sin) = (s.input(&[3, 8]), s.input(&[8]), s.input(&[8]));
        [x * cos + (-x.narrow(1, 4, 4)).concat(x.narrow(1, 0, 4), 1) * sin]
    });
    check(graph, "reshape mul reshape reshape slice mul reshape mul add", EXACT);
    let graph = sketch(|s| {
        let (x, cos, sin) = (s.input(&[3, 10]), s.input(&[3, 4]), s.input(&[3, 4]));
        let (low, high) = (x.narrow(1, 1, 4), x.narrow(1, 5, 4));
        [(cos * low - high * sin).concat(sin * low + cos * high, 1)]
    });
    check(graph, "slice reshape reshape mul slice mul reshape mul add reshape", EXACT);
}

#[test]
fn slices_that_do_not_touch_are_no_rotation() {
    let graph = sketch(|s| {
        let x = s.input(&[3, 9]);
        [(-x.narrow(1, 5, 4)).concat(x.narrow(1, 0, 4), 1)]
    });
    check(graph, "slice neg slice concat", EXACT);
}
