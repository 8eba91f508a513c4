//! What a node can compute. The shape of a node's result is part of its type, so no op repeats it.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use super::{Collective, Graph};
use crate::{Condition, Dim, Group, Reducer, Requirement, Scalar, ScalarOp, Symbol, Weight};

/// Kernels trust that sizes agree as stated here. Where that cannot be proved, an earlier `Require` or a guard of the
/// variant sees to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// An input of the model, or in a region, of the `If` or `Loop` that holds it.
    Input(u32),
    Constant(Weight),
    /// `0, 1, 2, ...`, as `I64` of rank 1.
    Iota,
    /// The value of a dim, as an `I64` of rank 0.
    DimValue(Dim),

    /// Elementwise. Each operand has the result's shape, or rank 0.
    Map(ScalarOp),

    /// The same elements in row-major order. The types may be equal only at run time.
    Reshape,
    /// Axis `i` of the result is axis `order[i]` of the operand.
    Transpose {
        order: Vec<usize>,
    },
    /// Repeats the axes of size 1. The rank stays. A dynamic size may turn out to be either 1 or the result's.
    Broadcast,
    /// `result[i] = operand[starts + i * steps]`, which is in bounds.
    Slice {
        starts: Vec<Dim>,
        steps: Vec<Dim>,
    },
    /// `result[i] = operand[i - before]` where that is in bounds, and elsewhere the second operand, of rank 0.
    /// `before` may be negative.
    Pad {
        before: Vec<Dim>,
    },
    Concat {
        axis: usize,
    },
    /// The operand, stored densely with its axes in this order in memory, outermost first. Only the layout pass adds it.
    Arrange {
        order: Vec<usize>,
    },

    /// `result[i] = data[coordinates at i]`. The operands are the data, then one `I64` tensor of the result's shape for
    /// each [`Coordinate::Lookup`]. Looked-up positions are clamped into range.
    Gather {
        coordinates: Vec<Coordinate>,
    },
    /// The data, with `data[coordinates at i]` replaced by `updates[i]`, or combined with it, for each `i` in row-major
    /// order. The operands are the data, the updates, then one `I64` tensor of the updates' shape for each
    /// [`Coordinate::Lookup`]. An update whose looked-up position is out of range is dropped.
    Scatter {
        coordinates: Vec<Coordinate>,
        combine: Option<Reducer>,
    },
    /// The first operand, with the second written over it from `starts` on, in bounds. Done in place when nothing else
    /// needs the first.
    UpdateSlice {
        starts: Vec<Dim>,
    },

    /// The reduced axes, in rising order, stay with size 1.
    Reduce {
        reducer: Reducer,
        axes: Vec<usize>,
    },
    /// Reduces a sliding window over the last `axes.len()` axes. Positions outside the operand are left out.
    Window {
        reducer: Reducer,
        axes: Vec<WindowAxis>,
    },
    /// The running reduction along an axis, each element included.
    Scan {
        reducer: Reducer,
        axis: usize,
    },
    /// The `I64` positions that sort the last axis. Equal elements keep their order, and NaN counts as the greatest.
    Sort {
        descending: bool,
    },

    /// `[batch.., rows.., k]` times `[batch.., k, n]` gives `[batch.., rows.., n]`, with one row axis or more.
    /// Operands and result have one arithmetic type, except that any pair of `I8` and `U8` gives `I32`, and two
    /// half floats of one type give `F32`.
    Contract,
    /// `[rows, k]` times a `[k, n]` that differs from group to group of the rows, as in a mixture of experts.
    ///
    /// The operands are the left side; `order`, `starts`, `counts` and `visited`, each `I64` of rank 1; and from
    /// [`Op::FIRST_MATRIX`] on, a constant matrix of floats for each group. Group `g` has the `counts[g]` rows that
    /// `order` lists from `starts[g]` on. There may be one more group, whose results are zeros. Each row is in one
    /// group, and `visited` names once each group that has rows.
    Grouped,
    /// `[n, channels, space..]` with filters `[out, channels / groups, window..]` gives `[n, out, space..]`. Positions
    /// outside the operand are zero. Types are as for `Contract`.
    Conv {
        groups: usize,
        axes: Vec<WindowAxis>,
    },
    /// `softmax(scores) . v` along the keys, in `F32`, where `scores = select(keep, scale * q . k, fill) + bias`.
    /// The operands are q `[batch.., m, d]`, k `[batch.., n, d]` and v `[batch.., n, e]`, then the bias and the `Bool`
    /// `keep`, each `[batch.., m, n]`, if there are any, and last the state that it [resumes](Attention::resumes).
    Attention(Attention),

    /// Sets a variable to the operand, an `I64` or `Bool` of one element. Nodes that mention it come later.
    Measure(Symbol),
    /// Ends the run with an error unless a condition holds. Nodes that rely on it come later.
    Require(Requirement),
    /// Runs one of two regions, whose inputs are this node's operands.
    If(Box<If>),
    /// Runs a region any number of times.
    Loop(Box<Loop>),
    /// Exchanges data with other ranks.
    Collective(Group, Collective),
    /// One result of the `If`, `Loop` or `Collective` that is the operand.
    Result(u32),
}

/// Where a gather or a scatter gets the position along one axis of its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Coordinate {
    /// The position along this axis of the result (or of the updates), which is no longer than the data's.
    Axis(usize),
    /// The next index operand.
    Lookup,
}

