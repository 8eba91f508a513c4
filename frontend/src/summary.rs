//! What a model file says about itself.

use std::collections::BTreeMap;

use itertools::Itertools;
use onrush_ir::ModelInfo;

use crate::file::proto::{GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto};
use crate::file::{declared_bytes, type_name};
use crate::import::{model_info, schedule, unsupported_operators};

/// Names in it are as the model has them, control characters included.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub info: ModelInfo,
    pub ir_version: i64,
    /// The version of each operator set, by domain. The default domain is `ai.onnx`.
    pub opsets: BTreeMap<String, i64>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// How many nodes each operator has, in all graphs and functions. Other domains than the default are a prefix.
    pub operators: BTreeMap<String, usize>,
    /// The operators that Onrush lacks.
    pub unsupported: Vec<String>,
    /// The bytes of all stored tensors, whether in the file or external.
    pub weight_bytes: u64,
    /// Each comes after those that it reads from, and after those of the graphs that it holds.
    pub nodes: Vec<Node>,
    /// The type of each stored tensor that a graph names.
    pub initializers: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// What reports call it.
    pub label: String,
    pub operator: String,
    /// Its inputs, and the outputs of the graphs that it holds.
    pub reads: Vec<String>,
    pub writes: Vec<String>,
}

/// An input or an output, as the model declares it.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    /// Such as `float32[batch, 3, ?]` or `sequence<int64[2]>`.
    pub ty: String,
    /// Whether an initializer stands in when the input is left out.
    pub has_default: bool,
}

impl Summary {
    pub(crate) fn of(model: &ModelProto) -> Summary {
        let graph = model.graph();
        let defaults: std::collections::HashSet<&str> = graph.initializer_names().collect();
        let port = |value: &ValueInfoProto, is_input: bool| Port {
            name: value.name.clone(),
            ty: describe_type(value.r#type.as_ref()),
            has_default: is_input && defaults.contains(value.name.as_str()),
        };
        let opsets = model.opset_import.iter().map(|opset| {
            (if opset.domain.is_empty() { "ai.onnx".to_owned() } else { opset.domain.clone() }, opset.version)
        });
        let mut summary = Summary {
            info: model_info(model),
            ir_version: model.ir_version,
            opsets: opsets.collect(),
            inputs: graph.input.iter().map(|input| port(input, true)).collect(),
            outputs: graph.output.iter().map(|output| port(output, false)).collect(),
            operators: model.all_nodes().into_iter().map(NodeProto::operator).counts().into_iter().collect(),
            unsupported: unsupported_operators(model),
            weight_bytes: model.all_tensors().into_iter().map(declared_bytes).fold(0, u64::saturating_add),
            nodes: Vec::new(),
            initializers: BTreeMap::new(),
        };
        summary.add_nodes(graph);
        summary
    }

    fn add_nodes(&mut self, graph: &GraphProto) {
        let ty = |tensor: &TensorProto| format!("{}{:?}", type_name(tensor.data_type.into()), tensor.dims);
        self.initializers.extend(graph.initializer.iter().map(|tensor| (tensor.name.clone(), ty(tensor))));
        let outputs = graph.output.iter().map(|output| output.name.as_str()).collect_vec();
        for node in schedule(&graph.node, &outputs).unwrap_or_default() {
            node.graphs().for_each(|inner| self.add_nodes(inner));
            let results = node.graphs().flat_map(|inner| &inner.output).map(|output| &output.name);
            let reads = node.input.iter().chain(results).filter(|name| !name.is_empty()).cloned().collect();
            let (label, operator) = (node.label().to_owned(), node.operator());
            self.nodes.push(Node { label, operator, reads, writes: node.output.clone() });
        }
    }
}

fn describe_type(ty: Option<&TypeProto>) -> String {
    match ty {
        Some(TypeProto { tensor: Some(tensor), .. }) => {
            let name = type_name(tensor.elem_type.into());
            let Some(shape) = &tensor.shape else { return name };
            let sizes = shape.dim.iter().map(|dim| match (dim.size(), dim.name()) {
                (Some(size), _) => size.to_string(),
                (None, name) => name.unwrap_or("?").to_owned(),
            });
            format!("{name}[{}]", sizes.format(", "))
        }
        Some(TypeProto { sequence: Some(of), .. }) => format!("sequence<{}>", describe_type(of.element.as_deref())),
        Some(TypeProto { optional: Some(of), .. }) => format!("optional<{}>", describe_type(of.element.as_deref())),
        Some(TypeProto { map: Some(_), .. }) => "map".to_owned(),
        _ => "?".to_owned(),
    }
}
