//! Rewrites a graph into a cheaper one that computes the same. `docs/rewrites.md` lists the rules and their policy.
//!
//! [`algebra`] rewrites trees of ops by equality saturation. The other steps match what no tree holds: the values that
//! a softmax uses twice, and products that share an operand.

mod algebra;
mod assignment;
mod attention;
mod siblings;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use itertools::Itertools;
use onrush_ir::{Graph, Model, Value, Weight};

use crate::fold::fold_region;

/// Simplifies every graph of a model, and folds their constants.
pub fn simplify(model: &mut Model) {
    let mut scaled = ScaledWeights::default();
    for variant in &mut model.variants {
        variant.graph = simplify_graph(&variant.graph, &mut scaled);
        scaled.is_closed = true;
    }
}

/// The weights that scales have been folded into. Once the first variant is done, no others may be made, or the model
/// would store a weight both with and without its scale.
#[derive(Default)]
struct ScaledWeights {
    made: HashSet<Weight>,
    is_closed: bool,
}

impl ScaledWeights {
    fn admit(&mut self, weight: &Weight) -> bool {
        if !self.is_closed {
            self.made.insert(weight.clone());
        }
        self.made.contains(weight)
    }
}

fn simplify_graph(graph: &Graph, scaled: &mut ScaledWeights) -> Graph {
    graph.rewrite_nested(&mut |graph| {
        // Attention comes first, so that it takes its scales for free before they are folded into weights.
        let graph = attention::recognise(&assignment::recognise(&fold_region(graph)));
        fold_region(&siblings::merge(&fold_region(&algebra::saturate(&graph, scaled))))
    })
}

/// For each value, the distinct nodes that use it, and `None` if it is an output.
struct Users(Vec<Vec<Option<Value>>>);

impl Users {
    fn new(graph: &Graph) -> Users {
        let distinct = |users: Vec<Value>| users.into_iter().dedup().map(Some).collect();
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
