//! Gives every node of a graph its stage. Heavy ops go where their weights are, and between them each cut is a minimum
//! cut of the flow of bytes.
//!
//! No node is on an earlier stage than a bound operand, or than a bound effect that comes before it.

use std::collections::HashMap;

use itertools::Itertools;
use onrush_ir::{Graph, Op, Value};
use petgraph::algo::ford_fulkerson;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, EdgeRef, Walker};

use super::balance::Layers;
use super::cost;
use super::survey::{Unit, bound};
use crate::estimate::Estimator;

/// What a message costs besides its bytes, so that one is preferred to several.
const MESSAGE: f64 = 256.0;
/// A view must be copied to be sent, while its operand is stored already.
const VIEW: f64 = 1.125;
/// The capacity of an edge that may not be cut, and the most of one that may. A sum of the latter stays far below.
const UNCUT: u64 = 1 << 62;
const WIDEST: f64 = (1_u64 << 44) as f64;

pub(super) struct Placement {
    /// For a node that is not bound, the first stage that may compute it.
    stages: Vec<usize>,
    bound: Vec<bool>,
    /// The branches and loops that are cut inside, with the placement of each region. Every stage runs them, on all of
    /// their operands, and gets all of their results.
    pub shared: HashMap<Value, Vec<Placement>>,
}

impl Placement {
    /// `tied` binds more nodes, each to a stage or else to whichever is best. A node that needs something from a later
    /// stage than its own goes there instead.
    pub fn new(graph: &Graph, units: &[Unit], layers: &Layers, mut tied: HashMap<Value, Option<usize>>) -> Placement {
        let mut shared = HashMap::new();
        for unit in units {
            match layers.of(unit)[..] {
                ref homes @ ([] | [_]) => drop(tied.insert(unit.value, homes.first().copied())),
                _ => {
                    let regions = graph[unit.value].op.regions().into_iter().zip(&unit.regions);
                    let placed = regions.map(|(region, units)| Placement::new(region, units, layers, HashMap::new()));
                    shared.insert(unit.value, placed.collect());
                }
            }
        }
        let bound = bound(graph, |value| {
            if shared.contains_key(&value) { Some(false) } else { tied.contains_key(&value).then_some(true) }
        });
        let mut window = Window::new(graph, &bound, &tied, layers.stages);
        (1..layers.stages).for_each(|stage| window.cut_before(stage));

        let (mut stages, mut floor) = (Vec::with_capacity(graph.len()), 0);
        for (value, node) in graph.nodes() {
            stages.push(if bound[value.index()] { window.earliest[owner(graph, value).index()] } else { floor });
            floor = if node.op.has_effect() { stages[value.index()] } else { floor };
        }
        Placement { stages, bound, shared }
    }

    pub fn stage(&self, value: Value) -> usize {
        self.stages[value.index()]
    }

    /// The one stage that computes a value, if it is bound.
    pub fn home(&self, value: Value) -> Option<usize> {
        self.bound[value.index()].then(|| self.stage(value))
    }
}

/// The node with which a value is placed: a result stays with its branch or loop.
fn owner(graph: &Graph, value: Value) -> Value {
    if let Op::Result(_) = graph[value].op { graph[value].operands[0] } else { value }
}

/// The stages that are still open to each bound node.
struct Window {
    earliest: Vec<usize>,
    latest: Vec<usize>,
    /// The second of each pair may be on no earlier stage than the first. They are in the order of the second.
    precedence: Vec<(Value, Value)>,
    /// For each bound tensor: its owner, what it costs to send, and its users.
    tensors: Vec<(Value, u64, Vec<Value>)>,
}

impl Window {
    fn new(graph: &Graph, bound: &[bool], tied: &HashMap<Value, Option<usize>>, stages: usize) -> Window {
        let (sizes, users) = (Estimator::default(), graph.users());
        let (mut precedence, mut tensors, mut effect) = (vec![], vec![], None);
        let (mut earliest, mut latest) = (vec![0; graph.len()], vec![stages - 1; graph.len()]);
        let is_bound = |value: &Value| bound[value.index()];
        for (value, node) in graph.nodes().filter(|(value, _)| is_bound(value)) {
            if owner(graph, value) == value {
                let operands = node.operands.iter().copied().filter(is_bound);
                let before = operands.map(|operand| owner(graph, operand)).chain(effect).unique().collect_vec();
                let home = tied.get(&value).copied().flatten();
                let first = before.iter().map(|other| earliest[other.index()]).chain(home).max().unwrap_or(0);
                earliest[value.index()] = first;
                latest[value.index()] = if home.is_some() { first } else { stages - 1 };
                precedence.extend(before.into_iter().map(|other| (other, value)));
            }
            if node.op.has_effect() {
                effect = Some(value);
            } else {
                let bytes = cost::bytes(graph, value, &sizes) * if node.op.is_view() { VIEW } else { 1.0 };
                let users = users[value.index()].iter().copied().filter(is_bound).collect();
                tensors.push((owner(graph, value), (bytes + MESSAGE).min(WIDEST) as u64, users));
            }
        }
        for &(first, second) in precedence.iter().rev() {
            latest[first.index()] = latest[first.index()].min(latest[second.index()]);
        }
        Window { earliest, latest, precedence, tensors }
    }

    /// Settles which nodes come before a stage. Of the narrowest cuts it takes the last, so that a product keeps the
    /// elementwise work that follows it.
    fn cut_before(&mut self, stage: usize) {
        let mut network = DiGraph::<(), u64>::new();
        let [source, sink] = [(); 2].map(|()| network.add_node(()));
        let vertices = self.earliest.iter().zip(&self.latest).map(|(&earliest, &latest)| match () {
            () if latest < stage => source,
            () if earliest >= stage => sink,
            () => network.add_node(()),
        });
        let vertices = vertices.collect_vec();
        let vertex = |value: &Value| vertices[value.index()];

        let against = self.precedence.iter().map(|(first, second)| (vertex(second), vertex(first), UNCUT));
        network.extend_with_edges(against.filter(|&(from, to, _)| from != sink && to != source));
        for (owner, bytes, users) in self.tensors.iter().filter(|(owner, ..)| vertex(owner) != sink) {
            let users = users.iter().map(vertex).filter(|&user| user != source).collect_vec();
            if !users.is_empty() {
                // A tensor is sent once, however many read it.
                let message = network.add_node(());
                network.add_edge(vertex(owner), message, *bytes);
                network.extend_with_edges(users.into_iter().map(|user| (message, user, UNCUT)));
            }
        }

        let is_late = reaching(&network, source, sink);
        for (index, vertex) in vertices.iter().enumerate() {
            match is_late[vertex.index()] {
                true => self.earliest[index] = self.earliest[index].max(stage),
                false => self.latest[index] = self.latest[index].min(stage - 1),
            }
        }
    }
}

/// For each vertex, whether more could flow from it to the sink once the flow from the source is at its most.
fn reaching(network: &DiGraph<(), u64>, source: NodeIndex, sink: NodeIndex) -> Vec<bool> {
    let (_, flows) = ford_fulkerson(network, source, sink);
    let mut backwards = network.filter_map(|_, _| Some(()), |_, _| None::<()>);
    for (edge, flow) in network.edge_references().zip(flows) {
        backwards.extend_with_edges((flow < *edge.weight()).then_some((edge.target(), edge.source())));
        backwards.extend_with_edges((flow > 0).then_some((edge.source(), edge.target())));
    }
    let mut reaches = vec![false; network.node_count()];
    Dfs::new(&backwards, sink).iter(&backwards).for_each(|vertex| reaches[vertex.index()] = true);
    reaches
}
