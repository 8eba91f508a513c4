//! The parts of ONNX's protobuf schema that the importer reads. Field numbers are those of `onnx.proto`.

use std::fmt;
use std::ops::Deref;
use std::sync::LazyLock;

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

use crate::error::{Plain, Quoted};

#[derive(Message)]
pub struct ModelProto {
    #[prost(int64, tag = 1)]
    pub ir_version: i64,
    #[prost(string, tag = 2)]
    pub producer_name: String,
    #[prost(string, tag = 4)]
    pub domain: String,
    #[prost(int64, tag = 5)]
    pub model_version: i64,
    #[prost(bytes = "bytes", tag = 6)]
    pub doc_string: Bytes,
    #[prost(message, tag = 7)]
    pub graph: Option<GraphProto>,
    #[prost(message, repeated, tag = 8)]
    pub opset_import: Vec<OpsetProto>,
    #[prost(message, repeated, tag = 14)]
    pub metadata_props: Vec<EntryProto>,
    #[prost(message, repeated, tag = 25)]
    pub functions: Vec<FunctionProto>,
}

#[derive(Message)]
pub struct OpsetProto {
    #[prost(string, tag = 1)]
    pub domain: String,
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Message)]
pub struct EntryProto {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
}

#[derive(Message)]
pub struct FunctionProto {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, repeated, tag = 4)]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = 5)]
    pub output: Vec<String>,
    #[prost(message, repeated, tag = 7)]
    pub node: Vec<NodeProto>,
    #[prost(message, repeated, tag = 9)]
    pub opset_import: Vec<OpsetProto>,
    #[prost(string, tag = 10)]
    pub domain: String,
    #[prost(message, repeated, tag = 11)]
    pub attribute_defaults: Vec<AttributeProto>,
    #[prost(string, tag = 13)]
    pub overload: String,
}

#[derive(Message)]
pub struct GraphProto {
    #[prost(message, repeated, tag = 1)]
    pub node: Vec<NodeProto>,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, repeated, tag = 5)]
    pub initializer: Vec<TensorProto>,
    #[prost(bytes = "bytes", tag = 10)]
    pub doc_string: Bytes,
    #[prost(message, repeated, tag = 11)]
    pub input: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = 12)]
    pub output: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = 15)]
    pub sparse_initializer: Vec<SparseTensorProto>,
}

#[derive(Message)]
#[prost(skip_debug)]
pub struct NodeProto {
    #[prost(string, repeated, tag = 1)]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub output: Vec<String>,
    #[prost(string, tag = 3)]
    pub name: String,
    #[prost(string, tag = 4)]
    pub op_type: String,
    #[prost(message, repeated, tag = 5)]
    pub attribute: Vec<AttributeProto>,
    #[prost(string, tag = 7)]
    pub domain: String,
    #[prost(string, tag = 8)]
    pub overload: String,
}

#[derive(Message)]
pub struct AttributeProto {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(float, optional, tag = 2)]
    pub float: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    pub int: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = 4)]
    pub string: Option<Bytes>,
    #[prost(message, boxed, tag = 5)]
    pub tensor: Option<Box<TensorProto>>,
    #[prost(message, boxed, tag = 6)]
    pub graph: Option<Box<GraphProto>>,
    #[prost(float, repeated, tag = 7)]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = 8)]
    pub ints: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = 9)]
    pub strings: Vec<Bytes>,
    #[prost(int32, tag = 20)]
    pub kind: i32,
    /// In a function's body, the attribute of the call that this one stands for.
    #[prost(string, tag = 21)]
    pub reference: String,
    #[prost(message, boxed, tag = 22)]
    pub sparse_tensor: Option<Box<SparseTensorProto>>,
}

#[derive(Message)]
pub struct ValueInfoProto {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, tag = 2)]
    pub r#type: Option<TypeProto>,
}

