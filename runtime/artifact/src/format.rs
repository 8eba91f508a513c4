//! The fixed part of the file: the header and the section table. `docs/artifact.md` describes the same bytes.

use std::ops::Range;

use xxhash_rust::xxh3::Xxh3Default;

use crate::ReadError;

/// The first bytes of every artifact. The high bit and the line ending expose a transfer in text mode.
pub const MAGIC: [u8; 8] = *b"\x89RUSH\r\n\x1a";

/// The newest format that this crate reads, and the one that it writes.
pub const FORMAT_VERSION: u32 = 1;

/// Every weight starts at a multiple of this many bytes.
pub const WEIGHT_ALIGNMENT: u64 = 64;

/// Zero bytes after the last weight of a section, so that a kernel may read a little past the end of any weight.
pub const WEIGHT_SLACK: u64 = 4096;

pub(crate) const PAGE: u64 = 4096;
pub(crate) const HUGE_PAGE: u64 = 2 << 20;

const HEADER_SIZE: usize = 32;
const HEADER_CHECKSUM: Range<usize> = 24..32;
const SECTION_SIZE: usize = 32;
pub(crate) const MAX_SECTIONS: usize = 1 << 20;

/// Section kinds. A reader skips kinds that it does not know.
pub(crate) mod kind {
    pub const INDEX: u64 = 1;
    pub const CODE: u64 = 2;
    pub const WEIGHTS: u64 = 3;
    pub const ATTACHMENT: u64 = 4;
    pub const MANIFEST: u64 = 5;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Section {
    pub kind: u64,
    pub offset: u64,
    pub size: u64,
    pub checksum: u64,
}

impl Section {
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.size)
    }

    pub fn of<'a>(&self, file: &'a [u8]) -> &'a [u8] {
        &file[self.offset as usize..self.end() as usize]
    }

    pub fn compare(&self, checksum: u64, name: &str) -> Result<(), ReadError> {
        if checksum != self.checksum {
            return Err(ReadError::Corrupted(format!("the checksum of its {name} does not match")));
        }
        Ok(())
    }
}

/// The size of the header with a table of this many sections.
pub(crate) const fn header_size(sections: usize) -> usize {
    HEADER_SIZE + sections * SECTION_SIZE
}

pub(crate) fn encode_header(sections: &[Section]) -> Vec<u8> {
    let file_size = sections.iter().map(Section::end).max().unwrap_or(0);
    let mut header = MAGIC.to_vec();
    header.extend(FORMAT_VERSION.to_le_bytes());
    header.extend((sections.len() as u32).to_le_bytes());
    header.extend(file_size.to_le_bytes());
    header.resize(HEADER_SIZE, 0);
    for section in sections {
        header.extend([section.kind, section.offset, section.size, section.checksum].map(u64::to_le_bytes).concat());
    }
    let checksum = header_checksum(&header);
    header[HEADER_CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
    header
}

/// The decoded header.
#[derive(Debug)]
pub(crate) struct Header {
    /// Each lies inside the file.
    pub sections: Vec<Section>,
    /// It covers the checksum of every section, and so the whole file.
    pub checksum: u64,
}

/// How much of a file [`decode_header`] needs, given its first page.
pub(crate) fn header_extent(start: &[u8]) -> u64 {
    let count = start.get(12..).and_then(<[u8]>::first_chunk).map_or(0, |&count| u32::from_le_bytes(count));
    header_size((count as usize).min(MAX_SECTIONS)) as u64
}

/// `file` is at least the first [`header_extent`] bytes out of `size`, or all of them.
pub(crate) fn decode_header(file: &[u8], size: u64) -> Result<Header, ReadError> {
    let truncated = |expected: u64| ReadError::Truncated { size, expected };
    let damaged = ReadError::corrupted;
    let u32_at = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| file[at + i]));
    let u64_at = |at: usize| u64::from_le_bytes(std::array::from_fn(|i| file[at + i]));

    if file.is_empty() || !MAGIC.starts_with(&file[..file.len().min(MAGIC.len())]) {
        return Err(ReadError::NotAnArtifact(identify(file)));
    }
    if file.len() < HEADER_SIZE {
        return Err(truncated(HEADER_SIZE as u64));
    }
    // Nothing after the version means anything until the version is known, not even the checksum.
    let version = u32_at(8);
    if version > FORMAT_VERSION {
        return Err(ReadError::TooNew { version });
    }
    let (count, file_size) = (u32_at(12) as usize, u64_at(16));
    if count > MAX_SECTIONS || header_size(count) as u64 > file_size {
        return Err(damaged("its section table does not fit in it"));
    }
    let header = file.get(..header_size(count)).ok_or_else(|| truncated(file_size))?;
    if header_checksum(header) != u64_at(HEADER_CHECKSUM.start) {
        return Err(damaged("the checksum of its header does not match"));
    }
    if size < file_size {
        return Err(truncated(file_size));
    }
    if size > file_size {
        return Err(damaged(&format!("it has {size} bytes, and was written with {file_size}")));
    }
    let sections = (0..count).map(header_size).map(|at| {
        let section =
            Section { kind: u64_at(at), offset: u64_at(at + 8), size: u64_at(at + 16), checksum: u64_at(at + 24) };
        if section.end() <= file_size { Ok(section) } else { Err(damaged("a section lies outside it")) }
    });
    Ok(Header { sections: sections.collect::<Result<_, _>>()?, checksum: u64_at(HEADER_CHECKSUM.start) })
}

fn header_checksum(header: &[u8]) -> u64 {
    let mut hasher = Xxh3Default::new();
    hasher.update(&header[..HEADER_CHECKSUM.start]);
    hasher.update(&header[HEADER_CHECKSUM.end..]);
    hasher.digest()
}

/// Says what a file is that was mistaken for an artifact.
fn identify(file: &[u8]) -> &'static str {
    match file {
        [] => "it is empty",
        // An ONNX model opens with its IR version: protobuf field 1, a small integer.
        [0x08, 1..32, ..] => "it looks like an ONNX model, which `onrush compile` turns into an artifact",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive, such as an .npz file",
        _ if file.starts_with(b"\x93NUMPY") => "it is an .npy array",
        _ if file.starts_with(b"version https://git-lfs") => "it is a Git LFS pointer; `git lfs pull` fetches the file",
        _ if file.trim_ascii_start().starts_with(b"<") => "it looks like a web page",
        _ => "its first bytes are not the artifact's magic number, so it is another kind of file or is corrupted",
    }
}
