//! Stream capture. A graph is the list of captured commands, and launching it submits them again. Its side branches
//! get streams of their own, so races inside a graph are found like any others.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::ThreadId;

use super::order::Clock;
use super::streams::Recorded;
use super::{Handle, Machine, Work};
use crate::error::{Code, Error, Result};

#[derive(Clone)]
enum Command {
    Work(Work),
    Record,
    /// For the `Record` with this index.
    Wait(usize),
}

/// Commands, each with its branch. Branch 0 is the stream in which the capture began.
#[derive(Clone, Default)]
pub struct Graph(Vec<(usize, Command)>);

pub struct Executable {
    graph: Arc<Graph>,
    /// The streams of the branches after the first.
    streams: Vec<usize>,
}

pub struct Capture {
    graph: Graph,
    /// The stream of each branch.
    streams: Vec<usize>,
    thread: ThreadId,
    /// A `CUstreamCaptureMode`.
    mode: u32,
    spoiled: bool,
}

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

impl Graph {
    /// Whether all the work of the side branches comes before the end of the first.
    fn is_joined(&self, branches: usize) -> bool {
        let (mut clocks, mut records) = (vec![Clock::default(); branches], HashMap::new());
        for (index, (branch, command)) in self.0.iter().enumerate() {
            match command {
                Command::Work(_) => clocks[*branch].tick(*branch),
                Command::Record => drop(records.insert(index, clocks[*branch].clone())),
                Command::Wait(record) => clocks[*branch].join(&records[record]),
            }
        }
        (1..branches).all(|branch| clocks[0].get(branch) == clocks[branch].get(branch))
    }
}

impl Machine {
    pub fn begin_capture(&mut self, stream: usize, mode: u32) -> Result {
        if stream < self.devices.len() {
            return Err(Code::CaptureUnsupported.fault("the default stream cannot be captured"));
        }
        if self.streams[stream].capture.is_some() {
            return Err(Code::IllegalState.fault("the stream is capturing already"));
        }
        let thread = std::thread::current().id();
        let capture = Capture { graph: Graph::default(), streams: vec![stream], thread, mode, spoiled: false };
        self.streams[stream].capture = Some(self.captures.insert(capture));
        Ok(())
    }

    pub fn end_capture(&mut self, stream: usize) -> Result<Handle> {
        let handle = self.streams[stream].capture.ok_or_else(|| Code::IllegalState.fault("no capture has begun"))?;
        let capture = self.captures.get(handle)?;
        if capture.streams[0] != stream {
            return Err(Code::CaptureUnmatched.fault("the capture began in another stream"));
        }
        if capture.mode != RELAXED && capture.thread != std::thread::current().id() {
            return Err(Code::CaptureWrongThread.fault("the capture began in another thread"));
        }
        let capture = self.captures.remove(handle)?;
        capture.streams.iter().for_each(|&stream| self.streams[stream].capture = None);
        if capture.spoiled {
            return Err(Code::CaptureInvalidated.error());
        }
        if !capture.graph.is_joined(capture.streams.len()) {
            return Err(Code::CaptureUnjoined.fault("a stream that joined the capture has work that nothing waits for"));
        }
        Ok(self.graphs.insert(capture.graph))
    }

    /// A `CUstreamCaptureStatus`.
    pub fn capture_status(&mut self, stream: usize) -> Result<u32> {
        self.streams[stream].capture.map_or(Ok(0), |handle| Ok(1 + u32::from(self.captures.get(handle)?.spoiled)))
    }

    /// Invalidates the stream's capture.
    pub(super) fn spoil(&mut self, stream: usize, code: Code, what: &str) -> Box<Error> {
        if let Some(capture) = self.streams[stream].capture.and_then(|handle| self.captures.get(handle).ok()) {
            capture.spoiled = true;
        }
        code.fault(format!("{what} is not allowed during a capture"))
    }

    /// For the calls that CUDA counts as unsafe while any stream of this thread, or in global mode of any, captures.
    pub fn refuse_in_capture(&mut self, what: &str) -> Result {
        let forbids = |capture: &&Capture| {
            capture.mode == GLOBAL || capture.mode != RELAXED && capture.thread == std::thread::current().id()
        };
        let stream = self.captures.0.values().find(forbids).map(|capture| capture.streams[0]);
        stream.map_or(Ok(()), |stream| Err(self.spoil(stream, Code::CaptureUnsupported, what)))
    }

    /// Returns the capture, and the command's index in it.
    fn append(&mut self, stream: usize, command: Command) -> Result<(Handle, usize)> {
        let handle = self.streams[stream].capture.expect("the stream is capturing");
        let capture = self.captures.get(handle)?;
        if capture.spoiled {
            return Err(Code::CaptureInvalidated.error());
        }
        let branch = capture.streams.iter().position(|&own| own == stream).expect("the stream has joined");
        capture.graph.0.push((branch, command));
        Ok((handle, capture.graph.0.len() - 1))
    }

    pub(super) fn capture_work(&mut self, stream: usize, work: Work) -> Result {
        if matches!(work, Work::Upload { .. } | Work::Download { .. }) {
            return Err(self.spoil(stream, Code::CaptureUnsupported, "a copy of pageable memory"));
        }
        self.append(stream, Command::Work(work)).map(drop)
    }

    pub(super) fn capture_record(&mut self, stream: usize) -> Result<Recorded> {
        self.append(stream, Command::Record).map(|(capture, index)| Recorded::Captured(capture, index))
    }

    pub(super) fn capture_wait(&mut self, stream: usize, handle: Handle, record: usize) -> Result {
        let Ok(capture) = self.captures.get(handle) else {
            return Err(Code::InvalidValue.fault("the event was last recorded in a capture that has ended"));
        };
        match self.streams[stream].capture {
            None => capture.streams.push(stream),
            Some(own) if own == handle => {}
            Some(_) => return Err(self.spoil(stream, Code::CaptureMerge, "waiting for another capture")),
        }
        self.streams[stream].capture = Some(handle);
        self.append(stream, Command::Wait(record)).map(drop)
    }

    pub fn instantiate(&mut self, device: usize, graph: Handle) -> Result<Handle> {
        let graph = Arc::new(self.graphs.get(graph)?.clone());
        let branches = graph.0.iter().map(|(branch, _)| *branch).max().unwrap_or(0);
        let streams = (0..branches).map(|_| self.new_stream(device, false)).collect();
        Ok(self.devices[device].executables.insert(Executable { graph, streams }))
    }

    pub fn destroy_executable(&mut self, device: usize, handle: Handle) -> Result {
        for stream in self.devices[device].executables.remove(handle)?.streams {
            self.streams[stream].destroyed = true;
        }
        Ok(())
    }

    pub fn launch_graph(&mut self, device: usize, handle: Handle, stream: usize) -> Result {
        if self.streams[stream].capture.is_some() {
            return Err(self.spoil(stream, Code::CaptureUnsupported, "launching a graph"));
        }
        let executable = self.devices[device].executables.get(handle)?;
        let (graph, streams) = (executable.graph.clone(), [&[stream], &executable.streams[..]].concat());
        self.counters.graph_launches += 1;
        let mut records = HashMap::new();
        for (index, (branch, command)) in graph.0.iter().enumerate() {
            let stream = streams[*branch];
            match command {
                Command::Work(work) => self.enqueue(stream, work.clone())?,
                Command::Record => drop(records.insert(index, self.catch_up(stream).clone())),
                Command::Wait(record) => self.streams[stream].clock.join(&records[record]),
            }
        }
        Ok(())
    }
}
