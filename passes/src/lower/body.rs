//! Builds the expressions of one kernel: an element of a stored value is a load, and any other is inlined.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;
use itertools::Itertools;
use onrush_ir::artifact::{BufferId, Dispatch, KernelId, Step};
use onrush_ir::kernel::{Expr, ExprId, Exprs, Family, Kernel, Load, Source, Store};
use onrush_ir::{Binary, DType, Dim, Op, Reducer, Scalar, ScalarOp, Symbol, SymbolKind, Value, Weight};

use super::region::Region;
use super::storage::Storage;
use crate::fusion::{Position, Read, data_index, reads, reshape_position};

pub(super) struct Body<'k, 'r, 'a, 'b> {
    pub region: &'k mut Region<'r, 'a, 'b>,
    pub exprs: Exprs,
    /// Each buffer that is read, with the elements of the value that is read from it.
    buffers: IndexMap<BufferId, Dim>,
    built: HashMap<(Value, Position), ExprId>,
    /// The nodes whose work the kernel does.
    computed: BTreeSet<Value>,
    /// Known numbers that the kernel takes as arguments, so that others can share its code.
    pub passed: HashMap<Symbol, Dim>,
}

impl<'k, 'r, 'a, 'b> Body<'k, 'r, 'a, 'b> {
    /// Starts a kernel that does the work of `value`.
    pub fn new(region: &'k mut Region<'r, 'a, 'b>, value: Value) -> Self {
        let computed = BTreeSet::from([value]);
        let (built, passed) = Default::default();
        Body { region, exprs: Exprs::default(), buffers: IndexMap::new(), built, computed, passed }
    }

    pub fn indices(&mut self, shape: &[Dim]) -> Vec<Symbol> {
        shape.iter().map(|size| self.exprs.fresh_index(size)).collect()
    }

    pub fn element(&mut self, value: Value, at: &Position) -> ExprId {
        let key = (value, at.clone());
        if let Some(&built) = self.built.get(&key) {
            return built;
        }
        let is_scalar = self.region.graph.as_constant(value).is_some_and(|weight| weight.len() == 1);
        let is_stored = self.region.fusion.is_stored(value) && !is_scalar;
        let built = if is_stored { self.load(value, at) } else { self.compute(value, at) };
        self.built.insert(key, built);
        built
    }

    /// An element that is `otherwise` where it is out of bounds.
    pub fn element_or(&mut self, read: Option<&Read>, otherwise: ExprId) -> ExprId {
        let Some(read) = read else { return otherwise };
        let element = self.element(read.operand, &read.at);
        self.exprs.guarded(&read.conditions, element, otherwise)
    }

    fn load(&mut self, value: Value, at: &Position) -> ExprId {
        let (storage, ty) = (self.region.storage(value), &self.region.graph[value].ty);
        let source = Source::Read(self.buffers.insert_full(storage.buffer, ty.elements()).0);
        self.exprs
            .add(Expr::Load(Load { source, offset: storage.offset(&at.index), guards: at.guards.clone() }), ty.dtype)
    }

    /// The position among the kernel's buffers of a weight that its family reads directly.
    pub fn weight(&mut self, weight: &Weight) -> usize {
        self.part_of(weight, Dim::new(weight.len() as i64))
    }

    /// The same for a weight of which only so many elements are read.
    pub fn part_of(&mut self, weight: &Weight, elements: Dim) -> usize {
        self.buffers.insert_full(self.region.plan.weight(weight), elements).0
    }

    /// An element of an expression, from those of its operands, even if the value itself is stored.
    pub fn compute(&mut self, value: Value, at: &Position) -> ExprId {
        let (graph, node) = (self.region.graph, &self.region.graph[value]);
        let dtype = node.ty.dtype;
        let found = reads(graph, &self.region.orders, value, at, &mut |size| self.exprs.fresh_index(size));
        let (loops, reads) = (found.loops, found.reads);
        if !node.op.is_view() && !node.operands.is_empty() {
            self.computed.insert(value);
        }
        match &node.op {
            Op::Constant(weight) => self.exprs.constant(weight.scalar().expect("larger constants are stored")),
            Op::Iota => self.exprs.position(&at.index[0]),
            Op::DimValue(dim) => self.exprs.position(dim),
            Op::Map(op) => {
                let operands = self.elements(&reads);
                self.exprs.apply(*op, &operands)
            }
            Op::Pad { .. } | Op::Concat { .. } => {
                let Some((last, others)) = reads.split_last() else { return self.exprs.constant(Scalar::zero(dtype)) };
                let last = self.element(last.operand, &last.at);
                others.iter().rfold(last, |otherwise, read| self.element_or(Some(read), otherwise))
            }
            Op::Gather { coordinates } => {
                let (data, mut positions) = (node.operands[0], self.elements(&reads).into_iter());
                let index = data_index(coordinates, &at.index, |axis| {
                    self.look_up(positions.next().expect("each lookup has an operand"), &graph.shape(data)[axis])
                });
                self.element(data, &at.moved(index))
            }
            Op::Reduce { reducer, .. } | Op::Window { reducer, .. } => {
                let identity = self.exprs.constant(reducer.identity(dtype));
                let body = self.element_or(reads.first(), identity);
                self.exprs.add(Expr::Reduce { reducer: *reducer, over: loops, body }, dtype)
            }
            Op::Conv { .. } => {
                let (filter, input) = reads.split_last().expect("the filters are read");
                let zero = self.exprs.constant(Scalar::zero(graph.dtype(node.operands[0])));
                let factors = [self.element_or(input.first(), zero), self.element(filter.operand, &filter.at)];
                let factors = factors.map(|factor| self.exprs.apply(ScalarOp::Cast(dtype), &[factor]));
                let body = self.exprs.apply(Binary::Mul, &factors);
                self.exprs.add(Expr::Reduce { reducer: Reducer::Sum, over: loops, body }, dtype)
            }
            _ => self.element(reads[0].operand, &reads[0].at),
        }
    }

