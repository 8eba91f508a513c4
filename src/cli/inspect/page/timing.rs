//! Measures the time of each step, where the part runs.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::time::{Duration, Instant};

use onrush::cluster::Cost;
use onrush::runtime::{Model, Session, TensorView};
use onrush_artifact::Artifact;
use serde::Serialize;

use super::PageArgs;
use super::steps::Step;
use crate::cli::format::count;
use crate::cli::profile::{Profile, Row};

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Timing {
    Measured {
        runs: usize,
        /// Such as `2 threads` or `cuda:0`.
        place: String,
        /// The steps that only move bytes, by kind.
        moves: Vec<Row>,
    },
    Predicted {
        /// Why nothing was measured.
        reason: String,
    },
}

/// The model, or why this machine cannot run it.
pub fn load(path: &Path, part: &Artifact, args: &PageArgs) -> Result<Model, String> {
    match part.container().index().ranks {
        _ if args.no_run => Err("--no-run was given".into()),
        ..=1 => Model::load_with(path, &args.execution.load_options()).map_err(|error| {
            let message = error.to_string();
            message.strip_prefix(&format!("{}: ", path.display())).unwrap_or(&message).to_owned()
        }),
        ranks => Err(format!("the model is split over {ranks} ranks, which only mpirun can start")),
    }
}

/// Gives each kernel's step its median time over about a second of runs, and its true counts.
pub fn measure(session: &mut Session, inputs: &[(&str, TensorView)], steps: &mut [Step]) -> Result<Timing, String> {
    let failed = |error| format!("the run failed: {error}");
    session.run(inputs).map_err(failed)?;
    let (mut runs, start) = (Vec::new(), Instant::now());
    while runs.len() < 3 || (runs.len() < Profile::MOST_RUNS && start.elapsed() < Duration::from_secs(1)) {
        runs.push(session.profile(inputs).map_err(failed)?.1);
    }

    // Records come in the order in which their steps first ran, so like ones keep the order of the plan.
    let mut places: HashMap<_, VecDeque<&mut Step>> = HashMap::new();
    for step in steps.iter_mut().filter(|step| step.kind == "kernel") {
        step.cost = Cost::default();
        places.entry((step.name.to_owned(), step.nodes.to_vec())).or_default().push_back(step);
    }
    let mut moves = Vec::new();
    for row in Profile::new(&runs).steps {
        let Row { calls, flops, bytes, ms, .. } = row;
        match places.get_mut(&(row.kernel.clone(), row.nodes.clone())).and_then(VecDeque::pop_front) {
            Some(step) => step.cost = Cost { calls, flops, bytes, ms },
            None => moves.push(row),
        }
    }
    let device = session.model().device().to_string();
    let place = if device == "cpu" { count(session.threads().count(), "thread") } else { device };
    Ok(Timing::Measured { runs: runs.len(), place, moves })
}
