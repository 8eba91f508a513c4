//! Compiles within given limits, where a memory budget would search for them.

use std::path::Path;

use onrush::pipeline;
use onrush::{Error, Options};
use onrush_backends::cpu;
use onrush_ir::Model;
use onrush_passes::{self as passes, Lowered, Program, Settings};

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub weight: Option<u64>,
}

impl Limits {
    pub fn lower(self, model: Model, options: &Options) -> (Program, Lowered) {
        let program = pipeline::optimize(model, options).unwrap().0;
        let settings = Settings { largest_weight: self.weight, ..pipeline::settings(options) };
        let mut lowered = passes::lower(&program, &settings, &|kernel| cpu::launch(kernel, &options.target));
        for entry in &mut lowered.entries {
            entry.plans.iter_mut().for_each(|plan| passes::share_slots(plan, &entry.inputs));
        }
        (program, lowered)
    }

    pub fn compile(self, model: Model, path: &Path, options: &Options) -> Result<(), Error> {
        let (program, lowered) = self.lower(model, options);
        pipeline::write(program, lowered, &[], path, options).map(drop)
    }
}
