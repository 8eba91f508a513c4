//! What a model carries from one step to the next.

use serde::{Deserialize, Serialize};

/// The entry point that appends to states in place. Without it, a step runs the main entry.
pub const STEP_ENTRY: &str = "step";

/// The entry point of a [`Decoder`]: a step of one unpadded sequence, which gives the `F32` logits of its last position.
pub const GENERATE_ENTRY: &str = "generate";

/// An input that a step takes from an output of the step before. Every entry numbers its ports alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub input: u32,
    pub output: u32,
    /// The axis along which the output is the input with more appended, if that is done in place.
    ///
    /// Outside the main entry, such a state lies in [`crate::Place::State`] with this axis outermost and the others in
    /// order. Its input has sizes and no buffer. So has its output, whose sizes are in the order of memory.
    pub appends: Option<u32>,
    /// Set if such a state lies in a file, where only [`crate::Step::Spill`] and [`crate::Step::Fetch`] reach it. The
    /// number is how many bytes of each position a fetch usually takes, and affects speed alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spills: Option<u32>,
    /// The shape of the zeros that the state starts as, unless its input has a default.
    pub start: Vec<StartSize>,
}

/// The size of one axis of a state before the first step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartSize {
    Fixed(i64),
    /// That of an axis of another input, such as the batch; 1 if that input is not given.
    Like {
        input: u32,
        axis: u32,
    },
}

/// How to call [`GENERATE_ENTRY`]. Its other inputs are states, or have defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decoder {
    /// The input that takes the ids of the new tokens.
    pub tokens: u32,
    /// The inputs that take their positions in the sequence.
    pub positions: Vec<u32>,
    /// The output.
    pub logits: u32,
    /// The longest sequence that the bounds on the inputs' sizes allow.
    pub longest: i64,
}
