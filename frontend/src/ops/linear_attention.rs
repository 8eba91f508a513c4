//! Layers that carry a state of fixed size from token to token.

use onrush_ir::graph::WindowAxis;

use super::activation::swish;
use super::attention::{merge_heads, split_heads};
use super::prelude::*;
use super::recurrent::recur;

operators! {
    "CausalConvWithState" => causal_conv_with_state,
    "LinearAttention" => linear_attention,
}

fn causal_conv_with_state(node: Node) -> Result<[Tensor; 2]> {
    let (builder, [x, filters], dilation) = (node.builder(), node.inputs()?, node.get("dilation", 1));
    let ([batch, channels, length], [_, _, size]) = (x.sizes()?, filters.sizes()?);
    ensure!(dilation > 0, "its attribute 'dilation' is {dilation}, but must be positive");
    let groups =
        channels.known().or(filters.size(0).known()).ok_or_else(|| unsupported!("its channels are dynamic"))?;
    let history = [batch, channels, builder.size(&((&size - 1) * dilation), "the length of its state")];
    let past =
        node.optional(3).map_or(builder.zeros(x.dtype(), &history), |past| past.expect_shape(&history, "the state"));
    let joined = builder.concat(&[past, x], 2);
    let axis = WindowAxis { size, stride: 1, dilation, before: Dim::ZERO };
    let y = joined.widened().conv(filters.widened(), groups, vec![axis], std::slice::from_ref(&length));
    let y = super::conv::biased(y, node.optional(2));
    let is_activated = node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    Ok([if is_activated { swish(y, 1.0) } else { y }.cast(x.dtype()), joined.narrow(2, length, &history[2])])
}

fn linear_attention<'a>(node: Node<'a>) -> Result<Vec<Tensor<'a>>> {
    let (builder, [query, key, value], past) = (node.builder(), node.inputs()?, node.optional(3));
    let rules =
        [("gated_delta", (true, true)), ("linear", (false, false)), ("gated", (true, false)), ("delta", (false, true))];
    let (is_gated, is_delta) = node.choice("update_rule", &rules)?;
    let key_heads = node.required("kv_num_heads")?;
    let heads = Some(node.get("v_num_heads", 0)).filter(|&heads| heads != 0).unwrap_or(key_heads);
    let (q, k) = (split_heads(query.widened(), node.required("q_num_heads")?)?, split_heads(key.widened(), key_heads)?);
    let v = split_heads(value.widened(), heads)?;
    let ([batch, _, tokens, depth], width) = (q.sizes()?, v.size(3));
    let sized = |x: Tensor<'a>| x.expect_shape(&[batch.clone(), x.size(1), tokens.clone(), x.size(3)], "an input");

    // Each head of the state gets its queries, one key and one value, as matrices with a row for each.
    let per_state = |x: Tensor<'a>| {
        let (copies, x) = (Dim::new(heads).ceil_div(x.size(1)), sized(x).unsqueeze(&[2]));
        let x = x.broadcast_to(&[x.size(0), x.size(1), copies, x.size(3), x.size(4)]).merge_axes(1..3);
        x.split_axis(1, &[heads.into(), x.size(1).floor_div(heads)])
    };
    let (q, k, v) = (per_state(q), per_state(k), per_state(v));
    let decay = is_gated.then(|| split_heads(node.input(4)?.widened().exp(), heads).map(per_state)).transpose()?;
    let rate = is_delta
        .then(|| node.input(5).map(|rate| per_state(rate.widened().transposed().unsqueeze(&[3]))))
        .transpose()?;
    let shape = [batch.clone(), heads.into(), depth.clone(), width];
    let initial =
        past.map_or(builder.zeros(q.dtype(), &shape), |past| past.widened().expect_shape(&shape, "the state"));

    let results = recur(&tokens, &[initial], 1 + usize::from(node.has_output(2)), |token, state| {
        let now = |x: Tensor<'a>| x.stride(3, token, 1, 1).squeeze(&[3]);
        let state = decay.map_or(state[0], |decay| state[0] * now(decay).transposed());
        let update = rate.map_or(now(v), |rate| now(rate) * (now(v) - now(k).matmul(state)));
        let state = (state + now(k).transposed() * update).expect_shape(&shape, "the state");
        let rows = [now(q).matmul(state)].into_iter().chain(node.has_output(2).then_some(state));
        Ok(Round::new(vec![state], rows.collect()))
    })?;
    let scale = Some(node.get("scale", 0.0)).filter(|&scale| scale != 0.0);
    let scale = scale.map_or_else(|| 1.0 / q.like(depth).sqrt(), |scale| q.like(scale));
    let y = merge_heads(results[1].merge_axes(2..4).move_axis(0, 2)) * scale;
    let states = [results[0]].into_iter().chain(results.get(2).map(|states| states.move_axis(0, 1)));
    Ok([y.cast(query.dtype())]
        .into_iter()
        .chain(states.map(|state| state.cast(past.unwrap_or(query).dtype())))
        .collect())
}
