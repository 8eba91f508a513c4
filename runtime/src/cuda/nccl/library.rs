//! Finds NCCL, and turns its statuses into errors.

use std::ptr;

use cudarc::nccl::sys::{self, ncclResult_t};

use crate::Error;
use crate::cuda::driver::{functions, text};

functions! {
    nccl in nccl:
    ncclGetErrorString ncclGetLastError ncclGetUniqueId ncclCommInitRank ncclCommGetAsyncError ncclCommAbort
    ncclGroupStart ncclGroupEnd ncclAllReduce ncclAllGather ncclBroadcast ncclSend ncclRecv
}

/// `ncclGetLastError` is the latest of the functions.
const NEEDED: &str = "NCCL 2.13 or later";

pub(super) fn load() -> Result<(), Error> {
    let refuse = |reason: String| Err(Error::Unsupported(format!("cannot run on several GPUs: {reason}")));
    // SAFETY: this runs the initialisers of the system's NCCL, which is trusted.
    if !unsafe { sys::is_culib_present() } {
        // cudarc does not try the name that the library has where its files for developers are not installed.
        let advice = match versioned_path() {
            Some(path) => format!("link that name to {path} in a folder on LD_LIBRARY_PATH, or install libnccl-dev"),
            None => format!("install {NEEDED}, as in the package libnccl-dev"),
        };
        return refuse(format!("libnccl.so cannot be loaded; {advice}"));
    }
    // SAFETY: the library is there.
    match unsafe { missing_function() } {
        Some(name) => refuse(format!("NCCL is too old, as it lacks {name}; install {NEEDED}")),
        None => Ok(()),
    }
}

/// Where the system finds `libnccl.so.2`.
fn versioned_path() -> Option<String> {
    // SAFETY: the library is trusted and stays loaded, and `dladdr` gives a C string if it succeeds.
    unsafe {
        let library = ptr::NonNull::new(libc::dlopen(c"libnccl.so.2".as_ptr(), libc::RTLD_LAZY))?;
        let mut found: libc::Dl_info = std::mem::zeroed();
        let function = libc::dlsym(library.as_ptr(), c"ncclGetUniqueId".as_ptr());
        (libc::dladdr(function, &mut found) != 0).then(|| text(found.dli_fname))?
    }
}

/// `action` follows "cannot".
pub(super) fn check(status: ncclResult_t, action: &str) -> Result<(), Error> {
    if status == ncclResult_t::ncclSuccess { Ok(()) } else { Err(Error::Device(describe(status, action))) }
}

pub(super) fn describe(status: ncclResult_t, action: &str) -> String {
    // SAFETY: both give C strings, and the second does not use its argument.
    let [words, detail] = unsafe {
        [nccl::ncclGetErrorString(status), nccl::ncclGetLastError(ptr::null_mut())]
            .map(|it| text(it).unwrap_or_default())
    };
    let advice = match status {
        ncclResult_t::ncclInvalidUsage => {
            "every rank needs a GPU of its own, so check CUDA_VISIBLE_DEVICES and --device"
        }
        _ => "NCCL_DEBUG=WARN makes it say more",
    };
    format!("NCCL cannot {action}: {words}{}{}; {advice}", if detail.is_empty() { "" } else { ": " }, detail.trim_end())
}
