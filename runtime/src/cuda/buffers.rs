//! Where a plan's buffers are, and how the host gets at their contents.

use onrush_artifact::{BufferId, Place, WeightId};

use super::execute::Cuda;
use super::queue::Location;
use super::workspace::{Workspace, memory};
use crate::Error;
use crate::execute::{Run, check_room};
use crate::inputs::Source;

impl Cuda<'_, '_> {
    /// The first bytes of a buffer. Unless the host has it too, this waits for the device.
    pub fn bytes(&mut self, run: &mut Run, buffer: BufferId, len: usize) -> Result<Vec<u8>, Error> {
        let (artifact, weights) = (run.model.artifact(), &self.program.weights);
        match on_host(run, buffer) {
            Some(Twin::Given(bytes)) => check_room(buffer, bytes.len(), len).map(|()| bytes[..len].to_vec()),
            Some(Twin::Weight(id)) => {
                check_room(buffer, self.locate_weight(run, id).1, len)?;
                let mut bytes = vec![0; len];
                weights.read(artifact, id, 0, &mut bytes)?;
                weights.check_unchanged(artifact).map(|()| bytes)
            }
            None => {
                let (location, mut bytes) = (self.locate_at_least(run, buffer, len)?, vec![0; len]);
                self.fetch(run, vec![(location, 0, bytes.as_mut_slice().into())]).map(|()| bytes)
            }
        }
    }

    /// Where a buffer is, and its size in bytes. An input is sent to the device once something there needs it.
    pub fn locate(&mut self, run: &Run, buffer: BufferId) -> (Location, usize) {
        let Workspace { arena, regions, unsent, .. } = self.workspace;
        let held = |state: usize| (Location::Held(state), memory(&run.held[state]).len());
        match run.place(buffer) {
            Place::Input(input) => match run.inputs.source(input as usize) {
                Source::Given(tensor) => {
                    let region = regions.input(input as usize);
                    if !arena.is_claimed(region) {
                        arena.claim(region, tensor.bytes().len());
                        unsent.push(input as usize);
                    }
                    self.locate_region(region)
                }
                Source::Default(default) => self.locate_weight(run, default.weight),
                Source::State(state) => held(state),
            },
            Place::Weight(weight) => self.locate_weight(run, weight),
            Place::Output(output) => self.locate_output(run, output as usize),
            Place::Slot(slot) => self.locate_region(self.workspace.regions.slot(slot)),
            Place::State(state) => held(state as usize),
            Place::Staging(slot) => self.workspace.stages[slot.index()].contents,
        }
    }

    fn locate_region(&self, region: usize) -> (Location, usize) {
        (Location::Region(region), self.workspace.arena.len(region))
    }

    fn locate_weight(&self, run: &Run, weight: WeightId) -> (Location, usize) {
        let bytes = run.model.artifact().manifest().weights[weight.index()].size;
        let address = self.program.weights.resident(weight).expect("a weight that a plan names is resident");
        (Location::Fixed(address), bytes as usize)
    }

    pub fn locate_output(&self, run: &Run, output: usize) -> (Location, usize) {
        match run.states.iter().position(|state| state.output as usize == output) {
            Some(state) => (Location::Spare(state), self.workspace.spares[state].len()),
            None => self.locate_region(self.workspace.regions.output(output)),
        }
    }

    pub fn locate_at_least(&mut self, run: &Run, buffer: BufferId, needed: usize) -> Result<Location, Error> {
        let (location, size) = self.locate(run, buffer);
        check_room(buffer, size, needed).map(|()| location)
    }
}

/// Where the host has a buffer too.
pub(super) fn on_host<'a>(run: &Run<'a>, buffer: BufferId) -> Option<Twin<'a>> {
    match run.place(buffer) {
        Place::Input(input) => match run.inputs.source(input as usize) {
            Source::Given(tensor) => Some(Twin::Given(tensor.bytes())),
            Source::Default(default) => Some(Twin::Weight(default.weight)),
            Source::State(_) => None,
        },
        Place::Weight(id) => Some(Twin::Weight(id)),
        _ => None,
    }
}

pub(super) enum Twin<'a> {
    Given(&'a [u8]),
    Weight(WeightId),
}
