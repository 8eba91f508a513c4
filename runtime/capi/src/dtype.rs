//! Element types, which C knows by their numbers in ONNX.

use std::ffi::{CString, c_char};
use std::ptr;
use std::sync::LazyLock;

use onrush_runtime::DType;

use crate::pointers::c_string;
use crate::status::{Result, Status};

pub fn of_code(code: i32) -> Result<DType> {
    DType::from_onnx(code).ok_or_else(|| Status::Argument.because(format!("{code} is not an onrush_dtype")))
}

pub fn code(dtype: DType) -> i32 {
    (1..=u8::MAX.into()).find(|&code| DType::from_onnx(code) == Some(dtype)).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn onrush_dtype_size(dtype: i32) -> usize {
    DType::from_onnx(dtype).map_or(0, DType::size)
}

#[unsafe(no_mangle)]
extern "C" fn onrush_dtype_name(dtype: i32) -> *const c_char {
    static NAMES: LazyLock<Vec<(i32, CString)>> =
        LazyLock::new(|| DType::ALL.iter().map(|&dtype| (code(dtype), c_string(dtype.name()))).collect());
    NAMES.iter().find(|(code, _)| *code == dtype).map_or(ptr::null(), |(_, name)| name.as_ptr())
}
