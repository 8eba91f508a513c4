use onrush_artifact::*;

use crate::sample::{self, allocate, dispatch};

#[test]
fn a_manifest_prints_as_text() {
    insta::assert_snapshot!(sample::manifest());
}

#[test]
fn the_verifier_names_each_fault_and_its_place() {
    fn arms(plan: &mut Plan) -> &mut Vec<Step> {
        let Step::Branch { otherwise, .. } = &mut plan.steps[5] else { unreachable!() };
        otherwise
    }
    fn body(plan: &mut Plan) -> &mut Vec<Step> {
        let Step::Loop { body, .. } = &mut plan.steps[6] else { unreachable!() };
        body
    }
    fn nest(plan: &mut Plan) {
        let condition = Condition::All(vec![]);
        for _ in 0..MAX_NESTING {
            plan.steps = vec![Step::Loop { condition: condition.clone(), body: std::mem::take(&mut plan.steps) }];
        }
    }
    type Fault = fn(&mut Plan);
    let cases: [(Fault, &str); 12] = [
        (|plan| plan.steps[2] = allocate(2), "step 3: b2 is read before it is written"),
        (|plan| plan.steps[1] = allocate(3), "step 2: b2 does not hold slot0 on every path to here"),
        (|plan| plan.steps[3] = allocate(3), "step 5: v0 is read before it is set"),
        (|plan| plan.steps[2] = dispatch(0, 1), "step 2: b1 is written, but w1 is read-only"),
        (|plan| plan.steps[2] = dispatch(9, 2), "step 2: there is no buffer b9"),
        (|plan| arms(plan).insert(0, allocate(4)), "step 5: otherwise: step 1: b2 is used while b4 holds slot0"),
        (|plan| arms(plan).clear(), "step 6: loop: step 1: b3 is read before it is written"),
        // Right in the first iteration, and wrong in the second.
        (|plan| body(plan).insert(0, dispatch(2, 3)), "loop: step 0: b2 does not hold slot0 on every path to here"),
        (|plan| plan.steps.truncate(5), "at the end: b3 is read before it is written"),
        (|plan| plan.dims[3] = DimExpr::Add(DimId(3), DimId(0)), "d3 refers to itself or a later dim"),
        (|plan| plan.guards.push(Condition::All(vec![])), "plan 0 is the last, and has guards"),
        (nest, "steps nest more than 128 deep"),
    ];
    for (fault, ending) in cases {
        let mut manifest = sample::manifest();
        fault(&mut manifest.entries[0].plans[0]);
        let message = manifest.verify().unwrap_err().to_string();
        assert!(message.starts_with("entry 'main': plan 0") && message.ends_with(ending), "{message}");
    }
}

#[test]
fn the_verifier_checks_states_against_the_ports() {
    let sound = State { input: 0, output: 0, appends: Some(0), spills: None, start: vec![StartSize::Fixed(0)] };
    let verdict = |states: &[State], change: fn(&mut Manifest)| {
        let mut manifest = Manifest { states: states.to_vec(), ..sample::manifest() };
        change(&mut manifest);
        manifest.verify().map_or_else(|error| error.to_string(), |()| "sound".into())
    };
    let like = vec![StartSize::Like { input: 0, axis: 1 }];
    type Case<'a> = (&'a [State], fn(&mut Manifest), &'a str);
    let one = [sound.clone()];
    let cases: [Case; 8] = [
        (&one, |_| {}, "sound"),
        (&[sound.clone(), sound.clone()], |_| {}, "state 1 shares a port with another"),
        (&[State { output: 1, ..sound.clone() }], |_| {}, "its ports do not exist"),
        (&[State { appends: Some(1), ..sound.clone() }], |_| {}, "it grows along an axis that it lacks"),
        (&[State { start: like, ..sound.clone() }], |_| {}, "it starts with an impossible shape"),
        (&one, |it| it.entries[0].outputs[0].dtype = DType::F32, "its ports differ in type or rank"),
        (&one, |it| it.entries[0].plans[0].buffers[0].place = Place::State(0), "state0, which does not exist"),
        (
            &[],
            |it| it.decoder = Some(Decoder { tokens: 1, positions: vec![], logits: 0, longest: 9 }),
            "lacks an input",
        ),
    ];
    for (states, change, ending) in cases {
        let message = verdict(states, change);
        assert!(message.ends_with(ending), "{message}");
    }
}

#[test]
fn only_spills_and_fetches_reach_a_state_in_a_file() {
    let [first_row, rows, first_byte, bytes] = [0, 1, 0, 2].map(DimId);
    let slab = Slab { state: BufferId(3), buffer: BufferId(2), first_row, rows, first_byte, bytes };
    let verdict = |spills: Option<u32>, steps: &[Step]| {
        let state = State { input: 0, output: 0, appends: Some(0), spills, start: vec![StartSize::Fixed(0)] };
        let mut manifest = Manifest { states: vec![state], ..sample::manifest() };
        let mut entry = Entry { name: STEP_ENTRY.into(), ..manifest.entries[0].clone() };
        (entry.plans[0].buffers[3].place, entry.plans[0].steps) = (Place::State(0), steps.to_vec());
        manifest.entries.push(entry);
        manifest.verify().map_or_else(|error| error.to_string(), |()| "sound".into())
    };
    let cases = [
        (Some(8), vec![allocate(2), Step::Fetch(slab), Step::Spill(slab)], "sound"),
        (None, vec![allocate(2), Step::Fetch(slab)], "b3 is not a state that spills"),
        (Some(8), vec![allocate(2), Step::Spill(slab)], "b2 is read before it is written"),
        (Some(8), vec![Step::Fetch(slab)], "b2 does not hold slot0 on every path to here"),
        (Some(8), vec![Step::Fetch(Slab { buffer: BufferId(1), ..slab })], "w1 is read-only"),
        (Some(8), vec![allocate(3)], "b3 lies in a file, and is used as memory"),
        (Some(8), vec![allocate(2), dispatch(0, 2)], "b0 lies in a file, and is used as memory"),
    ];
    for (spills, steps, ending) in cases {
        let message = verdict(spills, &steps);
        assert!(message.ends_with(ending), "{message}");
    }
}
