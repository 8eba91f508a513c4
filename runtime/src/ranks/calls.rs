//! How rank 0 leads the others through a call.
//!
//! It broadcasts a header of words: the entry, what the states are to be, and the shape of each input that is given.
//! The inputs' elements follow, to those ranks whose plans read them. Every rank then runs, and all meet at the end, so
//! that a call succeeds only if it has on every rank.
//!
//! Resetting and truncating send nothing. The next step's header says how much of the states is left.

use std::ptr::{from_mut, from_ref, slice_from_raw_parts_mut};

use onrush_artifact::{Entry, GENERATE_ENTRY, MAIN_ENTRY, Place, STEP_ENTRY};

use super::{Link, Transfer};
use crate::inputs::Inputs;
use crate::{Error, Model, Session, Tensor, TensorView};

const ENTRIES: [&str; 3] = [MAIN_ENTRY, STEP_ENTRY, GENERATE_ENTRY];

/// What a call starts from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Carried {
    /// It is no step.
    Nothing,
    /// It is a first step.
    Fresh,
    /// The states that the last step left, with this many positions in the caches.
    Positions(usize),
}

impl Carried {
    fn encode(self) -> u64 {
        match self {
            Self::Nothing => 0,
            Self::Fresh => 1,
            Self::Positions(length) => 2 + length as u64,
        }
    }

    fn decode(word: u64) -> Self {
        match word {
            0 => Self::Nothing,
            1 => Self::Fresh,
            _ => Self::Positions(word as usize - 2),
        }
    }
}

#[derive(Default)]
pub(super) struct Calls {
    /// By rank, entry and input: 1 if the elements are needed.
    wanted: Vec<u8>,
    inputs: usize,
    /// How many first steps there have been. The other ranks hold the states that follow from the last.
    epoch: u64,
}

impl Calls {
    fn wants(&self, rank: u32, entry: usize, input: usize) -> bool {
        self.wanted[(rank as usize * ENTRIES.len() + entry) * self.inputs + input] != 0
    }
}

impl Link {
    /// Compares the ranks' artifacts, and tells each what the others need.
    pub(super) fn meet(&mut self, model: &Model) -> Result<(), Error> {
        let identities = self.all_gather(self.world(), &model.artifact().container().identity().to_le_bytes())?;
        if let Some(odd) = identities.chunks(8).position(|identity| *identity != identities[..8]) {
            let advice = "compile it once, and give every rank a copy of that file";
            return Err(Error::Unsupported(format!("ranks 0 and {odd} have loaded different artifacts; {advice}")));
        }
        // Ranks may run the code of different targets, but GPUs exchange their data by another way than CPUs.
        let kinds = self.all_gather(self.world(), &[u8::from(model.artifact().part().is_cuda())])?;
        if let Some(odd) = kinds.iter().position(|kind| *kind != kinds[0]) {
            let problem = format!("only one of ranks 0 and {odd} runs on a GPU; choose for all with --device");
            return Err(Error::Unsupported(problem));
        }
        self.open_groups(model.artifact().manifest())?;
        let inputs = model.inputs().len();
        let mut wanted = vec![0; ENTRIES.len() * inputs];
        for (index, entry) in (0..ENTRIES.len()).filter_map(|index| Some((index, find_entry(model, index)?))) {
            let read = entry.plans.iter().flat_map(|plan| &plan.buffers).filter_map(|buffer| match buffer.place {
                Place::Input(input) => Some(input),
                _ => None,
            });
            let replaced = model.state_table().iter().filter(|state| state.appends.is_none()).map(|state| state.input);
            read.chain(replaced).for_each(|input| wanted[index * inputs + input as usize] = 1);
        }
        self.calls = Calls { wanted: self.all_gather(self.world(), &wanted)?, inputs, epoch: 0 };
        Ok(())
    }

    /// Checks that the ranks hold a session's states. `epoch` is the session's own record of that.
    pub fn claim(&mut self, carried: Carried, epoch: &mut u64) -> Result<(), Error> {
        if carried == Carried::Fresh {
            self.calls.epoch += 1;
            *epoch = self.calls.epoch;
        }
        if carried != Carried::Nothing && *epoch != self.calls.epoch {
            let reason = "the ranks of a sharded model hold the state of one session, and another has stepped since";
            return Err(Error::Unsupported(format!("{reason}; reset this session to start again")));
        }
        Ok(())
    }

    /// On rank 0, tells the others of a call.
    pub fn announce(&mut self, entry: &Entry, carried: Carried, inputs: &Inputs) -> Result<(), Error> {
        if self.rank() != 0 {
            return Ok(());
        }
        let index = ENTRIES.iter().position(|name| *name == entry.name).expect("sessions call no other entry");
        let given = || (0..entry.inputs.len()).filter_map(|input| Some((input, inputs.given(input)?)));
        let mut header = vec![index as u64, carried.encode()];
        for (input, tensor) in given() {
            header.extend([input, tensor.shape().len()].iter().chain(tensor.shape()).map(|&word| word as u64));
        }
        self.share(&mut header)?;
        let transfers =
            given().flat_map(|(input, tensor)| self.deliveries(index, input, from_ref(tensor.bytes()).cast_mut()));
        // SAFETY: the inputs are borrowed for the whole call, and rank 0 only reads them.
        unsafe { self.complete(self.world(), transfers.collect::<Vec<_>>()) }
    }

