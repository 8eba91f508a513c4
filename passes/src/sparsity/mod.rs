//! Sparsity: makes the zeros in weights cost nothing. `docs/sparsity.md` has the rules.
//!
//! | file | job |
//! |---|---|
//! | `prune` | makes zeros, if the user asks for that |
//! | `channels` | removes channels that are constant or unread, with the work that feeds them |
//! | `census` | counts the zeros that are left in a matrix, and finds their pattern |
//! | `cost` | tells whether a matrix is quicker to multiply by without them |
//!
//! Lowering packs the weights that are marked here.

mod census;
mod channels;
mod cost;
mod prune;

use std::collections::HashMap;
use std::ops::RangeInclusive;

use census::Census;
pub use channels::remove_dead_channels;
use cost::{Candidate, Verdict};
use indexmap::IndexMap;
use itertools::Itertools;
use onrush_ir::artifact::SparsityNote;
use onrush_ir::{DType, Dim, Graph, MAX_ELEMENTS, Model, Node, Op, Sparsity, Weight};
pub use prune::{Pruning, prune};

use crate::{Program, Settings};

/// How the products of a program use one weight.
struct Use {
    /// The least and the most rows that it multiplies at once.
    rows: RangeInclusive<i64>,
    is_filters: bool,
    /// Why no sparse kernel can take it.
    obstacle: Option<&'static str>,
}

/// Marks the weights that are best stored without their zeros, and notes what became of each that has many.
pub fn sparsify(program: &mut Program, settings: &Settings) {
    let uses = uses(program);
    let model_bytes = uses.keys().map(Weight::stored_bytes).sum();
    let mut marked = HashMap::new();
    for (weight, Use { rows, is_filters, obstacle }) in uses {
        let matrix = if is_filters { as_matrix(&weight) } else { stacked(&weight) };
        let Some(Census { zeros, pattern, is_finite }) = Census::of(&matrix) else { continue };
        let sparsity = Sparsity { pattern, density: 1.0 - zeros as f64 / weight.len() as f64 };
        let obstacle = obstacle
            .or((!is_finite).then_some("it holds a NaN or an infinity"))
            .or(settings.strict.then_some("--strict forbids skipping zeros"));
        let Verdict { is_sparse, reason } = match obstacle {
            Some(reason) => Verdict { is_sparse: false, reason: reason.into() },
            None => {
                let (shape, encoding) = ([matrix.shape()[0], matrix.shape()[1]], weight.encoding());
                let is_decoder = program.decoder.is_some();
                cost::verdict(&Candidate { shape, encoding, sparsity, rows, model_bytes, is_decoder }, &settings.target)
            }
        };
        program.sparsity.push(note(&weight, zeros, pattern, if is_sparse { "sparse" } else { "dense" }, reason));
        marked.extend(is_sparse.then(|| (weight.clone(), weight.with_sparsity(sparsity))));
    }
    if !marked.is_empty() {
        program.entries.iter_mut().for_each(|(_, model)| replace_constants(model, &marked));
    }
}

fn uses(program: &Program) -> IndexMap<Weight, Use> {
    let mut uses: IndexMap<Weight, Use> = IndexMap::new();
    for graph in program.entries.iter().flat_map(|(_, model)| model.graphs()) {
        for (_, node) in graph.nodes() {
            let multipliers = node.operands.iter().enumerate().filter(|&(position, _)| node.op.multiplies_by(position));
            let weights = multipliers.filter_map(|(_, &operand)| graph.as_constant(operand));
            for weight in weights.filter(|weight| weight.len() > 1) {
                let Use { rows, is_filters, obstacle } = use_by(graph, node, weight);
                let all = uses.entry(weight.clone()).or_insert(Use { rows: rows.clone(), is_filters, obstacle });
                all.rows = *rows.start().min(all.rows.start())..=*rows.end().max(all.rows.end());
                all.obstacle = all.obstacle.or(obstacle);
            }
        }
    }
    uses
}

fn use_by(graph: &Graph, node: &Node, weight: &Weight) -> Use {
    let (is_filters, mut shape) = (matches!(node.op, Op::Conv { .. }), node.ty.shape.clone());
    let columns = shape.remove(if is_filters { 1 } else { shape.len() - 1 });
    let rows = shape.iter().product::<Dim>().range();
    let [least, most] = [rows.min, rows.max].map(|rows| rows.clamp(1, MAX_ELEMENTS.into()) as i64);
    let obstacle = match node.op {
        _ if weight.dtype() != DType::F32 => Some("only products of f32, f16 and bf16 skip zeros"),
        Op::Conv { .. } if !is_pointwise(graph, node) => Some("only pointwise convolutions skip zeros"),
        Op::Contract if weight.shape().len() > 2 => Some("a stack of matrices stays dense"),
        Op::Grouped => Some("the matrices of experts stay dense"),
        _ => columns.at_most(4).then_some("it has too few columns"),
    };
    Use { rows: least..=most, is_filters, obstacle }
}

/// Whether a convolution is a product with the matrix of its filters at each position.
fn is_pointwise(graph: &Graph, conv: &Node) -> bool {
    matches!(conv.op, Op::Conv { groups: 1, .. }) && graph.shape(conv.operands[1])[2..].iter().all(|size| *size == 1)
}

/// Filters as the right operand of a product, to be stored in the same way.
pub(crate) fn as_matrix(filters: &Weight) -> Weight {
    let matrix = filters.reshape(&[filters.shape()[0], filters.len() / filters.shape()[0]]).transposed();
    let matrix = filters.encoding().map_or(matrix.clone(), |half| matrix.with_encoding(half.clone()));
    filters.sparsity().map_or(matrix.clone(), |sparsity| matrix.with_sparsity(sparsity))
}

/// Matrices, one below the other.
fn stacked(matrices: &Weight) -> Weight {
    let columns = matrices.shape()[matrices.shape().len() - 1];
    matrices.reshape(&[matrices.len() / columns, columns])
}

fn note(weight: &Weight, zeros: usize, pattern: impl ToString, choice: &str, reason: String) -> SparsityNote {
    let (elements, zeros, pattern) = (weight.len() as u64, zeros as u64, pattern.to_string());
    SparsityNote { weight: weight.name().into(), elements, zeros, pattern, choice: choice.into(), reason }
}

fn replace_constants(model: &mut Model, replacements: &HashMap<Weight, Weight>) {
    for variant in &mut model.variants {
        variant.graph = variant.graph.rewrite_nested(&mut |old: &Graph| {
            old.rebuild(|graph, value, _| Some(graph.constant(replacements.get(old.as_constant(value)?)?.clone())))
        });
    }
}

/// The elements of a weight as `F32`, all at once.
fn floats(weight: &Weight) -> Vec<f32> {
    weight.cast(DType::F32).to_tensor().floats().collect_vec()
}
