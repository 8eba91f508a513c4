//! Branches and loops. Their bodies may use any tensor from around them.

use itertools::Itertools;
use onrush_ir::graph::{Carried, If, Loop, Merged};
use onrush_ir::{Condition, Dim, Op, Symbol, SymbolKind, Type, Value};

use super::{Builder, ScopeId, Tensor, all, any, at_most, below, equal};
use crate::error::Result;
use crate::limits::MAX_ELEMENTS;

/// What one round of a loop produces.
pub struct Round<'a> {
    /// The tensors for the next round. Their sizes may change, but not their types or ranks.
    pub state: Vec<Tensor<'a>>,
    /// Tensors to collect. Those of all rounds are stacked along a new first axis.
    pub rows: Vec<Tensor<'a>>,
    /// 1 to go on, or 0 to stop.
    pub proceed: Dim,
}

impl<'a> Round<'a> {
    /// A round after which the loop goes on.
    pub fn new(state: Vec<Tensor<'a>>, rows: Vec<Tensor<'a>>) -> Round<'a> {
        Round { state, rows, proceed: Dim::ONE }
    }
}

impl Builder {
    /// Opens the two regions of a branch. Build in them with [`Builder::inside`], then call [`Builder::join`].
    pub fn fork(&self) -> [ScopeId; 2] {
        [self.open(0), self.open(0)]
    }

    /// The results of the first region where the condition holds, and of the second elsewhere.
    pub fn join<'a>(
        &'a self,
        condition: Condition,
        regions: [ScopeId; 2],
        results: [&[Tensor<'a>]; 2],
    ) -> Result<Vec<Tensor<'a>>> {
        ensure!(results[0].len() == results[1].len(), "its branches have different numbers of outputs");
        let (mut variables, mut types) = (Vec::<Merged>::new(), vec![]);
        for (a, b) in results[0].iter().zip(results[1]).map(|(a, b)| (a.ty(), b.ty())) {
            ensure!(a.dtype == b.dtype, "one branch gives {} where the other gives {}", a.dtype, b.dtype);
            if a.shape.len() != b.shape.len() {
                let (a, b) = (a.shape, b.shape);
                return Err(unsupported!(
                    "its branches give different ranks ({a:?} and {b:?}), and data decides which"
                ));
            }
            let shape = a.shape.into_iter().zip(b.shape).map(|(then, otherwise)| {
                if then == otherwise {
                    return then;
                }
                let same = variables.iter().position(|known| known.then == then && known.otherwise == otherwise);
                let position = same.unwrap_or_else(|| {
                    variables.push(Merged { symbol: self.size_variable(), then, otherwise });
                    variables.len() - 1
                });
                Dim::from(&variables[position].symbol)
            });
            types.push(Type::new(a.dtype, shape.collect_vec()));
        }
        let [then, otherwise] = [0, 1].map(|side| self.finish(regions[side], results[side]));
        let [first, second] = regions.map(|region| self.scopes.borrow()[region.index()].captured.clone());
        let otherwise = otherwise.rebuild(|graph, value, _| match otherwise[value].op {
            Op::Input(index) => Some(graph.input(first.len() + index as usize, otherwise[value].ty.clone())),
            _ => None,
        });
        let op = Op::If(Box::new(If { condition, then: then.into(), otherwise: otherwise.into(), variables }));
        Ok(self.results(op, &[first, second].concat(), types))
    }

