//! The entry points. They have the signatures and the safety contracts of NVIDIA's `cuda.h`.
//!
//! A call reaches the machine of the thread's current context. The calls that need no context reach the thread's own
//! machine if `gpuSimIsolate` has given it one, and otherwise the process's.

#![allow(non_snake_case)]

mod control;
mod devices;
mod launches;
mod memory;
mod nccl;
mod streams;

use std::cell::Cell;
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::driver::{Machine, Settings};
use crate::error::{Code, Result};

/// A `CUresult`.
type Status = u32;

/// A machine, and one context for each of its devices. It lives as long as the process, so that handles stay valid.
struct Installation {
    machine: Mutex<Machine>,
    contexts: std::sync::OnceLock<Vec<Context>>,
}

struct Context {
    installation: &'static Installation,
    device: usize,
}

/// A `CUcontext`.
type ContextHandle = Option<&'static Context>;

/// A pointer to a result, which C callers may leave null.
type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

fn give<T>(out: Out<T>, value: T) -> Result {
    out.ok_or_else(|| Code::InvalidValue.fault("the pointer for the result is null"))?.write(value);
    Ok(())
}

impl Installation {
    fn new(settings: &str) -> &'static Installation {
        let settings = Settings::parse(settings).unwrap_or_else(|word| {
            eprintln!("gpu-sim: `{word}` is not a setting; try devices=1 sm=75|80|86|89|90 driver=12040 memory=BYTES");
            std::process::exit(2)
        });
        let devices = 0..settings.devices;
        let machine = Mutex::new(Machine::new(settings));
        let installation: &_ = Box::leak(Box::new(Installation { machine, contexts: Default::default() }));
        installation.contexts.get_or_init(|| devices.map(|device| Context { installation, device }).collect());
        installation
    }

    fn lock(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock().expect("a panic in an entry point aborts")
    }

    fn call(&self, name: &str, body: impl FnOnce(&mut Machine) -> Result) -> Status {
        let machine = &mut *self.lock();
        body(machine).map_or_else(
            |error| {
                let error = error.within(name);
                machine.report(&error);
                error.code as Status
            },
            |()| 0,
        )
    }
}

static SHARED: LazyLock<&Installation> = LazyLock::new(|| {
    control::finish_at_exit();
    Installation::new(&std::env::var("GPU_SIM").unwrap_or_default())
});

/// The thread's stack of contexts. It has no destructor, so it is still there when other destructors run.
#[derive(Clone, Copy)]
struct Stack {
    contexts: [ContextHandle; 16],
    depth: usize,
}

thread_local! {
    static OWN: Cell<Option<&'static Installation>> = const { Cell::new(None) };
    static STACK: Cell<Stack> = const { Cell::new(Stack { contexts: [None; 16], depth: 0 }) };
}

fn installation() -> &'static Installation {
    OWN.get().unwrap_or_else(|| *SHARED)
}

fn current() -> ContextHandle {
    let stack = STACK.get();
    stack.contexts[..stack.depth].last().copied().flatten()
}

/// A call that needs `cuInit`, but no context.
fn initialized(name: &str, body: impl FnOnce(&mut Machine) -> Result) -> Status {
    installation().call(name, |machine| match machine.initialized {
        true => body(machine),
        false => Err(Code::NotInitialized.error()),
    })
}

/// A call that releases something. It does so even after a fault, so that tests can still look for leaks.
fn releasing(name: &str, body: impl FnOnce(&mut Machine, usize) -> Result) -> Status {
    let Some(&Context { installation, device }) = current() else {
        return installation().call(name, |_| Err(Code::InvalidContext.fault("no context is current")));
    };
    installation.call(name, |machine| {
        if machine.devices[device].retained == 0 {
            return Err(Code::InvalidContext.fault("the current context has been released"));
        }
        body(machine, device)?;
        healthy(machine, device)
    })
}

/// A call in the current context, whose device is passed on.
fn in_context(name: &str, body: impl FnOnce(&mut Machine, usize) -> Result) -> Status {
    releasing(name, |machine, device| healthy(machine, device).and_then(|()| body(machine, device)))
}

fn healthy(machine: &Machine, device: usize) -> Result {
    machine.devices[device].sticky.map_or(Ok(()), |code| Err(code.error()))
}

/// Copies text into a C buffer, as far as it fits.
///
/// # Safety
/// `buffer` has room for `size` bytes.
unsafe fn give_text(buffer: *mut u8, size: usize, text: &str) {
    if size > 0 {
        let length = text.len().min(size - 1);
        // SAFETY: the text and its NUL take at most `size` bytes.
        unsafe {
            buffer.copy_from_nonoverlapping(text.as_ptr(), length);
            buffer.add(length).write(0);
        }
    }
}
