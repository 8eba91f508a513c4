//! What a run gives, and what it asks of the device.

use gpu_sim::{Settings, Sim};
use onrush_artifact::*;
use onrush_runtime::{Device, Session, Tensor};

use super::simulator;
use crate::plans::counting_loop;
use crate::workshop::*;

/// Runs [`plus_two`] on `length` numbers from `first`.
fn check(session: &mut Session, first: usize, length: usize) {
    let x: Vec<_> = (first..first + length).map(|i| i as f32).collect();
    let y = run(session, &[("x", &floats(&x))]).unwrap();
    assert!(y.into_iter().eq(x.iter().map(|x| x + 2.0)), "{length} from {first}");
}

#[test]
fn weights_are_uploaded_once_for_all_sessions() {
    let (sim, mut piece) = (simulator(), plus_two().on_gpu());
    let size = 5 << 20;
    piece.manifest.weights[0].size = size;
    let model = piece.load();
    assert_eq!(model.device(), Device::Cuda(0));
    assert!((size..size + 1024).contains(&sim.take_counters().bytes_to_device));
    for length in [3, 0, 500] {
        check(&mut Session::new(&model), 1, length);
        let counters = sim.take_counters();
        assert_eq!([counters.bytes_to_device, counters.bytes_to_host], [4 * length as u64; 2]);
    }
}

#[test]
fn a_repeated_shape_replays_a_graph_with_one_wait_and_no_allocation() {
    let sim = simulator();
    let mut session = Session::new(&plus_two().on_gpu().load());
    let mut graphs = |first, length| {
        check(&mut session, first, length);
        sim.take_counters()
    };
    assert_eq!(graphs(0, 100).graph_launches, 0);
    assert_eq!(graphs(0, 7).graph_launches, 0);
    for (first, length) in [(1, 100), (2, 7), (3, 100), (4, 7)] {
        let counters = graphs(first, length);
        assert_eq!([counters.graph_launches, counters.syncs, counters.allocations], [1, 1, 0]);
    }
    // The arena moves, and takes the graphs with it.
    assert_eq!(graphs(5, 1000).allocations, 1);
    assert_eq!([6, 7].map(|first| graphs(first, 100).graph_launches), [0, 1]);
}

#[test]
fn too_many_shapes_to_keep_are_not_captured() {
    let sim = simulator();
    let mut session = Session::new(&plus_two().on_gpu().load());
    (0..3).for_each(|round| (1..=70).rev().for_each(|length| check(&mut session, round, length)));
    assert_eq!(sim.take_counters().graph_launches, 0);
}

#[test]
fn tensors_larger_than_the_staging_arrive_whole() {
    let (_sim, mut draft) = (simulator(), Draft::default());
    for port in 0..2 {
        let (n, from) = (draft.length(port), draft.buffer(DType::F32, Place::Input(port)));
        let step = Step::Copy { from, to: draft.allocate(Place::Output(port), n), bytes: draft.bytes(n) };
        draft.0.steps.push(step);
    }
    let mut piece = Workpiece::new(vec![vector("a"), vector("b")], vec![draft.0]).on_gpu();
    piece.manifest.entries[0].outputs.push(vector("z"));
    let mut session = Session::new(&piece.load());
    for lengths in [[900_001, 5], [3, 1 << 18], [1 << 18, 1 << 19], [0, 1]] {
        let [a, b] = lengths.map(|length| floats(&(0..length).map(|i| (i + length) as f32).collect::<Vec<_>>()));
        let outputs = session.run(&[("a", a.view()), ("b", b.view())]).unwrap();
        assert!(outputs[0].bytes() == a.bytes() && outputs[1].bytes() == b.bytes(), "{lengths:?}");
    }
}

#[test]
fn control_flow_on_inputs_needs_no_host_step() {
    let (sim, piece) = (simulator(), counting_loop().on_gpu());
    assert_eq!(piece.host_steps(), 0);
    let mut session = Session::new(&piece.load());
    sim.take_counters();
    // The longest loop does not fit in one batch.
    for (times, enabled, expected) in [(5_i64, true, 5.5), (0, true, 0.5), (5, false, 0.5), (9000, true, 9000.5)] {
        let (times, enabled) = (Tensor::new(&[], &[times]).unwrap(), Tensor::new(&[], &[enabled]).unwrap());
        let y = run(&mut session, &[("x", &floats(&[0.5; 2])), ("times", &times), ("enabled", &enabled)]);
        assert_eq!((y.unwrap(), sim.take_counters().syncs), (vec![expected; 2], 1));
    }
}

