//! The terms of a sum, however it is written: as additions, a reduction, a product, scatters, or a pick among a stack.

use itertools::Itertools;
use onrush_ir::graph::Coordinate;
use onrush_ir::{Binary, DType, Dim, Op, Reducer, Scalar, ScalarOp, Symbol, Value};

use super::selection::{Selection, unshaped};
use super::term::{FEATURE, FIRST_ROW, RANK, Term, Tracer, feature, find_index, offset_in, row_number};
use crate::fusion::{Position, data_index};

/// No mixture has more experts than this.
const MOST_TERMS: usize = 1024;

/// Nor more terms beside them, such as a residual and shared experts.
pub const MOST_OTHERS: usize = 8;

pub struct Sum {
    pub rows: Vec<Symbol>,
    pub width: usize,
    /// Those that may be experts.
    pub terms: Vec<Term>,
    pub others: Vec<Term>,
    /// If this is set, `terms` are over its rows.
    pub scattered: Option<Scattered>,
    /// The nodes that add the terms up.
    pub nodes: Vec<Value>,
}

/// Terms that are computed for the true positions of masks, and scattered to the rows of the sum.
pub struct Scattered {
    /// The axes of the masks.
    pub rows: Vec<Symbol>,
    /// Those along which positions go to the same row.
    pub folded: Vec<Symbol>,
    pub overlap: Overlap,
}

/// What must hold of updates that go to one row, for the scatters to be a sum.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Overlap {
    Added,
    /// A scatter keeps only the last of its own.
    NoneWithinOne,
    /// A scatter replaces what was there.
    None,
}

struct Collector<'t, 'a> {
    tracer: &'t mut Tracer<'a>,
    sum: Sum,
    dtype: DType,
    /// The terms that scatters gave.
    updates: Vec<Term>,
    /// What is still to be taken apart, and how many users it may have.
    pending: Vec<(Value, Vec<Dim>, usize)>,
}

fn row_indices(shape: &[Dim], first: u32) -> Vec<Symbol> {
    (first..).zip(shape).map(|(id, size)| Symbol::index(id, size)).collect()
}

impl Sum {
    /// The last axis of `root` that is longer than 1 counts its features.
    pub fn of(tracer: &mut Tracer, root: Value) -> Option<Sum> {
        let ty = &tracer.graph[root].ty;
        let last = ty.shape.iter().rposition(|size| *size != 1)?;
        let width = ty.shape[last].known().filter(|&width| width > 0)? as usize;
        let rows = row_indices(&ty.shape[..last], FIRST_ROW);
        let mut index = Position::of(rows.iter().chain([&feature(width)])).index;
        index.resize(ty.shape.len(), Dim::ZERO);

        let sum = Sum { rows, width, terms: vec![], others: vec![], scattered: None, nodes: vec![] };
        let mut collector = Collector { tracer, sum, dtype: ty.dtype, updates: vec![], pending: vec![] };
        collector.split(root, &index)?;
        while let Some((value, index, most_users)) = collector.pending.pop() {
            collector.add(value, &index, most_users);
            (collector.sum.terms.len() + collector.pending.len() <= MOST_TERMS).then_some(())?;
        }
        let Collector { mut sum, updates, .. } = collector;
        if sum.scattered.is_some() {
            sum.others.extend(std::mem::replace(&mut sum.terms, updates));
        }
        Some(sum)
    }
}

impl Collector<'_, '_> {
    /// Takes an addend apart if it is a sum that nothing else needs, and keeps it whole if not.
    fn add(&mut self, whole: Value, at: &[Dim], mut most_users: usize) {
        let (graph, traits) = (self.tracer.graph, self.tracer.traits);
        let (mut value, mut index) = (whole, at[..graph.rank(whole)].to_vec());
        let is_short = |value: Value| matches!(graph.dtype(value), DType::F32 | DType::F16 | DType::BF16);
        while traits[value].users <= std::mem::replace(&mut most_users, 1) && traits[value].is_projected {
            match &graph[value].op {
                op if op.is_view() => (value, index) = self.tracer.source(value, &index).expect("a view has a source"),
                // Half floats are added in `F32`.
                Op::Map(ScalarOp::Cast(_)) if is_short(value) && is_short(graph[value].operands[0]) => {
                    value = graph[value].operands[0]
                }
                _ if graph[value].operands.iter().any(|&it| traits[it].is_gated) || self.is_scatter(value) => {
                    match self.split(value, &index) {
                        Some(()) => return,
                        None => break,
                    }
                }
                _ => break,
            }
        }
        let term = self.in_type(self.tracer.element(whole, at), graph.dtype(whole));
        if traits[whole].is_projected { &mut self.sum.terms } else { &mut self.sum.others }.push(term);
    }

