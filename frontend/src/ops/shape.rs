//! Operators that read or change a shape and keep the elements.

use super::prelude::*;
use crate::builder::covers;

operators! {
    "Concat" => concat,
    "DepthToSpace" => depth_to_space,
    "Expand" => expand,
    "Flatten" => flatten,
    "Identity" => |node| node.item(0).cloned(),
    "Reshape" => reshape,
    "Shape" => shape,
    "Size" => |node| Ok(node.builder().dim(node.input(0)?.count())),
    "SpaceToDepth" => space_to_depth,
    "Squeeze" => squeeze,
    "Tile" => tile,
    "Transpose" => transpose,
    "Unsqueeze" => unsqueeze,
}

fn shape(node: Node) -> Result<Tensor> {
    let shape = node.input(0)?.shape();
    let rank = shape.len() as i64;
    let bound = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    Ok(node.builder().dims(shape.get(bound(node.get("start", 0))..bound(node.get("end", rank))).unwrap_or_default()))
}

/// The sizes in an input, checked.
pub fn sizes(input: Tensor) -> Result<Vec<Dim>> {
    Ok(input.to_dims()?.iter().map(|size| input.builder().size(size, "a size")).collect())
}

fn reshape(node: Node) -> Result<Tensor> {
    let (builder, [x, target]) = (node.builder(), node.inputs()?);
    let (own, asked) = (x.shape(), target.to_dims()?);
    builder.check_shape(&asked.iter().map(|size| size.max(0)).collect_vec())?;
    let must = |holds| require!(builder, holds, "a tensor of shape {} cannot be reshaped to {}", own, asked);
    let is_natural = |size: &Dim| size.range().min >= 0 || size.known().is_none() && builder.assume(at_most(1, size));
    let is_exact = asked.iter().all(is_natural) && asked.iter().product::<Dim>() == x.count();
    let mut shape = asked.clone();
    for (size, copied) in shape.iter_mut().zip(&own).filter(|_| !node.get("allowzero", false)) {
        if !size.range().contains(0) || is_zero_with(copied, size) {
            continue;
        }
        if is_exact && size.known().is_none() {
            // The input is empty whenever this size is 0, and copying a size then leaves too many elements.
            must(any([at_most(1, &*size), equal(copied, 0)]));
        } else if !builder.assume(at_most(1, &*size)) {
            *size = size.if_zero(copied, &*size);
        }
    }
    if shape.iter().all(is_natural) {
        return Ok(x.reshape(&shape));
    }
    // 1 for the size that is to be inferred.
    let flags = shape.iter().map(|size| if is_natural(size) { Dim::ZERO } else { (-size).min(1).max(0) }).collect_vec();
    let is_sound = all(shape.iter().map(|size| at_most(-1, size)).chain([at_most(flags.iter().sum::<Dim>(), 1)]));
    require!(builder, is_sound, "its target {} may have one -1 and no other negative size", asked);
    let given = shape.iter().zip(&flags).map(|(size, flag)| flag.if_zero(size, 1)).collect_vec();
    builder.check_shape(&given)?;
    let rest = quotient(&own, &given);
    let sizes = given.into_iter().zip(&flags).map(|(size, flag)| match flag.known() {
        Some(0) => size,
        Some(_) => rest.clone(),
        None => builder.size(&flag.if_zero(size, &rest), "a size"),
    });
    let shape = sizes.collect_vec();
    builder.check_shape(&shape)?;
    must(equal(shape.iter().product::<Dim>(), x.count()));
    Ok(x.reshape(&shape))
}

/// Whether one size is certain to be 0 when another is.
fn is_zero_with(size: &Dim, other: &Dim) -> bool {
    let zeroed = |zero| size.substitute(|symbol| (symbol == zero).then_some(Dim::ZERO));
    size == other || covers(size, other) || other.as_symbol().map_or(size.clone(), zeroed) == 0
}

/// The product of some sizes over that of others. Those that both have cancel, even if they turn out to be 0.
fn quotient(sizes: &[Dim], divisors: &[Dim]) -> Dim {
    let (mut sizes, mut divisor) = (sizes.to_vec(), Dim::ONE);
    for next in divisors {
        match sizes.iter().position(|size| size == next) {
            Some(position) => drop(sizes.remove(position)),
            None => divisor = divisor * next,
        }
    }
    sizes.iter().product::<Dim>().floor_div(divisor)
}

