//! The cost model of fusion: what computing an element again costs, against what storing it would.
//!
//! The unit is one simple vector instruction.

use onrush_ir::kernel::instructions;
use onrush_ir::{Graph, Op, Value};

use super::is_expression;

/// Reading an element of a tensor as large as the result.
const LOAD: u32 = 3;

/// The repeated work that is cheaper than storing a value and reading it back, when several kernels use it.
pub(super) const ACROSS_KERNELS: f64 = 8.0;

/// The same within one kernel, where the operands are in the cache and storing would split the kernel in two.
pub(super) const WITHIN_KERNEL: f64 = 20.0;

/// What an element may cost if it is made from smaller tensors alone, as a mask is. Storing such a value takes memory
/// out of all proportion to the data, so it is computed however often it is used.
pub(super) const GENERATED: u32 = 32;

#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// Of one element, with all that would be inlined into it.
    pub instructions: u32,
    /// Whether nothing of its own size is read for it.
    pub is_generated: bool,
}

/// The cost of each value. `is_stored` tells which are known to be stored.
pub(super) fn costs(graph: &Graph, is_stored: impl Fn(Value) -> bool) -> Vec<Cost> {
    const STORED: Cost = Cost { instructions: LOAD, is_generated: false };
    let users = graph.users();
    let mut costs: Vec<Cost> = Vec::with_capacity(graph.len());
    for (value, node) in graph.nodes() {
        let as_operand = |operand: &Value| {
            let cost = costs[operand.index()];
            let is_shared = users[operand.index()].len() > 1 && f64::from(cost.instructions) > WITHIN_KERNEL;
            let is_stored = is_stored(*operand) || (is_shared && !cost.is_generated);
            match graph.rank(*operand) {
                0 => Cost { instructions: 0, is_generated: true },
                _ if is_stored => STORED,
                _ => cost,
            }
        };
        let own = |instructions: u32| {
            node.operands.iter().map(as_operand).fold(Cost { instructions, is_generated: true }, |a, b| Cost {
                instructions: a.instructions.saturating_add(b.instructions),
                is_generated: a.is_generated && b.is_generated,
            })
        };
        let cost = match &node.op {
            _ if !is_expression(graph, value) => STORED,
            // What is repeated is either stored, and small, or computed outside the loop that repeats it.
            Op::Broadcast => Cost { instructions: 0, is_generated: true },
            Op::Reduce { .. } | Op::Window { .. } | Op::Conv { .. } => STORED,
            Op::Map(op) => own(instructions(*op)),
            Op::Gather { .. } | Op::Pad { .. } | Op::Concat { .. } => own(2),
            _ => own(0),
        };
        costs.push(cost);
    }
    costs
}
