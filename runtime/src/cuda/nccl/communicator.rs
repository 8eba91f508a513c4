//! One of NCCL's communicators, and the calls that make up each transfer.

use std::ptr;

use cudarc::nccl::sys::{ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclResult_t, ncclUniqueId};
use onrush_artifact::{DType, Group};

use super::library::{check, nccl};
use crate::Error;
use crate::cuda::handles::Stream;
use crate::ranks::{Link, Transfer};

/// Whatever is only moved travels as this, so that every type can.
const BYTE: ncclDataType_t = ncclDataType_t::ncclUint8;

pub(super) struct Communicator {
    raw: ncclComm_t,
    pub group: Group,
}

// SAFETY: any thread may use a communicator, one at a time.
unsafe impl Send for Communicator {}

impl Communicator {
    /// Joins the GPU of the current context to those of the group's other members, which all do the same.
    pub fn join(link: &mut Link, group: Group) -> Result<Self, Error> {
        let (index, mut id, mut raw) = (group.index(link.rank()), ncclUniqueId { internal: [0; _] }, ptr::null_mut());
        if index == 0 {
            // SAFETY: this writes one id.
            check(unsafe { nccl::ncclGetUniqueId(&mut id) }, "start")?;
        }
        let ids = link.all_gather(group, &id.internal.map(|byte| byte.to_ne_bytes()[0]))?;
        id.internal.iter_mut().zip(ids).for_each(|(own, first)| *own = first as _);
        // SAFETY: this writes one pointer.
        check(unsafe { nccl::ncclCommInitRank(&mut raw, group.size as i32, id, index as i32) }, "connect the GPUs")?;
        Ok(Self { raw, group })
    }

    /// What has gone wrong in the background, if anything.
    pub fn status(&self) -> ncclResult_t {
        let mut status = ncclResult_t::ncclSuccess;
        // SAFETY: the communicator is live, and this writes one status.
        match unsafe { nccl::ncclCommGetAsyncError(self.raw, &mut status) } {
            ncclResult_t::ncclSuccess => status,
            failure => failure,
        }
    }

    /// `peer` gives the number here of one that a message names. Both sides know which data is empty, and leave it out.
    pub fn enqueue(&self, transfer: &Transfer, peer: &dyn Fn(u32) -> i32, stream: &Stream) -> Result<(), Error> {
        let (raw, stream, action) = (self.raw, stream.raw().cast(), "exchange data");
        // SAFETY: the communicator and the stream are live, and all addresses are the device's. NCCL starts the calls of
        // a group together, so a rank's send and receive do not wait for each other.
        unsafe {
            check(nccl::ncclGroupStart(), action)?;
            let statuses = match *transfer {
                Transfer::AllReduce { data, .. } if data.is_empty() => vec![],
                Transfer::AllReduce { data, dtype } => {
                    let (at, count) = (data.cast(), data.len() / dtype.size());
                    vec![nccl::ncclAllReduce(at, at, count, summed(dtype), ncclRedOp_t::ncclSum, raw, stream)]
                }
                Transfer::AllGather { from, to, ref sizes } if sizes.iter().all(|&it| it == from.len() && it > 0) => {
                    vec![nccl::ncclAllGather(from.cast(), to.cast(), from.len(), BYTE, raw, stream)]
                }
                // NCCL gathers only equal parts.
                Transfer::AllGather { from, to, ref sizes } => {
                    let broadcast = |root: usize| {
                        let to = to.wrapping_byte_add(sizes[..root].iter().sum());
                        nccl::ncclBroadcast(from.cast(), to.cast(), sizes[root], BYTE, root as i32, raw, stream)
                    };
                    (0..sizes.len()).filter(|&root| sizes[root] > 0).map(broadcast).collect()
                }
                Transfer::Messages { send, receive } => {
                    let send = send.filter(|(_, data)| !data.is_empty());
                    let receive = receive.filter(|(_, data)| !data.is_empty());
                    let sent = send.map(|(to, it)| nccl::ncclSend(it.cast(), it.len(), BYTE, peer(to), raw, stream));
                    let received =
                        receive.map(|(from, it)| nccl::ncclRecv(it.cast(), it.len(), BYTE, peer(from), raw, stream));
                    sent.into_iter().chain(received).collect()
                }
                Transfer::Broadcast { .. } | Transfer::Barrier => unreachable!("no plan has these"),
            };
            statuses.into_iter().chain([nccl::ncclGroupEnd()]).try_for_each(|status| check(status, action))
        }
    }
}

fn summed(dtype: DType) -> ncclDataType_t {
    match dtype {
        DType::I32 => ncclDataType_t::ncclInt32,
        DType::I64 => ncclDataType_t::ncclInt64,
        DType::F32 => ncclDataType_t::ncclFloat32,
        DType::F64 => ncclDataType_t::ncclFloat64,
        _ => unreachable!("a verified plan sums no other type"),
    }
}

/// Aborting is the one way to free a communicator that never waits for other ranks. It ends the calls under way.
impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: the communicator is live, and is not used again.
        unsafe { nccl::ncclCommAbort(self.raw) };
    }
}
