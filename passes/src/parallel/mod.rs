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
//! | `batch`, `pipeline` | micro-batches and stages |

mod batch;
mod emit;
mod exchange;
mod factors;
mod family;
mod mesh;
mod parts;
mod program;
mod propagate;
mod ring;
mod sharding;
mod sources;
mod splits;

use itertools::Itertools;
pub use mesh::{Kind, Mesh, Team};
use program::SplitProgram;

use crate::Program;

/// The programs of these ranks. The error says why a kind has nothing to split.
pub fn shard(program: &Program, mesh: &Mesh, ranks: &[usize]) -> Result<Vec<Program>, String> {
    let kinds = [Kind::Data, Kind::Sequence, Kind::Expert, Kind::Tensor];
    let kinds = kinds.into_iter().filter(|&kind| mesh.count(kind) > 1).collect_vec();
    let split = SplitProgram::new(program, mesh, &kinds);
    if let Some(&kind) = kinds.iter().find(|&&kind| !split.divides(kind)) {
        return Err(format!("{}={} has nothing to split: {}", kind.name(), mesh.count(kind), lack(kind)));
    }
    Ok(ranks.iter().map(|&rank| split.of_rank(rank)).collect())
}

fn lack(kind: Kind) -> &'static str {
    match kind {
        Kind::Tensor | Kind::Pipeline => "the model has no product, convolution or attention",
        Kind::Expert => "no mixture of experts was found, which also needs the sparsity pass",
        Kind::Sequence => "no attention over more than one position was found, which also needs the simplify pass",
        Kind::Data => {
            "the model computes nothing by rows of a batch; the first axis of its first input must be able to exceed 1"
        }
    }
}
