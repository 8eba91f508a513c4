//! The checks of what states and the decoder say about the ports of an entry.

use std::collections::BTreeSet;

use super::{Result, ensure};
use crate::{Entry, MAIN_ENTRY, MAX_ELEMENTS, Manifest, StartSize, State};

pub(super) fn check(manifest: &Manifest, entry: &Entry) -> Result {
    let (mut inputs, mut outputs) = (BTreeSet::new(), BTreeSet::new());
    for (index, state) in manifest.states.iter().enumerate() {
        ensure!(inputs.insert(state.input) && outputs.insert(state.output), "state {index} shares a port with another");
        check_state(state, entry).map_err(|error| error.within(format_args!("state {index}")))?;
    }
    let spills = manifest.states.iter().any(|state| state.spills.is_some());
    ensure!(!spills || !manifest.target.is_cuda(), "a state spills from a GPU");
    if let Some(decoder) = &manifest.decoder {
        let mut fed = decoder.positions.iter().chain([&decoder.tokens]);
        ensure!(
            fed.all(|&input| entry.inputs.get(input as usize).is_some_and(|port| !port.shape.is_empty())),
            "the decoder lacks an input"
        );
        let has_logits = (decoder.logits as usize) < entry.outputs.len() && !outputs.contains(&decoder.logits);
        ensure!(has_logits, "the decoder lacks its output");
    }
    Ok(())
}

fn check_state(state: &State, entry: &Entry) -> Result {
    let exists = (state.input as usize) < entry.inputs.len() && (state.output as usize) < entry.outputs.len();
    ensure!(exists, "its ports do not exist");
    let (input, output) = (&entry.inputs[state.input as usize], &entry.outputs[state.output as usize]);
    let rank = input.shape.len();
    ensure!(input.dtype == output.dtype && output.shape.len() == rank, "its ports differ in type or rank");
    ensure!(state.appends.is_none_or(|axis| (axis as usize) < rank), "it grows along an axis that it lacks");
    ensure!(state.spills.is_none() || state.appends.is_some(), "it spills, and does not grow in place");
    let is_size = |size: &StartSize| match *size {
        StartSize::Fixed(size) => (0..=MAX_ELEMENTS).contains(&size),
        StartSize::Like { input, axis } => {
            entry.inputs.get(input as usize).is_some_and(|port| (axis as usize) < port.shape.len())
        }
    };
    ensure!(state.start.len() == rank && state.start.iter().all(is_size), "it starts with an impossible shape");
    Ok(())
}

/// The state with this position in the manifest, if the plans of an entry append to it in place.
pub(super) fn in_place<'a>(manifest: &'a Manifest, entry: &Entry, index: usize) -> Option<&'a State> {
    manifest.states.get(index).filter(|state| state.appends.is_some() && entry.name != MAIN_ENTRY)
}