    /// Returns when every rank has come to the end of the call.
    pub fn conclude(&mut self) -> Result<(), Error> {
        // SAFETY: a barrier has no memory.
        unsafe { self.complete(self.world(), [Transfer::Barrier]) }
    }

    /// An empty header stands for the end.
    pub(super) fn dismiss(&mut self) -> Result<(), Error> {
        self.share(&mut Vec::new())
    }

    /// Gives every rank the words of rank 0.
    fn share(&mut self, words: &mut Vec<u64>) -> Result<(), Error> {
        let mut broadcast = |words: &mut [u64]| {
            let data = slice_from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words));
            // SAFETY: the words are borrowed for the whole call, and any bytes make a word.
            unsafe { self.complete(self.world(), [Transfer::Broadcast { data }]) }
        };
        let mut count = [words.len() as u64];
        broadcast(&mut count)?;
        words.resize(count[0] as usize, 0);
        broadcast(words)
    }

    /// This rank's part in taking an input to the ranks that need it.
    fn deliveries(&self, entry: usize, input: usize, data: *mut [u8]) -> Vec<Transfer> {
        let others = 1..self.world().size;
        let wants = |rank: &u32| self.calls.wants(*rank, entry, input);
        let send = |rank| Transfer::Messages { send: Some((rank, data.cast_const())), receive: None };
        match self.rank() {
            _ if others.clone().all(|rank| wants(&rank)) => vec![Transfer::Broadcast { data }],
            0 => others.filter(wants).map(send).collect(),
            rank if wants(&rank) => vec![Transfer::Messages { send: None, receive: Some((0, data)) }],
            _ => vec![],
        }
    }

    /// On another rank, the next call. There is none once rank 0 has dismissed it.
    fn receive<'a>(&mut self, model: &'a Model) -> Result<Option<Call<'a>>, Error> {
        let mut header = Vec::new();
        self.share(&mut header)?;
        let [index, carried, ref rest @ ..] = header[..] else { return Ok(None) };
        let (index, mut rest) = (index as usize, rest);
        let entry = find_entry(model, index).ok_or_else(|| Error::Internal("the ranks' entries differ".into()))?;

        let (mut inputs, mut transfers) = (Vec::new(), Vec::new());
        while let [input, rank, ref more @ ..] = *rest {
            let (input, shape) =
                (input as usize, more[..rank as usize].iter().map(|&size| size as usize).collect::<Vec<_>>());
            let is_wanted = self.calls.wants(self.rank(), index, input);
            let mut elements = is_wanted.then(|| Tensor::zeros(entry.inputs[input].dtype, &shape)).transpose()?;
            transfers
                .extend(elements.iter_mut().flat_map(|it| self.deliveries(index, input, from_mut(it.bytes_mut()))));
            inputs.push((input, shape, elements));
            rest = &more[rank as usize..];
        }
        // SAFETY: the tensors' memory stays where it is when they move, and nothing else touches it during the call.
        unsafe { self.complete(self.world(), transfers)? };
        Ok(Some(Call { entry, carried: Carried::decode(carried), inputs }))
    }
}

struct Call<'a> {
    entry: &'a Entry,
    carried: Carried,
    /// Each with its shape, and its elements if this rank reads them.
    inputs: Vec<(usize, Vec<usize>, Option<Tensor>)>,
}

/// Makes each call that rank 0 announces.
pub(super) fn serve(session: &mut Session) -> Result<(), Error> {
    let model = session.model().clone();
    let next = || model.link()?.map_or(Ok(None), |mut link| link.receive(&model));
    while let Some(Call { entry, carried, inputs }) = next()? {
        let views = inputs.iter().map(|(input, shape, elements)| {
            let port = &entry.inputs[*input];
            (&port.name[..], elements.as_ref().map_or_else(|| TensorView::hollow(port.dtype, shape), Tensor::view))
        });
        let views: Vec<_> = views.collect();
        match carried {
            Carried::Fresh => session.reset(),
            Carried::Positions(length) if length != session.length() => session.truncate(length)?,
            Carried::Positions(_) | Carried::Nothing => {}
        }
        if carried == Carried::Nothing { session.run(&views) } else { session.advance(&entry.name, &views) }?;
    }
    Ok(())
}

fn find_entry(model: &Model, index: usize) -> Option<&Entry> {
    model.artifact().manifest().entries.iter().find(|entry| entry.name == ENTRIES[index])
}
