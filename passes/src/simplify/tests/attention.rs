use onrush_ir::{Binary, DType, Graph, Op, Reducer, Unary};

use super::{ROUNDED, simplify};
use crate::sketch::{Handle, Sketch, assert_equivalent, sketch, work};

const LOWEST: f64 = f32::MIN as f64;

/// Queries, transposed keys and values for 2 sequences and 4 heads, and a mask that often drops whole rows.
fn operands(s: &Sketch) -> [Handle<'_>; 4] {
    let [q, k, v] = [3, 2, 2].map(|rows| s.input(&[2, 4, rows, 2]));
    [q, k.transpose(&[0, 1, 3, 2]), v, s.typed_input(DType::Bool, &[2, 1, 3, 2])]
}

fn guarded(weights: Handle) -> Handle {
    weights.map(Binary::Equal, [weights]).unary(Unary::Not).select(weights.number(0.0), weights)
}

#[track_caller]
fn recognised(graph: Graph, options: &str, tolerance: f64) {
    let simplified = simplify(&graph);
    let found = simplified.nodes().find(|(_, node)| matches!(node.op, Op::Attention(_)));
    assert_eq!(found.map(|(_, node)| node.op.to_string()), Some(format!("attention<{options}>")), "\n{simplified}");
    assert!(!work(&simplified).contains("contract"));
    assert_equivalent(&graph, &simplified, tolerance);
}

#[test]
fn scales_are_collected_from_everywhere() {
    let graph = sketch(|s| {
        let [q, _, v, _] = operands(s);
        let k = (s.input(&[2, 4, 2, 2]) * 0.5).transpose(&[0, 1, 3, 2]);
        [((q.number(3.0) * q).dot(k) / 4.0).softmax(3).dot(v)]
    });
    recognised(graph, "scale 0.375", ROUNDED);
}

#[test]
fn added_masks_keep_their_meaning_for_rows_without_a_key() {
    for (fill, guard) in [(LOWEST, false), (f64::NEG_INFINITY, false), (f64::NEG_INFINITY, true)] {
        let graph = sketch(|s| {
            let [q, k, v, keep] = operands(s);
            let weights = (keep.select(q.number(0.0), q.number(fill)) + q.dot(k) - s.input(&[4, 3, 2])).softmax(3);
            [if guard { guarded(weights) } else { weights }.dot(v)]
        });
        recognised(graph, if guard { "scale 1.0, bias, zero_nan" } else { "scale 1.0, bias" }, ROUNDED);
    }
}

#[test]
fn selections_combine_with_biases_and_scales_in_either_order() {
    let graph = sketch(|s| {
        let [q, k, v, keep] = operands(s);
        let padding = s.typed_input(DType::Bool, &[2, 1, 1, 2]).select(q.number(0.0), q.number(LOWEST));
        [(keep.select(q.dot(k), q.number(LOWEST)) + padding).softmax(3).dot(v)]
    });
    recognised(graph, "scale 1.0, bias, fill -3.4028235e38", ROUNDED);
    let graph = sketch(|s| {
        let [q, k, v, drop] = operands(s);
        let once = drop.select(q.number(-8.0), q.dot(k) + s.input(&[3, 2]));
        [(s.typed_input(DType::Bool, &[2]).select(once, q.number(-8.0)) * 0.5).softmax(3).dot(v)]
    });
    recognised(graph, "scale 0.5, bias, fill -4.0", ROUNDED);
}

#[test]
fn reshapes_around_the_mask_and_the_softmax_are_seen_through() {
    let graph = sketch(|s| {
        let [q, k, v, _] = operands(s);
        let scores = q.reshape(&[8, 3, 2]).dot(k.reshape(&[8, 2, 2])).reshape(&[2, 4, 3, 2]) + s.input(&[2, 1, 1, 2]);
        [scores.reshape(&[24, 2]).softmax(1).reshape(&[8, 3, 2]).dot(v.reshape(&[8, 2, 2]))]
    });
    recognised(graph, "scale 1.0, bias", ROUNDED);
}

#[test]
fn half_floats_are_seen_through() {
    let graph = sketch(|s| {
        let [q, k, v, keep] = operands(s);
        let [q, k, v] = [q, k, v].map(|x| x.cast(DType::F16));
        let scores = keep.select(q.dot(k) * 0.25, q.number(f64::NEG_INFINITY));
        [scores.cast(DType::F32).softmax(3).cast(DType::F16).dot(v)]
    });
    recognised(graph, "scale 0.25, fill -inf", 1e-2);
}

#[test]
fn heads_may_share_their_keys() {
    let graph = sketch(|s| [s.input(&[2, 4, 3, 2]).dot(s.input(&[2, 2, 5])).softmax(3).dot(s.input(&[2, 5, 3]))]);
    recognised(graph, "scale 1.0", ROUNDED);
}

#[test]
fn a_mask_may_be_larger_than_the_scores() {
    let graph = sketch(|s| {
        let scores = s.input(&[1, 3, 2]).dot(s.input(&[1, 2, 5])) + s.input(&[1, 3, 5]) + s.input(&[4, 1, 5]);
        [scores.softmax(2).dot(s.input(&[4, 5, 3]))]
    });
    recognised(graph, "scale 1.0, bias", ROUNDED);
}

#[test]
fn either_product_may_be_transposed() {
    let graph = sketch(|s| {
        let scores = s.input(&[2, 5, 4]).dot(s.input(&[2, 4, 3]) * 0.5).transpose(&[0, 2, 1]) + s.input(&[5]);
        [s.input(&[2, 6, 5]).dot(scores.softmax(2).transpose(&[0, 2, 1]))]
    });
    recognised(graph, "scale 0.5, bias", ROUNDED);
}

#[test]
fn a_second_shift_by_the_greatest_score_is_dropped() {
    let graph = sketch(|s| {
        let [q, k, v, _] = operands(s);
        [(q.dot(k) - q.dot(k).reduce(Reducer::Max, 3)).softmax(3).dot(v)]
    });
    recognised(graph, "scale 1.0", ROUNDED);
}

#[test]
fn scores_may_be_capped_before_the_mask_and_clamped_after_it() {
    let graph = sketch(|s| {
        let [q, k, v, keep] = operands(s);
        let scores =
            (q.dot(k) / 4.0).unary(Unary::Tanh) * 4.0 + keep.select(q.number(0.0), q.number(f64::NEG_INFINITY));
        [scores.map(Binary::Max, [q.number(LOWEST)]).softmax(3).dot(v)]
    });
    recognised(graph, "scale 0.25, cap 4.0, floor -3.4028235e38, bias", ROUNDED);
}

#[test]
fn look_alikes_stay_as_they_are() {
    let formulas: [for<'a> fn(Handle<'a>, Handle<'a>) -> [Handle<'a>; 2]; 5] = [
        |scores, v| [scores.softmax(3).narrow(3, 0, 1).dot(v.narrow(2, 0, 1)), v],
        |scores, v| [scores.softmax(2).dot(v), v],
        |scores, v| [scores.softmax(3).dot(v), scores.softmax(3)],
        |scores, v| [(scores + 1.0).unary(Unary::Tanh).softmax(3).dot(v), v],
        |scores, v| [scores.reshape(&[2, 4, 2, 3]).softmax(3).reshape(&[2, 4, 3, 2]).dot(v), v],
    ];
    for formula in formulas {
        let graph = sketch(|s| {
            let [q, k, v, _] = operands(s);
            formula(q.dot(k), v)
        });
        assert!(!work(&simplify(&graph)).contains("attention"));
    }
}
