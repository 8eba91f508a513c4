//! One element of a value, at a position that is made of a row's indices and at most one [`feature`].

use std::collections::HashMap;
use std::ops::Range;

use itertools::{Itertools, izip};
use onrush_ir::dim::{linearize, row_major_strides};
use onrush_ir::graph::Coordinate;
use onrush_ir::{Binary, DType, Dim, Graph, Op, Reducer, Scalar, ScalarOp, Symbol, SymbolKind, Value, Weight};

use super::selection::Selections;
use super::traits::Traits;
use crate::fusion::{Position, data_index, reads};
use crate::layout::Orders;

/// The ids of the indices that positions are made of. Those of rows come last.
pub const FEATURE: u32 = 0;
const DEPTH: u32 = 1;
/// Which of the rows that a mask selects.
pub const RANK: u32 = 2;
/// Which of the experts of a row.
pub const SLOT: u32 = 3;
pub const EXPERT: u32 = 4;
pub const FIRST_ROW: u32 = 5;

/// Short axes, such as that of a row's choices, are spelled out.
pub const MOST_SPELLED_OUT: usize = 32;

/// Bounds every recursion over terms.
pub const MOST_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// Of a value that is no view. [`Tracer::expand`] looks inside.
    Element(Value, Vec<Dim>),
    Known(Scalar),
    Position(Dim),
    /// A constant for each feature.
    Row(Weight),
    Map(ScalarOp, Vec<Term>),
    /// Over so many features of the inner term.
    Reduce(Reducer, Box<Term>, usize),
    /// The features of the inner term times a matrix.
    Product(Box<Term>, Weight),
}

pub fn feature(width: usize) -> Symbol {
    Symbol::index(FEATURE, width as i64)
}

pub fn find_index(index: &[Dim], wanted: u32) -> Option<&Symbol> {
    index.iter().flat_map(Dim::symbols).find(|it| matches!(it.kind, SymbolKind::Index { id, .. } if id == wanted))
}

pub fn width_of(feature: &Symbol) -> usize {
    feature.extent().known().expect("features are counted by a constant") as usize
}

pub fn offset_in(shape: &[Dim], index: &[Dim]) -> Dim {
    linearize(index, &row_major_strides(shape))
}

/// The row-major number of a row.
pub fn row_number(rows: &[Symbol]) -> Dim {
    offset_in(&rows.iter().map(|row| row.extent().clone()).collect_vec(), &Position::of(rows).index)
}

pub struct Tracer<'a> {
    pub graph: &'a Graph,
    pub traits: &'a Traits,
    pub selections: &'a Selections,
    /// For each [`RANK`], the row that it stands for and the element of the mask that selects it.
    pub ranks: HashMap<Symbol, (Vec<Symbol>, Term)>,
}

impl<'a> Tracer<'a> {
    pub fn new(graph: &'a Graph, traits: &'a Traits, selections: &'a Selections) -> Self {
        Tracer { graph, traits, selections, ranks: HashMap::new() }
    }

    /// Where an element comes from, if its node only moves it and no data decides from where.
    pub fn source(&self, value: Value, index: &[Dim]) -> Option<(Value, Vec<Dim>)> {
        let node = &self.graph[value];
        if let Op::Gather { coordinates } = &node.op {
            let (data, index) = (node.operands[0], self.looked_up(&node.operands[1..], coordinates, index)?);
            let is_inside =
                izip!(&index, self.graph.shape(data)).all(|(at, size)| Dim::ZERO.at_most(at) && at.below(size));
            return is_inside.then_some((data, index));
        }
        (node.op.is_view() || matches!(node.op, Op::Concat { .. })).then_some(())?;
        let at = Position::default().moved(index.to_vec());
        let found = reads(self.graph, &Orders::new(false), value, &at, &mut |_| unreachable!("a move has no loops"));
        let read = found.reads.into_iter().exactly_one().ok().filter(|read| read.conditions.is_empty())?;
        Some((read.operand, read.at.index))
    }

