//! What an operator's function is given, and what it may return.

use itertools::Itertools;
use onrush_ir::{DType, Dim, Scalar};

use super::walk::Names;
use super::{Item, Sequence};
use crate::builder::{Builder, Tensor};
use crate::error::{Error, Quoted, Result};
use crate::file::dtype;
use crate::file::proto::{GraphProto, NodeProto, ValueInfoProto};

/// An ONNX node whose inputs are imported. Errors need not name it, since the caller adds that.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(super) proto: &'a NodeProto,
    pub(super) inputs: &'a [Option<Item<'a>>],
    pub(super) names: &'a Names<'a>,
    /// The version of the node's operator set.
    pub opset: i64,
}

impl<'a> Node<'a> {
    pub fn builder(self) -> &'a Builder {
        self.names.builder
    }

    /// What reports call the node. No two nodes of one graph have the same first output.
    pub fn output_name(self) -> &'a str {
        self.proto.output.first().map_or("", String::as_str)
    }

    /// A number that differs from node to node, and from one call of a function to another.
    pub fn identity(self) -> u64 {
        let names = self.names.calls().chain([self.proto]).flat_map(|node| &node.output);
        xxhash_rust::xxh3::xxh3_64(names.format("\0").to_string().as_bytes())
    }

    /// Every input, with nothing for one that is left out.
    pub fn items(self) -> &'a [Option<Item<'a>>] {
        self.inputs
    }

    /// An input of any kind.
    pub fn item(self, position: usize) -> Result<&'a Item<'a>> {
        self.inputs.get(position).and_then(Option::as_ref).ok_or_else(|| invalid!("its input {position} is missing"))
    }

    pub fn sequence(self, position: usize) -> Result<&'a Sequence<'a>> {
        match self.item(position)? {
            Item::Sequence(sequence) => Ok(sequence),
            _ => Err(invalid!("its input {position} must be a sequence")),
        }
    }

    pub fn input(self, position: usize) -> Result<Tensor<'a>> {
        self.item(position)?.tensor()
    }

    /// An input that may be left out.
    pub fn optional(self, position: usize) -> Option<Tensor<'a>> {
        self.item(position).ok()?.tensor().map_err(|error| self.builder().fail(error)).ok()
    }

    /// The first inputs, as in `let [a, b] = node.inputs()?`.
    pub fn inputs<const N: usize>(self) -> Result<[Tensor<'a>; N]> {
        let inputs: Vec<Tensor> = (0..N).map(|position| self.input(position)).try_collect()?;
        Ok(std::array::from_fn(|position| inputs[position]))
    }

    /// The inputs of an operator that takes one or more.
    pub fn all_inputs(self) -> Result<Vec<Tensor<'a>>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    /// The elements of an integer input that may be left out, as dims. See [`Tensor::to_dims`].
    pub fn dims(self, position: usize) -> Result<Option<Vec<Dim>>> {
        self.optional(position).map(Tensor::to_dims).transpose()
    }

    /// The elements of an input that decides axes or ranks, and so must be known while compiling.
    pub fn constants(self, position: usize) -> Result<Option<Vec<Scalar>>> {
        let Some(tensor) = self.optional(position) else { return Ok(None) };
        tensor.constants().map(Some).ok_or_else(|| {
            let inputs = self.builder().inputs_behind(tensor);
            let message = format!("the value of {} must be known when compiling", Quoted(&self.proto.input[position]));
            if inputs.is_empty() {
                return unsupported!("{message}, but it is computed at run time; pinning sizes with --dim may fix it");
            }
            let names = inputs.iter().map(|name| Quoted(name)).join(", ");
            Error::NeedsConstants { message: format!("{message}; make the input {names} an initializer"), inputs }
        })
    }

    /// As [`Node::constants`], for integers.
    pub fn constant_ints(self, position: usize) -> Result<Option<Vec<i64>>> {
        let integer = |scalar: Scalar| {
            ensure!(scalar.dtype().is_integer(), "its input {position} is {}, but must hold integers", scalar.dtype());
            Ok(scalar.to_i128() as i64)
        };
        self.constants(position)?.map(|all| all.into_iter().map(integer).collect()).transpose()
    }

    /// Axes that are an attribute in older opsets and an input in newer ones.
    pub fn axes(self, position: usize) -> Result<Option<Vec<i64>>> {
        Ok(self.constant_ints(position)?.or_else(|| self.attribute("axes")))
    }

    pub fn output_count(self) -> usize {
        self.proto.output.len()
    }

    /// Whether the model names an output. One that it does not may still be returned, and costs nothing at run time.
    pub fn has_output(self, position: usize) -> bool {
        self.proto.output.get(position).is_some_and(|name| !name.is_empty())
    }
}

