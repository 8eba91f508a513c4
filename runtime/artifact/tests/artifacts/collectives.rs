use onrush_artifact::*;

use crate::sample::{self, allocate, dispatch};

const PAIR: Group = Group { stride: 1, size: 2 };
const START: Step = Step::Start(CollectiveId(0));
const FINISH: Step = Step::Finish(CollectiveId(0));

fn message(buffer: u32) -> Option<Message> {
    Some(Message { peer: 1, buffer: BufferId(buffer), bytes: DimId(3) })
}

/// The sample, with these steps after two that write b2, and two that write its output b3. b4 shares b2's slot.
fn manifest(exchange: Exchange, steps: &[Step]) -> Manifest {
    let mut manifest = sample::manifest();
    let plan = &mut manifest.entries[0].plans[0];
    plan.collectives = vec![Collective { group: PAIR, exchange, node: "ring".into() }];
    plan.steps = [&[allocate(2), dispatch(0, 2), allocate(3), dispatch(0, 3)], steps].concat();
    manifest
}

fn verdict(exchange: Exchange, steps: &[Step]) -> String {
    manifest(exchange, steps).verify().map_or_else(|error| error.to_string(), |()| "sound".into())
}

#[test]
fn a_collective_has_its_buffers_to_itself_from_its_start_to_its_finish() {
    let send = || Exchange::Messages { send: message(2), receive: None };
    let sum = || Exchange::AllReduce { buffer: BufferId(2), bytes: DimId(3) };
    let repeat = |body| Step::Loop { condition: Condition::All(vec![]), body };
    let perhaps = |then| Step::Branch { condition: Condition::All(vec![]), then, otherwise: vec![] };
    let cases = [
        (send(), vec![START, dispatch(2, 3), FINISH, allocate(4)], "sound"),
        (sum(), vec![START, repeat(vec![dispatch(0, 3)]), FINISH, dispatch(2, 3)], "sound"),
        (sum(), vec![repeat(vec![START, FINISH])], "sound"),
        (sum(), vec![START, dispatch(2, 3), FINISH], "b2 is used while c0 may be in flight in slot0"),
        (send(), vec![START, dispatch(0, 2), FINISH], "b2 is used while c0 may be in flight in slot0"),
        (send(), vec![START, repeat(vec![allocate(4)]), FINISH], "b4 is used while c0 may be in flight in slot0"),
        (send(), vec![allocate(2), START, FINISH], "b2 is read before it is written"),
        (send(), vec![START], "a collective has no finish"),
        (send(), vec![START, perhaps(vec![FINISH])], "a collective has no finish"),
        (send(), vec![perhaps(vec![START]), FINISH], "c0 is not in flight on every path to here"),
        (send(), vec![START, repeat(vec![FINISH])], "c0 is not in flight on every path to here"),
        (send(), vec![repeat(vec![START]), FINISH], "c0 is started again before its finish"),
        (send(), vec![Step::Start(CollectiveId(1))], "there is no collective c1"),
    ];
    for (exchange, steps, ending) in cases {
        let message = verdict(exchange, &steps);
        assert!(message.ends_with(ending), "{message}, where {ending} is expected");
    }
}

#[test]
fn a_collective_must_fit_its_group_and_its_buffers() {
    let far = message(2).map(|message| Message { peer: 2, ..message });
    let cases = [
        (Exchange::Messages { send: far, receive: None }, "it has no peer in its group"),
        (Exchange::Messages { send: None, receive: message(0) }, "b0 is written, but in0 is read-only"),
        (Exchange::Messages { send: message(2), receive: message(4) }, "it receives over what it sends"),
        (
            Exchange::AllGather { from: BufferId(2), to: BufferId(3), bytes: vec![] },
            "does not give one size per member",
        ),
    ];
    for (exchange, ending) in cases {
        let message = verdict(exchange, &[START, FINISH]);
        assert!(message.ends_with(ending), "{message}");
    }
}

#[test]
fn a_collective_prints_at_its_start() {
    let text = manifest(Exchange::Messages { send: message(2), receive: message(3) }, &[START, FINISH]).to_string();
    assert!(text.contains("start c0: b3 = shift(b2) to 1 from 1 among 2 ranks, d3, d3 bytes  // ring\n"), "{text}");
}
