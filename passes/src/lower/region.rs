//! Walks one graph in order, and emits the steps that compute each stored value.

use std::collections::{HashMap, HashSet};

use onrush_ir::artifact::{BufferId, Step};
use onrush_ir::dim::{linearize, row_major_strides};
use onrush_ir::{DType, Dim, Graph, Op, SymbolKind, Type, Value};

use super::plan::PlanBuilder;
use crate::fusion::{self, Fusion};
use crate::layout::{Orders, long_axes};
use crate::offload::is_read_by_row;

/// Where the elements of a value are.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Storage {
    pub buffer: BufferId,
    pub start: Dim,
    pub strides: Vec<Dim>,
    /// Whether the value has the buffer to itself, so that an update may take it over once the value is dead.
    pub is_owned: bool,
}

impl Storage {
    pub fn row_major(buffer: BufferId, shape: &[Dim]) -> Storage {
        Storage { buffer, start: Dim::ZERO, strides: row_major_strides(shape), is_owned: false }
    }

    fn dense(buffer: BufferId, shape: &[Dim], order: &[usize]) -> Storage {
        let in_memory: Vec<Dim> = order.iter().map(|&axis| shape[axis].clone()).collect();
        let mut strides = vec![Dim::ZERO; shape.len()];
        order.iter().zip(row_major_strides(&in_memory)).for_each(|(&axis, stride)| strides[axis] = stride);
        Storage { buffer, start: Dim::ZERO, strides, is_owned: false }
    }

    pub fn offset(&self, index: &[Dim]) -> Dim {
        &self.start + linearize(index, &self.strides)
    }

    /// The part that begins at an index.
    pub fn from(&self, index: &[Dim]) -> Storage {
        Storage { start: self.offset(index), is_owned: false, ..self.clone() }
    }
}

pub(super) struct Region<'r, 'a, 'b> {
    pub plan: &'r mut PlanBuilder<'a, 'b>,
    pub graph: &'r Graph,
    pub orders: Orders,
    pub fusion: Fusion,
    pub users: Vec<Vec<Value>>,
    pub steps: Vec<Step>,
    inputs: Vec<Option<Storage>>,
    storage: Vec<Option<Storage>>,
    /// The buffers of the results of each branch, loop and collective.
    pub results: HashMap<Value, Vec<BufferId>>,
    /// The buffers that outputs should be computed in.
    pub destinations: HashMap<Value, BufferId>,
    /// Values that something other than a kernel reads or writes, which need a whole buffer.
    escaping: HashSet<Value>,
}

impl<'r, 'a, 'b> Region<'r, 'a, 'b> {
    pub fn new(plan: &'r mut PlanBuilder<'a, 'b>, graph: &'r Graph, inputs: Vec<Option<Storage>>) -> Self {
        let settings = plan.shared.settings;
        let mut orders = Orders::new(settings.layout);
        let fusion = Fusion::new(graph, orders.update(graph), settings);
        let effects = graph.nodes().filter(|(_, node)| node.op.has_effect());
        let by_row = graph.nodes().map(|(value, _)| value).filter(|&it| settings.streams && is_read_by_row(graph, it));
        let operands =
            effects.flat_map(|(effect, node)| (0..node.operands.len()).map(move |position| (effect, position)));
        let handed = operands.filter_map(|(effect, position)| fusion::handed_over(graph, &orders, effect, position));
        let escaping = handed.chain(graph.outputs.iter().copied()).chain(by_row).collect();
        Region {
            plan,
            graph,
            orders,
            fusion,
            users: graph.users(),
            steps: vec![],
            inputs,
            storage: vec![None; graph.len()],
            results: HashMap::new(),
            destinations: HashMap::new(),
            escaping,
        }
    }

    /// The steps that leave each output, row-major, in its buffer, which they allocate.
    pub fn lower_into(mut self, destinations: &[BufferId]) -> Vec<Step> {
        self.destinations = self.graph.outputs.iter().copied().zip(destinations.iter().copied()).collect();
        self.lower();
        for (&output, &destination) in self.graph.outputs.iter().zip(destinations) {
            let source = self.storage(output).buffer;
            if source != destination {
                self.copy(source, destination, &self.graph[output].ty);
            }
        }
        self.steps
    }