#[test]
fn a_size_from_the_device_is_awaited_and_the_arena_grows_without_loss() {
    let (_sim, mut draft) = (simulator(), Draft::default());
    (draft.0.variables, draft.0.slots) = (1, 2);
    let [x, one] = [Place::Input(0), Place::Weight(WeightId(0))].map(|place| draft.buffer(DType::F32, place));
    let [length, n] = [draft.length(0), draft.dim(DimExpr::Variable(VariableId(0)))];
    let early = draft.allocate(Place::Slot(SlotId(0)), length);
    let step = draft.add([x, one, early], 0, length);
    draft.0.steps.push(step);
    super::checks::read_by_way_of_slot(&mut draft, 1, 0);
    let y = draft.allocate(Place::Output(0), n);
    let step = draft.add([y, one, y], 0, n);
    let steps = [Step::Copy { from: early, to: y, bytes: draft.bytes(n) }, step];
    draft.0.steps.extend(steps);
    let piece = Workpiece::new(vec![vector("x"), port("n", DType::I64, &[])], vec![draft.0]);
    assert_eq!(piece.host_steps(), 0);
    let piece = piece.on_gpu();
    assert_eq!(piece.host_steps(), 1);

    let mut session = Session::new(&piece.load());
    let x = floats(&(0..300).map(|i| i as f32).collect::<Vec<_>>());
    for n in [2_i64, 300, 0, 2] {
        let y = run(&mut session, &[("x", &x), ("n", &Tensor::new(&[], &[n]).unwrap())]).unwrap();
        assert!(y.into_iter().eq((2..n + 2).map(|i| i as f32)), "{n}");
    }
}

#[test]
fn a_profile_has_the_records_that_it_has_on_the_cpu() {
    let _sim = simulator();
    let (x, times, enabled) =
        (floats(&[0.0; 3]), Tensor::new(&[], &[4_i64]).unwrap(), Tensor::new(&[], &[true]).unwrap());
    let inputs = [("x", x.view()), ("times", times.view()), ("enabled", enabled.view())];
    let [cpu, gpu] = [counting_loop(), counting_loop().on_gpu()].map(|piece| {
        let (outputs, records) = Session::new(&piece.load()).profile(&inputs).unwrap();
        assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [4.0; 3]);
        records.into_iter().map(|it| (it.kernel, it.nodes, it.calls, it.flops, it.bytes)).collect::<Vec<_>>()
    });
    assert_eq!(cpu, gpu);
}

#[test]
fn sessions_run_side_by_side_move_between_threads_and_free_all_that_they_took() {
    let sim = Sim::new(Settings { devices: 2, ..Settings::default() });
    let live = || {
        let counters = sim.take_counters();
        (counters.live_bytes, counters.live_handles)
    };
    // It keeps the context alive, so that the end of that cannot be what frees their memory.
    let (other, alone) = (plus_two().on_gpu().load_on("cuda:1").unwrap(), live());
    let model = plus_two().on_gpu().load_on("cuda:1").unwrap();
    assert_eq!(model.device(), Device::Cuda(1));
    let start = |thread: usize| {
        let mut session = Session::new(&model);
        std::thread::spawn(move || {
            (0..20).for_each(|round| check(&mut session, thread + round, 10 + round % 3));
            session
        })
    };
    let mut sessions = [0, 1, 2].map(start).map(|thread| thread.join().unwrap());
    sessions.iter_mut().for_each(|session| check(session, 9, 10));
    assert!(live() > alone);
    std::thread::spawn(move || drop(sessions)).join().unwrap();
    // It releases its GPU by number, and only on this thread does that mean one of this test's machine.
    drop(model);
    assert_eq!(live(), alone);
    drop(other);
    assert_eq!(live(), (0, 0));
}

#[test]
fn a_kernel_may_have_all_the_shared_memory() {
    let (_sim, mut piece) = (Sim::new(Settings { sm: 86, ..Settings::default() }), plus_two().on_gpu());
    piece.manifest.target.kernels[0].block = Some(Block { threads: 1, shared_bytes: 99 << 10 });
    check(&mut Session::new(&piece.load()), 0, 2);
}
