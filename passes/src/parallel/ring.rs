//! Attention whose keys and values are split over the ranks.

use itertools::Itertools;
use onrush_ir::graph::Attention;
use onrush_ir::{Dim, Graph, Group, Op, Type, Value};

pub(super) fn attend(
    graph: &mut Graph,
    options: Attention,
    operands: &[Value],
    group: Group,
    _index: usize,
    key_bounds: &[Dim],
) -> Value {
    let (mut operands, axis) = (operands.to_vec(), graph.rank(operands[0]) - 2);
    let mut order = (0..axis + 2).collect_vec();
    order.swap(0, axis);
    for x in &mut operands[1..3] {
        let keys_first = graph.transpose(*x, &order);
        let all = graph.all_gather(keys_first, group, key_bounds.iter().tuple_windows().map(|(a, b)| b - a).collect());
        *x = graph.transpose(all, &order);
    }
    let shape = [&graph.shape(operands[0])[..=axis], &graph.shape(operands[2])[axis + 1..]].concat();
    graph.add(Op::Attention(options), &operands, Type::new(graph.dtype(operands[0]), shape))
}