    pub fn lower(&mut self) {
        for (value, node) in self.graph.nodes() {
            match &node.op {
                _ if !self.fusion.is_stored(value) => {}
                Op::Constant(_) => {}
                Op::Input(input) => self.storage[value.index()] = self.inputs[*input as usize].clone(),
                Op::Result(index) => {
                    let buffer = self.results[&node.operands[0]][*index as usize];
                    self.storage[value.index()] =
                        Some(Storage { is_owned: true, ..Storage::row_major(buffer, &node.ty.shape) });
                }
                Op::Measure(symbol) => {
                    let (variable, measured) = (self.plan.variable(symbol), node.operands[0]);
                    let step = match &self.graph[measured].op {
                        // The host knows it, and so need not wait for a GPU.
                        Op::DimValue(dim) => Step::Assign(vec![(variable, self.plan.dim(dim))]),
                        _ => Step::Read { variable, from: self.handed_over(value, 0).expect("it is no loop") },
                    };
                    self.steps.push(step);
                }
                Op::Require(requirement) => {
                    self.steps.push(Step::Require(requirement.map(&mut |dim| self.plan.dim(dim))))
                }
                Op::If(branch) => self.branch(value, branch),
                Op::Loop(repeat) => self.repeat(value, repeat),
                Op::Collective(group, collective) => self.collective(value, *group, collective),
                _ => self.compute(value),
            }
        }
    }

    fn compute(&mut self, value: Value) {
        let node = &self.graph[value];
        let anchor = self.fusion.epilogue(value).map_or(value, |epilogue| epilogue.anchor);
        let streams = self.plan.shared.settings.streams;
        match &self.graph[anchor].op {
            Op::Contract => self.contract(value, anchor),
            Op::Gather { .. } if streams && is_read_by_row(self.graph, value) => self.rows(value),
            Op::Grouped if streams => self.groups(value, anchor),
            Op::Grouped => self.grouped(value, anchor, None),
            Op::Conv { groups, axes } if !fusion::is_expression(self.graph, anchor) => {
                match self.winograd_patch(anchor, *groups, axes) {
                    Some(patch) => self.winograd(value, anchor, axes, patch),
                    None => self.convolution(value, anchor, *groups, axes),
                }
            }
            Op::Attention(options) => self.attention(value, anchor, options),
            Op::Concat { axis } => {
                let whole = self.allocate(value);
                for (position, &piece) in node.operands.iter().enumerate() {
                    let part = whole.from(&self.piece_start(value, *axis, position));
                    if self.storage[piece.index()].as_ref() != Some(&part) {
                        self.fill(&part, piece, value);
                    }
                }
            }
            Op::UpdateSlice { starts } if let Some((state, _)) = self.in_spilled_state(node.operands[0]) => {
                self.spill(value, state, starts)
            }
            Op::Arrange { .. } if let Some((state, starts)) = self.in_spilled_state(node.operands[0]) => {
                self.fetch(value, &state, &starts)
            }
            Op::UpdateSlice { starts } => {
                let whole = self.copy_to_update(value);
                self.fill(&whole.from(starts), node.operands[1], value);
            }
            Op::Scatter { coordinates, combine } => {
                let whole = self.copy_to_update(value);
                self.scatter(&whole, value, coordinates, *combine);
            }
            Op::Scan { reducer, axis } => self.scan(value, *reducer, *axis),
            Op::Sort { descending } => self.sort(value, *descending),
            _ => self.expression(value),
        }
    }

    /// Where a stored value is. A constant gets its buffer when it is first read as it stands.
    pub fn storage(&mut self, value: Value) -> Storage {
        match self.graph.as_constant(value) {
            Some(weight) => Storage::row_major(self.plan.weight(weight), self.graph.shape(value)),
            None => self.storage[value.index()].clone().expect("a value is stored before it is read"),
        }
    }

    pub fn place(&mut self, value: Value, storage: Storage) {
        self.storage[value.index()] = Some(storage);
    }

