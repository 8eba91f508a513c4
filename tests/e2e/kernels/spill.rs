//! Caches that lie in a file give the bits of those in memory.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use onrush_artifact::Step;
use onrush_ir::dim::dims;
use onrush_ir::{Binary, Reducer, Unary};

use super::*;
use crate::limits::{Limits, arena};

const HEADS: i64 = 3;
const DEPTH: i64 = 32;
const LONGEST: i64 = 600;
const SPILL: Limits = Limits { weight: None, activations: None, spill: true };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// Caches of `[batch, heads, past, depth]`, each head of which serves two of the queries'.
    Grouped,
    /// Caches of `[batch, past, heads * depth]` in half floats, read by plain products.
    Flat,
    /// Grouped, and the past is also summed, which no loop over heads can serve.
    Summed,
}

/// One layer of attention. The inputs are `x0`, of `[batch, new, 8]`, and the caches `x1` and `x2`.
fn layer(form: Form) -> Model {
    let mut case = Case::new(9);
    let size = |input, axis, most| Dim::from(Symbol::axis(input, axis, "n").within(0, most));
    let along = if form == Form::Flat { 1 } else { 2 };
    let (batch, new, past) = (size(0, 0, 2), size(0, 1, 40), size(1, along, LONGEST));
    let shape = |parts: &[&[Dim]]| [std::slice::from_ref(&batch), &parts.concat()].concat();
    let (all, repeats) = (&past + &new, if form == Form::Flat { 1 } else { 2 });

    case.inputs.clear();
    let x = case.input(DType::F32, &shape(&[&[new.clone(), 8.into()]]));
    let project = |case: &mut Case, heads: i64| {
        let matrix = case.weight(DType::F32, &[8, (heads * DEPTH) as usize]);
        case.graph.contract(x, matrix)
    };
    let by_heads = |graph: &mut Graph, x: Value, heads: i64| {
        let split = graph.reshape(x, &shape(&[&graph.shape(x)[1..2], &dims(&[heads, DEPTH])]));
        graph.transpose(split, &[0, 2, 1, 3])
    };
    let q = project(&mut case, HEADS * repeats);
    let q = by_heads(&mut case.graph, q, HEADS * repeats);
    let [(past_k, k), (_, v)] = [(); 2].map(|()| {
        let added = project(&mut case, HEADS);
        let added = match form {
            Form::Flat => case.graph.cast(added, DType::F16),
            _ => by_heads(&mut case.graph, added, HEADS),
        };
        let mut ty = case.graph[added].ty.clone();
        ty.shape[along as usize] = past.clone();
        let before = case.input(ty.dtype, &ty.shape);
        (before, case.graph.concat(&[before, added], along as usize))
    });

    let graph = &mut case.graph;
    let y = if form == Form::Flat {
        let [keys, values] = [k, v].map(|cache| graph.cast(cache, DType::F32)).map(|it| by_heads(graph, it, HEADS));
        let keys = graph.transpose(keys, &[0, 1, 3, 2]);
        let scores = graph.contract(q, keys);
        let weights = graph.unary(Unary::Tanh, scores);
        graph.contract(weights, values)
    } else {
        let [keys, values] = [k, v].map(|cache| {
            let with = |heads: &[i64]| shape(&[&dims(heads), &[all.clone(), DEPTH.into()]]);
            let single = graph.reshape(cache, &with(&[HEADS, 1]));
            let repeated = graph.broadcast(single, &with(&[HEADS, 2]));
            graph.reshape(repeated, &with(&[2 * HEADS]))
        });
        graph.add(attention::op(None, false, false), &[q, keys, values], graph[q].ty.clone())
    };
    let y = if form == Form::Summed {
        let greatest = graph.reduce(Reducer::Max, past_k, &[1, 2]);
        let greatest = graph.broadcast(greatest, &shape(&[&[(2 * HEADS).into(), new, DEPTH.into()]]));
        graph.binary(Binary::Max, y, greatest)
    } else {
        y
    };
    let mut model = case.model(&[y, k, v]);
    for (input, ty) in model.inputs.iter_mut().zip(&case.inputs) {
        input.shape.iter_mut().zip(&ty.shape).for_each(|(extent, size)| extent.max = size.range().max as i64);
    }
    model
}

fn spilling_to(folder: &Path, limits: Limits, form: Form) -> Session {
    let mut options = Options::default();
    options.load.spill_dir = Some(folder.into());
    Session::with_threads(&limits.load(layer(form), &options), Threads::new(2))
}

