//! Random graphs under random budgets, run by `onrush-run`, whose peak of resident memory the system reports.
//!
//! The graphs are small beside the program, so each gets a network with megabytes of weights and activations as well.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use fastrand::Rng;
use onrush::runtime::{self, Session, TensorView};
use onrush::verify::distance;
use onrush::{Options, Size, pipeline};
use onrush_artifact::{Artifact, Step};
use onrush_ir::dim::dims;
use onrush_ir::graph::Coordinate;
use onrush_ir::{DType, Extent, Input, Model, Scalar, Tensor, Type, Unary, Weight};
use onrush_run::arrays::npz;

use super::generator::Case;
use crate::limits::{bound, seeds};

#[test]
fn no_run_exceeds_its_budget_and_the_bits_are_those_without_one() {
    let outcomes: Vec<[bool; 2]> = seeds(0..10).map(check).collect();
    let [streamed, tiled] = [0, 1].map(|kind| outcomes.iter().filter(|outcome| outcome[kind]).count());
    println!("of {}, {streamed} were streamed and {tiled} tiled", outcomes.len());
    assert!(streamed >= outcomes.len() / 2 && tiled > 0 && tiled < outcomes.len());
}

/// Tells whether weights were streamed, and whether activations were tiled.
fn check(seed: u64) -> [bool; 2] {
    println!("seed {seed}");
    let ((mut options, Case { model, mut errors, mut runs }), mut rng) = (super::case(seed), Rng::with_seed(!seed));
    // The inputs are as large as the bounds allow.
    let mut inputs = runs.swap_remove(rng.usize(..runs.len()));
    let mut model = bound(&model, [0, 1, 2].map(|axis| inputs[0].shape()[axis] as i64));
    for (port, tensor) in model.inputs.iter_mut().zip(&inputs).skip(1) {
        port.shape.iter_mut().zip(tensor.shape()).for_each(|(extent, &size)| extent.max = size as i64);
    }
    inputs.push(add_network(&mut model, &mut rng));
    errors.push(1e-4);

    let folder = tempfile::tempdir().unwrap();
    let [plain, budgeted, given, found] = ["a.rush", "b.rush", "in.npz", "out.npz"].map(|it| folder.path().join(it));
    pipeline::compile(model.clone(), &plain, &options).unwrap();
    let least = least_budget(&model, &budgeted, &mut options);
    let mut budget = least + [0, rng.u64(..3 << 20), rng.u64(..12 << 20), rng.u64(..40 << 20)][seed as usize % 4];
    options.memory_budget = Some(budget);
    pipeline::compile(model.clone(), &budgeted, &options).unwrap();
    budget += if rng.u8(..3) == 0 { rng.u64(..8 << 20) } else { 0 };

    let views = model.inputs.iter().zip(&inputs);
    let views =
        views.map(|(port, it)| (&port.name[..], TensorView::from_bytes(it.dtype(), it.shape(), it.bytes()).unwrap()));
    let views: Vec<_> = views.collect();
    npz::write(File::create(&given).unwrap(), views.iter().copied()).unwrap();
    let mut program = Command::new(Path::new(env!("CARGO_BIN_EXE_onrush")).with_file_name("onrush-run"));
    program.arg(&budgeted).arg("--inputs").arg(given).arg("-o").arg(&found).arg("--json");
    let output = program.args([format!("--memory-budget={budget}"), format!("--threads={}", rng.u8(1..9))]).output();
    let output = output.expect("`cargo build --workspace` builds onrush-run");

    let (reference, stderr) = (runtime::Model::load(&plain).unwrap(), String::from_utf8_lossy(&output.stderr));
    let [(_, loops), (loads, more_loops)] = [&plain, &budgeted].map(|path| loads_and_loops(path));
    let outcome = [loads > 0, more_loops > loops];
    let expected = match Session::new(&reference).run(&views) {
        Ok(expected) => expected,
        Err(error) if stderr.contains(&error.to_string()) => return outcome,
        Err(error) => panic!("seed {seed}: '{stderr}' instead of '{error}'"),
    };
    assert!(output.status.success(), "seed {seed}: {stderr}");
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let peak = report["peak_memory_bytes"].as_u64().unwrap();
    println!("{} of {}, {outcome:?}", Size(peak), Size(budget));
    assert!(peak <= budget, "seed {seed}: {peak} bytes under a budget of {budget}");

    let dtype = |name: &str| reference.outputs().iter().find(|port| port.name == name).map(|port| port.dtype);
    let found = npz::read(&std::fs::read(found).unwrap(), dtype).unwrap();
    assert_eq!(found.len(), expected.len());
    for (((name, found), expected), error) in found.iter().zip(&expected).zip(errors) {
        assert_eq!(found.shape(), expected.shape(), "seed {seed}: {name}");
        let [a, b] = [found, expected].map(|it| Tensor::new(it.dtype(), it.shape(), it.bytes().to_vec()));
        let is_close = || a.iter().zip(b.iter()).all(|(a, b)| distance(a, b) <= 2.0 * error);
        assert!(a.bytes() == b.bytes() || (outcome[1] && is_close()), "seed {seed}: {name} differs");
    }
    outcome
}

