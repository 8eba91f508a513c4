//! Fusion: decides which values are stored. Each of those gets a kernel, and the others are inlined into the kernels
//! that read them.
//!
//! Products first claim their [epilogues](epilogue). Then the graph is walked from its outputs, carrying for each value
//! the [uses](walk::Use) that kernels make of it, with exact indices. That tells how often an element would be computed if it
//! were inlined, and the [cost] model weighs that against storing it. A back end computes an expression in the
//! outermost loop that it can, so the statistics of a row cost nothing extra: a norm or a softmax is one kernel.

mod cost;
mod epilogue;
mod reads;
mod walk;

use std::collections::HashMap;

pub(crate) use epilogue::Epilogue;
use onrush_ir::{Graph, Op, Value};
pub(crate) use reads::{
    Position, Read, data_index, is_depthwise, is_expression, is_narrow, reads, reshape_position, window_read,
};
use walk::Walk;

use crate::Settings;
use crate::layout::{Orders, long_axes};
use crate::offload::is_read_by_row;

pub(crate) struct Fusion {
    stored: Vec<bool>,
    /// The last step that reads each value.
    last_read: Vec<Option<Step>>,
    epilogues: HashMap<Value, Epilogue>,
}

/// One of the kernels that write a stored value. There are several for a concatenation or an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Step {
    pub value: Value,
    pub part: usize,
}

impl Fusion {
    /// Without [`Settings::fusion`], only views are inlined.
    pub fn new(graph: &Graph, orders: &Orders, settings: &Settings) -> Fusion {
        let epilogues = epilogue::find(graph, settings.fusion);
        let mut stored: Vec<bool> = graph.nodes().map(|(value, _)| !is_expression(graph, value)).collect();
        let mut in_epilogue = vec![false; graph.len()];
        for (end, epilogue) in &epilogues {
            for value in epilogue.members.iter().chain([&epilogue.anchor]) {
                (stored[value.index()], in_epilogue[value.index()]) = (value == end, value != end);
            }
        }
        for (value, node) in graph.nodes() {
            stored[value.index()] |= matches!(node.op, Op::Arrange { .. });
            stored[value.index()] |= settings.streams && is_read_by_row(graph, value);
            // The host measures a dim without a kernel.
            let measures_dim =
                matches!(node.op, Op::Measure(_)) && matches!(graph[node.operands[0]].op, Op::DimValue(_));
            if node.op.has_effect() && !measures_dim {
                let handed =
                    (0..node.operands.len()).filter_map(|position| handed_over(graph, orders, value, position));
                handed.for_each(|operand| stored[operand.index()] = true);
            }
        }
        graph.outputs.iter().for_each(|output| stored[output.index()] = true);

        let mut walk = Walk::new(graph, orders, settings, cost::costs(graph, |value| stored[value.index()]));
        let mut last_read = vec![None; graph.len()];
        for (value, _) in graph.nodes().rev().filter(|(value, _)| !in_epilogue[value.index()]) {
            let uses = walk.take_uses(value);
            last_read[value.index()] = uses.iter().map(|used| used.step).max();
            stored[value.index()] = stored[value.index()] || !walk.should_inline(value, &uses);
            match epilogues.get(&value) {
                Some(epilogue) => walk.start_anchor(value, epilogue),
                None if stored[value.index()] => walk.start(value),
                None => uses.iter().for_each(|used| walk.inline(value, used)),
            }
        }
        Fusion { stored, last_read, epilogues }
    }

    pub fn is_stored(&self, value: Value) -> bool {
        self.stored[value.index()]
    }

    /// Whether nothing reads a stored value after this step. Being an output does not count.
    pub fn dies_at(&self, value: Value, step: Step) -> bool {
        self.last_read[value.index()] == Some(step)
    }

    /// The epilogue that ends in a stored value, if its kernel has an anchor.
    pub fn epilogue(&self, value: Value) -> Option<&Epilogue> {
        self.epilogues.get(&value)
    }
}

/// The value whose buffer an effect takes as one of its operands. A transposition that leaves memory as it is needs no
/// buffer of its own. Neither does a loop's first value if all its elements are alike: it is written where it is carried.
pub(crate) fn handed_over(graph: &Graph, orders: &Orders, effect: Value, position: usize) -> Option<Value> {
    let operand = graph[effect].operands[position];
    let is_carried = matches!(&graph[effect].op, Op::Loop(repeat) if position < repeat.body.outputs.len());
    match (&graph[operand].op, &graph[operand].operands[..]) {
        (Op::Broadcast, _) if is_carried && graph.as_splat(operand).is_some() => None,
        (Op::Transpose { order }, &[x])
            if long_axes(order, graph.shape(x)).eq(long_axes(&orders[x], graph.shape(x))) =>
        {
            Some(x)
        }
        _ => Some(operand),
    }
}