    fn elements(&mut self, reads: &[Read]) -> Vec<ExprId> {
        reads.iter().map(|read| self.element(read.operand, &read.at)).collect()
    }

    /// A position from data, clamped into `0..extent`. One that is known from indices alone needs no lookup.
    pub fn look_up(&mut self, position: ExprId, extent: &Dim) -> Dim {
        let known = match &self.exprs[position] {
            Expr::Index(dim) => Some(dim.clone()),
            Expr::Constant(value) => Some(Dim::new(value.to_i128() as i64)),
            _ => None,
        };
        match known.filter(|dim| Dim::ZERO.at_most(dim) && dim.below(extent)) {
            Some(dim) => dim,
            None => self.exprs.look_up(position, extent).into(),
        }
    }

    /// Stores `value`, which ends the epilogue of an anchor, given the anchor's index.
    pub fn finish_anchor(mut self, value: Value, index: Vec<Dim>, family: Family) {
        let graph = self.region.graph;
        let epilogue = self.region.fusion.epilogue(value).expect("an anchor has an epilogue");
        let (anchor, members) = (epilogue.anchor, epilogue.members.clone());
        let position = |member: Value| Position {
            index: reshape_position(&index, graph.shape(anchor), graph.shape(member)),
            guards: vec![],
        };
        let mut result = self.exprs.add(Expr::Result, graph.dtype(anchor));
        self.computed.insert(anchor);
        self.built.insert((anchor, position(anchor)), result);
        for member in members {
            let operand = graph[member].operands[0];
            result = match graph[member].op {
                Op::Reshape => self.built[&(operand, position(operand))],
                _ => self.compute(member, &position(member)),
            };
            self.built.insert((member, position(member)), result);
        }
        let storage = self.region.allocate(value);
        self.finish(family, &storage, &position(value).index, result, None);
    }

    /// Adds the dispatch of a kernel that stores `value` at `index`.
    pub fn finish(self, family: Family, to: &Storage, index: &[Dim], value: ExprId, when: Option<ExprId>) {
        let Body { region, exprs, buffers, computed, passed, .. } = self;
        let plan = &mut *region.plan;
        let reads: Vec<DType> = buffers.keys().map(|buffer| plan.plan.buffers[buffer.index()].dtype).collect();
        let kernel =
            Kernel { reads, arguments: 0, family, exprs, store: Store { offset: to.offset(index), value, when } }
                .normalized();

        let read = |(buffer, all): (usize, &Dim)| {
            kernel.elements_read(buffer).map_or(all.clone(), |some| some.min(all)) * kernel.reads[buffer].size() as i64
        };
        let bytes =
            buffers.values().enumerate().map(read).sum::<Dim>() + kernel.results() * kernel.written().size() as i64;
        let flops = kernel.flops();

        let (kernel, mut arguments) = plan.shared.generalized(&kernel);
        if !passed.is_empty() {
            arguments.iter_mut().for_each(|dim| *dim = dim.substitute(|symbol| passed.get(symbol).cloned()));
        }
        let entry = plan.shared.kernels.entry(kernel);
        let id = KernelId(entry.index() as u32);
        let launch = entry.or_insert_with_key(|kernel| (plan.shared.schedule)(kernel));
        let [tiles, scratch] = [&launch.tiles, &launch.scratch].map(|dim| {
            dim.substitute(|symbol| match symbol.kind {
                SymbolKind::Argument(argument) => Some(arguments[argument as usize].clone()),
                _ => None,
            })
        });

        let origins = computed.iter().map(|&value| &region.graph[value].origin).filter(|origin| !origin.is_empty());
        region.steps.push(Step::Dispatch(Dispatch {
            kernel: id,
            reads: buffers.into_keys().collect(),
            writes: vec![to.buffer],
            arguments: arguments.iter().map(|argument| plan.dim(argument)).collect(),
            tiles: plan.dim(&tiles),
            scratch: plan.dim(&scratch),
            flops: plan.dim(&flops),
            bytes: plan.dim(&bytes),
            nodes: origins.unique().map(|origin| origin.to_string()).collect(),
        }));
    }
}
