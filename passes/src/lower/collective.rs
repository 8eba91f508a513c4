//! Collectives. Each is started and finished on the spot, until [`super::overlap`] draws the two apart.

use onrush_ir::artifact::{self, BufferId, CollectiveId, Exchange, Message, Step};
use onrush_ir::graph::Collective;
use onrush_ir::{Dim, Group, Type, Value};

use super::region::Region;
use crate::fusion;

impl Region<'_, '_, '_> {
    pub fn collective(&mut self, value: Value, group: Group, collective: &Collective) {
        let (graph, node) = (self.graph, &self.graph[value]);
        let operand = node.operands.first().map(|&x| &graph[x].ty);
        let exchange = match (collective, operand) {
            (Collective::AllReduce, Some(ty)) => {
                let buffer = self.overwritable(value, ty);
                Exchange::AllReduce { buffer, bytes: self.plan.dim(&ty.bytes()) }
            }
            (Collective::AllGather { rows }, Some(ty)) => {
                let row = ty.shape[1..].iter().product::<Dim>() * ty.dtype.size() as i64;
                let bytes = rows.iter().map(|rows| self.plan.dim(&(rows * &row))).collect();
                let whole = collective.result(operand).expect("a gather has a result");
                Exchange::AllGather { from: self.sent(value, ty), to: self.landing(value, &whole), bytes }
            }
            (Collective::Messages { to, from }, _) => Exchange::Messages {
                send: to.zip(operand).map(|(peer, ty)| Message {
                    peer,
                    buffer: self.sent(value, ty),
                    bytes: self.plan.dim(&ty.bytes()),
                }),
                receive: from.as_ref().map(|(peer, ty)| Message {
                    peer: *peer,
                    buffer: self.landing(value, ty),
                    bytes: self.plan.dim(&ty.bytes()),
                }),
            },
            (_, None) => unreachable!("only a receive has no operand"),
        };
        self.results.insert(value, exchange.destination().into_iter().collect());
        let collectives = &mut self.plan.plan.collectives;
        let id = CollectiveId(collectives.len() as u32);
        collectives.push(artifact::Collective { group, exchange, node: node.origin.to_string() });
        self.steps.extend([Step::Start(id), Step::Finish(id)]);
    }

    /// The buffer of a collective's operand. A weight that may be streamed is copied, so that it holds up no load.
    fn sent(&mut self, collective: Value, ty: &Type) -> BufferId {
        let operand = self.operand(collective);
        let buffer = self.storage(operand).buffer;
        if !self.plan.shared.settings.streams || self.graph.as_constant(operand).is_none() {
            return buffer;
        }
        let copy = self.plan.temporary(ty.dtype);
        self.copy(buffer, copy, ty);
        copy
    }

    /// A buffer that holds a collective's operand and may hold its result: the operand's own, if that is then dead.
    fn overwritable(&mut self, collective: Value, ty: &Type) -> BufferId {
        let operand = self.operand(collective);
        if let Some(storage) = self.spare(operand, collective) {
            return storage.buffer;
        }
        let (from, to) = (self.storage(operand).buffer, self.result_buffer(collective, 0, ty.dtype));
        self.copy(from, to, ty);
        to
    }

    /// Allocates the buffer in which a collective's result arrives.
    fn landing(&mut self, collective: Value, ty: &Type) -> BufferId {
        let buffer = self.result_buffer(collective, 0, ty.dtype);
        self.steps.push(Step::Allocate { buffer, bytes: self.plan.dim(&ty.bytes()) });
        buffer
    }

    fn operand(&self, collective: Value) -> Value {
        fusion::handed_over(self.graph, &self.orders, collective, 0).expect("it is no loop")
    }
}
