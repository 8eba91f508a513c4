//! A transport between threads, as strict as any real one may be.
//!
//! A start blocks until the peers have reached theirs, as it does on a GPU's stream, and they must be the same kind of
//! transfer. What is received into holds rubbish until the finish, and what is sent must not change until then.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex};

use onrush::runtime::ranks::{Group, Ticket, Transfer, Transport};
use onrush::runtime::{DType, Error};

/// What the ranks of one job share.
#[derive(Default)]
pub struct Network {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// By sender and receiver.
    queues: HashMap<(u32, u32), VecDeque<Message>>,
    /// The ranks that have found nothing to do since the queues last changed.
    stuck: Vec<u32>,
    failure: Option<String>,
    log: Vec<Sent>,
}

/// The kind of transfer, and its data.
type Message = (&'static str, Vec<u8>);

/// A transfer that a rank has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent {
    pub rank: u32,
    /// `all_reduce`, `all_gather`, `send`, `receive`, `shift`, `broadcast` or `barrier`.
    pub kind: &'static str,
    /// Of the rank's own data.
    pub bytes: usize,
}

impl Network {
    /// The first error of any rank.
    pub fn failure(&self) -> Option<String> {
        self.state.lock().unwrap().failure.clone()
    }

    pub fn take_log(&self) -> Vec<Sent> {
        std::mem::take(&mut self.state.lock().unwrap().log)
    }

    pub fn fail(&self, cause: String) {
        self.state.lock().unwrap().failure.get_or_insert(cause);
        self.changed.notify_all();
    }
}

pub struct Mock {
    network: Arc<Network>,
    rank: u32,
    ranks: u32,
    flights: HashMap<Ticket, Flight>,
    tickets: Ticket,
}

/// Each buffer, with what it holds or is to hold.
struct Flight {
    source: Option<(*const [u8], Vec<u8>)>,
    destination: Option<(*mut [u8], Vec<u8>)>,
}

// SAFETY: the pointers are used only within the call that gave them, on its thread.
unsafe impl Send for Mock {}

impl Mock {
    pub fn new(network: &Arc<Network>, rank: u32, ranks: u32) -> Mock {
        Mock { network: network.clone(), rank, ranks, flights: HashMap::new(), tickets: 0 }
    }

    /// Makes a change to the queues, once `change` finds that it can.
    fn when<T>(&self, mut change: impl FnMut(&mut State) -> Option<T>) -> Result<T, Error> {
        let mut state = self.network.state.lock().unwrap();
        loop {
            if let Some(result) = change(&mut state) {
                state.stuck.clear();
                self.network.changed.notify_all();
                return Ok(result);
            }
            if !state.stuck.contains(&self.rank) {
                state.stuck.push(self.rank);
            }
            if state.stuck.len() == self.ranks as usize && state.failure.is_none() {
                let last = |rank| state.log.iter().rfind(|sent| sent.rank == rank).map(|sent| sent.kind);
                state.failure = Some(format!("deadlock in {:?}", (0..self.ranks).map(last).collect::<Vec<_>>()));
                self.network.changed.notify_all();
            }
            if let Some(failure) = &state.failure {
                return Err(Error::Input(failure.clone()));
            }
            state = self.network.changed.wait(state).unwrap();
        }
    }

    /// Hands `data` to some ranks and takes a message from each of some others.
    fn meet(&self, kind: &'static str, data: &[u8], to: &[u32], from: &[u32]) -> Result<Vec<Vec<u8>>, Error> {
        for &peer in to {
            self.when(|state| {
                state.queues.entry((self.rank, peer)).or_default().push_back((kind, data.to_vec()));
                Some(())
            })?;
        }
        let take = |&peer: &u32| match self.when(|state| state.queues.get_mut(&(peer, self.rank))?.pop_front())? {
            (other, data) if other == kind => Ok(data),
            (other, _) => Err(Error::Input(format!("rank {}'s {kind} meets rank {peer}'s {other}", self.rank))),
        };
        let taken = from.iter().map(take).collect::<Result<_, _>>()?;
        self.when(|state| to.iter().all(|&peer| state.queues[&(self.rank, peer)].is_empty()).then_some(()))?;
        Ok(taken)
    }
}

