//! The plan: what the runtime does, as data.

use serde::{Deserialize, Serialize};

use crate::{Collective, Condition, DType, Requirement};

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
    /// An entry of [`Plan::collectives`].
    CollectiveId,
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
    /// What the plan assumes of its inputs. No guard reads a variable.
    pub guards: Vec<Condition<DimId>>,
    /// Integer expressions. Each refers to earlier ones only.
    pub dims: Vec<DimExpr>,
    pub variables: u32,
    /// Under a budget, the least and the most that each variable can hold. A buffer that outgrows what follows from
    /// these fails the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variable_ranges: Vec<(i64, i64)>,
    pub slots: u32,
    #[serde(default)]
    pub staging_slots: u32,
    pub buffers: Vec<Buffer>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collectives: Vec<Collective>,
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
    /// One of the [`Plan::staging_slots`], which only [`Step::Load`] fills. Read-only.
    Staging(SlotId),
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
    /// Starts to read a weight from the file into a buffer in [`Place::Staging`]. This ends the life of any other buffer
    /// in its slot. If the weight is resident, the buffer simply stands for it.
    Load {
        buffer: BufferId,
        weight: WeightId,
        /// Without this demand the buffer will not be looked at, so the reading may be skipped.
        when: Option<Demand>,
    },
    /// Returns when the load of a buffer is complete. Every load has its wait.
    Wait {
        buffer: BufferId,
    },
    Rows(Rows),
    /// Writes a buffer to part of a state that [spills](crate::State::spills).
    Spill(Slab),
    /// Fills a buffer from part of such a state.
    Fetch(Slab),
    /// Starts a collective. Until it is finished, no step writes its source or touches its destination.
    Start(CollectiveId),
    /// Waits until this rank's part in a collective is done. Every start has its finish.
    Finish(CollectiveId),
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

impl Step {
    /// Calls `visit` with each step in the order of the text, nested ones included.
    pub fn visit<'a>(steps: &'a [Step], visit: &mut impl FnMut(&'a Step)) {
        for step in steps {
            visit(step);
            match step {
                Step::Branch { then, otherwise, .. } => {
                    Step::visit(then, visit);
                    Step::visit(otherwise, visit);
                }
                Step::Loop { body, .. } => Step::visit(body, visit),
                _ => {}
            }
        }
    }
}

/// Holds unless this element of a buffer of `I64` is 0, as it is for an expert that no token is routed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demand {
    pub counts: BufferId,
    pub index: u32,
}

/// Reads the rows of a table that `count` indices name, in their order, and nothing else of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rows {
    pub table: WeightId,
    pub row_bytes: u64,
    /// Of `I64`. Each is clamped into the table.
    pub indices: BufferId,
    pub count: DimId,
    pub to: BufferId,
}

/// Some rows of a state, of which there is one for each position along its growing axis, and some bytes of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slab {
    pub state: BufferId,
    /// Holds just those bytes, one row after another.
    pub buffer: BufferId,
    pub first_row: DimId,
    pub rows: DimId,
    pub first_byte: DimId,
    pub bytes: DimId,
}

impl Slab {
    pub fn dims(&self) -> [DimId; 4] {
        [self.first_row, self.rows, self.first_byte, self.bytes]
    }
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
