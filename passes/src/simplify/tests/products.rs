use onrush_ir::dim::dims;
use onrush_ir::graph::WindowAxis;
use onrush_ir::{Binary, DType, Model, Reducer, Unary, Variant};

use super::{EXACT, ROUNDED, check};
use crate::sketch::{sketch, work};

#[test]
fn a_batch_norm_becomes_weights_and_one_bias() {
    let graph = sketch(|s| {
        let channels = || s.weight(&[4, 1]);
        let sum = s.input(&[2, 3, 5]).conv(s.weight(&[4, 3, 2]), 1) + channels();
        let normal = (sum - channels()) / (channels().unary(Unary::Abs) + 0.1).unary(Unary::Sqrt);
        [(channels() * normal + channels()).map(Binary::Max, [sum.number(0.0)])]
    });
    check(graph, "conv add max", ROUNDED);
}

#[test]
fn a_scale_for_each_column_moves_into_the_matrix() {
    check(sketch(|s| [s.input(&[3, 3]).dot(s.weight(&[3, 3])) * s.weight(&[3]) / 3.0]), "contract", ROUNDED);
}

#[test]
fn other_scales_stay_outside() {
    check(sketch(|s| [s.input(&[3, 3]).dot(s.weight(&[3, 3])) * s.weight(&[3, 1])]), "contract mul", EXACT);
    check(sketch(|s| [s.input(&[3, 3]).dot(s.weight(&[3, 3])) * f64::INFINITY]), "contract mul", EXACT);
    let graph = sketch(|s| [s.typed_input(DType::I8, &[3, 3]).dot(s.typed_weight(DType::I8, &[3, 3])) * 100.0]);
    check(graph, "contract mul", EXACT);
    let graph = sketch(|s| {
        let product = s.input(&[3, 3]).dot(s.weight(&[3, 3]));
        [product, product * 3.0]
    });
    check(graph, "contract mul", EXACT);
    let graph = sketch(|s| {
        let shared = s.weight(&[3, 3]);
        [s.input(&[3, 3]).dot(shared) * 3.0, s.input(&[3, 3]).dot(shared)]
    });
    check(graph, "contract mul contract", EXACT);
}

#[test]
fn a_later_variant_scales_a_weight_only_if_the_first_did() {
    let [plain, scaled] = [1.0, 3.0].map(|scale| sketch(|s| [s.input(&[3, 3]).dot(s.weight(&[3, 3])) * scale]));
    for (first, expected) in [(plain, "contract mul"), (scaled.clone(), "contract")] {
        let variants = [first, scaled.clone()].map(|graph| Variant { guards: vec![], graph }).into();
        let mut model = Model { info: Default::default(), inputs: vec![], outputs: vec![], variants };
        crate::simplify(&mut model);
        assert_eq!(work(&model.variants[1].graph), expected);
    }
}

#[test]
fn a_convolution_absorbs_zeros_around_its_input_and_nothing_else() {
    let cases = [([0, 0, 2], [1, 2, 8], 0.0, "conv"), ([0, 0, 2], [1, 2, 8], 1.5, "pad conv")];
    let cropped = [([0, 0, -1], [1, 2, 5], 0.0, "pad conv"), ([0, 0, 1], [1, 2, 5], 0.0, "pad conv")];
    for (before, shape, fill, expected) in
        cases.into_iter().chain(cropped).chain([([1, 0, 0], [2, 2, 5], 0.0, "pad conv")])
    {
        check(
            sketch(|s| [s.input(&[1, 2, 5]).pad(&before, &shape, fill).conv(s.weight(&[2, 2, 3]), 1)]),
            expected,
            EXACT,
        );
    }
}

#[test]
fn a_pool_absorbs_only_padding_that_it_would_ignore() {
    for (fill, expected) in [(f64::NEG_INFINITY, "window"), (0.0, "pad window")] {
        let graph = sketch(|s| {
            let axis = WindowAxis { size: 3.into(), stride: 1, dilation: 1, before: 0.into() };
            let padded = s.input(&[2, 5]).pad(&[0, 1], &[2, 7], fill);
            [padded.with([], |graph, x, []| graph.window(Reducer::Max, x, vec![axis], &dims(&[2, 5])))]
        });
        check(graph, expected, EXACT);
    }
}

#[test]
fn sibling_products_merge_with_their_biases() {
    let graph = sketch(|s| {
        let x = s.input(&[2, 3, 4]);
        let [q, k, v] = [5, 2, 3].map(|width| x.dot(s.weight(&[4, width])));
        [s.weight(&[5]) + q, k, (v + s.weight(&[3])).unary(Unary::Abs)]
    });
    check(graph, "contract add slice slice slice abs", EXACT);
}

#[test]
fn siblings_in_half_precision_keep_their_roundings() {
    let graph = sketch(|s| {
        let x = s.typed_input(DType::F16, &[3, 4]);
        [5, 2].map(|width| x.dot(s.typed_weight(DType::F16, &[4, width])) + s.typed_weight(DType::F16, &[width]))
    });
    check(graph, "cast<float32> contract cast<float16> cast<float32> add cast<float16> slice slice", EXACT);
}

#[test]
fn a_bias_that_varies_by_row_stays_with_its_product() {
    let graph = sketch(|s| {
        let x = s.input(&[3, 4]);
        [x.dot(s.weight(&[4, 3])) + s.weight(&[3, 1]), x.dot(s.weight(&[4, 3])) * 0.0]
    });
    check(graph, "contract slice slice add", ROUNDED);
}
