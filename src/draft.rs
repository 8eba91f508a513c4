//! The parts of an artifact that is yet to be written.

use std::path::Path;

use indexmap::IndexSet;
use onrush_artifact::{Contents, Manifest, NewPart, TargetCode, WEIGHT_ALIGNMENT, WeightInfo};
use onrush_backends::{self as backends, Cache};
use onrush_ir::kernel::Kernel;
use onrush_ir::{Target, Weight};
use onrush_passes::{Lowered, Program};

use crate::companions::Companion;
use crate::{Error, Options, Report};

/// One part: the model, or a rank's share of it, for one target.
pub(crate) struct Draft {
    pub program: Program,
    pub rank: u32,
    /// Its target is blank until the kernels are compiled.
    pub manifest: Manifest,
    pub kernels: Vec<Kernel>,
    pub code: Vec<u8>,
    target: Target,
    weights: Vec<Weight>,
}

impl Draft {
    pub fn new(program: Program, Lowered { entries, kernels, weights }: Lowered, options: &Options) -> Self {
        let manifest = Manifest {
            compiler: concat!("onrush ", env!("CARGO_PKG_VERSION")).into(),
            model: program.entries[0].1.info.clone(),
            entries,
            target: TargetCode::default(),
            weights: weight_table(&weights),
            states: program.states.clone(),
            decoder: program.decoder.clone(),
            budget: None,
            sparsity: program.sparsity.clone(),
        };
        Self { program, rank: 0, manifest, kernels, code: vec![], target: options.processor(), weights }
    }

    /// Compiles the kernels, unless that has been done.
    pub fn compile(&mut self, options: &Options, cache: &Cache) -> Result<(), Error> {
        if self.manifest.target.name.is_empty() {
            let progress = |done: usize, all: usize| options.report("compiling kernels", done as u64, all as u64);
            (self.manifest.target, self.code) = backends::compile(&self.kernels, &self.target, cache, &progress)?;
        }
        Ok(())
    }
}

/// Streams the drafts to one file, with the `files` that travel with a decoder. `shard` says how ranks share the model.
pub(crate) fn write(
    mut drafts: Vec<Draft>,
    shard: &str,
    files: &[Companion],
    output: &Path,
    options: &Options,
    cache: &Cache,
) -> Result<Report, Error> {
    for draft in &mut drafts {
        draft.compile(options, cache)?;
        draft.manifest.verify().map_err(|error| Error::Internal(format!("the plan is unsound: {error}")))?;
    }
    let mut weights = IndexSet::new();
    let keys: Vec<Vec<usize>> =
        drafts.iter().map(|draft| draft.weights.iter().map(|it| weights.insert_full(it).0).collect()).collect();
    let parts = drafts.iter().zip(&keys).map(|(Draft { rank, manifest, code, .. }, weights)| NewPart {
        rank: *rank,
        manifest,
        code,
        weights,
    });
    let generates = drafts.iter().any(|draft| draft.manifest.decoder.is_some());
    let attachments: Vec<_> = files.iter().filter(|_| generates).map(|file| (file.name, &file.bytes[..])).collect();
    let contents = Contents { shard, parts: &parts.collect::<Vec<_>>(), attachments: &attachments };

    let (mut done, all) = (0, weights.iter().map(|weight| size(weight)).sum());
    let written = onrush_artifact::write(output, &contents, |key, file| {
        options.report("writing weights", done, all);
        done += size(weights[key]);
        weights[key].write(file)
    });
    Ok(Report::new(&drafts, written.map_err(Error::io(output))?))
}

/// With the offsets that the weights have in an artifact of this part alone.
fn weight_table(weights: &[Weight]) -> Vec<WeightInfo> {
    let mut end: u64 = 0;
    let place = |weight: &Weight| {
        let (offset, size) = (end.next_multiple_of(WEIGHT_ALIGNMENT), size(weight));
        end = offset + size;
        WeightInfo { name: weight.name().into(), dtype: weight.dtype(), offset, size }
    };
    weights.iter().map(place).collect()
}

fn size(weight: &Weight) -> u64 {
    (weight.len() * weight.dtype().size()) as u64
}
