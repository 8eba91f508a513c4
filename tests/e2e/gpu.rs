//! The simulated GPUs that tests compile for and run on.

use gpu_sim::{Settings, Sim};
use onrush::Target;

/// Seeds take turns between the targets.
pub fn target(seed: u64) -> Target {
    ["cuda:sm_80", "cuda:sm_90"][seed as usize % 2].parse().unwrap()
}

/// Gives this thread the smallest GPU that a target serves. A CPU needs none.
pub fn machine(target: &Target) -> Option<Sim> {
    let sm = |capability| if capability == 80 { 86 } else { capability };
    target.gpu().map(|gpu| Sim::new(Settings { sm: sm(gpu.capability), ..Settings::default() }))
}
