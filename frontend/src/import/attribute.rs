//! Reading a node's attributes as Rust values.

use onrush_ir::{DType, Weight};

use super::{Node, Subgraph};
use crate::error::{Plain, Result};
use crate::file::dtype;
use crate::file::proto::AttributeProto;

/// Codes of `AttributeProto.type`. A writer may leave out a value that is zero or empty, but not this.
const FLOAT: i32 = 1;
const INT: i32 = 2;
const STRING: i32 = 3;
const FLOATS: i32 = 6;
const INTS: i32 = 7;
const STRINGS: i32 = 8;

/// A type that an attribute can be read as.
pub trait Attribute<'a>: Sized {
    const KIND: &'static str;

    /// Nothing if the attribute is of another kind.
    fn read(proto: &'a AttributeProto, node: Node<'a>) -> Option<Result<Self>>;
}

macro_rules! attributes {
    ($($type:ty, $kind:literal, |$proto:ident, $node:pat_param| $read:expr;)*) => {$(
        impl<'a> Attribute<'a> for $type {
            const KIND: &'static str = $kind;

            fn read($proto: &'a AttributeProto, $node: Node<'a>) -> Option<Result<Self>> {
                $read
            }
        }
    )*};
}

attributes! {
    i64, "an integer", |proto, _| int(proto).map(Ok);
    bool, "an integer", |proto, _| Some(Ok(int(proto)? != 0));
    DType, "an integer", |proto, _| int(proto).map(dtype);
    f64, "a float", |proto, _| Some(Ok(proto.float.or((proto.kind == FLOAT).then_some(0.0))?.into()));
    &'a str, "a string", |proto, _| proto.string.as_deref().or((proto.kind == STRING).then_some(b"")).map(text);
    Vec<i64>, "a list of integers", |proto, _| list(proto, INTS, &proto.ints, |&int| Ok(int));
    Vec<f64>, "a list of floats", |proto, _| list(proto, FLOATS, &proto.floats, |&float| Ok(float.into()));
    Vec<&'a str>, "a list of strings", |proto, _| list(proto, STRINGS, &proto.strings, |bytes| text(bytes));
    Weight, "a tensor", |proto, node| {
        let (file, name) = (node.names.library.file, node.output_name());
        let sparse = || proto.sparse_tensor.as_ref().map(|tensor| file.dense_weight(tensor, name));
        proto.tensor.as_ref().map(|tensor| file.weight(tensor, name)).or_else(sparse)
    };
}

fn int(proto: &AttributeProto) -> Option<i64> {
    proto.int.or((proto.kind == INT).then_some(0))
}

fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| invalid!("one of its attributes is not UTF-8"))
}

fn list<'a, T, U>(
    proto: &AttributeProto,
    kind: i32,
    all: &'a [T],
    read: fn(&'a T) -> Result<U>,
) -> Option<Result<Vec<U>>> {
    (proto.kind == kind || !all.is_empty()).then(|| all.iter().map(read).collect())
}

impl<'a> Node<'a> {
    /// An attribute, if it is there. One of the wrong kind is an error, which the builder remembers.
    pub fn attribute<T: Attribute<'a>>(self, name: &str) -> Option<T> {
        let (proto, _) = self.names.attribute(self.proto, name)?;
        let value = T::read(proto, self).unwrap_or_else(|| Err(invalid!("its attribute '{name}' must be {}", T::KIND)));
        value.map_err(|error| self.builder().fail(error)).ok()
    }

    /// An attribute that has a default, as in `node.get("axis", -1)`.
    pub fn get<T: Attribute<'a>>(self, name: &str, default: T) -> T {
        self.attribute(name).unwrap_or(default)
    }

    pub fn required<T: Attribute<'a>>(self, name: &str) -> Result<T> {
        self.attribute(name).ok_or_else(|| invalid!("its attribute '{name}' is missing"))
    }

    /// What goes with the value of a string attribute. The first choice is the default.
    pub fn choice<T: Copy>(self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let chosen = self.get(name, choices[0].0);
        choices.iter().find(|choice| choice.0 == chosen).map(|choice| choice.1).ok_or_else(|| {
            let known: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
            invalid!("its attribute '{name}' is '{}', but must be one of {}", Plain(chosen), known.join(", "))
        })
    }

    /// A graph attribute, if it is there.
    pub fn graph(self, name: &str) -> Option<Subgraph<'a>> {
        let (attribute, names) = self.names.attribute(self.proto, name)?;
        Some(Subgraph { proto: attribute.graph.as_ref()?, names, depth: self.names.depth() })
    }

    pub fn required_graph(self, name: &str) -> Result<Subgraph<'a>> {
        self.graph(name).ok_or_else(|| invalid!("its graph '{name}' is missing"))
    }
}
