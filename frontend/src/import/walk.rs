//! Importing the nodes of a graph or a function one after another.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::order::{reads, schedule};
use super::survey::{Callee, Library, version};
use super::{Item, Node};
use crate::builder::{Builder, Place};
use crate::error::{Plain, Quoted, Result};
use crate::file::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto};
use crate::limits::MAX_NESTING;
use crate::ops;

/// The values that nodes can see, in one graph or one call of a function.
pub struct Names<'a> {
    pub builder: &'a Builder,
    pub library: &'a Library<'a>,
    /// An input of a function that the call leaves out stands for nothing.
    items: HashMap<&'a str, Option<Item<'a>>>,
    outer: Option<&'a Names<'a>>,
    call: Option<Call<'a>>,
    depth: usize,
}

/// The call of a local function.
#[derive(Clone, Copy)]
struct Call<'a> {
    function: &'a FunctionProto,
    node: &'a NodeProto,
    caller: &'a Names<'a>,
}

impl<'a> Names<'a> {
    pub fn outermost(builder: &'a Builder, library: &'a Library<'a>) -> Names<'a> {
        Names { builder, library, items: HashMap::new(), outer: None, call: None, depth: 0 }
    }

    /// The names for a graph inside this one. `depth` is that of the node that runs it.
    pub fn nested(&'a self, depth: usize) -> Names<'a> {
        Names { items: HashMap::new(), outer: Some(self), depth: depth + 1, ..*self }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The nodes that call the function that these names are in, innermost first.
    pub fn calls(&self) -> impl Iterator<Item = &'a NodeProto> {
        std::iter::successors(self.call, |call| call.caller.call).map(|call| call.node)
    }

    pub fn define(&mut self, name: &'a str, item: Item<'a>) -> Result<()> {
        ensure!(self.items.insert(name, Some(item)).is_none(), "{} is defined twice", Quoted(name));
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<Item<'a>> {
        self.find(name)?.clone()
    }

    fn find(&self, name: &str) -> Option<&Option<Item<'a>>> {
        self.items.get(name).or_else(|| self.outer?.find(name))
    }

    /// A node's attribute, with the names that it sees if it is a graph.
    pub fn attribute(&'a self, node: &'a NodeProto, name: &str) -> Option<(&'a AttributeProto, &'a Names<'a>)> {
        let attribute = node.attribute.iter().find(|attribute| attribute.name == name)?;
        if attribute.reference.is_empty() {
            return Some((attribute, self));
        }
        let Call { function, node, caller } = self.call?;
        let default = || function.attribute_defaults.iter().find(|default| default.name == attribute.reference);
        caller.attribute(node, &attribute.reference).or_else(|| Some((default()?, self)))
    }

    /// Defines what `wanted` needs of a graph whose inputs are defined.
    pub fn run_graph(&mut self, graph: &'a GraphProto, wanted: &[&str]) -> Result<()> {
        let nodes = schedule(&graph.node, wanted)?;
        let read: HashSet<&str> = nodes.iter().flat_map(|node| reads(node)).chain(wanted.iter().copied()).collect();
        let file = self.library.file;
        let dense = graph.initializer.iter().map(|tensor| (&tensor.name, Ok(tensor)));
        let sparse = graph.sparse_initializer.iter().map(|tensor| (&tensor.values.name, Err(tensor)));
        for (name, stored) in dense.chain(sparse) {
            if read.contains(name.as_str()) && !self.items.contains_key(name.as_str()) {
                let weight =
                    stored.map_or_else(|sparse| file.dense_weight(sparse, ""), |dense| file.weight(dense, ""))?;
                self.define(name, self.builder.constant(weight).into())?;
            }
        }
        self.run(nodes)
    }

    fn run(&mut self, nodes: Vec<&'a NodeProto>) -> Result<()> {
        if self.depth > MAX_NESTING {
            return Err(unsupported!(
                "graphs and functions are nested more than {MAX_NESTING} deep, which is the limit"
            ));
        }
        for node in nodes {
            let outer =
                self.builder.move_to(Place { origin: node.label().into(), description: node.to_string().into() });
            let result = self.run_node(node);
            // A remembered error came first, and is likely the cause of any other.
            let result = self.builder.check().and(result);
            self.builder.move_to(outer);
            result.map_err(|error| error.within(node))?;
        }
        Ok(())
    }

    fn run_node(&mut self, node: &'a NodeProto) -> Result<()> {
        let inputs = node.input.iter().map(|name| match self.find(name) {
            _ if name.is_empty() => Ok(None),
            Some(item) => Ok(item.clone()),
            None => Err(invalid!("it reads {}, which is no input, initializer or output of a node", Quoted(name))),
        });
        let (inputs, builder) = (inputs.collect::<Result<Vec<_>>>()?, self.builder);
        let results = match self.library.callee(node) {
            Some(Callee::Function(function)) => self.call(function, node, inputs)?,
            Some(Callee::Operator(operator)) => {
                let opset = self.opset(node)?;
                ops::check_signature(node)?;
                let results = operator(Node { proto: node, inputs: &inputs, opset, names: self })?.0;
                builder.check()?;
                results
                    .iter()
                    .map(|item| Some(item.map(&|tensor| tensor.rebind(builder).settled().abbreviated())))
                    .collect()
            }
            None => return Err(unsupported!("Onrush lacks this operator")),
        };
        for (position, name) in node.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let item = results.get(position).cloned().flatten();
            self.define(
                name,
                item.ok_or_else(|| invalid!("it has no output {position} to give as {}", Quoted(name)))?,
            )?;
        }
        Ok(())
    }

    fn opset(&self, node: &NodeProto) -> Result<i64> {
        let own = self.call.and_then(|call| version(&call.function.opset_import, &node.domain));
        let opset = own.or_else(|| version(&self.library.file.proto.opset_import, &node.domain));
        // Tools that fuse nodes sometimes forget to import the domain that they use, and those have one version.
        let opset = opset.or((!node.domain.is_empty()).then_some(1));
        let opset = opset.ok_or_else(|| invalid!("the model imports no version of the default operator set"))?;
        if node.operator() == node.op_type && opset < ops::oldest_opset(&node.op_type) {
            return Err(unsupported!("its form in opset {opset} is too old; convert the model to opset 7 or newer"));
        }
        Ok(opset)
    }

    fn call(
        &self,
        function: &'a FunctionProto,
        node: &'a NodeProto,
        inputs: Vec<Option<Item<'a>>>,
    ) -> Result<Vec<Option<Item<'a>>>> {
        let (name, builder) = (Plain(&function.name), self.builder);
        ensure!(inputs.len() <= function.input.len(), "function {name} takes {} inputs", function.input.len());
        let arguments = inputs.into_iter().chain(std::iter::repeat(None));
        let items = function.input.iter().map(String::as_str).zip(arguments).collect();
        let call = Some(Call { function, node, caller: self });
        let mut names = Names { items, outer: None, call, depth: self.depth + 1, ..*self };
        let used = function.output.iter().zip(&node.output).filter(|(_, actual)| !actual.is_empty());
        names.run(schedule(&function.node, &used.map(|(formal, _)| formal.as_str()).collect_vec())?)?;
        let results = function.output.iter().map(|name| Some(names.get(name)?.map(&|tensor| tensor.rebind(builder))));
        Ok(results.collect())
    }
}
