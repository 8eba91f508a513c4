//! The graphs under construction, and how a region gets at the values around it.

use std::collections::HashMap;

use onrush_ir::{Dim, Graph, Op, Value};

use super::bounds::{self, Bounds};
use super::evaluate::{self, Elements};
use super::{Builder, Tensor};
use crate::error::Result;

/// How deep an expression over constants may be for a region to repeat it rather than take it as an input.
const REPEATED_DEPTH: u8 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScopeId(u32);

impl ScopeId {
    pub const MAIN: ScopeId = ScopeId(0);

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Default)]
pub(super) struct Scope {
    pub graph: Graph,
    /// One for each node.
    pub facts: Vec<Facts>,
    pub parent: Option<ScopeId>,
    /// The number of the round, if this is the body of a loop.
    pub round: Option<Dim>,
    /// How many of the region's inputs come before the captured ones.
    pub reserved: usize,
    /// Values of the parent that are inputs of the region.
    pub captured: Vec<Value>,
    /// What stands here for a value of the parent.
    pub imported: HashMap<Value, Value>,
    /// The variable, with these bounds, that holds a value.
    pub measured: HashMap<(Value, i64, i64), Dim>,
}

/// What is known of a value while compiling.
#[derive(Clone, Default)]
pub(super) struct Facts {
    pub elements: Option<Elements>,
    pub bounds: Option<Bounds>,
    /// The depth of the expression, if the value is one that later passes fold into a constant.
    pub constant_depth: Option<u8>,
}

impl Scope {
    /// Works out the facts about new nodes.
    pub fn catch_up(&mut self) {
        let new: Vec<Value> = self.graph.nodes().rev().take(self.graph.len() - self.facts.len()).map(|x| x.0).collect();
        for value in new.into_iter().rev() {
            let node = &self.graph[value];
            let elements = evaluate::elements(self, node);
            let folds = node.op.is_view() || matches!(node.op, Op::Constant(_) | Op::Map(_) | Op::Concat { .. });
            let depths = node.operands.iter().map(|operand| self.facts[operand.index()].constant_depth);
            let depth = depths.into_iter().try_fold(0, |deepest, depth| Some(deepest.max(depth? + 1)));
            let constant_depth = depth.filter(|&depth| folds && depth < REPEATED_DEPTH);
            let bounds = bounds::of(self, node, elements.as_ref());
            self.facts.push(Facts { elements, bounds, constant_depth });
        }
    }

    /// Knows nothing about new nodes.
    pub fn skip_ahead(&mut self) {
        self.facts.resize(self.graph.len(), Facts::default());
    }
}

impl Builder {
    /// Opens a region inside the current graph, whose first `reserved` inputs the caller adds.
    pub(super) fn open(&self, reserved: usize) -> ScopeId {
        let mut scopes = self.scopes.borrow_mut();
        scopes.push(Scope { parent: Some(self.current.get()), reserved, ..Scope::default() });
        ScopeId(scopes.len() as u32 - 1)
    }

    /// Builds in a region.
    pub fn inside<T>(&self, scope: ScopeId, build: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        let outer = self.current.replace(scope);
        let result = build();
        self.current.set(outer);
        self.check().and(result)
    }

    /// The value of a tensor in `scope`, which is the tensor's own or lies inside it.
    pub(super) fn capture(&self, tensor: Tensor, scope: ScopeId) -> Value {
        if tensor.scope == scope {
            return tensor.value;
        }
        let parent = self.scopes.borrow()[scope.index()].parent.expect("no tensor is used outside its region");
        let outer = Tensor { builder: self, scope: parent, value: self.capture(tensor, parent) };
        if let Some(&known) = self.scopes.borrow()[scope.index()].imported.get(&outer.value) {
            return known;
        }
        let (node, facts) = outer.inspect(|node, facts| (node.clone(), facts.clone()));
        // A region keeps its constants, so that they are packed for its kernels, and its dims, so that they are known.
        let inner = if let Some(spelled) = facts.elements.and_then(|all| evaluate::Spelling::of(&all, &node.ty)) {
            self.edit(scope, |graph| spelled.add_to(graph))
        } else if facts.constant_depth.is_some() {
            let operands = node.operands.iter().map(|&value| self.capture(Tensor { value, ..outer }, scope));
            let operands: Vec<Value> = operands.collect();
            self.edit(scope, |graph| graph.add(node.op, &operands, node.ty))
        } else {
            let index = {
                let Scope { reserved, captured, .. } = &mut self.scopes.borrow_mut()[scope.index()];
                captured.push(outer.value);
                *reserved + captured.len() - 1
            };
            let input = self.edit(scope, |graph| graph.input(index, node.ty));
            self.scopes.borrow_mut()[scope.index()].facts[input.index()].bounds = facts.bounds;
            input
        };
        self.scopes.borrow_mut()[scope.index()].imported.insert(outer.value, inner);
        inner
    }

    /// The graph of a scope, with these outputs and without what they do not need.
    pub fn finish(&self, scope: ScopeId, outputs: &[Tensor]) -> Graph {
        let outputs = outputs.iter().map(|&output| self.capture(output, scope)).collect();
        let graph = &mut self.scopes.borrow_mut()[scope.index()].graph;
        graph.outputs = outputs;
        graph.pruned()
    }

    /// The inputs of the model whose elements a tensor is computed from.
    pub fn inputs_behind(&self, tensor: Tensor) -> Vec<String> {
        let (scopes, names) = (self.scopes.borrow(), self.inputs.borrow());
        let (mut seen, mut found) = (std::collections::HashSet::new(), std::collections::BTreeSet::new());
        let mut pending = vec![(tensor.scope, tensor.value)];
        while let Some((id, value)) = pending.pop() {
            let scope = &scopes[id.index()];
            if !seen.insert((id, value)) {
                continue;
            }
            match (&scope.graph[value].op, scope.parent) {
                (&Op::Input(index), None) => found.extend(names.get(index as usize).map(|name| (index, name))),
                (&Op::Input(index), Some(parent)) => {
                    let outer = (index as usize).checked_sub(scope.reserved).and_then(|at| scope.captured.get(at));
                    pending.extend(outer.map(|&outer| (parent, outer)));
                }
                _ => pending.extend(scope.graph[value].operands.iter().map(|&operand| (id, operand))),
            }
        }
        found.into_iter().map(|(_, name)| name.clone()).collect()
    }
}
