//! What the inputs and outputs of a language model are for.
//!
//! Exporters agree on a few names. Where a model has others, its structure tells: the tokens pick rows from a table
//! that is as long as the logits, and the mask is the input that is longer than the tokens.

use itertools::Itertools;
use onrush_ir::artifact::State;
use onrush_ir::{DType, Dim, Graph, Model, Op};

use super::input_value;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Tokens,
    Positions,
    Mask,
    /// The flag by which a merged export chooses between its graphs with and without a past.
    HasPast,
    /// A state, or an input that is left to its default.
    Kept,
}

/// The role of each input, and the output that holds the logits.
pub(super) fn roles(model: &Model, states: &[State]) -> Option<(Vec<Role>, usize)> {
    let graph = &model.variants[0].graph;
    let is_fed = |&input: &usize| {
        model.inputs[input].default.is_none() && states.iter().all(|state| state.input as usize != input)
    };
    let fed = (0..model.inputs.len()).filter(is_fed).collect_vec();
    let is_integer = |input: usize| matches!(model.inputs[input].dtype, DType::I32 | DType::I64);
    let rank = |input: usize| model.inputs[input].shape.len();
    let width = |output: usize| graph.shape(graph.outputs[output]).last();
    let length = |input: usize| graph.shape(input_value(graph, input)?).last();

    let results = (0..model.outputs.len()).filter(|&output| {
        let ty = &graph[graph.outputs[output]].ty;
        ty.dtype.is_float() && matches!(ty.shape.len(), 2 | 3) && states.iter().all(|it| it.output as usize != output)
    });
    let ids = fed.iter().copied().filter(|&input| !states.is_empty() && is_integer(input) && rank(input) == 2);
    let mut candidates = ids.cartesian_product(results.collect_vec());
    let (tokens, logits) = candidates
        .clone()
        .find(|&(input, output)| model.inputs[input].name == "input_ids" && model.outputs[output] == "logits")
        .or_else(|| {
            candidates.find(|&(input, output)| tables(graph, input).into_iter().any(|it| Some(it) == width(output)))
        })?;

    let role = |input: usize| {
        let port = &model.inputs[input];
        Some(match port.name.as_str() {
            _ if input == tokens => Role::Tokens,
            _ if !fed.contains(&input) => Role::Kept,
            "attention_mask" if rank(input) == 2 => Role::Mask,
            "position_ids" | "cache_position" if is_integer(input) && rank(input) > 0 => Role::Positions,
            "use_cache_branch" if port.dtype == DType::Bool => Role::HasPast,
            "token_type_ids" => return None,
            _ if rank(input) != 2 || !is_integer(input) => return None,
            _ if length(input)? == length(tokens)? => Role::Positions,
            _ => Role::Mask,
        })
    };
    let roles: Vec<Role> = (0..model.inputs.len()).map(role).collect::<Option<_>>()?;
    let guessed = |wanted: Role| {
        let is_named = |input: usize| matches!(&*model.inputs[input].name, "position_ids" | "cache_position");
        let all = roles.iter().positions(|role| *role == wanted).collect_vec();
        all.len() > 1 && !all.into_iter().all(is_named)
    };
    (!guessed(Role::Mask) && !guessed(Role::Positions)).then_some((roles, logits))
}

/// The number of rows of each table that an input picks from.
fn tables(graph: &Graph, input: usize) -> Vec<&Dim> {
    let (mut is_derived, mut tables) = (vec![false; graph.len()], vec![]);
    for (value, node) in graph.nodes() {
        let mut derived = node.operands.iter().map(|operand| is_derived[operand.index()]);
        is_derived[value.index()] = match &node.op {
            Op::Input(index) => *index as usize == input,
            Op::Gather { .. } => {
                tables.extend(graph.shape(node.operands[0]).first().filter(|_| derived.skip(1).any(|it| it)));
                false
            }
            op => (op.is_view() || matches!(op, Op::Map(_))) && derived.any(|it| it),
        };
    }
    tables
}
