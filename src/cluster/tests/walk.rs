use onrush_artifact::*;

use super::assert_near;
use crate::cluster::Rates;
use crate::cluster::course::{Course, Memory};
use crate::cluster::part::Part;
use crate::cluster::roofline::{Family, Processor, Work};
use crate::cluster::walk::GUESSED_ROUNDS;
use crate::cluster::workload::Workload;

const RATES: Rates = Rates { gflops: 100.0, gb_per_s: 10.0 };
const WEIGHT: u64 = 88_000_000;

fn seconds(features: &[&str], work: Work) -> f64 {
    Processor::cpu(features).seconds(RATES, work)
}

fn product(flops: f64, cached_bytes: u64, memory_bytes: u64) -> Work {
    Work { family: Family::Product, flops, is_of_bytes: false, cached_bytes, memory_bytes }
}

#[test]
fn a_dispatch_takes_its_arithmetic_or_its_reading_and_more_where_they_meet() {
    let call = seconds(&[], product(0.0, 0, 0));
    assert_near(call, 0.2e-6);
    assert_near(seconds(&[], product(94e9, 0, 0)) - call, 1.0);
    assert_near(seconds(&[], product(0.0, 0, 8_800_000_000)) - call, 1.0);
    assert_near(seconds(&[], product(0.0, 30_000_000_000, 0)) - call, 1.0);
    assert!((1.5..1.7).contains(&seconds(&[], product(94e9, 0, 8_800_000_000))));
    let of_bytes = Work { is_of_bytes: true, ..product(94e9, 0, 0) };
    assert_near(seconds(&["avx2"], of_bytes), 1.0 / 1.5);
    assert_near(seconds(&["avx512vnni"], of_bytes), 1.0 / 3.5);
}

/// A loop of `length` rounds, for an input `x: bool[batch, length]`, over a product with a weight. With `by_data`, a flag that the product
/// computes decides whether it goes on.
fn looping(by_data: bool) -> Part {
    use DimExpr::*;
    let (length, round, flag) = (Axis { input: 0, axis: 1 }, Variable(VariableId(0)), Variable(VariableId(1)));
    let [one, flops, bytes, result] = [1, 940_000_000, WEIGHT as i64 + 1000, 1000].map(Constant);
    let dims = vec![length, round, flag, one, flops, bytes, result, Add(DimId(1), DimId(3))];
    let [length, _, flag, one, flops, bytes, result, next] = std::array::from_fn(|id| DimId(id as u32));
    let places = [Place::Weight(WeightId(0)), Place::Slot(SlotId(0)), Place::Input(0)];
    let (reads, writes, kernel) = (vec![BufferId(0)], vec![BufferId(1)], KernelId(0));
    let dispatch =
        Dispatch { kernel, reads, writes, arguments: vec![], tiles: one, scratch: result, flops, bytes, nodes: vec![] };
    let mut body = vec![Step::Allocate { buffer: BufferId(1), bytes: result }, Step::Dispatch(dispatch)];
    body.extend(by_data.then_some(Step::Read { variable: VariableId(1), from: BufferId(1) }));
    body.push(Step::Assign(vec![(VariableId(0), next)]));
    let plan = Plan {
        dims,
        variables: 2,
        buffers: places.map(|place| Buffer { dtype: DType::Bool, place }).into(),
        steps: vec![Step::Loop {
            condition: Condition::All(vec![Condition::AtMost(next, length), Condition::AtMost(flag, one)]),
            body,
        }],
        ..Plan::default()
    };
    let shape = ["batch", "length"].map(|name| Extent::new(Some(name.into()), 1, 100)).into();
    let inputs = vec![Port::new("x", DType::Bool, shape, None)];
    let manifest = Manifest {
        entries: vec![Entry { name: MAIN_ENTRY.into(), inputs, outputs: vec![], plans: vec![plan] }],
        weights: vec![WeightInfo { name: "w".into(), dtype: DType::F32, offset: 0, size: WEIGHT }],
        ..Manifest::default()
    };
    Part { manifest, families: vec![Family::Product], processor: Processor::cpu(&[""]), room: None, expert_share: 1.0 }
}

fn course(part: &Part, given: &[(String, i64)]) -> Course {
    part.course(&Workload::new(&part.manifest, given, 1).unwrap(), RATES)
}

#[test]
fn a_loop_runs_as_often_as_the_sizes_say_or_else_as_is_guessed() {
    let round = seconds(&[], product(940e6, 1000, WEIGHT));
    let counted = course(&looping(false), &[("length".into(), 7)]);
    assert_near(counted.seconds(), 7.0 * round);
    assert_eq!(counted.memory, Memory { weights: WEIGHT, activations: 7 + 1000 + 1000, state: 0 });
    let guessed = course(&looping(true), &[]);
    assert_near(guessed.seconds(), GUESSED_ROUNDS as f64 * round);
    assert!(guessed.has_guesses && !counted.has_guesses);
}

#[test]
fn the_weights_that_a_budget_has_no_room_for_are_read_in_each_call() {
    let [whole, budgeted] = [None, Some(WEIGHT / 2)].map(|room| course(&Part { room, ..looping(false) }, &[]));
    assert_eq!(budgeted.memory.total(), WEIGHT / 2);
    assert_near(budgeted.seconds() - whole.seconds(), (whole.memory.total() - WEIGHT / 2) as f64 / 2.5e9);
}

#[test]
fn sizes_that_are_not_given_have_defaults_within_their_bounds() {
    let workload = |given: &[(String, i64)]| Workload::new(&looping(false).manifest, given, 8);
    let open = workload(&[]).unwrap();
    assert_eq!((open.dynamic["batch"], open.dynamic["length"], open.has_open_batch), (8, 100, true));
    let given = workload(&[("x[0]".into(), 3)]).unwrap();
    assert_eq!((given.dynamic["batch"], given.has_open_batch), (3, false));
    assert!(workload(&[("btach".into(), 3)]).unwrap_err().to_string().contains("no dynamic dim 'btach'"));
    assert!(workload(&[("batch".into(), 101)]).unwrap_err().to_string().contains("cannot have the size 101"));
}
