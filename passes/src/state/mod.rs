//! The state pass: finds what a model carries from step to step, and derives the entry points that keep it.
//!
//! | file | job |
//! |---|---|
//! | `pairs` | finds the past and the present of each cache, and the shape that a state starts with |
//! | `append` | turns the concatenation onto a cache into an update in place |
//! | `roles` | recognises the ports of a language model |
//! | `decoder` | specialises such a model to one unpadded sequence |
//! | `last` | computes an output for its last position only |
//!
//! The entries are copies of the model's graphs with the same constants, so they share its weights.

mod append;
mod decoder;
mod last;
mod pairs;
mod roles;

use onrush_ir::artifact::{Decoder, GENERATE_ENTRY, MAIN_ENTRY, STEP_ENTRY, SparsityNote, State};
use onrush_ir::{Dim, Graph, Model, Op, SymbolKind, Value};
use pairs::Pair;

/// A model, with the entry points that were derived from it.
#[derive(Clone, Debug)]
pub struct Program {
    /// By name. The first is the model itself, and all number their inputs and outputs alike.
    pub entries: Vec<(&'static str, Model)>,
    pub states: Vec<State>,
    pub decoder: Option<Decoder>,
    /// What became of the weights that have many zeros.
    pub sparsity: Vec<SparsityNote>,
}

/// `named` lists pairs of an input and an output that are states besides those that the graph shows. Without
/// `in_place`, each step replaces its states whole. The error says what is wrong with a named pair.
pub fn state(model: Model, named: &[(String, String)], in_place: bool) -> Result<Program, String> {
    let pairs = pairs::find(&model, named)?;
    let describe = |&pair: &Pair| State {
        input: pair.input as u32,
        output: pair.output as u32,
        appends: append::axis(&model, pair).filter(|_| in_place).map(|axis| axis as u32),
        spills: None,
        start: pairs::start(&model, pair, &pairs),
    };
    let states: Vec<State> = pairs.iter().map(describe).collect();

    let step = states.iter().any(|state| state.appends.is_some()).then(|| append::in_place(&model, &states));
    let (decoder, generate) = decoder::specialize(&model, &states).unzip();
    let generate = generate.map(|generate| append::in_place(&generate, &states));
    let entries = [(MAIN_ENTRY, Some(model)), (STEP_ENTRY, step), (GENERATE_ENTRY, generate)];
    let entries = entries.into_iter().filter_map(|(name, model)| Some((name, model?))).collect();
    Ok(Program { entries, states, decoder, sparsity: vec![] })
}

/// Whether the inputs' sizes decide a size, so that it is known before any kernel runs.
fn is_of_inputs(size: &Dim) -> bool {
    size.symbols().all(|symbol| !matches!(symbol.kind, SymbolKind::Variable(_)))
}

/// The value of an input, unless nothing uses it.
fn input_value(graph: &Graph, input: usize) -> Option<Value> {
    graph.nodes().find(|(_, node)| node.op == Op::Input(input as u32)).map(|(value, _)| value)
}
