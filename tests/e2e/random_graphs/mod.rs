//! Random graphs with dynamic dims, compiled with random options, against the reference interpreter.
//!
//! `ONRUSH_SEEDS=1000..5000 cargo test --test e2e random_graphs -- --nocapture` runs other seeds, and more of them.

mod arithmetic;
mod budgets;
mod generator;
mod moves;
mod operands;
mod regions;
mod shards;
mod sums;

use std::panic::catch_unwind;

use fastrand::Rng;
use generator::{Case, Generator};
use onrush::verify::{Compile, Verifier, compiler, distance};
use onrush::{Options, Pass, Target};
use onrush_ir::{Cpu, DType, Tensor, interpret};

use crate::limits::{Limits, bound, loops, seeds};

#[test]
fn compiled_code_agrees_with_the_interpreter() {
    check_each(0..150, check);
}

#[test]
fn ptx_agrees_with_the_interpreter() {
    check_each(150..190, |seed| {
        let (mut options, case) = case(seed);
        options.target = crate::gpu::target(seed);
        let _machine = crate::gpu::machine(&options.target);
        compare(seed, &options, case, &compiler(&options));
    });
}

fn check_each(usual: std::ops::Range<u64>, check: fn(u64)) {
    let fails = |&seed: &u64| {
        println!("seed {seed}");
        catch_unwind(|| check(seed)).is_err()
    };
    let failed: Vec<u64> = seeds(usual).filter(fails).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed");
}

/// Only the graphs that gain a loop are compiled.
#[test]
fn tiled_code_agrees_with_the_interpreter() {
    let tight = Limits { activations: Some(0), weight: Some(1000), spill: false };
    let is_tiled = |&seed: &u64| {
        println!("seed {seed}");
        let (mut options, mut case) = case(seed);
        if seed % 4 == 0 {
            options.target = crate::gpu::target(seed / 4);
        }
        let _machine = crate::gpu::machine(&options.target);
        let most = |axis: usize| case.runs.iter().map(|inputs| inputs[0].shape()[axis] as i64).max().unwrap();
        case.model = bound(&case.model, [0, 1, 2].map(most));
        let [before, after] =
            [Limits::default(), tight].map(|limits| loops(&limits.lower(case.model.clone(), &options).1));
        if after > before {
            compare(seed, &options, case, &|model, path| tight.compile(model, path, &options));
        }
        after > before
    };
    let (all, tiled) = (seeds(0..40).count(), seeds(0..40).filter(is_tiled).count());
    println!("{tiled} of {all} were tiled");
    assert!(tiled >= all / 10);
}

#[test]
fn the_graphs_cover_every_op_and_type() {
    let cases = (0..500).map(|seed| Generator::case(Rng::with_seed(seed), false));
    let text: String = cases.map(|case| case.model.to_string()).collect();
    let moves = "iota dim reshape transpose broadcast slice pad concat gather scatter update_slice";
    let others = "reduce window scan sort contract conv attention measure if loop select cast bitcast pow sin";
    for op in moves.split(' ').chain(others.split(' ')) {
        assert!(text.contains(&format!("= {op}")), "{op}");
    }
    let missing: Vec<_> = DType::ALL.iter().filter(|dtype| !text.contains(&format!(": {dtype}["))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

fn options(rng: &mut Rng) -> Options {
    let mut options = Options::default();
    options.disabled = Pass::NAMES.iter().map(|name| name.parse().unwrap()).filter(|_| rng.u8(..4) == 0).collect();
    options.strict = rng.bool();
    match rng.u8(..6) {
        0 if cfg!(target_arch = "x86_64") => options.target = "x86-64-v2".parse().unwrap(),
        1 => options.target = Target::Cpu(Cpu { vector_bytes: 16, vector_registers: 32, ..Cpu::host() }),
        2 => options.target = Target::Cpu(Cpu { vector_bytes: 64, vector_registers: 32, ..Cpu::host() }),
        // A tiny cache makes small tensors take the blocked paths.
        3 => options.target = Target::Cpu(Cpu { l2_bytes: 16 << 10, ..Cpu::host() }),
        _ => {}
    }
    options
}

fn case(seed: u64) -> (Options, Case) {
    let mut rng = Rng::with_seed(seed);
    let options = options(&mut rng);
    let case = Generator::case(rng, options.strict);
    (options, case)
}

fn check(seed: u64) {
    let (options, case) = case(seed);
    compare(seed, &options, case, &compiler(&options));
}

fn compare(seed: u64, options: &Options, case: Case, compile: Compile) {
    let Options { target, disabled, strict, .. } = options;
    let context = format!("seed {seed}, {target:?}, without {disabled:?}, strict {strict}\n{}", case.model);
    let verifier = Verifier::new(case.model.clone(), compile).unwrap_or_else(|error| panic!("{error}\n{context}"));
    for inputs in &case.runs {
        let found = verifier.run(&inputs.iter().cloned().map(Some).collect::<Vec<_>>());
        assert_agrees(&case, inputs, found.map_err(|error| error.to_string()), &context);
    }
}

/// The outputs, or the refusal, must be the interpreter's.
fn assert_agrees(case: &Case, inputs: &[Tensor], found: Result<Vec<Tensor>, String>, context: &str) {
    let (sizes, inputs) = (inputs[0].shape(), inputs.iter().cloned().map(Some).collect::<Vec<_>>());
    let (found, expected) = match (found, interpret::run(&case.model, &inputs)) {
        (Ok(found), Ok(expected)) => (found, expected),
        (Err(found), Err(interpret::Error::Refused(expected))) if found == expected => return,
        (found, expected) => panic!("{:?} instead of {:?} for {sizes:?}\n{context}", found.err(), expected.err()),
    };
    for (index, (found, expected)) in found.iter().zip(&expected).enumerate() {
        let output = &case.model.outputs[index];
        assert_eq!(found.shape(), expected.shape(), "{output} for {sizes:?}\n{context}");
        for (at, (a, b)) in found.iter().zip(expected.iter()).enumerate() {
            assert!(distance(a, b) <= case.errors[index], "{output}[{at}] is {a}, not {b}, for {sizes:?}\n{context}");
        }
    }
}
