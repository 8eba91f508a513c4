//! Resizing, one axis after another.

use super::prelude::*;
use super::sample::Kernel;

operators! {
    "Resize" => resize,
    "Upsample" => resize,
}

/// What happens along one axis. Coordinates are computed in `F32`, as onnxruntime does, so that ties fall the same way.
struct Axis<'a> {
    axis: usize,
    from: Dim,
    to: Dim,
    scale: Tensor<'a>,
    /// The part of the input to show, as fractions of its length.
    crop: [Tensor<'a>; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Transform {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixelForNearest,
    Crop,
}

impl Transform {
    fn of(node: Node) -> Result<Transform> {
        use Transform::*;
        let transforms = [
            ("half_pixel", HalfPixel),
            ("half_pixel_symmetric", HalfPixelSymmetric),
            ("pytorch_half_pixel", PytorchHalfPixel),
            ("align_corners", AlignCorners),
            ("asymmetric", Asymmetric),
            ("tf_half_pixel_for_nn", TfHalfPixelForNearest),
            ("tf_crop_and_resize", Crop),
        ];
        if node.opset < 11 { Ok(Asymmetric) } else { node.choice("coordinate_transformation_mode", &transforms) }
    }

    /// The coordinate in the input of each position of the result.
    fn sources<'a>(self, Axis { from, to, scale, crop: [start, end], .. }: &Axis<'a>) -> Tensor<'a> {
        let (at, from, to) = (scale.builder().range(to).cast(DType::F32), scale.like(from), scale.like(to));
        let centres = (at + 0.5) / *scale - 0.5;
        match self {
            Transform::HalfPixel => centres,
            Transform::HalfPixelSymmetric => from / 2 * (1 - to / (*scale * from)) + centres,
            Transform::PytorchHalfPixel => to.gt(1).select(centres, 0),
            Transform::AlignCorners => at * (from - 1) / (to - 1).max(1),
            Transform::Asymmetric => at / *scale,
            Transform::TfHalfPixelForNearest => (at + 0.5) / *scale,
            Transform::Crop => to.gt(1).select(
                *start * (from - 1) + at * (*end - *start) * (from - 1) / (to - 1),
                (*start + *end) * 0.5 * (from - 1),
            ),
        }
    }
}

fn resize(node: Node) -> Result<Tensor> {
    let (x, transform) = (node.input(0)?, Transform::of(node)?);
    let mut axes = axes(node, x, transform)?;
    axes.retain(|axis| transform == Transform::Crop || axis.from != axis.to || axis.scale.uniform() != Some(1.0));
    let cubic = Some(Kernel::Cubic(node.get("cubic_coeff_a", -0.75)));
    let linear = Some(Kernel::Linear);
    let mut y =
        match node.choice("mode", &[("nearest", None), ("linear", linear), ("bilinear", linear), ("cubic", cubic)])? {
            None => nearest(node, x, &axes, transform)?,
            Some(kernel) => {
                let wide = if x.dtype().is_float() { x.widened() } else { x.cast(DType::F32) };
                // The last axis goes first, while there is least to pick from within rows.
                let y = axes
                    .iter()
                    .rev()
                    .try_fold(wide, |y, axis| interpolate(node, y, axis, transform.sources(axis), kernel))?;
                let [low, high] = [Scalar::lowest, Scalar::highest].map(|limit| limit(x.dtype()).to_f64());
                if x.dtype().is_float() { y } else { y.round().clamp(low, high) }.cast(x.dtype())
            }
        };
    for axis in axes.iter().filter(|_| transform == Transform::Crop) {
        let sources = transform.sources(axis).along(axis.axis, x.rank());
        y = (sources.lt(0) | sources.gt(&axis.from - 1)).select(node.get("extrapolation_value", 0.0), y);
    }
    Ok(y)
}

