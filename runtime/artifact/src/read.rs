//! Opens an artifact. Everything is checked here but large weights and attachments, which are not touched.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use memmap2::{Mmap, MmapMut};
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::format::{self, PAGE, Section, kind};
use crate::{FORMAT_VERSION, MAX_NESTING, Manifest, VerifyError, WEIGHT_SLACK, WeightId};

/// Weights up to this size are checked at every load, which takes a fraction of a millisecond.
const SMALL_WEIGHTS: u64 = 4 << 20;

/// Why a file was not accepted as an artifact. The messages leave naming the file to the caller.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("not an Onrush artifact: {0}")]
    NotAnArtifact(&'static str),
    #[error("the artifact is truncated: it has {size} of {expected} bytes; copy or compile it again")]
    Truncated { size: u64, expected: u64 },
    #[error("the artifact is corrupted: {0}; copy or compile it again")]
    Corrupted(String),
    #[error(
        "the artifact is too new: it has format version {version}, and this runtime reads up to {FORMAT_VERSION}; \
         upgrade Onrush, or compile the model again with this version"
    )]
    TooNew { version: u32 },
    #[error("the artifact's manifest is not understood ({0}); if a newer compiler wrote it, upgrade Onrush")]
    Manifest(String),
    #[error("the artifact is invalid: {0}")]
    Invalid(#[from] VerifyError),
}

/// An artifact in memory, whose manifest is [verified](Manifest::verify) and agrees with its sections.
#[derive(Debug)]
pub struct Artifact {
    bytes: Mmap,
    manifest: Manifest,
    code: Vec<Section>,
    weights: Section,
    attachments: Vec<Section>,
}

impl Artifact {
    /// Maps a file. It must not be changed in place while the artifact lives; replacing or deleting it is fine.
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let mut file = File::open(path)?;
        if !file.metadata()?.is_file() {
            // A pipe cannot be mapped. Looking at its start first keeps an endless device from being read to its end.
            let mut bytes = Vec::new();
            (&mut file).take(format::MAGIC.len() as u64).read_to_end(&mut bytes)?;
            if bytes == format::MAGIC {
                file.read_to_end(&mut bytes)?;
            }
            return Self::from_bytes(&bytes);
        }
        // SAFETY: the compiler never changes an artifact in place, and others are told not to, as for a shared library.
        let bytes = unsafe { Mmap::map(&file) }?;
        // What must come from the disk then enters the file cache as huge pages, which this and every later process
        // maps with a thirtieth of the faults.
        #[cfg(target_os = "linux")]
        bytes.advise(memmap2::Advice::HugePage).ok();
        Self::parse(bytes)
    }

    /// Copies an artifact to aligned memory of its own.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ReadError> {
        format::decode_header(bytes)?;
        let mut copy = MmapMut::map_anon(bytes.len())?;
        #[cfg(target_os = "linux")]
        copy.advise(memmap2::Advice::HugePage).ok();
        copy.copy_from_slice(bytes);
        Self::parse(copy.make_read_only()?)
    }

    fn parse(bytes: Mmap) -> Result<Self, ReadError> {
        let sections = format::decode_header(&bytes)?;
        let of_kind = |kind| sections.iter().copied().filter(move |section| section.kind == kind);
        let required =
            |kind, name| of_kind(kind).next().ok_or_else(|| ReadError::Corrupted(format!("it has no {name}")));

        let manifest = decode_manifest(checked(&bytes, &required(kind::MANIFEST, "manifest")?, "manifest")?)?;
        manifest.verify()?;

        let code: Vec<_> = of_kind(kind::CODE).collect();
        manifest.verify_code_sizes(code.iter().map(|section| section.size))?;
        for section in &code {
            checked(&bytes, section, "code")?;
        }

        let weights = required(kind::WEIGHTS, "weights")?;
        if !weights.offset.is_multiple_of(PAGE) || weights.size < manifest.weights_size().saturating_add(WEIGHT_SLACK) {
            return Err(ReadError::Corrupted("its weights are not where its manifest says".into()));
        }
        if weights.size <= SMALL_WEIGHTS {
            checked(&bytes, &weights, "weights")?;
        }
        let attachments: Vec<_> = of_kind(kind::ATTACHMENT).collect();
        if attachments.len() != manifest.attachments.len() {
            return Err(ReadError::Corrupted("its attachments are not those that its manifest names".into()));
        }
        Ok(Self { bytes, manifest, code, weights, attachments })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// The machine code for an entry of [`Manifest::targets`].
    pub fn code(&self, target: usize) -> &[u8] {
        self.code[target].of(&self.bytes)
    }

    /// All the weights, and the [`WEIGHT_SLACK`] after them.
    pub fn weights(&self) -> &[u8] {
        self.weights.of(&self.bytes)
    }

    /// The bytes of one weight.
    pub fn weight(&self, id: WeightId) -> &[u8] {
        let info = &self.manifest.weights[id.index()];
        &self.weights()[info.offset as usize..][..info.size as usize]
    }

    /// The contents of a file that travels with the model, if it has one of this name. They are checked only now.
    pub fn attachment(&self, name: &str) -> Result<Option<&[u8]>, ReadError> {
        let index = self.manifest.attachments.iter().position(|other| other == name);
        index.map(|index| checked(&self.bytes, &self.attachments[index], name)).transpose()
    }

    /// Reads every weight and compares the checksum.
    pub fn check_weights(&self) -> Result<(), ReadError> {
        checked(&self.bytes, &self.weights, "weights").map(drop)
    }
}

fn checked<'a>(file: &'a [u8], section: &Section, name: &str) -> Result<&'a [u8], ReadError> {
    let bytes = section.of(file);
    if xxh3_64(bytes) != section.checksum {
        return Err(ReadError::Corrupted(format!("the checksum of its {name} does not match")));
    }
    Ok(bytes)
}

fn decode_manifest(bytes: &[u8]) -> Result<Manifest, ReadError> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    // A level of steps takes up to three levels of the encoding, and a level of conditions two.
    decoder.set_max_depth(5 * MAX_NESTING + 16);
    Manifest::deserialize(&mut decoder).map_err(|error| ReadError::Manifest(error.to_string()))
}
