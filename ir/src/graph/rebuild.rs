//! Copying a graph with changes.

use super::{Graph, Value};

impl Graph {
    /// Copies the graph node by node, and drops what is then dead.
    ///
    /// `rewrite` gets the new graph, an old value, and the new values of all the old ones before it, by index. It returns
    /// a new value of the same type, or `None` to have the node copied. It is not called for the nodes of regions; see
    /// [`Graph::rewrite_nested`].
    pub fn rebuild(&self, rewrite: impl FnMut(&mut Graph, Value, &[Value]) -> Option<Value>) -> Graph {
        self.copy(rewrite).pruned()
    }

    /// Applies a pass to every region, innermost first, and then to this graph.
    pub fn rewrite_nested(&self, pass: &mut impl FnMut(&Graph) -> Graph) -> Graph {
        if self.nodes().all(|(_, node)| node.op.regions().is_empty()) {
            return pass(self);
        }
        let outer = self.copy(|graph, value, new| {
            let node = &self[value];
            let operands: Vec<Value> = node.operands.iter().map(|operand| new[operand.index()]).collect();
            Some(graph.add(node.op.map_regions(|region| region.rewrite_nested(pass)), &operands, node.ty.clone()))
        });
        pass(&outer)
    }

    /// The graph without the nodes that no output and no effect needs.
    pub fn pruned(&self) -> Graph {
        let mut live = vec![false; self.len()];
        self.outputs.iter().for_each(|output| live[output.index()] = true);
        for (value, node) in self.nodes().rev() {
            live[value.index()] |= node.op.has_effect();
            if live[value.index()] {
                node.operands.iter().for_each(|operand| live[operand.index()] = true);
            }
        }
        // Nothing that is copied refers to a dead node, so any value can stand in for one.
        self.copy(|_, value, _| (!live[value.index()]).then_some(value))
    }

    /// Like [`Graph::rebuild`], but keeps what is dead, so that the caller may choose other outputs.
    pub fn copy(&self, mut rewrite: impl FnMut(&mut Graph, Value, &[Value]) -> Option<Value>) -> Graph {
        let mut graph = Graph::default();
        let mut new: Vec<Value> = Vec::with_capacity(self.len());
        for (value, node) in self.nodes() {
            graph.origin = node.origin.clone();
            let result = rewrite(&mut graph, value, &new).unwrap_or_else(|| {
                let operands: Vec<Value> = node.operands.iter().map(|operand| new[operand.index()]).collect();
                graph.add(node.op.clone(), &operands, node.ty.clone())
            });
            new.push(result);
        }
        graph.outputs = self.outputs.iter().map(|output| new[output.index()]).collect();
        graph
    }
}
