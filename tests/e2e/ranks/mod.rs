//! Runs sharded artifacts with a thread for each rank.

mod mock;

use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use gpu_sim::{Settings, Sim};
pub use mock::Sent;
use mock::{Mock, Network};
use onrush::runtime::{self, Device, LoadOptions, Session, TensorView, Threads};
use onrush_artifact::{Container, Part};
use onrush_ir::Tensor;

/// The ranks of an artifact. Rank 0 is the caller's thread.
///
/// Ranks for CUDA have a simulated GPU each, and their collectives go through its NCCL.
/// An error is that of the first rank to fail. A deadlock is one too.
pub struct Job {
    /// Rank 0's. Sessions and generators of it work as they do unsharded.
    pub model: runtime::Model,
    pub session: Session,
    network: Arc<Network>,
    others: Vec<JoinHandle<()>>,
    /// Rank 0's simulated GPU, if the artifact is for CUDA. It replaces any that the thread had.
    pub machine: Option<Sim>,
}

fn machine(path: &Path, ranks: u32) -> Option<Sim> {
    let is_cuda = Container::open(path).is_ok_and(|file| file.index().parts.iter().all(Part::is_cuda));
    is_cuda.then(|| Sim::new(Settings { devices: ranks, sm: 90, ..Settings::default() }))
}

fn load(path: &Path, rank: u32, ranks: u32, machine: &Option<Sim>) -> Result<runtime::Model, String> {
    let mut options = LoadOptions::default();
    options.device = machine.as_ref().map(|_| Device::Cuda(rank));
    runtime::Model::load_rank(path, &options, rank, ranks).map_err(|error| error.to_string())
}

impl Job {
    pub fn start(path: &Path, ranks: u32) -> Job {
        Job::of(&vec![path; ranks as usize]).unwrap()
    }

    /// With a file for each rank.
    pub fn of(paths: &[&Path]) -> Result<Job, String> {
        let (network, ranks) = (Arc::<Network>::default(), paths.len() as u32);
        let machine = machine(paths[0], ranks);
        let model = load(paths[0], 0, ranks, &machine)?;
        let follow = |rank: u32| {
            let (path, network) = (paths[rank as usize].to_owned(), network.clone());
            thread::spawn(move || {
                let machine = self::machine(&path, ranks);
                let serve = || {
                    let model = load(&path, rank, ranks, &machine).map_err(|cause| network.fail(cause)).ok()?;
                    model.join(Box::new(Mock::new(&network, rank, ranks))).ok()?;
                    model.serve(Threads::new(1)).ok()
                };
                if std::panic::catch_unwind(std::panic::AssertUnwindSafe(serve)).is_err() {
                    network.fail(format!("rank {rank} panicked"));
                }
            })
        };
        let others = (1..ranks).map(follow).collect();
        let job = Job { session: Session::with_threads(&model, Threads::new(1)), model, network, others, machine };
        job.model.join(Box::new(Mock::new(&job.network, 0, ranks))).map_err(|error| job.cause(error))?;
        job.take_traffic();
        Ok(job)
    }

    /// With all the inputs, in the model's order.
    pub fn run(&mut self, feed: &[Tensor]) -> Result<Vec<Tensor>, String> {
        let model = self.model.clone();
        let named: Vec<_> = model.inputs().iter().map(|port| &port.name[..]).zip(feed).collect();
        self.call(&named, Session::run)
    }

    pub fn step(&mut self, feed: &[(&str, &Tensor)]) -> Result<Vec<Tensor>, String> {
        self.call(feed, Session::step)
    }

    /// The transfers since this was last called. Inputs travel as broadcasts, or as sends if only some ranks read them,
    /// and each call ends with a barrier.
    pub fn take_traffic(&self) -> Vec<Sent> {
        self.network.take_log()
    }

    fn call(
        &mut self,
        feed: &[(&str, &Tensor)],
        call: impl FnOnce(&mut Session, &[(&str, TensorView)]) -> Result<Vec<runtime::Tensor>, runtime::Error>,
    ) -> Result<Vec<Tensor>, String> {
        let aligned = |x: &Tensor| runtime::Tensor::from_bytes(x.dtype(), x.shape(), x.bytes()).unwrap();
        let owned: Vec<_> = feed.iter().map(|(name, x)| (*name, aligned(x))).collect();
        let views: Vec<_> = owned.iter().map(|(name, x)| (*name, x.view())).collect();
        let outputs = call(&mut self.session, &views).map_err(|error| self.cause(error))?;
        Ok(outputs.iter().map(|y| Tensor::new(y.dtype(), y.shape(), y.bytes().to_vec())).collect())
    }

    fn cause(&self, error: runtime::Error) -> String {
        self.network.failure().unwrap_or_else(|| error.to_string())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if thread::panicking() || self.model.dismiss().is_err() {
            self.network.fail("rank 0 has stopped".into());
        }
        self.others.drain(..).for_each(|other| assert!(other.join().is_ok() || thread::panicking()));
    }
}