    fn is_scatter(&self, value: Value) -> bool {
        matches!(self.tracer.graph[value].op, Op::Scatter { .. })
    }

    fn in_type(&self, term: Term, dtype: DType) -> Term {
        match term {
            _ if dtype == self.dtype => term,
            Term::Known(value) => Term::Known(value.cast(self.dtype)),
            _ => Term::Map(ScalarOp::Cast(self.dtype), vec![term]),
        }
    }

    /// Changes nothing if the value is no sum.
    fn split(&mut self, value: Value, index: &[Dim]) -> Option<()> {
        let (graph, node) = (self.tracer.graph, &self.tracer.graph[value]);
        let terms = match &node.op {
            Op::Map(ScalarOp::Binary(Binary::Add)) if node.operands[0] != node.operands[1] => {
                self.pending.extend(node.operands.iter().rev().map(|&operand| (operand, index.to_vec(), 1)));
                vec![]
            }
            Op::Reduce { reducer: Reducer::Sum, axes } if axes.len() == 1 => {
                let (x, axis) = (node.operands[0], axes[0]);
                let term =
                    |at: i64| self.tracer.element(x, &[&index[..axis], &[at.into()], &index[axis + 1..]].concat());
                (0..few(&graph.shape(x)[axis])?).map(term).collect()
            }
            Op::Contract => self.contracted(value, index)?,
            Op::Gather { coordinates } => self.picked(value, index, coordinates)?,
            Op::Scatter { coordinates, combine } => {
                self.scatter(value, index, coordinates, *combine).map(|()| vec![])?
            }
            _ => return None,
        };
        let terms = terms.into_iter().map(|term| self.in_type(term, node.ty.dtype)).collect_vec();
        self.sum.terms.extend(terms);
        self.sum.nodes.push(value);
        Some(())
    }

    /// A product that weighs stacked results, or whose matrix is those of all the experts, one below the other.
    fn contracted(&self, value: Value, index: &[Dim]) -> Option<Vec<Term>> {
        let (graph, tracer) = (self.tracer.graph, &*self.tracer);
        let (lhs, rhs, (column, row)) = (graph[value].operands[0], graph[value].operands[1], index.split_last()?);
        let depth = graph.shape(lhs).last()?;
        if tracer.traits[rhs].is_fixed {
            let width = graph.shape(unshaped(graph, lhs)).last()?.known().filter(|&width| width > 1)?;
            let parts = 0..few(&depth.exact_div(width)?)?;
            return parts.map(|part| tracer.product(value, index, part * width..(part + 1) * width)).collect();
        }
        let term = |at: i64| {
            let left = tracer.element(lhs, &[row, &[at.into()]].concat());
            let right = tracer.element(rhs, &[&row[..graph.rank(rhs) - 2], &[at.into(), column.clone()]].concat());
            Term::Map(Binary::Mul.into(), vec![left, right])
        };
        Some((0..few(depth)?).map(term).collect())
    }

    /// A gather of stacked results, by the ranking of as many.
    fn picked(&self, value: Value, index: &[Dim], coordinates: &[Coordinate]) -> Option<Vec<Term>> {
        let (graph, tracer) = (self.tracer.graph, &*self.tracer);
        let &[data, lookup] = &graph[value].operands[..] else { return None };
        let count = &graph.shape(data)[coordinates.iter().position(|it| *it == Coordinate::Lookup)?];
        let choice = tracer.element(lookup, index);
        let Term::Element(ranking, at) = &choice else { return None };
        let is_ranking = matches!(graph[*ranking].op, Op::Sort { .. }) && graph.shape(*ranking).last() == Some(count);
        (is_ranking && find_index(at, FEATURE).is_none()).then_some(())?;
        let term = |at: i64| {
            let is_chosen =
                Term::Map(Binary::Equal.into(), vec![choice.clone(), Term::Known(Scalar::int(DType::I64, at))]);
            masked(is_chosen, tracer.element(data, &data_index(coordinates, index, |_| at.into())), graph.dtype(value))
        };
        Some((0..few(count)?).map(term).collect())
    }