impl Transport for Mock {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn ranks(&self) -> u32 {
        self.ranks
    }

    unsafe fn start(&mut self, group: Group, transfer: Transfer) -> Result<Ticket, Error> {
        let all: Vec<u32> = group.members(self.rank).collect();
        let (kind, source, destination, to, from) = match transfer {
            Transfer::AllReduce { data, .. } => ("all_reduce", Some(data.cast_const()), Some(data), all.clone(), all),
            Transfer::AllGather { from, to, .. } => ("all_gather", Some(from), Some(to), all.clone(), all),
            Transfer::Barrier => ("barrier", None, None, all.clone(), all),
            Transfer::Broadcast { data } if self.rank == all[0] => {
                ("broadcast", Some(data.cast_const()), None, all[1..].to_vec(), vec![])
            }
            Transfer::Broadcast { data } => ("broadcast", None, Some(data), vec![], vec![all[0]]),
            Transfer::Messages { send, receive } => {
                let ((to, source), (from, destination)) = (send.unzip(), receive.unzip());
                let peers = |peer: Option<u32>| peer.iter().map(|&index| all[index as usize]).collect();
                let kind = if to.is_none() { "receive" } else { from.map_or("send", |_| "shift") };
                (kind, source, destination, peers(to), peers(from))
            }
        };
        // SAFETY: the caller lends this memory.
        let sent = source.map_or(vec![], |source| unsafe { &*source }.to_vec());
        self.network.state.lock().unwrap().log.push(Sent { rank: self.rank, kind, bytes: sent.len() });
        let tag = if let Transfer::Messages { .. } = transfer { "message" } else { kind };
        let parts = self.meet(tag, &sent, &to, &from)?;

        let sizes: Vec<usize> = parts.iter().map(Vec::len).collect();
        let (expected, result) = match transfer {
            Transfer::AllReduce { data, dtype } => (vec![data.len(); parts.len()], sum(parts, dtype)),
            Transfer::AllGather { sizes, .. } => (sizes, parts.concat()),
            _ => (vec![destination.map_or(0, <*mut [u8]>::len); parts.len()], parts.concat()),
        };
        if sizes != expected {
            return Err(Error::Input(format!("rank {}'s {kind} gets {sizes:?} bytes, not {expected:?}", self.rank)));
        }
        // SAFETY: as above.
        destination.into_iter().for_each(|destination| unsafe { &mut *destination }.fill(0xff));
        let source = source.filter(|_| kind != "all_reduce").map(|source| (source, sent));
        self.tickets += 1;
        self.flights.insert(self.tickets, Flight { source, destination: destination.map(|to| (to, result)) });
        Ok(self.tickets)
    }

    fn progress(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn finish(&mut self, ticket: Ticket) -> Result<(), Error> {
        let Flight { source, destination } = self.flights.remove(&ticket).expect("it is in flight");
        // SAFETY: the memory is lent until this returns.
        unsafe {
            destination.into_iter().for_each(|(to, result)| (*to).copy_from_slice(&result));
            match source.is_none_or(|(from, sent)| *from == sent[..]) {
                true => Ok(()),
                false => Err(Error::Input(format!("rank {} changed a buffer that was in flight", self.rank))),
            }
        }
    }

    fn abandon(&mut self, cause: &Error) {
        self.network.fail(cause.to_string());
    }
}

fn sum(parts: Vec<Vec<u8>>, dtype: DType) -> Vec<u8> {
    macro_rules! add {
        ($a:ident, $b:ident, $type:ty, $add:expr) => {{
            let [a, b] = [$a, $b].map(|bytes| <$type>::from_le_bytes(bytes.try_into().unwrap()));
            $add(a, b).to_le_bytes().to_vec()
        }};
    }
    let add = |(a, b): (&[u8], &[u8])| match dtype {
        DType::I32 => add!(a, b, i32, i32::wrapping_add),
        DType::I64 => add!(a, b, i64, i64::wrapping_add),
        DType::F32 => add!(a, b, f32, std::ops::Add::add),
        _ => add!(a, b, f64, std::ops::Add::add),
    };
    let size = dtype.size();
    parts.into_iter().reduce(|a, b| a.chunks(size).zip(b.chunks(size)).flat_map(add).collect()).unwrap()
}
