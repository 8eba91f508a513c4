//! Reading images between their pixels, at places that data decides.

use super::prelude::*;
use super::window::Window;

operators! {
    "AffineGrid" => affine_grid,
    "DeformConv" => deform_conv,
    "GridSample" => grid_sample,
    "MaxRoiPool" => max_roi_pool,
    "RoiAlign" => roi_align,
    "com.microsoft.GridSample" => grid_sample,
}

/// The most pixels that one sample may be made of, which is what cubic interpolation of a volume takes.
const MAX_CORNERS: usize = 64;

#[derive(Clone, Copy)]
pub enum Kernel {
    Linear,
    /// Keys' cubic convolution, with its coefficient.
    Cubic(f64),
}

impl Kernel {
    /// The distance from which on the weight is 0.
    pub fn reach(self) -> i64 {
        match self {
            Kernel::Linear => 1,
            Kernel::Cubic(_) => 2,
        }
    }

    pub fn weight(self, offset: Tensor) -> Tensor {
        let d = offset.abs();
        let Kernel::Cubic(a) = self else { return (1.0 - d).max(0) };
        let near = (d * (a + 2.0) - (a + 3.0)) * d * d + 1.0;
        d.le(1).select(near, d.ge(2).select(0, (((d - 5.0) * d + 8.0) * d - 4.0) * a))
    }

    /// The pixels around coordinates on one axis.
    fn taps(self, at: Tensor) -> Vec<Tap> {
        let tap = |position| Tap { position, weight: self.weight(position - at), counts: None };
        (1 - self.reach()..=self.reach()).map(|offset| tap(at.floor() + offset)).collect()
    }
}

#[derive(Clone, Copy)]
struct Tap<'a> {
    /// A whole number as a float. It is clamped into the image.
    position: Tensor<'a>,
    weight: Tensor<'a>,
    /// Where this is false, the pixel is taken to be 0.
    counts: Option<Tensor<'a>>,
}

impl<'a> Tap<'a> {
    fn zero_outside(self, size: &Dim) -> Tap<'a> {
        Tap { counts: Some(self.position.ge(0) & self.position.lt(size)), ..self }
    }
}

/// The weighted pixels for each choice of one tap on each of the last axes of `x`. `leading` indexes the others.
fn corners<'a>(
    x: Tensor<'a>,
    leading: &[Index<'a>],
    taps: Vec<Vec<Tap<'a>>>,
    shape: &[Dim],
) -> Result<impl Iterator<Item = Tensor<'a>>> {
    if taps.is_empty() || taps.iter().map(Vec::len).fold(1, usize::saturating_mul) > MAX_CORNERS {
        return Err(unsupported!("it cannot interpolate over {} axes", taps.len()));
    }
    Ok(taps.into_iter().multi_cartesian_product().map(move |corner| {
        let positions = corner.iter().map(|tap| Index::At(tap.position.cast(DType::I64)));
        let pixel = x.gather(&leading.iter().copied().chain(positions).collect_vec(), shape);
        let counts = corner.iter().filter_map(|tap| tap.counts).reduce(|a, b| a & b);
        let weight = corner.iter().map(|tap| tap.weight).reduce(|a, b| a * b).expect("there is an axis");
        let term = if weight.uniform() == Some(1.0) { pixel } else { pixel * weight };
        counts.map_or(term, |counts| counts.select(term, 0))
    }))
}

fn total<'a>(terms: impl Iterator<Item = Tensor<'a>>) -> Tensor<'a> {
    terms.reduce(|a, b| a + b).expect("there is a term")
}

#[derive(Clone, Copy)]
enum Padding {
    Zeros,
    Border,
    Reflection,
}

