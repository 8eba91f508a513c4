//! The dims that an op mentions, and the variables that it sets.

use super::{Graph, Op, Type, Value, WindowAxis};
use crate::{Dim, Symbol, SymbolKind};

impl Graph {
    /// The same graph with every dim rewritten, in its regions too, and without the requirements that this proves.
    pub fn map_all_dims(&self, rewrite: &dyn Fn(&Dim) -> Dim) -> Graph {
        self.rebuild(|graph, value, new| {
            let node = &self[value];
            let mut op = node.op.map_dims(&mut |dim| rewrite(dim)).map_regions(|region| region.map_all_dims(rewrite));
            match &mut op {
                Op::Require(requirement) => {
                    graph.require(requirement.clone());
                    // Nothing uses the value of a requirement, so any can stand in for it.
                    return Some(value);
                }
                Op::If(branch) => {
                    let sizes = branch.variables.iter_mut().flat_map(|it| [&mut it.then, &mut it.otherwise]);
                    sizes.for_each(|size| *size = rewrite(size));
                }
                Op::Loop(repeat) => {
                    repeat.condition = repeat.condition.map(&mut |dim| rewrite(dim));
                    repeat.variables.iter_mut().for_each(|variable| variable.next = rewrite(&variable.next));
                }
                _ => {}
            }
            let operands: Vec<Value> = node.operands.iter().map(|operand| new[operand.index()]).collect();
            let shape: Vec<Dim> = node.ty.shape.iter().map(rewrite).collect();
            Some(graph.add(op, &operands, Type::new(node.ty.dtype, shape)))
        })
    }

    /// The lowest number above those of all the variables that the graph and its regions set.
    pub fn first_free_variable(&self) -> u32 {
        let after = |symbol: &Symbol| if let SymbolKind::Variable(id) = symbol.kind { id + 1 } else { 0 };
        let own = self.nodes().flat_map(|(_, node)| node.op.variables()).map(after);
        let regions = self.nodes().flat_map(|(_, node)| node.op.regions());
        own.chain(regions.map(Graph::first_free_variable)).max().unwrap_or(0)
    }
}

impl Op {
    /// The variables that it sets for the nodes after it.
    pub fn variables(&self) -> Vec<&Symbol> {
        match self {
            Op::Measure(symbol) => vec![symbol],
            Op::If(branch) => branch.variables.iter().map(|merged| &merged.symbol).collect(),
            Op::Loop(repeat) => repeat.variables.iter().map(|carried| &carried.symbol).collect(),
            _ => vec![],
        }
    }

    /// The same op with each dim that it reads before it runs rewritten. That leaves out those of regions, and those
    /// that an `If` or a `Loop` reads once a region has begun.
    pub fn map_dims(&self, rewrite: &mut impl FnMut(&Dim) -> Dim) -> Op {
        let mut op = self.clone();
        let dims: Vec<&mut Dim> = match &mut op {
            Op::DimValue(dim) => vec![dim],
            Op::Slice { starts, steps } => starts.iter_mut().chain(steps).collect(),
            Op::Pad { before: dims } | Op::UpdateSlice { starts: dims } => dims.iter_mut().collect(),
            Op::Window { axes, .. } | Op::Conv { axes, .. } => {
                axes.iter_mut().flat_map(|WindowAxis { size, before, .. }| [size, before]).collect()
            }
            Op::Require(requirement) => return Op::Require(requirement.map(rewrite)),
            Op::If(branch) => {
                branch.condition = branch.condition.map(rewrite);
                vec![]
            }
            Op::Loop(repeat) => repeat.variables.iter_mut().map(|variable| &mut variable.initial).collect(),
            Op::Collective(_, collective) => collective.dims_mut().iter_mut().collect(),
            Op::Input(_)
            | Op::Constant(_)
            | Op::Iota
            | Op::Map(_)
            | Op::Reshape
            | Op::Arrange { .. }
            | Op::Transpose { .. }
            | Op::Broadcast
            | Op::Concat { .. }
            | Op::Gather { .. }
            | Op::Scatter { .. }
            | Op::Reduce { .. }
            | Op::Scan { .. }
            | Op::Sort { .. }
            | Op::Contract
            | Op::Grouped
            | Op::Attention(_)
            | Op::Measure(_)
            | Op::Result(_) => vec![],
        };
        dims.into_iter().for_each(|dim| *dim = rewrite(dim));
        op
    }
}
