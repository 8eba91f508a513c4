//! The plan: what the runtime does, as data.

use serde::{Deserialize, Serialize};

use crate::{Condition, DType, Requirement};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u32);

        impl $name {
            /// The position in the table that the id refers to.
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// An entry of [`Plan::dims`].
    DimId,
    /// An entry of [`Plan::buffers`].
    BufferId,
    /// One of the [`Plan::slots`] growable regions of memory that a session keeps between runs.
    SlotId,
    /// One of the [`Plan::variables`] integers that steps set.
    VariableId,
    /// An entry of [`crate::Manifest::weights`].
    WeightId,
    /// An entry of [`crate::TargetCode::kernels`].
    KernelId,
}

/// The steps that compute an entry point, for the inputs that pass its guards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// An index into [`crate::Manifest::targets`].
    pub target: u32,
    /// The process that runs this plan, when several share the model.
    pub rank: u32,
    /// What the plan assumes of its inputs. No guard reads a variable.
    pub guards: Vec<Condition<DimId>>,
    /// Integer expressions. Each refers to earlier ones only.
    pub dims: Vec<DimExpr>,
    pub variables: u32,
    pub slots: u32,
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
    /// The shape of each output, evaluated after the last step.
    pub output_shapes: Vec<Vec<DimId>>,
}

/// An integer that is known at run time. Arithmetic saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DimExpr {
    Constant(i64),
    /// The size of an axis of an input, or of its default when the input is left out.
    Axis {
        input: u32,
        axis: u32,
    },
    /// 1 if the caller gave this input, 0 if its default stands in.
    Given {
        input: u32,
    },
    Variable(VariableId),
    Add(DimId, DimId),
    Mul(DimId, DimId),
    /// Rounds toward minus infinity; 0 when the divisor is 0.
    Div(DimId, DimId),
    Min(DimId, DimId),
    Max(DimId, DimId),
    /// The second if the first is 0, else the third.
    IfZero(DimId, DimId, DimId),
}

/// A run of bytes that steps read and write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buffer {
    pub dtype: DType,
    pub place: Place,
}

/// Where a buffer's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    /// The caller's row-major tensor. Read-only.
    Input(u32),
    /// Read-only.
    Weight(WeightId),
    /// A row-major tensor that [`Step::Allocate`] creates and the caller receives. Each output has one such buffer.
    Output(u32),
    /// The start of a slot. Buffers that share a slot are never live together.
    Slot(SlotId),
    /// An entry of [`crate::Manifest::states`] that grows in place. [`Step::Allocate`] keeps all of its contents.
    State(u32),
}

/// One action of the runtime.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Gives a buffer room for `bytes`, with arbitrary contents. This ends the life of any other buffer in its slot.
    Allocate {
        buffer: BufferId,
        bytes: DimId,
    },
    Dispatch(Dispatch),
    Copy {
        from: BufferId,
        to: BufferId,
        bytes: DimId,
    },
    /// Sets a variable to the first element of a buffer of `I64` or `Bool`.
    Read {
        variable: VariableId,
        from: BufferId,
    },
    /// Evaluates all the values, then sets all the variables.
    Assign(Vec<(VariableId, DimId)>),
    /// Fails the run, as a refused input, unless the requirement holds.
    Require(Requirement<DimId>),
    Branch {
        condition: Condition<DimId>,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
    /// Runs the body for as long as the condition holds before it.
    Loop {
        condition: Condition<DimId>,
        body: Vec<Step>,
    },
}

/// Runs a kernel over all of its tiles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dispatch {
    pub kernel: KernelId,
    /// The kernel's buffer table is `reads` followed by `writes`. A written buffer may be read as well, and may keep
    /// part of what it held.
    pub reads: Vec<BufferId>,
    pub writes: Vec<BufferId>,
    pub arguments: Vec<DimId>,
    /// May be 0.
    pub tiles: DimId,
    /// Bytes of scratch that each thread needs, or on a GPU each tile.
    pub scratch: DimId,
    /// Arithmetic operations over all tiles; a multiply-add is two.
    pub flops: DimId,
    /// Bytes read and written over all tiles, each counted once.
    pub bytes: DimId,
    /// The model's nodes that this computes, for reports.
    pub nodes: Vec<String>,
}

impl Dispatch {
    /// Every dim that the dispatch evaluates.
    pub fn dims(&self) -> impl Iterator<Item = DimId> {
        self.arguments.iter().copied().chain([self.tiles, self.scratch, self.flops, self.bytes])
    }
}