#[derive(Message)]
pub struct TypeProto {
    #[prost(message, tag = 1)]
    pub tensor: Option<TensorTypeProto>,
    #[prost(message, tag = 4)]
    pub sequence: Option<ContainerTypeProto>,
    #[prost(bytes = "bytes", optional, tag = 5)]
    pub map: Option<Bytes>,
    #[prost(message, tag = 9)]
    pub optional: Option<ContainerTypeProto>,
}

#[derive(Message)]
pub struct ContainerTypeProto {
    #[prost(message, boxed, tag = 1)]
    pub element: Option<Box<TypeProto>>,
}

#[derive(Message)]
pub struct TensorTypeProto {
    #[prost(int32, tag = 1)]
    pub elem_type: i32,
    #[prost(message, tag = 2)]
    pub shape: Option<ShapeProto>,
}

#[derive(Message)]
pub struct ShapeProto {
    #[prost(message, repeated, tag = 1)]
    pub dim: Vec<DimensionProto>,
}

#[derive(Message)]
pub struct DimensionProto {
    #[prost(int64, optional, tag = 1)]
    pub value: Option<i64>,
    #[prost(string, tag = 2)]
    pub param: String,
}

#[derive(Message)]
pub struct SparseTensorProto {
    #[prost(message, required, tag = 1)]
    pub values: TensorProto,
    #[prost(message, required, tag = 2)]
    pub indices: TensorProto,
    #[prost(int64, repeated, tag = 3)]
    pub dims: Vec<i64>,
}

#[derive(Message)]
pub struct TensorFields {
    #[prost(int64, repeated, tag = 1)]
    pub dims: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub data_type: i32,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(bytes = "bytes", tag = 9)]
    pub raw_data: Bytes,
    #[prost(message, repeated, tag = 13)]
    pub external_data: Vec<EntryProto>,
    #[prost(bool, tag = 14)]
    pub is_external: bool,
}

/// Keeps `float_data` and its siblings encoded, since decoding them would copy weights to the heap.
#[derive(Debug, Default)]
pub struct TensorProto {
    fields: TensorFields,
    /// Which of those fields holds the elements, or 0.
    pub numbers_tag: u32,
    packed: Bytes,
    /// Stands in for `packed` where the writer did not use one packed run.
    joined: Vec<u8>,
}

impl TensorProto {
    pub const FLOAT_DATA: u32 = 4;
    pub const INT32_DATA: u32 = 5;
    pub const INT64_DATA: u32 = 7;
    pub const DOUBLE_DATA: u32 = 10;
    pub const UINT64_DATA: u32 = 11;

    /// The elements in protobuf's packed encoding.
    pub fn numbers(&self) -> Bytes {
        if self.joined.is_empty() { self.packed.clone() } else { Bytes::copy_from_slice(&self.joined) }
    }
}

impl Deref for TensorProto {
    type Target = TensorFields;

    fn deref(&self) -> &TensorFields {
        &self.fields
    }
}

