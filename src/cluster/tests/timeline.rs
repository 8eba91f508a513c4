use std::collections::BTreeMap;

use onrush_artifact::Group;

use super::assert_near;
use crate::cluster::Cluster;
use crate::cluster::course::{Course, Event, Flow, Transfer};
use crate::cluster::timeline::{Outcome, play};

/// A millisecond to get there, and another for each megabyte.
const LINK: &str = "latency = \"1ms\"\nbandwidth = \"1 GB/s\"";
const MB: u64 = 1_000_000;

/// What a rank does.
#[derive(Clone, Copy)]
enum Act {
    Work(f64),
    /// Starts a transfer, works for so many milliseconds, and finishes it.
    During(Flow, f64),
}
use Act::*;

fn send(to: u32, bytes: u64) -> Act {
    During(Flow::Messages { send: Some((to, bytes)), receive: None }, 0.0)
}

fn receive(from: u32, bytes: u64) -> Act {
    During(Flow::Messages { send: None, receive: Some((from, bytes)) }, 0.0)
}

fn course(acts: &[Act], ranks: u32) -> Course {
    let (mut course, work) = (Course::default(), |ms: f64| Event::Work { seconds: ms / 1e3 });
    for &act in acts {
        let next = course.transfers.len();
        match act {
            Work(ms) => course.events.push(work(ms)),
            During(flow, ms) => {
                course.events.extend([Event::Start(next), work(ms), Event::Finish(next)]);
                course.transfers.push(Transfer { name: "", group: Group { stride: 1, size: ranks }, flow });
            }
        }
    }
    course
}

/// Rank `r` does `acts[r]`, and the last stands in for any further ones. Ends are in milliseconds, and leave out the
/// latencies with which a call starts and ends.
fn played(cluster: &str, ranks: u32, acts: &[&[Act]]) -> Vec<Outcome> {
    let cluster = Cluster::parse("", &format!("{cluster}\n{LINK}")).unwrap();
    let stand_ins: Vec<u32> = (0..ranks).map(|rank| rank.min(acts.len() as u32 - 1)).collect();
    let outcomes = |acts: &[&[Act]]| {
        let courses: BTreeMap<_, _> = (0..).zip(acts.iter().map(|acts| course(acts, ranks))).collect();
        play(&courses, &stand_ins, &cluster.seating(ranks as usize).unwrap())
    };
    let idle = outcomes(&vec![&[][..]; acts.len()])[&0].end;
    outcomes(acts).into_values().map(|outcome| Outcome { end: (outcome.end - idle) * 1e3, ..outcome }).collect()
}

#[test]
fn an_all_reduce_waits_for_the_slowest_rank_and_then_for_the_link() {
    let sum = During(Flow::AllReduce { bytes: 3 * MB }, 0.0);
    for outcome in played("[network]", 2, &[&[Work(5.0), sum], &[Work(20.0), sum]]) {
        assert_near(outcome.end, 20.0 + 1.0 + 3.0);
        assert_eq!((outcome.sent, outcome.received), (3 * MB, 3 * MB));
    }
}

#[test]
fn few_bytes_take_the_fewest_latencies_and_many_the_least_bandwidth() {
    let among_eight = |flow| played("[network]", 8, &[&[During(flow, 0.0)]])[0].end;
    assert_near(among_eight(Flow::AllReduce { bytes: 1000 }), 3.0 * 1.001);
    assert_near(among_eight(Flow::AllReduce { bytes: 80 * MB }), 6.0 + 2.0 * 70.0);
    assert_near(among_eight(Flow::AllGather { own: MB, all: 8 * MB }), 3.0 + 7.0);
}

#[test]
fn work_hides_a_transfer_over_the_network_but_not_a_copy_in_shared_memory() {
    let acts = [During(Flow::AllReduce { bytes: 3 * MB }, 10.0)];
    assert_near(played("[network]", 2, &[&acts])[0].end, 10.0);
    assert_near(played("[node]\nranks = 2\n[local]", 2, &[&acts])[0].end, 14.0);
}

#[test]
fn a_pipeline_takes_its_fill_and_then_its_slowest_stage() {
    let first = [Work(10.0), send(1, 1000)].repeat(4);
    let second = [receive(0, 1000), Work(30.0)].repeat(4);
    let outcomes = played("[network]", 2, &[&first, &second]);
    assert_near(outcomes[0].end, 40.0);
    assert_near(outcomes[1].end, 10.0 + 1.001 + 4.0 * 30.0);
    assert_eq!((outcomes[0].sent, outcomes[1].received), (4000, 4000));
}

#[test]
fn a_large_message_waits_for_its_receiver() {
    let outcomes = played("[network]", 2, &[&[send(1, MB)], &[Work(50.0), receive(0, MB)]]);
    outcomes.iter().for_each(|outcome| assert_near(outcome.end, 52.0));
}

#[test]
fn a_stand_in_gives_the_times_of_the_ranks_that_it_stands_for() {
    let acts = |rank: u32| {
        let shift = Flow::Messages { send: Some(((rank + 1) % 6, MB)), receive: Some(((rank + 5) % 6, MB)) };
        let gather = if rank == 0 { (1..6).map(|from| receive(from, MB)).collect() } else { vec![send(0, MB)] };
        [vec![Work(7.0), During(shift, 1.0), During(shift, 5.0)], gather].concat()
    };
    let all: Vec<_> = (0..6).map(acts).collect();
    let all: Vec<_> = all.iter().map(Vec::as_slice).collect();
    for planned in [2, 6] {
        assert_near(played("[network]", 6, &all[..planned])[0].end, 7.0 + 2.0 + 5.0 + 5.0 * 2.0);
    }
}

#[test]
fn ranks_that_disagree_do_not_hang_the_model() {
    let sum = During(Flow::AllReduce { bytes: 0 }, 0.0);
    assert_near(played("[network]", 2, &[&[sum, sum, Work(3.0)], &[sum]])[0].end, 4.0);
}
