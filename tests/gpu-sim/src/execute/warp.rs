//! Divergence. A warp is a set of parts, each at its own step. The part of lowest rank runs, and parts that reach the
//! same step merge, so lanes meet again at the latest where all their paths do.

use std::collections::VecDeque;

use super::copies::AsyncCopy;
use super::{Action, Block, Kernel, Launch, Mask, Preset, Registers, coordinates, each, lanes};
use crate::error::{Code, Result};

/// No test needs a warp to branch more often than this in one block.
const BRANCH_LIMIT: u32 = 20_000_000;

#[derive(Default)]
pub struct Warp {
    pub index: usize,
    pub registers: Registers,
    /// The lanes that have not exited.
    pub live: Mask,
    pub(super) local: Vec<u8>,
    pub(super) copies: VecDeque<AsyncCopy>,
    /// How many groups of copies each lane has committed.
    pub(super) commits: [u32; 32],
    /// The lanes that exist.
    all: Mask,
    parts: Vec<Part>,
    branches: u32,
}

#[derive(Clone, Copy)]
struct Part {
    step: usize,
    lanes: Mask,
    /// Whether its step needs lanes that are elsewhere.
    waiting: bool,
}

impl Warp {
    pub(super) fn new(kernel: &Kernel, launch: &Launch, index: u32) -> Warp {
        let mut registers = Registers::new(kernel.slots as usize);
        for &(register, preset) in &kernel.presets {
            let values = each(|lane| match preset {
                Preset::Constant(value) => value,
                Preset::Thread(axis) => coordinates(u64::from(index) * 32 + lane as u64, launch.block)[axis],
                Preset::Threads(axis) => launch.block[axis].into(),
                Preset::Block(_) => 0,
                Preset::Blocks(axis) => launch.grid[axis].into(),
                Preset::Lane => lane as u64,
                Preset::Warp => index.into(),
                Preset::DynamicShared => launch.dynamic_shared.into(),
            });
            registers.set_wide(register, !0, &values);
        }
        let count = (launch.block.iter().product::<u32>() - index * 32).min(32);
        let local = vec![0xff; kernel.local_bytes * 32 + 16];
        Warp { index: index as usize, registers, local, all: !0 >> (32 - count), ..Warp::default() }
    }

    pub(super) fn start(&mut self, kernel: &Kernel, block: [u64; 3]) {
        for &(register, preset) in &kernel.presets {
            if let Preset::Block(axis) = preset {
                self.registers.set_wide(register, !0, &[block[axis]; 32]);
            }
        }
        (self.live, self.branches, self.commits) = (self.all, 0, [0; 32]);
        self.copies.clear();
        self.send(self.all, 0);
    }

    fn send(&mut self, lanes: Mask, step: usize) {
        match self.parts.iter_mut().find(|part| part.step == step) {
            _ if lanes == 0 => {}
            Some(part) => *part = Part { step, lanes: part.lanes | lanes, waiting: false },
            None => self.parts.push(Part { step, lanes, waiting: false }),
        }
    }

    /// The lanes that must be at a collective step before the `active` ones can take it.
    fn members(&self, action: &Action, active: Mask) -> Result<Mask> {
        match action {
            Action::Collective(Some(register), _) => {
                let masks = self.registers.get::<u32>(*register);
                lanes(active).try_fold(0, |members, lane| match masks[lane] >> lane & 1 {
                    0 => Err(Code::LaunchFailed.in_lane(lane, "the thread is not in its own member mask")),
                    _ => Ok(members | masks[lane] & self.live),
                })
            }
            Action::Collective(None, _) if self.live != !0 => {
                Err(Code::LaunchFailed.in_lane(self.live.trailing_ones() as usize, "all 32 lanes must take part"))
            }
            _ => Ok(self.live),
        }
    }
}

impl Block<'_> {
    /// Runs the warp until it has exited, or up to a barrier, whose step is returned.
    pub(super) fn run_warp(&mut self, kernel: &Kernel) -> Result<Option<usize>> {
        loop {
            let parts = &mut self.warp.parts;
            let ready = (0..parts.len()).filter(|&index| !parts[index].waiting);
            let Some(index) = ready.min_by_key(|&index| kernel.steps[parts[index].step].rank) else {
                let Some(part) = parts.first() else { return Ok(None) };
                self.step = part.step;
                let others =
                    parts.get(1).map_or("skip it".into(), |other| format!("wait at {}", kernel.place(other.step)));
                let text =
                    format!("deadlock: only lanes {:#010x} of the warp are here, and others {others}", part.lanes);
                return Err(Code::LaunchFailed.in_lane(part.lanes.trailing_zeros() as usize, text));
            };
            let part = parts.swap_remove(index);
            if self.run_part(kernel, part)? {
                return Ok(Some(self.step));
            }
        }
    }

    /// Runs some lanes until others may have to go first. Returns whether they stopped at a barrier.
    fn run_part(&mut self, kernel: &Kernel, Part { step: first, lanes: here, .. }: Part) -> Result<bool> {
        for (index, step) in kernel.steps.iter().enumerate().skip(first) {
            self.step = index;
            self.counters.instructions += 1;
            let active = match step.guard {
                None => here,
                Some((predicate, false)) => here & self.warp.registers.mask(predicate),
                Some((predicate, true)) => here & !self.warp.registers.mask(predicate),
            };
            match &step.action {
                _ if active == 0 => {}
                Action::Compute(operation) => operation(self, active)?,
                Action::Label if index == first || self.warp.parts.is_empty() => self.counters.instructions -= 1,
                Action::Label => {
                    self.counters.instructions -= 2;
                    self.warp.send(here, index);
                    return Ok(false);
                }
                Action::Collective(..) | Action::Barrier if self.warp.members(&step.action, active)? & !active != 0 => {
                    // If lanes wait here already, the merged part tries again.
                    match self.warp.parts.iter().any(|part| part.step == index) {
                        true => self.warp.send(here, index),
                        false => self.warp.parts.push(Part { step: index, lanes: here, waiting: true }),
                    }
                    return Ok(false);
                }
                Action::Collective(_, operation) => operation(self, active)?,
                Action::Barrier => {
                    self.warp.send(here, index + 1);
                    return Ok(true);
                }
                Action::Branch(choice, targets) => {
                    self.warp.branches += 1;
                    if self.warp.branches > BRANCH_LIMIT {
                        let lane = active.trailing_zeros() as usize;
                        return Err(Code::LaunchTimeout.in_lane(lane, "the loop does not seem to end"));
                    }
                    self.warp.send(here & !active, index + 1);
                    let Some(choice) = choice else {
                        self.warp.send(active, targets[0]);
                        return Ok(false);
                    };
                    for lane in lanes(active) {
                        let target = targets.get(self.warp.registers.get::<u32>(*choice)[lane] as usize);
                        let target = target.ok_or_else(|| Code::LaunchFailed.in_lane(lane, "no such branch target"))?;
                        self.warp.send(1 << lane, *target);
                    }
                    return Ok(false);
                }
                Action::Exit => {
                    self.warp.live &= !active;
                    self.warp.parts.iter_mut().for_each(|part| part.waiting = false);
                    self.warp.send(here & !active, index + 1);
                    return Ok(false);
                }
            }
        }
        unreachable!("every kernel ends with an exit")
    }
}
