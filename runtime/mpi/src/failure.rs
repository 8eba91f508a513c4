//! Ends the job when one rank fails.
//!
//! Rank 0 prints the cause, so that it stands once however many ranks meet it, and quits. Another rank sends it the
//! message, and speaks for itself only if the job is still there after a while.

use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use mpi::Tag;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Source};
use onrush_artifact::Litter;
use onrush_run::{Failure, exit_status};

const FAILURE: Tag = 1;

/// Rank 0 listens between any two kernels, and mpirun takes up to two seconds to kill the ranks.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn end_job(failure: Failure) -> ! {
    let world = SimpleCommunicator::world();
    let (status, mut message) = (failure.status(), failure.message().to_owned());
    if world.rank() != 0 {
        let host = mpi::environment::processor_name().unwrap_or_default();
        message = format!("rank {} on {host}: {message}", world.rank());
        let start = Instant::now();
        // The send may never end, so it is not waited for, and its bytes live as long as the process.
        let bytes: &'static [u8] = message.clone().leak().as_bytes();
        let leader = world.process_at_rank(0);
        let mut request = Some(leader.immediate_send_with_tag(mpi::request::StaticScope, bytes, FAILURE));
        while start.elapsed() < PATIENCE {
            request = request.and_then(|request| request.test().err());
            sleep(Duration::from_millis(10));
        }
        std::mem::forget(request);
    }
    exit_status(Err(Failure::Refused(message)));
    // Nothing is dropped from here on.
    Litter::sweep();
    // Open MPI's launcher ends a job when a rank exits. Its notice of an abort often arrives garbled, as another error.
    if mpi::environment::library_version().is_ok_and(|version| version.starts_with("Open MPI")) {
        std::process::exit(status.into());
    }
    world.abort(status.into())
}

/// On rank 0, ends the job if another rank has failed.
pub fn listen() {
    if let Some(found) = SimpleCommunicator::world().any_process().immediate_matched_probe_with_tag(FAILURE) {
        let (message, _) = mpi::point_to_point::MatchedReceiveVec::matched_receive_vec::<u8>(found);
        end_job(Failure::Refused(String::from_utf8_lossy(&message).into_owned()));
    }
}

/// Keeps the other ranks from repeating what rank 0 says about a command line. MPI has not started yet, so that `--help`
/// works anywhere; launchers tell each process its rank in its environment.
pub fn leave_usage_to_rank_0<Cli: Parser>() {
    let rank = ["PMIX_RANK", "PMI_RANK"].into_iter().find_map(|name| std::env::var(name).ok());
    if rank.is_some_and(|rank| rank != "0")
        && let Err(error) = onrush_run::command::<Cli>().try_get_matches()
    {
        if error.use_stderr() { sleep(PATIENCE) } else { std::process::exit(0) }
    }
}
