//! The operands of a grouped product that tell which rows each group has.

use onrush_ir::{Binary, DType, Dim, Graph, Op, Reducer, Value};

/// `order`, `starts`, `counts` and `visited`, from a list of the group of each row.
pub(crate) fn routing_tables(graph: &mut Graph, list: Value, groups: &Dim) -> Vec<Value> {
    let rows = graph.shape(list)[0].clone();
    let pairs = [groups.clone(), rows.clone()];
    let (own, other) = (graph.iota(&pairs, 0), graph.broadcast(list, &pairs));
    let [starts, counts] = [Binary::Less, Binary::Equal].map(|comparison| {
        let counts = graph.binary(comparison, other, own);
        let ones = graph.cast(counts, DType::I64);
        let total = graph.reduce(Reducer::Sum, ones, &[1]);
        graph.reshape(total, std::slice::from_ref(groups))
    });
    let one = graph.dim_value(&Dim::ONE);
    let has_rows = graph.binary(Binary::Min, counts, one);
    let visited = graph.sort(has_rows, true);
    vec![graph.sort(list, false), starts, counts, graph.narrow(visited, 0, 0, groups.min(&rows))]
}

/// The list that a grouped product's tables were made from, unless they have been folded.
pub(crate) fn routing_list(graph: &Graph, value: Value) -> Option<Value> {
    let order = &graph[*graph[value].operands.get(1).filter(|_| graph[value].op == Op::Grouped)?];
    (order.op == Op::Sort { descending: false }).then(|| order.operands[0])
}
