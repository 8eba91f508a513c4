//! Streams and events.
//!
//! Work waits in one queue, in the order of its submission, until the host waits for it or for something later. So
//! results that a program has not waited for are not there, and a kernel's fault surfaces where it would on hardware.

use super::order::{Clock, Moment};
use super::{Handle, Machine, Work};
use crate::error::{Code, Result};

pub struct Stream {
    pub(super) device: usize,
    pub(super) clock: Clock,
    /// Whether it is ordered with its device's default stream.
    blocking: bool,
    pub(super) destroyed: bool,
    pub(super) capture: Option<Handle>,
}

impl Stream {
    pub(super) fn new(device: usize, blocking: bool) -> Self {
        Stream { device, clock: Clock::default(), blocking, destroyed: false, capture: None }
    }
}

pub struct Event {
    pub timed: bool,
    pub state: Recorded,
}

#[derive(Clone)]
pub enum Recorded {
    Never,
    At(Clock),
    /// In a capture, by the command with this index.
    Captured(Handle, usize),
}

pub struct Queued {
    stream: usize,
    clock: Clock,
    work: Work,
    /// The pinned bytes that it will read, as they were at its submission, and how often their allocation was written.
    snapshot: Option<(Vec<u8>, u64)>,
}

impl Machine {
    /// The index for a new stream. Those of finished streams are used again, to keep clocks short.
    pub(super) fn new_stream(&mut self, device: usize, blocking: bool) -> usize {
        let finished =
            |(index, stream): (usize, &Stream)| stream.destroyed && stream.clock.get(index) <= self.host.get(index);
        let index = self.streams.iter().enumerate().position(finished).unwrap_or(self.streams.len());
        let stream = Stream { clock: self.host.clone(), ..Stream::new(device, blocking) };
        match self.streams.get_mut(index) {
            Some(old) => *old = stream,
            None => self.streams.push(stream),
        }
        index
    }

    pub fn create_stream(&mut self, device: usize, blocking: bool) -> Handle {
        let index = self.new_stream(device, blocking);
        self.devices[device].streams.insert(index)
    }

    pub fn destroy_stream(&mut self, device: usize, handle: Handle) -> Result {
        let index = self.devices[device].streams.remove(handle)?;
        self.streams[index].destroyed = true;
        Ok(())
    }

    pub fn stream(&mut self, device: usize, handle: Handle) -> Result<usize> {
        if handle <= 1 { Ok(device) } else { self.devices[device].streams.get(handle).copied() }
    }

    pub fn create_event(&mut self, timed: bool) -> Handle {
        self.events.insert(Event { timed, state: Recorded::Never })
    }

    /// Orders a stream after all that its next operation implicitly follows.
    pub(super) fn catch_up(&mut self, index: usize) -> &mut Clock {
        let Stream { device, blocking, .. } = self.streams[index];
        let mut clock = self.host.clone();
        for (other, stream) in self.streams.iter().enumerate() {
            if blocking && stream.blocking && stream.device == device && (index == device || other == device) {
                clock.join(&stream.clock);
            }
        }
        self.streams[index].clock.join(&clock);
        &mut self.streams[index].clock
    }

    pub fn submit(&mut self, stream: usize, work: Work) -> Result {
        if self.streams[stream].capture.is_some() {
            return self.capture_work(stream, work);
        }
        self.counters.launches += u64::from(matches!(work, Work::Kernel { .. }));
        self.enqueue(stream, work)
    }

    pub(super) fn enqueue(&mut self, stream: usize, work: Work) -> Result {
        self.count(&work);
        let snapshot = self.pinned_source(&work)?.map(|(bytes, writes)| (bytes.to_vec(), writes));
        self.catch_up(stream).tick(stream);
        self.queue.push_back(Queued { stream, clock: self.streams[stream].clock.clone(), work, snapshot });
        Ok(())
    }

