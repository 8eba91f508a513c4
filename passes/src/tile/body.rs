//! Rewrites some of a graph as a loop over the tiles of its last value.
//!
//! Each value in the loop's body is a *window* of the old one. A window has the same size in every round, so one kernel
//! serves them all: at the edge of a tensor it slides inwards rather than shrink, and the last tile overlaps the one
//! before it. A window that has slid holds elements that nothing wants, which may be computed from padding in place of
//! data. Every element that is wanted finds its operands, and finds padding only where the old graph did.

use std::collections::{BTreeSet, HashMap, HashSet};

use itertools::Itertools;
use onrush_ir::graph::{Carried, Loop};
use onrush_ir::{Condition, Dim, Graph, MAX_ELEMENTS, Op, Scalar, Symbol, Type, Value};

use super::sweep::{Span, Sweep};
use super::timeline::{Timeline, most};
use crate::axes::{Follows, links};

/// A loop to make.
pub(super) struct Tiling {
    pub root: Value,
    /// The stored values that are computed in the loop, the root among them. Those that fusion inlines follow.
    pub members: HashSet<Value>,
    /// Outermost first, each with the most positions in a tile.
    pub sweeps: Vec<(Sweep, i64)>,
}

/// The graph with these loops. `variables` is the number of the first variable that is free.
pub(super) fn apply(old: &Graph, timeline: &Timeline, tilings: &[Tiling], variables: &mut u32) -> Graph {
    old.rebuild(|graph, value, new| {
        let tiling = tilings.iter().find(|tiling| tiling.root == value)?;
        let mut variable = |most: f64| {
            *variables += 1;
            Symbol::variable(*variables - 1).within(0, (most as i64).clamp(1, MAX_ELEMENTS))
        };
        let cursors = tiling.sweeps.iter().map(|(sweep, tile)| Cursor::new(sweep, *tile, &mut variable)).collect_vec();
        let round = variable(cursors.iter().map(|cursor| most(&cursor.sweep.count)).product());
        let body = Body { old, timeline, cursors, graph: Graph::default(), built: HashMap::new() };
        Some(body.finish(tiling, round, graph, new))
    })
}

/// Where the tile in hand lies along one sweep.
struct Cursor<'a> {
    sweep: &'a Sweep,
    start: Symbol,
    length: Dim,
    rounds: Dim,
}

#[derive(Clone)]
struct Window {
    start: Dim,
    length: Dim,
}

impl<'a> Cursor<'a> {
    fn new(sweep: &'a Sweep, tile: i64, variable: &mut impl FnMut(f64) -> Symbol) -> Self {
        let rounds = sweep.count.ceil_div(tile);
        // Tiles of even length overlap the least.
        let length = if tile == 1 { Dim::ONE } else { sweep.count.ceil_div(&rounds).min(tile).max(0) };
        let start = variable(most(&sweep.count) - length.known().unwrap_or(1) as f64);
        Cursor { sweep, start, length, rounds }
    }

    /// The window that covers a span, on an axis of this size.
    fn window(&self, span: &Span, size: &Dim) -> Window {
        let start = &span.scale * &self.start + &span.low;
        let length = (&self.length - 1) * &span.scale + &span.high - &span.low;
        if span.partitions(&self.sweep.count, size) {
            return Window { start, length };
        }
        let length = length.min(size).max(0);
        Window { start: start.min(size - &length).max(0), length }
    }
}

struct Body<'a> {
    old: &'a Graph,
    timeline: &'a Timeline,
    cursors: Vec<Cursor<'a>>,
    graph: Graph,
    /// For each old value, the new one, and where that starts within the old.
    built: HashMap<Value, (Value, Vec<Dim>)>,
}

