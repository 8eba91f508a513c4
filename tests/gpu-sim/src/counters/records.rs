//! What the simulator measures. `GPU_SIM_REPORT` gets the same as JSON. The client includes this file, with a `records`
//! macro of its own, so that the simulator needs no dependency.

use std::collections::BTreeMap;

records! {
    /// Copies and memsets count whether they come from a call or from a graph.
    pub struct Counters {
        /// Kernels that were launched one by one, outside any graph.
        pub launches: u64,
        pub graph_launches: u64,
        pub copies_to_device: u64,
        pub copies_to_host: u64,
        pub copies_on_device: u64,
        pub bytes_to_device: u64,
        pub bytes_to_host: u64,
        pub memsets: u64,
        /// Calls of NCCL that have run. A group counts as one.
        pub collectives: u64,
        pub bytes_to_peers: u64,
        /// Calls in which the host waited for a stream, an event, a context or a copy.
        pub syncs: u64,
        /// Of device memory.
        pub allocations: u64,
        /// Device memory, summed over the devices.
        pub peak_bytes: u64,
        pub live_bytes: u64,
        /// Retained contexts, modules, streams, events, graphs and pinned allocations.
        pub live_handles: u64,
        /// In the order in which they first ran.
        pub kernels: Vec<KernelCounters>,
    }

    /// Sums over all launches of the kernels with one name. Instructions count once for a warp.
    pub struct KernelCounters {
        pub name: String,
        pub launches: u64,
        pub instructions: u64,
        pub mma: u64,
        /// From global memory, `cp.async` included.
        pub loads: Traffic,
        pub stores: Traffic,
        pub shared_wavefronts: u64,
        /// The wavefronts beyond one for each phase of a request.
        pub bank_conflicts: u64,
        pub local_accesses: u64,
        /// The excess sectors and bank conflicts of each instruction that has any.
        pub waste: BTreeMap<String, u64>,
    }

    pub struct Traffic {
        pub requests: u64,
        /// The 32-byte sectors that each request touches.
        pub sectors: u64,
        /// The fewest sectors that could hold each request's bytes.
        pub ideal_sectors: u64,
        /// Lanes with one address count once.
        pub bytes: u64,
        /// For accesses of 1, 2, 4, 8 and 16 bytes a lane.
        pub bytes_by_width: [u64; 5],
    }
}
