//! The kernels that are plain loop nests, and sorting.

use itertools::Itertools;
use onrush_ir::graph::Coordinate;
use onrush_ir::kernel::{Expr, Family, Load, Loops, Sort, Source};
use onrush_ir::{Binary, DType, Dim, Op, Reducer, ScalarOp, Symbol, Value};

use super::body::Body;
use super::region::Region;
use super::storage::Storage;
use crate::fusion::{Position, data_index};

fn in_order(indices: &[Symbol], order: &[usize]) -> Vec<Symbol> {
    order.iter().map(|&axis| indices[axis].clone()).collect()
}

impl Region<'_, '_, '_> {
    /// Stores a value that could have been inlined.
    pub fn expression(&mut self, value: Value) {
        let (graph, storage, order) = (self.graph, self.allocate(value), self.orders[value].clone());
        let mut body = Body::new(self, value);
        let indices = body.indices(graph.shape(value));
        let at = Position::of(&indices);
        let element = body.compute(value, &at);
        let loops = Loops { outer: in_order(&indices, &order), ..Loops::default() };
        body.finish(Family::Loops(loops), &storage, &at.index, element, None);
    }

    /// Writes all of `source` to part of the storage of `whole`.
    pub fn fill(&mut self, to: &Storage, source: Value, whole: Value) {
        let (graph, order) = (self.graph, self.orders[whole].clone());
        let mut body = Body::new(self, whole);
        let indices = body.indices(graph.shape(source));
        let at = Position::of(&indices);
        let element = body.element(source, &at);
        let loops = Loops { outer: in_order(&indices, &order), ..Loops::default() };
        body.finish(Family::Loops(loops), to, &at.index, element, None);
    }

    /// Each element is the one before it, which has been stored, combined with the operand's.
    pub fn scan(&mut self, value: Value, reducer: Reducer, axis: usize) {
        let (node, storage, order) = (&self.graph[value], self.allocate(value), self.orders[value].clone());
        let mut body = Body::new(self, value);
        let indices = body.indices(&node.ty.shape);
        let at = Position::of(&indices);
        let mut before = at.index.clone();
        before[axis] = &before[axis] - 1;

        let guards = vec![before[axis].clone()];
        let load = Load { source: Source::Written, offset: storage.offset(&before), guards: guards.clone() };
        let so_far = body.exprs.add(Expr::Load(load), node.ty.dtype);
        let element = body.element(node.operands[0], &at);
        let combined = body.exprs.apply(reducer.binary(), &[so_far, element]);
        let running = body.exprs.guarded(&guards, combined, element);

        let mut outer = in_order(&indices, &order);
        let mut ordered = outer.split_off(order.iter().position(|&other| other == axis).expect("a permutation"));
        let inner = ordered.split_off(1);
        body.finish(Family::Loops(Loops { outer, ordered, inner }), &storage, &at.index, running, None);
    }

    /// Updates that differ along an axis which the data shares cannot collide. The others go one by one.
    pub fn scatter(&mut self, to: &Storage, value: Value, coordinates: &[Coordinate], combine: Option<Reducer>) {
        let (graph, node) = (self.graph, &self.graph[value]);
        let mut body = Body::new(self, value);
        let indices = body.indices(graph.shape(node.operands[1]));
        let at = Position::of(&indices);

        let (mut positions, mut in_range, mut guards) = (node.operands[2..].iter(), vec![], vec![]);
        let index = data_index(coordinates, &at.index, |axis| {
            let extent = &node.ty.shape[axis];
            let position = body.element(*positions.next().expect("each lookup has an operand"), &at);
            let unsigned =
                [position, body.exprs.position(extent)].map(|x| body.exprs.apply(ScalarOp::Cast(DType::U64), &[x]));
            in_range.push(body.exprs.apply(Binary::Less, &unsigned));
            guards.extend((!Dim::ZERO.below(extent)).then(|| extent - 1));
            body.look_up(position, extent)
        });
        let when = in_range.into_iter().reduce(|a, b| body.exprs.apply(Binary::And, &[a, b]));

        let mut update = body.element(node.operands[1], &at);
        if let Some(reducer) = combine {
            let load = Load { source: Source::Written, offset: to.offset(&index), guards };
            let old = body.exprs.add(Expr::Load(load), node.ty.dtype);
            update = body.exprs.apply(reducer.binary(), &[old, update]);
        }

        let may_collide = (0..indices.len()).filter(|&axis| !coordinates.contains(&Coordinate::Axis(axis)));
        let (first, end) =
            may_collide.minmax().into_option().map_or((indices.len(), indices.len()), |(a, b)| (a, b + 1));
        let loops = Loops {
            outer: indices[..first].to_vec(),
            ordered: indices[first..end].to_vec(),
            inner: indices[end..].to_vec(),
        };
        body.finish(Family::Loops(loops), to, &index, update, when);
    }

    pub fn sort(&mut self, value: Value, descending: bool) {
        let (node, storage, ranks) = (&self.graph[value], self.allocate(value), self.wanted_ranks(value));
        let mut body = Body::new(self, value);
        let mut rows = body.indices(&node.ty.shape);
        let key = body.element(node.operands[0], &Position::of(&rows));
        let (position, rank) = (rows.pop().expect("a sorted tensor has an axis"), body.exprs.fresh_index(ranks));
        let index = Position::of(rows.iter().chain([&rank])).index;
        let result = body.exprs.add(Expr::Result, DType::I64);
        body.finish(Family::Sort(Sort { rows, position, rank, key, descending }), &storage, &index, result, None);
    }

    /// How many of a sort's first ranks are read. A count that is measured from data may not be known yet.
    fn wanted_ranks(&self, sort: Value) -> Dim {
        let graph = self.graph;
        let last = graph.rank(sort) - 1;
        let all = &graph.shape(sort)[last];
        let is_set_later = |dim: &Dim| {
            let later = || {
                graph
                    .nodes()
                    .skip(sort.index())
                    .any(|(_, node)| node.op.has_effect() && !matches!(node.op, Op::Require(_) | Op::Collective(..)))
            };
            dim.symbols().any(|symbol| matches!(symbol.kind, onrush_ir::SymbolKind::Variable(_))) && later()
        };
        let wanted = |user: &Value| match &graph[*user].op {
            Op::Slice { starts, steps } if steps[last] == 1 => Some(&starts[last] + &graph.shape(*user)[last]),
            _ => None,
        };
        let ends: Option<Vec<Dim>> = self.users[sort.index()].iter().map(wanted).collect();
        let ends = ends.filter(|ends| !graph.outputs.contains(&sort) && !ends.iter().any(is_set_later));
        ends.map_or(all.clone(), |ends| ends.iter().fold(Dim::ZERO, |most, end| most.max(end)).min(all))
    }
}
