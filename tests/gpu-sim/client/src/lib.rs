//! Runs a Rust test on the simulated CUDA driver. See the README in the folder above.

mod counters;

use std::ffi::{CStr, CString, c_char, c_void};
use std::marker::PhantomData;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

pub use counters::{Counters, KernelCounters, Traffic};

/// The script that runs a command on the simulator.
pub const RUN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../run");

/// The machine to simulate.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub devices: u32,
    /// The compute capability: 75, 80, 86, 89 or 90.
    pub sm: u32,
    /// As `cuDriverGetVersion` gives it.
    pub driver: u32,
    /// Of each device, in bytes.
    pub memory: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { devices: 1, sm: 80, driver: 12040, memory: 16 << 30 }
    }
}

/// The form that the variable `GPU_SIM` takes.
impl std::fmt::Display for Settings {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Settings { devices, sm, driver, memory } = self;
        write!(formatter, "devices={devices} sm={sm} driver={driver} memory={memory}")
    }
}

type Isolate = unsafe extern "C" fn(*const c_char);
type Take = unsafe extern "C" fn() -> *const c_char;

struct Library {
    isolate: Isolate,
    take_counters: Take,
    take_faults: Take,
}

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let built = Command::new(RUN).arg("--library").stderr(Stdio::inherit()).output().expect("the script starts");
    assert!(built.status.success(), "the simulator does not build");
    let path = CString::new(built.stdout.trim_ascii_end()).expect("a path");
    // SAFETY: the library is the simulator, whose entry points have these types. It is never unloaded.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
        let symbol = |name: &CStr| Some(libc::dlsym(library, name.as_ptr())).filter(|found| !found.is_null());
        let symbol = |name| symbol(name).expect("the library is the simulator");
        Library {
            isolate: std::mem::transmute::<*mut c_void, Isolate>(symbol(c"gpuSimIsolate")),
            take_counters: std::mem::transmute::<*mut c_void, Take>(symbol(c"gpuSimTakeCounters")),
            take_faults: std::mem::transmute::<*mut c_void, Take>(symbol(c"gpuSimTakeFaults")),
        }
    }
});

/// A machine that belongs to one thread, so that tests can run side by side. Other threads reach it through its
/// contexts. Dropping it panics if it has faults that were not taken.
pub struct Sim(PhantomData<*const ()>);

impl Sim {
    /// Loads the simulator as this process's `libcuda.so`, and replaces the thread's machine.
    pub fn new(settings: Settings) -> Sim {
        let settings = CString::new(settings.to_string()).expect("no NUL");
        // SAFETY: the argument is a C string.
        unsafe { (LIBRARY.isolate)(settings.as_ptr()) };
        Sim(PhantomData)
    }

    /// What has happened since the last call.
    pub fn take_counters(&self) -> Counters {
        serde_json::from_str(&take(LIBRARY.take_counters)).expect("the simulator's report")
    }

    /// Completes all queued work, and returns the faults since the last call.
    pub fn take_faults(&self) -> Vec<String> {
        take(LIBRARY.take_faults).lines().map(String::from).collect()
    }
}

fn take(function: Take) -> String {
    // SAFETY: the text is a C string that lasts until this thread's next call.
    unsafe { CStr::from_ptr(function()) }.to_string_lossy().into_owned()
}

impl Drop for Sim {
    fn drop(&mut self) {
        let faults = self.take_faults();
        assert!(faults.is_empty() || std::thread::panicking(), "the simulator found faults: {faults:#?}");
    }
}