    /// Makes room for a value: in an output's buffer, in the concatenation that it will be a piece of, or on its own.
    pub fn allocate(&mut self, value: Value) -> Storage {
        if let Some(storage) = &self.storage[value.index()] {
            return storage.clone();
        }
        let storage = if let Some((whole, start)) = self.enclosing_concat(value) {
            let storage = self.allocate(whole).from(&start);
            self.storage[whole.index()].as_mut().expect("it was allocated").is_owned = false;
            storage
        } else {
            let (ty, destination) = (&self.graph[value].ty, self.destinations.get(&value).copied());
            let buffer = destination.unwrap_or_else(|| self.plan.temporary(ty.dtype));
            self.steps.push(Step::Allocate { buffer, bytes: self.plan.dim(&ty.bytes()) });
            Storage { is_owned: destination.is_none(), ..Storage::dense(buffer, &ty.shape, &self.orders[value]) }
        };
        self.storage[value.index()] = Some(storage.clone());
        storage
    }

    /// A concatenation that a value can be computed straight into, and the index at which it goes.
    fn enclosing_concat(&self, piece: Value) -> Option<(Value, Vec<Dim>)> {
        let graph = self.graph;
        if self.escaping.contains(&piece) || !self.plan.shared.settings.fusion {
            return None;
        }
        self.users[piece.index()].iter().find_map(|&whole| {
            let Op::Concat { axis } = graph[whole].op else { return None };
            let (shape, part) = (graph.shape(whole), graph.shape(piece));
            // The sizes must be known by now, and must agree even for inputs that a later check refuses.
            let is_known = |size: &Dim| size.symbols().all(|symbol| !matches!(symbol.kind, SymbolKind::Variable(_)));
            let agrees = (0..shape.len()).all(|other| other == axis || shape[other] == part[other]);
            let is_sound =
                |&other: &Value| is_known(&graph.shape(other)[axis]) && Dim::ZERO.at_most(&graph.shape(other)[axis]);
            let same_order = long_axes(&self.orders[whole], part).eq(long_axes(&self.orders[piece], part));
            let fits =
                self.fusion.is_stored(whole) && agrees && same_order && graph[whole].operands.iter().all(is_sound);
            let position = graph[whole].operands.iter().position(|&operand| operand == piece)?;
            fits.then(|| (whole, self.piece_start(whole, axis, position)))
        })
    }

    fn piece_start(&self, concat: Value, axis: usize, position: usize) -> Vec<Dim> {
        let mut start = vec![Dim::ZERO; self.graph.rank(concat)];
        start[axis] = self.graph[concat].operands[..position].iter().map(|&piece| &self.graph.shape(piece)[axis]).sum();
        start
    }

    /// Storage for an update's result that holds its data: the data's own, if nothing needs that afterwards.
    fn copy_to_update(&mut self, value: Value) -> Storage {
        let data = self.graph[value].operands[0];
        // A state is its own destination. It grows, and the update goes to the new part, which nothing else reads.
        let is_state = |storage: &Storage| self.destinations.get(&value) == Some(&storage.buffer);
        if matches!(self.graph[data].op, Op::Input(_)) && self.storage[data.index()].as_ref().is_some_and(is_state) {
            return self.allocate(value);
        }
        if let Some(storage) = self.spare(data, value) {
            self.storage[value.index()] = Some(storage.clone());
            return storage;
        }
        let storage = self.allocate(value);
        self.fill(&storage, data, value);
        storage
    }

    /// The storage of the first operand of `user`, if nothing needs it afterwards.
    pub fn spare(&self, operand: Value, user: Value) -> Option<Storage> {
        let is_dead = self.fusion.dies_at(operand, fusion::Step { value: user, part: 0 });
        let is_spare = is_dead && !self.graph.outputs.contains(&operand);
        self.storage[operand.index()].clone().filter(|storage| storage.is_owned && is_spare)
    }

    /// A buffer for a result of an effect: the one that it should end in, if it is an output.
    pub fn result_buffer(&mut self, effect: Value, position: usize, dtype: DType) -> BufferId {
        let result =
            self.users[effect.index()].iter().find(|&&user| self.graph[user].op == Op::Result(position as u32));
        let destination = result.and_then(|result| self.destinations.get(result).copied());
        destination.unwrap_or_else(|| self.plan.temporary(dtype))
    }

    /// Allocates a buffer and copies a whole other one into it.
    pub fn copy(&mut self, from: BufferId, to: BufferId, ty: &Type) {
        let bytes = self.plan.dim(&ty.bytes());
        self.steps.extend([Step::Allocate { buffer: to, bytes }, Step::Copy { from, to, bytes }]);
    }
}