    /// The position in the data of a gather or a scatter, if it follows from `index` alone.
    pub fn looked_up(&self, lookups: &[Value], coordinates: &[Coordinate], index: &[Dim]) -> Option<Vec<Dim>> {
        let found = lookups.iter().map(|&lookup| self.as_dim(&self.element(lookup, index), 0));
        let mut found = found.collect::<Option<Vec<Dim>>>()?.into_iter();
        Some(data_index(coordinates, index, |_| found.next().expect("each lookup has an operand")))
    }

    fn followed(&self, value: Value, index: &[Dim]) -> (Value, Vec<Dim>) {
        let start = (value, index[..self.graph.rank(value)].to_vec());
        std::iter::successors(Some(start), |(value, index)| self.source(*value, index)).last().expect("it starts")
    }

    pub fn element(&self, value: Value, index: &[Dim]) -> Term {
        let (value, index) = self.followed(value, index);
        let position =
            |dim: Dim| dim.known().map_or(Term::Position(dim), |it| Term::Known(Scalar::int(DType::I64, it)));
        let known = match &self.graph[value].op {
            Op::Constant(_) => match find_index(&index, FEATURE) {
                Some(feature) => self.constant(value, &index, &[feature]).map(Term::Row),
                None => self.constant(value, &index, &[]).map(|it| Term::Known(it.get(0))),
            },
            Op::Iota => Some(position(index[0].clone())),
            Op::DimValue(dim) => Some(position(dim.clone())),
            _ => self.selected(value, &index).map(position),
        };
        known.unwrap_or(Term::Element(value, index))
    }

    /// The elements of a constant, if its index is linear in `axes` and depends on nothing else.
    fn constant(&self, value: Value, index: &[Dim], axes: &[&Symbol]) -> Option<Weight> {
        let (weight, offset) = (self.graph.as_constant(value)?, offset_in(self.graph.shape(value), index));
        let strides: Vec<isize> =
            axes.iter().map(|axis| Some(offset.stride(axis)?.known()? as isize)).collect::<Option<_>>()?;
        let start = offset.substitute(|symbol| axes.contains(&symbol).then_some(Dim::ZERO)).known()?;
        let is_inside = offset.range().min >= 0 && offset.range().max < weight.len() as i128;
        is_inside.then(|| weight.view(&axes.iter().map(|axis| width_of(axis)).collect_vec(), start as usize, &strides))
    }

    /// An entry of a list of true positions. At a row's rank that is the row, or one of its features if the mask is
    /// repeated for each.
    fn selected(&self, list: Value, index: &[Dim]) -> Option<Dim> {
        let (mask, rank) = (self.selections.0.get(&list)?.mask, find_index(index, RANK)?);
        let (rows, selects) = self.ranks.get(rank)?;
        let width = find_index(index, FEATURE).map_or(1, width_of);
        let [entry, position] = [rank.into(), row_number(rows)].map(|row: Dim| row * width as i64 + feature(width));
        let length = rows.iter().map(Symbol::extent).product::<Dim>() * width as i64;
        let fits = index[0] == entry && self.graph[mask].ty.elements() == length;
        (fits && self.element(mask, std::slice::from_ref(&position)) == *selects).then_some(position)
    }

    fn as_dim(&self, term: &Term, depth: usize) -> Option<Dim> {
        let (op, operands) = match self.expand(term) {
            Term::Known(value) if value.dtype() == DType::I64 => return Some(Dim::new(value.to_i128() as i64)),
            Term::Position(dim) => return Some(dim),
            Term::Map(op, operands) if depth < 8 => (op, operands),
            _ => return None,
        };
        let of = |operand: &Term| self.as_dim(operand, depth + 1);
        let both = |operands: &[Term]| Some([of(&operands[0])?, of(&operands[1])?]);
        let natural = |operands: &[Term]| both(operands).filter(|both| both.iter().all(|it| Dim::ZERO.at_most(it)));
        match op {
            ScalarOp::Binary(Binary::Add) => both(&operands).map(|[a, b]| a + b),
            ScalarOp::Binary(Binary::Sub) => both(&operands).map(|[a, b]| a - b),
            ScalarOp::Binary(Binary::Mul) => both(&operands).map(|[a, b]| a * b),
            ScalarOp::Binary(Binary::Div) => natural(&operands).map(|[a, b]| a.floor_div(b)),
            ScalarOp::Binary(Binary::Rem) => natural(&operands).map(|[a, b]| a.modulo(b)),
            // An index that could count from the end, but does not.
            ScalarOp::Select => {
                let Term::Map(ScalarOp::Binary(Binary::Less), sides) = self.expand(&operands[0]) else { return None };
                both(&sides).filter(|[a, b]| b.at_most(a)).and_then(|_| of(&operands[2]))
            }
            _ => None,
        }
    }

