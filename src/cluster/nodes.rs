//! The machines that a model is split over, and which of them each rank runs on.

use std::hash::{Hash, Hasher};

use onrush_ir::Target;

use super::Rates;
use crate::Error;

/// Some nodes and the links between them, which [`Options::cluster`](crate::Options::cluster) splits a model for.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    /// Where the figures come from, for messages.
    pub(super) origin: String,
    /// Ranks fill them in this order.
    pub(super) nodes: Vec<Nodes>,
    /// Between the ranks of one node.
    pub(super) local: Link,
    /// Between two nodes, unless `links` has their entries.
    pub(super) network: Link,
    pub(super) links: Vec<([usize; 2], Link)>,
}

/// Some equal nodes. The ranks of each share its speed and its memory evenly.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Nodes {
    pub name: Option<String>,
    pub count: usize,
    pub ranks: usize,
    pub rates: Rates,
    pub memory: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Link {
    pub seconds: f64,
    pub bytes_per_s: f64,
}

impl Link {
    /// Shared memory, as Open MPI uses it for a sum.
    pub const LOCAL: Self = Self { seconds: 1e-6, bytes_per_s: 3e9 };
    /// TCP over 10-gigabit Ethernet.
    pub const NETWORK: Self = Self { seconds: 50e-6, bytes_per_s: 1.25e9 };
    /// PCIe 4.0, as NCCL uses it.
    const BETWEEN_GPUS: Self = Self { seconds: 10e-6, bytes_per_s: 20e9 };
}

/// A core with AVX2, at 3 GHz.
pub(super) const CORE: Rates = Rates { gflops: 96.0, gb_per_s: 16.0 };
/// An A100, without its tensor cores.
const GPU: Rates = Rates { gflops: 19_500.0, gb_per_s: 1555.0 };

impl Cluster {
    /// One node with a nominal core or GPU for each rank. It depends on the target alone, as an artifact must.
    pub(super) fn nominal(target: &Target, ranks: usize) -> Self {
        let Some(cpu) = target.cpu() else {
            return Self {
                local: Link::BETWEEN_GPUS,
                ..Self::of_equal_ranks("a nominal GPU for each rank", GPU, ranks)
            };
        };
        let rates = Rates { gflops: CORE.gflops * cpu.vector_bytes as f64 / 32.0, ..CORE };
        Self::of_equal_ranks("a nominal core for each rank", rates, ranks)
    }

    /// One node that has these rates for each rank.
    pub(super) fn of_equal_ranks(origin: &str, each: Rates, ranks: usize) -> Self {
        let nodes = vec![Nodes { name: None, count: 1, ranks, rates: each.times(ranks as f64), memory: None }];
        Self { origin: origin.into(), nodes, local: Link::LOCAL, network: Link::NETWORK, links: vec![] }
    }

    /// The places of the first `ranks` ranks.
    pub(super) fn seating(&self, ranks: usize) -> Result<Seating<'_>, Error> {
        let nodes = self.nodes.iter().enumerate().flat_map(|(entry, nodes)| (0..nodes.count).map(move |_| entry));
        let seats = nodes.enumerate().flat_map(|(node, entry)| {
            let Nodes { ranks, rates, memory, .. } = self.nodes[entry];
            let (rates, memory) = (rates.times(1.0 / ranks as f64), memory.map(|bytes| bytes / ranks as u64));
            std::iter::repeat_n(Seat { entry, node, rates, memory }, ranks)
        });
        let seats: Vec<_> = seats.take(ranks).collect();
        if seats.len() < ranks {
            return Err(Error::Options(format!(
                "{}: the model is split over {ranks} ranks, but the nodes have room for {}; add nodes, or raise their \
                 `count` or `ranks`",
                self.origin,
                seats.len()
            )));
        }
        Ok(Seating { cluster: self, seats })
    }
}

/// Covers the figures, and not where they were written down.
impl Hash for Cluster {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Self { origin: _, nodes, local, network, links } = self;
        let figures = nodes.iter().map(|Nodes { name: _, count, ranks, rates, memory }| (count, ranks, rates, memory));
        format!("{:?}", (figures.collect::<Vec<_>>(), local, network, links)).hash(hasher);
    }
}

/// One rank's part of a node.
#[derive(Clone, Copy, Debug)]
pub(super) struct Seat {
    /// Among [`Cluster::nodes`].
    pub entry: usize,
    pub node: usize,
    pub rates: Rates,
    pub memory: Option<u64>,
}

pub(super) struct Seating<'a> {
    pub cluster: &'a Cluster,
    /// By rank.
    pub seats: Vec<Seat>,
}

impl Seating<'_> {
    pub fn share_a_node(&self, a: u32, b: u32) -> bool {
        self.seats[a as usize].node == self.seats[b as usize].node
    }

    /// What two ranks get of the link between them, while up to `talkers` ranks of each node use it at once.
    pub fn link(&self, a: u32, b: u32, talkers: u32) -> Link {
        let Cluster { nodes, local, network, links, .. } = self.cluster;
        if self.share_a_node(a, b) {
            return *local;
        }
        let [a, b] = [a, b].map(|rank| self.seats[rank as usize].entry);
        let link = links.iter().find(|(ends, _)| *ends == [a, b] || *ends == [b, a]).map_or(network, |(_, link)| link);
        let talkers = nodes[a].ranks.max(nodes[b].ranks).min(talkers as usize);
        Link { bytes_per_s: link.bytes_per_s / talkers as f64, ..*link }
    }
}
