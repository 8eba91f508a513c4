//! Rewrites some of a graph as a loop over the tiles of its last value, which each round writes in place.
//!
//! All tiles have one size, so the last along an axis overlaps the one before it.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use onrush_ir::graph::{Carried, Loop};
use onrush_ir::{Condition, Dim, Graph, MAX_ELEMENTS, Op, Scalar, Symbol, Type, Value};

use super::sweep::Sweep;
use super::timeline::{Timeline, most};
use super::window::{self, Cursor, Window};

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
    old.rebuild(|outer, root, new| {
        let tiling = tilings.iter().find(|tiling| tiling.root == root)?;
        let Odometer { cursors, condition, variables } = Odometer::new(&tiling.sweeps, variables);

        // What enters or leaves a region is row-major, so values cross with their axes in the order of memory.
        let (order, restored) = timeline.orders.in_memory(old, root);
        let permuted = |dims: &[Dim]| order.iter().map(|&axis| dims[axis].clone()).collect_vec();
        let ty = Type::new(old.dtype(root), permuted(old.shape(root)));
        let mut operands = vec![outer.splat(Scalar::zero(ty.dtype), &ty.shape)];

        let is_captured = |value: Value| timeline.event_of.contains_key(&value) && !tiling.members.contains(&value);
        let (mut body, mut built) = (Graph::default(), HashMap::new());
        for value in window::ancestors(old, root, &is_captured) {
            let window = if is_captured(value) {
                let (order, restored) = timeline.orders.in_memory(old, value);
                let operand = outer.transpose(new[value.index()], &order);
                let input = body.input(operands.len(), outer[operand].ty.clone());
                operands.push(operand);
                (body.transpose(input, &restored), vec![Dim::ZERO; order.len()])
            } else {
                window::compute(old, value, &cursors, &built, &mut body)
            };
            built.insert(value, window);
        }
        let (whole, tile) = (body.input(0, ty.clone()), body.transpose(built[&root].0, &order));
        body.outputs = vec![body.update_slice(whole, tile, &permuted(&built[&root].1))];

        let repeat = Op::Loop(Box::new(Loop { condition, body: body.pruned().into(), variables }));
        let repeat = outer.add(repeat, &operands, Type::nothing());
        let result = outer.add(Op::Result(0), &[repeat], ty);
        Some(outer.transpose(result, &restored))
    })
}

/// The variables of a loop: the number of the round, and where its tile starts along each sweep.
struct Odometer<'a> {
    cursors: Vec<Cursor<'a>>,
    condition: Condition,
    variables: Vec<Carried>,
}

impl<'a> Odometer<'a> {
    fn new(sweeps: &'a [(Sweep, i64)], free: &mut u32) -> Self {
        let mut variable = |most: f64| {
            *free += 1;
            Symbol::variable(*free - 1).within(0, (most as i64).clamp(1, MAX_ELEMENTS))
        };
        let round = variable(sweeps.iter().map(|(sweep, _)| most(&sweep.count)).product());
        let (next, mut rounds) = (Dim::from(&round) + 1, Dim::ONE);
        let mut variables = vec![Carried { symbol: round, initial: Dim::ZERO, next: next.clone() }];
        let cursors = sweeps.iter().rev().map(|&(ref sweep, tile)| {
            let tiles = sweep.count.ceil_div(tile);
            // Tiles that are no longer than they must be overlap the least.
            let length = if tile == 1 { Dim::ONE } else { sweep.count.ceil_div(&tiles).min(tile).max(0) };
            let start = variable(most(&sweep.count) - length.known().unwrap_or(1) as f64);
            let at = (next.floor_div(&rounds).modulo(&tiles) * &length).min(&sweep.count - &length).max(0);
            variables.push(Carried { symbol: start.clone(), initial: Dim::ZERO, next: at });
            rounds = &rounds * tiles;
            Cursor { sweep, tile: Window { start: start.into(), length } }
        });
        let cursors = cursors.collect();
        Odometer { cursors, condition: Condition::AtMost(next, rounds), variables }
    }
}
