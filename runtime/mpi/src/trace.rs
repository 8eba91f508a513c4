//! `--trace`: every rank records its threads, and rank 0 writes them all as one timeline.

use mpi::Tag;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Root, Source};
use onrush_run::Recording;

const TRACE: Tag = 2;

/// Whether rank 0 wants a trace. All ranks call this.
pub fn is_wanted(world: &SimpleCommunicator, mut is_given: bool) -> bool {
    world.process_at_rank(0).broadcast_into(&mut is_given);
    is_given
}

/// The ranks' times count from a barrier, so their clocks need not agree.
pub fn start(world: &SimpleCommunicator) -> Recording {
    world.barrier();
    Recording::start()
}

/// The events of each rank on rank 0, and nothing on the others. All ranks call this once their work is done.
pub fn gather(world: &SimpleCommunicator, recording: Recording) -> Vec<String> {
    let (rank, host) = (world.rank(), mpi::environment::processor_name().unwrap_or_default());
    let own = recording.finish(rank as usize, &format!("rank {rank} on {host}"));
    if rank != 0 {
        world.process_at_rank(0).send_with_tag(own.as_bytes(), TRACE);
        return Vec::new();
    }
    let others = (1..world.size()).map(|rank| world.process_at_rank(rank).receive_vec_with_tag::<u8>(TRACE).0);
    [own].into_iter().chain(others.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())).collect()
}
