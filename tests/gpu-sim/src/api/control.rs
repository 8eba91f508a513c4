//! What the real driver lacks: the entry points through which tests set up a machine and look at it.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};

use super::{Installation, OWN, SHARED, installation};

/// Gives the calling thread a new machine of its own.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpuSimIsolate(settings: *const c_char) {
    // SAFETY: the caller passes a C string.
    OWN.set(Some(Installation::new(&unsafe { CStr::from_ptr(settings) }.to_string_lossy())));
}

/// The counters since the last call, as JSON. Kernels appear once something has waited for them.
#[unsafe(no_mangle)]
extern "C" fn gpuSimTakeCounters() -> *const c_char {
    lend(installation().lock().take_counters())
}

/// The faults since the last call, one a line.
#[unsafe(no_mangle)]
extern "C" fn gpuSimTakeFaults() -> *const c_char {
    let mut machine = installation().lock();
    machine.wait_for_all();
    lend(std::mem::take(&mut machine.faults).join("\n"))
}

/// The text lasts until the thread's next call.
pub(super) fn lend(text: String) -> *const c_char {
    thread_local!(static LENT: RefCell<CString> = RefCell::default());
    LENT.set(CString::new(text).unwrap_or_default());
    LENT.with_borrow(|text| text.as_ptr())
}

/// At exit, runs the work that nobody waited for, since it may have faults, and writes the report.
pub(super) fn finish_at_exit() {
    unsafe extern "C" {
        safe fn atexit(callback: extern "C" fn()) -> i32;
    }

    extern "C" fn finish() {
        let Some(Ok(mut machine)) = std::sync::LazyLock::get(&SHARED).map(|own| own.machine.try_lock()) else { return };
        machine.wait_for_all();
        if let Some(path) = std::env::var_os("GPU_SIM_REPORT")
            && let Err(error) = std::fs::write(&path, machine.take_counters())
        {
            eprintln!("gpu-sim: cannot write {}: {error}", path.display());
        }
    }

    atexit(finish);
}