impl Body<'_> {
    /// Adds the loop to the graph around it, and returns what stands for the root there.
    fn finish(mut self, tiling: &Tiling, round: Symbol, outer: &mut Graph, new: &[Value]) -> Value {
        let (old, root) = (self.old, tiling.root);
        let (order, restored) = self.order(root);
        let shape = order.iter().map(|&axis| old.shape(root)[axis].clone()).collect_vec();
        let mut operands = vec![outer.splat(Scalar::zero(old.dtype(root)), &shape)];

        let is_captured = |value: &Value| self.timeline.event_of.contains_key(value) && !tiling.members.contains(value);
        let (mut needed, mut pending) = (BTreeSet::from([root]), vec![root]);
        while let Some(value) = pending.pop() {
            pending.extend(old[value].operands.iter().filter(|&&x| !is_captured(&value) && needed.insert(x)));
        }
        for (value, is_captured) in needed.into_iter().map(|value| (value, is_captured(&value))).collect_vec() {
            self.graph.origin = old[value].origin.clone();
            let built = if is_captured {
                // What enters a region is row-major, so a value enters with its axes in the order of memory.
                let (order, restored) = self.order(value);
                operands.push(outer.transpose(new[value.index()], &order));
                let input = self.graph.input(operands.len() - 1, outer[operands[operands.len() - 1]].ty.clone());
                (self.graph.transpose(input, &restored), vec![Dim::ZERO; order.len()])
            } else {
                self.compute(value)
            };
            self.built.insert(value, built);
        }

        let (ty, (tile, starts)) = (Type::new(old.dtype(root), shape), self.built[&root].clone());
        let (whole, tile) = (self.graph.input(0, ty.clone()), self.graph.transpose(tile, &order));
        let updated =
            self.graph.update_slice(whole, tile, &order.iter().map(|&axis| starts[axis].clone()).collect_vec());
        self.graph.outputs = vec![updated];

        let (next, mut rounds) = (Dim::from(&round) + 1, Dim::ONE);
        let mut variables = vec![Carried { symbol: round, initial: Dim::ZERO, next: next.clone() }];
        for Cursor { sweep, start, length, rounds: own } in self.cursors.iter().rev() {
            let at = (next.floor_div(&rounds).modulo(own) * length).min(&sweep.count - length).max(0);
            variables.push(Carried { symbol: start.clone(), initial: Dim::ZERO, next: at });
            rounds = rounds * own;
        }
        let repeat = Loop { condition: Condition::AtMost(next, rounds), body: self.graph.pruned().into(), variables };
        let repeat = outer.add(Op::Loop(Box::new(repeat)), &operands, Type::nothing());
        let result = outer.add(Op::Result(0), &[repeat], ty);
        outer.transpose(result, &restored)
    }

    /// The axes of a value in the order of memory, and the inverse of that.
    fn order(&self, value: Value) -> (Vec<usize>, Vec<usize>) {
        let orders = &self.timeline.orders;
        let is_row_major = orders.is_row_major(self.old, value);
        let order = if is_row_major { (0..self.old.rank(value)).collect() } else { orders[value].clone() };
        let inverse = (0..order.len()).sorted_by_key(|&position| order[position]).collect();
        (order, inverse)
    }

    /// The window of a value that this round needs.
    fn compute(&mut self, value: Value) -> (Value, Vec<Dim>) {
        let (old, graph, node) = (self.old, &mut self.graph, &self.old[value]);
        let (mut op, mut ty) = (node.op.clone(), node.ty.clone());
        let mut operands = node.operands.iter().map(|operand| self.built[operand].0).collect_vec();
        let mut starts = vec![Dim::ZERO; ty.shape.len()];
        for cursor in &self.cursors {
            let Some(span) = cursor.sweep.spans.get(&value) else { continue };
            let own = cursor.window(span, &node.ty.shape[span.axis]);
            let links = links(old, value, span.axis).expect("a value with a span has links");
            for ((link, source), operand) in links.iter().zip(&node.operands).zip(&mut operands) {
                let Some(link) = link else { continue };
                let (axis, available) = (link.axis, &self.built[source].1[link.axis]);
                if let Follows::Window { stride, before, .. } = &link.follows {
                    let before = before + available - &own.start * *stride;
                    let is_whole = !cursor.sweep.spans.contains_key(source)
                        || graph.shape(*operand)[axis] == old.shape(*source)[axis];
                    *operand = shift(graph, &mut op, *operand, axis, before, (!is_whole).then_some(&own.length));
                } else {
                    let needed = span.through(link).expect("the sweep has been through it");
                    let Window { start, length } = cursor.window(&needed, &old.shape(*source)[axis]);
                    *operand = graph.narrow(*operand, axis, start - available, length);
                }
            }
            (starts[span.axis], ty.shape[span.axis]) = (own.start, own.length);
        }
        (graph.add(op, &operands, ty), starts)
    }
}

/// Makes an op's first position along an axis read its operand from `before` positions before the start. `unsure` is the
/// length of the result if the operand may end too soon for it. Returns the operand to use.
fn shift(graph: &mut Graph, op: &mut Op, operand: Value, axis: usize, before: Dim, unsure: Option<&Dim>) -> Value {
    let rank = graph.rank(operand);
    match (op, unsure) {
        (Op::Conv { axes, .. } | Op::Window { axes, .. }, _) => {
            let at = axis + axes.len() - rank;
            axes[at].before = before;
        }
        (Op::Pad { before: amounts }, _) => amounts[axis] = before,
        (Op::Slice { starts, .. }, None) => starts[axis] = Dim::ZERO - before,
        // Unlike the others, a slice does not check its bounds.
        (Op::Slice { starts, steps }, Some(length)) => {
            let (mut amounts, mut shape) = (vec![Dim::ZERO; rank], graph.shape(operand).to_vec());
            (starts[axis], amounts[axis], shape[axis]) = (Dim::ZERO, before, ((length - 1) * &steps[axis] + 1).max(0));
            let zero = graph.constant(Scalar::zero(graph.dtype(operand)));
            return graph.pad(operand, &amounts, &shape, zero);
        }
        (op, _) => unreachable!("{} has no window", op.name()),
    }
    operand
}
