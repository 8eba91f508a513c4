//! The reference interpreter: what a graph means.
//!
//! It is the oracle for tests and for `onrush verify`, and it folds small constants. It is written to be plainly right,
//! shares no index arithmetic with the compiler, and accumulates floats in `f64`.

mod moves;
mod products;
mod reductions;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use crate::dim::known_sizes;
use crate::graph::{If, Loop};
use crate::tensor::element_count;
use crate::{Condition, DType, Dim, Graph, MAX_ELEMENTS, Model, Node, Op, Scalar, Symbol, SymbolKind};
use crate::{Tensor, Type, Value, Variant};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The inputs are not ones that the model takes.
    #[error("{0}")]
    Refused(String),
    /// The graph broke the contract of an op, which is a fault in the compiler.
    #[error("invalid graph: {0}")]
    Broken(String),
}

/// Runs a model. An input that is `None` takes its default.
pub fn run(model: &Model, inputs: &[Option<Tensor>]) -> Result<Vec<Tensor>, Error> {
    let mut interpreter = Interpreter::for_model(model, inputs)?;
    interpreter.run(&interpreter.variant(model).graph)
}

/// Runs a graph that is not a region.
pub fn run_graph(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>, Error> {
    Interpreter::new(inputs).run(graph)
}

/// The inputs of one run, and the values of its symbols.
pub struct Interpreter {
    inputs: Vec<Tensor>,
    symbols: HashMap<SymbolKind, i64>,
}

impl Interpreter {
    pub fn new(inputs: &[Tensor]) -> Interpreter {
        let mut symbols = HashMap::new();
        for (input, tensor) in (0..).zip(inputs) {
            symbols.insert(SymbolKind::Given { input }, 1);
            symbols.extend((0..).zip(tensor.shape()).map(|(axis, &n)| (SymbolKind::Axis { input, axis }, n as i64)));
        }
        Interpreter { inputs: inputs.to_vec(), symbols }
    }

    /// Checks the inputs against the model's interface. One that is `None` takes its default.
    pub fn for_model(model: &Model, given: &[Option<Tensor>]) -> Result<Interpreter, Error> {
        let given = |index: usize| given.get(index).cloned().flatten();
        let inputs = model.inputs.iter().enumerate().map(|(index, input)| {
            let tensor = given(index).or_else(|| Some(input.default.as_ref()?.to_tensor()));
            let tensor = tensor.ok_or_else(|| Error::Refused(format!("input '{}' is missing", input.name)))?;
            let (dtype, shape) = (tensor.dtype(), tensor.shape());
            let fits =
                input.shape.iter().zip(shape).all(|(extent, &n)| (extent.min..=extent.max).contains(&(n as i64)));
            if dtype != input.dtype || shape.len() != input.shape.len() || !fits {
                return Err(Error::Refused(format!("input '{}' cannot be {dtype}{shape:?}", input.name)));
            }
            Ok(tensor)
        });
        let mut interpreter = Interpreter::new(&inputs.collect::<Result<Vec<_>, _>>()?);
        for input in (0..model.inputs.len()).filter(|&index| given(index).is_none()) {
            interpreter.symbols.insert(SymbolKind::Given { input: input as u32 }, 0);
        }
        Ok(interpreter)
    }

    /// The variant that serves these inputs.
    pub fn variant<'a>(&self, model: &'a Model) -> &'a Variant {
        let serves = |variant: &&Variant| variant.guards.iter().all(|guard| self.holds(guard));
        model.variants.iter().find(serves).expect("the last variant has no guards")
    }

    pub fn run(&mut self, graph: &Graph) -> Result<Vec<Tensor>, Error> {
        self.region(graph, &self.inputs.clone())
    }

    fn size(&self, dim: &Dim) -> i64 {
        dim.evaluate(|symbol| *self.symbols.get(&symbol.kind).unwrap_or_else(|| panic!("{symbol} has no value")))
    }

    fn holds(&self, condition: &Condition) -> bool {
        condition.holds(&mut |dim| self.size(dim))
    }

    /// Sets variables all at once.
    fn set<'a>(&mut self, variables: impl Iterator<Item = (&'a Symbol, &'a Dim)>) -> Result<(), Error> {
        for (symbol, value) in variables.map(|(symbol, dim)| (symbol, self.size(dim))).collect::<Vec<_>>() {
            if !(symbol.min..=symbol.max).contains(&value) {
                return Err(Error::Broken(format!("{symbol} is {value}, outside {}..={}", symbol.min, symbol.max)));
            }
            self.symbols.insert(symbol.kind.clone(), value);
        }
        Ok(())
    }

    fn region(&mut self, graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>, Error> {
        let mut last_user: Vec<Option<Value>> = graph.users().iter().map(|users| users.last().copied()).collect();
        graph.outputs.iter().for_each(|output| last_user[output.index()] = None);
        // An `If` or a `Loop` has any number of results, another effect has none, and every other node has one.
        let mut results: Vec<Vec<Tensor>> = Vec::with_capacity(graph.len());
        for (value, node) in graph.nodes() {
            let operands: Vec<Tensor> = node.operands.iter().flat_map(|x| &results[x.index()]).cloned().collect();
            results.push(self.node(node, &operands, inputs).map_err(|error| match error {
                Error::Broken(problem) => {
                    Error::Broken(format!("{problem}\n  in {}, from {:?}", graph.describe(value), node.origin))
                }
                refused => refused,
            })?);
            for operand in node.operands.iter().filter(|operand| last_user[operand.index()] == Some(value)) {
                results[operand.index()].clear();
            }
        }
        Ok(graph.outputs.iter().map(|output| results[output.index()][0].clone()).collect())
    }

    fn node(&mut self, node: &Node, operands: &[Tensor], inputs: &[Tensor]) -> Result<Vec<Tensor>, Error> {
        let ty = Type::new(node.ty.dtype, node.ty.shape.iter().map(|dim| self.size(dim).into()).collect::<Vec<_>>());
        let passed_on = |tensor: &Tensor| match type_of(tensor) {
            found if found == ty => Ok(vec![tensor.clone()]),
            found => Err(Error::Broken(format!("{found} arrives where {ty} is expected"))),
        };
        match &node.op {
            Op::Input(index) => passed_on(&inputs[*index as usize]),
            Op::Result(index) => passed_on(&operands[*index as usize]),
            Op::Measure(symbol) => {
                node.op.check(&[&type_of(&operands[0])], &ty).map_err(Error::Broken)?;
                self.set([(symbol, &Dim::new(operands[0].get(0).to_i128() as i64))].into_iter())?;
                Ok(vec![])
            }
            Op::Require(requirement) => {
                requirement.check(&mut |dim| self.size(dim)).map_err(Error::Refused)?;
                Ok(vec![])
            }
            Op::Collective(..) => Err(Error::Broken("the interpreter has no other ranks to exchange with".into())),
            Op::If(branch) => self.branch(branch, operands),
            Op::Loop(repeat) => self.repeat(repeat, operands),
            op => Ok(vec![evaluate(&op.map_dims(&mut |dim| self.size(dim).into()), operands, &ty)?]),
        }
    }

    fn branch(&mut self, branch: &If, operands: &[Tensor]) -> Result<Vec<Tensor>, Error> {
        let taken = self.holds(&branch.condition);
        let results = self.region(if taken { &branch.then } else { &branch.otherwise }, operands)?;
        self.set(branch.variables.iter().map(|v| (&v.symbol, if taken { &v.then } else { &v.otherwise })))?;
        Ok(results)
    }

    fn repeat(&mut self, repeat: &Loop, operands: &[Tensor]) -> Result<Vec<Tensor>, Error> {
        let (mut state, carried) = (operands.to_vec(), repeat.body.outputs.len());
        self.set(repeat.variables.iter().map(|variable| (&variable.symbol, &variable.initial)))?;
        while self.holds(&repeat.condition) {
            let next = self.region(&repeat.body, &state)?;
            state.splice(..carried, next);
            self.set(repeat.variables.iter().map(|variable| (&variable.symbol, &variable.next)))?;
        }
        state.truncate(carried);
        Ok(state)
    }
}