fn grid_sample<'a>(node: Node<'a>) -> Result<Tensor<'a>> {
    let ([image, grid], is_aligned) = (node.inputs()?, node.get("align_corners", false));
    let (linear, cubic) = (Some(Kernel::Linear), Some(Kernel::Cubic(-0.75)));
    let kernel = node.choice(
        "mode",
        &[("linear", linear), ("bilinear", linear), ("nearest", None), ("cubic", cubic), ("bicubic", cubic)],
    )?;
    let padding = node.choice(
        "padding_mode",
        &[("zeros", Padding::Zeros), ("border", Padding::Border), ("reflection", Padding::Reflection)],
    )?;
    let rank = image.rank();
    ensure!(
        rank > 2 && grid.rank() == rank,
        "a grid of shape {:?} does not fit shape {:?}",
        grid.shape(),
        image.shape()
    );
    let places = &grid.shape()[1..rank - 1];
    let grid =
        grid.widened().expect_shape(&[&[image.size(0)], places, &[Dim::new(rank as i64 - 2)]].concat(), "the grid");
    let x = if kernel.is_some() {
        image.cast(if image.dtype() == DType::F64 { DType::F64 } else { grid.dtype() })
    } else {
        image
    };

    let taps = (2..rank).map(|axis| {
        // A grid lists the coordinates from the last axis to the first, each from -1 to 1.
        let (size, at) = (x.size(axis), grid.at(rank - 1, (rank - 1 - axis) as i64).unsqueeze(&[1]) + 1);
        let at = if is_aligned { at / 2 * (&size - 1) } else { (at * &size - 1) / 2 };
        let nearest = Tap { position: at.round(), weight: at.like(1), counts: None };
        let taps =
            kernel.map_or(vec![nearest], |kernel| kernel.taps(at.cast(x.dtype()))).into_iter().map(
                |tap| match padding {
                    Padding::Zeros => tap.zero_outside(&size),
                    Padding::Border => tap,
                    Padding::Reflection => {
                        let (edge, span) = if is_aligned { (0.0, (&size - 1).max(1)) } else { (0.5, size.clone()) };
                        let phase = (tap.position + edge).abs() % (&span * 2);
                        Tap { position: phase.like(&span) - (phase - &span).abs() - edge, ..tap }
                    }
                },
            );
        taps.collect()
    });
    let shape = [&[x.size(0), x.size(1)], places].concat();
    Ok(total(corners(x, &[Index::Axis(0), Index::Axis(1)], taps.collect(), &shape)?).cast(image.dtype()))
}

fn affine_grid(node: Node) -> Result<Tensor> {
    let (builder, theta, sizes) = (node.builder(), node.input(0)?, super::shape::sizes(node.input(1)?)?);
    ensure!(sizes.len() > 2, "its size {sizes:?} has no spatial axis");
    let rank = sizes.len() - 2;
    let matrix =
        theta.widened().expect_shape(&[theta.size(0), Dim::new(rank as i64), Dim::new(rank as i64 + 1)], "theta");
    let column = |at: usize| matrix.at(2, at as i64).unsqueeze(&(1..=rank).collect_vec());
    let terms = sizes[2..].iter().enumerate().map(|(axis, size)| {
        let at = builder.range(size).cast(matrix.dtype()) * 2;
        let at = if node.get("align_corners", false) { at / (size - 1).max(1) } else { (at + 1) / size };
        (at - 1).along(axis + 1, rank + 2) * column(rank - 1 - axis)
    });
    Ok((total(terms) + column(rank)).cast(theta.dtype()))
}

/// Samples what each tap of the filters sees, as channels for a pointwise convolution.
fn deform_conv(node: Node) -> Result<Tensor> {
    let (builder, [image, filters, offsets]) = (node.builder(), node.inputs()?);
    let ([batch, channels, ..], [_, _, rows, columns]) = (image.sizes::<4>()?, filters.sizes()?);
    let (window, groups) = (Window::of(node, image, &[rows.clone(), columns.clone()])?, node.get("offset_group", 1));
    ensure!(groups > 0, "its attribute 'offset_group' is {groups}, but must be positive");
    let x = image.widened().split_axis(1, &[groups.into(), channels.floor_div(groups)]);
    let places = [&[batch, groups.into(), Dim::ONE, rows, columns], &window.positions[..]].concat();
    let offsets = offsets.widened().reshape(&[&places[..5], &[2.into()], &places[5..]].concat());
    let taps = (0..2).map(|axis| {
        let regular = window.taps(builder, axis).transposed().unsqueeze(&[1]).with_trailing_axes(1 - axis);
        let at = regular.cast(x.dtype()) + offsets.at(5, axis as i64);
        Kernel::Linear.taps(at).into_iter().map(|tap| tap.zero_outside(&x.size(3 + axis))).collect()
    });
    let shape = [&places[..2], &[x.size(2)], &places[3..]].concat();
    let seen = total(corners(x, &[0, 1, 2].map(Index::Axis), taps.collect(), &shape)?);
    let seen = node.optional(4).map_or(seen, |mask| seen * mask.widened().reshape(&places)).merge_axes(1..5);
    let point = onrush_ir::graph::WindowAxis { size: Dim::ONE, stride: 1, dilation: 1, before: Dim::ZERO };
    let filters = filters.widened().merge_axes(1..4).with_trailing_axes(2);
    let y = seen.conv(filters, node.get("group", 1), vec![point; 2], &window.positions);
    Ok(super::conv::biased(y, node.optional(3)).cast(image.dtype()))
}

/// The bins of each region along one axis, and the places in each bin, lie along the axes of
/// `[region, bin row, bin column, row, column, channel]`.
const REGION_RANK: usize = 6;

fn counting<'a>(like: Tensor<'a>, count: &Dim, axis: usize) -> Tensor<'a> {
    like.builder().range(count).cast(like.dtype()).along(axis, REGION_RANK)
}

