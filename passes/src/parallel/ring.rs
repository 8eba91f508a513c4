//! Ring attention: each rank keeps its queries, and the blocks of keys and values travel from rank to rank.
//!
//! ```text
//! for each block, from the rank's own back round the ring
//!     start to pass it on, and to receive the next
//!     resume the softmax over it
//! ```
//!
//! The attentions hand one softmax to each other, so the result is that of a single one over all the keys. A rank holds
//! two blocks and two states at a time. Under a causal mask the own block gives every query a key, which lets the kernels
//! skip the blocks from the future.

use onrush_ir::graph::Attention;
use onrush_ir::{Binary, DType, Dim, Graph, Group, Op, Scalar, ScalarOp, Value};

/// The attention of this rank's queries to the keys of the whole group, all of whose members must do the same.
///
/// The operands are those of [`Op::Attention`]. `blocks` has each member's first key and its number of keys. The keys and
/// values are the rank's own block. The masks have the rank's rows, and a column for every key.
pub(super) fn attend(
    graph: &mut Graph,
    options: Attention,
    operands: &[Value],
    group: Group,
    index: usize,
    blocks: &[(Dim, Dim)],
) -> Value {
    let (&[q, k, v], masks) = operands.split_first_chunk().expect("there are queries, keys and values");
    let (size, rows) = (group.size as usize, graph.rank(q) - 2);
    let length = |block: usize| blocks[block].1.clone();
    // Views of a block that is known to be empty tell nothing, and all ranks must agree on what travels.
    let compacts = (0..size).all(|block| length(block) != 0);
    let forms = [k, v].map(|x| Form::of(graph, x, compacts));
    let (mut block, mut travelling) = ([k, v], [0, 1].map(|which| forms[which].pack(graph, [k, v][which])));

    let mut result = None;
    for turn in 0..size {
        let (owner, is_last) = ((index + size - turn) % size, turn + 1 == size);
        let keys = graph.shape(block[0])[rows].clone();
        let mut operands = vec![q, block[0], block[1]];
        if !is_last {
            let [to, from] = [index + 1, index + size - 1].map(|peer| (peer % size) as u32);
            for x in &mut travelling {
                let mut ty = graph[*x].ty.clone();
                ty.shape[rows] = length((owner + size - 1) % size);
                *x = graph.shift(*x, group, to, from, ty);
            }
        }
        operands.extend(masks.iter().map(|&mask| graph.narrow(mask, rows + 1, &blocks[owner].0, &keys)));
        operands.extend(result);
        let mut ty = graph[q].ty.clone();
        ty.shape[rows + 1] = &graph.shape(v)[rows + 1] + if is_last { 0 } else { Attention::STATISTICS };
        let options = Attention { resumes: result.is_some(), suspends: !is_last, ..options };
        result = Some(graph.add(Op::Attention(options), &operands, ty));
        block = [0, 1].map(|which| forms[which].unpack(graph, travelling[which]));
    }
    let result = result.expect("a group has members");
    if options.zero_nan { result } else { zero_without_keys(graph, result, &(0..size).map(length).sum()) }
}

/// A sum over no keys is zero, but a softmax that resumes cannot tell that from keys which are all masked.
fn zero_without_keys(graph: &mut Graph, result: Value, keys: &Dim) -> Value {
    if Dim::ZERO.below(keys) {
        return result;
    }
    let (none, keys) = (graph.dim_value(&Dim::ZERO), graph.dim_value(keys));
    let (has_keys, zero) = (graph.binary(Binary::Less, none, keys), graph.constant(Scalar::zero(DType::F32)));
    graph.select(has_keys, result, zero)
}

/// How keys or values travel: in the type that they were widened from, and once for all the heads that share them.
struct Form {
    dtype: DType,
    /// For each axis of the batch: how many positions differ, and how often each is repeated.
    batch: Vec<[Dim; 2]>,
}

impl Form {
    fn of(graph: &Graph, x: Value, compacts: bool) -> Form {
        let split = |(axis, size): (usize, &Dim)| {
            let times = if compacts { repeats(graph, x, axis) } else { 1 };
            [size.floor_div(times), Dim::new(times)]
        };
        let batch = graph.shape(x)[..graph.rank(x) - 2].iter().enumerate().map(split).collect();
        Form { dtype: narrowest(graph, x).filter(|_| compacts).unwrap_or(DType::F32), batch }
    }

    /// The shape of `x` with each axis of the batch replaced.
    fn shape(&self, graph: &Graph, x: Value, axes: impl Fn(&[Dim; 2]) -> Vec<Dim>) -> Vec<Dim> {
        self.batch.iter().flat_map(axes).chain(graph.shape(x)[graph.rank(x) - 2..].iter().cloned()).collect()
    }

    fn pack(&self, graph: &mut Graph, x: Value) -> Value {
        let steps: Vec<Dim> = self.batch.iter().map(|[_, times]| times.clone()).chain([Dim::ONE; 2]).collect();
        let shape = self.shape(graph, x, |[distinct, _]| vec![distinct.clone()]);
        let distinct = graph.slice(x, &vec![Dim::ZERO; shape.len()], &steps, &shape);
        graph.cast(distinct, self.dtype)
    }

    fn unpack(&self, graph: &mut Graph, packed: Value) -> Value {
        let mut x = graph.cast(packed, DType::F32);
        if self.batch.iter().any(|[_, times]| *times != 1) {
            x = graph.reshape(x, &self.shape(graph, x, |[distinct, _]| vec![distinct.clone(), Dim::ONE]));
            x = graph.broadcast(x, &self.shape(graph, x, |both| both.to_vec()));
            x = graph.reshape(x, &self.shape(graph, x, |[distinct, times]| vec![distinct * times]));
        }
        x
    }
}

/// The half float that a value was widened from, if any.
fn narrowest(graph: &Graph, x: Value) -> Option<DType> {
    let x = graph.beneath_views(x);
    let from = (graph[x].op == Op::Map(ScalarOp::Cast(DType::F32))).then(|| graph.dtype(graph[x].operands[0]))?;
    matches!(from, DType::F16 | DType::BF16).then_some(from)
}

/// The length of the runs of equal elements into which broadcasts have cut an axis. It divides the axis.
fn repeats(graph: &Graph, value: Value, axis: usize) -> i64 {
    let (node, to) = (&graph[value], graph.shape(value));
    let Some(&x) = node.operands.first() else { return 1 };
    let from = graph.shape(x);
    match &node.op {
        Op::Broadcast if from[axis] == 1 => to[axis].known().unwrap_or(1).max(1),
        Op::Slice { steps, .. } if steps[axis] != 1 => 1,
        Op::Broadcast | Op::Slice { .. } | Op::Map(ScalarOp::Cast(_)) if from[axis] == to[axis] => {
            repeats(graph, x, axis)
        }
        Op::Transpose { order } => repeats(graph, x, order[axis]),
        Op::Reshape => {
            let through: Dim = to[..=axis].iter().product();
            let ends_there = (0..from.len()).find(|&source| from[..=source].iter().product::<Dim>() == through);
            let times = ends_there.map_or(1, |source| repeats(graph, x, source));
            if to[axis].exact_div(times).is_some() { times } else { 1 }
        }
        _ => 1,
    }
}
