//! Collects launches and copies, and submits them as a batch: one by one at first, and as a graph when it recurs.
//!
//! A batch is its own key among the graphs. It spells out every kernel, grid, argument and address, so a graph is
//! replayed only for exactly the work that it captured, whatever the plan's branches, loops and states did to get there.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use onrush_artifact::KernelId;

use super::handles::{Address, Event, Graph, Stream};
use super::program::Program;
use crate::Error;

/// How many graphs a session keeps, and how many other batches it remembers. As these are equal, a cycle of batches
/// that is too long to keep is not noticed either, and nothing is captured only to be thrown away.
const MAX_GRAPHS: usize = 64;

/// A longer batch is submitted at once, so that a long loop takes bounded memory.
const MAX_COMMANDS: usize = 4096;

/// Where a buffer is. Only a weight's address is certain before the batch is submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Location {
    Fixed(Address),
    /// A region of the arena.
    Region(usize),
    /// The value of a state.
    Held(usize),
    /// Where a state's next value is computed.
    Spare(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Command {
    /// It takes the next `parameters` words.
    Launch { kernel: KernelId, blocks: u32, parameters: usize },
    /// It takes the next two words: from, and to.
    Copy { bytes: usize },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Batch {
    commands: Vec<Command>,
    /// Those of the commands, and then the serial numbers of the allocations that they may point into.
    words: Vec<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    batch: Batch,
    /// The words that are offsets from an address that is still to be added.
    unresolved: Vec<(usize, Location)>,
    /// How many of the words belong to a command so far.
    taken: usize,
    /// Least recently used first, each with its hash.
    graphs: VecDeque<(u64, Batch, Graph)>,
    /// The hashes of the latest batches that were launched one by one.
    seen: VecDeque<u64>,
}

impl Queue {
    /// Gives the next command an integer.
    pub fn push(&mut self, word: u64) {
        self.batch.words.push(word);
    }

    /// Gives the next command an address.
    pub fn push_address(&mut self, location: Location, offset: usize) {
        self.unresolved.push((self.batch.words.len(), location));
        self.push(offset as u64);
    }

    /// Adds a launch, whose parameters have been pushed, of a kernel that is loaded.
    pub fn launch(&mut self, kernel: KernelId, blocks: u32) {
        self.add(Command::Launch { kernel, blocks, parameters: self.batch.words.len() - self.taken });
    }

    pub fn copy(&mut self, from: Location, to: Location, offset: usize, bytes: usize) {
        self.push_address(from, 0);
        self.push_address(to, offset);
        self.add(Command::Copy { bytes });
    }

    fn add(&mut self, command: Command) {
        self.batch.commands.push(command);
        self.taken = self.batch.words.len();
    }

    pub fn is_full(&self) -> bool {
        self.batch.commands.len() >= MAX_COMMANDS
    }

    /// Drops the commands.
    pub fn clear(&mut self) {
        self.batch.commands.clear();
        self.batch.words.clear();
        self.unresolved.clear();
        self.taken = 0;
    }

    /// Drops the graphs, which are of no more use once the arena has moved.
    pub fn forget(&mut self) {
        self.graphs.clear();
        self.seen.clear();
    }

    /// Completes the batch, given each location's address and the serial numbers of the allocations that hold those.
    pub fn resolve(&mut self, address: &dyn Fn(Location) -> Address, serials: &mut dyn Iterator<Item = u64>) {
        self.unresolved.drain(..).for_each(|(word, location)| self.batch.words[word] += address(location));
        self.batch.words.extend(serials);
    }

    /// Starts the batch, which is resolved.
    pub fn submit(&mut self, program: &Program, stream: &Stream) -> Result<(), Error> {
        let enqueue = |batch: &Batch| batch.enqueue(program, stream, &mut || Ok(()));
        // One launch is quicker than one graph.
        if self.batch.commands.len() < 2 {
            return enqueue(&self.batch);
        }
        let mut hasher = DefaultHasher::new();
        self.batch.hash(&mut hasher);
        let hash = hasher.finish();

        let known = self.graphs.iter().position(|(other, batch, _)| *other == hash && *batch == self.batch);
        let entry = if let Some(index) = known {
            self.graphs.remove(index)
        } else if let Some(index) = self.seen.iter().position(|&other| other == hash) {
            self.seen.remove(index);
            // Another thread can spoil a capture, by waiting for the whole device. Nothing has run then.
            stream.capture(|| enqueue(&self.batch)).ok().map(|graph| (hash, self.batch.clone(), graph))
        } else {
            remember(&mut self.seen, hash);
            None
        };
        let Some(mut entry) = entry else { return enqueue(&self.batch) };
        stream.replay(&mut entry.2)?;
        remember(&mut self.graphs, entry);
        Ok(())
    }

    /// Runs the batch, which is resolved, to its end. Returns how long each command took.
    pub fn time(&self, program: &Program, stream: &Stream) -> Result<Vec<Duration>, Error> {
        let events = (0..=self.batch.commands.len()).map(|_| Event::timed(stream.context()));
        let events = events.collect::<Result<Vec<_>, _>>()?;
        let mut unused = events.iter();
        let mut mark = || unused.next().map_or(Ok(()), |event| stream.record(event));
        mark()?;
        self.batch.enqueue(program, stream, &mut mark)?;
        stream.synchronize()?;
        events.windows(2).map(|pair| pair[1].since(&pair[0])).collect()
    }
}

fn remember<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() == MAX_GRAPHS {
        list.pop_front();
    }
    list.push_back(item);
}

impl Batch {
    fn enqueue(
        &self,
        program: &Program,
        stream: &Stream,
        after_each: &mut dyn FnMut() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut words, mut pointers) = (&self.words[..], Vec::<*mut c_void>::new());
        for &command in &self.commands {
            match command {
                Command::Launch { kernel, blocks, parameters } => {
                    pointers.clear();
                    pointers.extend(words[..parameters].iter().map(|word| (&raw const *word).cast_mut().cast()));
                    words = &words[parameters..];
                    // SAFETY: an artifact is trusted to give each kernel the parameters that it has.
                    unsafe { stream.launch(program.loaded(kernel), blocks, &mut pointers) }?;
                }
                Command::Copy { bytes } => {
                    stream.copy(words[0], words[1], bytes)?;
                    words = &words[2..];
                }
            }
            after_each()?;
        }
        Ok(())
    }
}