/// Reads the scales or the sizes, and works out the other.
fn axes<'a>(node: Node<'a>, x: Tensor<'a>, transform: Transform) -> Result<Vec<Axis<'a>>> {
    let builder = node.builder();
    let axes = x.axes(&node.get("axes", (0..x.rank() as i64).collect_vec()))?;
    let count = Dim::new(axes.len() as i64);
    let given = |position| node.optional(position).filter(|list| list.count() != 0);
    let entries = |list: Tensor<'a>, count: Dim, what| {
        let list = list.expect_shape(std::slice::from_ref(&count), what);
        (0..count.constant_term()).map(|at| list.at(0, at).settled()).collect_vec()
    };
    let scales = node.attribute("scales").map(|scales: Vec<f64>| builder.floats(DType::F32, &scales));
    let one = builder.scalar(DType::F32, 1);
    let stretches: Vec<(Tensor, Dim)> = match (given(3), scales.or(given(if node.opset < 11 { 1 } else { 2 }))) {
        (Some(sizes), _) => {
            let sizes = sizes.expect_shape(std::slice::from_ref(&count), "the list of sizes").to_dims()?;
            let ratios = axes.iter().zip(sizes).map(|(&axis, size)| {
                let size = builder.size(&size, "a size");
                (if size == x.size(axis) { one } else { one.like(&size) / x.size(axis) }, size)
            });
            let policies = [("stretch", None), ("not_larger", Some(Reducer::Min)), ("not_smaller", Some(Reducer::Max))];
            match node.choice("keep_aspect_ratio_policy", &policies)? {
                None => ratios.collect(),
                Some(extreme) => {
                    let scale =
                        ratios.map(|(ratio, _)| ratio).reduce(|a, b| a.binary(extreme.binary(), b)).unwrap_or(one);
                    axes.iter()
                        .map(|&axis| Ok((scale, truncated(scale * x.size(axis) + 0.5)?)))
                        .collect::<Result<_>>()?
                }
            }
        }
        (None, Some(scales)) => {
            scales.gt(0).require_all("its scales must be positive");
            let scales = entries(scales.cast(DType::F32), count.clone(), "the list of scales");
            axes.iter()
                .zip(scales)
                .map(|(&axis, scale)| Ok((scale, scaled(&x.size(axis), scale)?)))
                .collect::<Result<_>>()?
        }
        (None, None) => return Err(invalid!("it needs either scales or sizes")),
    };
    let crops = given(1).filter(|_| transform == Transform::Crop);
    let crops = crops.map(|roi| entries(roi.cast(DType::F32), count * 2, "the region of interest"));
    let result = axes.iter().zip(stretches).enumerate().map(|(at, (&axis, (scale, to)))| {
        let crop = crops.as_ref().map_or([one.like(0), one], |crops| [crops[at], crops[axes.len() + at]]);
        Axis { axis, from: x.size(axis), to, scale, crop }
    });
    Ok(result.sorted_by_key(|axis| axis.axis).collect())
}

/// A size times a scale, rounded down. It stays a formula for the scales with which the product is exact.
fn scaled(size: &Dim, scale: Tensor) -> Result<Dim> {
    const PARTS: i64 = 64;
    match scale.uniform().map(|scale| scale * PARTS as f64).filter(|parts| parts.fract() == 0.0 && *parts < 1e9) {
        Some(parts) => Ok((size * parts as i64).floor_div(PARTS)),
        None => truncated(scale * size),
    }
}

fn truncated(size: Tensor) -> Result<Dim> {
    Ok(size.builder().size(&size.cast(DType::I64).to_dim()?, "a scaled size"))
}

fn nearest<'a>(node: Node<'a>, x: Tensor<'a>, axes: &[Axis<'a>], transform: Transform) -> Result<Tensor<'a>> {
    type Rounding = fn(Tensor) -> Tensor;
    let roundings: [(&str, Rounding); 4] = [
        ("round_prefer_floor", |at| (at - 0.5).ceil()),
        ("round_prefer_ceil", |at| (at + 0.5).floor()),
        ("floor", |at| at.floor()),
        ("ceil", |at| at.ceil()),
    ];
    let round = node.choice("nearest_mode", &roundings)?;
    let (mut index, mut shape) = ((0..x.rank()).map(Index::Axis).collect_vec(), x.shape());
    for axis in axes {
        let at = transform.sources(axis);
        let at = if node.opset < 11 { axis.scale.lt(1).select(at.ceil(), at.floor()) } else { round(at) };
        (index[axis.axis], shape[axis.axis]) =
            (Index::At(at.cast(DType::I64).along(axis.axis, x.rank())), axis.to.clone());
    }
    Ok(if axes.is_empty() { x } else { x.gather(&index, &shape) })
}

fn interpolate<'a>(
    node: Node<'a>,
    x: Tensor<'a>,
    axis: &Axis<'a>,
    sources: Tensor<'a>,
    kernel: Kernel,
) -> Result<Tensor<'a>> {
    let (builder, along, is_antialiased) = (node.builder(), axis.axis, node.get("antialias", false));
    // Antialiasing widens the kernel by as much as the axis shrinks.
    let (squeeze, mut reach) = (axis.scale.min(1), Dim::new(kernel.reach()));
    if is_antialiased {
        reach = truncated(axis.scale.gt(0).select((kernel.reach() / squeeze).ceil(), 1))?;
    }
    let sources = sources.unsqueeze(&[1]);
    let taps = sources.floor() + (builder.range(&reach * 2) - (reach - 1)).cast(DType::F32);
    let mut weights = kernel.weight(if is_antialiased { (taps - sources) * squeeze } else { taps - sources });
    if node.get("exclude_outside", false) {
        weights = (taps.ge(0) & taps.lt(&axis.from)).select(weights, 0);
    }
    if is_antialiased || node.get("exclude_outside", false) {
        weights = weights / weights.sum(&[1]).eq(0).select(1, weights.sum(&[1]));
    }
    let (taps, weights) = (taps.cast(DType::I64), weights.cast(x.dtype()));
    if is_antialiased {
        let terms = x.take(along, taps) * weights.with_trailing_axes(x.rank() - along - 1);
        return Ok(terms.sum(&[along + 1]).squeeze(&[along + 1]));
    }
    let terms =
        (0..2 * kernel.reach()).map(|tap| x.take(along, taps.at(1, tap)) * weights.at(1, tap).along(along, x.rank()));
    Ok(terms.reduce(|a, b| a + b).expect("a kernel has taps"))
}
