//! Where each stored value lies: in a buffer of its own, in an output's, in a concatenation, or over a dead operand.

use onrush_ir::artifact::{BufferId, Step};
use onrush_ir::dim::{linearize, row_major_strides};
use onrush_ir::{DType, Dim, Op, SymbolKind, Type, Value};

use super::region::Region;
use crate::fusion;
use crate::layout::long_axes;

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

impl Region<'_, '_, '_> {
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

    pub fn piece_start(&self, concat: Value, axis: usize, position: usize) -> Vec<Dim> {
        let mut start = vec![Dim::ZERO; self.graph.rank(concat)];
        start[axis] = self.graph[concat].operands[..position].iter().map(|&piece| &self.graph.shape(piece)[axis]).sum();
        start
    }

    /// Storage for an update's result that holds its data: the data's own, if nothing needs that afterwards.
    pub fn copy_to_update(&mut self, value: Value) -> Storage {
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
