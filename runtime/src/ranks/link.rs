//! A rank's connection to the others.

use std::fmt;
use std::ptr::slice_from_raw_parts_mut;

use onrush_artifact::{BufferId, CollectiveId, DimId, Exchange, Group, Manifest};

use super::calls::Calls;
use super::{Ticket, Transfer, Transport};
use crate::Error;
use crate::cuda::Peers;
use crate::execute::Run;

pub(crate) struct Link {
    transport: Box<dyn Transport>,
    /// For each collective of the plan in hand, its latest transfer and the bytes of that.
    tickets: Vec<(Ticket, usize)>,
    /// After a failure the ranks are out of step for good.
    is_broken: bool,
    pub(super) calls: Calls,
    /// On a GPU, this carries the plans' collectives.
    pub gpus: Option<Peers>,
}

impl Link {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self { transport, tickets: Vec::new(), is_broken: false, calls: Calls::default(), gpus: None }
    }

    pub fn rank(&self) -> u32 {
        self.transport.rank()
    }

    /// The group of all ranks.
    pub fn world(&self) -> Group {
        Group { stride: 1, size: self.transport.ranks() }
    }

    /// Does something in which other ranks take part. If it fails, so does the job.
    pub fn guarded<T>(&mut self, action: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        if self.is_broken {
            return Err(Error::Unsupported("the ranks have stopped after an earlier failure".into()));
        }
        let result = action(self);
        self.guarded_end(result)
    }

    /// Fails the job on an error, unless it has failed already.
    pub fn guarded_end<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        result.inspect_err(|cause| self.abandon(cause))
    }

    /// Fails the job, unless it has failed already.
    pub fn abandon(&mut self, cause: &Error) {
        if !std::mem::replace(&mut self.is_broken, true) {
            self.transport.abandon(cause);
            self.gpus = None;
        }
    }

    /// Moves transfers along, and fails if another rank has.
    pub fn progress(&mut self) -> Result<(), Error> {
        self.transport.progress()
    }

    /// The bytes of all members, one after another. Each gives as many.
    pub fn all_gather(&mut self, group: Group, own: &[u8]) -> Result<Vec<u8>, Error> {
        let (mut all, sizes) = (vec![0; own.len() * group.size as usize], vec![own.len(); group.size as usize]);
        // SAFETY: both are borrowed for the whole call.
        unsafe { self.complete(group, [Transfer::AllGather { from: own, to: &raw mut all[..], sizes }])? };
        Ok(all)
    }

    /// Opens each group that any rank's plans reduce or gather among.
    pub(super) fn open_groups(&mut self, manifest: &Manifest) -> Result<(), Error> {
        let ranks = self.world().size;
        let divisors = || (1..=ranks).filter(move |&divisor| ranks.is_multiple_of(divisor));
        let groups = divisors().flat_map(|stride| divisors().map(move |size| Group { stride, size }));
        let groups: Vec<Group> = groups.filter(|group| group.divides(ranks)).collect();
        let collectives = manifest.entries.iter().flat_map(|entry| &entry.plans).flat_map(|plan| &plan.collectives);
        let shared = collectives.filter(|it| !matches!(it.exchange, Exchange::Messages { .. }));
        let used: Vec<u8> = groups.iter().map(|group| shared.clone().any(|it| it.group == *group).into()).collect();
        let used = self.all_gather(self.world(), &used)?;
        let is_used = |index: &usize| used.chunks(groups.len()).any(|of_rank| of_rank[*index] != 0);
        (0..groups.len()).filter(is_used).for_each(|index| self.transport.open(groups[index]));
        Ok(())
    }

    /// Makes transfers, all at once.
    ///
    /// # Safety
    /// Their memory is as [`Transport::start`] asks, for the length of this call.
    pub(super) unsafe fn complete(
        &mut self,
        group: Group,
        transfers: impl IntoIterator<Item = Transfer>,
    ) -> Result<(), Error> {
        self.guarded(|Self { transport, .. }| {
            // SAFETY: each is finished below, or else abandoned by the guard.
            let tickets = transfers.into_iter().map(|transfer| unsafe { transport.start(group, transfer) });
            tickets.collect::<Result<Vec<_>, _>>()?.into_iter().try_for_each(|ticket| transport.finish(ticket))
        })
    }

    /// Starts a collective of a plan that is followed under the guard. See [`Run::resolve`].
    ///
    /// # Safety
    /// The addresses are those of the run's buffers, which outlive the guard.
    pub unsafe fn start(
        run: &mut Run,
        id: CollectiveId,
        locate: impl Fn(&Run, BufferId, usize) -> Result<*mut u8, Error>,
    ) -> Result<(), Error> {
        let (plan, (transfer, bytes)) = (run.plan, run.resolve(id, locate)?);
        let group = plan.collectives[id.index()].group;
        let link = run.link(group)?;
        link.tickets.resize(link.tickets.len().max(plan.collectives.len()), (0, 0));
        // SAFETY: the buffers are as large as the spans. The verifier has proved that the collective is finished, and that
        // no step disturbs them until then. If the run fails first, the guard abandons it.
        link.tickets[id.index()] = (unsafe { link.transport.start(group, transfer)? }, bytes);
        Ok(())
    }

    /// Waits for a collective that has been started, and returns its bytes.
    pub fn finish(&mut self, id: CollectiveId) -> Result<usize, Error> {
        let (ticket, bytes) = self.tickets[id.index()];
        self.transport.finish(ticket).map(|()| bytes)
    }
}

