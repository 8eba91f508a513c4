//! Initialisation, devices and contexts.

use std::ffi::c_char;

use super::{
    Context, ContextHandle, Out, STACK, Status, current, give, give_text, in_context, initialized, installation,
};
use crate::driver::Machine;
use crate::error::{Code, Result, describe};
use crate::execute::host_is_capable;

fn ordinal(machine: &Machine, device: i32) -> Result<usize> {
    usize::try_from(device)
        .ok()
        .filter(|&index| index < machine.devices.len())
        .ok_or_else(|| Code::InvalidDevice.error())
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Status {
    installation().call("cuInit", |machine| {
        match (flags, machine.devices.len()) {
            _ if !host_is_capable() => return Err(Code::NotSupported.fault("the simulator needs a CPU with AVX2")),
            (1.., _) => return Err(Code::InvalidValue.fault("the flags must be 0")),
            (_, 0) => return Err(Code::NoDevice.error()),
            _ => machine.initialized = true,
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<u32>) -> Status {
    installation().call("cuDriverGetVersion", |machine| give(version, machine.settings.driver))
}

fn error_text(status: Status, which: usize, out: Out<*const c_char>) -> Status {
    let text = describe(status).map(|texts| texts[which].as_ptr());
    if give(out, text.unwrap_or_default()).is_ok() && text.is_some() { 0 } else { Code::InvalidValue as Status }
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(status: Status, name: Out<*const c_char>) -> Status {
    error_text(status, 0, name)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(status: Status, text: Out<*const c_char>) -> Status {
    error_text(status, 1, text)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<i32>) -> Status {
    initialized("cuDeviceGetCount", |machine| give(count, machine.devices.len() as i32))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<i32>, index: i32) -> Status {
    initialized("cuDeviceGet", |machine| give(device, ordinal(machine, index)? as i32))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut u8, size: i32, device: i32) -> Status {
    initialized("cuDeviceGetName", |machine| {
        ordinal(machine, device)?;
        // SAFETY: the caller's buffer has this size.
        unsafe { give_text(name, size.max(0) as usize, machine.settings.architecture.name) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) -> Status {
    initialized("cuDeviceTotalMem", |machine| ordinal(machine, device).and(give(bytes, machine.settings.memory)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<u32>, attribute: u32, device: i32) -> Status {
    initialized("cuDeviceGetAttribute", |machine| {
        ordinal(machine, device)?;
        let known = machine.settings.attribute(attribute);
        give(value, known.ok_or_else(|| Code::NotSupported.fault(format!("attribute {attribute} is not simulated")))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<&'static Context>, device: i32) -> Status {
    initialized("cuDevicePrimaryCtxRetain", |machine| {
        let device = ordinal(machine, device)?;
        machine.devices[device].retained += 1;
        give(context, &installation().contexts.get().expect("set with the machine")[device])
    })
}

/// The last release clears a sticky error. Unlike the real one it frees nothing, so that leaks stay visible.
#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Status {
    initialized("cuDevicePrimaryCtxRelease", |machine| {
        let device = ordinal(machine, device)?;
        let retained = machine.devices[device].retained.checked_sub(1);
        machine.devices[device].retained = retained.ok_or_else(|| Code::InvalidContext.fault("it is not retained"))?;
        if retained == Some(0) {
            machine.wait_for_all();
            machine.devices[device].sticky = None;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: ContextHandle) -> Status {
    let mut stack = STACK.get();
    if context.is_none() || stack.depth == stack.contexts.len() {
        return installation().call("cuCtxPushCurrent", |_| Err(Code::InvalidContext.fault("null, or never popped")));
    }
    stack.contexts[stack.depth] = context;
    stack.depth += 1;
    STACK.set(stack);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(popped: Out<ContextHandle>) -> Status {
    let (mut stack, context) = (STACK.get(), current());
    if context.is_none() {
        return installation().call("cuCtxPopCurrent", |_| Err(Code::InvalidContext.fault("no context is current")));
    }
    stack.depth -= 1;
    STACK.set(stack);
    _ = give(popped, context);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: ContextHandle) -> Status {
    if current().is_some() {
        cuCtxPopCurrent_v2(None);
    }
    context.map_or(0, |_| cuCtxPushCurrent_v2(context))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<ContextHandle>) -> Status {
    initialized("cuCtxGetCurrent", |_| give(context, current()))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetDevice(out: Out<i32>) -> Status {
    in_context("cuCtxGetDevice", |_, device| give(out, device as i32))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    in_context("cuCtxSynchronize", |machine, device| {
        machine.refuse_in_capture("synchronising the context")?;
        machine.counters.syncs += 1;
        machine.wait_for_device(device);
        Ok(())
    })
}
