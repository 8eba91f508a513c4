//! Modules, functions and launches.

use std::ffi::{CStr, c_char};
use std::sync::Arc;

use super::{Out, Status, give, give_text, in_context, releasing};
use crate::driver::{Handle, Work};
use crate::error::Code;
use crate::execute::Launch;

const ERROR_LOG_BUFFER: u32 = 5;
const ERROR_LOG_BUFFER_SIZE: u32 = 6;
const MAX_DYNAMIC_SHARED: u32 = 8;
const PREFERRED_SHARED_CARVEOUT: u32 = 9;

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const c_char) -> Status {
    // SAFETY: there are no options to read.
    unsafe { cuModuleLoadDataEx(module, image, 0, std::ptr::null(), std::ptr::null()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: *const c_char,
    count: u32,
    options: *const u32,
    values: *const *mut u8,
) -> Status {
    // SAFETY: the caller passes PTX as a C string.
    let text = unsafe { CStr::from_ptr(image) }.to_string_lossy();
    // SAFETY: both arrays have `count` elements.
    let option =
        |name| (0..count as usize).find_map(|at| unsafe { (*options.add(at) == name).then(|| *values.add(at)) });
    in_context("cuModuleLoadData", |machine, device| {
        let loaded = machine.load_module(device, &text);
        if let (Some(log), Some(size)) = (option(ERROR_LOG_BUFFER), option(ERROR_LOG_BUFFER_SIZE)) {
            let text = loaded.as_ref().err().map(|error| error.fault.as_deref().unwrap_or("the PTX is too new"));
            // SAFETY: the options give the buffer and its size.
            unsafe { give_text(log, size as usize, text.unwrap_or_default()) };
        }
        give(module, loaded?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> Status {
    releasing("cuModuleUnload", |machine, device| machine.unload_module(device, module))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) -> Status {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    in_context("cuModuleGetFunction", |machine, device| give(function, machine.function(device, module, &name)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(function: Handle, attribute: u32, value: u32) -> Status {
    in_context("cuFuncSetAttribute", |machine, device| match attribute {
        MAX_DYNAMIC_SHARED => machine.allow_dynamic_shared(device, function, value),
        PREFERRED_SHARED_CARVEOUT => machine.devices[device].functions.get(function).map(drop),
        _ => Err(Code::NotSupported.fault(format!("attribute {attribute} is not simulated"))),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    dynamic_shared: u32,
    stream: Handle,
    arguments: *const *const u8,
    extra: *const *const u8,
) -> Status {
    in_context("cuLaunchKernel", |machine, device| {
        let stream = machine.stream(device, stream)?;
        let loaded = machine.devices[device].functions.get(function)?;
        let places = &loaded.kernel.parameters;
        if !extra.is_null() || arguments.is_null() && !places.is_empty() {
            return Err(Code::InvalidValue.fault("the arguments must come as an array of pointers"));
        }
        let mut parameters = vec![0; places.last().map_or(0, |last| last.end)];
        for (index, place) in places.iter().enumerate() {
            // SAFETY: the caller passes a pointer to a value of the declared size for each parameter.
            let value = unsafe { std::slice::from_raw_parts(*arguments.add(index), place.len()) };
            parameters[place.clone()].copy_from_slice(value);
        }
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        let launch = Arc::new(Launch { grid, block, dynamic_shared, parameters });
        loaded.check(&launch)?;
        let name = loaded.kernel.name.clone();
        machine.submit(stream, Work::Kernel { function, name, launch })
    })
}