fn flatten(node: Node) -> Result<Tensor> {
    let (x, axis) = (node.input(0)?, node.get("axis", 1));
    let (shape, axis) = (x.shape(), if axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? });
    Ok(x.reshape(&[shape[..axis].iter().product(), shape[axis..].iter().product()]))
}

fn squeeze(node: Node) -> Result<Tensor> {
    let x = node.input(0)?;
    if let Some(axes) = node.axes(1)?.filter(|axes| !axes.is_empty()) {
        return Ok(x.squeeze(&axes.iter().map(|&axis| x.axis(axis)).collect::<Result<Vec<_>>>()?));
    }
    let is_one = x.shape().iter().map(|size| node.builder().settle(&equal(size, 1))).collect::<Result<Vec<_>>>()?;
    Ok(x.squeeze(&is_one.into_iter().positions(|is_one| is_one).collect_vec()))
}

fn unsqueeze(node: Node) -> Result<Tensor> {
    let (x, axes) = (node.input(0)?, node.axes(1)?.ok_or_else(|| invalid!("its axes are missing"))?);
    Ok(x.unsqueeze(&resolve_axes(&axes, x.rank() + axes.len())?))
}

fn transpose(node: Node) -> Result<Tensor> {
    let x = node.input(0)?;
    Ok(x.transpose(
        &node.attribute("perm").map_or(Ok((0..x.rank()).rev().collect()), |order: Vec<i64>| x.axes(&order))?,
    ))
}

fn expand(node: Node) -> Result<Tensor> {
    let [x, target] = node.inputs()?;
    Ok(x.broadcast_to(&node.builder().broadcast_shapes(&[x.shape(), sizes(target)?])))
}

fn tile(node: Node) -> Result<Tensor> {
    let (mut x, repeats) = (node.input(0)?, sizes(node.input(1)?)?);
    ensure!(repeats.len() == x.rank(), "it has {} repeats for an input of shape {:?}", repeats.len(), x.shape());
    for (axis, count) in repeats.into_iter().enumerate().filter(|(_, count)| *count != 1) {
        let (mut shape, mut repeated) = (x.shape(), x.shape());
        shape[axis] = &shape[axis] * &count;
        x = if repeated[axis] == 1 {
            x.broadcast_to(&shape)
        } else {
            repeated.insert(axis, count);
            x.unsqueeze(&[axis]).broadcast_to(&repeated).reshape(&shape)
        };
    }
    Ok(x)
}

fn concat(node: Node) -> Result<Tensor> {
    let parts = node.all_inputs()?;
    // Exporters start a cache as a tensor with no elements and any shape, which onnxruntime passes over.
    let filled = parts.iter().copied().filter(|part| part.count() != 0).collect_vec();
    let parts = if filled.is_empty() { parts } else { filled };
    Ok(node.builder().concat(&parts, parts[0].axis(node.required("axis")?)?))
}

/// The side of a block, and whether the channel varies slower than the place in the block.
fn blocks(node: Node) -> Result<(Dim, bool)> {
    let side: i64 = node.required("blocksize")?;
    ensure!(side > 0, "its block size is {side}");
    Ok((side.into(), node.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

fn depth_to_space(node: Node) -> Result<Tensor> {
    let (x, (side, channel_first)) = (node.input(0)?, blocks(node)?);
    let [n, depth, h, w] = x.sizes()?;
    let c = depth.floor_div(&side * &side);
    let result = [n.clone(), c.clone(), &h * &side, &w * &side];
    Ok(match channel_first {
        true => x.reshape(&[n, c, side.clone(), side, h, w]).transpose(&[0, 1, 4, 2, 5, 3]),
        false => x.reshape(&[n, side.clone(), side, c, h, w]).transpose(&[0, 3, 4, 1, 5, 2]),
    }
    .reshape(&result))
}

fn space_to_depth(node: Node) -> Result<Tensor> {
    let (x, (side, channel_first)) = (node.input(0)?, blocks(node)?);
    let [n, c, height, width] = x.sizes()?;
    let (h, w) = (height.floor_div(&side), width.floor_div(&side));
    let result = [n.clone(), &c * &side * &side, h.clone(), w.clone()];
    let order = if channel_first { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    Ok(x.reshape(&[n, c, h, side.clone(), w, side]).transpose(&order).reshape(&result))
}
