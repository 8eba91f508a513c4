//! Checks that a graph keeps the contracts of its ops, and that every symbol is set before it is mentioned.

use std::collections::HashSet;

use itertools::{Itertools, izip};

use super::contract::{alike, ensure, same};
use super::{Graph, Node, Op, Type, Value};
use crate::dim::decide;
use crate::{Condition, Dim, Model, Symbol, SymbolKind};

/// A fault in the compiler, never in a user's model.
#[derive(Debug, thiserror::Error)]
#[error("invalid graph: {0}")]
pub struct InvalidGraph(String);

impl Model {
    pub fn verify(&self) -> Result<(), InvalidGraph> {
        self.check().map_err(InvalidGraph)
    }

    fn check(&self) -> Result<(), String> {
        ensure!(
            self.variants.last().is_some_and(|last| last.guards.is_empty()),
            "the last variant must have no guards"
        );
        let unknown = Dim::from(Symbol::variable(0));
        let inputs = self.inputs.iter().map(|input| Type::new(input.dtype, vec![unknown.clone(); input.shape.len()]));
        let inputs: Vec<Type> = inputs.collect();
        let first = &self.variants[0].graph;
        for variant in &self.variants {
            let (scope, graph) = (Scope::default(), &variant.graph);
            variant.guards.iter().try_for_each(|guard| scope.sees_condition(guard))?;
            scope.graph(graph, Some(&inputs.iter().collect::<Vec<_>>()))?;
            ensure!(graph.outputs.len() == self.outputs.len(), "a variant has the wrong number of outputs");
            izip!(outputs(graph), outputs(first)).try_for_each(|(a, b)| alike(a, b))?;
        }
        Ok(())
    }
}

impl Graph {
    /// Checks a graph that is not a region.
    pub fn verify(&self) -> Result<(), InvalidGraph> {
        Scope::default().graph(self, None).map(drop).map_err(InvalidGraph)
    }
}

fn outputs(graph: &Graph) -> Vec<&Type> {
    graph.outputs.iter().map(|&output| &graph[output].ty).collect()
}

#[derive(Clone, Default)]
struct Scope {
    variables: HashSet<SymbolKind>,
    /// Whether a requirement has failed for certain. What follows never runs, so its sizes may disagree.
    unreachable: bool,
}

impl Scope {
    /// Returns the scope at the graph's end.
    fn graph(mut self, graph: &Graph, inputs: Option<&[&Type]>) -> Result<Scope, String> {
        for (value, node) in graph.nodes() {
            ensure!(node.operands.iter().all(|&operand| operand < value), "{value} comes before one of its operands");
            self.node(graph, node, inputs).map_err(|problem| {
                let operands = node.operands.iter().map(|&operand| &graph[operand].ty).format(", ");
                format!("{problem}\n  in {} on ({operands}), from {:?}", graph.describe(value), node.origin)
            })?;
        }
        let is_tensor = |output: &Value| output.index() < graph.len() && !graph[*output].op.has_effect();
        ensure!(graph.outputs.iter().all(is_tensor), "an output is not a tensor of the graph");
        Ok(self)
    }

    fn node(&mut self, graph: &Graph, node: &Node, inputs: Option<&[&Type]>) -> Result<(), String> {
        let mut dims = node.ty.shape.clone();
        node.op.map_dims(&mut |dim| {
            dims.push(dim.clone());
            dim.clone()
        });
        dims.iter().try_for_each(|dim| self.sees(dim))?;
        let uses_effect = node.operands.iter().any(|&operand| graph[operand].op.has_effect());
        ensure!(
            uses_effect == matches!(node.op, Op::Result(_)),
            "results, and nothing else, have an effect as operand"
        );
        let operands: Vec<&Type> = node.operands.iter().map(|&operand| &graph[operand].ty).collect();
        if !self.unreachable {
            node.op.check(&operands, &node.ty)?;
        }
        match &node.op {
            Op::Input(index) => inputs.iter().try_for_each(|inputs| alike(&node.ty, nth(inputs, *index)?)),
            Op::Measure(symbol) => self.set(symbol),
            Op::Require(requirement) => {
                self.unreachable |= decide(&requirement.condition) == Some(false);
                Ok(())
            }
            Op::If(branch) => {
                let then = self.clone().graph(&branch.then, Some(&operands))?;
                let otherwise = self.clone().graph(&branch.otherwise, Some(&operands))?;
                ensure!(branch.then.outputs.len() == branch.otherwise.outputs.len(), "the regions' outputs differ");
                izip!(outputs(&branch.then), outputs(&branch.otherwise)).try_for_each(|(a, b)| alike(a, b))?;
                branch.variables.iter().try_for_each(|merged| {
                    then.sees(&merged.then).and(otherwise.sees(&merged.otherwise)).and(self.set(&merged.symbol))
                })
            }
            Op::Loop(repeat) => {
                repeat.variables.iter().try_for_each(|carried| self.set(&carried.symbol))?;
                self.sees_condition(&repeat.condition)?;
                let end = self.clone().graph(&repeat.body, Some(&operands))?;
                ensure!(repeat.body.outputs.len() <= operands.len(), "the body has more outputs than inputs");
                izip!(outputs(&repeat.body), operands).try_for_each(|(a, b)| alike(a, b))?;
                repeat.variables.iter().try_for_each(|carried| end.sees(&carried.next))
            }
            Op::Result(index) if let Op::Collective(_, collective) = &graph[node.operands[0]].op => {
                let operand = graph[node.operands[0]].operands.first().map(|&x| &graph[x].ty);
                let result = collective.result(operand).filter(|_| *index == 0).ok_or("there is no such result")?;
                if self.unreachable { alike(&node.ty, &result) } else { same(&node.ty, &result) }
            }
            Op::Result(index) => {
                let regions = graph[node.operands[0]].op.regions();
                alike(&node.ty, nth(&outputs(regions.first().ok_or("the operand has no results")?), *index)?)
            }
            _ => Ok(()),
        }
    }

    fn set(&mut self, symbol: &Symbol) -> Result<(), String> {
        ensure!(matches!(symbol.kind, SymbolKind::Variable(_)), "{symbol} is not a variable");
        ensure!(self.variables.insert(symbol.kind.clone()), "{symbol} is set twice");
        Ok(())
    }

    fn sees(&self, dim: &Dim) -> Result<(), String> {
        for symbol in dim.symbols() {
            let of_input = matches!(symbol.kind, SymbolKind::Axis { .. } | SymbolKind::Given { .. });
            ensure!(of_input || self.variables.contains(&symbol.kind), "{symbol} has no value here");
        }
        Ok(())
    }

    fn sees_condition(&self, condition: &Condition) -> Result<(), String> {
        condition.try_for_each(&mut |dim| self.sees(dim))
    }
}

fn nth<'a>(types: &[&'a Type], index: u32) -> Result<&'a Type, String> {
    types.get(index as usize).copied().ok_or_else(|| format!("there are only {} to choose from", types.len()))
}
