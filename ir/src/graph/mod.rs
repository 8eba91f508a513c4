//! The graph IR: tensor operations in the order in which they may run.
//!
//! A graph only grows, and a node comes after its operands. Adding a node that is there already returns the existing
//! value. A pass builds a new graph from an old one with [`Graph::rebuild`].

mod build;
mod collective;
mod contract;
mod dims;
mod op;
mod print;
mod rebuild;
mod verify;

use std::collections::{HashMap, HashSet};
use std::ops::Index;
use std::sync::Arc;

pub use collective::Collective;
pub use op::{Attention, Carried, Coordinate, If, Loop, Merged, Op, Region, WindowAxis};
pub use verify::InvalidGraph;

use crate::fingerprint::fingerprint;
use crate::{Condition, DType, Dim, Scalar, Weight};

/// The result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u32);

impl Value {
    /// The node's position in its graph.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A logical shape and an element type. How the elements lie in memory is decided later.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Vec<Dim>,
}

impl Type {
    pub fn new(dtype: DType, shape: impl Into<Vec<Dim>>) -> Type {
        Type { dtype, shape: shape.into() }
    }

    /// The type of a node that exists for its effect.
    pub fn nothing() -> Type {
        Type::new(DType::Bool, [Dim::ZERO])
    }

    /// The type of a tensor whose sizes are known.
    pub(crate) fn of_sizes(dtype: DType, sizes: &[usize]) -> Type {
        Type { dtype, shape: sizes.iter().map(|&size| Dim::new(size as i64)).collect() }
    }

    pub fn elements(&self) -> Dim {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> Dim {
        self.elements() * self.dtype.size() as i64
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub operands: Vec<Value>,
    pub ty: Type,
    /// The model's node that this came from. It is for reports, and decides nothing.
    pub origin: Arc<str>,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    known: HashMap<u128, Value>,
    required: HashSet<Condition>,
    pub outputs: Vec<Value>,
    /// The origin of the nodes that are added from now on.
    pub origin: Arc<str>,
}

impl Graph {
    /// Adds a node exactly as given. The methods named after ops work out the type, and skip what does nothing.
    pub fn add(&mut self, op: Op, operands: &[Value], ty: Type) -> Value {
        // Each collective is met by one on another rank, so two that look alike must stay two.
        let serial = matches!(op, Op::Collective(..)).then_some(self.nodes.len());
        *self.known.entry(fingerprint(&(&op, operands, &ty, serial))).or_insert_with(|| {
            self.nodes.push(Node { op, operands: operands.to_vec(), ty, origin: self.origin.clone() });
            Value(self.nodes.len() as u32 - 1)
        })
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (Value, &Node)> + ExactSizeIterator {
        self.nodes.iter().enumerate().map(|(index, node)| (Value(index as u32), node))
    }

    pub fn shape(&self, value: Value) -> &[Dim] {
        &self[value].ty.shape
    }

    pub fn rank(&self, value: Value) -> usize {
        self.shape(value).len()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self[value].ty.dtype
    }

    pub fn as_constant(&self, value: Value) -> Option<&Weight> {
        match &self[value].op {
            Op::Constant(weight) => Some(weight),
            _ => None,
        }
    }

    /// The value that a chain of views starts from.
    pub fn beneath_views(&self, mut value: Value) -> Value {
        while self[value].op.is_view() {
            value = self[value].operands[0];
        }
        value
    }

    /// The constant that every element is, if the value is a view of a single one.
    pub fn as_splat(&self, value: Value) -> Option<Scalar> {
        self.as_constant(self.beneath_views(value))?.scalar()
    }

    /// For each value, the nodes that use it, once per operand. Being an output is not a use.
    pub fn users(&self) -> Vec<Vec<Value>> {
        let mut users = vec![vec![]; self.len()];
        for (value, node) in self.nodes() {
            node.operands.iter().for_each(|operand| users[operand.index()].push(value));
        }
        users
    }
}

impl Index<Value> for Graph {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }
}
