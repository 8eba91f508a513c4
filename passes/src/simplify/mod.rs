//! Rewrites a graph into a cheaper one that computes the same. `docs/rewrites.md` lists the rules and their policy.
//!
//! [`algebra`] rewrites trees of ops by equality saturation. The other steps match what no tree holds: the values that
//! a softmax uses twice, and products that share an operand.

mod algebra;
mod attention;
mod siblings;
#[cfg(test)]
mod tests;

use onrush_ir::{Graph, Value};

use crate::fold::fold_region;

/// Simplifies a graph and its regions, and folds their constants.
pub fn simplify(graph: &Graph) -> Graph {
    graph.rewrite_nested(&mut |graph| {
        // Attention comes first, so that it takes its scales for free before they are folded into weights.
        let graph = attention::recognise(&fold_region(graph));
        fold_region(&siblings::merge(&fold_region(&algebra::saturate(&graph))))
    })
}

/// For each value, the distinct nodes that use it, and `None` if it is an output.
struct Users(Vec<Vec<Option<Value>>>);

impl Users {
    fn new(graph: &Graph) -> Users {
        let distinct = |users: Vec<Value>| itertools::Itertools::dedup(users.into_iter()).map(Some).collect();
        let mut users: Vec<Vec<_>> = graph.users().into_iter().map(distinct).collect();
        graph.outputs.iter().for_each(|output| users[output.index()].push(None));
        Users(users)
    }

    fn all(&self, value: Value) -> &[Option<Value>] {
        &self.0[value.index()]
    }

    /// The node that has a value to itself.
    fn only(&self, value: Value) -> Option<Value> {
        if let [user] = self.all(value) { *user } else { None }
    }
}
