//! The pointers that C passes. Nothing in Rust can make one of these, so each that is not null is what the header asks
//! for, and stays so during the call.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use crate::status::{Error, Result, Status};

/// `name` is that of the parameter in the header.
pub fn required<T>(handle: Option<T>, name: &str) -> Result<T> {
    handle.ok_or_else(|| null(name))
}

fn null(name: &str) -> Error {
    Status::Argument.because(format!("`{name}` is NULL"))
}

/// A NUL inside the text would cut it short, so it becomes U+FFFD.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// A string that ends in a NUL.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn bytes(&self, name: &str) -> Result<&CStr> {
        if self.0.is_null() {
            return Err(null(name));
        }
        // SAFETY: see the module's header.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }

    pub fn str(&self, name: &str) -> Result<&str> {
        self.bytes(name)?.to_str().map_err(|cause| Status::Argument.because(format!("`{name}` is not UTF-8: {cause}")))
    }

    pub fn path(&self, name: &str) -> Result<&Path> {
        Ok(OsStr::from_bytes(self.bytes(name)?.to_bytes()).as_ref())
    }
}

/// The start of some elements, whose number is another parameter.
#[repr(transparent)]
pub struct Array<T>(*mut T);

impl<T> Array<T> {
    /// Checks all that can be checked. The result is aligned and not null, even if it is empty.
    pub fn span(&self, count: usize, name: &str) -> Result<*mut [T]> {
        let size = count.checked_mul(size_of::<T>()).filter(|&size| isize::try_from(size).is_ok());
        let refuse = |problem: String| Err(Status::Argument.because(format!("`{name}` {problem}")));
        match size.and_then(|size| self.0.addr().checked_add(size)) {
            _ if count == 0 => Ok(ptr::slice_from_raw_parts_mut(ptr::dangling_mut(), 0)),
            _ if self.0.is_null() => Err(null(name)),
            None => refuse(format!("cannot have {count} elements")),
            _ if !self.0.is_aligned() => refuse(format!("must be aligned to {} bytes", align_of::<T>())),
            _ => Ok(ptr::slice_from_raw_parts_mut(self.0, count)),
        }
    }

    /// # Safety
    /// `count` must be the parameter that the header pairs with this one.
    pub unsafe fn slice(&self, count: usize, name: &str) -> Result<&[T]> {
        // SAFETY: the span is well formed, and C vouches for that many elements.
        self.span(count, name).map(|span| unsafe { &*span })
    }
}

/// The place for a result.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub fn required(self, name: &str) -> Result<Self> {
        if self.0.is_null() { Err(null(name)) } else { Ok(self) }
    }

    /// Does nothing if the caller does not want the result.
    pub fn set(&self, value: T) {
        if !self.0.is_null() {
            // SAFETY: see the module's header.
            unsafe { self.0.write_unaligned(value) }
        }
    }
}

impl<T> Out<*mut T> {
    /// Hands a new handle to C, or null if it cannot be made.
    pub fn make(self, name: &str, make: impl FnOnce() -> Result<T>) -> Result {
        let place = self.required(name)?;
        place.set(ptr::null_mut());
        make().map(|handle| place.set(Box::into_raw(Box::new(handle))))
    }
}
