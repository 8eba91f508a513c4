//! numpy's format for named arrays: a zip archive of `.npy` files.

use std::collections::HashSet;
use std::io::{self, Cursor, Seek, Write};

use onrush_runtime::{DType, Tensor, TensorView};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Kind, Source, identify, invalid, npy};

/// Deflate expands nothing more than this.
const MAX_EXPANSION: u64 = 1032;

/// Members from this size up are written in the zip64 form. It leaves room for the `.npy` header under 4 GiB.
const LARGE: usize = (1 << 32) - (1 << 17);

/// `expected` gives, by name, the type of an array that numpy saved as raw bytes.
pub fn read(mut source: impl Source, expected: impl Fn(&str) -> Option<DType>) -> io::Result<Vec<(String, Tensor)>> {
    let (kind, size) = identify(&mut source)?;
    match kind {
        Kind::Zip => {}
        Kind::Empty => return Err(invalid("the file is empty")),
        Kind::Npy => return Err(invalid("this is a single array, not an .npz archive; use --input NAME=FILE")),
        Kind::Other => return Err(invalid("this is not an .npz archive; numpy.savez writes one")),
    }
    let damaged = |error| invalid(format!("the archive is truncated or damaged ({error})"));
    let mut archive = ZipArchive::new(source).map_err(damaged)?;
    if archive.decompressed_size().is_some_and(|total| total > u128::from(size) * u128::from(MAX_EXPANSION)) {
        return Err(invalid("the archive is damaged: it claims to hold more than it can"));
    }
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(member.name_raw());
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let member_size = member.size().min(size.saturating_mul(MAX_EXPANSION));
        let tensor = npy::read(&mut member, member_size, expected(&name));
        // The checksum is compared at the end of the member.
        let tensor = tensor.and_then(|tensor| io::copy(&mut member, &mut io::sink()).map(|_| tensor));
        let tensor = tensor.map_err(|error| invalid(format!("array '{name}': {error}")))?;
        arrays.push((name, tensor));
    }
    Ok(arrays)
}

/// Writes the arrays uncompressed. Of several with one name, the first is kept.
pub fn write<'a>(sink: impl Write + Seek, arrays: impl Iterator<Item = (&'a str, TensorView<'a>)>) -> io::Result<()> {
    let mut archive = ZipWriter::new(sink);
    let mut names = HashSet::new();
    for (name, tensor) in arrays.filter(|(name, _)| names.insert(*name)) {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file(format!("{name}.npy"), options.large_file(tensor.bytes().len() >= LARGE))?;
        npy::write(&mut archive, tensor)?;
    }
    archive.finish()?.flush()
}

/// Like [`write()`], for a sink that cannot seek.
pub fn stream<'a>(mut sink: impl Write, arrays: impl Iterator<Item = (&'a str, TensorView<'a>)>) -> io::Result<()> {
    let mut bytes = Cursor::new(Vec::new());
    write(&mut bytes, arrays)?;
    sink.write_all(bytes.get_ref())
}
