//! Array files: numpy's `.npy` and `.npz`, and ONNX's `.pb`. A file's contents decide its format, not its name.
//!
//! No reader allocates more than its file can fill. The errors leave naming the file to the caller.

mod header;
pub mod npy;
pub mod npz;
pub mod pb;

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::Path;

use onrush_runtime::{DType, Tensor};

pub trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// A pipe cannot seek, so it is read to its end.
pub fn open(path: &Path) -> io::Result<Box<dyn Source>> {
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        return Ok(Box::new(BufReader::new(file)));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(Box::new(Cursor::new(bytes)))
}

/// Reads an `.npy` or a `.pb` file. `expected` is the type to give to an array that numpy saved as raw bytes.
pub fn read_one(mut source: impl Source, expected: Option<DType>) -> io::Result<Tensor> {
    let (kind, size) = identify(&mut source)?;
    match kind {
        Kind::Empty => Err(invalid("the file is empty")),
        Kind::Npy => npy::read(source, size, expected),
        Kind::Zip => Err(invalid("this is a zip archive and not a single array; give an .npz file to --inputs")),
        Kind::Other => {
            let mut bytes = Vec::new();
            source.read_to_end(&mut bytes)?;
            pb::read(&bytes)
        }
    }
}

enum Kind {
    Empty,
    Npy,
    Zip,
    Other,
}

/// Also returns the size, and leaves the source at its start.
fn identify(source: &mut impl Source) -> io::Result<(Kind, u64)> {
    let mut start = Vec::new();
    source.take(npy::MAGIC.len() as u64).read_to_end(&mut start)?;
    let size = source.seek(SeekFrom::End(0))?;
    source.rewind()?;
    let kind = match start[..] {
        [] => Kind::Empty,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Kind::Zip,
        _ if npy::MAGIC.starts_with(&start) => Kind::Npy,
        _ => Kind::Other,
    };
    Ok((kind, size))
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
