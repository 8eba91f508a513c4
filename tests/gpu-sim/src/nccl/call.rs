//! What each call reads, tells its peers, expects of them, and writes.

use std::io::ErrorKind;

use super::communicator::{Communicator, Message};
use super::elements::Element;
use crate::driver::{Machine, Moment};
use crate::error::{Code, Result};
use crate::memory::Contents;

#[derive(Clone, Copy)]
pub enum Kind {
    Sum,
    AllGather,
    Broadcast { root: usize },
    Send { peer: usize },
    Receive { peer: usize },
}

pub struct Call {
    pub communicator: &'static Communicator,
    pub kind: Kind,
    pub from: u64,
    pub to: u64,
    pub count: usize,
    pub element: Element,
}

impl Call {
    /// The bytes that it reads, and those that it writes.
    fn sizes(&self) -> [usize; 2] {
        let bytes = self.count.saturating_mul(self.element.size);
        match self.kind {
            Kind::Sum => [bytes, bytes],
            Kind::AllGather => [bytes, bytes.saturating_mul(self.communicator.size)],
            Kind::Broadcast { root } => [if root == self.communicator.rank { bytes } else { 0 }, bytes],
            Kind::Send { .. } => [bytes, 0],
            Kind::Receive { .. } => [0, bytes],
        }
    }

    /// Refuses what can be seen when the call is made.
    pub fn check(&self, machine: &Machine) -> Result {
        let (Communicator { rank, size, device, .. }, [read, written]) = (self.communicator, self.sizes());
        let refuse = |text: &str| Err(Code::InvalidValue.fault(text));
        match self.kind {
            Kind::Broadcast { root: peer } | Kind::Send { peer } | Kind::Receive { peer } if peer >= *size => {
                return refuse("the communicator has no such rank");
            }
            Kind::Send { peer } | Kind::Receive { peer } if peer == *rank => {
                return refuse("sending to oneself is not simulated");
            }
            _ => {}
        }
        for (address, bytes) in [(self.from, read), (self.to, written)].into_iter().filter(|&(_, bytes)| bytes > 0) {
            let place = machine.memory.find(address, 1).ok().and_then(|it| machine.memory.allocations[it].device);
            if place != Some(*device) {
                return refuse("a buffer is not in the memory of the communicator's device");
            }
            machine.memory.find(address, bytes)?;
            if !address.is_multiple_of(self.element.size as u64) {
                return refuse("a buffer is not aligned to its elements");
            }
        }
        let in_place = self.to + if let Kind::AllGather = self.kind { (rank * read) as u64 } else { 0 };
        let overlaps = self.from.max(self.to) < (self.from + read as u64).min(self.to + written as u64);
        if overlaps && self.from != in_place { refuse("the buffers overlap, and are not in place") } else { Ok(()) }
    }

    fn peers(&self) -> Vec<usize> {
        match self.kind {
            Kind::Send { peer } | Kind::Receive { peer } => vec![peer],
            _ => self.communicator.others().collect(),
        }
    }

    /// What this rank is doing, and what a peer must be doing.
    fn descriptions(&self) -> [String; 2] {
        let names = match self.kind {
            Kind::Sum => ["an all-reduce"; 2].map(String::from),
            Kind::AllGather => ["an all-gather"; 2].map(String::from),
            Kind::Broadcast { root } => [(); 2].map(|()| format!("a broadcast from rank {root}")),
            Kind::Send { .. } => ["a send", "a receive"].map(String::from),
            Kind::Receive { .. } => ["a receive", "a send"].map(String::from),
        };
        names.map(|name| format!("{name} of {} {}", self.count, self.element.name))
    }

    /// What it writes, given the bytes of each rank that takes part, in their order.
    fn result(&self, parts: Vec<Vec<u8>>) -> Vec<u8> {
        let add = |mut sums: Vec<u8>, terms: Vec<u8>| {
            self.element.add(&mut sums, &terms);
            sums
        };
        match self.kind {
            Kind::Sum => parts.into_iter().reduce(add).unwrap_or_default(),
            Kind::Send { .. } => Vec::new(),
            _ => parts.concat(),
        }
    }

    fn read(&self, machine: &mut Machine, now: &Moment) -> Result<Message> {
        let ([text, _], [bytes, _]) = (self.descriptions(), self.sizes());
        if bytes == 0 {
            return Ok((text, Vec::new()));
        }
        let contents = machine.read(self.from, bytes, now)?;
        match contents.unwritten.first() {
            Some(run) => Err(Code::LaunchFailed.fault(format!("{text} reads byte {}, which is unwritten", run.start))),
            None => Ok((text, contents.bytes)),
        }
    }
}

/// Does the calls of one group. Once a communicator is aborted, its calls write rubbish.
pub fn perform(calls: &[Call], machine: &mut Machine, now: &Moment) -> Result {
    let said = calls.iter().map(|call| call.read(machine, now)).collect::<Result<Vec<_>>>()?;
    let to_peers = calls
        .iter()
        .zip(&said)
        .flat_map(|(call, message)| call.peers().into_iter().map(move |peer| (call.communicator, peer, message)));
    let messages: Vec<_> = to_peers.collect();
    machine.counters.collectives += 1;
    machine.counters.bytes_to_peers += messages.iter().map(|(.., (_, bytes))| bytes.len() as u64).sum::<u64>();

    let hang = |text: String| Err(Code::LaunchTimeout.fault(format!("NCCL would hang: {text}")));
    let (mut heard, mut is_aborted) = (Vec::new(), false);
    for (&(own, peer, (text, _)), answer) in messages.iter().zip(Communicator::exchange(&messages)) {
        match answer {
            Ok(message) => heard.push((own, peer, message)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return hang(format!("rank {} is at {text}, and rank {peer} does not come", own.rank));
            }
            Err(_) if own.await_abort(peer) => is_aborted = true,
            Err(_) => return hang(format!("rank {peer} is gone, and rank {} does not abort", own.rank)),
        }
    }

    for (call, (text, bytes)) in calls.iter().zip(said) {
        let ([_, expected], [_, written], rank) = (call.descriptions(), call.sizes(), call.communicator.rank);
        let mut parts = vec![(rank, bytes)];
        for peer in call.peers().into_iter().filter(|_| !is_aborted) {
            let from_peer =
                || (0..heard.len()).filter(|&at| std::ptr::eq(heard[at].0, call.communicator) && heard[at].1 == peer);
            let Some(at) = from_peer().find(|&at| heard[at].2.0 == expected) else {
                let theirs: Vec<_> = from_peer().map(|at| heard[at].2.0.as_str()).collect();
                return hang(format!("rank {rank} is at {text}, and rank {peer} at {}", theirs.join(" and ")));
            };
            parts.push((peer, heard.remove(at).2.1));
        }
        parts.sort_by_key(|&(rank, _)| rank);
        let bytes =
            if is_aborted { vec![0xff; written] } else { call.result(parts.into_iter().map(|it| it.1).collect()) };
        if written > 0 {
            machine.write(call.to, &Contents { bytes, unwritten: Vec::new() }, now)?;
        }
    }
    Ok(())
}
