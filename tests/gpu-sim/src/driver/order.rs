//! Vector clocks, and the accesses that they leave unordered.

use std::ops::Range;

use crate::error::{Code, Result};

/// For each stream, how many of its operations are known to be complete.
#[derive(Clone, Default)]
pub struct Clock(Vec<u64>);

impl Clock {
    pub fn get(&self, stream: usize) -> u64 {
        self.0.get(stream).copied().unwrap_or(0)
    }

    pub fn tick(&mut self, stream: usize) {
        self.0.resize(self.0.len().max(stream + 1), 0);
        self.0[stream] += 1;
    }

    pub fn join(&mut self, other: &Clock) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).max(*other));
    }

    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }
}

/// An operation's place among all others.
pub struct Moment<'a> {
    pub stream: usize,
    pub clock: &'a Clock,
    pub what: &'a str,
}

struct Access {
    tick: u64,
    writes: bool,
    ranges: Vec<Range<usize>>,
    what: String,
}

/// The accesses to an allocation that later work may still race with.
#[derive(Default)]
pub struct History {
    /// By stream, oldest first.
    accesses: Vec<(usize, Vec<Access>)>,
    /// How many operations have written to it.
    pub writes: u64,
}

impl History {
    /// `ranges` are sorted and disjoint.
    pub fn record(&mut self, now: &Moment, writes: bool, ranges: Vec<Range<usize>>) -> Result {
        if ranges.is_empty() {
            return Ok(());
        }
        for (stream, accesses) in &self.accesses {
            let unordered = accesses.iter().rev().take_while(|access| access.tick > now.clock.get(*stream));
            for other in unordered.filter(|other| writes || other.writes) {
                if let Some(offset) = overlap(&ranges, &other.ranges) {
                    let [verb, theirs] = [writes, other.writes].map(|writes| if writes { "writes" } else { "reads" });
                    return Err(Code::LaunchFailed.fault(format!(
                        "a buffer is used across streams without an event: {} in stream {} {verb} offset {offset} of \
                         an allocation, which {} in stream {stream} {theirs}",
                        now.what, now.stream, other.what
                    )));
                }
            }
        }
        self.writes += u64::from(writes);
        let access = Access { tick: now.clock.get(now.stream), writes, ranges, what: now.what.into() };
        match self.accesses.iter_mut().find(|(stream, _)| *stream == now.stream) {
            Some((_, accesses)) => accesses.push(access),
            None => self.accesses.push((now.stream, vec![access])),
        }
        Ok(())
    }

    /// Drops what all future work is ordered after.
    pub fn forget(&mut self, complete: &Clock) {
        for (stream, accesses) in &mut self.accesses {
            accesses.retain(|access| access.tick > complete.get(*stream));
        }
    }
}

fn overlap(ours: &[Range<usize>], theirs: &[Range<usize>]) -> Option<usize> {
    ours.iter().find_map(|own| {
        let next = theirs.get(theirs.partition_point(|other| other.end <= own.start))?;
        (next.start < own.end).then_some(next.start.max(own.start))
    })
}
