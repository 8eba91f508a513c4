use onrush::Pass;
use onrush_ir::graph::WindowAxis;
use onrush_ir::{Binary, Reducer};

use super::*;

/// Windows over the axes from 2 on, with padding on both sides, and the sizes that they give.
pub fn windows(shape: &[Dim], taps: &[usize], stride: i64, padding: i64) -> (Vec<WindowAxis>, Vec<Dim>) {
    let axis = |&size: &usize| WindowAxis { size: Dim::new(size as i64), stride, dilation: 1, before: padding.into() };
    let result = |(size, &taps): (&Dim, &usize)| ((size + 2 * padding - taps as i64).floor_div(stride) + 1).max(0);
    (taps.iter().map(axis).collect(), shape[2..].iter().zip(taps).map(result).collect())
}

pub fn conv<const N: usize>(
    case: &mut Case,
    x: Value,
    filters: [usize; N],
    groups: usize,
    stride: i64,
    padding: i64,
) -> Value {
    let dtype = case.graph.dtype(x);
    let weight = case.data(if dtype == DType::U8 { DType::I8 } else { dtype }, &filters);
    conv_with(case, x, weight, groups, stride, padding)
}

pub fn conv_with(case: &mut Case, x: Value, weight: Weight, groups: usize, stride: i64, padding: i64) -> Value {
    let (shape, filters, w) = (case.graph.shape(x).to_vec(), weight.shape().to_vec(), case.graph.constant(weight));
    let (axes, space) = windows(&shape, &filters[2..], stride, padding);
    case.graph.conv(x, w, groups, axes, &[&[shape[0].clone(), Dim::new(filters[0] as i64)], &space[..]].concat())
}

pub fn image(case: &mut Case, dtype: DType, channels: usize) -> Value {
    let [a, b, c] = sizes();
    case.input(dtype, &[a, Dim::new(channels as i64), b, c])
}

#[test]
fn direct_pointwise_and_grouped() {
    let shapes =
        [([19, 3, 5, 3], 1, 2, 2), ([70, 21, 3, 3], 1, 2, 1), ([33, 40, 1, 1], 1, 1, 0), ([18, 16, 2, 3], 2, 1, 1)];
    for (filters, groups, stride, padding) in shapes {
        let mut case = Case::new(10);
        let x = image(&mut case, DType::F32, filters[1] * groups);
        let y = conv(&mut case, x, filters, groups, stride, padding);
        case.check("product", &[y], [2, 9, 17]);
    }
}

#[test]
fn one_and_three_dimensions_and_bytes() {
    let mut case = Case::new(11);
    let [a, b, c] = sizes();
    let (line, volume) = (
        case.input(DType::F32, &[a.clone(), 17.into(), c.clone()]),
        case.input(DType::F32, &[1.into(), 2.into(), a, b, c]),
    );
    let (aligned, ragged) = (image(&mut case, DType::U8, 20), image(&mut case, DType::U8, 3));
    let outputs = [
        conv(&mut case, line, [9, 17, 5], 1, 3, 4),
        conv(&mut case, volume, [5, 2, 2, 3, 2], 1, 1, 1),
        conv(&mut case, aligned, [17, 20, 3, 3], 1, 1, 1),
        conv(&mut case, ragged, [6, 3, 3, 3], 1, 2, 1),
    ];
    case.check("product", &outputs, [3, 6, 13]);
}

#[test]
fn depthwise_and_pooling() {
    let mut case = Case::new(12);
    let x = image(&mut case, DType::F32, 21);
    let (axes, space) = windows(case.graph.shape(x), &[3, 2], 2, 1);
    let pooled = case.graph.window(Reducer::Max, x, axes, &[&[sizes()[0].clone(), 21.into()], &space[..]].concat());
    let outputs = [conv(&mut case, x, [21, 1, 3, 3], 21, 1, 1), conv(&mut case, x, [42, 1, 7, 7], 21, 2, 3), pooled];
    case.check("reduce", &outputs, [2, 13, 17]);
}

#[test]
fn a_large_pool_goes_along_one_axis_at_a_time() {
    let mut case = Case::new(16);
    let x = image(&mut case, DType::F32, 5);
    let (axes, space) = windows(case.graph.shape(x), &[9, 5], 2, 3);
    let y = case.graph.window(Reducer::Max, x, axes, &[&[sizes()[0].clone(), 5.into()], &space[..]].concat());
    assert_eq!(case.dispatches(&[y]), ["reduce", "reduce"]);
    case.check("reduce", &[y], [2, 23, 17]);
}

#[test]
fn a_depthwise_convolution_fuses_into_the_pointwise_one_after_it() {
    let mut case = Case::new(13);
    let x = image(&mut case, DType::F32, 24);
    let (spatial, zero) = (conv(&mut case, x, [24, 1, 3, 3], 24, 1, 1), case.graph.constant(Scalar::zero(DType::F32)));
    let activated = case.graph.binary(Binary::Max, spatial, zero);
    let y = conv(&mut case, activated, [70, 24, 1, 1], 1, 1, 0);
    assert_eq!(case.dispatches(&[y]), ["copy", "product", "copy"]);
    case.check("product", &[y], [2, 15, 23]);
}

#[test]
fn winograd_with_each_size_of_patch() {
    for (side, patch) in [(None, 4), (Some(9), 2), (Some(14), 3)] {
        let mut case = Case::new(14);
        let x = match side {
            None => image(&mut case, DType::F32, 43),
            Some(side) => case.input(DType::F32, &[sizes()[0].clone(), 43.into(), side.into(), side.into()]),
        };
        let y = conv(&mut case, x, [70, 43, 3, 3], 1, 1, 1);
        let lowered = case.lowered(&[y]);
        assert!(
            lowered.kernels.iter().any(|kernel| kernel.to_string().contains(&format!("patch {patch}"))),
            "{side:?}"
        );
        case.check("winograd", &[y], [2, 13, 23]);
        case.options.disabled.push(Pass::Winograd);
        assert!(!case.dispatches(&[y]).contains(&"winograd"));
    }
}

#[test]
fn winograd_keeps_nan_and_infinity_within_their_windows() {
    let mut case = Case::new(15);
    let x = image(&mut case, DType::F32, 32);
    let y = conv(&mut case, x, [32, 32, 3, 3], 1, 1, 1);
    case.adjust = |feed, rng| {
        let mut elements: Vec<Scalar> = feed[1].iter().collect();
        for special in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
            rng.choice(&mut elements).into_iter().for_each(|element| *element = Scalar::float(DType::F32, special));
        }
        feed[1] = Tensor::collect(DType::F32, feed[1].shape(), elements);
    };
    case.check("winograd", &[y], [1, 13, 17]);
}
