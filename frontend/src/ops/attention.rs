//! Attention and rotary embeddings.

use onrush_ir::graph::Attention;

use super::prelude::*;

operators! {
    "Attention" => attention,
    "RotaryEmbedding" => rotary_embedding,
    "ai.onnx.preview.FlexAttention" => flex_attention,
}

/// `[batch, tokens, heads * size]` as `[batch, heads, tokens, size]`.
pub fn split_heads(x: Tensor, heads: i64) -> Result<Tensor> {
    let [_, _, width] = x.sizes()?;
    ensure!(heads > 0, "it has {heads} heads");
    require!(x.builder(), equal(width.modulo(heads), 0), "a width of {} does not divide into {} heads", width, heads);
    Ok(x.split_axis(2, &[heads.into(), width.floor_div(heads)]).move_axis(2, 1))
}

pub fn merge_heads(x: Tensor) -> Tensor {
    x.move_axis(1, 2).merge_axes(2..4)
}

/// The new keys or values behind the past ones.
pub fn appended<'a>(past: Option<Tensor<'a>>, new: Tensor<'a>) -> Tensor<'a> {
    past.map_or(new, |past| new.builder().concat(&[past, new], 2))
}

/// How queries `[batch, heads, m, d]` weigh keys `[batch, groups, n, d]`. Masks broadcast to `[batch, heads, m, n]`.
#[derive(Clone, Copy, Default)]
pub struct Weighing<'a> {
    /// One over the root of `d` by default.
    pub scale: Option<f64>,
    /// What scores are squeezed to within, or 0.
    pub cap: f64,
    pub bias: Option<Tensor<'a>>,
    pub keep: Option<Tensor<'a>>,
    /// The score of one more key, whose value is zero.
    pub sink: Option<Tensor<'a>>,
}

impl<'a> Weighing<'a> {
    pub fn add_bias(&mut self, term: Tensor<'a>) {
        self.bias = Some(self.bias.map_or(term.widened(), |bias| bias + term.widened()));
    }

    pub fn restrict(&mut self, keep: Tensor<'a>) {
        self.keep = Some(self.keep.map_or(keep, |kept| kept & keep));
    }

    /// The scores after each step: scaled, capped, masked, and as weights.
    pub fn stages(self, q: Tensor<'a>, k: Tensor<'a>) -> Result<[Tensor<'a>; 4]> {
        let scale =
            self.scale.map_or_else(|| 1.0 / q.widened().like(q.size(3)).sqrt(), |scale| q.widened().like(scale));
        let scaled = grouped_product(q.widened(), k.widened().transposed())? * scale;
        let capped = if self.cap > 0.0 { (scaled / self.cap).tanh() * self.cap } else { scaled };
        let masked = self.bias.map_or(capped, |bias| capped + bias.cast(capped.dtype()).broadcast_to(&capped.shape()));
        let masked = self.keep.map_or(masked, |keep| keep.select(masked, f64::NEG_INFINITY));
        let weights = self.sink.map_or(masked.softmax(&[3]), |sink| {
            let top = masked.max_over(&[3]).max(sink);
            (masked - top).exp() / ((masked - top).exp().sum(&[3]) + (sink - top).exp())
        });
        Ok([scaled, capped, masked, weights])
    }

    /// The weighted sums of the values `[batch, groups, n, e]`, in `F32` for half floats.
    pub fn attend(self, q: Tensor<'a>, k: Tensor<'a>, v: Tensor<'a>) -> Result<Tensor<'a>> {
        let ([batch, heads, m, d], [_, groups, n, e]) = (q.sizes()?, v.sizes()?);
        let (q, v) = (q.widened(), v.cast(q.widened().dtype()));
        let k = k.widened().expect_shape(&[batch.clone(), groups.clone(), n.clone(), d.clone()], "the key");
        let scale = self.scale.or(d.known().map(|d| 1.0 / (d as f64).sqrt()));
        let is_plain = self.cap <= 0.0 && self.sink.is_none() && [q.dtype(), k.dtype()] == [DType::F32; 2];
        let Some(scale) = scale.filter(|_| is_plain) else { return grouped_product(self.stages(q, k)?[3], v) };

        let split = [groups.clone(), group_size(q, &groups)];
        let shared = |x: Tensor<'a>, width: &Dim| {
            x.unsqueeze(&[2]).broadcast_to(&[&batch, &split[0], &split[1], &n, width].map(Dim::clone))
        };
        let mask = |x: Tensor<'a>| x.broadcast_to(&[&batch, &heads, &m, &n].map(Dim::clone)).split_axis(1, &split);
        let mut operands = vec![q.split_axis(1, &split), shared(k, &d), shared(v, &e)];
        operands.extend(self.bias.map(|bias| bias.cast(DType::F32)).into_iter().chain(self.keep).map(mask));
        let fill = self.keep.map(|_| Scalar::lowest(DType::F32));
        let op = Attention {
            has_bias: self.bias.is_some(),
            fill,
            zero_nan: false,
            ..Attention::scaled(Scalar::float(DType::F32, scale))
        };
        Ok(q.builder().attention(op, &operands).merge_axes(1..3))
    }
}

