//! Attention with its projections, masks and caches built in.

use super::prelude::*;
use super::quantized::scaled_matmul;
use crate::ops::attention::{Weighing, appended, look_up, merge_heads, rotate, rotate_input, split_heads};
use crate::ops::quantize::Codes;
use crate::ops::slice::split_into;

operators! {
    "com.microsoft.Attention" => attention,
    "com.microsoft.GroupQueryAttention" => group_query_attention,
    "com.microsoft.MultiHeadAttention" => multi_head_attention,
    "com.microsoft.QAttention" => quantized_attention,
    "com.microsoft.RotaryEmbedding" => rotary_embedding,
}

/// Refuses the node if it sets one of these attributes, or has an input at one of these positions.
fn refuse_options(node: Node, attributes: &[&str], inputs: &[(usize, &str)]) -> Result<()> {
    let attributes = attributes.iter().filter(|name| node.get(name, false));
    let inputs = inputs.iter().filter(|(position, _)| node.optional(*position).is_some()).map(|(_, name)| name);
    attributes.chain(inputs).next().map_or(Ok(()), |name| Err(unsupported!("its option '{name}' is not supported")))
}

/// The attribute `scale`, of which 0 asks for the default.
fn scale(node: Node) -> Option<f64> {
    node.attribute("scale").filter(|&scale| scale != 0.0)
}

/// The weighing that a padding mask, a bias and the attribute `unidirectional` ask for.
fn weighing<'a>(
    node: Node<'a>,
    [q, k]: [Tensor<'a>; 2],
    mask: Option<Tensor<'a>>,
    bias: Option<Tensor<'a>>,
) -> Result<Weighing<'a>> {
    let (builder, [batch, _, m, _], [_, _, n, _]) = (node.builder(), q.sizes()?, k.sizes()?);
    let mut weighing = Weighing { scale: scale(node), bias: bias.map(Tensor::widened), ..Weighing::default() };
    let keys = builder.range(&n);
    if let Some(mask) = mask {
        let is_kept = match mask.rank() {
            // Where each sequence ends, and then perhaps where it starts.
            1 => {
                let (length, mask) = (mask.size(0), mask.cast(DType::I64));
                let fits = any([equal(&length, &batch), equal(&length, &batch * 2)]);
                require!(builder, fits, "a mask of {} positions does not fit a batch of {}", length, batch);
                let bounds = mask.pad_axis(0, 0, &batch * 2 - length, 0);
                let [end, start] = [0, 1].map(|half| bounds.narrow(0, &batch * half, &batch).along(0, 4));
                keys.ge(start) & keys.lt(end)
            }
            2 => mask.gt(0).unsqueeze(&[1, 2]),
            3 => mask.gt(0).unsqueeze(&[1]),
            _ => return Err(unsupported!("its mask has shape {:?}, and ranks 1 to 3 are supported", mask.shape())),
        };
        weighing.add_bias(is_kept.select(0.0, node.get("mask_filter_value", -10_000.0)));
    }
    if node.get("unidirectional", false) {
        weighing.restrict(keys.le(builder.range(&m).unsqueeze(&[1]) + (n - m)));
    }
    Ok(weighing)
}

fn attention(node: Node) -> Result<[Tensor; 2]> {
    let [x, weights] = node.inputs()?;
    let projected = x.widened().matmul(weights.widened());
    let projected = node.optional(2).map_or(projected, |bias| projected + bias.widened()).cast(x.dtype());
    attend_to_self(node, projected, [3, 4, 5].map(|position| node.optional(position)))
}

fn quantized_attention(node: Node) -> Result<[Tensor; 2]> {
    let [x, weights, bias, x_scale, scales] = node.inputs()?;
    let (x, weights) = (Codes(x, node.optional(6)), Codes(weights, node.optional(7)));
    attend_to_self(
        node,
        scaled_matmul(x, weights, [x_scale, scales], Some(bias)),
        [node.optional(5), node.optional(8), None],
    )
}

/// `projected` holds the queries, the keys and the values side by side.
fn attend_to_self<'a>(
    node: Node<'a>,
    projected: Tensor<'a>,
    [mask, past, bias]: [Option<Tensor<'a>>; 3],
) -> Result<[Tensor<'a>; 2]> {
    refuse_options(node, &["do_rotary", "past_present_share_buffer"], &[])?;
    let ([_, _, width], heads) = (projected.sizes()?, node.required("num_heads")?);
    let widths = node.attribute("qkv_hidden_sizes").map(|widths: Vec<i64>| onrush_ir::dim::dims(&widths));
    let parts = split_into(projected, 2, &widths.unwrap_or(vec![width.floor_div(3); 3]));
    let &[q, k, v] = parts.as_slice() else { return Err(invalid!("its attribute 'qkv_hidden_sizes' needs 3 entries")) };
    let q = split_heads(q, heads)?;
    let k = appended(past.map(|past| past.at(0, 0)), split_heads(k, heads)?);
    let v = appended(past.map(|past| past.at(0, 1)), split_heads(v, heads)?);
    let y = merge_heads(weighing(node, [q, k], mask, bias)?.attend(q, k, v)?).cast(q.dtype());
    Ok([y, if node.has_output(1) { node.builder().stack(&[k, v], 0) } else { y }])
}