impl Run<'_> {
    /// A collective as a transfer, with its bytes. `locate` gives the address of a buffer that has so many.
    pub fn resolve(
        &mut self,
        id: CollectiveId,
        mut locate: impl FnMut(&Run, BufferId, usize) -> Result<*mut u8, Error>,
    ) -> Result<(Transfer, usize), Error> {
        let (plan, collective) = (self.plan, &self.plan.collectives[id.index()]);
        let (group, rank) = (collective.group, self.link(collective.group)?.rank());
        let mut span =
            |run: &Run, buffer, size| Ok::<_, Error>(slice_from_raw_parts_mut(locate(run, buffer, size)?, size));
        let mut sized = |buffer, bytes: DimId| self.size(bytes).and_then(|size| span(self, buffer, size));
        Ok(match collective.exchange {
            Exchange::AllReduce { buffer, bytes } => {
                let data = sized(buffer, bytes)?;
                (Transfer::AllReduce { data, dtype: plan.buffers[buffer.index()].dtype }, data.len())
            }
            Exchange::AllGather { from, to, ref bytes } => {
                let from = sized(from, bytes[group.index(rank) as usize])?;
                let sizes = bytes.iter().map(|&bytes| self.size(bytes)).collect::<Result<Vec<_>, _>>()?;
                let to = span(self, to, sizes.iter().fold(0, |sum, &size| size.saturating_add(sum)))?;
                (Transfer::AllGather { from, to, sizes }, to.len())
            }
            Exchange::Messages { send, receive } => {
                let [send, receive] =
                    [send, receive].map(|it| it.map(|it| Ok::<_, Error>((it.peer, sized(it.buffer, it.bytes)?))));
                let (send, receive) = (send.transpose()?, receive.transpose()?);
                let bytes = send.iter().chain(&receive).map(|(_, data)| data.len()).sum();
                (Transfer::Messages { send: send.map(|(peer, data)| (peer, data.cast_const())), receive }, bytes)
            }
        })
    }

    /// The connection over which a collective among this group goes.
    pub fn link(&mut self, group: Group) -> Result<&mut Link, Error> {
        let link = self.link.as_deref_mut().filter(|link| group.divides(link.world().size));
        link.ok_or_else(|| {
            Error::Internal(format!("the plan exchanges data among {group}, which the job does not have"))
        })
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.rank(), self.world())
    }
}
