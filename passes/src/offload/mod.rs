//! Offload: takes the weights out of memory, and adds the steps that read each one in time for its use.
//!
//! | file | job |
//! |---|---|
//! | `loads` | places the loads and the waits, and gives each load a staging slot |
//! | `keep` | ranks the weights by how much reading it saves to keep them resident |
//! | `sizes` | bounds the sizes that come from data |
//! | `tables` | tells which gathers are best served by reading rows |
//! | `prefill` | bounds what one step of a decoder takes |
//!
//! The pass knows only sizes, so it serves any memory. Which weights stay resident is settled when the model is loaded.

mod keep;
mod loads;
mod prefill;
mod sizes;
mod tables;

use onrush_ir::artifact::{Entry, Place, WeightId};
pub use prefill::bound_prefill;
pub(crate) use tables::is_read_by_row;

use crate::Lowered;

/// Smaller weights stay in memory, where they take less room than a staging slot would.
const LEAST_STREAMED: u64 = 4096;

/// Streams the weights of plans that were lowered with [`Settings::streams`](crate::Settings::streams), and returns
/// them in the order in which they should be kept resident.
///
/// Loads start as early as they can while no more than `window` bytes are staged at once. Without a window every weight
/// stays in memory, but for the tables that are read by row.
pub fn stream(lowered: &mut Lowered, window: Option<u64>) -> Vec<WeightId> {
    let sizes: Vec<u64> = lowered.weights.iter().map(|it| (it.len() * it.dtype().size()) as u64).collect();
    let mut is_streamed: Vec<bool> = sizes.iter().map(|&size| window.is_some() && size > LEAST_STREAMED).collect();
    for port in lowered.entries.iter().filter(|entry| !entry.plans.is_empty()).flat_map(|entry| &entry.inputs) {
        port.default.iter().for_each(|default| is_streamed[default.weight.index()] = false);
    }
    let streamed = |place| match place {
        Place::Weight(weight) if is_streamed[weight.index()] => Some((weight, sizes[weight.index()])),
        _ => None,
    };
    for Entry { inputs, plans, .. } in &mut lowered.entries {
        for plan in plans {
            sizes::bound(plan, inputs);
            loads::insert(plan, &streamed, window.unwrap_or(0));
        }
    }
    keep::rank(&lowered.entries, &sizes)
}
