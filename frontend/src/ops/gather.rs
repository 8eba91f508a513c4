//! Operators that read or write at the positions in a tensor of indices.

use super::prelude::*;

operators! {
    "Gather" => gather,
    "GatherElements" => gather_elements,
    "GatherND" => gather_nd,
    "OneHot" => one_hot,
    "ReverseSequence" => reverse_sequence,
    "Scatter" => scatter_elements,
    "ScatterElements" => scatter_elements,
    "ScatterND" => scatter_nd,
    "TensorScatter" => tensor_scatter,
}

fn gather(node: Node) -> Result<Tensor> {
    let [data, indices] = node.inputs()?;
    let axis = data.axis(node.get("axis", 0))?;
    Ok(data.take(axis, indices.positions(&data.size(axis))))
}

fn gather_elements(node: Node) -> Result<Tensor> {
    let [data, indices] = node.inputs()?;
    let axis = data.axis(node.get("axis", 0))?;
    Ok(data.take_along(axis, indices.positions(&data.size(axis))))
}

/// Scatters with the node's reduction. A mean takes in the data's own element, and rounds integers down.
fn scatter<'a>(node: Node<'a>, data: Tensor<'a>, index: &[Index<'a>], updates: Tensor<'a>) -> Result<Tensor<'a>> {
    use Reducer::*;
    if node.get("reduction", "none") != "mean" {
        let reductions =
            [("none", None), ("add", Some(Sum)), ("mul", Some(Product)), ("max", Some(Max)), ("min", Some(Min))];
        return Ok(data.scatter(index, updates, node.choice("reduction", &reductions)?));
    }
    let wide = match data.dtype() {
        dtype if dtype.is_float() => DType::F64,
        dtype if dtype.is_unsigned() => DType::U64,
        _ => DType::I64,
    };
    let ones = |like: Tensor| node.builder().full(wide, &like.shape(), 1);
    let total = data.cast(wide).scatter(index, updates.cast(wide), Some(Sum));
    let count = ones(data).scatter(index, ones(updates), Some(Sum));
    Ok(if wide == DType::I64 { total / count - (total % count).lt(0).cast(wide) } else { total / count }
        .cast(data.dtype()))
}

fn scatter_elements(node: Node) -> Result<Tensor> {
    let [data, indices, updates] = node.inputs()?;
    let axis = data.axis(node.get("axis", 0))?;
    let index = Index::along(axis, indices.positions(&data.size(axis)));
    scatter(node, data, &index, updates.expect_shape(&indices.shape(), "its input 'updates'"))
}

/// For indices whose last axis holds positions in the axes of `data` after the first `batch`: where each element of
/// the slices that they pick is in `data`, and the shape of those slices together.
fn slices<'a>(
    node: Node<'a>,
    data: Tensor<'a>,
    indices: Tensor<'a>,
    batch: usize,
) -> Result<(Vec<Index<'a>>, Vec<Dim>)> {
    let (own, mut shape) = (data.shape(), indices.shape());
    let misfit = || invalid!("indices of shape {:?} do not fit data of shape {own:?}", indices.shape());
    let depth = shape.pop().ok_or_else(misfit)?.known();
    let depth =
        depth.ok_or_else(|| unsupported!("the last axis of its indices sets a rank, so its size must be fixed"))?;
    let (outer, rest) = (shape.len(), batch + depth as usize);
    if batch > outer || rest > own.len() {
        return Err(misfit());
    }
    for (a, b) in shape.iter().zip(&own).take(batch) {
        require!(node.builder(), equal(a, b), "indices of shape {} do not fit data of shape {}", indices.shape(), own);
    }
    let inner = (outer..outer + own.len() - rest).collect_vec();
    let looked_up = (batch..rest)
        .map(|axis| Index::At(indices.at(outer, (axis - batch) as i64).positions(&own[axis]).unsqueeze(&inner)));
    let index = (0..batch).map(Index::Axis).chain(looked_up).chain(inner.iter().copied().map(Index::Axis)).collect();
    shape.extend_from_slice(&own[rest..]);
    Ok((index, shape))
}

fn gather_nd(node: Node) -> Result<Tensor> {
    let [data, indices] = node.inputs()?;
    let batch = node.get("batch_dims", 0);
    ensure!((0..=data.rank() as i64).contains(&batch), "its attribute 'batch_dims' is {batch}, which is out of range");
    let (index, shape) = slices(node, data, indices, batch as usize)?;
    Ok(data.gather(&index, &shape))
}

fn scatter_nd(node: Node) -> Result<Tensor> {
    let [data, indices, updates] = node.inputs()?;
    let (index, shape) = slices(node, data, indices, 0)?;
    scatter(node, data, &index, updates.expect_shape(&shape, "its input 'updates'"))
}

fn tensor_scatter(node: Node) -> Result<Tensor> {
    let (builder, [cache, update]) = (node.builder(), node.inputs()?);
    let (axis, mut shape) = (cache.axis(node.get("axis", -2))?, cache.shape());
    ensure!(axis > 0, "its axis cannot be the batch axis");
    let capacity = std::mem::replace(&mut shape[axis], update.size(axis));
    require!(
        builder,
        at_most(&shape[axis], &capacity),
        "{} positions do not fit in a cache of {}",
        shape[axis],
        capacity
    );
    let starts = node.optional(2).map_or(builder.dim(0), |starts| {
        starts.expect_shape(&shape[..1], "its input 'write_indices'").along(0, shape.len())
    });
    starts.ge(0).require_all("a write index is negative");
    let at = starts + builder.range(&shape[axis]).along(axis, shape.len());
    let is_circular = node.choice("mode", &[("linear", false), ("circular", true)])?;
    let at = if is_circular { at % &capacity } else { at.positions(&capacity) };
    Ok(cache.scatter(&Index::along(axis, at), update.expect_shape(&shape, "its input 'update'"), None))
}

fn one_hot(node: Node) -> Result<Tensor> {
    let (builder, [indices, depth, values]) = (node.builder(), node.inputs()?);
    let axis = resolve_axis(node.get("axis", -1), indices.rank() + 1)?;
    let depth = builder.size(&depth.cast(DType::I64).to_dim()?, "the depth");
    let indices = indices.cast(DType::I64).unsqueeze(&[axis]);
    let indices = if node.opset < 11 { indices } else { indices.counted_from_start(&depth) };
    let values = values.flatten().expect_shape(&[Dim::new(2)], "its input 'values'");
    Ok(indices.eq(builder.range(depth).along(axis, indices.rank())).select(values.at(0, 1), values.at(0, 0)))
}

fn reverse_sequence(node: Node) -> Result<Tensor> {
    let [x, lengths] = node.inputs()?;
    let axes = x.axes(&[node.get("batch_axis", 1), node.get("time_axis", 0)])?;
    let (batch, time) = (axes[0], axes[1]);
    let lengths = lengths.expect_shape(&[x.size(batch)], "its input 'sequence_lens'").along(batch, x.rank());
    (lengths.ge(0) & lengths.le(x.size(time)))
        .require_all("a sequence length is negative or longer than the time axis");
    let at = node.builder().range(x.size(time)).along(time, x.rank());
    Ok(x.gather(&Index::along(time, at.lt(lengths).select(lengths - 1 - at, at)), &x.shape()))
}