    fn scatter(
        &mut self,
        value: Value,
        index: &[Dim],
        coordinates: &[Coordinate],
        combine: Option<Reducer>,
    ) -> Option<()> {
        let (graph, node, width) = (self.tracer.graph, &self.tracer.graph[value], self.sum.width);
        let (data, updates, shape) = (node.operands[0], node.operands[1], &node.ty.shape);
        let place = |rows: &[Symbol]| row_number(rows) * width as i64 + feature(width);
        let size = |rows: &[Symbol]| rows.iter().map(Symbol::extent).product::<Dim>() * width as i64;
        (offset_in(shape, index) == place(&self.sum.rows) && node.ty.elements() == size(&self.sum.rows))
            .then_some(())?;

        let count = graph[updates].ty.elements().exact_div(width as i64)?;
        let rank = Symbol::index(RANK, &count);
        let (rows, mask) = self.selection(&count)?;
        self.tracer.ranks.insert(rank.clone(), (rows.clone(), mask.clone()));
        let at = crate::fusion::reshape_position(
            &Position::of([&rank, &feature(width)]).index,
            &[count, (width as i64).into()],
            graph.shape(updates),
        );
        let target = self.tracer.looked_up(&node.operands[2..], coordinates, &at)?;
        let offset = offset_in(shape, &target);
        let (kept, folded): (Vec<_>, Vec<_>) =
            rows.iter().cloned().partition(|row| offset.mentions(row) || *row.extent() == 1);
        let is_inside = target.iter().zip(shape).all(|(at, size)| Dim::ZERO.at_most(at) && at.below(size));
        (is_inside && offset == place(&kept) && size(&kept) == size(&self.sum.rows)).then_some(())?;

        let (update, old) = (self.tracer.element(updates, &at), self.tracer.element(data, &target));
        let (update, overlap) = match (combine, &old, self.tracer.expand(&update)) {
            (Some(Reducer::Sum), ..) => (update, Overlap::Added),
            (Some(_), ..) => return None,
            (None, _, Term::Map(ScalarOp::Binary(Binary::Add), both)) if both.contains(&old) => {
                (both[usize::from(both[0] == old)].clone(), Overlap::NoneWithinOne)
            }
            (None, Term::Known(zero), _) if zero.to_f64() == 0.0 => (update, Overlap::NoneWithinOne),
            (None, ..) => (update, Overlap::None),
        };
        let scattered =
            self.sum.scattered.get_or_insert(Scattered { rows: rows.clone(), folded: folded.clone(), overlap });
        (scattered.rows == rows && scattered.folded == folded).then_some(())?;
        scattered.overlap = scattered.overlap.max(overlap);
        self.updates.push(self.in_type(masked(mask, update, node.ty.dtype), node.ty.dtype));
        // The data may also be read to be added to.
        self.pending.push((data, index.to_vec(), 2));
        Some(())
    }

    /// The axes of the mask that has so many true positions, and its element.
    fn selection(&self, count: &Dim) -> Option<(Vec<Symbol>, Term)> {
        let Selection { mask, .. } = self.tracer.selections.0.values().find(|it| it.count == *count)?;
        let mask = unshaped(self.tracer.graph, *mask);
        let rows = row_indices(self.tracer.graph.shape(mask), FIRST_ROW + self.sum.rows.len() as u32);
        let element = self.tracer.element(mask, &Position::of(&rows).index);
        Some((rows, element))
    }
}

fn few(count: &Dim) -> Option<i64> {
    count.known().filter(|count| (2..=MOST_TERMS as i64).contains(count))
}

fn masked(mask: Term, term: Term, dtype: DType) -> Term {
    Term::Map(ScalarOp::Select, vec![mask, term, Term::Known(Scalar::zero(dtype))])
}
