//! How the ranks on one machine share its cores and its GPUs.

use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use onrush_run::{ExecutionArgs, note};
use onrush_runtime::LoadOptions;

const MOST_CORES: usize = libc::CPU_SETSIZE as usize;

/// The ranks that share memory with this one.
pub struct Host {
    /// This rank's place among them.
    index: usize,
    /// For each of them, the cores that it may run on.
    affinities: Vec<Vec<usize>>,
}

impl Host {
    /// Every rank calls this.
    pub fn survey(world: &SimpleCommunicator) -> Self {
        let neighbours = world.split_shared(world.rank());
        let mut masks = vec![false; MOST_CORES * neighbours.size() as usize];
        neighbours.all_gather_into(&affinity()[..], &mut masks[..]);
        let cores = |mask: &[bool]| (0..MOST_CORES).filter(|&core| mask[core]).collect();
        Self { index: neighbours.rank() as usize, affinities: masks.chunks(MOST_CORES).map(cores).collect() }
    }

    /// Fills in what the flags leave open.
    pub fn settle(&self, execution: &mut ExecutionArgs, rank: u32) {
        let (usable, bound) = (std::thread::available_parallelism().map_or(1, usize::from), self.cores().len());
        let threads = usize::from(*execution.threads.get_or_insert(self.share(usable) as u16));
        // SAFETY: the call has no preconditions.
        let online = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as usize;
        if rank == 0 && (1..threads.min(online)).contains(&bound) {
            note(format_args!(
                "note: only {bound} of {threads} threads can run, since the rank is bound to so many cores; give mpirun \
                 --bind-to none, or --map-by slot:PE={threads}"
            ));
        }
    }

    /// The options with which this rank takes a GPU of its own. A launcher may have seen to that, and shown it only one.
    pub fn placed(&self, options: &LoadOptions) -> LoadOptions {
        let sees_one = std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|list| !list.contains(','));
        let mut options = options.clone();
        options.earlier_ranks = if sees_one { 0 } else { self.index as u32 };
        options
    }

    /// The cores that fall to this rank, if each is divided among those that may run on it. A container's quota can make
    /// fewer `usable` than the affinity has, and it is one for all the ranks.
    fn share(&self, usable: usize) -> usize {
        let holders = |core: &usize| self.affinities.iter().filter(|cores| cores.binary_search(core).is_ok()).count();
        let share = self.cores().iter().map(|core| 1.0 / holders(core) as f64).sum::<f64>() + 1e-6;
        let quota = if usable < self.cores().len() { usable / self.affinities.len() } else { usable };
        (share as usize).min(quota).max(1)
    }

    fn cores(&self) -> &[usize] {
        &self.affinities[self.index]
    }
}

/// For each core, whether this process may run on it.
fn affinity() -> Vec<bool> {
    // SAFETY: a set of zeros is valid, the call is told its size, and the set has room for each core that is asked about.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set);
        (0..MOST_CORES).map(|core| libc::CPU_ISSET(core, &set)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    #[test]
    fn a_rank_gets_its_share_of_the_cores_that_it_is_bound_to() {
        let share = |bindings: &[Range<usize>], usable| {
            Host { index: 0, affinities: bindings.iter().map(|cores| cores.clone().collect()).collect() }.share(usable)
        };
        assert_eq!(share(&[0..12, 0..12, 0..12], 12), 4, "not bound");
        assert_eq!(share(&[0..8, 8..16, 0..8, 8..16], 8), 4, "bound to sockets");
        assert_eq!(share(&[0..6, 6..8], 6), 6, "bound to cores of its own");
        assert_eq!(share(&[0..2, 0..2, 0..2], 2), 1, "oversubscribed");
        assert_eq!(share(&[0..64, 0..64], 6), 3, "under a quota");
    }
}
