//! Allocations, copies and memsets. What waits for what follows "API synchronization behavior" in the driver's manual.

use std::sync::{Arc, Mutex};

use super::{Out, Status, give, in_context, releasing};
use crate::driver::{Handle, Machine, Work};
use crate::error::{Code, Result};
use crate::memory::Contents;

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Status {
    in_context("cuMemGetInfo", |machine, device| {
        give(free, machine.settings.memory - machine.devices[device].used).and(give(total, machine.settings.memory))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, bytes: usize) -> Status {
    in_context("cuMemAlloc", |machine, device| give(address, machine.allocate(bytes, Some(device))?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Status {
    releasing("cuMemFree", |machine, _| if address == 0 { Ok(()) } else { machine.free(address, false) })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: Out<u64>, bytes: usize, _flags: u32) -> Status {
    in_context("cuMemHostAlloc", |machine, _| give(address, machine.allocate(bytes, None)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocHost_v2(address: Out<u64>, bytes: usize) -> Status {
    cuMemHostAlloc(address, bytes, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> Status {
    releasing("cuMemFreeHost", |machine, _| machine.free(address, true))
}

/// Checks that bytes lie in one allocation.
fn check(machine: &Machine, address: u64, bytes: usize) -> Result {
    let found = machine.memory.find(address, bytes);
    found.map(drop).map_err(|error| Code::InvalidValue.fault(error.fault.unwrap_or_default()))
}

/// Queues a copy. Without a stream it goes to the default one, and the host waits for it unless it stays on the device.
fn copy(machine: &mut Machine, device: usize, [to, from]: [u64; 2], bytes: usize, stream: Option<Handle>) -> Result {
    check(machine, to, bytes).and(check(machine, from, bytes))?;
    let index = machine.stream(device, stream.unwrap_or(0))?;
    machine.submit(index, Work::Copy { to, from, bytes })?;
    if stream.is_none() && (machine.memory.is_pinned(to) || machine.memory.is_pinned(from)) {
        machine.counters.syncs += 1;
        machine.wait_for_stream(index)?;
    }
    Ok(())
}

/// # Safety
/// `from` points to `bytes` bytes.
unsafe fn upload(to: u64, from: *const u8, bytes: usize, stream: Option<Handle>) -> Status {
    in_context("cuMemcpyHtoD", |machine, device| {
        if bytes == 0 {
            return Ok(());
        }
        if machine.memory.is_pinned(from as u64) {
            return copy(machine, device, [to, from as u64], bytes, stream);
        }
        check(machine, to, bytes)?;
        let index = machine.stream(device, stream.unwrap_or(0))?;
        // The call returns once pageable bytes are staged, which may be before they reach the device.
        if stream.is_none() {
            machine.counters.syncs += 1;
            machine.wait_for_stream(index)?;
        }
        // SAFETY: by this function's contract.
        let bytes = unsafe { std::slice::from_raw_parts(from, bytes) }.to_vec();
        machine.submit(index, Work::Upload { to, contents: Arc::new(Contents { bytes, unwritten: Vec::new() }) })
    })
}

/// # Safety
/// `to` has room for `bytes` bytes.
unsafe fn download(to: *mut u8, from: u64, bytes: usize, stream: Option<Handle>) -> Status {
    in_context("cuMemcpyDtoH", |machine, device| {
        if bytes == 0 {
            return Ok(());
        }
        if machine.memory.is_pinned(to as u64) {
            return copy(machine, device, [to as u64, from], bytes, stream);
        }
        check(machine, from, bytes)?;
        let (index, buffer) = (machine.stream(device, stream.unwrap_or(0))?, Arc::new(Mutex::new(Vec::new())));
        machine.submit(index, Work::Download { to: buffer.clone(), from, bytes })?;
        machine.counters.syncs += 1;
        machine.wait_for_stream(index)?;
        let buffer = buffer.lock().expect("no holder panics");
        // SAFETY: the buffer has `bytes` bytes, or none after a fault.
        unsafe { to.copy_from_nonoverlapping(buffer.as_ptr(), buffer.len()) };
        Ok(())
    })
}

fn on_device(to: u64, from: u64, bytes: usize, stream: Option<Handle>) -> Status {
    in_context("cuMemcpyDtoD", |machine, device| match bytes {
        0 => Ok(()),
        _ => copy(machine, device, [to, from], bytes, stream),
    })
}

fn fill(to: u64, pattern: &[u8], count: usize, stream: Handle) -> Status {
    in_context("cuMemset", |machine, device| {
        if count == 0 {
            return Ok(());
        }
        check(machine, to, count.saturating_mul(pattern.len()))?;
        if !to.is_multiple_of(pattern.len() as u64) {
            return Err(Code::InvalidValue.fault("the address is misaligned"));
        }
        let stream = machine.stream(device, stream)?;
        machine.submit(stream, Work::Fill { to, pattern: pattern.to_vec(), count })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoD_v2(to: u64, from: *const u8, bytes: usize) -> Status {
    // SAFETY: the contracts are the same.
    unsafe { upload(to, from, bytes, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: Handle) -> Status {
    // SAFETY: the contracts are the same.
    unsafe { upload(to, from, bytes, Some(stream)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, bytes: usize) -> Status {
    // SAFETY: the contracts are the same.
    unsafe { download(to, from, bytes, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: Handle) -> Status {
    // SAFETY: the contracts are the same.
    unsafe { download(to, from, bytes, Some(stream)) }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoD_v2(to: u64, from: u64, bytes: usize) -> Status {
    on_device(to, from, bytes, None)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle) -> Status {
    on_device(to, from, bytes, Some(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8_v2(to: u64, value: u8, count: usize) -> Status {
    fill(to, &[value], count, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, value: u8, count: usize, stream: Handle) -> Status {
    fill(to, &[value], count, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32_v2(to: u64, value: u32, count: usize) -> Status {
    fill(to, &value.to_le_bytes(), count, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32Async(to: u64, value: u32, count: usize, stream: Handle) -> Status {
    fill(to, &value.to_le_bytes(), count, stream)
}
