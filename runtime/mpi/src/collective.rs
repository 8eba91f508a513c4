//! A collective on its way through its stages.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::ops::Range;
use std::ptr::null_mut;

use mpi::ffi::{self, MPI_Datatype, MPI_Request};
use mpi::raw::AsRaw;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Equivalence};
use onrush_runtime::DType;

use crate::stages::{self, Stage};

pub struct Collective {
    data: *mut u8,
    dtype: DType,
    /// This rank's part of an all-gather. That of an all-reduce is in the scratch.
    part: Option<*const u8>,
    stages: VecDeque<Stage>,
    /// That of the first stage, once it has begun.
    request: Option<MPI_Request>,
    /// The counts and displacements of that stage, which MPI reads until it ends.
    tables: [Vec<c_int>; 4],
}

impl Collective {
    fn new(data: *mut u8, stages: impl IntoIterator<Item = Stage>) -> Self {
        let (stages, tables) = (stages.into_iter().collect(), Default::default());
        Self { data, dtype: DType::U8, part: None, stages, request: None, tables }
    }

    pub fn barrier() -> Self {
        Self::new(null_mut(), [Stage::Barrier])
    }

    pub fn broadcast(data: *mut [u8]) -> Self {
        Self::new(data.cast(), stages::broadcast(0, 0..data.len()))
    }

    pub fn all_reduce(data: *mut [u8], dtype: DType, members: usize) -> Self {
        Self { dtype, ..Self::new(data.cast(), stages::all_reduce(data.len(), dtype.size(), members)) }
    }

    pub fn all_gather(from: *const [u8], to: *mut [u8], sizes: &[usize]) -> Self {
        Self { part: Some(from.cast()), ..Self::new(to.cast(), stages::all_gather(sizes)) }
    }

    pub fn is_done(&self) -> bool {
        self.stages.is_empty()
    }

    /// Goes as far as it can without waiting, and tells whether a stage has ended.
    ///
    /// # Safety
    /// The memory is lent, and nothing else uses the scratch, until it is done.
    pub unsafe fn advance(&mut self, among: &SimpleCommunicator, scratch: &mut Vec<u64>) -> bool {
        let before = self.stages.len();
        while !self.is_done() {
            // SAFETY: as the caller promises. A stage ends only after its request.
            unsafe {
                match self.request.as_mut().map(has_ended) {
                    None => self.begin_stage(among, scratch),
                    Some(true) => self.end_stage(among.rank() as usize, scratch),
                    Some(false) => break,
                }
            }
        }
        self.stages.len() < before
    }

    unsafe fn begin_stage(&mut self, among: &SimpleCommunicator, scratch: &mut Vec<u64>) {
        let (member, among, byte) = (among.rank() as usize, among.as_raw(), datatype(DType::U8));
        let at = |range: &Range<usize>| self.data.wrapping_add(range.start);
        let mut room = |bytes: usize| {
            scratch.resize(scratch.len().max(bytes.div_ceil(size_of::<u64>())), 0);
            scratch.as_mut_ptr().cast::<u8>()
        };
        let [counts, starts, counts_in, starts_in] = &mut self.tables;
        if let Stage::SumParts(parts) | Stage::Gather(parts) = &self.stages[0] {
            *counts = parts.iter().map(|part| part.len() as c_int).collect();
            *starts = parts.iter().map(|part| (part.start - parts[0].start) as c_int).collect();
        }
        // SAFETY: the stage's ranges lie in the data and can be counted. The tables stay as they are until it ends.
        unsafe {
            let request = self.request.insert(ffi::RSMPI_REQUEST_NULL);
            match &self.stages[0] {
                Stage::Barrier => ffi::MPI_Ibarrier(among, request),
                Stage::Broadcast { root, data, within } => {
                    if let Some(part) = self.part.filter(|_| *root == member) {
                        at(data).copy_from_nonoverlapping(part.add(*within), data.len());
                    }
                    ffi::MPI_Ibcast(at(data).cast(), data.len() as c_int, byte, *root as c_int, among, request)
                }
                Stage::Sum(data) => {
                    let (terms, count) = (room(data.len()), (data.len() / self.dtype.size()) as c_int);
                    terms.copy_from_nonoverlapping(at(data), data.len());
                    let (terms, sums, element) = (terms.cast(), at(data).cast(), datatype(self.dtype));
                    ffi::MPI_Iallreduce(terms, sums, count, element, ffi::RSMPI_SUM, among, request)
                }
                Stage::SumParts(parts) => {
                    // The others' terms of this rank's part arrive one after another.
                    let (own, all) = (std::mem::take(&mut counts[member]), 0..parts.len());
                    *counts_in = all.clone().map(|other| if other == member { 0 } else { own }).collect();
                    *starts_in = all.map(|other| own * (other - usize::from(other > member)) as c_int).collect();
                    let (from, to) = (at(&parts[0]).cast(), room(own as usize * (parts.len() - 1)).cast());
                    let [counts, starts, counts_in, starts_in] = self.tables.each_ref().map(|table| table.as_ptr());
                    ffi::MPI_Ialltoallv(from, counts, starts, byte, to, counts_in, starts_in, byte, among, request)
                }
                Stage::Gather(parts) => {
                    let (from, to) = (self.part.unwrap_or_else(|| room(0)).cast(), at(&parts[0]).cast());
                    let (own, counts, starts) = (counts[member], counts.as_ptr(), starts.as_ptr());
                    ffi::MPI_Iallgatherv(from, own, byte, to, counts, starts, byte, among, request)
                }
            };
        }
    }

    unsafe fn end_stage(&mut self, member: usize, scratch: &mut [u64]) {
        self.request = None;
        let Some(Stage::SumParts(parts)) = self.stages.pop_front() else { return };
        let (own, sums) = (&parts[member], scratch.as_mut_ptr().cast::<u8>());
        let (count, element) = ((own.len() / self.dtype.size()) as c_int, datatype(self.dtype));
        let others = (1..parts.len() - 1).map(|other| sums.wrapping_add(other * own.len()));
        for terms in others.chain([self.data.wrapping_add(own.start)]) {
            // SAFETY: the scratch holds a part of this length for each other member, aligned to its elements.
            unsafe { ffi::MPI_Reduce_local(terms.cast(), sums.cast(), count, element, ffi::RSMPI_SUM) };
        }
    }
}

/// A request is not tested again once it has ended.
pub fn has_ended(request: &mut MPI_Request) -> bool {
    let mut has_ended = 0;
    // SAFETY: the request is one that MPI has made.
    unsafe { ffi::MPI_Test(request, &mut has_ended, ffi::RSMPI_STATUS_IGNORE) };
    has_ended != 0
}

/// Only sums need a type. All else travels as bytes.
pub fn datatype(dtype: DType) -> MPI_Datatype {
    let datatype = match dtype {
        DType::I32 => i32::equivalent_datatype(),
        DType::I64 => i64::equivalent_datatype(),
        DType::F32 => f32::equivalent_datatype(),
        DType::F64 => f64::equivalent_datatype(),
        _ => u8::equivalent_datatype(),
    };
    datatype.as_raw()
}
