//! Plays the courses of all ranks together, which is where waiting comes from: for a slower peer, for a pipeline to
//! fill, or for a link.
//!
//! A rank that has no course of its own is taken to keep step with the one that stands in for it.

use std::collections::{BTreeMap, BTreeSet};

use onrush_artifact::Group;

use super::course::{Course, Event, Flow, Transfer};
use super::nodes::{Link, Seating};

/// A sender does not wait for its receiver with a message of up to this size.
const EAGER_BYTES: u64 = 4096;

/// One rank's part in a call.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Outcome {
    /// Seconds from the start of the call.
    pub end: f64,
    pub sent: u64,
    pub received: u64,
}

/// `stand_ins` has for each rank a key of `courses`.
pub(super) fn play(courses: &BTreeMap<u32, Course>, stand_ins: &[u32], seating: &Seating) -> BTreeMap<u32, Outcome> {
    let mut timeline = Timeline { stand_ins, seating, starts: BTreeMap::new(), teams: BTreeMap::new() };
    let shared_bytes = courses.values().skip(1).map(|course| course.input_bytes).max().unwrap_or(0);
    let mut players: Vec<_> = courses.iter().map(|(&rank, course)| timeline.call(rank, course, shared_bytes)).collect();
    while let Some(first) = players.iter().position(|player| !player.events.is_empty()) {
        let steps: usize = players.iter_mut().map(|player| timeline.advance(player)).sum();
        if steps == 0 {
            // Ranks that guess differently at data can wait for each other for ever.
            players[first].events = &players[first].events[1..];
        }
    }
    players.into_iter().map(|player| (player.rank, player.outcome)).collect()
}

/// Within a group, transfers of one lane pair up in the order in which they start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    All,
    /// A peer of a shift shifts too. In a ring, a stand-in does so with neighbours of its own.
    Shift,
    To(u32),
    From(u32),
}

impl Flow {
    fn lane(self) -> Lane {
        match self {
            Self::Messages { send: Some((peer, _)), receive: None } => Lane::To(peer),
            Self::Messages { send: None, receive: Some((peer, _)) } => Lane::From(peer),
            Self::Messages { .. } => Lane::Shift,
            Self::AllReduce { .. } | Self::AllGather { .. } => Lane::All,
        }
    }
}

struct Player<'a> {
    rank: u32,
    /// Those that are yet to come.
    events: &'a [Event],
    transfers: &'a [Transfer],
    /// For each transfer that has started: when, and how many came before it in its lane.
    started: Vec<(f64, usize)>,
    /// When its network link has carried all that it has been given.
    link_is_free: f64,
    /// `end` is its clock.
    outcome: Outcome,
}

/// A group, as one of its members sees it.
#[derive(Clone)]
struct Team {
    /// The ranks that play its members.
    players: BTreeSet<u32>,
    /// The worst that a ring through them has.
    link: Link,
    is_local: bool,
}

/// What a transfer takes.
struct Demand {
    /// When the parties that it needs have started it.
    ready: f64,
    link: Link,
    is_local: bool,
    latencies: f64,
    /// Those that cross the link one after another.
    bytes: f64,
}

struct Timeline<'a> {
    stand_ins: &'a [u32],
    seating: &'a Seating<'a>,
    starts: BTreeMap<(u32, Group, Lane), Vec<f64>>,
    /// By first member.
    teams: BTreeMap<(u32, Group), Team>,
}

