//! The parallelism pass: gives each rank a program of its own, which holds and computes its share.
//!
//! `pipeline` first cuts the program into stages. The other kinds then split values. For each of them every value is
//! replicated, split along an axis, or a partial result, and a collective appears where a node wants another of these
//! than its operand has. `docs/parallel.md` says what that comes to for each kind.
//!
//! | file | job |
//! |---|---|
//! | `mesh` | the ranks as a grid, and their shares |
//! | `sharding`, `family` | how a value lies over ranks; which splits must agree |
//! | `factors` | what a split means for each op |
//! | `sources`, `propagate` | where splits begin, and how far they go |
//! | `splits`, `program` | the same for all kinds, regions and entries |
//! | `emit`, `parts`, `exchange`, `ring` | one rank's graph, with its collectives |
//! | `roles` | which ranks do alike |
//! | `batch`, `pipeline` | micro-batches and stages |

mod batch;
mod emit;
mod exchange;
mod factors;
mod family;
mod mesh;
mod parts;
mod pipeline;
mod program;
mod propagate;
mod ring;
mod roles;
mod sharding;
mod sources;
mod splits;

use itertools::Itertools;
pub use mesh::{Kind, Mesh, Team};
use program::SplitProgram;
pub use roles::{Role, roles};

use crate::Program;

/// The programs of these ranks. The error says why a kind has nothing to split.
pub fn shard(program: &Program, mesh: &Mesh, ranks: &[usize]) -> Result<Vec<Program>, String> {
    let kinds = [Kind::Data, Kind::Sequence, Kind::Expert, Kind::Tensor];
    // A pipeline shares out the batch itself, as it makes micro-batches.
    let has_stages = mesh.count(Kind::Pipeline) > 1;
    let is_left = |&kind: &Kind| mesh.count(kind) > 1 && !(has_stages && kind == Kind::Data);
    let kinds = kinds.into_iter().filter(is_left).collect_vec();
    let split = SplitProgram::new(program, mesh, &kinds);
    if let Some(&kind) = kinds.iter().find(|&&kind| !split.divides(kind)) {
        return Err(format!("{}={} has nothing to split: {}", kind.name(), mesh.count(kind), lack(kind)));
    }
    let of_rank = |&rank: &usize| {
        if !has_stages {
            return Ok(split.of_rank(rank));
        }
        let stage = pipeline::stage(program, mesh, rank)?;
        Ok(if kinds.is_empty() { stage } else { SplitProgram::new(&stage, mesh, &kinds).of_rank(rank) })
    };
    ranks.iter().map(of_rank).collect()
}

fn lack(kind: Kind) -> &'static str {
    match kind {
        Kind::Tensor | Kind::Pipeline => "the model has no product, convolution or attention",
        Kind::Expert => "no mixture of experts was found, which also needs the sparsity pass",
        Kind::Sequence => {
            "no attention over several positions was found; its weights must not be an output, and simplify must run"
        }
        Kind::Data => {
            "the model computes nothing by rows of a batch; the first axis of its first input must be able to exceed 1"
        }
    }
}
