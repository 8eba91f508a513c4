//! The buffers that a step of a plan touches.

use onrush_ir::artifact::{BufferId, Collective, Step};

#[derive(Clone, Default)]
pub(crate) struct Access {
    pub reads: Vec<BufferId>,
    /// These may be read as well. To allocate a buffer is to write it.
    pub writes: Vec<BufferId>,
}

impl Access {
    /// That of the step itself, without the steps inside it.
    pub fn of(step: &Step, collectives: &[Collective]) -> Access {
        let (reads, writes) = match *step {
            Step::Allocate { buffer, .. } | Step::Wait { buffer } => (vec![], vec![buffer]),
            Step::Dispatch(ref dispatch) => (dispatch.reads.clone(), dispatch.writes.clone()),
            Step::Copy { from, to, .. } => (vec![from], vec![to]),
            Step::Read { from, .. } => (vec![from], vec![]),
            Step::Load { buffer, when, .. } => (when.iter().map(|demand| demand.counts).collect(), vec![buffer]),
            Step::Rows(rows) => (vec![rows.indices], vec![rows.to]),
            Step::Spill(slab) => (vec![slab.buffer], vec![slab.state]),
            Step::Fetch(slab) => (vec![slab.state], vec![slab.buffer]),
            Step::Start(id) | Step::Finish(id) => {
                let exchange = &collectives[id.index()].exchange;
                (exchange.source().into_iter().collect(), exchange.destination().into_iter().collect())
            }
            Step::Assign(_) | Step::Require(_) | Step::Branch { .. } | Step::Loop { .. } => (vec![], vec![]),
        };
        Access { reads, writes }
    }

    pub fn buffers(self) -> impl Iterator<Item = BufferId> {
        self.reads.into_iter().chain(self.writes)
    }
}
