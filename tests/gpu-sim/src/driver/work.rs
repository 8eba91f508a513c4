//! The operations that streams carry.

use std::sync::{Arc, Mutex};

use super::order::Moment;
use super::{Handle, Machine};
use crate::error::{Code, Result};
use crate::execute::Launch;
use crate::memory::Contents;
use crate::nccl;

#[derive(Clone)]
pub enum Work {
    Kernel {
        function: Handle,
        name: String,
        launch: Arc<Launch>,
    },
    /// Between device or pinned addresses.
    Copy {
        to: u64,
        from: u64,
        bytes: usize,
    },
    /// From pageable memory, whose bytes were taken at the call.
    Upload {
        to: u64,
        contents: Arc<Contents>,
    },
    /// To pageable memory, by way of a buffer that the caller empties once it has waited.
    Download {
        to: Arc<Mutex<Vec<u8>>>,
        from: u64,
        bytes: usize,
    },
    Fill {
        to: u64,
        pattern: Vec<u8>,
        count: usize,
    },
    /// A group of calls.
    Nccl(Arc<[nccl::Call]>),
}

impl Work {
    pub(super) fn describe(&self) -> String {
        match self {
            Work::Kernel { name, .. } => format!("kernel {name}"),
            Work::Fill { .. } => "a memset".into(),
            Work::Nccl(_) => "a call of NCCL".into(),
            _ => "a copy".into(),
        }
    }
}

impl Machine {
    pub(super) fn count(&mut self, work: &Work) {
        let (to_host, from_host, bytes) = match *work {
            Work::Kernel { .. } | Work::Nccl(_) => return,
            Work::Fill { .. } => return self.counters.memsets += 1,
            Work::Copy { to, from, bytes } => (self.memory.is_pinned(to), self.memory.is_pinned(from), bytes),
            Work::Upload { ref contents, .. } => (false, true, contents.bytes.len()),
            Work::Download { bytes, .. } => (true, false, bytes),
        };
        let counters = &mut self.counters;
        counters.copies_to_host += u64::from(to_host);
        counters.bytes_to_host += u64::from(to_host) * bytes as u64;
        counters.copies_to_device += u64::from(from_host);
        counters.bytes_to_device += u64::from(from_host) * bytes as u64;
        counters.copies_on_device += u64::from(!to_host && !from_host);
    }

    /// The pinned bytes that a copy reads, and how many operations have written to their allocation.
    pub(super) fn pinned_source(&mut self, work: &Work) -> Result<Option<(&[u8], u64)>> {
        let Work::Copy { from, bytes, .. } = *work else { return Ok(None) };
        let (allocation, range) = self.memory.span(from, bytes)?;
        let (pinned, writes) = (allocation.device.is_none(), allocation.history.writes);
        Ok(pinned.then(|| (&allocation.bytes()[range], writes)))
    }

    pub(super) fn perform(&mut self, work: &Work, device: usize, now: &Moment) -> Result {
        match work {
            Work::Kernel { function, name, launch } => {
                let kernel =
                    &self.devices[device].functions.get(*function).map_err(|error| error.within(now.what))?.kernel;
                let ran = kernel.run(launch, &mut self.memory, device, self.counters.kernel(name));
                // A missing event may well be why the kernel failed, so that is reported first.
                let mut ordered = Ok(());
                for allocation in &mut self.memory.allocations {
                    for (writes, footprint) in [false, true].into_iter().zip(&mut allocation.footprints) {
                        ordered = ordered.and(allocation.history.record(now, writes, footprint.take()));
                    }
                }
                ordered.and(ran)
            }
            &Work::Copy { to, from, bytes } => {
                if to.abs_diff(from) < bytes as u64 {
                    return Err(Code::InvalidValue.fault("the source and the target of a copy overlap"));
                }
                let contents = self.read(from, bytes, now)?;
                self.write(to, &contents, now)
            }
            Work::Nccl(calls) => nccl::perform(calls, self, now),
            Work::Upload { to, contents } => self.write(*to, contents, now),
            Work::Download { to, from, bytes } => {
                *to.lock().expect("no holder panics") = self.read(*from, *bytes, now)?.bytes;
                Ok(())
            }
            Work::Fill { to, pattern, count } => {
                self.write(*to, &Contents { bytes: pattern.repeat(*count), unwritten: Vec::new() }, now)
            }
        }
    }

    pub fn read(&mut self, address: u64, bytes: usize, now: &Moment) -> Result<Contents> {
        let (allocation, range) = self.memory.span(address, bytes).map_err(|error| error.within(now.what))?;
        allocation.history.record(now, false, vec![range.clone()])?;
        Ok(allocation.read(range))
    }

    pub fn write(&mut self, address: u64, contents: &Contents, now: &Moment) -> Result {
        let (allocation, range) =
            self.memory.span(address, contents.bytes.len()).map_err(|error| error.within(now.what))?;
        allocation.write(range.start, contents);
        allocation.history.record(now, true, vec![range])
    }
}
