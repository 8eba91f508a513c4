//! Compiles within given limits, where a memory budget would search for them.

use std::ops::Range;
use std::path::Path;

use onrush::{Error, Options, pipeline, runtime};
use onrush_artifact::{Bounds, Place, Step};
use onrush_ir::{Dim, Model, SymbolKind};
use onrush_passes::{self as passes, Lowered, Program, Settings};

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub weight: Option<u64>,
    pub activations: Option<u64>,
    pub spill: bool,
}

impl Limits {
    pub fn lower(self, model: Model, options: &Options) -> (Program, Lowered) {
        let mut program = pipeline::optimize(model, options).unwrap().0;
        let settings = Settings { largest_weight: self.weight, ..pipeline::settings(options) };
        if self.spill {
            passes::spill(&mut program, &settings);
        }
        self.activations.inspect(|&limit| passes::tile(&mut program, &settings, limit));
        program.entries.iter().for_each(|(_, model)| model.verify().unwrap());
        let lowered = pipeline::lower_with(&program, &settings);
        (program, lowered)
    }

    pub fn compile(self, model: Model, path: &Path, options: &Options) -> Result<(), Error> {
        let (program, lowered) = self.lower(model, options);
        pipeline::write(program, lowered, &[], path, options).map(drop)
    }

    pub fn load(self, model: Model, options: &Options) -> runtime::Model {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.rush");
        self.compile(model, &path, options).unwrap();
        runtime::Model::load_with(path, &options.load).unwrap()
    }
}

/// The model with bounds on the three dynamic sizes that its first input gives.
pub fn bound(model: &Model, most: [i64; 3]) -> Model {
    let mut model = model.clone();
    let bounded = |dim: &Dim| {
        dim.substitute(|symbol| match symbol.kind {
            SymbolKind::Axis { input: 0, axis } => Some(symbol.clone().within(0, most[axis as usize].max(1)).into()),
            _ => None,
        })
    };
    model.variants.iter_mut().for_each(|variant| variant.graph = variant.graph.map_all_dims(&bounded));
    model.inputs[0].shape.iter_mut().zip(most).for_each(|(extent, most)| extent.max = most.max(1));
    model
}

/// The most bytes of the slots of the last entry.
pub fn arena(lowered: &Lowered) -> u64 {
    let entry = lowered.entries.last().unwrap();
    let (plan, bounds) = (&entry.plans[0], Bounds::new(&entry.plans[0], &entry.inputs));
    let mut slots = vec![0; plan.slots as usize];
    Step::visit(&plan.steps, &mut |step| {
        if let Step::Allocate { buffer, bytes } = *step
            && let Place::Slot(slot) = plan.buffers[buffer.index()].place
        {
            slots[slot.index()] = bounds.most(bytes).max(slots[slot.index()]);
        }
    });
    slots.iter().sum()
}

/// The loops of the last entry.
pub fn loops(lowered: &Lowered) -> usize {
    let mut count = 0;
    Step::visit(&lowered.entries.last().unwrap().plans[0].steps, &mut |step| {
        count += usize::from(matches!(step, Step::Loop { .. }))
    });
    count
}

/// `ONRUSH_SEEDS=FIRST..END`, or else the usual ones.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    std::env::var("ONRUSH_SEEDS").map_or(usual, |seeds| {
        let (first, end) = seeds.split_once("..").expect("ONRUSH_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    })
}
