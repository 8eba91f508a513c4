//! Runs a Rust test on the simulated CUDA driver. See the README in the folder above.

macro_rules! records {
    ($($record:item)*) => {
        $(#[derive(Clone, Debug, serde::Deserialize)] $record)*
    };
}

#[path = "../../src/counters/records.rs"]
mod counters;

use std::ffi::{CStr, CString, c_char, c_void};
use std::marker::PhantomData;
use std::path::Path;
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
    /// The seconds that a rank waits for another before NCCL counts as hung.
    pub patience: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { devices: 1, sm: 80, driver: 12040, memory: 16 << 30, patience: 120 }
    }
}

/// The form that the variable `GPU_SIM` takes.
impl std::fmt::Display for Settings {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Settings { devices, sm, driver, memory, patience } = self;
        write!(formatter, "devices={devices} sm={sm} driver={driver} memory={memory} patience={patience}")
    }
}

type Isolate = unsafe extern "C" fn(*const c_char);
type Take = unsafe extern "C" fn() -> *const c_char;

struct Library {
    isolate: Isolate,
    take_counters: Take,
    take_faults: Take,
}

static PATH: LazyLock<String> = LazyLock::new(|| {
    let built = Command::new(RUN).arg("--library").stderr(Stdio::inherit()).output().expect("the script starts");
    assert!(built.status.success(), "the simulator does not build");
    String::from_utf8_lossy(built.stdout.trim_ascii_end()).into_owned()
});

/// Loads one of the simulator's libraries for good.
fn open(path: &Path) -> *mut c_void {
    let path = CString::new(path.as_os_str().as_encoded_bytes()).expect("a path");
    // SAFETY: the library has no initialisers of its own, and an error comes with a text.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
        library
    }
}

/// A library has only one soname. So `dlopen("libnccl.so")` gets an empty one, which depends on the simulator.
fn load_as_nccl() {
    let folder = tempfile::tempdir().expect("a folder");
    let path = folder.path().join("libnccl.so");
    let options = ["-shared", "-Wl,-soname,libnccl.so,--no-as-needed", &PATH, "-o"];
    assert!(Command::new("cc").args(options).arg(&path).status().expect("the linker starts").success());
    open(&path);
}

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let library = open(Path::new(&*PATH));
    load_as_nccl();
    // SAFETY: the library is the simulator, whose entry points have these types.
    unsafe {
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
    /// Loads the simulator as this process's `libcuda.so` and `libnccl.so`, and replaces the thread's machine.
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
