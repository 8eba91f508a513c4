//! The entry points of `nccl.h`. Unlike NCCL, they want the communicator's context to be current.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};

use super::control::lend;
use super::{Out, give, in_context, installation};
use crate::driver::{Handle, Work};
use crate::error::{Code, Result};
use crate::nccl::{Call, Communicator, Element, Failure, Kind, unique_id};

/// An `ncclResult_t`.
type Status = u32;

const CUDA_ERROR: Status = 1;
const INVALID_ARGUMENT: Status = 4;

const VERSION: i32 = 22_304;
const SUM: u32 = 0;

#[repr(C)]
struct UniqueId([u8; 128]);

#[derive(Default)]
struct Group {
    depth: usize,
    calls: Vec<(Handle, Call)>,
}

thread_local! {
    static GROUP: RefCell<Group> = RefCell::default();
    static LAST_ERROR: RefCell<String> = RefCell::default();
}

/// For a status of the driver's.
fn translated(status: u32) -> Status {
    match status {
        0 => 0,
        _ if status == Code::InvalidValue as u32 => INVALID_ARGUMENT,
        _ => CUDA_ERROR,
    }
}

/// A call that may be made while another thread is in the driver. So it takes the machine only to report a fault.
fn unlocked(name: &str, result: Result) -> Status {
    result.map_or_else(|error| translated(installation().call(name, |_| Err(error))), |()| 0)
}

fn failed(Failure(status, text): &Failure) -> Status {
    LAST_ERROR.set(text.clone());
    *status
}

fn live(communicator: Option<&'static Communicator>) -> Result<&'static Communicator> {
    communicator.filter(|it| !it.is_closed()).ok_or_else(|| Code::InvalidValue.fault("the communicator was destroyed"))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(version: Out<i32>) -> Status {
    unlocked("ncclGetVersion", give(version, VERSION))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(status: Status) -> *const c_char {
    let texts = [c"no error", c"CUDA failed", c"a system call failed", c"internal error", c"invalid argument"];
    let more = [c"invalid usage", c"a remote process exited or the network failed"];
    texts.iter().chain(&more).nth(status as usize).unwrap_or(&c"unknown result").as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(_: Option<&Communicator>) -> *const c_char {
    lend(LAST_ERROR.with_borrow(String::clone))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: Out<UniqueId>) -> Status {
    let (text, mut bytes) = (unique_id(), [0; _]);
    bytes[..text.len()].copy_from_slice(text.as_bytes());
    unlocked("ncclGetUniqueId", give(id, UniqueId(bytes)))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(out: Out<&'static Communicator>, size: u32, id: UniqueId, rank: u32) -> Status {
    let (id, mut place) = (CStr::from_bytes_until_nul(&id.0).unwrap_or_default().to_string_lossy(), None);
    let status = in_context("ncclCommInitRank", |machine, device| {
        if id.is_empty() || rank >= size || size > 256 {
            return Err(Code::InvalidValue.fault("the id is not NCCL's, or there is no such rank"));
        }
        place = Some((device, machine.settings.patience));
        Ok(())
    });
    let Some((device, patience)) = place else { return translated(status) };
    match Communicator::join(&id, rank as usize, size as usize, device, patience) {
        Ok(communicator) => unlocked("ncclCommInitRank", give(out, Box::leak(Box::new(communicator)))),
        Err(failure) => failed(&failure),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(communicator: Option<&'static Communicator>, out: Out<Status>) -> Status {
    unlocked("ncclCommGetAsyncError", live(communicator).and_then(|it| give(out, it.failure.get().map_or(0, failed))))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(communicator: Option<&'static Communicator>) -> Status {
    unlocked("ncclCommAbort", live(communicator).map(Communicator::close))
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupStart() -> Status {
    GROUP.with_borrow_mut(|group| group.depth += 1);
    0
}

#[unsafe(no_mangle)]
extern "C" fn ncclGroupEnd() -> Status {
    let Group { depth, calls } = GROUP.take();
    if depth > 1 {
        GROUP.set(Group { depth: depth - 1, calls });
        return 0;
    }
    translated(in_context("ncclGroupEnd", |machine, device| {
        if depth == 0 {
            return Err(Code::InvalidValue.fault("no group has been started"));
        }
        let (streams, calls): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
        let Some(&stream) = streams.first() else { return Ok(()) };
        let index = machine.stream(device, stream)?;
        // Whether a call is captured must be the same on every rank, which nothing here could check.
        if streams.iter().any(|&other| other != stream) || machine.capture_status(index)? != 0 {
            return Err(Code::NotSupported.fault("a capture, or a group over several streams, is not simulated"));
        }
        machine.submit(index, Work::Nccl(calls.into()))
    }))
}

/// Adds a call to the thread's group, or to one of its own.
fn add(
    name: &str,
    kind: Kind,
    [from, to]: [u64; 2],
    (count, element): (usize, u32),
    communicator: Option<&'static Communicator>,
    stream: Handle,
) -> Status {
    ncclGroupStart();
    let status = in_context(name, |machine, device| {
        let call =
            Call { communicator: live(communicator)?, kind, from, to, count, element: Element::numbered(element)? };
        if call.communicator.device != device {
            return Err(Code::InvalidValue.fault("the communicator is for another device"));
        }
        call.check(machine)?;
        GROUP.with_borrow_mut(|group| group.calls.push((stream, call)));
        Ok(())
    });
    translated(status).max(ncclGroupEnd())
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    from: u64,
    to: u64,
    count: usize,
    element: u32,
    operation: u32,
    communicator: Option<&'static Communicator>,
    stream: Handle,
) -> Status {
    match operation {
        SUM => add("ncclAllReduce", Kind::Sum, [from, to], (count, element), communicator, stream),
        _ => unlocked("ncclAllReduce", Err(Code::InvalidValue.fault("only sums are simulated"))),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllGather(
    from: u64,
    to: u64,
    count: usize,
    element: u32,
    communicator: Option<&'static Communicator>,
    stream: Handle,
) -> Status {
    add("ncclAllGather", Kind::AllGather, [from, to], (count, element), communicator, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclBroadcast(
    from: u64,
    to: u64,
    count: usize,
    element: u32,
    root: u32,
    communicator: Option<&'static Communicator>,
    stream: Handle,
) -> Status {
    add("ncclBroadcast", Kind::Broadcast { root: root as usize }, [from, to], (count, element), communicator, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclSend(
    from: u64,
    count: usize,
    element: u32,
    peer: u32,
    communicator: Option<&'static Communicator>,
    stream: Handle,
) -> Status {
    add("ncclSend", Kind::Send { peer: peer as usize }, [from, 0], (count, element), communicator, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclRecv(
    to: u64,
    count: usize,
    element: u32,
    peer: u32,
    communicator: Option<&'static Communicator>,
    stream: Handle,
) -> Status {
    add("ncclRecv", Kind::Receive { peer: peer as usize }, [0, to], (count, element), communicator, stream)
}
