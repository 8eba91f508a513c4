//! What the steps of a plan are called in a [trace](crate::trace).

use onrush_artifact::{BufferId, Collective, DimId, Slab, Step, WeightId};

use super::Run;
use crate::Device;
use crate::trace::{Flight, Label, Open};

impl Run<'_> {
    /// Starts the span of a step, unless the step only keeps the books or holds others.
    #[cold]
    pub(super) fn open_span(&mut self, step: &Step) -> Option<Open> {
        let named = |category, name: &str| Label { category, name: name.into(), ..Label::default() };
        let label = match step {
            Step::Dispatch(dispatch) => Label {
                category: if self.model.device() == Device::Cpu { "kernel" } else { "launch" },
                name: self.model.target_code().kernels[dispatch.kernel.index()].name.clone(),
                subject: dispatch.nodes.join(", "),
                figures: [("flops", dispatch.flops), ("bytes", dispatch.bytes), ("tiles", dispatch.tiles)]
                    .map(|(name, dim)| (name, self.figure(dim)))
                    .into(),
                flight: None,
            },
            Step::Copy { bytes, .. } => {
                Label { figures: vec![("bytes", self.figure(*bytes))], ..named("copy", "copy") }
            }
            Step::Load { buffer, weight, .. } => self.of_weight(*weight, named("weights", "load"), Some(*buffer)),
            Step::Wait { buffer } => Label { flight: Some(Flight::Ends(buffer.0)), ..named("weights", "wait") },
            Step::Rows(rows) => Label {
                figures: vec![("bytes", self.figure(rows.count).saturating_mul(rows.row_bytes))],
                ..self.of_weight(rows.table, named("weights", "rows"), None)
            },
            Step::Spill(slab) => self.of_slab(slab, named("spill", "spill")),
            Step::Fetch(slab) => self.of_slab(slab, named("spill", "fetch")),
            Step::Start(id) => {
                let Collective { exchange, node, .. } = &self.plan.collectives[id.index()];
                Label {
                    subject: node.clone(),
                    figures: vec![("bytes", exchange.dims().map(|dim| self.figure(dim)).fold(0, u64::saturating_add))],
                    flight: Some(Flight::Starts(id.0)),
                    ..named("collective", exchange.name())
                }
            }
            Step::Finish(id) => {
                let name = format!("wait for {}", self.plan.collectives[id.index()].exchange.name());
                Label { flight: Some(Flight::Ends(id.0)), ..named("collective", &name) }
            }
            Step::Allocate { .. }
            | Step::Read { .. }
            | Step::Assign(_)
            | Step::Require(_)
            | Step::Branch { .. }
            | Step::Loop { .. } => return None,
        };
        Some(Open::new(label))
    }

    fn of_weight(&self, weight: WeightId, label: Label, into: Option<BufferId>) -> Label {
        let weight = &self.model.artifact().manifest().weights[weight.index()];
        let flight = into.map(|buffer| Flight::Starts(buffer.0));
        Label { subject: weight.name.clone(), figures: vec![("bytes", weight.size)], flight, ..label }
    }

    fn of_slab(&mut self, slab: &Slab, label: Label) -> Label {
        Label { figures: vec![("bytes", self.figure(slab.rows).saturating_mul(self.figure(slab.bytes)))], ..label }
    }

    fn figure(&mut self, dim: DimId) -> u64 {
        self.dim(dim).max(0) as u64
    }
}
