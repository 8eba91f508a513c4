//! A walk over the encoded file that allocates nothing. It says why a file is not a model, and enforces the limits that
//! make it safe to decode.

use prost::encoding::{WireType, decode_key, decode_varint};

use super::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, ValueInfoProto};
use crate::error::Result;
use crate::limits::{MAX_NESTING, MAX_STRUCTURE_BYTES};

/// Refuses a file that is something else, damaged, or over a limit.
pub fn check(file: &[u8]) -> Result<()> {
    ensure!(!file.is_empty(), "the file is empty; download or export the model again");
    // No model starts like one of these, except by chance like a safetensors file, whose first bytes are a length.
    let walked = Walk { file, heap: 0 }.message(Field::Model, file, 0);
    match recognise(file) {
        Some(other) if walked.is_err() || file[0] != 0x08 => Err(invalid!("this is not an ONNX model but {other}")),
        _ => walked,
    }
}

/// Other kinds of file that get mistaken for a model, with what to do about each.
fn recognise(file: &[u8]) -> Option<&'static str> {
    let head = file[..file.len().min(512)].to_ascii_lowercase();
    let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&head).trim_ascii_start();
    let at = |offset: usize, magic: &[u8]| file.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    Some(match () {
        _ if is_lfs_pointer(file) => "a Git LFS pointer; run `git lfs pull` to fetch the model",
        _ if at(8, b"{\"") && at(4, &[0; 4]) => {
            "a safetensors file, which holds only weights; export the model to ONNX"
        }
        _ if at(0, b"PK\x03\x04") => {
            "a zip archive, such as a PyTorch checkpoint or an .npz file; unpack it, or export the model to ONNX"
        }
        _ if file[0] == 0x80 && matches!(file.get(1), Some(2..=5)) => {
            "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"
        }
        _ if at(0, b"GGUF") => "a GGUF file; export the model to ONNX",
        _ if at(4, b"TFL3") => "a TensorFlow Lite (TFLite) model; convert it to ONNX",
        _ if at(4, b"ORTM") => "a model in onnxruntime's ORT format; use the .onnx file that it was made from",
        _ if at(0, b"\x89HDF") => "an HDF5 file, such as a Keras model; convert it to ONNX",
        _ if at(0, b"\x93NUMPY") => "a NumPy (.npy) array",
        _ if at(257, b"ustar") => "a tar archive; unpack it",
        _ if at(0, b"\x1f\x8b") => "a gzip-compressed file; unpack it",
        _ if at(0, b"\x28\xb5\x2f\xfd") || at(0, b"\xfd7zXZ") || at(0, b"BZh") => "a compressed file; unpack it",
        _ if at(0, b"\x89RUSH") => "an Onrush artifact, which is already compiled",
        _ if !head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace()) => return None,
        _ if text.starts_with(b"<?xml") => "an XML document; download the model itself",
        _ if text.starts_with(b"<!") || text.starts_with(b"<h") => "an HTML web page; download the model itself",
        _ if text.starts_with(b"{") => "a JSON document; use the binary .onnx file",
        _ => "a text file; use the binary .onnx file",
    })
}

pub fn is_lfs_pointer(file: &[u8]) -> bool {
    file.len() < 1024 && file.starts_with(b"version ") && file.windows(7).any(|word| word == b"git-lfs")
}

/// What a length-delimited field holds.
#[derive(Clone, Copy, PartialEq)]
enum Field {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    SparseTensor,
    ValueInfo,
    Type,
    ContainerType,
    TensorType,
    Shape,
    /// Decoding copies it, and it holds no message of any size.
    Copied,
    /// A list of integers, in which one byte may become eight.
    Numbers,
    /// Decoding skips it or refers to it.
    Mapped,
}

impl Field {
    fn child(self, tag: u32) -> Field {
        use Field::*;
        match (self, tag) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph, 5) | (Attribute, 5) | (SparseTensor, 1 | 2) => Tensor,
            (Graph, 15) | (Attribute, 22) => SparseTensor,
            (Graph, 11 | 12) => ValueInfo,
            (ValueInfo, 2) | (Attribute, 14) | (ContainerType, 1) => Type,
            (Type, 4 | 9) => ContainerType,
            (Type, 1) => TensorType,
            (TensorType, 2) => Shape,
            (Tensor, 1) | (Attribute, 8) | (SparseTensor, 3) => Numbers,
            (Tensor, 4..=7 | 9..=12) | (Attribute, 4) | (Graph, 10 | 13 | 16) | (Node, 6 | 9) | (Model, 6 | 20) => {
                Mapped
            }
            _ => Copied,
        }
    }

    /// About how much memory decoding takes, apart from the fields inside.
    fn heap(self, length: usize) -> usize {
        match self {
            Field::Function => size_of::<FunctionProto>(),
            Field::Graph => size_of::<GraphProto>(),
            Field::Node => size_of::<NodeProto>(),
            Field::Attribute => size_of::<AttributeProto>(),
            Field::Tensor | Field::SparseTensor => size_of::<TensorProto>(),
            Field::ValueInfo | Field::Type => size_of::<ValueInfoProto>(),
            Field::Copied => length + 2 * size_of::<String>(),
            Field::Numbers => length * size_of::<i64>(),
            _ => 0,
        }
    }
}

struct Walk<'a> {
    file: &'a [u8],
    heap: usize,
}

impl Walk<'_> {
    fn message(&mut self, kind: Field, mut rest: &[u8], depth: usize) -> Result<()> {
        if depth > MAX_NESTING {
            return Err(unsupported!("graphs or types are nested more than {MAX_NESTING} deep, which is the limit"));
        }
        while !rest.is_empty() {
            let (start, size) = (rest.as_ptr().addr() - self.file.as_ptr().addr(), self.file.len());
            let broken = |ran_out: bool| match kind {
                Field::Model if ran_out && matches!(self.file[0], 0x08 | 0x12 | 0x3a) => invalid!(
                    "the file is truncated: the field at byte {start} runs past the end of its {size} bytes; \
                     download or copy it again"
                ),
                _ => {
                    invalid!("the file is corrupt, or is not an ONNX model: its protobuf is malformed at byte {start}")
                }
            };
            let (tag, wire_type) = decode_key(&mut rest).map_err(|_| broken(rest.is_empty()))?;
            let mut varint = || decode_varint(&mut rest).map_err(|_| broken(size - start < 12));
            let length = match wire_type {
                WireType::Varint => varint().map(|_| 0)?,
                WireType::LengthDelimited => usize::try_from(varint()?).unwrap_or(usize::MAX),
                WireType::ThirtyTwoBit => 4,
                WireType::SixtyFourBit => 8,
                WireType::StartGroup | WireType::EndGroup => return Err(broken(false)),
            };
            let body = rest.split_off(..length).ok_or_else(|| broken(true))?;
            let child = kind.child(tag);
            self.heap += if wire_type == WireType::LengthDelimited { child.heap(length) } else { size_of::<i64>() };
            if self.heap > MAX_STRUCTURE_BYTES {
                let limit = MAX_STRUCTURE_BYTES >> 20;
                return Err(unsupported!("its nodes, names and attributes exceed the limit of {limit} MiB"));
            }
            if wire_type == WireType::LengthDelimited
                && !matches!(child, Field::Copied | Field::Numbers | Field::Mapped)
            {
                let nests = kind == Field::Attribute && child == Field::Graph || child == Field::ContainerType;
                self.message(child, body, depth + usize::from(nests))?;
            }
        }
        Ok(())
    }
}