    pub fn record(&mut self, event: Handle, stream: usize) -> Result {
        self.events.get(event)?.state = match self.streams[stream].capture {
            Some(_) => self.capture_record(stream)?,
            None => Recorded::At(self.catch_up(stream).clone()),
        };
        Ok(())
    }

    pub fn wait_in_stream(&mut self, stream: usize, event: Handle) -> Result {
        match self.events.get(event)?.state.clone() {
            Recorded::Never => {}
            Recorded::Captured(capture, command) => self.capture_wait(stream, capture, command)?,
            Recorded::At(_) if self.streams[stream].capture.is_some() => {
                return Err(self.spoil(
                    stream,
                    Code::CaptureIsolation,
                    "waiting for an event from outside the capture",
                ));
            }
            Recorded::At(clock) => self.streams[stream].clock.join(&clock),
        }
        Ok(())
    }

    /// The clock of an event, unless it has never been recorded.
    pub fn event_clock(&mut self, event: Handle) -> Result<Option<Clock>> {
        match self.events.get(event)?.state.clone() {
            Recorded::Never => Ok(None),
            Recorded::At(clock) => Ok(Some(clock)),
            Recorded::Captured(..) => Err(Code::CapturedEvent.fault("the event was last recorded in a capture")),
        }
    }

    /// Nothing here takes time, so each operation counts as a microsecond.
    pub fn milliseconds_between(&mut self, start: Handle, end: Handle) -> Result<f32> {
        let mut totals = [0.0; 2];
        for (total, event) in totals.iter_mut().zip([start, end]) {
            let clock = if self.events.get(event)?.timed { self.event_clock(event)? } else { None };
            let clock = clock.ok_or_else(|| Code::InvalidHandle.fault("the event is not timed, or not recorded"))?;
            if (0..self.streams.len()).any(|stream| clock.get(stream) > self.host.get(stream)) {
                return Err(Code::NotReady.error());
            }
            *total = clock.total() as f64;
        }
        Ok(((totals[1] - totals[0]) / 1000.0) as f32)
    }

    pub fn wait_for_stream(&mut self, stream: usize) -> Result {
        if self.streams[stream].capture.is_some() {
            return Err(self.spoil(stream, Code::CaptureUnsupported, "synchronising the stream"));
        }
        self.refuse_in_capture("synchronising a stream")?;
        let clock = self.catch_up(stream).clone();
        self.wait_for(&clock);
        Ok(())
    }

    pub fn wait_for_all(&mut self) {
        (0..self.devices.len()).for_each(|device| self.wait_for_device(device));
    }

    pub fn wait_for_device(&mut self, device: usize) {
        let mut all = Clock::default();
        self.streams.iter().filter(|stream| stream.device == device).for_each(|stream| all.join(&stream.clock));
        self.wait_for(&all);
    }

    /// A fault is left in its device, for the caller to find.
    pub fn wait_for(&mut self, clock: &Clock) {
        self.host.join(clock);
        let last = self.queue.iter().rposition(|queued| queued.clock.get(queued.stream) <= clock.get(queued.stream));
        for queued in self.queue.drain(..last.map_or(0, |last| last + 1)).collect::<Vec<_>>() {
            let device = self.streams[queued.stream].device;
            if self.devices[device].sticky.is_none()
                && let Err(error) = self.complete(&queued, device)
            {
                self.report(&error);
                self.devices[device].sticky = Some(error.code);
            }
        }
        if self.queue.is_empty() {
            self.memory.allocations.iter_mut().for_each(|allocation| allocation.history.forget(&self.host));
        }
    }

    fn complete(&mut self, Queued { stream, clock, work, snapshot }: &Queued, device: usize) -> Result {
        if let (Some((before, writes_before)), Some((bytes, writes))) = (snapshot, self.pinned_source(work)?)
            && *writes_before == writes
            && before != bytes
        {
            return Err(Code::LaunchFailed.fault("the host changed pinned memory while a copy from it was pending"));
        }
        self.perform(work, device, &Moment { stream: *stream, clock, what: &work.describe() })
    }
}
