//! What a model tells its users. The runtime exports these types, so their documented parts are frozen.

#![warn(missing_docs)]

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{DType, MAX_ELEMENTS, WeightId};

/// The descriptive fields of the ONNX file. Each is empty or 0 if the file lacks it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The tool that wrote the file.
    pub producer: String,
    /// The name of the main graph.
    pub graph_name: String,
    /// The main graph's `doc_string`.
    pub graph_description: String,
    /// The namespace of the model's name.
    pub domain: String,
    /// The model's `doc_string`.
    pub description: String,
    /// The version of the model itself.
    pub version: i64,
    /// The model's `metadata_props`.
    pub properties: BTreeMap<String, String>,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Port {
    /// The model's name for it.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The sizes that each axis may have.
    pub shape: Vec<Extent>,
    /// What an input is when the caller leaves it out. For Onrush's own crates.
    #[doc(hidden)]
    pub default: Option<DefaultValue>,
}

impl Port {
    #[doc(hidden)]
    pub fn new(name: &str, dtype: DType, shape: Vec<Extent>, default: Option<DefaultValue>) -> Self {
        Self { name: name.to_owned(), dtype, shape, default }
    }

    /// Whether this is an input that may be left out.
    pub fn has_default(&self) -> bool {
        self.default.is_some()
    }
}

/// `tokens: int64[batch, 128]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape: Vec<_> = self.shape.iter().map(Extent::to_string).collect();
        write!(f, "{}: {}[{}]", self.name, self.dtype, shape.join(", "))
    }
}

/// The sizes that one axis of a [`Port`] may have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Extent {
    /// The model's name for the size, if it has one. Axes that share a name need not be equal.
    pub name: Option<String>,
    /// The least size.
    pub min: i64,
    /// The greatest size. Unless it [is bounded](Self::is_bounded), that is the limit on any tensor's elements.
    pub max: i64,
}

impl Extent {
    #[doc(hidden)]
    pub fn new(name: Option<String>, min: i64, max: i64) -> Self {
        Self { name, min, max }
    }

    #[doc(hidden)]
    pub fn exactly(size: i64) -> Self {
        Self::new(None, size, size)
    }

    /// The size, if only one is allowed.
    pub fn fixed(&self) -> Option<i64> {
        (self.min == self.max).then_some(self.min)
    }

    /// Whether the model or the compiler's options set a greatest size.
    pub fn is_bounded(&self) -> bool {
        self.max < MAX_ELEMENTS
    }
}

/// `3`, `batch`, `batch=1..8`, or `?` for a size with no name.
impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(size) = self.fixed() {
            return write!(f, "{size}");
        }
        f.write_str(self.name.as_deref().unwrap_or("?"))?;
        match (self.min, self.max) {
            (0, MAX_ELEMENTS..) => Ok(()),
            (min, MAX_ELEMENTS..) => write!(f, "={min}.."),
            (min, max) => write!(f, "={min}..{max}"),
        }
    }
}

/// A row-major tensor in the weight table.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DefaultValue {
    pub weight: WeightId,
    pub shape: Vec<i64>,
}
