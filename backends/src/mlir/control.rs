//! Loops and branches. Those that constants decide leave no trace.

use std::ops::Range;

use onrush_ir::DType;

use super::{Block, Builder, Type, Value};

fn types(values: &[Value]) -> Vec<Type> {
    values.iter().map(|value| value.ty()).collect()
}

impl Builder {
    /// Counts through a range in steps, threading a state through the body.
    pub fn fold<'b>(
        &'b self,
        range: Range<Value<'b>>,
        step: usize,
        state: &[Value<'b>],
        body: impl FnOnce(Value<'b>, &[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        match (range.end - range.start).known() {
            Some(..=0) => return state.to_vec(),
            Some(length) if length <= step as i64 => return body(range.start, state),
            _ => {}
        }
        let step = self.int(step).cast(range.start.dtype());
        self.fold_by(range, step, state, body)
    }

    /// The same with a positive step of the range's type, which need not be a constant.
    pub fn fold_by<'b>(
        &'b self,
        range: Range<Value<'b>>,
        step: Value<'b>,
        state: &[Value<'b>],
        body: impl FnOnce(Value<'b>, &[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let block = self.yielding(&[&[step.ty()], &types(state)[..]].concat(), |now| body(now[0], &now[1..]));
        let operands = [&[range.start, range.end, step], state].concat();
        self.append(self.level(), ("scf.for", vec![]), &operands, &types(state), vec![block])
    }

    pub fn for_each<'b>(&'b self, range: Range<Value<'b>>, step: usize, body: impl FnOnce(Value<'b>)) {
        self.fold(range, step, &[], |index, _| {
            body(index);
            vec![]
        });
    }

    /// A loop that is never unrolled. Unrolling lets more be hoisted out of the loops around it, into registers.
    pub fn for_each_rolled<'b>(&'b self, count: usize, step: usize, body: impl FnOnce(Value<'b>)) {
        if count <= step {
            return body(self.int32(0));
        }
        let block = self.yielding(&[Type::of(DType::I32, 1)], |now| {
            body(now[0]);
            vec![]
        });
        let attributes = vec![("loop_annotation", "#llvm.loop_annotation<unroll = <disable = true>>".into())];
        let operands = [0, count, step].map(|bound| self.int32(bound));
        self.append(self.level(), ("scf.for", attributes), &operands, &[], vec![block]);
    }

    /// Replaces the state by what the body makes of it, for as long as the condition holds.
    pub fn repeat_while<'b>(
        &'b self,
        state: &[Value<'b>],
        condition: impl FnOnce(&[Value<'b>]) -> Value<'b>,
        body: impl FnOnce(&[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let types = types(state);
        let before = self
            .block(&types, |now| drop(self.effect("scf.condition", vec![], &[&[condition(now)], now].concat(), &[])));
        let after = self.yielding(&types, body);
        self.append(self.level(), ("scf.while", vec![]), state, &types, vec![before, after])
    }

    /// The values of one of two branches.
    pub fn choose<'b>(
        &'b self,
        condition: Value<'b>,
        then: impl FnOnce() -> Vec<Value<'b>>,
        otherwise: impl FnOnce() -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        if let Some(known) = condition.known() {
            return if known != 0 { then() } else { otherwise() };
        }
        let mut results = vec![];
        let then = self.yielding(&[], |_| {
            let values = then();
            results = types(&values);
            values
        });
        let otherwise = self.yielding(&[], |_| otherwise());
        self.append(self.level(), ("scf.if", vec![]), &[condition], &results, vec![then, otherwise])
    }

    pub fn either<'b>(&'b self, condition: Value<'b>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        fn without_values<'b>(body: impl FnOnce()) -> Vec<Value<'b>> {
            body();
            vec![]
        }
        self.choose(condition, || without_values(then), || without_values(otherwise));
    }

    pub fn when<'b>(&'b self, condition: Value<'b>, then: impl FnOnce()) {
        self.either(condition, then, || ());
    }

    fn yielding<'b>(&'b self, arguments: &[Type], body: impl FnOnce(&[Value<'b>]) -> Vec<Value<'b>>) -> Block {
        self.block(arguments, |arguments| drop(self.effect("scf.yield", vec![], &body(arguments), &[])))
    }
}
