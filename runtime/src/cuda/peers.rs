//! The steps that exchange data with the GPUs of other ranks.
//!
//! Collectives have a stream of their own. A start launches all that comes before it and holds the collective back until
//! that is done, and a finish holds later kernels back for the collective. The host waits for neither. Whether a
//! collective is part of a CUDA graph must be the same on all ranks, which each rank's cache of graphs could not promise.
//! So graphs hold only the kernels between them.

use std::ptr;
use std::sync::Arc;
use std::time::Instant;

use onrush_artifact::{CollectiveId, Group};

use super::execute::Cuda;
use super::gpu::Context;
use super::handles::{Event, Stream};
use crate::Error;
use crate::execute::Run;
use crate::ranks::Transfer;

/// What carries data between GPUs. Behind this trait, NCCL stays out of the programs that never connect to it.
pub(super) trait Fabric: Send {
    /// Adds a plan's transfer, whose addresses are the device's, to the stream.
    fn enqueue(&self, group: Group, transfer: &Transfer, stream: &Stream) -> Result<(), Error>;

    /// Fails if a transfer has, whose results are then rubbish.
    fn check(&self) -> Result<(), Error>;

    /// Ends the transfers that are under way, and refuses any more.
    fn abort(&self);
}

/// A rank's connection to the other GPUs.
pub(crate) struct Peers {
    fabric: Box<dyn Fabric>,
    stream: Stream,
    /// Orders this stream and another.
    fence: Event,
    /// For each collective of the plan in hand, its end.
    ends: Vec<Event>,
}

impl Peers {
    pub(super) fn new(fabric: Box<dyn Fabric>, context: &Arc<Context>) -> Result<Self, Error> {
        Ok(Self { fabric, stream: Stream::new(context)?, fence: Event::new(context)?, ends: Vec::new() })
    }

    fn start(&mut self, id: CollectiveId, group: Group, transfer: &Transfer, after: &Stream) -> Result<(), Error> {
        while self.ends.len() <= id.index() {
            self.ends.push(Event::new(after.context())?);
        }
        after.record(&self.fence)?;
        self.stream.follow(&self.fence)?;
        self.fabric.enqueue(group, transfer, &self.stream)?;
        self.stream.record(&self.ends[id.index()])
    }
}

/// Leaves no collective under way. After an error, its peers might never come.
impl Drop for Peers {
    fn drop(&mut self) {
        self.fabric.abort();
        if let Ok(_current) = self.stream.context().enter() {
            self.stream.synchronize().ok();
        }
    }
}

/// Holds a stream's later work back until the collectives so far are done, so that it may move their buffers.
pub(super) fn precede(run: &mut Run, other: &Stream) -> Result<(), Error> {
    let Some(peers) = of(run) else { return Ok(()) };
    peers.stream.record(&peers.fence)?;
    other.follow(&peers.fence)
}

/// Fails if a collective has. The host must ask before it believes anything that it has waited for.
pub(super) fn check(run: &mut Run) -> Result<(), Error> {
    of(run).map_or(Ok(()), |peers| peers.fabric.check())
}

impl Cuda<'_, '_> {
    pub(super) fn start_collective(&mut self, run: &mut Run, id: CollectiveId) -> Result<(), Error> {
        let collective = &run.plan.collectives[id.index()];
        // Addresses are certain only after a submission, which also uploads the inputs that have been located.
        collective.exchange.buffers().for_each(|buffer| _ = self.locate(run, buffer));
        collective.exchange.destination().into_iter().for_each(|buffer| self.will_write(buffer));
        self.submit(run)?;

        let (transfer, bytes) = run.resolve(id, |run, buffer, bytes| {
            let location = self.locate_at_least(run, buffer, bytes)?;
            Ok(ptr::without_provenance_mut(self.workspace.address(location, self.program, run.held) as usize))
        })?;
        let (is_profiled, start) = (run.profiler.is_some(), Instant::now());
        let peers = connected(run)?;
        peers.start(id, collective.group, &transfer, &self.workspace.stream)?;
        // A profile waits for everything in turn, so this is the collective's whole time, and not what it adds to a run.
        if is_profiled {
            peers.stream.synchronize()?;
        }
        if let Some(profiler) = &mut run.profiler {
            profiler.record_move(collective.exchange.name(), start.elapsed(), bytes as u64);
        }
        Ok(())
    }

    pub(super) fn finish_collective(&mut self, run: &mut Run, id: CollectiveId) -> Result<(), Error> {
        self.submit(run)?;
        self.workspace.stream.follow(&connected(run)?.ends[id.index()])
    }
}

fn of<'r>(run: &'r mut Run) -> Option<&'r mut Peers> {
    run.link.as_deref_mut()?.gpus.as_mut()
}

fn connected<'r>(run: &'r mut Run) -> Result<&'r mut Peers, Error> {
    of(run).ok_or_else(|| Error::Internal("this rank's GPU is not connected to the others".into()))
}
