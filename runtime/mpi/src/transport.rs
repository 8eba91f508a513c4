//! The runtime's transfers, as MPI's nonblocking calls.
//!
//! Messages are posted at once. Collectives wait in one queue and go stage by stage, so every rank makes MPI's calls in
//! the same order, however its kernels fall between them.
//!
//! Errors of MPI itself end the job, as they do by default, so no call's status is looked at.

use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;
use std::time::{Duration, Instant};

use mpi::ffi::{self, MPI_Request};
use mpi::raw::AsRaw;
use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::Communicator;
use onrush_runtime::ranks::{Group, Ticket, Transfer, Transport};
use onrush_runtime::{DType, Error};

use crate::collective::{Collective, datatype, has_ended};
use crate::{failure, stages};

/// The tag of the plans' messages.
const DATA: c_int = 0;

/// How often rank 0 asks whether another has failed.
const LISTEN: Duration = Duration::from_millis(10);

/// A rank that waits spins at first, then lets others have its core, and at last sleeps between bursts of polling. Naps
/// grow with the wait, so they add a few percent to it.
const SPIN: Duration = Duration::from_micros(20);
const YIELD: Duration = Duration::from_millis(2);
const BURST: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_micros(500);

pub struct Mpi {
    rank: u32,
    ranks: u32,
    communicators: HashMap<Group, SimpleCommunicator>,
    messages: Vec<(Ticket, MPI_Request)>,
    /// Only the first is under way.
    collectives: VecDeque<(Ticket, Group, Collective)>,
    /// For sums. It is aligned for any element.
    scratch: Vec<u64>,
    tickets: Ticket,
    listened: Instant,
}

// SAFETY: the program makes and uses it on its main thread alone.
unsafe impl Send for Mpi {}

impl Mpi {
    pub fn new(rank: u32, ranks: u32) -> Self {
        let communicators = [(Group { stride: 1, size: ranks }, SimpleCommunicator::world())].into();
        let (messages, collectives, scratch) = Default::default();
        Self { rank, ranks, communicators, messages, collectives, scratch, tickets: 0, listened: Instant::now() }
    }

    /// Does all that can be done without waiting, and tells whether anything has ended.
    fn poll(&mut self) -> bool {
        if self.rank == 0 && self.listened.elapsed() > LISTEN {
            self.listened = Instant::now();
            failure::listen();
        }
        let mut has_moved = self.messages.extract_if(.., |(_, request)| has_ended(request)).count() > 0;
        while let Some((_, group, collective)) = self.collectives.front_mut() {
            // SAFETY: the caller of `start` has lent the data, and only the first collective uses the scratch.
            has_moved |= unsafe { collective.advance(&self.communicators[group], &mut self.scratch) };
            if !collective.is_done() {
                break;
            }
            self.collectives.pop_front();
        }
        has_moved
    }

    fn is_in_flight(&self, ticket: Ticket) -> bool {
        self.messages.iter().any(|(other, _)| *other == ticket) || self.collectives.iter().any(|it| it.0 == ticket)
    }

    /// # Safety
    /// The data is lent until the message ends.
    unsafe fn post(&mut self, data: *mut [u8], peer: u32, sends: bool) {
        let (world, byte, peer) = (SimpleCommunicator::world().as_raw(), datatype(DType::U8), peer as c_int);
        for piece in stages::pieces(0..data.len(), stages::MOST) {
            // SAFETY: the piece lies in the data, and its length can be counted.
            unsafe {
                let (start, count) = (data.cast::<u8>().add(piece.start).cast(), piece.len() as c_int);
                let mut request = ffi::RSMPI_REQUEST_NULL;
                match sends {
                    true => ffi::MPI_Isend(start, count, byte, peer, DATA, world, &mut request),
                    false => ffi::MPI_Irecv(start, count, byte, peer, DATA, world, &mut request),
                };
                self.messages.push((self.tickets, request));
            }
        }
    }
}

impl Transport for Mpi {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn ranks(&self) -> u32 {
        self.ranks
    }

    fn open(&mut self, group: Group) {
        // The members keep the order of their ranks.
        let first = Color::with_value(group.member(self.rank, 0) as c_int);
        let split = || SimpleCommunicator::world().split_by_color(first).expect("every rank has a colour");
        self.communicators.entry(group).or_insert_with(split);
    }

    unsafe fn start(&mut self, group: Group, transfer: Transfer) -> Result<Ticket, Error> {
        self.tickets += 1;
        let (ticket, rank) = (self.tickets, self.rank);
        let mut enqueue = |collective| self.collectives.push_back((ticket, group, collective));
        match transfer {
            Transfer::Barrier => enqueue(Collective::barrier()),
            Transfer::Broadcast { data } => enqueue(Collective::broadcast(data)),
            Transfer::AllReduce { data, dtype } => enqueue(Collective::all_reduce(data, dtype, group.size as usize)),
            Transfer::AllGather { from, to, sizes } => enqueue(Collective::all_gather(from, to, &sizes)),
            // SAFETY: the caller lends the data.
            Transfer::Messages { send, receive } => unsafe {
                receive.into_iter().for_each(|(peer, data)| self.post(data, group.member(rank, peer), false));
                send.into_iter().for_each(|(peer, data)| self.post(data.cast_mut(), group.member(rank, peer), true));
            },
        }
        self.poll();
        Ok(ticket)
    }

    fn progress(&mut self) -> Result<(), Error> {
        // One round often only takes note of what has arrived, which lets the next act on it.
        while self.poll() || self.poll() {}
        Ok(())
    }

    fn finish(&mut self, ticket: Ticket) -> Result<(), Error> {
        let (mut since, mut woken) = (Instant::now(), Instant::now());
        while self.is_in_flight(ticket) {
            if self.poll() {
                since = Instant::now();
            }
            let waited = since.elapsed();
            if waited > YIELD && woken.elapsed() > BURST {
                std::thread::sleep(LONGEST_NAP.min(waited / 32));
                woken = Instant::now();
            } else if waited > SPIN {
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    fn abandon(&mut self, cause: &Error) {
        failure::end_job(cause.into())
    }
}
