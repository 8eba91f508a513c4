//! An artifact that is yet to be written.

use std::path::Path;

use onrush_artifact::{Manifest, WEIGHT_ALIGNMENT, WeightInfo};
use onrush_backends as backends;
use onrush_ir::Weight;
use onrush_ir::kernel::Kernel;
use onrush_passes::{Lowered, Program};

use crate::companions::Companion;
use crate::{Error, Options, Report};

pub(crate) struct Draft {
    pub program: Program,
    /// It has no target until the kernels are compiled.
    pub manifest: Manifest,
    pub kernels: Vec<Kernel>,
    pub code: Vec<u8>,
    weights: Vec<Weight>,
}

impl Draft {
    pub fn new(program: Program, Lowered { entries, kernels, weights }: Lowered, files: &[Companion]) -> Self {
        let manifest = Manifest {
            compiler: concat!("onrush ", env!("CARGO_PKG_VERSION")).into(),
            model: program.entries[0].1.info.clone(),
            entries,
            targets: vec![],
            weights: weight_table(&weights),
            states: program.states.clone(),
            decoder: program.decoder.clone(),
            attachments: files.iter().map(|file| file.name.into()).collect(),
            budget: None,
            sparsity: program.sparsity.clone(),
        };
        Self { program, manifest, kernels, code: vec![], weights }
    }

    /// Compiles the kernels, unless that has been done.
    pub fn compile(&mut self, options: &Options) -> Result<(), Error> {
        if self.manifest.targets.is_empty() {
            let progress = |done: usize| options.report("compiling kernels", done as u64, self.kernels.len() as u64);
            let (target, code) = backends::compile(&self.kernels, &options.processor(), &progress)?;
            (self.manifest.targets, self.code) = (vec![target], code);
        }
        Ok(())
    }

    /// Streams the code, the attachments that the manifest names, and the weights to a file.
    pub fn write(mut self, files: &[Companion], output: &Path, options: &Options) -> Result<Report, Error> {
        self.compile(options)?;
        let Self { manifest, code, weights, .. } = self;
        manifest.verify().map_err(|error| Error::Internal(format!("the plan is unsound: {error}")))?;

        let attached = files.iter().filter(|file| manifest.attachments.iter().any(|name| name == file.name));
        let attachments: Vec<&[u8]> = attached.map(|file| &file.bytes[..]).collect();
        let size = onrush_artifact::write(output, &manifest, &[&code], &attachments, |id, file| {
            options.report("writing weights", manifest.weights[id.index()].offset, manifest.weights_size());
            weights[id.index()].write(file)
        });
        Ok(Report::new(&manifest, size.map_err(Error::io(output))?))
    }
}

fn weight_table(weights: &[Weight]) -> Vec<WeightInfo> {
    let mut end: u64 = 0;
    let place = |weight: &Weight| {
        let (offset, size) = (end.next_multiple_of(WEIGHT_ALIGNMENT), (weight.len() * weight.dtype().size()) as u64);
        end = offset + size;
        WeightInfo { name: weight.name().into(), dtype: weight.dtype(), offset, size }
    };
    weights.iter().map(place).collect()
}
