//! The proofs about streamed weights and about the peak.

use onrush_artifact::*;

use crate::sample::{self, allocate, dispatch};

const LARGE: u64 = 1 << 20;

fn load(buffer: u32, weight: u32) -> Step {
    Step::Load { buffer: BufferId(buffer), weight: WeightId(weight), when: None }
}

fn wait(buffer: u32) -> Step {
    Step::Wait { buffer: BufferId(buffer) }
}

/// Streams two large weights through b5 and b6, which share a slot, for an input of up to 1000 elements.
fn manifest() -> Manifest {
    let mut manifest = sample::manifest();
    let large = |number| WeightInfo { name: "large".into(), dtype: DType::I64, offset: number * LARGE, size: LARGE };
    manifest.weights.extend([large(1), large(2)]);
    manifest.entries[0].inputs[0].shape[0].max = 1000;
    let plan = &mut manifest.entries[0].plans[0];
    plan.buffers.extend([Buffer { dtype: DType::I64, place: Place::Staging(SlotId(0)) }; 2]);
    plan.staging_slots = 1;
    plan.steps =
        vec![load(5, 2), allocate(2), wait(5), dispatch(5, 2), load(6, 3), allocate(3), wait(6), dispatch(6, 3)];
    let (overhead, keep) =
        (Overhead { program: 500, stack: 100, ..Overhead::default() }, vec![WeightId(3), WeightId(2)]);
    manifest.budget = Some(Budget { memory: Memory::Host, bytes: 2 * LARGE, overhead, keep, left_out: vec![] });
    manifest
}

fn footprint(manifest: &Manifest) -> Footprint {
    Footprint::new(manifest, manifest.budget.as_ref().unwrap())
}

#[test]
fn a_streamed_weight_is_used_only_between_its_wait_and_the_next_load() {
    fn maybe(step: Step) -> Step {
        Step::Branch { condition: Condition::All(vec![]), then: vec![step], otherwise: vec![] }
    }
    fn repeat(body: Vec<Step>) -> Step {
        Step::Loop { condition: Condition::All(vec![]), body }
    }
    type Fault = fn(&mut Vec<Step>);
    let cases: [(Fault, &str); 11] = [
        (|steps| steps.swap(2, 3), "step 2: b5 is used before the wait for staging0"),
        (|steps| steps.swap(3, 4), "step 4: b5 is used before the wait for staging0"),
        (|steps| steps.push(dispatch(5, 3)), "step 8: b5 is used while b6 holds staging0"),
        (|steps| steps.insert(1, load(6, 3)), "step 1: b6 is loaded into a slot that another load may be filling"),
        (|steps| steps[0] = maybe(load(5, 2)), "step 2: b5 is not being loaded on every path to here"),
        (|steps| steps[2] = maybe(wait(5)), "step 3: b5 is used before the wait for staging0"),
        (|steps| steps.push(load(5, 2)), "at the end: a load has no wait"),
        (|steps| steps.push(repeat(vec![load(5, 2)])), "b5 is loaded into a slot that another load may be filling"),
        (|steps| steps.push(repeat(vec![dispatch(6, 3), load(5, 2), wait(5)])), "on every path to here"),
        (|steps| steps.push(dispatch(2, 6)), "b6 is written, but staging0 is read-only"),
        (|steps| steps[0] = load(2, 2), "b2 is loaded, but lies in slot0"),
    ];
    manifest().verify().unwrap();
    for (fault, ending) in cases {
        let mut manifest = manifest();
        fault(&mut manifest.entries[0].plans[0].steps);
        let message = manifest.verify().unwrap_err().to_string();
        assert!(message.ends_with(ending), "{message}");
    }
}

#[test]
fn the_peak_is_proved_from_the_bounds() {
    let mut manifest = manifest();
    let taken = footprint(&manifest).entries[0];
    assert_eq!((taken.program, taken.threads, taken.arena, taken.staging), (500, 100, 8192, LARGE + 8192));
    assert!(taken.inputs >= 8000 && taken.outputs >= 8000 && taken.weights < 10_000);

    manifest.budget.as_mut().unwrap().bytes = taken.peak();
    manifest.verify().unwrap();
    let faults: [fn(&mut Manifest); 4] = [
        |it| it.budget.as_mut().unwrap().bytes -= 1,
        |it| it.entries[0].inputs[0].shape[0].max += 1,
        |it| it.entries[0].plans[0].buffers[1].place = Place::Weight(WeightId(2)),
        // A size that comes from data, and has no range.
        |it| {
            let read = Step::Read { variable: VariableId(0), from: BufferId(2) };
            it.entries[0].plans[0].steps.extend([read, Step::Allocate { buffer: BufferId(4), bytes: DimId(4) }]);
        },
    ];
    for fault in faults {
        let mut manifest = manifest.clone();
        fault(&mut manifest);
        let message = manifest.verify().unwrap_err().to_string();
        assert!(message.starts_with("entry 'main' may take"), "{message}");
    }
}

#[test]
fn spare_room_goes_to_threads_and_then_to_weights() {
    let manifest = manifest();
    let footprint = footprint(&manifest);
    let cases = [
        (0, 64, 1, [false, false]),
        (250, 64, 3, [false, false]),
        (2000, 64, 11, [false, false]),
        (LARGE / 2, 2, 2, [false, false]),
        // With both weights resident, the room of the staging slot is free as well.
        (LARGE, 2, 2, [true, true]),
    ];
    for (spare, cores, threads, resident) in cases {
        let allotment = footprint.allot(&manifest, footprint.peak() + spare, cores);
        assert_eq!((allotment.threads, &allotment.is_resident[2..]), (threads, &resident[..]), "{spare}");
        assert!(allotment.entries[0].peak() <= footprint.peak() + spare);
    }
}
