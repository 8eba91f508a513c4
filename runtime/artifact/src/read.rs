//! Opens one part of an artifact. All of it is checked here but large weights, which are not touched.

use std::borrow::Cow;
use std::fs::File;
use std::path::Path;

use memmap2::Mmap;
use xxhash_rust::xxh3::xxh3_64;

use crate::container::{Bytes, decode};
use crate::format::{PAGE, Section, kind};
use crate::source::Source;
use crate::{Container, Manifest, Part, ReadError, WEIGHT_SLACK, WeightId, mapping};

/// Weights up to this size are checked at every load, which takes a fraction of a millisecond.
const SMALL_WEIGHTS: u64 = 4 << 20;

/// An open part of an artifact, whose manifest is [verified](Manifest::verify) and agrees with its sections.
#[derive(Debug)]
pub struct Artifact {
    container: Container,
    number: usize,
    manifest: Manifest,
    code: Vec<u8>,
    /// Where in the file the offsets of weights count from.
    origin: u64,
    /// The sections that its weights lie in.
    weights: Vec<Section>,
    /// None under a budget, because a mapping gives no bound on memory, and faults when its file shrinks.
    mapping: Option<Mmap>,
}

/// Where the bytes of weights come from.
enum Weights<'a> {
    Memory(&'a [u8]),
    File(&'a Source),
}

impl Artifact {
    /// The first part of a [file](Container::open).
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        Container::open(path)?.part(0)
    }

    /// The first part of a [copy](Container::from_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ReadError> {
        Container::from_bytes(bytes)?.part(0)
    }

    pub(crate) fn new(container: Container, number: usize) -> Result<Self, ReadError> {
        let part = &container.index().parts[number];
        let manifest: Manifest = decode(&container.read(part.manifest, kind::MANIFEST, "manifest")?)?;
        let code = container.read(part.code, kind::CODE, "code")?.into_owned();
        manifest.verify_as_read(code.len() as u64)?;
        let target = &manifest.target;
        if (&target.name, &target.architecture, &target.features) != (&part.target, &part.architecture, &part.features)
        {
            return Err(ReadError::corrupted("its index and its manifest name different targets"));
        }

        let all: Vec<_> = container.sections(kind::WEIGHTS).copied().collect();
        let weights = sections_of(&manifest, &all);
        let weights = weights.ok_or_else(|| ReadError::corrupted("its weights are not where its manifest says"))?;
        let mapping = match container.bytes() {
            Bytes::File(source) if manifest.budget.is_none() => {
                Some(mapping::map(source, (container.index().ranks > 1).then_some(&weights))?)
            }
            _ => None,
        };
        let origin = all.first().map_or(0, |first| first.offset);
        let artifact = Self { container, number, manifest, code, origin, weights, mapping };
        if artifact.weights.iter().map(|section| section.size).sum::<u64>() <= SMALL_WEIGHTS {
            artifact.check_weights()?;
        }
        Ok(artifact)
    }

    /// The file that this is a part of.
    pub fn container(&self) -> &Container {
        &self.container
    }

    /// What the index says of this part.
    pub fn part(&self) -> &Part {
        &self.container.index().parts[self.number]
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The machine code or the PTX of its kernels.
    pub fn code(&self) -> &[u8] {
        &self.code
    }

    /// The file, if the weights must be read from it: that is so under a budget, unless the artifact came as bytes.
    pub fn file(&self) -> Option<&File> {
        match self.source() {
            Weights::Memory(_) => None,
            Weights::File(source) => Some(&source.file),
        }
    }

    /// The bytes of a weight. At least [`WEIGHT_SLACK`] more can be read after them.
    ///
    /// # Panics
    /// If they must be read from the [file](Self::file).
    pub fn weight(&self, id: WeightId) -> &[u8] {
        let Weights::Memory(bytes) = self.source() else { panic!("weights under a budget are not mapped") };
        &bytes[self.weight_offset(id) as usize..][..self.manifest.weights[id.index()].size as usize]
    }

    /// Where a weight starts in the file.
    pub fn weight_offset(&self, id: WeightId) -> u64 {
        self.origin + self.manifest.weights[id.index()].offset
    }

    /// Copies the part of a weight that starts at `offset`. It can be trusted after [`Self::check_unchanged`].
    pub fn read_weight(&self, id: WeightId, offset: u64, into: &mut [u8]) -> Result<(), ReadError> {
        match self.source() {
            Weights::Memory(_) => into.copy_from_slice(&self.weight(id)[offset as usize..][..into.len()]),
            Weights::File(source) => source.read(self.weight_offset(id) + offset, into)?,
        }
        Ok(())
    }

    /// Fails if the weights that have been read so far may differ from those that the file had when it was opened.
    pub fn check_unchanged(&self) -> Result<(), ReadError> {
        match self.source() {
            Weights::Memory(_) => Ok(()),
            Weights::File(source) => source.check_unchanged(&self.weights),
        }
    }

    /// See [`Container::attachment`].
    pub fn attachment(&self, name: &str) -> Result<Option<Cow<'_, [u8]>>, ReadError> {
        self.container.attachment(name)
    }

    /// Reads every weight of this part, and none of another, and compares the checksums.
    pub fn check_weights(&self) -> Result<(), ReadError> {
        self.weights.iter().try_for_each(|section| match &self.mapping {
            Some(bytes) => section.compare(xxh3_64(section.of(bytes)), "weights"),
            None => self.container.bytes().check(section, "weights"),
        })
    }

    fn source(&self) -> Weights<'_> {
        match (&self.mapping, self.container.bytes()) {
            (Some(bytes), _) | (None, Bytes::Memory(bytes)) => Weights::Memory(bytes),
            (None, Bytes::File(source)) => Weights::File(source),
        }
    }
}

/// Those of the weights sections that hold the manifest's weights, if each lies in one with its slack.
fn sections_of(manifest: &Manifest, all: &[Section]) -> Option<Vec<Section>> {
    let are_in_order = all.windows(2).all(|pair| pair[0].end() <= pair[1].offset);
    if !are_in_order || all.iter().any(|section| !section.offset.is_multiple_of(PAGE)) {
        return None;
    }
    let mut is_read = vec![false; all.len()];
    for weight in &manifest.weights {
        let start = all.first()?.offset.checked_add(weight.offset)?;
        let position = all.partition_point(|section| section.offset <= start) - 1;
        if start.checked_add(weight.size)?.checked_add(WEIGHT_SLACK)? > all[position].end() {
            return None;
        }
        is_read[position] = true;
    }
    Some(all.iter().zip(is_read).filter_map(|(section, is_read)| is_read.then_some(*section)).collect())
}
