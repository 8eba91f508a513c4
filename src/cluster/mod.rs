//! The cost model: what a model takes on some machines, and how best to split it over them. It reads plans, and needs
//! no code. This module is public for the `onrush` program, and may change in any release.
//!
//! | file | job |
//! |---|---|
//! | `nodes`, `file`, `units` | a cluster, and the file that describes one |
//! | `probe`, `this_machine` | the rates of this machine |
//! | `workload` | the entry and the sizes that are costed |
//! | `roofline` | the time of one dispatch |
//! | `part`, `walk`, `course` | one rank's plan, and the same as times, transfers and memory |
//! | `timeline` | all ranks together |
//! | `sketch`, `lean` | the plans of a split model, and of no more of it than is costed |
//! | `shares`, `search` | shares that suit the nodes, and `auto` |
//! | `prediction` | the report of `onrush inspect` |
//! | `ledger` | the cost of each step, for its page |

mod course;
mod file;
mod lean;
mod ledger;
mod nodes;
mod part;
mod prediction;
mod probe;
mod roofline;
mod search;
mod shares;
mod sketch;
#[cfg(test)]
mod tests;
mod this_machine;
mod timeline;
mod units;
mod walk;
mod workload;

pub use ledger::{Cost, Ledger};
pub use nodes::Cluster;
use onrush_passes::Program;
use onrush_passes::parallel::{Kind, Mesh};
pub use prediction::{Prediction, Row};
pub use probe::{Probe, Rates};
pub use search::{Candidate, Choice};
use shares::Planner;
pub use this_machine::{Peaks, describe_this_machine};

use crate::shard::Request;
use crate::{Error, Options};

/// The ranks that [`Options::shard`] asks for, with shares that suit [`Options::cluster`].
pub(crate) struct Split {
    pub mesh: Mesh,
    pub choice: Option<Choice>,
    /// Why no shares fit the nodes' memory. The mesh then has those that come nearest.
    misfit: Option<Error>,
}

impl Split {
    pub fn fitting(program: &Program, options: &Options) -> Result<Self, Error> {
        let mut split = Self::nearest(program, options)?;
        split.misfit.take().map_or(Ok(split), Err)
    }

    fn nearest(program: &Program, options: &Options) -> Result<Self, Error> {
        let whole = Request::Kinds(vec![]);
        let (request, ranks) = options.shard.as_ref().map_or((&whole, 1), |shard| (&shard.0, shard.ranks()));
        if let (Request::Kinds(kinds), None, []) = (request, &options.cluster, &options.typical[..]) {
            return Ok(Self { mesh: mesh(kinds, options), choice: None, misfit: None });
        }
        let nominal = Cluster::nominal(&options.target, ranks);
        let planner = Planner::new(program, options.cluster.as_ref().unwrap_or(&nominal).seating(ranks)?, options)?;
        let (trial, choice) = match request {
            Request::Kinds(kinds) if planner.has_no_say() => {
                return Ok(Self { mesh: mesh(kinds, options), choice: None, misfit: None });
            }
            Request::Kinds(kinds) => (planner.trial(kinds)?, None),
            Request::Auto(_) => search::choose(&planner).map(|(trial, choice)| (trial, Some(choice)))?,
        };
        Ok(Self { misfit: planner.misfit(&trial, choice.is_some()), mesh: trial.mesh, choice })
    }
}

/// Equal ranks. They want many rows at once if they are GPUs, or may stream their weights.
fn mesh(kinds: &[(Kind, usize)], options: &Options) -> Mesh {
    Mesh::new(kinds).wanting_many_rows(options.target.gpu().is_some() || options.budget().is_some())
}