/// How many heads of `x` share a key.
fn group_size(x: Tensor, groups: &Dim) -> Dim {
    let heads = x.size(1);
    let size = if heads == *groups { Dim::ONE } else { heads.floor_div(groups.max(1)) };
    require!(x.builder(), equal(&size * groups, &heads), "{} heads do not divide into {} groups", heads, groups);
    size
}

/// `[batch, heads, m, k]` times `[batch, groups, k, n]`.
fn grouped_product<'a>(a: Tensor<'a>, b: Tensor<'a>) -> Result<Tensor<'a>> {
    let ([_, _, _, _], [_, groups, _, _]) = (a.sizes()?, b.sizes()?);
    Ok(a.split_axis(1, &[groups.clone(), group_size(a, &groups)]).matmul(b.unsqueeze(&[2])).merge_axes(1..3))
}

fn attention<'a>(node: Node<'a>) -> Result<[Tensor<'a>; 4]> {
    let (builder, [query, key, value]) = (node.builder(), node.inputs()?);
    let heads = |x: Tensor<'a>, name| if query.rank() == 3 { split_heads(x, node.required(name)?) } else { Ok(x) };
    let (q, past, lengths) = (heads(query, "q_num_heads")?, node.optional(4), node.optional(6));
    ensure!(past.is_some() == node.optional(5).is_some(), "it needs both a past key and a past value, or neither");
    let (k, v) =
        (appended(past, heads(key, "kv_num_heads")?), appended(node.optional(5), heads(value, "kv_num_heads")?));
    let ([_, _, m, _], [_, _, n, _]) = (q.sizes()?, k.sizes()?);

    let mut weighing =
        Weighing { scale: node.attribute("scale"), cap: node.get("softcap", 0.0), ..Weighing::default() };
    match node.optional(3) {
        Some(mask) if mask.dtype() == DType::Bool => weighing.restrict(extended(mask, &n, 0.0)?),
        Some(mask) => weighing.add_bias(extended(mask.cast(q.widened().dtype()), &n, f64::NEG_INFINITY)?),
        None => {}
    }
    let (keys, mut offset) = (builder.range(&n), builder.dim(past.map_or(Dim::ZERO, |past| past.size(2))));
    if let Some(lengths) = lengths.map(|lengths| lengths.along(0, 4)) {
        weighing.restrict(keys.lt(lengths));
        offset = lengths - &m;
    }
    let places = builder.range(&m).unsqueeze(&[1]) + offset;
    let left = node.get("left_window_size", -1);
    let right = if node.get("is_causal", false) { 0 } else { node.get("right_window_size", -1) };
    if right >= 0 {
        weighing.restrict(if right == 0 { keys } else { keys - right }.le(places));
    }
    if left >= 0 {
        weighing.restrict((places - left).le(keys));
    }

    let (mut y, mut stages) = (weighing.attend(q, k, v)?, weighing.stages(q, k)?);
    if node.optional(3).is_some() || lengths.is_some() || left >= 0 {
        let finite = weighing.bias.map(|bias| bias.ne(f64::NEG_INFINITY));
        let open = finite.into_iter().chain(weighing.keep).reduce(|a, b| a & b).expect("there is a mask");
        let has_key = open.max_over(&[open.axis(-1)?]);
        (y, stages[3]) = (has_key.select(y, 0), has_key.select(stages[3], 0));
    }
    let mode = node.get("qk_matmul_output_mode", 0);
    let shown = stages.get(mode as usize).ok_or_else(|| invalid!("its attribute 'qk_matmul_output_mode' is {mode}"))?;
    Ok([if query.rank() == 3 { merge_heads(y) } else { y }.cast(q.dtype()), k, v, shown.cast(q.dtype())])
}

