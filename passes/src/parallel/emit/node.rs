//! Builds a rank's share of one node. Most ops stay as they are, with smaller sizes.

use itertools::Itertools;
use onrush_ir::graph::Coordinate;
use onrush_ir::{Binary, Dim, Op, Scalar, Type, Value};

use super::convert::is_within;
use super::{Destination, Emitter, emit};
use crate::experts::{routing_list, routing_tables};
use crate::parallel::factors::sliced_range;
use crate::parallel::family::Shares;
use crate::parallel::ring;
use crate::parallel::sharding::Cut;
use crate::parallel::sharding::Sharding::{Partial, Routed, Split};

impl Emitter<'_> {
    /// The operands are sharded as the node's rules want them.
    pub(super) fn node(&mut self, value: Value, operands: Vec<Value>) -> Value {
        let (old, node) = (self.splits.graph, &self.splits.graph[value]);
        let ty = Type::new(node.ty.dtype, self.shape(value, &self.splits.result(value)));
        if let (Op::Attention(options), Some((kind, cut, shares))) = (&node.op, self.split_keys(value)) {
            let (team, run) = (self.team(kind), &cut.runs[0]);
            let blocks = (0..team.size()).map(|at| (shares.start(run, at), shares.length(run, at))).collect_vec();
            return ring::attend(&mut self.graph, *options, &operands, team.group, team.index, &blocks);
        }
        if let Some(filler) = self.filler(value, &ty) {
            return self.graph.splat(filler, &ty.shape);
        }
        let mut op = node.op.clone();
        match &mut op {
            Op::Gather { coordinates } => return self.gather(value, coordinates, operands, ty),
            Op::Grouped if routing_list(old, value).is_some() => return self.grouped(value, &operands, ty),
            Op::Slice { starts, .. } => {
                for (_, cut, shares) in self.splits_of(value, 0) {
                    if sliced_range(old, value, cut.axis).is_some() {
                        starts[cut.axis] = shares.own_length(&starts[cut.axis]);
                    }
                }
            }
            Op::Conv { groups: groups @ 2.., .. } => {
                for (_, _, shares) in self.splits_of(value, 1) {
                    *groups = shares.own_length(&Dim::new(*groups as i64)).constant_term() as usize;
                }
            }
            Op::If(_) | Op::Loop(_) => {
                let mut regions = self.splits.regions[&value].iter();
                op = op.map_regions(|_| {
                    emit(regions.next().expect("each region has its splits"), self.seats, &|_| Destination::Everywhere)
                });
            }
            _ => {}
        }
        self.graph.add(op, &operands, ty)
    }

    /// Each kind for which a node wants an operand split, with the cut and the shares.
    fn splits_of(&self, value: Value, operand: usize) -> Vec<(usize, Cut, Shares)> {
        let splits = self.splits.kinds.iter().enumerate().filter_map(|(kind, rules)| {
            let Split(cut, family) = rules.nodes[value.index()].operands.get(operand)? else { return None };
            Some((kind, cut.clone(), self.shares(kind, *family)))
        });
        splits.collect()
    }

    fn split_keys(&self, value: Value) -> Option<(usize, Cut, Shares)> {
        self.splits_of(value, 1).into_iter().find(|(_, cut, _)| cut.axis + 2 == self.splits.graph.rank(value))
    }

    /// What every element is, if the rank's share of the work is known to be empty.
    fn filler(&self, value: Value, ty: &Type) -> Option<Scalar> {
        // A cache without heads still grows.
        if matches!(self.splits.graph[value].op, Op::Input(_) | Op::UpdateSlice { .. }) {
            return None;
        }
        self.splits.kinds.iter().enumerate().find_map(|(kind, rules)| {
            let rule = &rules.nodes[value.index()];
            let (family, filler) = match (&rule.result, rule.operands.first()) {
                (Split(_, family), _) => (family, Scalar::zero(ty.dtype)),
                (Partial(reducer), Some(Split(_, family))) => (family, reducer.identity(ty.dtype)),
                _ => return None,
            };
            let shares = self.shares(kind, *family);
            (shares.lengths[shares.own] == 0).then_some(filler)
        })
    }

    /// Where the data is split along an axis that is looked up, gives zero for the positions that other ranks have.
    fn gather(&mut self, value: Value, coordinates: &[Coordinate], mut operands: Vec<Value>, ty: Type) -> Value {
        let mut tests = vec![];
        for (_, cut, shares) in self.splits_of(value, 0) {
            if coordinates[cut.axis] != Coordinate::Lookup {
                continue;
            }
            let graph = &mut self.graph;
            let at = coordinates[..=cut.axis].iter().filter(|&&it| it == Coordinate::Lookup).count();
            let (size, start) = (&cut.runs[0], shares.own_start(&cut.runs[0]));
            let bounds = [Dim::ZERO, size - 1, &start + shares.own_length(size), start];
            let [zero, last, end, start] = bounds.map(|bound| graph.dim_value(&bound));
            // The arithmetic is done before the index is repeated along a row.
            let index = &graph[operands[at]];
            let index = if index.op == Op::Broadcast { index.operands[0] } else { operands[at] };
            let index = graph.binary(Binary::Max, index, zero);
            let index = graph.binary(Binary::Min, index, last);
            let (is_own, own) = (is_within(graph, index, start, end), graph.binary(Binary::Sub, index, start));
            operands[at] = graph.broadcast(own, &ty.shape);
            tests.push(graph.broadcast(is_own, &ty.shape));
        }
        let dtype = ty.dtype;
        let picked = self.graph.add(Op::Gather { coordinates: coordinates.to_vec() }, &operands, ty);
        tests.into_iter().fold(picked, |picked, is_own| {
            let zero = self.graph.constant(Scalar::zero(dtype));
            self.graph.select(is_own, picked, zero)
        })
    }

    /// Sorts the rank's rows by expert anew. The experts of other ranks become the one group that gives zeros.
    fn grouped(&mut self, value: Value, operands: &[Value], ty: Type) -> Value {
        let (lhs, mut list, mut matrices) = (operands[0], operands[1], &operands[2..]);
        let mut groups = self.splits.graph.shape(self.splits.graph[value].operands[3])[0].clone();
        for (kind, sharding) in self.splits.result(value).into_iter().enumerate() {
            let Routed { experts, .. } = sharding else { continue };
            let (shares, graph) = (self.shares(kind, experts), &mut self.graph);
            let (first, count) = (&shares.starts[shares.own], &shares.lengths[shares.own]);
            matrices = &matrices[first.constant_term() as usize..][..count.constant_term() as usize];
            groups = count + 1;
            let [start, end, none] = [first, &(first + count), count].map(|bound| graph.dim_value(bound));
            let (is_own, own) = (is_within(graph, list, start, end), graph.binary(Binary::Sub, list, start));
            list = graph.select(is_own, own, none);
        }
        if matrices.is_empty() {
            return self.graph.splat(Scalar::zero(ty.dtype), &ty.shape);
        }
        let tables = routing_tables(&mut self.graph, list, &groups);
        self.graph.add(Op::Grouped, &[&[lhs], &tables[..], matrices].concat(), ty)
    }
}
