//! `--trace`: a recording of the runtime as JSON in the Trace Event Format, which Perfetto opens.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use onrush_runtime::trace::{self, Flight, Label, Span};

use crate::terminal::quoted;
use crate::{Output, Result, note};

#[derive(Args, Debug, Default)]
pub struct TraceArgs {
    /// Write a timeline of what each thread does, for Perfetto
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
}

impl TraceArgs {
    pub fn is_given(&self) -> bool {
        self.trace.is_some()
    }

    pub(crate) fn is_at(&self, path: &Path) -> bool {
        self.trace.as_deref().is_some_and(|own| std::path::absolute(own).ok() == std::path::absolute(path).ok())
    }

    /// Creates the file, if one is asked for. `model` is the file that the command works on.
    pub fn create(&self, model: &Path) -> Result<Timeline<'_>> {
        Ok(Timeline(self.trace.as_deref().map(|path| Output::create(path, &["json"], model)).transpose()?))
    }
}

/// The file of a trace, or nothing.
pub struct Timeline<'a>(Option<Output<'a>>);

impl Timeline<'_> {
    /// Does `work`, and writes its trace if that succeeds.
    pub fn record<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.0.is_none() {
            return work();
        }
        let recording = Recording::start();
        let (result, events) = (work()?, recording.finish(0, "onrush"));
        self.write(&[events]).map(|()| result)
    }

    /// Writes what each process has [recorded](Recording::finish).
    pub fn write(self, processes: &[String]) -> Result {
        let Some(output) = self.0 else { return Ok(()) };
        let events = processes.join(",\n");
        output.write(|file| writeln!(file, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{events}\n]}}"))
    }
}

/// Its times count from its start.
pub struct Recording(Instant);

impl Recording {
    pub fn start() -> Self {
        trace::start();
        Self(Instant::now())
    }

    /// The events of one process, with commas between them. Each process of a trace has its own `number`, from 0.
    pub fn finish(self, number: usize, name: &str) -> String {
        let (mut tracks, is_cut) = trace::stop();
        if is_cut {
            note(format_args!("the trace ends after its first {} spans", trace::MOST_SPANS));
        }
        // The caller comes first, and `onrush-10` after `onrush-9`.
        tracks.sort_by(|a, b| (a.thread.len(), &a.thread).cmp(&(b.thread.len(), &b.thread)));
        let pid = number + 1;
        let mut events = Events { origin: self.0, pid, tid: 0, lines: Vec::new() };
        events.name("process_name", name);
        for (index, track) in tracks.iter().enumerate() {
            // As in Linux, no two processes have a thread of the same number.
            events.tid = pid * 10_000 + index;
            events.name("thread_name", &track.thread);
            events.spans(&track.spans);
        }
        events.lines.join(",\n")
    }
}

struct Events {
    origin: Instant,
    pid: usize,
    tid: usize,
    lines: Vec<String>,
}

impl Events {
    fn name(&mut self, kind: &str, name: &str) {
        let (pid, tid, name) = (self.pid, self.tid, quoted(name));
        self.lines.push(format!(r#"{{"ph":"M","pid":{pid},"tid":{tid},"name":"{kind}","args":{{"name":{name}}}}}"#));
    }

    fn spans(&mut self, spans: &[Span]) {
        // A viewer wants a span before those that lie inside it.
        let mut sorted: Vec<_> = spans.iter().rev().collect();
        sorted.sort_by_key(|span| span.start);
        let mut flights = HashMap::new();
        for span in sorted {
            let duration = format!(r#""dur":{}"#, microseconds(span.start, span.end));
            self.event('X', &span.label, span.tiles, span.start, &duration);
            match span.label.flight.filter(|_| span.tiles.is_none()) {
                Some(Flight::Starts(number)) => drop(flights.insert((span.label.category, number), span)),
                Some(Flight::Ends(number)) => {
                    flights.remove(&(span.label.category, number)).into_iter().for_each(|it| self.flight(it, span.end))
                }
                None => {}
            }
        }
    }

    /// Flights overlap, which only asynchronous events may.
    fn flight(&mut self, first: &Span, end: Instant) {
        let id = format!(r#""id2":{{"local":"{:#x}"}}"#, self.lines.len());
        self.event('b', &first.label, None, first.start, &id);
        self.event('e', &first.label, None, end, &id);
    }

    fn event(&mut self, phase: char, label: &Label, tiles: Option<usize>, time: Instant, more: &str) {
        let (category, figures) = match tiles {
            Some(tiles) => ("tiles", &[("tiles", tiles as u64)][..]),
            None => (label.category, &label.figures[..]),
        };
        let figures = figures.iter().map(|(name, figure)| format!(r#""{name}":{figure}"#));
        let subject = (tiles.is_none() && !label.subject.is_empty()).then(|| quoted(&label.subject));
        let args = figures.chain(subject.map(|text| format!(r#""for":{text}"#))).collect::<Vec<_>>().join(",");
        let (pid, tid, name, time) = (self.pid, self.tid, quoted(&label.name), microseconds(self.origin, time));
        let place = format!(r#""ph":"{phase}","pid":{pid},"tid":{tid},"ts":{time}"#);
        self.lines.push(format!(r#"{{{place},{more},"cat":"{category}","name":{name},"args":{{{args}}}}}"#));
    }
}

/// Exact to the nanosecond, so that rounding makes no spans overlap.
fn microseconds(from: Instant, to: Instant) -> String {
    let nanoseconds = to.saturating_duration_since(from).as_nanos() as u64;
    format!("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000)
}
