//! What tests can measure. The client crate says what each field means.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct Counters {
    pub launches: u64,
    pub graph_launches: u64,
    pub copies_to_device: u64,
    pub copies_to_host: u64,
    pub copies_on_device: u64,
    pub bytes_to_device: u64,
    pub bytes_to_host: u64,
    pub memsets: u64,
    pub syncs: u64,
    pub allocations: u64,
    pub peak_bytes: u64,
    pub live_bytes: u64,
    pub live_handles: u64,
    pub kernels: Vec<KernelCounters>,
}

#[derive(Default)]
pub struct KernelCounters {
    pub name: String,
    pub launches: u64,
    pub instructions: u64,
    pub mma: u64,
    pub loads: Traffic,
    pub stores: Traffic,
    pub shared_wavefronts: u64,
    pub bank_conflicts: u64,
    pub local_accesses: u64,
    /// The excess sectors and bank conflicts of each instruction that has any.
    pub waste: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct Traffic {
    pub requests: u64,
    pub sectors: u64,
    pub ideal_sectors: u64,
    pub bytes: u64,
    pub bytes_by_width: [u64; 5],
}

/// Writes fields whose debug form is also their JSON form.
macro_rules! fields {
    ($owner:expr, $($field:ident),*) => {
        [$(format!("\"{}\":{:?}", stringify!($field), $owner.$field)),*].join(",")
    };
}

impl Counters {
    pub fn kernel(&mut self, name: &str) -> &mut KernelCounters {
        let index = self.kernels.iter().position(|kernel| kernel.name == name).unwrap_or_else(|| {
            self.kernels.push(KernelCounters { name: name.into(), ..Default::default() });
            self.kernels.len() - 1
        });
        &mut self.kernels[index]
    }

    pub fn json(&self) -> String {
        let calls = fields!(self, launches, graph_launches, memsets, syncs, allocations);
        let copies = fields!(self, copies_to_device, copies_to_host, copies_on_device, bytes_to_device, bytes_to_host);
        let held = fields!(self, peak_bytes, live_bytes, live_handles);
        let kernels: Vec<_> = self.kernels.iter().map(KernelCounters::json).collect();
        format!("{{{calls},{copies},{held},\"kernels\":[{}]}}", kernels.join(","))
    }
}

impl KernelCounters {
    fn json(&self) -> String {
        let own = fields!(self, name, launches, instructions, mma, shared_wavefronts, bank_conflicts, local_accesses);
        let [loads, stores] = [&self.loads, &self.stores]
            .map(|traffic| fields!(traffic, requests, sectors, ideal_sectors, bytes, bytes_by_width));
        let mut waste: Vec<_> = self.waste.iter().collect();
        waste.sort_by_key(|&(_, &amount)| std::cmp::Reverse(amount));
        let worst: Vec<_> = waste.iter().take(4).map(|(place, amount)| format!("{amount} at {place}")).collect();
        format!("{{{own},\"loads\":{{{loads}}},\"stores\":{{{stores}}},\"worst\":{worst:?}}}")
    }
}