fn step(session: &mut Session, seed: u64, new: usize) -> Result<Vec<u8>, runtime::Error> {
    let x = random(&mut Rng::with_seed(seed), DType::F32, &[2, new, 8]);
    let x = runtime::Tensor::from_bytes(DType::F32, x.shape(), x.bytes()).unwrap();
    Ok(session.step(&[("x0", x.view())])?[0].bytes().to_vec())
}

/// The files that this process has open in a folder.
fn open_in(folder: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| Some(entry.ok()?.path()));
    all.filter(|path| fs::read_link(path).is_ok_and(|target| target.starts_with(folder))).collect()
}

#[test]
fn steps_truncations_clones_and_states_have_the_same_bits() {
    for form in [Form::Grouped, Form::Flat, Form::Summed] {
        let folder = tempfile::tempdir().unwrap();
        let story = |mut session: Session| {
            let mut seen: Vec<Vec<u8>> = (0..14).map(|seed| step(&mut session, seed, 40).unwrap()).collect();
            seen.extend([1, 2, 0].map(|new| step(&mut session, 20, new).unwrap()));
            let mut clone = session.try_clone().unwrap();
            session.truncate(515).unwrap();
            step(&mut session, 21, 41).unwrap_err();
            seen.extend([step(&mut session, 22, 3).unwrap(), step(&mut clone, 23, 1).unwrap()]);

            let [k, v] = ["x1", "x2"].map(|name| clone.state(name).unwrap());
            let x = runtime::Tensor::zeros(DType::F32, &[2, 1, 8]).unwrap();
            let given = session.step(&[("x0", x.view()), ("x1", k.view()), ("x2", v.view())]).unwrap();
            seen.extend([&k, &v, &given[0]].map(|tensor| tensor.bytes().to_vec()));
            session.reset();
            seen.push(step(&mut session, 24, 5).unwrap());
            seen
        };
        let [spilled, kept] = [SPILL, Limits::default()].map(|limits| story(spilling_to(folder.path(), limits, form)));
        assert!(spilled == kept, "{form:?}");
    }
}

#[test]
fn one_head_is_in_memory_at_a_time() {
    for (form, size) in [(Form::Grouped, 4), (Form::Flat, 2)] {
        let (program, lowered) = SPILL.lower(layer(form), &Options::default());
        assert!(program.states.iter().all(|state| state.spills == Some(DEPTH as u32 * size)), "{form:?}");
        let plan = &lowered.entries.last().unwrap().plans[0];
        assert!(!plan.steps.iter().any(|step| matches!(step, Step::Fetch(_))), "{form:?} fetches outside a loop");
    }
    let caches = 2 * 2 * HEADS * (LONGEST + 40) * DEPTH * 4;
    let tiled = Limits { activations: Some(0), ..SPILL }.lower(layer(Form::Grouped), &Options::default()).1;
    assert!(arena(&tiled) < caches as u64 / 2, "{} of {caches}", arena(&tiled));
}

#[test]
fn the_file_is_private_has_no_name_and_goes_with_the_last_state() {
    let folder = tempfile::tempdir().unwrap();
    let mut session = spilling_to(folder.path(), SPILL, Form::Grouped);
    step(&mut session, 0, 7).unwrap();
    let clone = session.try_clone().unwrap();
    let [file] = &open_in(folder.path())[..] else { panic!("there should be one file") };
    let facts = fs::metadata(file).unwrap();
    assert_eq!((facts.permissions().mode() & 0o777, facts.nlink()), (0o600, 0));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    session.reset();
    drop(clone);
    assert!(open_in(folder.path()).is_empty());
}

#[test]
fn a_missing_folder_and_a_damaged_file_are_errors() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("later");
    let mut session = spilling_to(&folder, SPILL, Form::Grouped);
    let error = step(&mut session, 0, 7).unwrap_err().to_string();
    assert!(error.contains("later") && error.contains("No such file"), "{error}");

    fs::create_dir(&folder).unwrap();
    let first = step(&mut session, 0, 7).unwrap();
    fs::File::options().write(true).open(&open_in(&folder)[0]).unwrap().set_len(100).unwrap();
    let errors =
        [step(&mut session, 1, 1).unwrap_err(), session.state("x1").unwrap_err(), session.try_clone().unwrap_err()];
    assert!(errors.iter().all(|error| error.to_string().contains("part of the file is lost")), "{errors:?}");
    assert_eq!(session.length(), 7);
    session.reset();
    assert_eq!(step(&mut session, 0, 7).unwrap(), first);
}
