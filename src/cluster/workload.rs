//! The call that is costed: an entry, and a size for every axis of its inputs.

use std::collections::BTreeMap;

use onrush_artifact::{Entry, GENERATE_ENTRY, MAIN_ENTRY, Manifest, Port, STEP_ENTRY};

use crate::Error;
use crate::sizes::{Sizes, axes, axis_name, terms};

/// What a length is taken to be: of a sequence, of a cache, of a side of an image.
const LENGTH: i64 = 128;

#[derive(Clone, Debug)]
pub(super) struct Workload {
    pub entry: &'static str,
    sizes: Sizes,
    /// The size of each dim that is not pinned.
    pub dynamic: BTreeMap<String, i64>,
    /// Whether a batch is neither pinned nor given.
    pub has_open_batch: bool,
}

/// An input, as a call has it.
pub(super) struct Input {
    pub shape: Vec<i64>,
    /// Or else its default stands in.
    pub is_given: bool,
    /// Whether the session keeps it from the step before.
    pub is_state: bool,
}

impl Workload {
    /// Completes the sizes that are `given`. A first axis is the `batch`, a step over a growing cache takes one token,
    /// and every other dim is a [`LENGTH`], all as far as their bounds allow.
    pub fn new(manifest: &Manifest, given: &[(String, i64)], batch: i64) -> Result<Self, Error> {
        let (ports, mut sizes) = (&manifest.entries[0].inputs, Sizes(given.to_vec()));
        check(ports, &sizes)?;
        let is_planned = |entry: &Entry| manifest.budget.is_none() || !entry.plans.is_empty();
        let has = |name: &&str| manifest.entries.iter().any(|entry| entry.name == *name && is_planned(entry));
        let tokens = manifest.decoder.as_ref().map(|decoder| &ports[decoder.tokens as usize]);
        let generates =
            has(&GENERATE_ENTRY) && tokens.is_some_and(|port| port.shape.len() < 2 || sizes.of(port, 0) == 1);
        let others = [STEP_ENTRY, MAIN_ENTRY, GENERATE_ENTRY].into_iter().find(has).unwrap_or(MAIN_ENTRY);
        let entry = if generates { GENERATE_ENTRY } else { others };

        let state = |port: &Port| manifest.states.iter().find(|state| ports[state.input as usize].name == port.name);
        let (mut dynamic, mut has_open_batch) = (BTreeMap::new(), false);
        // A state may have its batch on any axis, so the other inputs say first what a name stands for.
        let mut open: Vec<_> = axes(ports).filter(|&(port, axis)| port.shape[axis].fixed().is_none()).collect();
        open.sort_by_key(|(port, _)| state(port).is_some());
        for (port, axis) in open {
            let extent = &port.shape[axis];
            let name = extent.name.clone().unwrap_or_else(|| axis_name(port, axis));
            if sizes.given(port, axis).is_none() {
                let size = match state(port) {
                    _ if terms(&name).count() > 1 => continue,
                    Some(state) if state.appends == Some(axis as u32) => LENGTH,
                    _ if axis == 0 && generates => 1,
                    _ if axis == 0 => {
                        has_open_batch = true;
                        batch
                    }
                    None if entry != MAIN_ENTRY && port.dtype.is_integer() => 1,
                    _ => LENGTH,
                };
                sizes.0.push((name.clone(), size.clamp(extent.min, extent.max)));
            }
            dynamic.insert(name, sizes.of(port, axis));
        }
        Ok(Self { entry, sizes, dynamic, has_open_batch })
    }

    pub fn entry_of<'a>(&self, manifest: &'a Manifest) -> &'a Entry {
        manifest.entries.iter().find(|entry| entry.name == self.entry).unwrap_or(&manifest.entries[0])
    }

    pub fn inputs(&self, manifest: &Manifest) -> Vec<Input> {
        let input = |(number, port): (u32, &Port)| {
            let is_state = self.entry != MAIN_ENTRY && manifest.states.iter().any(|state| state.input == number);
            let default = port.default.as_ref().filter(|_| !is_state);
            let size = |axis: usize| self.sizes.of(port, axis).clamp(port.shape[axis].min, port.shape[axis].max);
            let shape = default.map_or_else(|| (0..port.shape.len()).map(size).collect(), |it| it.shape.clone());
            Input { shape, is_given: default.is_none(), is_state }
        };
        (0..).zip(&self.entry_of(manifest).inputs).map(input).collect()
    }
}

fn check(ports: &[Port], sizes: &Sizes) -> Result<(), Error> {
    sizes.check(ports)?;
    axes(ports).try_for_each(|(port, axis)| match sizes.given(port, axis) {
        Some(size) if !(port.shape[axis].min..=port.shape[axis].max).contains(&size) => {
            Err(Error::Options(format!("axis {axis} of the input {port} cannot have the size {size}")))
        }
        _ => Ok(()),
    })
}