    /// Runs `body` `count` times, with the round's number and state. Returns the last state, then the stacked rows.
    pub fn repeat<'a>(
        &'a self,
        count: &Dim,
        state: &[Tensor<'a>],
        rows: usize,
        body: impl FnMut(&Dim, &[Tensor<'a>]) -> Result<Round<'a>>,
    ) -> Result<Vec<Tensor<'a>>> {
        self.repeat_while(Some(count), &Dim::ONE, state, rows, body)
    }

    /// As [`Builder::repeat`], but ends early, or does not start, once `proceed` is 0. `body` is called more than once
    /// if the state changes in size.
    pub fn repeat_while<'a>(
        &'a self,
        limit: Option<&Dim>,
        proceed: &Dim,
        state: &[Tensor<'a>],
        rows: usize,
        mut body: impl FnMut(&Dim, &[Tensor<'a>]) -> Result<Round<'a>>,
    ) -> Result<Vec<Tensor<'a>>> {
        // The variable for each size of the state that was seen to change.
        let mut changing: Vec<Vec<Option<Symbol>>> = state.iter().map(|tensor| vec![None; tensor.rank()]).collect();
        let last = limit.map_or(MAX_ELEMENTS, |limit| limit.range().max.clamp(1, MAX_ELEMENTS.into()) as i64);
        let counter = self.variable().within(0, last);
        loop {
            let types = state.iter().zip(&changing).map(|(tensor, variables)| {
                let sizes = tensor.shape().into_iter().zip(variables);
                Type::new(tensor.dtype(), sizes.map(|(size, new)| new.as_ref().map_or(size, Dim::from)).collect_vec())
            });
            let (types, region) = (types.collect_vec(), self.open(state.len() + rows));
            self.scopes.borrow_mut()[region.index()].round = Some(Dim::from(&counter));
            let round = self.inside(region, || {
                let inputs =
                    types.iter().enumerate().map(|(at, ty)| self.add(&[], |graph, _| graph.input(at, ty.clone())));
                body(&Dim::from(&counter), &inputs.collect_vec())
            })?;
            ensure!(
                round.state.len() == state.len() && round.rows.len() == rows,
                "its body has the wrong number of outputs"
            );
            if !self.widen(&mut changing, &types, &round.state)? {
                let mut variables =
                    vec![Carried { symbol: counter.clone(), initial: Dim::ZERO, next: Dim::from(&counter) + 1 }];
                for (symbols, (before, after)) in changing.iter().zip(state.iter().zip(&round.state)) {
                    let sizes = symbols.iter().zip(before.shape().into_iter().zip(after.shape()));
                    variables.extend(sizes.filter_map(|(symbol, (initial, next))| {
                        Some(Carried { symbol: symbol.clone()?, initial, next })
                    }));
                }
                let open = OpenLoop { region, counter: counter.into(), variables, initial: state.to_vec(), types };
                return self.close_loop(open, limit, proceed, round);
            }
        }
    }

    /// The number of the round of each loop around what is being built.
    pub fn rounds(&self) -> Vec<Dim> {
        let scopes = self.scopes.borrow();
        let around = std::iter::successors(Some(self.current.get()), |scope| scopes[scope.index()].parent);
        around.filter_map(|scope| scopes[scope.index()].round.clone()).collect()
    }

    /// Gives a variable to each size that a round changes. Returns whether any lacked one.
    fn widen(&self, changing: &mut [Vec<Option<Symbol>>], before: &[Type], after: &[Tensor]) -> Result<bool> {
        let mut widened = false;
        for ((variables, before), after) in changing.iter_mut().zip(before).zip(after.iter().map(|tensor| tensor.ty()))
        {
            ensure!(
                before.dtype == after.dtype,
                "a carried value starts as {} and becomes {}",
                before.dtype,
                after.dtype
            );
            if before.shape.len() != after.shape.len() {
                return Err(unsupported!(
                    "a carried value changes its rank, from {:?} to {:?}",
                    before.shape,
                    after.shape
                ));
            }
            for (variable, change) in variables.iter_mut().zip(before.shape.iter().cloned().zip(after.shape)) {
                if variable.is_none() && change.0 != change.1 {
                    (*variable, widened) = (Some(self.size_variable()), true);
                }
            }
        }
        Ok(widened)
    }

    fn close_loop<'a>(
        &'a self,
        mut open: OpenLoop<'a>,
        limit: Option<&Dim>,
        proceed: &Dim,
        round: Round<'a>,
    ) -> Result<Vec<Tensor<'a>>> {
        let mut conditions = limit.map(|limit| below(&open.counter, limit)).into_iter().collect_vec();
        let runs_out = *proceed == 1 && round.proceed == 1;
        if !runs_out {
            let flag = self.variable().within(0, 1);
            conditions.push(equal(&flag, 1));
            open.variables.push(Carried { symbol: flag, initial: proceed.clone(), next: round.proceed });
        }
        ensure!(!conditions.is_empty(), "it never ends: it has no trip count, and its condition is always true");
        let mut outputs = round.state;
        let mut stacked = vec![];
        for row in round.rows {
            let count = limit.filter(|_| runs_out).map(|limit| self.size(&limit.max(0), "the trip count"));
            let (output, shape) = self.collect_row(&mut open, row, count)?;
            outputs.push(output);
            stacked.push(shape);
        }
        let body = self.finish(open.region, &outputs).into();
        let mut operands = open.initial.iter().map(|&tensor| self.capture(tensor, self.current.get())).collect_vec();
        operands.extend(&self.scopes.borrow()[open.region.index()].captured);
        let op = Op::Loop(Box::new(Loop { condition: all(conditions), body, variables: open.variables }));
        let mut results = self.results(op, &operands, open.types);
        for (result, shape) in results.iter_mut().rev().zip(stacked.iter().rev()) {
            *result = self.add(&[*result], |graph, x| graph.reshape(x[0], shape));
        }
        Ok(results)
    }

