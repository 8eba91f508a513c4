//! Opens an artifact. Everything is checked here but large weights and attachments, which are not touched.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use memmap2::{Mmap, MmapMut, MmapOptions};
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::decode::Decoder;
use crate::format::{self, PAGE, Section, kind};
use crate::source::Source;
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
    #[error(
        "the artifact was changed or truncated while it was in use; load it again, and replace artifacts with `mv`"
    )]
    Changed,
}

/// An open artifact, whose manifest is [verified](Manifest::verify) and agrees with its sections.
#[derive(Debug)]
pub struct Artifact {
    bytes: Bytes,
    manifest: Manifest,
    code: Vec<Vec<u8>>,
    weights: Section,
    attachments: Vec<Section>,
}

#[derive(Debug)]
enum Bytes {
    Mapped(Mmap),
    /// Under a budget, because a mapping gives no bound on memory, and faults when its file shrinks.
    File(Source),
}

impl Artifact {
    /// Opens a file, and maps it unless it has a budget. A mapped file must not be changed in place while the artifact
    /// lives; replacing or deleting it is fine.
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            // A pipe cannot be mapped. Looking at its start first keeps an endless device from being read to its end.
            let mut bytes = Vec::new();
            (&mut file).take(format::MAGIC.len() as u64).read_to_end(&mut bytes)?;
            if bytes == format::MAGIC {
                file.read_to_end(&mut bytes)?;
            }
            return Self::from_bytes(&bytes);
        }
        let mut artifact = Self::parse(Bytes::File(Source::new(file, metadata)))?;
        if let (Bytes::File(source), None) = (&artifact.bytes, &artifact.manifest.budget) {
            let mut options = MmapOptions::new();
            // SAFETY: the compiler never changes an artifact in place, and others are told not to, as for a library.
            let bytes = unsafe { options.len(source.size() as usize).map(&source.file) }?;
            // What must come from the disk then enters the file cache as huge pages, which this and every later process
            // maps with a thirtieth of the faults.
            #[cfg(target_os = "linux")]
            bytes.advise(memmap2::Advice::HugePage).ok();
            artifact.bytes = Bytes::Mapped(bytes);
        }
        Ok(artifact)
    }

    /// Copies an artifact to aligned memory of its own.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ReadError> {
        format::decode_header(bytes, bytes.len() as u64)?;
        let mut copy = MmapMut::map_anon(bytes.len())?;
        #[cfg(target_os = "linux")]
        copy.advise(memmap2::Advice::HugePage).ok();
        copy.copy_from_slice(bytes);
        Self::parse(Bytes::Mapped(copy.make_read_only()?))
    }

    fn parse(bytes: Bytes) -> Result<Self, ReadError> {
        let sections = format::decode_header(&bytes.get(0, bytes.size().min(format::MAX_HEADER))?, bytes.size())?;
        let of_kind = |kind| sections.iter().copied().filter(move |section| section.kind == kind);
        let required =
            |kind, name| of_kind(kind).next().ok_or_else(|| ReadError::Corrupted(format!("it has no {name}")));

        let manifest = decode_manifest(&bytes.checked(&required(kind::MANIFEST, "manifest")?, "manifest")?)?;
        manifest.verify()?;

        let sizes: Vec<_> = of_kind(kind::CODE).map(|section| section.size).collect();
        manifest.verify_code_sizes(sizes.into_iter())?;
        let code = of_kind(kind::CODE).map(|section| bytes.checked(&section, "code").map(Cow::into_owned));
        let code = code.collect::<Result<_, _>>()?;

        let weights = required(kind::WEIGHTS, "weights")?;
        if !weights.offset.is_multiple_of(PAGE) || weights.size < manifest.weights_size().saturating_add(WEIGHT_SLACK) {
            return Err(ReadError::Corrupted("its weights are not where its manifest says".into()));
        }
        let attachments: Vec<_> = of_kind(kind::ATTACHMENT).collect();
        if attachments.len() != manifest.attachments.len() {
            return Err(ReadError::Corrupted("its attachments are not those that its manifest names".into()));
        }
        let artifact = Self { bytes, manifest, code, weights, attachments };
        if weights.size <= SMALL_WEIGHTS {
            artifact.check_weights()?;
        }
        Ok(artifact)
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> u64 {
        self.bytes.size()
    }

    /// The machine code for an entry of [`Manifest::targets`].
    pub fn code(&self, target: usize) -> &[u8] {
        &self.code[target]
    }

    /// The file, if the weights must be read from it: that is so under a budget, unless the artifact came as bytes.
    pub fn file(&self) -> Option<&File> {
        match &self.bytes {
            Bytes::Mapped(_) => None,
            Bytes::File(source) => Some(&source.file),
        }
    }

    /// All the weights, and the [`WEIGHT_SLACK`] after them.
    ///
    /// # Panics
    /// If they must be read from the [file](Self::file).
    pub fn weights(&self) -> &[u8] {
        let Bytes::Mapped(bytes) = &self.bytes else { panic!("weights under a budget are not mapped") };
        self.weights.of(bytes)
    }

    /// The bytes of one of the [weights](Self::weights).
    pub fn weight(&self, id: WeightId) -> &[u8] {
        let info = &self.manifest.weights[id.index()];
        &self.weights()[info.offset as usize..][..info.size as usize]
    }

    /// Where a weight starts in the file.
    pub fn weight_offset(&self, id: WeightId) -> u64 {
        self.weights.offset + self.manifest.weights[id.index()].offset
    }

    /// Copies the part of a weight that starts at `offset`. It can be trusted after [`Self::check_unchanged`].
    pub fn read_weight(&self, id: WeightId, offset: u64, into: &mut [u8]) -> Result<(), ReadError> {
        match &self.bytes {
            Bytes::Mapped(_) => into.copy_from_slice(&self.weight(id)[offset as usize..][..into.len()]),
            Bytes::File(source) => source.read(self.weight_offset(id) + offset, into)?,
        }
        Ok(())
    }

    /// Fails if the weights that have been read so far may differ from those that the file had when it was opened.
    pub fn check_unchanged(&self) -> Result<(), ReadError> {
        match &self.bytes {
            Bytes::Mapped(_) => Ok(()),
            Bytes::File(source) => source.check_unchanged(&self.weights),
        }
    }

    /// The contents of a file that travels with the model, if it has one of this name. They are checked only now.
    pub fn attachment(&self, name: &str) -> Result<Option<Cow<'_, [u8]>>, ReadError> {
        let index = self.manifest.attachments.iter().position(|other| other == name);
        index.map(|index| self.bytes.checked(&self.attachments[index], name)).transpose()
    }

    /// Reads every weight and compares the checksum.
    pub fn check_weights(&self) -> Result<(), ReadError> {
        let checksum = match &self.bytes {
            Bytes::Mapped(bytes) => xxh3_64(self.weights.of(bytes)),
            Bytes::File(source) => source.checksum(&self.weights)?,
        };
        compare(checksum, &self.weights, "weights")
    }
}

