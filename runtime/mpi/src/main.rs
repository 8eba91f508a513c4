//! `onrush-run` and `onrush-generate` for sharded artifacts. This is the only program that links MPI.
//!
//! | file | job |
//! |---|---|
//! | `task` | the flags, and what rank 0 does with them |
//! | `bench` | `--bench` |
//! | `trace` | `--trace` |
//! | `host` | how the ranks on one machine share it |
//! | `transport` | the runtime's transfers, as MPI's nonblocking calls |
//! | `stages`, `collective` | the calls that make up one collective, and making them |
//! | `failure` | how one rank's error ends the job |

mod bench;
mod collective;
mod failure;
mod host;
mod stages;
mod task;
mod trace;
mod transport;

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use host::Host;
use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use onrush_run::{Result, exit_status, start};
use onrush_runtime::{LoadOptions, Model};
use task::Task;
use transport::Mpi;

/// Runs a model that `onrush compile --shard` has split, or with --prompt generates text. Start it with mpirun.
/// Every rank reads its share of the artifact; rank 0 reads and writes all other files.
#[derive(Parser)]
#[command(name = "onrush-mpi", version, after_help = EXAMPLES)]
struct Cli {
    /// The artifact. It holds machine code, so trust it as you would a shared library
    file: PathBuf,
    #[command(flatten)]
    task: Task,
}

const EXAMPLES: &str = "Examples:
  mpirun -n 2 --bind-to none onrush-mpi model.rush --inputs inputs.npz -o outputs.npz
  mpirun -n 2 --bind-to none onrush-mpi model.rush --inputs inputs.npz --bench
  mpirun -n 2 --bind-to none --host a,b onrush-mpi model.rush --chat --prompt 'Why is the sky blue?'";

fn main() -> ExitCode {
    failure::leave_usage_to_rank_0::<Cli>();
    let cli = start::<Cli>();
    // Kernels run on other threads, but only this one calls MPI.
    let (universe, _) = mpi::initialize_with_threading(Threading::Funneled).expect("nothing else starts MPI");
    // Finalising waits for every rank, which a panic must not do.
    let universe = ManuallyDrop::new(universe);
    let world = universe.world();
    match take_part(cli, &world) {
        Err(failure) if world.size() > 1 => failure::end_job(failure),
        result => {
            drop(ManuallyDrop::into_inner(universe));
            exit_status(result)
        }
    }
}

fn take_part(Cli { file, mut task }: Cli, world: &SimpleCommunicator) -> Result {
    let (rank, ranks) = (world.rank() as u32, world.size() as u32);
    let host = Host::survey(world);
    host.settle(task.execution_mut(), rank);
    let trace_args = std::mem::take(task.trace_mut());
    let is_traced = trace::is_wanted(world, trace_args.is_given());
    let timeline = (rank == 0).then(|| trace_args.create(&file)).transpose()?;
    let mut recording = None;
    let mut load = |options: &LoadOptions| -> Result<Model> {
        let model = Model::load_rank(&file, &host.placed(options), rank, ranks)?;
        model.join(Box::new(Mpi::new(rank, ranks)))?;
        recording = is_traced.then(|| trace::start(world));
        Ok(model)
    };
    if rank == 0 {
        let mut joined = None;
        task.lead(&file, |options| Ok(joined.insert(load(options)?).clone()))?;
        joined.iter().try_for_each(Model::dismiss)?;
    } else {
        task.load(load)?.serve(task.execution_mut().threads())?;
    }
    let ranks = recording.map(|recording| trace::gather(world, recording)).unwrap_or_default();
    timeline.map_or(Ok(()), |timeline| timeline.write(&ranks))
}
