//! Orders a graph so that few values are live at once.
//!
//! It goes depth first, and takes first the operand that needs the most room beyond its own result, as Sethi and Ullman
//! do for registers. That is best for a tree, and only a guess for other graphs.

use std::collections::HashMap;

use itertools::Itertools;
use onrush_ir::{Graph, Op, Value};

use super::timeline::Timeline;

pub(super) fn reorder(old: &Graph, timeline: &Timeline) -> Graph {
    let events = &timeline.events;
    let (mut needs, mut reads): (Vec<f64>, Vec<Vec<usize>>) = Default::default();
    let greediest_first = |of: &[usize], needs: &[f64]| {
        let spare = |event: usize| needs[event] - events[event].held;
        of.iter().copied().sorted_by(|&a, &b| spare(b).total_cmp(&spare(a))).collect_vec()
    };
    for event in events {
        let order = greediest_first(&event.reads, &needs);
        let (held, most) = order.iter().fold((0.0, 0.0), |(held, most): (f64, f64), &read| {
            (held + events[read].held, most.max(held + needs[read]))
        });
        needs.push(most.max(held + event.held + event.inner));
        reads.push(order);
    }

    // Effects keep their order, and each is taken before all that it does not need, so nothing moves ahead of one.
    let is_pinned = |event: &usize| {
        let op = &old[events[*event].value].op;
        op.has_effect() || matches!(op, Op::Result(_))
    };
    let outputs = (0..events.len()).filter(|&event| events[event].is_output).collect_vec();
    let goals = (0..events.len()).filter(is_pinned).chain(greediest_first(&outputs, &needs));
    let goals = goals.map(|event| events[event].value).chain(old.outputs.iter().copied());

    let (mut graph, mut new) = (Graph::default(), HashMap::<Value, Value>::new());
    for goal in goals {
        let mut pending = vec![goal];
        while let Some(&value) = pending.last() {
            let node = &old[value];
            let stored = timeline.event_of.get(&value).into_iter().flat_map(|&event| &reads[event]);
            let mut sources = stored.map(|&read| &events[read].value).chain(&node.operands);
            if let Some(&missing) = sources.find(|source| !new.contains_key(source)) {
                pending.push(missing);
                continue;
            }
            graph.origin = node.origin.clone();
            let operands = node.operands.iter().map(|operand| new[operand]).collect_vec();
            new.insert(value, graph.add(node.op.clone(), &operands, node.ty.clone()));
            pending.pop();
        }
    }
    graph.outputs = old.outputs.iter().map(|output| new[output]).collect();
    graph
}