impl Timeline<'_> {
    /// Rank 0 announces a call and broadcasts the inputs that others read: down a tree, or in pieces that they then
    /// exchange. The barrier that ends a call is counted here too.
    fn call<'a>(&mut self, rank: u32, course: &'a Course, shared_bytes: u64) -> Player<'a> {
        let (ranks, mut outcome) = (self.stand_ins.len() as u32, Outcome::default());
        let (link, rounds) = (self.team(0, Group { stride: 1, size: ranks }).link, rounds(ranks));
        outcome.end = 3.0 * rounds * link.seconds + rounds.min(2.0) * shared_bytes as f64 / link.bytes_per_s;
        if rank == 0 {
            outcome.sent = shared_bytes;
        } else {
            outcome.received = course.input_bytes;
        }
        Player {
            rank,
            events: &course.events,
            transfers: &course.transfers,
            started: vec![],
            link_is_free: 0.0,
            outcome,
        }
    }

    /// Goes on until the player needs a peer that is not there yet. Returns how many events that took.
    fn advance(&mut self, player: &mut Player) -> usize {
        let before = player.events.len();
        while let [event, rest @ ..] = player.events {
            match *event {
                Event::Work { seconds } => player.outcome.end += seconds,
                Event::Start(transfer) => self.start(player, player.transfers[transfer]),
                Event::Finish(transfer) if self.finish(player, transfer).is_none() => break,
                Event::Finish(_) => {}
            }
            player.events = rest;
        }
        before - player.events.len()
    }

    fn start(&mut self, player: &mut Player, Transfer { group, flow, .. }: Transfer) {
        let (now, size) = (player.outcome.end, u64::from(group.size));
        let starts = self.starts.entry((player.rank, group, flow.lane())).or_default();
        player.started.push((now, starts.len()));
        starts.push(now);
        let [sent, received] = match flow {
            Flow::AllReduce { bytes } => [bytes.saturating_mul(2 * (size - 1)) / size; 2],
            Flow::AllGather { own, all } => [own.saturating_mul(size - 1), all - own],
            Flow::Messages { send, receive } => [send, receive].map(|message| message.map_or(0, |(_, bytes)| bytes)),
        };
        player.outcome.sent = player.outcome.sent.saturating_add(sent);
        player.outcome.received = player.outcome.received.saturating_add(received);
    }

    fn finish(&mut self, player: &mut Player, transfer: usize) -> Option<()> {
        let (Transfer { group, flow, .. }, (started, turn)) = (player.transfers[transfer], player.started[transfer]);
        let (size, rounds) = (f64::from(group.size), rounds(group.size));
        let demand = match flow {
            Flow::AllReduce { bytes } => {
                // Few bytes double their way through the group. Many are scattered, summed and gathered.
                let demand = self.of_all(player.rank, group, turn)?;
                let doubling = Demand { latencies: rounds, bytes: rounds * bytes as f64, ..demand };
                let halving =
                    Demand { latencies: 2.0 * rounds, bytes: 2.0 * (1.0 - 1.0 / size) * bytes as f64, ..demand };
                if doubling.seconds() < halving.seconds() { doubling } else { halving }
            }
            Flow::AllGather { own, all } => {
                Demand { latencies: rounds, bytes: own.max(all - own) as f64, ..self.of_all(player.rank, group, turn)? }
            }
            Flow::Messages { send, receive } => {
                let own = group.index(player.rank);
                let lane = match flow.lane() {
                    Lane::To(_) => Lane::From(own),
                    Lane::From(_) => Lane::To(own),
                    lane => lane,
                };
                let awaited = send.filter(|&(_, bytes)| bytes > EAGER_BYTES).into_iter().chain(receive);
                let demands = awaited.map(|(peer, bytes)| {
                    let demand = self.of_peer(player.rank, group, peer, lane, turn)?;
                    let ready = if bytes > EAGER_BYTES { demand.ready.max(started) } else { demand.ready };
                    Some(Demand { ready, bytes: bytes as f64, ..demand })
                });
                let (demands, end) = (demands.collect::<Option<Vec<_>>>()?, |it: &Demand| it.ready + it.seconds());
                let Some(later) = demands.into_iter().max_by(|a, b| end(a).total_cmp(&end(b))) else { return Some(()) };
                later
            }
        };
        // A network moves bytes while ranks compute, one transfer after another. In shared memory the ranks move them.
        let (ready, clock) = (demand.ready, player.outcome.end);
        let is_copied_here = demand.is_local && !matches!(flow, Flow::Messages { receive: None, .. });
        let begin = ready.max(if is_copied_here { clock } else { player.link_is_free });
        if !demand.is_local {
            player.link_is_free = begin + demand.bytes / demand.link.bytes_per_s;
        }
        player.outcome.end = clock.max(begin + demand.seconds());
        Some(())
    }

    fn of_all(&mut self, rank: u32, group: Group, turn: usize) -> Option<Demand> {
        let Team { players, link, is_local } = self.team(rank, group);
        let mut starts = players.iter().map(|&player| self.starts.get(&(player, group, Lane::All))?.get(turn));
        let ready = starts.try_fold(0.0, |latest: f64, start| Some(latest.max(*start?)))?;
        Some(Demand { ready, link, is_local, latencies: 0.0, bytes: 0.0 })
    }

    /// `lane` is the peer's side of the message.
    fn of_peer(&self, rank: u32, group: Group, index: u32, lane: Lane, turn: usize) -> Option<Demand> {
        let peer = group.member(rank, index);
        let ready = *self.starts.get(&(self.stand_ins[peer as usize], group, lane))?.get(turn)?;
        let (link, is_local) = (self.seating.link(rank, peer, group.stride), self.seating.share_a_node(rank, peer));
        Some(Demand { ready, link, is_local, latencies: 1.0, bytes: 0.0 })
    }

    fn team(&mut self, rank: u32, group: Group) -> Team {
        let (seating, first) = (self.seating, group.member(rank, 0));
        let team = self.teams.entry((first, group)).or_insert_with(|| {
            let ring = group.members(rank).zip(group.members(rank).skip(1).chain([first]));
            let worse = |a: Link, b: Link| Link {
                seconds: a.seconds.max(b.seconds),
                bytes_per_s: a.bytes_per_s.min(b.bytes_per_s),
            };
            Team {
                players: group.members(rank).map(|member| self.stand_ins[member as usize]).collect(),
                link: ring.map(|(a, b)| seating.link(a, b, group.stride)).reduce(worse).expect("a group has a member"),
                is_local: group.members(rank).all(|member| seating.share_a_node(first, member)),
            }
        });
        team.clone()
    }
}

impl Demand {
    fn seconds(&self) -> f64 {
        self.latencies * self.link.seconds + self.bytes / self.link.bytes_per_s
    }
}

/// The depth of a binary tree over so many ranks.
fn rounds(ranks: u32) -> f64 {
    f64::from(ranks.next_power_of_two().ilog2())
}
