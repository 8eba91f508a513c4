//! Bounds what one step of a decoder takes. A generator feeds a longer prompt in several steps.

use onrush_ir::artifact::{GENERATE_ENTRY, StartSize};
use onrush_ir::{Dim, SymbolKind};

use crate::Program;

/// Narrows the ports of the generating entry to what a generator gives it: one sequence of at most `chunk` new tokens.
pub fn bound_prefill(program: &mut Program, chunk: i64) {
    let Program { entries, states, decoder: Some(decoder), .. } = program else { return };
    let Some((_, model)) = entries.iter_mut().find(|(name, _)| *name == GENERATE_ENTRY) else { return };
    for (index, input) in (0..).zip(&mut model.inputs) {
        let state = states.iter().find(|state| state.input == index);
        let (is_fed, rank) = (index == decoder.tokens || decoder.positions.contains(&index), input.shape.len());
        for (axis, extent) in input.shape.iter_mut().enumerate() {
            let most = match (state, &input.default) {
                _ if is_fed && axis + 1 == rank => chunk,
                _ if is_fed => 1,
                (None, Some(default)) => default.shape()[axis] as i64,
                (Some(state), None) if matches!(state.start[axis], StartSize::Like { .. }) => 1,
                _ => continue,
            };
            extent.max = most.clamp(extent.min, extent.max);
        }
    }

    // The passes that follow take bounds from the symbols.
    let tokens = &model.inputs[decoder.tokens as usize].shape;
    let (new, most) =
        (SymbolKind::Axis { input: decoder.tokens, axis: tokens.len() as u32 - 1 }, tokens[tokens.len() - 1].max);
    let bounded = |dim: &Dim| {
        dim.substitute(|it| (it.kind == new && it.max > most).then(|| it.clone().within(it.min, most).into()))
    };
    model.variants.iter_mut().for_each(|variant| variant.graph = variant.graph.map_all_dims(&bounded));
}
