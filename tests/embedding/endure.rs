//! The Rust program that `test_endurance.py` watches. That file describes the arguments and the dialogue.

use std::error::Error;
use std::{fs, io, thread};

use onrush_generate::{Generator, Options};
use onrush_runtime::{Model, Session, Tensor, TensorView, Threads};

const CALLERS: usize = 16;
const ROWS: usize = 64;
const WIDTH: usize = 128;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Result {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, work, artifact] = &arguments[..] else { return Err("usage: endure WORK ARTIFACT".into()) };
    let rows = Rows { x: floats("x.bin")?, y: floats("y.bin")? };
    if work == "shared" || work == "separate" {
        let (model, shared) = (Model::load(artifact)?, Threads::new(2));
        let threads = || if work == "shared" { shared.clone() } else { Threads::new(2) };
        let mut sessions: Vec<_> = (0..CALLERS).map(|_| Session::with_threads(&model, threads())).collect();
        return serve(|count| call(&mut sessions, &rows, count));
    }
    let bytes = fs::read(artifact)?;
    let load = |cycle: usize| if cycle % 4 < 2 { Model::load(artifact) } else { Model::from_bytes(&bytes) };
    serve(|count| (0..count).try_for_each(|cycle| use_once(work, &load(cycle)?, Threads::new(1 + cycle % 2), &rows)))
}

fn serve(mut round: impl FnMut(usize) -> Result) -> Result {
    for line in io::stdin().lines() {
        round(line?.parse()?)?;
        // SAFETY: it has no preconditions.
        let heap = unsafe { libc::mallinfo2() };
        println!("{}", heap.uordblks + heap.hblkhd);
    }
    Ok(())
}

fn call(sessions: &mut [Session], rows: &Rows, count: usize) -> Result {
    let calls = |seed, session: &mut Session| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 1..count {
            let first = random.usize(..ROWS);
            rows.check(session, first, random.usize(1..=ROWS - first))?;
        }
        rows.check(session, 0, ROWS)
    };
    thread::scope(|scope| {
        let callers: Vec<_> = (0..).zip(sessions).map(|(seed, it)| scope.spawn(move || calls(seed, it))).collect();
        callers.into_iter().try_for_each(|caller| caller.join().expect("no caller panics"))
    })
}

fn use_once(work: &str, model: &Model, threads: Threads, rows: &Rows) -> Result {
    match work {
        "run" => rows.check(&mut Session::with_threads(model, threads), 0, 8)?,
        "step" => {
            let (mut session, x) = (Session::with_threads(model, threads), Tensor::new(&[1, WIDTH], &rows.x[..WIDTH])?);
            session.step(&[("x", x.view())])?;
            let mut clone = session.try_clone()?;
            clone.step(&[("x", x.view())])?;
            assert_eq!(clone.length(), 2);
        }
        _ => {
            let generator = Generator::with_threads(model, threads)?;
            let tokens = generator.generate(&generator.encode("a")?, &Options::default())?;
            assert_eq!(tokens.map(|token| Ok(token?.text)).collect::<Result<String>>()?, "bc");
        }
    }
    Ok(())
}

/// Inputs, and the outputs that they must give.
struct Rows {
    x: Vec<f32>,
    y: Vec<f32>,
}

impl Rows {
    fn check(&self, session: &mut Session, first: usize, count: usize) -> Result {
        let (shape, range) = ([count, WIDTH], first * WIDTH..(first + count) * WIDTH);
        let outputs = session.run(&[("x", TensorView::new(&shape, &self.x[range.clone()])?)])?;
        assert_eq!(outputs[0].shape(), shape);
        assert!(outputs[0].as_slice::<f32>()?.iter().zip(&self.y[range]).all(|(a, b)| (a - b).abs() < 1e-4));
        Ok(())
    }
}

fn floats(path: &str) -> Result<Vec<f32>> {
    Ok(fs::read(path)?.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
}
