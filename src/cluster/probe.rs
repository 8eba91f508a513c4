//! Measures what no engine can beat on this machine: its rate of `f32` arithmetic, and of reading memory.
//!
//! The loops are in assembly, so that they measure the machine and not how this crate was compiled.

use std::arch::asm;
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use onrush_ir::{Cpu, Target};

const TRIALS: usize = 15;
/// A trial of arithmetic takes a few milliseconds.
const ROUNDS: usize = 2_000_000;
/// More independent sums than any core has multiply-adds in flight, and few enough for 16 registers.
const SUMS: usize = 12;
/// For all threads together, and at least for each: far more than the caches hold.
const BYTES: usize = 256 << 20;
const LEAST_BYTES: usize = 32 << 20;
/// Reading several streams keeps many reads in flight.
const STREAMS: usize = 4;
const LINE: usize = 64;

/// What some threads get through together.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Rates {
    pub gflops: f64,
    pub gb_per_s: f64,
}

impl Rates {
    pub(super) fn times(self, factor: f64) -> Self {
        Self { gflops: self.gflops * factor, gb_per_s: self.gb_per_s * factor }
    }
}

/// The outcome of several short trials.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Probe {
    /// The roof of a roofline.
    pub best: Rates,
    /// The median, which is what a run can expect on a machine that has other tenants.
    pub typical: Rates,
}

impl Probe {
    /// Runs `threads` threads at once for about half a second. They use the vectors of `target`, as far as this machine
    /// has them.
    pub fn run(threads: usize, target: &Target) -> Self {
        let (threads, host) = (threads.max(1), Cpu::host());
        let vector_bytes = target.cpu().unwrap_or(&host).vector_bytes.min(host.vector_bytes);
        let (barrier, start) = (Barrier::new(threads), Instant::now());
        let timed = |work: &dyn Fn() -> usize| {
            barrier.wait();
            let (begin, done) = (start.elapsed().as_secs_f64(), work());
            Span { begin, end: start.elapsed().as_secs_f64(), done }
        };
        // The two kinds of trial take turns, so that both sample the same, longer time.
        let trials = || {
            let memory = vec![1_u8; (BYTES / threads).max(LEAST_BYTES)];
            [(); TRIALS].map(|()| [timed(&|| multiply_add(vector_bytes)), timed(&|| read(&memory))])
        };
        let spans: Vec<_> = thread::scope(|scope| {
            let running: Vec<_> = (0..threads).map(|_| scope.spawn(trials)).collect();
            running.into_iter().map(|thread| thread.join().expect("a trial does not panic")).collect()
        });
        let [gflops, gb_per_s] = [0, 1].map(|kind| {
            let mut rates: Vec<_> = (0..TRIALS).map(|trial| rate(spans.iter().map(|own| own[trial][kind]))).collect();
            rates.sort_by(f64::total_cmp);
            rates
        });
        let at = |position: usize| Rates { gflops: gflops[position], gb_per_s: gb_per_s[position] };
        Self { best: at(TRIALS - 1), typical: at(TRIALS / 2) }
    }
}

/// One thread's part in a trial.
#[derive(Clone, Copy)]
struct Span {
    begin: f64,
    end: f64,
    done: usize,
}

/// In billions a second, from the first thread's start to the last one's end.
fn rate(spans: impl Iterator<Item = Span>) -> f64 {
    let all = spans.reduce(|a, b| Span { begin: a.begin.min(b.begin), end: a.end.max(b.end), done: a.done + b.done });
    all.map_or(0.0, |all| all.done as f64 / (all.end - all.begin) / 1e9)
}

/// Multiplies and adds as fast as it can, and returns its count of operations. The host has vectors of this width.
#[cfg(target_arch = "x86_64")]
fn multiply_add(vector_bytes: usize) -> usize {
    macro_rules! rounds {
        ($clear:literal, $step:literal, $finish:literal) => {
            asm!(
                ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11,12,13", $clear, ".endr",
                "2:",
                ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11", $step, ".endr",
                "dec rcx",
                "jnz 2b",
                $finish,
                inout("rcx") ROUNDS => _, clobber_abi("C"), options(nomem, nostack),
            )
        };
    }
    // SAFETY: `Cpu::host` gives a width only with the instructions that are used for it here. The loops touch no memory,
    // and only registers that a call may change.
    unsafe {
        match vector_bytes {
            64 => rounds!(r"vpxor xmm\sum, xmm\sum, xmm\sum", r"vfmadd231ps zmm\sum, zmm12, zmm13", "vzeroupper"),
            32 => rounds!(r"vpxor xmm\sum, xmm\sum, xmm\sum", r"vfmadd231ps ymm\sum, ymm12, ymm13", "vzeroupper"),
            _ => rounds!(r"pxor xmm\sum, xmm\sum", r"mulps xmm\sum, xmm12; addps xmm\sum, xmm13", ""),
        }
    }
    ROUNDS * SUMS * vector_bytes / size_of::<f32>() * 2
}

#[cfg(target_arch = "aarch64")]
fn multiply_add(vector_bytes: usize) -> usize {
    // SAFETY: every AArch64 processor that Linux runs on has NEON. The loop touches no memory, and only registers that a
    // call may change.
    unsafe {
        asm!(
            ".irp sum, 16,17,18,19,20,21,22,23,24,25,26,27,28", r"movi v\sum\().4s, #0", ".endr",
            "2:",
            ".irp sum, 16,17,18,19,20,21,22,23,24,25,26,27", r"fmla v\sum\().4s, v28.4s, v28.4s", ".endr",
            "subs x0, x0, #1",
            "b.ne 2b",
            inout("x0") ROUNDS => _, clobber_abi("C"), options(nomem, nostack),
        );
    }
    ROUNDS * SUMS * vector_bytes / size_of::<f32>() * 2
}

/// Touches each cache line once, and returns the bytes of those lines.
fn read(memory: &[u8]) -> usize {
    let lines = memory.len() / STREAMS / LINE;
    assert!(lines > 0, "there is a line for each stream");
    let [a, b, c, d]: [_; STREAMS] = std::array::from_fn(|stream| memory[stream * lines * LINE..].as_ptr());
    // SAFETY: the offset runs from the first line of a stream to its last, so every load lies in `memory`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "2:",
            ".irp stream, {a},{b},{c},{d}", r"mov {word}, [\stream + {at}]", ".endr",
            "add {at}, {line}",
            "cmp {at}, {end}",
            "jb 2b",
            a = in(reg) a, b = in(reg) b, c = in(reg) c, d = in(reg) d, end = in(reg) lines * LINE,
            at = inout(reg) 0_usize => _, word = out(reg) _, line = const LINE, options(readonly, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "2:",
            ".irp stream, {a},{b},{c},{d}", r"ldr {word}, [\stream, {at}]", ".endr",
            "add {at}, {at}, {line}",
            "cmp {at}, {end}",
            "b.lo 2b",
            a = in(reg) a, b = in(reg) b, c = in(reg) c, d = in(reg) d, end = in(reg) lines * LINE,
            at = inout(reg) 0_usize => _, word = out(reg) _, line = const LINE, options(readonly, nostack),
        );
    }
    lines * LINE * STREAMS
}
