//! Branches and loops. Their results, and the tensors that a loop carries, are row-major buffers of their own.

use onrush_ir::artifact::{BufferId, Step};
use onrush_ir::graph::{If, Loop, Merged};
use onrush_ir::{Dim, Graph, Op, Symbol, Value};

use super::region::{Region, Storage};

impl Region<'_, '_, '_> {
    pub fn branch(&mut self, value: Value, branch: &If) {
        let inputs = self.captured(value);
        let results = self.result_buffers(value, &branch.then);
        let mut arm = |region: &Graph, size: fn(&Merged) -> &Dim| {
            let mut steps = Region::new(self.plan, region, inputs.clone()).lower_into(&results);
            steps.extend(self.assign(branch.variables.iter().map(|merged| (&merged.symbol, size(merged)))));
            steps
        };
        let then = arm(&branch.then, |merged| &merged.then);
        let otherwise = arm(&branch.otherwise, |merged| &merged.otherwise);
        self.steps.push(Step::Branch { condition: self.plan.condition(&branch.condition), then, otherwise });
    }

    pub fn repeat(&mut self, value: Value, repeat: &Loop) {
        let graph: &Graph = &repeat.body;
        let mut inputs = self.captured(value);
        let carried = self.result_buffers(value, graph);
        for (&operand, &buffer) in self.graph[value].operands.iter().zip(&carried) {
            let initial = self.storage(operand).buffer;
            self.copy(initial, buffer, &self.graph[operand].ty);
        }
        // Inside, a carried tensor's sizes may be variables.
        for (_, node) in graph.nodes() {
            if let Op::Input(input) = node.op
                && let Some(&buffer) = carried.get(input as usize)
            {
                inputs[input as usize] = Some(Storage { is_owned: true, ..Storage::row_major(buffer, &node.ty.shape) });
            }
        }
        let first = self.assign(repeat.variables.iter().map(|carried| (&carried.symbol, &carried.initial)));
        self.steps.extend(first);

        let mut body = Region::new(self.plan, graph, inputs);
        body.lower();
        body.carry(&carried);
        let mut body = body.steps;
        body.extend(self.assign(repeat.variables.iter().map(|carried| (&carried.symbol, &carried.next))));
        self.steps.push(Step::Loop { condition: self.plan.condition(&repeat.condition), body });
    }

    /// Moves each output of a loop's body to its carried buffer, all as if at once.
    fn carry(&mut self, carried: &[BufferId]) {
        let mut moves = vec![];
        for (&output, &to) in self.graph.outputs.iter().zip(carried) {
            let (ty, mut from) = (&self.graph[output].ty, self.storage(output).buffer);
            if from != to && carried.contains(&from) {
                let saved = self.plan.temporary(ty.dtype);
                self.copy(from, saved, ty);
                from = saved;
            }
            moves.extend((from != to).then_some((from, to, ty)));
        }
        moves.into_iter().for_each(|(from, to, ty)| self.copy(from, to, ty));
    }

    /// The operands of a branch or a loop, which its regions must leave as they are.
    fn captured(&mut self, value: Value) -> Vec<Option<Storage>> {
        let operands = self.graph[value].operands.iter();
        operands.map(|&operand| Some(Storage { is_owned: false, ..self.storage(operand) })).collect()
    }

    fn result_buffers(&mut self, value: Value, region: &Graph) -> Vec<BufferId> {
        let buffers: Vec<_> = region.outputs.iter().map(|&output| self.plan.temporary(region.dtype(output))).collect();
        self.results.insert(value, buffers.clone());
        buffers
    }

    fn assign<'v>(&mut self, pairs: impl Iterator<Item = (&'v Symbol, &'v Dim)>) -> Option<Step> {
        let pairs: Vec<_> = pairs.map(|(symbol, value)| (self.plan.variable(symbol), self.plan.dim(value))).collect();
        (!pairs.is_empty()).then_some(Step::Assign(pairs))
    }
}
