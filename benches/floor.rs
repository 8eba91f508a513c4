//! Measures what no engine can beat on this machine: its rate of `f32` arithmetic, and of reading memory.
//!
//! `floor THREADS` prints GFLOP/s and GB/s, each the best of several short trials.

use std::hint::black_box;
use std::time::Instant;

const TRIALS: usize = 15;
const ROUNDS: usize = 4_000_000;
/// More independent sums than any core has multiply-adds in flight, and few enough for 16 registers.
const SUMS: usize = 12;
/// For each thread: far more than a cache holds.
const BYTES: usize = 256 << 20;

/// Defines a function that multiplies and adds as fast as it can, and returns its count of operations.
macro_rules! multiply_add {
    ($name:ident, $features:literal, $splat:path, $fused:expr) => {
        #[target_feature(enable = $features)]
        fn $name() -> usize {
            let (factor, addend) = (black_box($splat(0.5)), black_box($splat(1.0)));
            let mut sums = black_box([addend; SUMS]);
            for _ in 0..ROUNDS {
                sums.iter_mut().for_each(|sum| *sum = $fused(*sum, factor, addend));
            }
            black_box(sums);
            ROUNDS * size_of_val(&sums) / size_of::<f32>() * 2
        }
    };
}

#[cfg(target_arch = "x86_64")]
fn arithmetic() -> usize {
    use std::arch::x86_64::*;
    multiply_add!(wide, "avx512f", _mm512_set1_ps, _mm512_fmadd_ps);
    multiply_add!(narrow, "avx2,fma", _mm256_set1_ps, _mm256_fmadd_ps);
    assert!(is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"), "the benchmark needs AVX2");
    // SAFETY: the processor has the features of the function that is called.
    unsafe { if is_x86_feature_detected!("avx512f") { wide() } else { narrow() } }
}

#[cfg(target_arch = "aarch64")]
fn arithmetic() -> usize {
    use std::arch::aarch64::*;
    multiply_add!(neon, "neon", vdupq_n_f32, vfmaq_f32);
    // SAFETY: every AArch64 processor that Linux runs on has NEON.
    unsafe { neon() }
}

/// Touches each cache line once, in several streams so that many reads are in flight.
fn read(memory: &[u64]) -> usize {
    const STREAMS: usize = 4;
    let length = memory.len() / STREAMS;
    let line = |at: usize| (0..STREAMS).fold(0, |sum, stream| sum ^ memory[stream * length + at]);
    black_box((0..length).step_by(8).fold(0, |sum, at| sum ^ line(at)));
    size_of_val(memory)
}

/// The best rate, in billions a second, at which the threads together get through some work.
fn rate(threads: usize, work: impl Fn(usize) -> usize + Sync) -> f64 {
    let trial = |_| {
        let (start, work) = (Instant::now(), &work);
        let done: usize = std::thread::scope(|scope| {
            let running: Vec<_> = (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
            running.into_iter().map(|thread| thread.join().expect("the work does not panic")).sum()
        });
        done as f64 / start.elapsed().as_secs_f64() / 1e9
    };
    (0..TRIALS).map(trial).fold(0.0, f64::max)
}

fn main() {
    let threads = std::env::args().nth(1).and_then(|count| count.parse().ok()).expect("usage: floor THREADS");
    let memory = vec![vec![1_u64; BYTES / 8]; threads];
    println!("{:.1} {:.1}", rate(threads, |_| arithmetic()), rate(threads, |thread| read(&memory[thread])));
}