fn multi_head_attention<'a>(node: Node<'a>) -> Result<[Tensor<'a>; 4]> {
    refuse_options(node, &[], &[(8, "past_sequence_length"), (9, "cache_indirection")])?;
    let (query, heads) = (node.input(0)?, node.required("num_heads")?);
    let unpacked = |packed: Tensor<'a>, part: i64| packed.at(3, part).merge_axes(2..4);
    let parts = match node.optional(1) {
        None => [0, 1, 2].map(|part| unpacked(query, part)),
        Some(packed) if packed.rank() == 5 => [query, unpacked(packed, 0), unpacked(packed, 1)],
        Some(key) => [query, key, node.input(2)?],
    };
    // Keys and values that are split into heads already come from a cache, and have their bias.
    let [q, k, v] = [0, 1, 2].map(|part| match (parts[part], node.optional(3)) {
        (x, _) if x.rank() == 4 => Ok(x),
        (x, Some(bias)) => split_heads(x + bias.narrow(0, parts[0].size(2) * part as i64, x.size(2)), heads),
        (x, None) => split_heads(x, heads),
    });
    let (q, k, v) = (q?, appended(node.optional(6), k?), appended(node.optional(7), v?));
    let weighing = weighing(node, [q, k], node.optional(4), node.optional(5))?;
    Ok([merge_heads(weighing.attend(q, k, v)?).cast(q.dtype()), k, v, weighing.stages(q, k)?[2].cast(q.dtype())])
}

fn group_query_attention<'a>(node: Node<'a>) -> Result<[Tensor<'a>; 4]> {
    let refused =
        [(12, "k_scale"), (13, "v_scale"), (14, "q_norm_weight"), (15, "k_norm_weight"), (16, "query_seqlens")];
    refuse_options(node, &["sliding_window_cache"], &refused)?;
    let (builder, query) = (node.builder(), node.input(0)?);
    let (heads, groups): (i64, i64) = (node.required("num_heads")?, node.required("kv_num_heads")?);
    let [mut q, mut k, v] = match node.optional(1) {
        Some(key) => [split_heads(query, heads)?, split_heads(key, groups)?, split_heads(node.input(2)?, groups)?],
        None => {
            let packed = split_heads(query, heads.saturating_add(groups).saturating_add(groups))?;
            [
                packed.narrow(1, 0, heads),
                packed.narrow(1, heads, groups),
                packed.narrow(1, packed.size(1) - groups, groups),
            ]
        }
    };
    let ([batch, _, m, _], total) = (q.sizes()?, builder.size(&node.input(6)?.to_dim()?, "the total sequence length"));
    let lengths = (node.input(5)?.cast(DType::I64) + 1).reshape(&[batch, Dim::ONE]);
    (lengths.gt(0) & lengths.le(&total))
        .require_all("a sequence length is not between 1 and the total sequence length");
    // A first chunk may be padded on the right, so that a sequence is shorter than the new tokens.
    let starts = (lengths - &m).max(0);
    let places = starts + builder.range(&m);
    if node.get("do_rotary", false) {
        let positions = node.optional(9).map_or(places, |positions| counted_on(positions, &m));
        let angles = [look_up(node.input(7)?, positions), look_up(node.input(8)?, positions)];
        let interleaved = node.get("rotary_interleaved", false);
        (q, k) = (rotate(q, angles, interleaved)?, rotate(k, angles, interleaved)?);
    }

    let room = node.optional(3).map_or(total.clone(), |past| past.size(2).max(&total));
    let slots = builder.range(&room).along(2, 4) - starts.with_trailing_axes(2);
    let cached = |new: Tensor<'a>, past: Option<Tensor<'a>>| {
        let shape = [new.size(0), new.size(1), room.clone(), new.size(3)];
        let new = slots.lt(new.size(2)).select(new.gather(&Index::along(2, slots), &shape), 0);
        past.map_or(new, |past| slots.lt(0).select(past.pad_axis(2, 0, &room - past.size(2), 0), new))
    };
    let (k, v) = (cached(k, node.optional(3)), cached(v, node.optional(4)));

    let smooth = (node.get("smooth_softmax", -1) == 1).then(|| q.widened().like(0));
    let sink = node.optional(11).map(|sink| sink.widened().along(1, 4)).or(smooth);
    let bias = node.optional(10).map(|bias| bias.widened().narrow(3, 0, &total));
    let mut weighing = Weighing { scale: scale(node), cap: node.get("softcap", 0.0), bias, keep: None, sink };
    let (keys, places) = (builder.range(&total), places.unsqueeze(&[1, 3]));
    weighing.restrict(if node.get("causal", true) { keys.le(places) } else { keys.lt(lengths.with_trailing_axes(2)) });
    if let window @ 1.. = node.get("local_window_size", -1) {
        weighing.restrict(keys.gt(places - window));
    }
    let [used_k, used_v] = [k, v].map(|cache| cache.narrow(2, 0, &total));
    let shown = weighing.stages(q, used_k)?[if node.get("qk_output", 0) == 2 { 3 } else { 1 }];
    Ok([merge_heads(weighing.attend(q, used_k, used_v)?).cast(q.dtype()), k, v, shown.cast(q.dtype())])
}

/// Positions as `[batch, tokens]`. A list of one gives the first, from which the others count on.
fn counted_on<'a>(positions: Tensor<'a>, tokens: &Dim) -> Tensor<'a> {
    if positions.rank() < 2 {
        (positions.only() + positions.builder().range(tokens)).unsqueeze(&[0])
    } else {
        positions
    }
}

fn rotary_embedding(node: Node) -> Result<Tensor> {
    refuse_options(node, &["is_packed_batching"], &[])?;
    let [x, positions, cos, sin] = node.inputs()?;
    let positions = counted_on(positions, &x.size(x.axis(-2)?));
    let heads = match node.get("num_heads", 0) {
        0 if x.rank() == 3 => x.size(2).floor_div(cos.size(1) * 2).known(),
        heads => Some(heads),
    };
    let heads = heads.ok_or_else(|| unsupported!("its width is dynamic, so it needs the attribute 'num_heads'"))?;
    rotate_input(node, heads, [look_up(cos, positions), look_up(sin, positions)])
}