fn type_of(tensor: &Tensor) -> Type {
    Type::of_sizes(tensor.dtype(), tensor.shape())
}

fn known(dim: &Dim) -> i64 {
    dim.known().expect("dims are evaluated before the op that has them")
}

/// Computes one node whose dims are all known.
///
/// # Panics
/// If the op is an effect, or gets its value from outside the node.
pub fn evaluate(op: &Op, operands: &[Tensor], ty: &Type) -> Result<Tensor, Error> {
    let types: Vec<Type> = operands.iter().map(type_of).collect();
    op.check(&types.iter().collect::<Vec<_>>(), ty).map_err(Error::Broken)?;
    let shape = &known_sizes(&ty.shape).ok_or_else(|| Error::Broken(format!("{ty} has a negative size")))?;
    match element_count(shape) {
        0 => return Ok(Tensor::new(ty.dtype, shape, vec![])),
        count if count > MAX_ELEMENTS as usize => return Err(Error::Refused(format!("a tensor of {ty} is too large"))),
        _ => {}
    }
    let all_known = |dims: &[Dim]| dims.iter().map(known).collect::<Vec<i64>>();
    Ok(match (op, operands) {
        (Op::Constant(weight), _) => weight.to_tensor(),
        (Op::Iota, _) => Tensor::collect(DType::I64, shape, (0..shape[0] as i64).map(|at| Scalar::int(DType::I64, at))),
        (Op::DimValue(dim), _) => Scalar::int(DType::I64, known(dim)).into(),
        (Op::Map(op), _) => Tensor::map(*op, &operands.iter().map(|x| moves::broadcast(x, shape)).collect::<Vec<_>>()),
        (Op::Reshape | Op::Arrange { .. }, [x]) => Tensor::new(ty.dtype, shape, x.bytes().clone()),
        (Op::Transpose { order }, [x]) => moves::transpose(x, order, shape),
        (Op::Broadcast, [x]) => moves::broadcast(x, shape),
        (Op::Slice { starts, steps }, [x]) => moves::slice(x, &all_known(starts), &all_known(steps), shape),
        (Op::Pad { before }, [x, fill]) => moves::overlay(&moves::broadcast(fill, shape), x, &all_known(before)),
        (Op::Concat { axis }, _) => moves::concat(operands, *axis, shape),
        (Op::Gather { .. }, [data, ..]) if data.is_empty() => {
            return Err(Error::Broken("there is nothing to pick".into()));
        }
        (Op::Gather { coordinates }, [data, indices @ ..]) => moves::gather(data, coordinates, indices, shape),
        (Op::Scatter { coordinates, combine }, [data, updates, indices @ ..]) => {
            moves::scatter(data, updates, coordinates, indices, *combine)
        }
        (Op::UpdateSlice { starts }, [data, update]) => moves::overlay(data, update, &all_known(starts)),
        (Op::Reduce { reducer, axes }, [x]) => reductions::reduce(*reducer, x, axes, shape),
        (Op::Window { reducer, axes }, [x]) => reductions::window(*reducer, x, axes, shape),
        (Op::Scan { reducer, axis }, [x]) => reductions::scan(*reducer, x, *axis),
        (Op::Sort { descending }, [x]) => reductions::sort(x, *descending),
        (Op::Contract, [lhs, rhs]) if ty.dtype.is_float() => products::contract::<f64>(lhs, rhs, ty.dtype, shape),
        (Op::Contract, [lhs, rhs]) => products::contract::<i64>(lhs, rhs, ty.dtype, shape),
        (Op::Grouped, _) => products::grouped(operands, ty.dtype, shape),
        (Op::Conv { groups, axes }, [x, filters]) if ty.dtype.is_float() => {
            products::convolve::<f64>(x, filters, *groups, axes, ty.dtype, shape)
        }
        (Op::Conv { groups, axes }, [x, filters]) => {
            products::convolve::<i64>(x, filters, *groups, axes, ty.dtype, shape)
        }
        (Op::Attention(options), _) => products::attend(options, operands, shape),
        _ => panic!("{} needs a graph around it", op.name()),
    })
}
