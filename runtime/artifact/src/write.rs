//! Writes an artifact as a stream, so that no weight needs to be in memory whole.

use std::collections::BTreeMap;
use std::io::{self, Seek, Write};
use std::path::Path;

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::format::{self, HUGE_PAGE, MAX_SECTIONS, PAGE, Section, kind};
use crate::{AtomicFile, Index, Manifest, Part, WEIGHT_ALIGNMENT, WEIGHT_SLACK, WeightId, WeightInfo};

/// Linux sizes the pages of its file cache by the writes that fill them, and a file that sits in huge pages is mapped
/// with a fraction of the page faults.
const CHUNK: usize = HUGE_PAGE as usize;

/// All of an artifact but the bytes of its weights.
pub struct Contents<'a> {
    /// See [`Index::shard`].
    pub shard: &'a str,
    pub parts: &'a [NewPart<'a>],
    /// Names and bytes.
    pub attachments: &'a [(&'a str, &'a [u8])],
}

pub struct NewPart<'a> {
    pub rank: u32,
    /// The writer chooses the offsets of its weights.
    pub manifest: &'a Manifest,
    pub code: &'a [u8],
    /// A key for each of the manifest's weights. Weights with one key have the same bytes, which are stored once.
    pub weights: &'a [usize],
}

/// The sizes of a new file and of the weights in it.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    pub bytes: u64,
    pub weight_bytes: u64,
}

/// Writes an artifact to `path`. The file appears whole or not at all.
///
/// `weight` is called once with each key, and must write exactly that weight's size. Each manifest is
/// [verified](Manifest::verify) first.
pub fn write(
    path: &Path,
    contents: &Contents,
    mut weight: impl FnMut(usize, &mut dyn Write) -> io::Result<()>,
) -> io::Result<Written> {
    let Contents { parts, attachments, .. } = *contents;
    let (groups, offsets) = lay_out(parts);
    let (index, codes) = index(contents);
    let count = 1 + parts.len() + codes.len() + attachments.len() + groups.len();
    if count > MAX_SECTIONS {
        return Err(io::Error::other(format!("an artifact cannot have {count} sections; use fewer ranks or targets")));
    }

    let mut out = Output::new(AtomicFile::create(path)?);
    out.pad_to(format::header_size(count) as u64)?;
    let mut sections = vec![out.section(kind::INDEX, &rmp_serde::to_vec_named(&index).map_err(io::Error::other)?)?];
    for part in parts {
        let mut manifest = part.manifest.clone();
        manifest.weights.iter_mut().zip(part.weights).for_each(|(info, key)| info.offset = offsets[key]);
        manifest.verify().and_then(|()| manifest.verify_kernels(part.code.len() as u64)).map_err(io::Error::other)?;
        sections.push(out.section(kind::MANIFEST, &rmp_serde::to_vec_named(&manifest).map_err(io::Error::other)?)?);
    }
    for code in codes {
        sections.push(out.section(kind::CODE, code)?);
    }
    for (_, bytes) in attachments {
        sections.push(out.section(kind::ATTACHMENT, bytes)?);
    }

    let origin = out.position.next_multiple_of(PAGE);
    for group in &groups {
        let offset = out.position.next_multiple_of(PAGE);
        out.pad_to(offset)?;
        out.hasher.reset();
        for &(key, WeightInfo { name, size, .. }) in group {
            let start = origin + offsets[&key];
            out.pad_to(start)?;
            weight(key, &mut out)?;
            let written = out.position - start;
            if written != *size {
                let message = format!("weight '{name}' should have {size} bytes, and {written} were written");
                return Err(io::Error::other(message));
            }
        }
        out.pad_to(out.position + WEIGHT_SLACK)?;
        sections.push(Section {
            kind: kind::WEIGHTS,
            offset,
            size: out.position - offset,
            checksum: out.hasher.digest(),
        });
    }

    let weight_bytes = groups.iter().flatten().map(|(_, info)| info.size).sum();
    let written = Written { bytes: out.position, weight_bytes };
    let mut file = out.finish()?;
    file.rewind()?;
    file.write_all(&format::encode_header(&sections))?;
    // Weights are not checksummed at load, so they must not be lost under a name that survives.
    file.sync()?;
    file.commit()?;
    Ok(written)
}

/// [Writes](write()) an artifact of one part and no attachments.
pub fn write_one(
    path: &Path,
    manifest: &Manifest,
    code: &[u8],
    mut weight: impl FnMut(WeightId, &mut dyn Write) -> io::Result<()>,
) -> io::Result<Written> {
    let keys: Vec<_> = (0..manifest.weights.len()).collect();
    let parts = &[NewPart { rank: 0, manifest, code, weights: &keys }];
    write(path, &Contents { shard: "", parts, attachments: &[] }, |key, sink| weight(WeightId(key as u32), sink))
}

/// The index, and the distinct code sections, which follow it and the manifests.
fn index<'a>(Contents { shard, parts, attachments }: &Contents<'a>) -> (Index, Vec<&'a [u8]>) {
    let mut codes = Vec::new();
    let listed = (1..).zip(*parts).map(|(manifest, part)| {
        let code = codes.iter().position(|code| *code == part.code).unwrap_or_else(|| {
            codes.push(part.code);
            codes.len() - 1
        });
        let target = &part.manifest.target;
        Part {
            target: target.name.clone(),
            architecture: target.architecture.clone(),
            features: target.features.clone(),
            rank: part.rank,
            manifest,
            code: (1 + parts.len() + code) as u32,
        }
    });
    let index = Index {
        ranks: parts.iter().map(|part| part.rank + 1).max().unwrap_or(1),
        shard: (*shard).to_owned(),
        parts: listed.collect(),
        attachments: attachments.iter().map(|&(name, _)| name.to_owned()).collect(),
    };
    (index, codes)
}

/// The weights that the same parts read, with their keys, in the order of first use.
type Group<'a> = Vec<(usize, &'a WeightInfo)>;

/// Gives each group a section, so that no part has to touch a weight of another, and returns each key's offset.
fn lay_out<'a>(parts: &[NewPart<'a>]) -> (Vec<Group<'a>>, BTreeMap<usize, u64>) {
    let (mut readers, mut distinct) = (BTreeMap::<usize, Vec<_>>::new(), Vec::new());
    for (number, part) in parts.iter().enumerate() {
        for (&key, info) in part.weights.iter().zip(&part.manifest.weights) {
            let readers = readers.entry(key).or_default();
            distinct.extend(readers.is_empty().then_some((key, info)));
            readers.push((part.rank, number));
        }
    }
    // This order puts the sections of a rank side by side.
    let mut groups = BTreeMap::<_, Group>::new();
    for (key, info) in distinct {
        let mut readers = readers.remove(&key).unwrap_or_default();
        readers.sort_unstable();
        readers.dedup();
        groups.entry(readers).or_default().push((key, info));
    }
    let (mut offsets, mut end) = (BTreeMap::new(), 0_u64);
    for group in groups.values() {
        for &(key, info) in group {
            end = end.next_multiple_of(WEIGHT_ALIGNMENT);
            offsets.insert(key, end);
            end += info.size;
        }
        end = (end + WEIGHT_SLACK).next_multiple_of(PAGE);
    }
    (groups.into_values().collect(), offsets)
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
