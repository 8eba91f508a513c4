//! Runs a decoded kernel: one block after another, and in each block one warp after another up to the next barrier.
//!
//! Races are found from the order that barriers give, not from the order in which things happen to run here. Still,
//! every other launch runs its blocks backwards, and every other block its warps, so that no kernel can lean on it.

mod access;
mod banks;
mod copies;
mod global;
mod registers;
mod shared;
mod warp;

pub use access::{Data, LOCAL_WINDOW, SHARED_WINDOW};
pub use registers::{Mask, Register, Registers, Scalar, UNDEFINED, each, lanes};
pub use shared::SHARED_BASE;

use crate::counters::KernelCounters;
use crate::error::{Code, Error, Result};
use crate::memory::Memory;
use global::Global;
use shared::Shared;
use warp::Warp;

/// What an instruction does in the given lanes of the running warp.
pub type Operation = Box<dyn Fn(&mut Block, Mask) -> Result + Send + Sync>;

/// Boxes an operation, compiled for the vector instructions that `host_is_capable` asks for.
pub fn operation(body: impl Fn(&mut Block, Mask) -> Result + Send + Sync + 'static) -> Operation {
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,bmi1,bmi2"))]
    unsafe fn boxed(body: impl Fn(&mut Block, Mask) -> Result + Send + Sync + 'static) -> Operation {
        // A closure takes on the target features of the function that it is written in.
        Box::new(move |block, mask| body(block, mask))
    }
    // SAFETY: no module is decoded before `cuInit` has succeeded, which checks `host_is_capable`.
    unsafe { boxed(body) }
}

pub fn host_is_capable() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("bmi2");
    #[cfg(not(target_arch = "x86_64"))]
    true
}

pub enum Action {
    Compute(Operation),
    /// Waits for the lanes that the register names, or for the whole warp.
    Collective(Option<Register>, Operation),
    Barrier,
    /// Goes to the target that the register picks, or to the only one.
    Branch(Option<Register>, Vec<usize>),
    /// A place where lanes may meet again.
    Label,
    Exit,
}

pub struct Step {
    /// The predicate, and whether it is negated.
    pub guard: Option<(Register, bool)>,
    pub action: Action,
    /// Of two parts of a warp, the one at the lower rank runs first.
    pub rank: u32,
    /// An index into `Kernel::sources`.
    pub source: u32,
}

/// A register that is set before a block starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Preset {
    Constant(u64),
    Thread(usize),
    Threads(usize),
    Block(usize),
    Blocks(usize),
    Lane,
    Warp,
    DynamicShared,
}

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    pub steps: Vec<Step>,
    /// The line and the text of each instruction.
    pub sources: Vec<(u32, Box<str>)>,
    pub slots: u32,
    pub presets: Vec<(Register, Preset)>,
    /// The place of each parameter among the launch's bytes.
    pub parameters: Vec<std::ops::Range<usize>>,
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    pub static_shared: u32,
    pub local_bytes: usize,
    /// The narrowest write that may reach shared memory, which is as finely as races need to be tracked.
    pub shared_grain: usize,
    /// With atomics, threads can order their global accesses in ways that are not tracked.
    pub has_atomics: bool,
}

pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub parameters: Vec<u8>,
}

/// All that an operation can reach.
pub struct Block<'a> {
    pub warp: Warp,
    pub shared: Shared,
    pub global: Global<'a>,
    pub parameters: &'a [u8],
    pub counters: &'a mut KernelCounters,
    /// For `bar.red`: the threads that have voted yes and all that have voted, at the coming barrier and at the last.
    pub votes: [[u32; 2]; 2],
    local_bytes: usize,
    /// The step that is running, and the waste that has been counted against each.
    step: usize,
    waste: Vec<u64>,
}

fn coordinates(index: u64, [x, y, _]: [u32; 3]) -> [u64; 3] {
    let (x, y) = (u64::from(x), u64::from(y));
    [index % x, index / x % y, index / x / y]
}

impl Kernel {
    pub fn run(&self, launch: &Launch, memory: &mut Memory, device: usize, counters: &mut KernelCounters) -> Result {
        let backwards = counters.launches % 2 == 1 && !self.has_atomics;
        counters.launches += 1;
        let mut block = Block {
            warp: Warp::default(),
            shared: Shared::new((self.static_shared + launch.dynamic_shared) as usize, self.shared_grain),
            global: Global::new(memory, device, !self.has_atomics),
            parameters: &launch.parameters,
            counters,
            votes: Default::default(),
            local_bytes: self.local_bytes,
            step: 0,
            waste: vec![0; self.steps.len()],
        };
        let threads: u32 = launch.block.iter().product();
        let mut warps: Vec<_> = (0..threads.div_ceil(32)).map(|index| Warp::new(self, launch, index)).collect();
        let blocks: u64 = launch.grid.iter().map(|&extent| u64::from(extent)).product();
        if backwards {
            warps.reverse();
        }
        for turn in 0..blocks {
            let index = if backwards { blocks - 1 - turn } else { turn };
            warps.iter_mut().for_each(|warp| warp.start(self, coordinates(index, launch.grid)));
            if let Err(error) = block.run(self, &mut warps) {
                let (place, thread) = (self.place(block.step), block.warp.index * 32 + error.lane);
                return Err(error.within(format!("kernel {}, {place}, block {index}, thread {thread}", self.name)));
            }
            warps.reverse();
        }
        for (step, &amount) in block.waste.iter().enumerate().filter(|&(_, &amount)| amount > 0) {
            *block.counters.waste.entry(self.place(step)).or_default() += amount;
        }
        Ok(())
    }

    fn place(&self, step: usize) -> String {
        let (line, text) = &self.sources[self.steps[step].source as usize];
        place(*line, text)
    }
}

/// How messages cite an instruction.
pub fn place(line: u32, text: &str) -> String {
    format!("line {line} `{}`", text.split_whitespace().collect::<Vec<_>>().join(" "))
}

impl Block<'_> {
    /// After a fault, `self.warp` is the warp that made it.
    fn run(&mut self, kernel: &Kernel, warps: &mut [Warp]) -> Result {
        self.shared.start_block();
        self.global.start_block();
        loop {
            // Warps that have exited count as having arrived.
            let mut barrier = None;
            for warp in warps.iter_mut() {
                std::mem::swap(&mut self.warp, warp);
                if let Some(step) = self.run_warp(kernel)? {
                    let first = *barrier.get_or_insert(step);
                    if first != step {
                        return Err(divergent_barrier(kernel, first));
                    }
                }
                std::mem::swap(&mut self.warp, warp);
            }
            if barrier.is_none() {
                return Ok(());
            }
            self.votes = [[0; 2], self.votes[0]];
            self.shared.barrier();
            self.global.barrier();
        }
    }
}

fn divergent_barrier(kernel: &Kernel, other: usize) -> Box<Error> {
    Code::LaunchFailed.fault(format!("divergent barrier: another warp waits at {}", kernel.place(other)))
}
