//! Collectives on NCCL.
//!
//! Each group that sums or gathers has a communicator, and messages share the one of all ranks. Every call goes to one
//! stream, in the plan's order, which is what keeps several communicators from blocking each other.
//!
//! When the network fails, NCCL's kernels wait for ever, and so would the host behind them. A thread therefore watches
//! for errors, and aborts the communicators.

mod communicator;
mod library;

use std::collections::BTreeSet;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use communicator::Communicator;
use cudarc::nccl::sys::ncclResult_t;
use onrush_artifact::{Exchange, Group, Manifest};

use super::handles::Stream;
use super::peers::{Fabric, Peers};
use super::program::Program;
use crate::Error;
use crate::ranks::{Link, Transfer};

const BETWEEN_CHECKS: Duration = Duration::from_millis(100);

/// Connects this rank's GPU to those of the others, which all do the same.
pub(crate) fn connect(program: &Program, manifest: &Manifest, link: &mut Link) -> Result<Peers, Error> {
    library::load()?;
    let _current = program.context.enter()?;
    let collectives = manifest.entries.iter().flat_map(|entry| &entry.plans).flat_map(|plan| &plan.collectives);
    let groups = collectives.filter(|it| !matches!(it.exchange, Exchange::Messages { .. })).map(|it| it.group);
    // Joining waits for the other members, so all ranks take their groups in one order.
    let (world, mut joined) = (link.world(), Vec::new());
    for group in BTreeSet::from_iter(groups.filter(|group| group.divides(world.size)).chain([world])) {
        joined.push(Communicator::join(link, group)?);
    }

    let (shared, (stop, stopped)) = (Arc::new(Shared(Mutex::new(Ok(joined)))), mpsc::channel());
    let watched = shared.clone();
    let watch = move || {
        while stopped.recv_timeout(BETWEEN_CHECKS) == Err(RecvTimeoutError::Timeout) && watched.healthy().is_ok() {}
    };
    let watcher = std::thread::Builder::new().name("onrush-nccl".into()).spawn(watch);
    watcher.map_err(|cause| Error::Device(format!("cannot start a thread to watch NCCL: {cause}")))?;
    Peers::new(Box::new(Nccl { shared, rank: link.rank(), world, _stop: stop }), &program.context)
}

struct Nccl {
    shared: Arc<Shared>,
    rank: u32,
    world: Group,
    /// The watcher ends when this is dropped.
    _stop: Sender<()>,
}

/// The communicators, or why they have been aborted.
type State = Result<Vec<Communicator>, String>;

struct Shared(Mutex<State>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Aborts all the communicators if one has failed.
    fn healthy(&self) -> Result<MutexGuard<'_, State>, Error> {
        let mut state = self.lock();
        let failure = state.iter().flatten().map(Communicator::status).find(|&it| it != ncclResult_t::ncclSuccess);
        if let Some(status) = failure {
            *state = Err(library::describe(status, "finish a collective"));
        }
        state.as_ref().map_err(|cause| Error::Device(cause.clone()))?;
        Ok(state)
    }
}

impl Fabric for Nccl {
    fn enqueue(&self, group: Group, transfer: &Transfer, stream: &Stream) -> Result<(), Error> {
        let among = if let Transfer::Messages { .. } = transfer { self.world } else { group };
        let state = self.shared.healthy()?;
        let communicator = state.iter().flatten().find(|it| it.group == among).expect("each group has been joined");
        communicator.enqueue(transfer, &|index| group.member(self.rank, index) as i32, stream)
    }

    fn check(&self) -> Result<(), Error> {
        self.shared.healthy().map(drop)
    }

    fn abort(&self) {
        let mut state = self.shared.lock();
        if state.is_ok() {
            *state = Err("the GPUs have been disconnected after an earlier failure".into());
        }
    }
}