impl Message for TensorProto {
    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buf: &mut impl Buf,
        ctx: DecodeContext,
    ) -> Result<(), DecodeError> {
        if ![Self::FLOAT_DATA, Self::INT32_DATA, Self::INT64_DATA, Self::DOUBLE_DATA, Self::UINT64_DATA].contains(&tag)
        {
            return self.fields.merge_field(tag, wire_type, buf, ctx);
        }
        let is_first = std::mem::replace(&mut self.numbers_tag, tag) == 0;
        if is_first && wire_type == WireType::LengthDelimited {
            return encoding::bytes::merge(wire_type, &mut self.packed, buf, ctx);
        }
        self.joined.put(std::mem::take(&mut self.packed));
        match wire_type {
            WireType::Varint => encoding::encode_varint(encoding::decode_varint(buf)?, &mut self.joined),
            WireType::ThirtyTwoBit => self.joined.put(buf.take(4)),
            WireType::SixtyFourBit => self.joined.put(buf.take(8)),
            _ => {
                let mut run = Bytes::new();
                encoding::bytes::merge(wire_type, &mut run, buf, ctx)?;
                self.joined.put(run);
            }
        }
        Ok(())
    }

    fn encode_raw(&self, buf: &mut impl BufMut) {
        self.fields.encode_raw(buf);
        if self.numbers_tag != 0 {
            encoding::bytes::encode(self.numbers_tag, &self.numbers(), buf);
        }
    }

    fn encoded_len(&self) -> usize {
        let numbers = (self.numbers_tag != 0).then(|| encoding::bytes::encoded_len(self.numbers_tag, &self.numbers()));
        self.fields.encoded_len() + numbers.unwrap_or(0)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

impl ModelProto {
    pub fn graph(&self) -> &GraphProto {
        static EMPTY: LazyLock<GraphProto> = LazyLock::new(GraphProto::default);
        self.graph.as_ref().unwrap_or(&EMPTY)
    }

    /// The nodes of the main graph and the functions, then those of the graphs inside them.
    pub fn all_nodes(&self) -> Vec<&NodeProto> {
        let bodies = self.functions.iter().flat_map(|function| &function.node);
        let mut nodes: Vec<&NodeProto> = self.graph().node.iter().chain(bodies).collect();
        let mut next = 0;
        while let Some(&node) = nodes.get(next) {
            nodes.extend(node.graphs().flat_map(|graph| &graph.node));
            next += 1;
        }
        nodes
    }

    /// Every stored tensor, wherever it is.
    pub fn all_tensors(&self) -> Vec<&TensorProto> {
        let nodes = self.all_nodes();
        let graphs = || nodes.iter().flat_map(|node| node.graphs()).chain([self.graph()]);
        let defaults = || self.functions.iter().flat_map(|function| &function.attribute_defaults);
        let attributes = || nodes.iter().flat_map(|node| &node.attribute).chain(defaults());
        let sparse = graphs().flat_map(|graph| &graph.sparse_initializer);
        let sparse = sparse.chain(attributes().filter_map(|attribute| attribute.sparse_tensor.as_deref()));
        let dense = graphs().flat_map(|graph| &graph.initializer);
        let dense = dense.chain(attributes().filter_map(|attribute| attribute.tensor.as_deref()));
        dense.chain(sparse.flat_map(|tensor| [&tensor.values, &tensor.indices])).collect()
    }
}

impl GraphProto {
    pub fn initializer_names(&self) -> impl Iterator<Item = &str> {
        let sparse = self.sparse_initializer.iter().map(|tensor| &tensor.values);
        self.initializer.iter().chain(sparse).map(|tensor| tensor.name.as_str())
    }
}

/// The default domain has two spellings. This gives the empty one.
pub fn canonical_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

impl NodeProto {
    /// The operator's name, after its domain unless that is the default.
    pub fn operator(&self) -> String {
        match canonical_domain(&self.domain) {
            "" => self.op_type.clone(),
            domain => format!("{domain}.{}", self.op_type),
        }
    }

    /// What reports call the node: its name, or failing that the name of its result.
    pub fn label(&self) -> &str {
        [&self.name].into_iter().chain(&self.output).find(|name| !name.is_empty()).unwrap_or(&self.op_type)
    }

    pub fn graphs(&self) -> impl Iterator<Item = &GraphProto> {
        self.attribute.iter().filter_map(|attribute| attribute.graph.as_deref())
    }
}

/// `MatMul node 'projection'`.
impl fmt::Display for NodeProto {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let link = if self.name.is_empty() { "that computes " } else { "" };
        write!(f, "{} node {link}{}", Plain(&self.op_type), Quoted(self.label()))
    }
}

impl fmt::Debug for NodeProto {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl DimensionProto {
    /// The size, if it is fixed. Some exporters write -1 for a dynamic one.
    pub fn size(&self) -> Option<i64> {
        self.value.filter(|&size| size >= 0)
    }

    /// The name of a dynamic size, unless it is one that exporters write for "unknown".
    pub fn name(&self) -> Option<&str> {
        Some(self.param.as_str()).filter(|name| !["", "?", "None"].contains(name))
    }
}
