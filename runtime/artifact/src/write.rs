//! Writes an artifact as a stream, so that no weight needs to be in memory whole.

use std::io::{self, Seek, Write};
use std::path::Path;

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::format::{self, PAGE, Section, kind};
use crate::{AtomicFile, Manifest, WEIGHT_ALIGNMENT, WEIGHT_SLACK, WeightId};

/// The size of a huge page. Linux sizes the pages of its file cache by the writes that fill them, and a file that sits
/// in huge pages is mapped with a fraction of the page faults.
const CHUNK: usize = 2 << 20;

/// Writes an artifact to `path` and returns its size. The file appears whole or not at all.
///
/// `code` has one entry per target of the manifest, and `attachments` one per attachment. `weight` is called once for each weight, in order, and must write
/// exactly its size. The manifest is [verified](Manifest::verify) first.
pub fn write(
    path: &Path,
    manifest: &Manifest,
    code: &[&[u8]],
    attachments: &[&[u8]],
    mut weight: impl FnMut(WeightId, &mut dyn Write) -> io::Result<()>,
) -> io::Result<u64> {
    manifest.verify().map_err(io::Error::other)?;
    manifest.verify_code_sizes(code.iter().map(|code| code.len() as u64)).map_err(io::Error::other)?;
    let encoded = rmp_serde::to_vec_named(manifest).map_err(io::Error::other)?;

    let mut out = Output::new(AtomicFile::create(path)?);
    out.pad_to(format::header_size(code.len() + attachments.len() + 2) as u64)?;
    let mut sections = vec![out.section(kind::MANIFEST, &encoded)?];
    for code in code {
        sections.push(out.section(kind::CODE, code)?);
    }
    for attachment in attachments {
        sections.push(out.section(kind::ATTACHMENT, attachment)?);
    }

    let start = out.position.next_multiple_of(PAGE);
    out.pad_to(start)?;
    out.hasher.reset();
    for (id, info) in (0..).map(WeightId).zip(&manifest.weights) {
        out.pad_to(start + info.offset)?;
        weight(id, &mut out)?;
        let written = out.position - start - info.offset;
        if written != info.size {
            let message = format!("weight '{}' should have {} bytes, and {written} were written", info.name, info.size);
            return Err(io::Error::other(message));
        }
    }
    out.pad_to(out.position + WEIGHT_SLACK)?;
    let size = out.position;
    sections.push(Section { kind: kind::WEIGHTS, offset: start, size: size - start, checksum: out.hasher.digest() });

    let mut file = out.finish()?;
    file.rewind()?;
    file.write_all(&format::encode_header(&sections))?;
    // Weights are not checksummed at load, so they must not be lost under a name that survives.
    file.sync()?;
    file.commit()?;
    Ok(size)
}

impl Manifest {
    /// The bytes that the manifest takes in a file.
    pub fn encoded_size(&self) -> u64 {
        rmp_serde::to_vec_named(self).map_or(0, |encoded| encoded.len() as u64)
    }
}

/// Counts and hashes what passes through it, and hands it to the file in aligned chunks.
struct Output {
    file: AtomicFile,
    chunk: Vec<u8>,
    position: u64,
    hasher: Xxh3Default,
}

impl Output {
    fn new(file: AtomicFile) -> Self {
        Self { file, chunk: Vec::with_capacity(CHUNK), position: 0, hasher: Xxh3Default::new() }
    }

    fn pad_to(&mut self, position: u64) -> io::Result<()> {
        let mut zeros = io::Read::take(io::repeat(0), position - self.position);
        io::copy(&mut zeros, self).map(drop)
    }

    fn section(&mut self, kind: u64, bytes: &[u8]) -> io::Result<Section> {
        let offset = self.position.next_multiple_of(WEIGHT_ALIGNMENT);
        self.pad_to(offset)?;
        self.write_all(bytes)?;
        Ok(Section { kind, offset, size: bytes.len() as u64, checksum: xxh3_64(bytes) })
    }

    fn finish(mut self) -> io::Result<AtomicFile> {
        self.file.write_all(&self.chunk)?;
        Ok(self.file)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.chunk.len() == CHUNK {
            self.file.write_all(&self.chunk)?;
            self.chunk.clear();
        }
        let taken = &bytes[..bytes.len().min(CHUNK - self.chunk.len())];
        self.chunk.extend_from_slice(taken);
        self.hasher.update(taken);
        self.position += taken.len() as u64;
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
