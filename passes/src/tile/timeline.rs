//! A graph as lowering will see it: the values that are stored, in order, with their sizes and their lives.

use std::collections::HashMap;

use itertools::Itertools;
use onrush_ir::{Dim, Graph, Op, Value};

use crate::fusion::Fusion;
use crate::layout::Orders;
use crate::{Settings, estimate};

/// The multiply-adds that could be done in the time that it takes to store an element and read it back.
const STORE: f64 = 8.0;

/// Sizes are those at the bounds of the dims.
pub(super) struct Timeline {
    pub orders: Orders,
    pub events: Vec<Event>,
    /// The event of each stored value other than a constant.
    pub event_of: HashMap<Value, usize>,
}

/// A stored value, or an effect. Other events are named by their positions.
pub(super) struct Event {
    pub value: Value,
    /// The product whose epilogue ends in the value, or else the value.
    pub anchor: Value,
    pub bytes: f64,
    /// What it takes of the memory for temporaries: nothing, if it is an input or an output.
    pub held: f64,
    /// What the regions of a branch or a loop need while they run, with their results.
    pub inner: f64,
    pub is_output: bool,
    pub reads: Vec<usize>,
    pub readers: Vec<usize>,
    /// In multiply-adds.
    pub work: f64,
    pub weight_bytes: f64,
}

/// The most that a size can be.
pub(super) fn most(size: &Dim) -> f64 {
    size.range().max.max(0) as f64
}

fn elements(shape: &[Dim]) -> f64 {
    shape.iter().map(most).product()
}

pub(super) fn bytes(graph: &Graph, value: Value) -> f64 {
    elements(graph.shape(value)) * graph.dtype(value).size() as f64
}

impl Timeline {
    pub fn new(graph: &Graph, settings: &Settings) -> Timeline {
        let mut orders = Orders::new(settings.layout);
        let fusion = Fusion::new(graph, orders.update(graph), settings);
        let (mut events, mut event_of) = (Vec::<Event>::new(), HashMap::new());
        let users = graph.users();
        // For each value, the events that reading it comes down to.
        let mut sources: Vec<Vec<usize>> = Vec::with_capacity(graph.len());
        for (value, node) in graph.nodes() {
            let reads =
                node.operands.iter().flat_map(|operand| &sources[operand.index()]).copied().unique().collect_vec();
            if !fusion.is_stored(value) || matches!(node.op, Op::Constant(_)) {
                sources.push(reads);
                continue;
            }
            let position = events.len();
            reads.iter().for_each(|&read| events[read].readers.push(position));
            let anchor = fusion.epilogue(value).map_or(value, |epilogue| epilogue.anchor);
            let held = |value: Value| {
                let is_given = matches!(graph[value].op, Op::Input(_)) || graph.outputs.contains(&value);
                if is_given { 0.0 } else { bytes(graph, value) }
            };
            let regions = node.op.regions().into_iter().map(|region| Timeline::new(region, settings).peak());
            let inner =
                regions.reduce(f64::max).map(|peak| peak + users[value.index()].iter().copied().map(held).sum::<f64>());
            let weights = graph[anchor].operands.iter().filter(|&&operand| graph.as_constant(operand).is_some());
            events.push(Event {
                value,
                anchor,
                bytes: bytes(graph, value),
                held: held(value),
                inner: inner.unwrap_or(0.0),
                is_output: graph.outputs.contains(&value),
                reads,
                readers: vec![],
                work: elements(&node.ty.shape) * (STORE + terms(graph, anchor)),
                weight_bytes: weights.map(|&weight| bytes(graph, weight)).sum(),
            });
            event_of.insert(value, position);
            sources.push(vec![position]);
        }
        Timeline { orders, events, event_of }
    }

    /// The last event that needs the value of this one.
    pub fn last_use(&self, event: usize) -> usize {
        self.events[event].readers.last().copied().unwrap_or(event)
    }

    /// For each event, the bytes of earlier ones that it or a later one reads.
    pub fn inherited(&self) -> Vec<f64> {
        let mut inherited = vec![0.0; self.events.len()];
        for (position, event) in self.events.iter().enumerate() {
            inherited[position + 1..=self.last_use(position)].iter_mut().for_each(|bytes| *bytes += event.held);
        }
        inherited
    }

    /// For each event, the bytes of temporaries while it runs.
    pub fn live(&self) -> Vec<f64> {
        self.inherited()
            .iter()
            .zip(&self.events)
            .map(|(inherited, event)| inherited + event.held + event.inner)
            .collect()
    }

    pub fn peak(&self) -> f64 {
        self.live().into_iter().fold(0.0, f64::max)
    }
}

/// How many terms each element of a value is made from.
fn terms(graph: &Graph, value: Value) -> f64 {
    match &graph[value].op {
        Op::Window { axes, .. } => axes.iter().map(|axis| most(&axis.size)).product(),
        _ => estimate::terms(graph, value).as_ref().map_or(0.0, most),
    }
}
