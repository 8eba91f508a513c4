//! The dims that an op mentions.

use super::{Op, WindowAxis};
use crate::Dim;

impl Op {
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
            | Op::Attention(_)
            | Op::Measure(_)
            | Op::Result(_) => vec![],
        };
        dims.into_iter().for_each(|dim| *dim = rewrite(dim));
        op
    }
}
