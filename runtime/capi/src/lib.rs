//! The C API. `include/onrush.h` states the contract of every function here, and what its caller promises.
//!
//! | in the header | here |
//! |---|---|
//! | a handle to use | `Option<&T>`, or `Option<&mut T>` for options |
//! | a handle to free | `Option<Box<T>>` |
//! | a string, an array, a place for a result | `Text`, `Array` and `Out`, which only C can make |
//!
//! Each function that can fail does its work inside `status::guard`.

mod buffers;
mod describe;
mod dtype;
mod generate;
mod load;
mod pointers;
mod session;
mod status;

use std::ffi::c_char;

// With an unwinder of its own, the shared library needs nothing but the C library.
#[cfg(target_env = "gnu")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
unsafe extern "C" {}

#[unsafe(no_mangle)]
extern "C" fn onrush_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
