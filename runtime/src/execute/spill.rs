//! The steps that move part of a state between a buffer and the file that it lies in.

use onrush_artifact::{DimId, Place, Slab};

use super::Run;
use crate::spill::Extent;
use crate::state::Contents;
use crate::{Error, Threads};

/// Keys and values are read in turn, so the next head that is not of this cache or its twin is this many states on.
const STATES_AHEAD: usize = 2;

impl Run<'_> {
    /// The part of its state that a slab is, and its size in bytes.
    pub fn extent(&mut self, slab: &Slab) -> Result<(Extent, usize), Error> {
        let mut range = |first: DimId, count: DimId| -> Result<_, Error> {
            let first = self.size(first)?;
            Ok(first..first + self.size(count)?)
        };
        let (rows, bytes) = (range(slab.first_row, slab.rows)?, range(slab.first_byte, slab.bytes)?);
        let size = rows.len().saturating_mul(bytes.len());
        Ok((Extent { rows, bytes }, size))
    }

    pub fn spill(&mut self, slab: &Slab, extent: &Extent, from: &[u8]) -> Result<(), Error> {
        let state = self.spilled_state(slab);
        let Contents::Spilled(spilled) = &mut self.held[state].contents else { unreachable!("the state spills") };
        spilled.write(extent, from)
    }

    /// Also starts the disk on the head that will be wanted next, so that it reads while attention computes.
    pub fn fetch(&mut self, slab: &Slab, extent: &Extent, into: &mut [u8], threads: &Threads) -> Result<(), Error> {
        let spilled = |state: usize| match &self.held[state % self.held.len()].contents {
            Contents::Spilled(spilled) => Some(spilled),
            _ => None,
        };
        let state = self.spilled_state(slab);
        let own = spilled(state).expect("the state spills");
        own.read(extent, into, Some(threads))?;
        if !own.read_ahead(extent.bytes.end)
            && let Some(next) = spilled(state + STATES_AHEAD)
        {
            next.read_ahead(0);
        }
        Ok(())
    }

    fn spilled_state(&self, slab: &Slab) -> usize {
        let Place::State(state) = self.place(slab.state) else { unreachable!("the plan is verified") };
        state as usize
    }
}