/// A graph that is an attribute.
#[derive(Clone, Copy)]
pub struct Subgraph<'a> {
    pub(super) proto: &'a GraphProto,
    pub(super) names: &'a Names<'a>,
    pub(super) depth: usize,
}

impl<'a> Subgraph<'a> {
    pub fn output_count(self) -> usize {
        self.proto.output.len()
    }

    /// The rank that the graph declares for an input, or 0.
    pub fn declared_rank(self, position: usize) -> usize {
        let shape = || self.proto.input.get(position)?.r#type.as_ref()?.tensor.as_ref()?.shape.as_ref();
        shape().map_or(0, |shape| shape.dim.len())
    }

    pub fn declared_output_types(self) -> Result<Vec<DType>> {
        let code = |output: &ValueInfoProto| Some(output.r#type.as_ref()?.tensor.as_ref()?.elem_type);
        self.proto.output.iter().map(|output| dtype(code(output).unwrap_or(0).into())).collect()
    }

    /// Imports the graph on these inputs, into the region that is being built.
    pub fn call(self, inputs: Vec<Item<'a>>) -> Result<Vec<Item<'a>>> {
        let (taken, given) = (self.proto.input.len(), inputs.len());
        let defaults =
            self.proto.input.iter().skip(given).filter(|x| self.proto.initializer_names().contains(&&*x.name));
        ensure!(taken == given + defaults.count(), "its graph takes {taken} inputs, but gets {given}");
        let mut names = self.names.nested(self.depth);
        self.proto.input.iter().zip(inputs).try_for_each(|(input, item)| names.define(&input.name, item))?;
        let wanted = self.proto.output.iter().map(|output| output.name.as_str()).collect_vec();
        names.run_graph(self.proto, &wanted)?;
        let output =
            |name| names.get(name).ok_or_else(|| invalid!("nothing computes its graph's output {}", Quoted(name)));
        wanted.into_iter().map(output).collect()
    }
}

/// The results of a node, in order. An operator returns anything that converts to this.
pub struct Outputs<'a>(pub(super) Vec<Item<'a>>);

impl<'a, T: Into<Item<'a>>> From<Vec<T>> for Outputs<'a> {
    fn from(results: Vec<T>) -> Outputs<'a> {
        Outputs(results.into_iter().map(Into::into).collect())
    }
}

impl<'a, const N: usize> From<[Tensor<'a>; N]> for Outputs<'a> {
    fn from(results: [Tensor<'a>; N]) -> Outputs<'a> {
        Vec::from(results).into()
    }
}

impl<'a> From<Tensor<'a>> for Outputs<'a> {
    fn from(result: Tensor<'a>) -> Outputs<'a> {
        vec![result].into()
    }
}

impl<'a> From<Item<'a>> for Outputs<'a> {
    fn from(result: Item<'a>) -> Outputs<'a> {
        vec![result].into()
    }
}

impl<'a> From<Sequence<'a>> for Outputs<'a> {
    fn from(result: Sequence<'a>) -> Outputs<'a> {
        Item::Sequence(result).into()
    }
}
