//! Each kind of step does what the plan says.

use onrush_artifact::*;
use onrush_runtime::{Error, Session, Tensor, Threads};

use crate::workshop::*;

#[test]
fn one_session_serves_any_size_on_any_number_of_threads() {
    let model = plus_two().load();
    for threads in [1, 2, 7] {
        let mut session = Session::with_threads(&model, Threads::new(threads));
        for length in [3, 0, 100_000, 1, 700_001] {
            let x: Vec<_> = (0..length).map(|i| i as f32).collect();
            let y = run(&mut session, &[("x", &floats(&x))]).unwrap();
            assert!(y.into_iter().eq(x.iter().map(|x| x + 2.0)), "{threads} threads, length {length}");
        }
    }
}

#[test]
fn the_first_plan_whose_guards_hold_runs() {
    let plan = |stride| {
        let mut draft = Draft::default();
        let [n, m] = [0, 1].map(|input| draft.length(input));
        let [a, b] = [0, 1].map(|input| draft.buffer(DType::F32, Place::Input(input)));
        let y = draft.allocate(Place::Output(0), n);
        if stride == 1 {
            draft.0.guards.push(Condition::Equal(n, m));
        } else {
            let condition = Condition::Equal(m, draft.constant(1));
            let message = vec![Fragment::Text("cannot broadcast ".into()), Fragment::Value(m)];
            draft.0.steps.push(Step::Require(Requirement { condition, message }));
        }
        let step = draft.add([a, b, y], stride, n);
        draft.0.steps.push(step);
        draft.0
    };
    let mut session = Session::new(&Workpiece::new(vec![vector("a"), vector("b")], vec![plan(1), plan(0)]).load());
    let mut add = |b: &[f32]| run(&mut session, &[("b", &floats(b)), ("a", &floats(&[1.0, 2.0]))]);
    assert_eq!(add(&[10.0, 20.0]).unwrap(), [11.0, 22.0]);
    assert_eq!(add(&[0.0; 3]).unwrap_err().to_string(), "cannot broadcast 3");
    assert_eq!(add(&[10.0]).unwrap(), [11.0, 12.0]);
}

/// `y = x + times` if `enabled`, else `x`.
pub fn counting_loop() -> Workpiece {
    let mut draft = Draft::default();
    draft.0.variables = 2;
    let (left, enabled) = (VariableId(0), VariableId(1));
    let [n, zero, minus_one] = [draft.length(0), draft.constant(0), draft.constant(-1)];
    let [left_dim, enabled_dim] = [left, enabled].map(|variable| draft.dim(DimExpr::Variable(variable)));
    let [x, one] = [Place::Input(0), Place::Weight(WeightId(0))].map(|place| draft.buffer(DType::F32, place));
    let y = draft.allocate(Place::Output(0), n);
    let body =
        vec![draft.add([y, one, y], 0, n), Step::Assign(vec![(left, draft.dim(DimExpr::Add(left_dim, minus_one)))])];
    let steps = [
        Step::Copy { from: x, to: y, bytes: draft.bytes(n) },
        Step::Read { variable: left, from: draft.buffer(DType::I64, Place::Input(1)) },
        Step::Read { variable: enabled, from: draft.buffer(DType::Bool, Place::Input(2)) },
        Step::Branch {
            condition: Condition::Equal(enabled_dim, zero),
            then: vec![],
            otherwise: vec![Step::Loop { condition: Condition::AtMost(draft.constant(1), left_dim), body }],
        },
    ];
    draft.0.steps.extend(steps);
    Workpiece::new(vec![vector("x"), port("times", DType::I64, &[]), port("enabled", DType::Bool, &[])], vec![draft.0])
}

#[test]
fn loops_and_branches_follow_the_data() {
    let mut session = Session::new(&counting_loop().load());
    for (times, enabled, expected) in [(5_i64, true, 5.5), (0, true, 0.5), (5, false, 0.5), (1, true, 1.5)] {
        let (times, enabled) = (Tensor::new(&[], &[times]).unwrap(), Tensor::new(&[], &[enabled]).unwrap());
        let y = run(&mut session, &[("x", &floats(&[0.5; 50_000])), ("times", &times), ("enabled", &enabled)]);
        assert_eq!(y.unwrap(), [expected; 50_000]);
    }
}

#[test]
fn a_profile_has_one_record_for_all_the_calls_of_a_step() {
    let (x, times, enabled) =
        (floats(&[0.0; 3]), Tensor::new(&[], &[4_i64]).unwrap(), Tensor::new(&[], &[true]).unwrap());
    let inputs = [("x", x.view()), ("times", times.view()), ("enabled", enabled.view())];
    let (_, records) = Session::new(&counting_loop().load()).profile(&inputs).unwrap();
    let figures: Vec<_> = records.iter().map(|it| (it.kernel.as_str(), it.calls, it.flops, it.bytes)).collect();
    assert_eq!(figures, [("copy", 1, 0, 24), ("add", 4, 4 << 30, 48)]);
    assert_eq!(records[1].nodes, ["sum_2"]);
}

#[test]
fn a_size_that_the_data_sets_is_checked() {
    let mut draft = Draft::default();
    draft.0.variables = 1;
    let (from, weight) =
        (draft.buffer(DType::I64, Place::Input(0)), draft.buffer(DType::F32, Place::Weight(WeightId(0))));
    draft.0.steps.push(Step::Read { variable: VariableId(0), from });
    let n = draft.dim(DimExpr::Variable(VariableId(0)));
    let step = Step::Copy { from: weight, to: draft.allocate(Place::Output(0), n), bytes: draft.bytes(n) };
    draft.0.steps.push(step);

    let mut session = Session::new(&Workpiece::new(vec![port("n", DType::I64, &[])], vec![draft.0]).load());
    let mut first = |n: i64| run(&mut session, &[("n", &Tensor::new(&[], &[n]).unwrap())]);
    assert!(matches!(first(-1), Err(Error::Input(message)) if message.contains("negative size")));
    assert!(matches!(first(i64::MAX), Err(Error::OutOfMemory { .. })));
    assert!(matches!(first(4), Err(Error::Internal(message)) if message.contains("16 bytes of b1, which has 12")));
    assert_eq!(first(2).unwrap(), [1.0, 2.0]);
}
