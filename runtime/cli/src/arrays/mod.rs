//! Array files: numpy's `.npy` and `.npz`, and ONNX's `.pb`. A file's contents decide its format, not its name.
//!
//! No reader allocates more than its file can fill. The errors leave naming the file to the caller.

mod header;
pub mod npy;
pub mod npz;
pub mod pb;

use std::io;

use onrush_runtime::{DType, Tensor};

/// Reads an `.npy` or a `.pb` file. `expected` is the type to give to an array that numpy saved as raw bytes.
pub fn read_one(file: &[u8], expected: Option<DType>) -> io::Result<Tensor> {
    match identify(file)? {
        Kind::Npy => npy::read(file, file.len() as u64, expected),
        Kind::Zip => Err(invalid("this is a zip archive and not a single array; give an .npz file to --inputs")),
        Kind::Other => pb::read(file),
    }
}

enum Kind {
    Npy,
    Zip,
    Other,
}

fn identify(file: &[u8]) -> io::Result<Kind> {
    Ok(match file {
        [] => return Err(invalid("the file is empty")),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Kind::Zip,
        _ if file.iter().zip(npy::MAGIC).all(|(a, b)| a == b) => Kind::Npy,
        _ => Kind::Other,
    })
}

fn invalid(message: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.to_string())
}

/// Saturates, so that an absurd shape is simply larger than any file.
fn element_count(shape: &[usize]) -> u64 {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size as u64))
}

#[cfg(test)]
mod tests;