    /// Opens an element by one node, if a term can say what the node does.
    pub fn expand(&self, term: &Term) -> Term {
        let Term::Element(value, index) = term else { return term.clone() };
        let node = &self.graph[*value];
        let expanded = match &node.op {
            Op::Map(op) => Some(Term::Map(*op, node.operands.iter().map(|&it| self.element(it, index)).collect())),
            Op::Reduce { reducer, axes } if axes.len() == 1 && find_index(index, FEATURE).is_none() => {
                self.graph.shape(node.operands[0])[axes[0]].known().filter(|&size| size > 0).map(|size| {
                    let mut inner = index.clone();
                    inner[axes[0]] = feature(size as usize).into();
                    Term::Reduce(*reducer, self.element(node.operands[0], &inner).into(), size as usize)
                })
            }
            Op::Contract => {
                let depth = self.graph.shape(node.operands[0]).last().and_then(Dim::known);
                depth.and_then(|depth| self.product(*value, index, 0..depth))
            }
            Op::Scatter { coordinates, combine } => self.scattered(*value, index, coordinates, *combine),
            _ => None,
        };
        expanded.unwrap_or_else(|| term.clone())
    }

    /// The part of a product's sum that some rows of its constant matrix contribute.
    pub fn product(&self, value: Value, index: &[Dim], depth: Range<i64>) -> Option<Term> {
        let (&[lhs, rhs], (column, row)) = (&self.graph[value].operands[..], index.split_last()?) else { return None };
        let columns = find_index(std::slice::from_ref(column), FEATURE)?;
        (self.graph.dtype(value).is_float() && !depth.is_empty() && find_index(row, FEATURE).is_none()).then_some(())?;
        let step = Symbol::index(DEPTH, depth.end - depth.start);
        let at = [&row[..self.graph.rank(rhs) - 2], &[Dim::from(&step) + depth.start, column.clone()]].concat();
        let (matrix, at) = self.followed(rhs, &at);
        let matrix = self.constant(matrix, &at, &[&step, columns])?;
        let lhs = self.element(lhs, &[row, &[Dim::from(feature(width_of(&step))) + depth.start]].concat());
        Some(Term::Product(lhs.into(), matrix))
    }

    /// An element of a scatter of a few updates along one axis, at a known position on that axis.
    fn scattered(
        &self,
        value: Value,
        index: &[Dim],
        coordinates: &[Coordinate],
        combine: Option<Reducer>,
    ) -> Option<Term> {
        let &[data, updates, lookup] = &self.graph[value].operands[..] else { return None };
        let (shape, axis) = (self.graph.shape(updates), coordinates.iter().position(|it| *it == Coordinate::Lookup)?);
        let is_whole = |other: usize| {
            coordinates[other] == Coordinate::Axis(other) && shape[other] == self.graph.shape(data)[other]
        };
        (shape.len() == index.len() && (0..shape.len()).all(|other| other == axis || is_whole(other))).then_some(())?;
        let count = shape[axis].known().filter(|&count| count <= MOST_SPELLED_OUT as i64)?;
        let here = Term::Known(Scalar::int(DType::I64, index[axis].known()?));
        Some((0..count).fold(self.element(data, index), |old, update| {
            let mut at = index.to_vec();
            at[axis] = update.into();
            let lands = Term::Map(Binary::Equal.into(), vec![self.element(lookup, &at), here.clone()]);
            let update = self.element(updates, &at);
            match combine {
                None => Term::Map(ScalarOp::Select, vec![lands, update, old]),
                Some(reducer) => {
                    let nothing = Term::Known(reducer.identity(self.graph.dtype(value)));
                    Term::Map(
                        reducer.binary().into(),
                        vec![old, Term::Map(ScalarOp::Select, vec![lands, update, nothing])],
                    )
                }
            }
        }))
    }
}
