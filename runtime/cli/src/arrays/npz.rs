//! numpy's format for named arrays: a zip archive of `.npy` files.

use std::collections::HashSet;
use std::io::{self, Read, Write};

use flate2::bufread::DeflateDecoder;
use flate2::{Crc, CrcReader};
use onrush_runtime::{DType, Tensor, TensorView};
use rawzip::{CompressionMethod, ZipArchive, ZipFileHeaderRecord};

use super::{Kind, identify, invalid, npy};

/// Deflate expands nothing more than this.
const MAX_EXPANSION: u64 = 1032;

/// `expected` gives, by name, the type of an array that numpy saved as raw bytes.
pub fn read(file: &[u8], expected: impl Fn(&str) -> Option<DType>) -> io::Result<Vec<(String, Tensor)>> {
    match identify(file)? {
        Kind::Zip => {}
        Kind::Npy => return Err(invalid("this is a single array, not an .npz archive; use --input NAME=FILE")),
        Kind::Other => return Err(invalid("this is not an .npz archive; numpy.savez writes one")),
    }
    let damaged = |error| invalid(format!("the archive is truncated or damaged ({error})"));
    let archive = ZipArchive::from_slice(file).map_err(damaged)?;
    let (mut arrays, mut unread) = (Vec::new(), file.len());
    for record in archive.entries() {
        let record = record.map_err(damaged)?;
        let data = archive.get_entry(record.wayfinder()).map_err(damaged)?.data();
        unread = unread.checked_sub(data.len()).ok_or_else(|| invalid("the archive's members overlap"))?;
        let name = String::from_utf8_lossy(record.file_path().as_bytes());
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let tensor = read_member(&record, data, expected(&name));
        let tensor = tensor.map_err(|error| invalid(format!("array '{name}': {error}")))?;
        arrays.push((name, tensor));
    }
    if (arrays.len() as u64) < archive.entries_hint() {
        return Err(invalid("the archive's list of members is damaged"));
    }
    Ok(arrays)
}

fn read_member(record: &ZipFileHeaderRecord, data: &[u8], expected: Option<DType>) -> io::Result<Tensor> {
    let (source, size): (Box<dyn Read>, _) = match record.compression_method() {
        CompressionMethod::STORE => (Box::new(data), data.len() as u64),
        CompressionMethod::DEFLATE => (Box::new(DeflateDecoder::new(data)), data.len() as u64 * MAX_EXPANSION),
        _ => return Err(invalid("it is compressed with another method than deflate, which numpy uses")),
    };
    let mut source = CrcReader::new(source);
    let tensor = npy::read(&mut source, size.min(record.uncompressed_size_hint()), expected)?;
    io::copy(&mut source, &mut io::sink())?;
    if source.crc().sum() != record.crc32() {
        return Err(invalid("it is damaged: its checksum does not match"));
    }
    Ok(tensor)
}

/// Writes the arrays uncompressed, in the zip64 form, without seeking. Of several with one name, the first is kept.
///
/// This does without the zip library, which would rewrite a name such as `/layer/out:0` as a path.
pub fn write<'a>(mut sink: impl Write, arrays: impl Iterator<Item = (&'a str, TensorView<'a>)>) -> io::Result<()> {
    const ZIP64: u64 = 45;
    const UTF8: u64 = 1 << 11;
    const FIRST_DAY_OF_1980: u64 = 0x21;
    const SEE_ZIP64: u64 = u64::MAX;

    let (mut names, mut directory, mut offset) = (HashSet::new(), Vec::new(), 0);
    for (name, tensor) in arrays.filter(|(name, _)| names.insert(*name)) {
        let (name, header) = (format!("{name}.npy").into_bytes(), npy::header(tensor)?);
        let length = u16::try_from(name.len()).map_err(|_| invalid("an array's name is too long for a zip archive"))?;
        let (mut crc, size) = (Crc::new(), (header.len() + tensor.bytes().len()) as u64);
        crc.update(&header);
        crc.update(tensor.bytes());
        // The version needed, the flags, the method, the time, the date, the checksum, both sizes, the name's length.
        let common = [
            fields(&[(2, ZIP64), (2, UTF8), (2, 0), (2, 0), (2, FIRST_DAY_OF_1980)]),
            fields(&[(4, crc.sum().into()), (4, SEE_ZIP64), (4, SEE_ZIP64), (2, length.into())]),
        ]
        .concat();

        let zip64 = fields(&[(2, 1), (2, 16), (8, size), (8, size)]);
        let local = [&b"PK\x03\x04"[..], &common, &fields(&[(2, zip64.len() as u64)]), &name, &zip64].concat();
        [&local, &header, tensor.bytes()].iter().try_for_each(|bytes| sink.write_all(bytes))?;

        let zip64 = fields(&[(2, 1), (2, 24), (8, size), (8, size), (8, offset)]);
        // The zeros are the comment's length, the disk and two kinds of attributes.
        let rest = fields(&[(2, zip64.len() as u64), (2, 0), (2, 0), (2, 0), (4, 0), (4, SEE_ZIP64)]);
        directory.extend([&b"PK\x01\x02"[..], &fields(&[(2, ZIP64)]), &common, &rest, &name, &zip64].concat());
        offset += local.len() as u64 + size;
    }

    let (count, size) = (names.len() as u64, directory.len() as u64);
    let end = fields(&[(8, 44), (2, ZIP64), (2, ZIP64), (8, 0), (8, count), (8, count), (8, size), (8, offset)]);
    let locator = fields(&[(4, 0), (8, offset + size), (4, 1)]);
    let old_end = fields(&[(4, 0), (2, count), (2, count), (4, size), (4, offset), (2, 0)]);
    sink.write_all(&[&directory, &b"PK\x06\x06"[..], &end, b"PK\x06\x07", &locator, b"PK\x05\x06", &old_end].concat())?;
    sink.flush()
}

/// Little-endian integers, each after its width in bytes. One that is too large saturates, as zip64 asks.
fn fields(fields: &[(usize, u64)]) -> Vec<u8> {
    let encode =
        |&(width, value): &(usize, u64)| value.min(u64::MAX >> (64 - 8 * width)).to_le_bytes().into_iter().take(width);
    fields.iter().flat_map(encode).collect()
}
