//! Cuts a program down to the graphs that some workloads run, since a search plans it many times.

use onrush_artifact::Manifest;
use onrush_ir::{Symbol, SymbolKind, Variant};
use onrush_passes::{Program, Settings};

use super::workload::Workload;
use crate::draft::Draft;
use crate::{Options, pipeline};

/// A program's ports and states, with no plans.
pub(super) fn outline(program: &Program, options: &Options) -> Manifest {
    let left_out = program.entries.iter().map(|(name, _)| *name).collect();
    let lowered = pipeline::lower_with(program, &Settings { left_out, ..pipeline::settings(options) });
    Draft::new(program.clone(), lowered, options).manifest
}

/// The main entry keeps a graph even if no workload runs it, because it decides how the others are split.
pub(super) fn lean(program: &Program, outline: &Manifest, workloads: &[&Workload]) -> Program {
    let mut lean = program.clone();
    for (name, model) in &mut lean.entries {
        let runs = workloads.iter().filter(|workload| workload.entry == *name).filter_map(|workload| {
            let inputs = workload.inputs(outline);
            let value = |symbol: &Symbol| match symbol.kind {
                SymbolKind::Axis { input, axis } => inputs[input as usize].shape[axis as usize],
                SymbolKind::Given { input } => inputs[input as usize].is_given.into(),
                _ => unreachable!("guards are about inputs"),
            };
            let serves = |it: &Variant| it.guards.iter().all(|guard| guard.holds(&mut |dim| dim.evaluate(value)));
            model.variants.iter().position(serves)
        });
        let last = runs.max().unwrap_or(0);
        model.variants.truncate(last + 1);
        model.variants[last].guards.clear();
    }
    let main = lean.entries[0].0;
    lean.entries.retain(|(name, _)| *name == main || workloads.iter().any(|workload| workload.entry == *name));
    lean
}