    /// Adds a carried tensor that collects a row from each of `count` rounds, or from an unknown number. Returns its
    /// value after a round, and the shape that it takes after the loop.
    fn collect_row<'a>(
        &'a self,
        open: &mut OpenLoop<'a>,
        row: Tensor<'a>,
        count: Option<Dim>,
    ) -> Result<(Tensor<'a>, Vec<Dim>)> {
        let (dtype, place, counter) = (row.dtype(), open.initial.len(), open.counter.clone());
        let is_carried = |dim: &Dim| open.variables.iter().any(|carried| dim.mentions(&carried.symbol));
        let varies =
            row.shape().iter().map(|size| is_carried(size) || self.is_set_inside(open.region, size)).collect_vec();
        let mut sizes = row.shape();
        if let Some(count) = count.filter(|_| !varies.contains(&true)) {
            let ty = Type::new(dtype, [vec![count], sizes].concat());
            open.initial.push(self.zeros(dtype, &ty.shape));
            open.types.push(ty.clone());
            let starts = [vec![counter], vec![Dim::ZERO; row.rank()]].concat();
            let filled = self.inside(open.region, || {
                let so_far = self.add(&[], |graph, _| graph.input(place, ty.clone()));
                Ok(self.add(&[so_far, row.unsqueeze(&[0])], |graph, x| graph.update_slice(x[0], x[1], &starts)))
            })?;
            return Ok((filled, ty.shape));
        }
        let mut carry = |next: &dyn Fn(&Symbol) -> Dim| {
            let symbol = self.size_variable();
            open.variables.push(Carried { symbol: symbol.clone(), initial: Dim::ZERO, next: next(&symbol) });
            Dim::from(symbol)
        };
        for (size, _) in sizes.iter_mut().zip(varies).filter(|(_, varies)| *varies) {
            *size = carry(&|_| size.clone());
        }
        let ty = Type::new(dtype, [carry(&|length| row.count() + length)]);
        open.initial.push(self.zeros(dtype, &[Dim::ZERO]));
        open.types.push(ty.clone());
        let grown = self.inside(open.region, || {
            let same = all(sizes.iter().zip(row.shape()).map(|(before, now)| equal(before, now)));
            require!(
                self,
                any([at_most(&counter, 0), same]),
                "a collected output changes shape from {} to {}",
                sizes,
                row.shape()
            );
            Ok(self.concat(&[self.add(&[], |graph, _| graph.input(place, ty)), row.flatten()], 0))
        })?;
        Ok((grown, [vec![counter], sizes].concat()))
    }

    /// A test for whether a dim mentions only variables that exist by now.
    pub fn older_dims(&self) -> impl Fn(&Dim) -> bool + use<> {
        let count = self.variables.borrow().len() as u32;
        move |dim| dim.symbols().all(|symbol| !matches!(symbol.kind, SymbolKind::Variable(id) if id >= count))
    }

    fn size_variable(&self) -> Symbol {
        self.variable().within(0, MAX_ELEMENTS)
    }

    /// Whether a dim mentions a variable that a node of the region sets.
    fn is_set_inside(&self, region: ScopeId, dim: &Dim) -> bool {
        let owners = self.variables.borrow();
        dim.symbols().any(|symbol| matches!(symbol.kind, SymbolKind::Variable(id) if owners[id as usize] == region))
    }

    fn results(&self, op: Op, operands: &[Value], types: Vec<Type>) -> Vec<Tensor<'_>> {
        let node = self.add_unchecked(|graph| graph.add(op, operands, Type::nothing()));
        (0..).zip(types).map(|(at, ty)| self.add(&[node], |graph, x| graph.add(Op::Result(at), x, ty))).collect()
    }
}

/// A loop whose body is built.
struct OpenLoop<'a> {
    region: ScopeId,
    counter: Dim,
    variables: Vec<Carried>,
    /// The carried tensors before the first round.
    initial: Vec<Tensor<'a>>,
    /// Their types during and after the loop.
    types: Vec<Type>,
}
