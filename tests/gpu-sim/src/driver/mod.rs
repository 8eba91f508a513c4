//! A simulated machine: its devices, and all that programs have created on them.

mod capture;
mod modules;
mod order;
mod settings;
mod streams;
mod work;

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};

pub use order::{History, Moment};
pub use settings::Settings;
pub use work::Work;

use crate::counters::Counters;
use crate::error::{Code, Error, Result};
use crate::memory::Memory;

/// Names an object. None is used twice, so a stale one is always noticed.
pub type Handle = usize;

pub struct Table<T>(HashMap<Handle, T>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Table(HashMap::new())
    }
}

impl<T> Table<T> {
    pub fn insert(&mut self, item: T) -> Handle {
        // Handles 0 to 2 name the default streams.
        static NEXT: AtomicUsize = AtomicUsize::new(16);
        let handle = NEXT.fetch_add(16, Ordering::Relaxed);
        self.0.insert(handle, item);
        handle
    }

    pub fn get(&mut self, handle: Handle) -> Result<&mut T> {
        self.0.get_mut(&handle).ok_or_else(stale)
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        self.0.remove(&handle).ok_or_else(stale)
    }
}

fn stale() -> Box<Error> {
    Code::InvalidHandle.fault("the handle was destroyed, or is not of this kind or context")
}

/// A device and its primary context.
#[derive(Default)]
pub struct Device {
    pub retained: u64,
    /// The error that a fault has left, which every later call returns.
    pub sticky: Option<Code>,
    pub used: u64,
    pub streams: Table<usize>,
    pub modules: Table<modules::Module>,
    pub functions: Table<modules::Function>,
    pub executables: Table<capture::Executable>,
}

#[derive(Default)]
pub struct Machine {
    pub settings: Settings,
    pub initialized: bool,
    pub devices: Vec<Device>,
    pub memory: Memory,
    pub events: Table<streams::Event>,
    pub graphs: Table<capture::Graph>,
    pub counters: Counters,
    pub faults: Vec<String>,
    /// The first are the default streams of the devices.
    streams: Vec<streams::Stream>,
    captures: Table<capture::Capture>,
    queue: VecDeque<streams::Queued>,
    /// The work that the host knows to be complete.
    host: order::Clock,
}

impl Machine {
    pub fn new(settings: Settings) -> Self {
        let devices = (0..settings.devices).map(|_| Device::default()).collect();
        let streams = (0..settings.devices).map(|device| streams::Stream::new(device, true)).collect();
        Machine { settings, devices, streams, ..Machine::default() }
    }

    /// Allocates on a device, or in pinned memory.
    pub fn allocate(&mut self, bytes: usize, device: Option<usize>) -> Result<u64> {
        self.refuse_in_capture("an allocation")?;
        if bytes == 0 {
            return Err(Code::InvalidValue.fault("an allocation of no bytes"));
        }
        let used = device.map_or(0, |device| self.devices[device].used);
        if bytes as u64 > if device.is_some() { self.settings.memory - used } else { 1 << 36 } {
            return Err(Code::OutOfMemory.error());
        }
        if let Some(device) = device {
            self.devices[device].used += bytes as u64;
            self.counters.allocations += 1;
            self.counters.live_bytes += bytes as u64;
            self.counters.peak_bytes = self.counters.peak_bytes.max(self.counters.live_bytes);
        }
        Ok(self.memory.allocate(bytes, device).address)
    }

    /// Waits for all work, as the real driver does.
    pub fn free(&mut self, address: u64, pinned: bool) -> Result {
        self.refuse_in_capture("freeing memory")?;
        self.wait_for_all();
        let allocations = &mut self.memory.allocations;
        let index = allocations.iter().position(|own| own.address == address && own.device.is_none() == pinned);
        let index = index.ok_or_else(|| Code::InvalidValue.fault(format!("{address:#x} is not such an allocation")))?;
        let freed = allocations.remove(index);
        if let Some(device) = freed.device {
            self.devices[device].used -= freed.size as u64;
            self.counters.live_bytes -= freed.size as u64;
        }
        Ok(())
    }

    /// Makes a fault known to the test, to the person who runs it, and to the `run` script.
    pub fn report(&mut self, error: &Error) {
        use std::io::Write;

        let Some(text) = &error.fault else { return };
        eprintln!("gpu-sim: {text}");
        if let Some(path) = std::env::var_os("GPU_SIM_FAULTS")
            && let Ok(mut file) = std::fs::OpenOptions::new().create(true).append(true).open(path)
        {
            _ = writeln!(file, "{text}");
        }
        self.faults.push(text.clone());
    }

    /// The counters as JSON. They start again from zero.
    pub fn take_counters(&mut self) -> String {
        let on_devices = self.devices.iter().map(|device| {
            device.retained as usize + device.streams.0.len() + device.modules.0.len() + device.executables.0.len()
        });
        let pinned = self.memory.allocations.iter().filter(|allocation| allocation.device.is_none()).count();
        let live_handles = (on_devices.sum::<usize>() + pinned + self.events.0.len() + self.graphs.0.len()) as u64;
        let live_bytes = self.counters.live_bytes;
        let next = Counters { live_bytes, peak_bytes: live_bytes, ..Counters::default() };
        Counters { live_handles, ..std::mem::replace(&mut self.counters, next) }.json()
    }
}