/// The greatest of some counts that data decides.
fn greatest(counts: Tensor) -> Result<Dim> {
    let most = counts.cast(DType::I64).reduce_all(Reducer::Max).max(1).to_dim()?;
    Ok(counts.builder().size(&most, "the size of a region's bin"))
}

fn roi_align(node: Node) -> Result<Tensor> {
    let ([image, regions, images], ratio) = (node.inputs()?, node.get("sampling_ratio", 0));
    let ([batch, channels, height, width], count) = (image.sizes()?, regions.size(0));
    let regions = regions.widened().expect_shape(&[count.clone(), 4.into()], "the list of regions")
        * node.get("spatial_scale", 1.0);
    let is_centred = node.opset >= 16
        && node.choice("coordinate_transformation_mode", &[("half_pixel", true), ("output_half_pixel", false)])?;
    let bins = ["output_height", "output_width"].map(|name| node.builder().size(&node.get(name, 1).into(), name));

    let (mut taps, mut most, mut samples, mut is_sample) = (vec![], vec![], regions.like(1), None);
    for (axis, size) in [height, width].iter().enumerate() {
        let [start, end] = [1, 3].map(|column| {
            regions.at(1, column - axis as i64).along(0, REGION_RANK) - if is_centred { 0.5 } else { 0.0 }
        });
        let bin = if is_centred { end - start } else { (end - start).max(1) } / &bins[axis];
        let per_bin = if ratio > 0 { bin.like(ratio) } else { bin.ceil().max(0) };
        most.push(greatest(per_bin)?);
        let sample = counting(bin, &most[axis], 3 + axis);
        let at = start + counting(bin, &bins[axis], 1 + axis) * bin + (sample + 0.5) * bin / per_bin;
        let counts = Some(at.ge(-1) & at.le(size));
        taps.push(Kernel::Linear.taps(at.clamp(0, size - 1)).into_iter().map(|tap| Tap { counts, ..tap }).collect());
        samples = samples * per_bin;
        is_sample = Some(is_sample.map_or(sample.lt(per_bin), |other| sample.lt(per_bin) & other));
    }
    let images = images.expect_shape(std::slice::from_ref(&count), "the list of images").positions(&batch);
    let shape = [&[count], &bins[..], &most, &[channels]].concat();
    let leading = [Index::At(images.along(0, REGION_RANK)), Index::Axis(5)];
    let (terms, is_sample) =
        (corners(image.widened(), &leading, taps, &shape)?, is_sample.expect("there are two axes"));
    let y = if node.choice("mode", &[("avg", true), ("max", false)])? {
        is_sample.select(total(terms), 0).sum(&[3, 4]) / samples.max(1)
    } else {
        let best = terms.reduce(Tensor::max).expect("there is a term");
        samples.gt(0).select(is_sample.select(best, f64::NEG_INFINITY).max_over(&[3, 4]), 0)
    };
    Ok(y.squeeze(&[3, 4]).move_axis(3, 1).cast(image.dtype()))
}

fn max_roi_pool(node: Node) -> Result<Tensor> {
    let [x, regions] = node.inputs()?;
    let ([batch, channels, height, width], count) = (x.sizes()?, regions.size(0));
    let regions = regions.widened().expect_shape(&[count.clone(), 5.into()], "the list of regions");
    let column = |at: usize| regions.at(1, at as i64).along(0, REGION_RANK);
    let bins = onrush_ir::dim::dims(&super::window::per_axis(node, "pooled_shape", 2, 1)?);

    let mut index = vec![Index::At(column(0).cast(DType::I64).positions(&batch)), Index::Axis(5)];
    let (mut most, mut is_inside) = (vec![], node.builder().scalar(DType::Bool, 1));
    for (axis, size) in [height, width].iter().enumerate() {
        let [first, last] = [2, 4].map(|at| {
            let edge = column(at - axis) * node.get("spatial_scale", 1.0);
            edge.lt(0).select((edge - 0.5).ceil(), (edge + 0.5).floor())
        });
        let (bin, at) = ((last - first + 1).max(1) / &bins[axis], counting(first, &bins[axis], 1 + axis));
        let [start, end] = [(at * bin).floor(), ((at + 1) * bin).ceil()].map(|edge| (edge + first).clamp(0, size));
        most.push(greatest(end - start)?);
        let position = start + counting(start, &most[axis], 3 + axis);
        index.push(Index::At(position.cast(DType::I64)));
        is_inside = is_inside & position.lt(end);
    }
    let pixels = x.gather(&index, &[&[count], &bins[..], &most, &[channels]].concat());
    let best = is_inside.select(pixels, f64::NEG_INFINITY).max_over(&[3, 4]);
    Ok(is_inside.max_over(&[3, 4]).select(best, 0).squeeze(&[3, 4]).move_axis(3, 1))
}