impl Bytes {
    fn size(&self) -> u64 {
        match self {
            Self::Mapped(bytes) => bytes.len() as u64,
            Self::File(source) => source.size(),
        }
    }

    /// The range must lie inside the file.
    fn get(&self, offset: u64, size: u64) -> Result<Cow<'_, [u8]>, ReadError> {
        match self {
            Self::Mapped(bytes) => Ok(Cow::Borrowed(&bytes[offset as usize..][..size as usize])),
            Self::File(source) => {
                let mut bytes = Vec::new();
                bytes.try_reserve_exact(size as usize).map_err(io::Error::from)?;
                bytes.resize(size as usize, 0);
                source.read(offset, &mut bytes).map(|()| Cow::Owned(bytes))
            }
        }
    }

    fn checked(&self, section: &Section, name: &str) -> Result<Cow<'_, [u8]>, ReadError> {
        let bytes = self.get(section.offset, section.size)?;
        compare(xxh3_64(&bytes), section, name).map(|()| bytes)
    }
}

fn compare(checksum: u64, section: &Section, name: &str) -> Result<(), ReadError> {
    if checksum != section.checksum {
        return Err(ReadError::Corrupted(format!("the checksum of its {name} does not match")));
    }
    Ok(())
}

fn decode_manifest(bytes: &[u8]) -> Result<Manifest, ReadError> {
    // A level of steps takes up to three levels of the encoding, and a level of conditions two.
    let mut decoder = Decoder::new(bytes, 5 * MAX_NESTING + 16);
    Manifest::deserialize(&mut decoder).map_err(|error| ReadError::Manifest(error.to_string()))
}
