//! Running a sharded model. For Onrush's own crates; it may change in any release.
//!
//! Each rank loads its part and [joins](Model::join) the others. Rank 0 then uses sessions as it would with any model,
//! while the others [serve](Model::serve): a session tells them of each call, and all follow their plans together.
//!
//! | file | job |
//! |---|---|
//! | `transport` | the trait that MPI implements |
//! | `link` | a rank's connection, and the transfers that it has in flight |
//! | `calls` | what rank 0 tells the others |

mod calls;
mod link;
mod transport;

use std::sync::{Mutex, MutexGuard};

pub(crate) use calls::Carried;
pub(crate) use link::Link;
pub use onrush_artifact::Group;
pub use transport::{Ticket, Transfer, Transport};

use crate::model::Engine;
use crate::{Error, Model, Session, Threads, cuda};

#[doc(hidden)]
impl Model {
    /// Connects a rank's model to those of the others, which all do the same. Fails unless they come from equal files.
    pub fn join(&self, transport: Box<dyn Transport>) -> Result<(), Error> {
        let mut link = Link::new(transport);
        link.guarded(|link| {
            link.meet(self)?;
            if let Engine::Cuda(program) = self.engine()
                && self.ranks() > 1
            {
                link.gpus = Some(cuda::connect(program, self.artifact().manifest(), link)?);
            }
            Ok(())
        })?;
        self.link_cell().set(Mutex::new(link)).map_err(|_| Error::Internal("the model has joined twice".into()))
    }

    /// On a rank other than 0, takes part in each call that rank 0 makes, until it [dismisses](Self::dismiss) this one.
    pub fn serve(&self, threads: Threads) -> Result<(), Error> {
        let mut session = Session::with_threads(self, threads);
        let served = calls::serve(&mut session);
        self.link()?.map_or(Ok(()), |mut link| link.guarded_end(served))
    }

    /// On rank 0, ends the others' service.
    pub fn dismiss(&self) -> Result<(), Error> {
        self.link()?.map_or(Ok(()), |mut link| link.guarded(Link::dismiss))
    }

    /// How many ranks the model is split over.
    pub fn ranks(&self) -> u32 {
        self.artifact().container().index().ranks
    }
}

impl Model {
    /// The connection of a sharded model. Its calls take turns, since the other ranks serve one at a time.
    pub(crate) fn link(&self) -> Result<Option<MutexGuard<'_, Link>>, Error> {
        if self.ranks() == 1 {
            return Ok(None);
        }
        let link = self.link_cell().get().and_then(|link| link.lock().ok());
        link.map(Some).ok_or_else(|| Error::Internal("this rank is not connected to the others".into()))
    }

    /// Fails if the model is sharded, because `what` would need a state of which each rank holds a part.
    pub(crate) fn check_whole(&self, what: impl FnOnce() -> String) -> Result<(), Error> {
        match self.ranks() {
            1 => Ok(()),
            ranks => Err(Error::Unsupported(format!(
                "{}: the model's state is spread over {ranks} ranks; compile it without --shard for that",
                what()
            ))),
        }
    }
}