/// Tap `t` of the window for result position `i` is the operand's position `i * stride + t * dilation - before`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    pub size: Dim,
    pub stride: i64,
    pub dilation: i64,
    pub before: Dim,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub scale: Scalar,
    /// If this is set, `cap * tanh(scale * q . k)` stands in for `scale * q . k`.
    pub cap: Option<Scalar>,
    /// If this is set, scores below it are raised to it, last of all.
    pub floor: Option<Scalar>,
    pub has_bias: bool,
    /// Stands in for the product of a key that is not kept. There is a `keep` operand exactly if this is set.
    pub fill: Option<Scalar>,
    /// Whether weights that the softmax makes NaN, as it does for a row of minus infinity, are replaced by 0.
    pub zero_nan: bool,
    /// Whether the softmax goes on from the state that an attention over other keys has left, as if all were one.
    pub resumes: bool,
    /// Whether the result is the softmax's state, `[batch.., m, e + 2]`. A row holds the weighted sums of the values,
    /// the greatest score, and the total of the weights. The weights are `exp(score - greatest)`, not yet divided.
    pub suspends: bool,
}

impl Attention {
    /// The columns that a state has beyond the sums.
    pub const STATISTICS: i64 = 2;

    /// With no mask, over all the keys at once.
    pub fn scaled(scale: Scalar) -> Attention {
        let (has_bias, zero_nan, resumes, suspends) = Default::default();
        Attention { scale, cap: None, floor: None, has_bias, fill: None, zero_nan, resumes, suspends }
    }

    /// The position of `keep` among the operands, if there is one.
    pub fn keep_operand(&self) -> usize {
        3 + usize::from(self.has_bias)
    }
}

/// A graph inside a node. It sees the symbols of the graphs around it, but values only through its inputs.
#[derive(Clone, Debug)]
pub struct Region(Arc<Graph>);

impl From<Graph> for Region {
    fn from(graph: Graph) -> Region {
        Region(Arc::new(graph))
    }
}

impl Deref for Region {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.0
    }
}

impl PartialEq for Region {
    fn eq(&self, other: &Region) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Region {}

impl Hash for Region {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// The results are the outputs of the region that ran.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct If {
    pub condition: Condition,
    pub then: Region,
    pub otherwise: Region,
    /// Sizes on which the regions differ. The types of the results mention these.
    pub variables: Vec<Merged>,
}

/// A variable that is set when a region of an `If` ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Merged {
    pub symbol: Symbol,
    pub then: Dim,
    pub otherwise: Dim,
}

/// The body's inputs are the node's operands. Its outputs replace the first of those for the next round, and are the
/// results once the condition, which is tested before each round, fails.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub condition: Condition,
    pub body: Region,
    /// Counters, flags, and sizes of carried tensors that change. They keep their last values after the loop.
    pub variables: Vec<Carried>,
}

/// A variable that is set before a loop, and again, together with all the others, when each round ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Carried {
    pub symbol: Symbol,
    pub initial: Dim,
    pub next: Dim,
}

impl Op {
    /// Where the matrices of [`Op::Grouped`] begin among its operands.
    pub const FIRST_MATRIX: usize = 5;

    /// Whether this operand is the right side of a product, or filters.
    pub fn multiplies_by(&self, operand: usize) -> bool {
        match self {
            Op::Contract | Op::Conv { .. } => operand == 1,
            Op::Grouped => operand >= Op::FIRST_MATRIX,
            _ => false,
        }
    }

    /// Whether the node matters even if nothing uses its value. Such nodes keep their order, and no node moves from
    /// after one to before it. They have no value of their own, and their type is [`super::Type::nothing`].
    pub fn has_effect(&self) -> bool {
        matches!(self, Op::Measure(_) | Op::Require(_) | Op::If(_) | Op::Loop(_) | Op::Collective(..))
    }

    /// Whether each element of the result is an element of the only operand, at a position that no data decides.
    pub fn is_view(&self) -> bool {
        matches!(self, Op::Reshape | Op::Transpose { .. } | Op::Broadcast | Op::Slice { .. })
    }

    pub fn regions(&self) -> Vec<&Graph> {
        match self {
            Op::If(branch) => vec![&branch.then, &branch.otherwise],
            Op::Loop(repeat) => vec![&repeat.body],
            _ => vec![],
        }
    }

    /// The same op with each of its regions rewritten.
    pub fn map_regions(&self, mut rewrite: impl FnMut(&Graph) -> Graph) -> Op {
        let mut op = self.clone();
        match &mut op {
            Op::If(branch) => {
                branch.then = rewrite(&branch.then).into();
                branch.otherwise = rewrite(&branch.otherwise).into();
            }
            Op::Loop(repeat) => repeat.body = rewrite(&repeat.body).into(),
            _ => {}
        }
        op
    }

    pub fn name(&self) -> &'static str {
        match self {
            Op::Input(_) => "input",
            Op::Constant(_) => "constant",
            Op::Iota => "iota",
            Op::DimValue(_) => "dim",
            Op::Map(_) => "map",
            Op::Reshape => "reshape",
            Op::Transpose { .. } => "transpose",
            Op::Broadcast => "broadcast",
            Op::Slice { .. } => "slice",
            Op::Pad { .. } => "pad",
            Op::Concat { .. } => "concat",
            Op::Arrange { .. } => "arrange",
            Op::Gather { .. } => "gather",
            Op::Scatter { .. } => "scatter",
            Op::UpdateSlice { .. } => "update_slice",
            Op::Reduce { .. } => "reduce",
            Op::Window { .. } => "window",
            Op::Scan { .. } => "scan",
            Op::Sort { .. } => "sort",
            Op::Contract => "contract",
            Op::Grouped => "grouped",
            Op::Conv { .. } => "conv",
            Op::Attention(_) => "attention",
            Op::Measure(_) => "measure",
            Op::Require(_) => "require",
            Op::If(_) => "if",
            Op::Loop(_) => "loop",
            Op::Collective(_, collective) => collective.name(),
            Op::Result(_) => "result",
        }
    }
}
