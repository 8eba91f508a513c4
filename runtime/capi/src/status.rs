//! Turns errors and panics into statuses, and keeps each thread's last message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, TryLockError};

use onrush_runtime::ReadError;

use crate::pointers::c_string;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Status {
    Ok = 0,
    Finished = 1,
    Cancelled = 2,
    Argument = -1,
    Io = -2,
    Artifact = -3,
    Unsupported = -4,
    Memory = -5,
    Device = -6,
    BufferTooSmall = -7,
    Busy = -8,
    Internal = -9,
}

/// Any outcome but [`Status::Ok`]. Only errors have a message.
#[derive(Clone, Debug)]
pub struct Error {
    status: Status,
    message: Option<String>,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

impl Status {
    pub fn because(self, message: impl ToString) -> Error {
        Error { status: self, message: Some(message.to_string()) }
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self { status, message: None }
    }
}

impl From<onrush_runtime::Error> for Error {
    fn from(error: onrush_runtime::Error) -> Self {
        use onrush_runtime::Error as E;
        let status = match &error {
            E::Artifact { cause: ReadError::Io(cause), .. } if cause.kind() == std::io::ErrorKind::OutOfMemory => {
                Status::Memory
            }
            E::Artifact { cause: ReadError::Io(_), .. } | E::Spill { .. } => Status::Io,
            E::Artifact { .. } => Status::Artifact,
            E::Unsupported(_) => Status::Unsupported,
            E::Input(_) => Status::Argument,
            E::OutOfMemory { .. } | E::OutOfDeviceMemory { .. } => Status::Memory,
            E::Device(_) => Status::Device,
            _ => Status::Internal,
        };
        status.because(error)
    }
}

impl From<onrush_generate::Error> for Error {
    fn from(error: onrush_generate::Error) -> Self {
        use onrush_generate::Error as E;
        match error {
            E::Runtime(error) => error.into(),
            E::Unsupported(message) => Status::Unsupported.because(message),
            E::Input(message) => Status::Argument.because(message),
            error => Status::Internal.because(error),
        }
    }
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// Does the work of an exported function. If that succeeds, this allocates nothing and takes no lock.
pub fn guard(work: impl FnOnce() -> Result) -> Status {
    // What a panic may leave half done lies behind a mutex, which `exclusive` then refuses.
    let outcome = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let cause = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(onrush_runtime::Error::Internal(cause.unwrap_or("a panic").to_owned()).into())
    });
    let Err(Error { status, message }) = outcome else { return Status::Ok };
    if let Some(message) = message {
        // A thread that is ending may have no place for it any more.
        MESSAGE.try_with(|last| last.replace(c_string(&message))).ok();
    }
    status
}

/// Frees a handle.
pub fn release<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

/// Takes a handle that serves one call at a time. Waiting for it would leave the order of the calls to chance.
pub fn exclusive<'a, T>(handle: &'a Mutex<T>, name: &str) -> Result<MutexGuard<'a, T>> {
    handle.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            Status::Busy.because(format!("another thread is using this {name}; make one for each thread"))
        }
        TryLockError::Poisoned(_) => {
            Status::Internal.because(format!("an internal error has left this {name} unusable; free it"))
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_error_message() -> *const c_char {
    MESSAGE.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message() -> String {
        MESSAGE.with_borrow(|last| last.to_string_lossy().into_owned())
    }

    #[test]
    fn a_panic_is_a_status_and_retires_the_handle_that_it_was_using() {
        let handle = Mutex::new(3);
        let status = guard(|| {
            let held = exclusive(&handle, "session")?;
            panic!("slot {held} is\0gone")
        });
        assert_eq!(status, Status::Internal);
        assert!(message().starts_with("internal error: slot 3 is\u{fffd}gone; please report"), "{}", message());

        assert_eq!(guard(|| exclusive(&handle, "session").map(drop)), Status::Internal);
        assert_eq!(message(), "an internal error has left this session unusable; free it");
    }

    #[test]
    fn a_handle_that_is_in_use_is_busy() {
        let handle = Mutex::new(());
        let held = exclusive(&handle, "session");
        assert_eq!(guard(|| exclusive(&handle, "session").map(drop)), Status::Busy);
        drop(held);
        assert_eq!(guard(|| exclusive(&handle, "session").map(drop)), Status::Ok);
    }
}
