//! Branches and loops. Their results, and the tensors that a loop carries, are row-major buffers of their own.

use onrush_ir::artifact::{BufferId, Step};
use onrush_ir::graph::{If, Loop, Merged};
use onrush_ir::{Dim, Graph, Op, Symbol, Value};

use super::region::Region;
use super::storage::Storage;
use crate::fusion;

impl Region<'_, '_, '_> {
    pub fn branch(&mut self, value: Value, branch: &If) {
        let inputs = self.captured(value);
        let results: Vec<_> =
            branch.then.outputs.iter().map(|&it| self.plan.temporary(branch.then.dtype(it))).collect();
        self.results.insert(value, results.clone());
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
        let carried: Vec<BufferId> =
            (0..graph.outputs.len()).map(|position| self.first_value(value, position)).collect();
        self.results.insert(value, carried.clone());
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
        let (graph, operands) = (self.graph, self.graph[value].operands.iter().enumerate());
        operands
            .map(|(at, &operand)| Some(Storage::row_major(self.handed_over(value, at)?, graph.shape(operand))))
            .collect()
    }

    /// The buffer that holds an operand of an effect, row-major, if there is one.
    pub fn handed_over(&mut self, effect: Value, position: usize) -> Option<BufferId> {
        fusion::handed_over(self.graph, &self.orders, effect, position).map(|value| self.storage(value).buffer)
    }

    /// A buffer for a tensor that a loop carries, with its first value. A loop that fills in a blank tensor, as one over
    /// tiles does, works straight in the buffer that its result should end in.
    fn first_value(&mut self, repeat: Value, position: usize) -> BufferId {
        let (graph, operand) = (self.graph, self.graph[repeat].operands[position]);
        let ty = &graph[operand].ty;
        if let Some(initial) = self.handed_over(repeat, position) {
            let buffer = self.plan.temporary(ty.dtype);
            self.copy(initial, buffer, ty);
            return buffer;
        }
        let buffer = self.result_buffer(repeat, position, ty.dtype);
        self.steps.push(Step::Allocate { buffer, bytes: self.plan.dim(&ty.bytes()) });
        self.fill(&Storage::row_major(buffer, &ty.shape), operand, operand);
        buffer
    }

    fn assign<'v>(&mut self, pairs: impl Iterator<Item = (&'v Symbol, &'v Dim)>) -> Option<Step> {
        let pairs: Vec<_> = pairs.map(|(symbol, value)| (self.plan.variable(symbol), self.plan.dim(value))).collect();
        (!pairs.is_empty()).then_some(Step::Assign(pairs))
    }
}
