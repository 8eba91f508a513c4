//! Opens an artifact's file. Only the header and the index are read here.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::decode::Decoder;
use crate::format::{self, Header, PAGE, Section, kind};
use crate::source::Source;
use crate::{Artifact, Index, MAX_NESTING, ReadError, mapping};

/// An artifact's file, from which its parts can be opened. Clones share it.
#[derive(Clone, Debug)]
pub struct Container(Arc<Opened>);

#[derive(Debug)]
struct Opened {
    bytes: Bytes,
    header: Header,
    index: Index,
}

#[derive(Debug)]
pub(crate) enum Bytes {
    Memory(Mmap),
    File(Source),
}

impl Container {
    /// The file must not be changed in place while any of its parts is open; replacing or deleting it is fine.
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            return Self::parse(Bytes::File(Source::new(file, metadata)));
        }
        // A pipe cannot be mapped. Looking at its start first keeps an endless device from being read to its end.
        let mut bytes = Vec::new();
        (&mut file).take(format::MAGIC.len() as u64).read_to_end(&mut bytes)?;
        if bytes == format::MAGIC {
            file.read_to_end(&mut bytes)?;
        }
        Self::from_bytes(&bytes)
    }

    /// Copies an artifact to aligned memory of its own.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ReadError> {
        format::decode_header(bytes, bytes.len() as u64)?;
        Self::parse(Bytes::Memory(mapping::copy(bytes)?))
    }

    fn parse(bytes: Bytes) -> Result<Self, ReadError> {
        let mut start = bytes.get(0, bytes.size().min(PAGE))?;
        if format::header_extent(&start) > PAGE {
            start = bytes.get(0, bytes.size().min(format::header_extent(&start)))?;
        }
        let header = format::decode_header(&start, bytes.size())?;
        let of_kind = |kind| header.sections.iter().filter(move |section| section.kind == kind);
        let index = of_kind(kind::INDEX).next().ok_or_else(|| ReadError::corrupted("it has no index"))?;
        let index: Index = decode(&bytes.checked(index, "index")?)?;

        if index.parts.is_empty() || index.parts.iter().any(|part| part.rank >= index.ranks) {
            return Err(ReadError::corrupted("its index does not list its parts"));
        }
        if of_kind(kind::ATTACHMENT).count() != index.attachments.len() {
            return Err(ReadError::corrupted("its attachments are not those that its index names"));
        }
        Ok(Self(Arc::new(Opened { bytes, header, index })))
    }

    /// It lists at least one part.
    pub fn index(&self) -> &Index {
        &self.0.index
    }

    /// Opens one of the [index](Self::index)'s parts. [`ReadError::Manifest`] means that it is of a later version,
    /// and says nothing about the others.
    pub fn part(&self, number: usize) -> Result<Artifact, ReadError> {
        Artifact::new(self.clone(), number)
    }

    /// A checksum of all that the file holds, weights included. It is in the header, and so costs nothing.
    pub fn identity(&self) -> u64 {
        self.0.header.checksum
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> u64 {
        self.0.bytes.size()
    }

    /// The contents of a file that travels with the model, if it has one of this name. They are checked only now.
    pub fn attachment(&self, name: &str) -> Result<Option<Cow<'_, [u8]>>, ReadError> {
        let mut named = self.index().attachments.iter().zip(self.sections(kind::ATTACHMENT));
        named.find(|(other, _)| *other == name).map(|(_, section)| self.bytes().checked(section, name)).transpose()
    }

    /// Reads the weights of all parts and compares their checksums.
    pub fn check_weights(&self) -> Result<(), ReadError> {
        self.sections(kind::WEIGHTS).try_for_each(|section| self.bytes().check(section, "weights"))
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.0.bytes
    }

    pub(crate) fn sections(&self, kind: u64) -> impl Iterator<Item = &Section> {
        self.0.header.sections.iter().filter(move |section| section.kind == kind)
    }

    /// The checked contents of a section that a part names.
    pub(crate) fn read(&self, number: u32, kind: u64, name: &str) -> Result<Cow<'_, [u8]>, ReadError> {
        let section = self.0.header.sections.get(number as usize).filter(|section| section.kind == kind);
        let unknown = || ReadError::Manifest(format!("its {name} is not in a section of a known kind"));
        self.bytes().checked(section.ok_or_else(unknown)?, name)
    }
}

impl Bytes {
    fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File(source) => source.size(),
        }
    }

    /// The range must lie inside the file.
    fn get(&self, offset: u64, size: u64) -> Result<Cow<'_, [u8]>, ReadError> {
        match self {
            Self::Memory(bytes) => Ok(Cow::Borrowed(&bytes[offset as usize..][..size as usize])),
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
        section.compare(xxh3_64(&bytes), name).map(|()| bytes)
    }

    /// Compares a section's checksum, and keeps none of it.
    pub fn check(&self, section: &Section, name: &str) -> Result<(), ReadError> {
        match self {
            Self::Memory(bytes) => section.compare(xxh3_64(section.of(bytes)), name),
            Self::File(source) => section.compare(source.checksum(section)?, name),
        }
    }
}

pub(crate) fn decode<T: for<'de> Deserialize<'de>>(bytes: &[u8]) -> Result<T, ReadError> {
    // A level of steps takes up to three levels of the encoding, and a level of conditions two.
    let mut decoder = Decoder::new(bytes, 5 * MAX_NESTING + 16);
    T::deserialize(&mut decoder).map_err(|error| ReadError::Manifest(error.to_string()))
}