/// A mask that leaves out the last keys, with those masked.
fn extended<'a>(mask: Tensor<'a>, keys: &Dim, fill: f64) -> Result<Tensor<'a>> {
    let (builder, last) = (mask.builder(), mask.axis(-1)?);
    require!(builder, at_most(mask.size(last), keys), "a mask of shape {} does not fit {} keys", mask.shape(), keys);
    Ok(if builder.assume(equal(mask.size(last), keys)) {
        mask
    } else {
        mask.pad_axis(last, 0, keys - mask.size(last), fill)
    })
}

fn flex_attention<'a>(node: Node<'a>) -> Result<Tensor<'a>> {
    let ([q, k, v], weighing) = (node.inputs()?, Weighing { scale: node.attribute("scale"), ..Weighing::default() });
    if node.graph("score_mod").is_none() && node.graph("prob_mod").is_none() {
        return Ok(weighing.attend(q, k, v)?.cast(q.dtype()));
    }
    let modified = |x: Tensor<'a>, name| -> Result<Tensor<'a>> {
        let Some(graph) = node.graph(name) else { return Ok(x) };
        let results = graph.call(vec![x.into()])?;
        ensure!(results.len() == 1, "its graph '{name}' must have one output");
        Ok(results[0].tensor()?.expect_shape(&x.shape(), name))
    };
    let precision = node.get("softmax_precision", q.widened().dtype());
    let scores = modified(weighing.stages(q, k)?[0].cast(precision), "score_mod")?;
    let weights = modified(scores.widened().softmax(&[3]).cast(precision), "prob_mod")?;
    Ok(grouped_product(weights.cast(v.widened().dtype()), v.widened())?.cast(q.dtype()))
}

/// The rows of a table of cosines or sines at the model's positions.
pub fn look_up<'a>(table: Tensor<'a>, positions: Tensor<'a>) -> Tensor<'a> {
    table.take(0, positions.positions(&table.size(0)))
}

/// Turns the first pairs of each vector of `[batch, heads, tokens, size]` by angles `[batch, tokens, pairs]`. A pair's
/// members are neighbours if `interleaved`, and otherwise `pairs` apart.
pub fn rotate<'a>(x: Tensor<'a>, angles: [Tensor<'a>; 2], interleaved: bool) -> Result<Tensor<'a>> {
    let (builder, [_, _, _, size], [_, _, pairs]) = (x.builder(), x.sizes()?, angles[0].sizes()?);
    let (split, member) = if interleaved { ([pairs.clone(), 2.into()], 4) } else { ([2.into(), pairs.clone()], 3) };
    let turning = x.narrow(3, 0, &pairs * 2).widened().split_axis(3, &split);
    let [cos, sin] = angles.map(|table| table.widened().unsqueeze(&[1, member]));
    let sin = sin * builder.floats(sin.dtype(), &[-1.0, 1.0]).along(member, 5);
    let turned = turning * cos.broadcast_to(&turning.shape()) + turning.reverse(member) * sin;
    Ok(builder.concat(&[turned.merge_axes(3..5).cast(x.dtype()), x.narrow(3, &pairs * 2, size - &pairs * 2)], 3))
}

/// Rotates an input of rank 3 or 4 by the node's attributes.
pub fn rotate_input<'a>(node: Node<'a>, heads: i64, angles: [Tensor<'a>; 2]) -> Result<Tensor<'a>> {
    let input = node.input(0)?;
    let x = if input.rank() == 3 { split_heads(input, heads)? } else { input };
    let size = Some(node.get("rotary_embedding_dim", 0)).filter(|&size| size > 0).map_or(x.size(3), Dim::new);
    let y = rotate(x, angles.map(|table| table.narrow(2, 0, size.floor_div(2))), node.get("interleaved", false))?;
    Ok(if input.rank() == 3 { merge_heads(y) } else { y })
}

fn rotary_embedding(node: Node) -> Result<Tensor> {
    let [_, cos, sin] = node.inputs()?;
    let angles = node.optional(3).map_or([cos, sin], |positions| [cos, sin].map(|table| look_up(table, positions)));
    rotate_input(node, node.get("num_heads", 0), angles)
}
