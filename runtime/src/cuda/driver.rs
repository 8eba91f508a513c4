//! Finds the driver, and turns its statuses into errors.

use std::ffi::{CStr, c_char};
use std::ptr;

use cudarc::driver::sys::{self, CUresult};

use crate::Error;

/// As `cuDriverGetVersion` counts. It is the first to read the version of PTX that the compiler writes.
const OLDEST_VERSION: i32 = 12_000;

const UPDATE: &str = "update the NVIDIA driver to version 525 or later";

/// cudarc panics at the call of a function that a library lacks. So only those that are listed are called, through a
/// module of their own, and each is looked for first.
macro_rules! functions {
    ($module:ident in $library:ident: $($name:ident)*) => {
        pub(super) mod $module {
            pub use cudarc::$library::sys::{$($name),*};
        }

        /// # Safety
        /// The library is there.
        unsafe fn missing_function() -> Option<&'static str> {
            // SAFETY: the caller's promise, and the symbol is not used.
            let lacks = |name: &&str| unsafe { cudarc::$library::sys::culib().get::<*const ()>(name.as_bytes()).is_err() };
            concat!($(stringify!($name), " "),*).split_ascii_whitespace().find(lacks)
        }
    };
}

pub(super) use functions;

functions! {
    cu in driver:
    cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString
    cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetAttribute
    cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuCtxPushCurrent_v2 cuCtxPopCurrent_v2
    cuMemGetInfo_v2 cuMemAlloc_v2 cuMemFree_v2 cuMemHostAlloc cuMemFreeHost
    cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2
    cuModuleLoadDataEx cuModuleGetFunction cuModuleUnload cuFuncSetAttribute cuLaunchKernel
    cuStreamCreate cuStreamDestroy_v2 cuStreamSynchronize cuStreamWaitEvent
    cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventSynchronize cuEventElapsedTime
    cuStreamBeginCapture_v2 cuStreamEndCapture
    cuGraphInstantiateWithFlags cuGraphLaunch cuGraphDestroy cuGraphExecDestroy
}

/// Loads and initialises the driver. The error says what is wrong with this machine, and what to do.
pub(super) fn start() -> Result<(), String> {
    // SAFETY: this runs the initialisers of the system's driver, which is trusted.
    if !unsafe { sys::is_culib_present() } {
        let advice = "install one, start a container with --gpus, or compile the model for the CPU";
        return Err(format!("no NVIDIA driver was found, as libcuda.so.1 cannot be loaded; {advice}"));
    }
    // SAFETY: the library is there.
    if let Some(name) = unsafe { missing_function() } {
        return Err(format!("the NVIDIA driver is too old, as it lacks {name}; {UPDATE}"));
    }

    let mut version = 0;
    // SAFETY: this writes one integer, and needs no initialisation.
    if unsafe { cu::cuDriverGetVersion(&mut version) } == CUresult::CUDA_SUCCESS && version < OLDEST_VERSION {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(format!("the NVIDIA driver is too old: it has CUDA {major}.{minor}, and 12.0 is needed; {UPDATE}"));
    }
    // SAFETY: it takes no pointer, and any thread may call it any number of times.
    match unsafe { cu::cuInit(0) } {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_NO_DEVICE => Err(NO_GPU.into()),
        status => Err(format!("the NVIDIA driver does not start: {}", describe(status))),
    }
}

pub(super) const NO_GPU: &str =
    "the NVIDIA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or compile the model for the CPU";

/// `action` follows "cannot".
pub(super) fn check(status: CUresult, action: &str) -> Result<(), Error> {
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(status, action)) }
}

#[cold]
pub(super) fn failure(status: CUresult, action: &str) -> Error {
    Error::Device(format!("CUDA cannot {action}: {}", describe(status)))
}

/// # Safety
/// It is null, or a C string.
pub(super) unsafe fn text(start: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned())
}

/// The driver's words for a status, and ours for what to do.
fn describe(status: CUresult) -> String {
    let ask = |get: unsafe fn(CUresult, *mut *const c_char) -> CUresult| {
        let mut start = ptr::null();
        // SAFETY: the driver leaves the pointer null, or sets it to a static string.
        unsafe {
            get(status, &mut start);
            text(start)
        }
    };
    let name = ask(cu::cuGetErrorName).unwrap_or_else(|| format!("status {}", status as u32));
    let words = ask(cu::cuGetErrorString).unwrap_or_else(|| "unknown error".into());
    let advice = match status {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => "; free some of the GPU's memory, which nvidia-smi shows",
        CUresult::CUDA_ERROR_NOT_INITIALIZED => "; CUDA does not survive a fork, so start worker processes afresh",
        CUresult::CUDA_ERROR_STUB_LIBRARY => "; take the toolkit's stubs folder out of LD_LIBRARY_PATH",
        CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => "; restart the machine, as is needed after a driver's update",
        CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => "; update the NVIDIA driver",
        CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND => "; install the driver's libnvidia-ptxjitcompiler",
        CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
        | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
        | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUresult::CUDA_ERROR_LAUNCH_FAILED => {
            "; the process cannot use this GPU again, so restart it, and please report this with the model"
        }
        _ => "",
    };
    format!("{words} ({name}){advice}")
}
