//! What a rank does in a call, as times and sizes. `walk` makes it from a plan, and `timeline` plays it.

use onrush_artifact::Group;

/// What one rank does in a call, if it never has to wait.
#[derive(Clone, Debug, Default)]
pub(super) struct Course {
    pub events: Vec<Event>,
    /// In the order in which they start.
    pub transfers: Vec<Transfer>,
    /// Of the inputs that the caller gives and the rank reads.
    pub input_bytes: u64,
    pub memory: Memory,
    /// Whether a size or a condition comes from data.
    pub has_guesses: bool,
    /// Whether a loop was left before its end.
    pub is_cut_short: bool,
}

impl Course {
    pub fn seconds(&self) -> f64 {
        self.events.iter().map(|event| if let Event::Work { seconds } = event { *seconds } else { 0.0 }).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Event {
    Work {
        seconds: f64,
    },
    /// Of one of the transfers.
    Start(usize),
    Finish(usize),
}

/// A collective, with its sizes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub name: &'static str,
    pub group: Group,
    pub flow: Flow,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Flow {
    AllReduce {
        bytes: u64,
    },
    AllGather {
        own: u64,
        all: u64,
    },
    /// Each has its peer's index in the group, and its bytes.
    Messages {
        send: Option<(u32, u64)>,
        receive: Option<(u32, u64)>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Memory {
    pub weights: u64,
    /// With the inputs, the outputs and the scratch.
    pub activations: u64,
    pub state: u64,
}

impl Memory {
    pub fn total(self) -> u64 {
        sum([self.weights, self.activations, self.state])
    }

    /// What a budget leaves: it streams weights first, then tiles activations, then spills state.
    pub fn within(mut self, room: u64) -> Self {
        let mut excess = self.total().saturating_sub(room);
        for bytes in [&mut self.weights, &mut self.activations, &mut self.state] {
            (*bytes, excess) = (bytes.saturating_sub(excess), excess.saturating_sub(*bytes));
        }
        self
    }
}

pub(super) fn sum(sizes: impl IntoIterator<Item = u64>) -> u64 {
    sizes.into_iter().fold(0, u64::saturating_add)
}