fn least_budget(model: &Model, path: &Path, options: &mut Options) -> u64 {
    options.memory_budget = Some(1);
    let message = pipeline::compile(model.clone(), path, options).unwrap_err().to_string();
    let size = message.split_once("the smallest budget that works is ").and_then(|(_, rest)| rest.split_once(". "));
    size.unwrap_or_else(|| panic!("{message}")).0.parse::<Size>().unwrap().0
}

fn loads_and_loops(path: &Path) -> (usize, usize) {
    let (artifact, mut loads, mut loops) = (Artifact::open(path).unwrap(), 0, 0);
    Step::visit(&artifact.manifest().entries[0].plans[0].steps, &mut |step| {
        loads += usize::from(matches!(step, Step::Load { .. }));
        loops += usize::from(matches!(step, Step::Loop { .. }));
    });
    (loads, loops)
}

/// Adds an embedding and some layers, one of them used twice, with an input and an output. Returns a value of the input.
fn add_network(model: &mut Model, rng: &mut Rng) -> Tensor {
    const POOL: usize = 1 << 21;
    static NUMBERS: LazyLock<Weight> = LazyLock::new(|| {
        let mut rng = Rng::with_seed(0);
        let bytes: Vec<u8> = (0..POOL).flat_map(|_| (rng.f32() / 16.0 - 1.0 / 32.0).to_le_bytes()).collect();
        Weight::new("w", Tensor::new(DType::F32, &[POOL], bytes))
    });
    let (tokens, words, width) = (rng.usize(1..900), rng.usize(100..4000), rng.usize(64..400));
    let (graph, shape) = (&mut model.variants[0].graph, dims(&[tokens as i64, width as i64]));
    let matrix = |rng: &mut Rng, rows: usize, columns: usize| {
        NUMBERS.view(&[rows, columns], rng.usize(..=POOL - rows * columns), &[columns as isize, 1])
    };

    let ids = graph.input(model.inputs.len(), Type::new(DType::I64, dims(&[tokens as i64, 1])));
    let (table, ids) = (graph.constant(matrix(rng, words, width)), graph.broadcast(ids, &shape));
    let mut x = graph.gather(table, &[Coordinate::Lookup, Coordinate::Axis(1)], &[ids], &shape);
    let layers = (0..rng.usize(1..4)).map(|_| {
        let hidden = rng.usize(100..2500);
        [matrix(rng, width, hidden), matrix(rng, hidden, width)]
    });
    let layers: Vec<_> = layers.collect();
    for weight in layers.iter().chain(&layers[..1]).flatten() {
        let weight = graph.constant(weight.clone());
        let product = graph.contract(x, weight);
        x = graph.unary(Unary::Tanh, product);
    }
    graph.outputs.push(x);
    model.outputs.push("network".into());
    let extents = [tokens as i64, 1].map(Extent::exactly);
    model.inputs.push(Input { name: "ids".into(), dtype: DType::I64, shape: extents.to_vec(), default: None });
    Tensor::collect(DType::I64, &[tokens, 1], (0..tokens).map(|_| Scalar::int(DType::I64, rng.i64(0..words as i64))))
}
