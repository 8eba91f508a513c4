//! Steps whose control flow or sizes are settled at run time.

use onrush_ir::graph::{Carried, If, Loop, Merged, Region};
use onrush_ir::{Binary, Condition, DType, Dim, Op, Reducer, Type, Value};

use super::generator::{Generator, Step, Tracked, symbol};
use super::moves;
use super::operands::magnitude;

pub const STEPS: &[Step] = &[measured_slice, branch, repeat];

const MOST_DEPTH: usize = 2;

/// The magnitude of the floats that a loop carries.
const CARRIED: f64 = 7.0;

impl Generator {
    /// Builds a region on inputs of these types, with the bounds of the operands.
    fn region<T>(
        &mut self,
        inputs: &[(Tracked, Type)],
        build: impl FnOnce(&mut Self) -> Option<(Vec<Value>, T)>,
    ) -> Option<(Region, T)> {
        let outer = (std::mem::take(&mut self.graph), std::mem::take(&mut self.pool));
        for (index, (x, ty)) in inputs.iter().enumerate() {
            self.pool.push(Tracked { value: self.graph.input(index, ty.clone()), ..*x });
        }
        self.depth += 1;
        let built = (self.depth <= MOST_DEPTH).then(|| build(self)).flatten();
        self.depth -= 1;
        let mut region = std::mem::replace(&mut self.graph, outer.0);
        self.pool = outer.1;
        let (outputs, more) = built?;
        region.outputs = outputs;
        Some((region.into(), more))
    }

    /// Takes a few steps, and returns the latest value that has the type of the region's first input.
    fn grow_like_first(&mut self) -> Tracked {
        let steps = self.rng.usize(..4);
        self.grow(steps);
        let ty = &self.graph[self.pool[0].value].ty;
        *self.pool.iter().rfind(|x| self.graph[x.value].ty == *ty).unwrap()
    }

    fn typed(&self, x: Tracked) -> (Tracked, Type) {
        (x, self.graph[x.value].ty.clone())
    }

    /// How many of three flags are set, as a size.
    fn count(&mut self) -> Dim {
        let flags = self.operand(DType::Bool, &[3.into()]);
        let flags = self.graph.cast(flags.value, DType::I64);
        let (count, variable) = (self.graph.reduce(Reducer::Sum, flags, &[0]), self.variable(3));
        self.graph.measure(variable, count)
    }

    fn small_size(&mut self) -> Dim {
        if self.rng.bool() { self.count() } else { symbol(self.rng.u32(..3)).min(3) }
    }
}

fn measured_slice(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let axis = g.axis(x)?;
    let length = g.shape_of(x)[axis].min(g.count() * 3);
    Some(Tracked { value: g.graph.narrow(x.value, axis, 0, length), ..x })
}

fn branch(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let (other, axis) = (g.any(), g.axis(x).filter(|_| g.rng.bool()));
    let (inputs, condition) = ([g.typed(x), g.typed(other)], Condition::AtMost(g.small_size(), Dim::ONE));
    let mut ty = inputs[0].1.clone();
    let (then, first) = g.region(&inputs, |g| Some(g.grow_like_first()).map(|result| (vec![result.value], result)))?;
    let (otherwise, second) = g.region(&inputs, |g| {
        let result = g.grow_like_first();
        Some((
            vec![axis.map_or(result.value, |axis| g.graph.narrow(result.value, axis, 0, ty.shape[axis].min(2)))],
            result,
        ))
    })?;
    let variables = axis.map(|axis| {
        let symbol = g.variable(g.most(&ty.shape[axis]) as i64);
        let size = std::mem::replace(&mut ty.shape[axis], (&symbol).into());
        Merged { symbol, otherwise: size.min(2), then: size }
    });
    let branch = If { condition, then, otherwise, variables: variables.into_iter().collect() };
    let branch = g.graph.add(Op::If(branch.into()), &[x.value, other.value], Type::nothing());
    Some(Tracked::among(g.graph.add(Op::Result(0), &[branch], ty), &[first, second]))
}

/// Carries two tensors of one type, which may trade places, and a third that grows by a row in each round.
fn repeat(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let (x, shape) = (g.numeric(x).filter(|x| x.error == 0.0)?, g.shape_of(x));
    let dtype = g.dtype_of(x);
    let bounded = |g: &mut Generator, x: Tracked| match dtype.is_float() {
        true => Tracked::exact(g.with_number(Binary::Rem, x.value, CARRIED), CARRIED),
        false => Tracked::exact(x.value, magnitude(dtype)),
    };
    let (second, invariant, rounds, round) = (g.exact_operand(dtype, &shape), g.any(), g.small_size(), g.variable(3));
    let [first, second] = [x, second].map(|x| bounded(g, x));
    let rows = |count: Dim| Type::new(dtype, [&[count], &shape[..]].concat());
    let none = g.constant(dtype, &rows(Dim::ZERO).shape).value;
    let inputs = [g.typed(first), g.typed(second), (first, rows((&round).into())), g.typed(invariant)];

    let (body, ()) = g.region(&inputs, |g| {
        let (state, log) = ([g.pool[0], g.pool[1]], g.pool.remove(2));
        let counter = g.graph.dim_value(&(&round).into());
        g.pool.push(Tracked::exact(counter, 3.0));
        let next = if g.rng.bool() { moves::update(g, state[0])? } else { g.grow_like_first() };
        let next = if next.magnitude <= CARRIED { next } else { bounded(g, Some(next).filter(|x| x.error == 0.0)?) };
        let row = g.graph.reshape(state[0].value, &rows(Dim::ONE).shape);
        let outputs = vec![next.value, g.pick(&state).value, g.graph.concat(&[log.value, row], 0)];
        (next.error == 0.0).then_some((outputs, ()))
    })?;
    let variables = vec![Carried { symbol: round.clone(), initial: Dim::ZERO, next: Dim::from(&round) + 1 }];
    let repeat = Loop { condition: Condition::AtMost(Dim::from(&round) + 1, rounds), body, variables };
    let repeat =
        g.graph.add(Op::Loop(repeat.into()), &[first.value, second.value, none, invariant.value], Type::nothing());
    let index = g.pick(&[0, 0, 1, 2]);
    Some(Tracked { value: g.graph.add(Op::Result(index), &[repeat], inputs[index as usize].1.clone()), ..first })
}
