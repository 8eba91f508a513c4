//! The steps that load a weight into a staging slot and wait for it.
//!
//! What is on the disk is handed to the readers at the load, and arrives while kernels run. What is in the file cache
//! takes processor time to copy, and a reader would take that from one of the threads that share a kernel, and so hold
//! up all. Unless cores are idle, all the threads therefore copy it together at the wait.

use std::io;
use std::sync::Arc;

use super::file::{Transfer, WeightFile, Whereabouts};
use super::readers::{READERS, Readers, Request};
use super::region::Region;
use crate::execute::Address;
use crate::{Error, Threads};

#[derive(Debug)]
pub(super) struct Staging {
    /// Before the region, so that they have stopped when it is unmapped.
    readers: Option<Readers>,
    region: Region,
    slots: Vec<Slot>,
    /// Whether the last weight was in the cache. Finding that one is not takes time, which is left to the readers.
    is_warm: bool,
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    /// Where the slot's buffer is, and its size.
    contents: (Address, usize),
    pending: Pending,
}

#[derive(Clone, Copy, Debug)]
enum Pending {
    Nothing,
    Copy(Transfer),
    Readers,
}

impl Staging {
    pub fn new(bytes: u64, slots: usize) -> Result<Self, Error> {
        let region = Region::new(bytes)?;
        let slots = vec![Slot { contents: (region.at(0), 0), pending: Pending::Nothing }; slots];
        Ok(Self { readers: None, region, slots, is_warm: true })
    }

    pub fn at(&self, offset: u64) -> Address {
        self.region.at(offset)
    }

    pub fn contents(&self, slot: usize) -> (Address, usize) {
        self.slots[slot].contents
    }

    /// Lets a slot stand for memory that needs no reading.
    pub fn stand_for(&mut self, slot: usize, contents: (Address, usize)) {
        self.slots[slot] = Slot { contents, pending: Pending::Nothing };
    }

    /// # Safety
    /// The transfer must go to the slot's own part of the region, as [`WeightFile::read_direct`] needs it. Nothing may
    /// use that part until the wait, or until [`Self::cancel`].
    pub unsafe fn load(
        &mut self,
        slot: usize,
        file: &Arc<WeightFile>,
        transfer: Transfer,
        threads: usize,
        cores: usize,
    ) {
        self.slots[slot] = Slot { contents: (transfer.to, transfer.size), pending: Pending::Copy(transfer) };
        let whereabouts = self.is_warm.then(|| file.probe(transfer));
        self.is_warm = whereabouts == Some(Whereabouts::Cache);
        let readers_keep_up = threads <= READERS && threads + READERS.min(threads) <= cores;
        if self.is_warm && !readers_keep_up {
            return;
        }
        self.readers.take_if(|readers| readers.are_lost());
        self.readers = self.readers.take().or_else(|| Readers::start(file));
        if let Some(readers) = &self.readers {
            // SAFETY: the caller vouches for the memory.
            unsafe { readers.request(Request { ticket: slot, transfer, whereabouts }) };
            self.slots[slot].pending = Pending::Readers;
        }
    }

    /// Returns how many bytes were read.
    pub fn wait(&mut self, slot: usize, file: &WeightFile, threads: &Threads) -> io::Result<usize> {
        match (std::mem::replace(&mut self.slots[slot].pending, Pending::Nothing), &self.readers) {
            // SAFETY: the caller of `load` vouched for the memory until now.
            (Pending::Copy(transfer), _) => unsafe { file.read_shared(transfer, threads) }?,
            (Pending::Readers, Some(readers)) => self.is_warm = readers.wait(slot)? == Whereabouts::Cache,
            _ => return Ok(0),
        }
        Ok(self.slots[slot].contents.1)
    }

    /// Ends the loads of a run that has failed.
    pub fn cancel(&mut self) {
        self.readers.iter().filter(|readers| !readers.are_lost()).for_each(Readers::cancel);
    }
}
