//! The nodes of a mixture. Each row has a few slots, and each slot an expert. Values have a line for each slot.

use std::collections::HashMap;

use itertools::Itertools;
use onrush_ir::dim::{Atom, AtomKind};
use onrush_ir::graph::Coordinate;
use onrush_ir::{Binary, DType, Dim, Graph, Op, Reducer, Scalar, Symbol, Tensor, Type, Value, Weight};

use super::gate::Routing;
use super::merge::{Recipe, Step, width_in};
use super::tables::routing_tables;
use super::term::{EXPERT, FEATURE, SLOT, feature, row_number};

pub struct Mixture {
    pub ty: Type,
    pub width: usize,
    pub experts: usize,
    pub recipes: Vec<Step>,
    pub routing: Routing,
    /// What a slot adds to its row.
    pub result: Recipe,
    pub rows: Vec<Symbol>,
    /// Those of the rows' axes that are summed over as well.
    pub folded: Vec<Symbol>,
    /// What is added besides, over rows of its own.
    pub others: Vec<Recipe>,
    pub other_rows: Vec<Symbol>,
}

impl Mixture {
    /// `new` has the new value of each old one.
    pub fn build(&self, graph: &mut Graph, new: &[Value]) -> Value {
        let mut lines = Lines::new(graph, new, &self.recipes, &self.rows, self.routing.slots());
        let is_used = lines.route(&self.routing, self.experts);
        let mut result = lines.filled(self.result, self.width);
        if let Some(is_used) = is_used {
            let (is_used, zero) =
                (lines.widened(is_used, self.width), lines.graph.constant(Scalar::zero(self.ty.dtype)));
            result = lines.graph.select(is_used, result, zero);
        }
        let summed = lines.axes.iter().positions(|axis| axis.id() == SLOT || self.folded.contains(axis)).collect_vec();
        let apart = lines.shape_apart(self.width);
        let result = graph.reshape(result, &apart);
        let result = graph.reduce(Reducer::Sum, result, &summed);
        let result = graph.reshape(result, &self.ty.shape);
        self.others.iter().fold(result, |sum, &other| {
            let other = Lines::new(graph, new, &self.recipes, &self.other_rows, 1).filled(other, self.width);
            let other = graph.reshape(other, &self.ty.shape);
            graph.binary(Binary::Add, other, sum)
        })
    }
}

/// Follows recipes. A value has rank 0, or is `[lines, 1]`, or has a column for each feature.
struct Lines<'a> {
    graph: &'a mut Graph,
    new: &'a [Value],
    steps: &'a [Step],
    /// Those of the rows, then the slot.
    axes: Vec<Symbol>,
    count: Dim,
    /// The expert of each line; any, for a line that has none.
    expert: Option<Value>,
    /// The operands of [`Op::Grouped`] that list the lines of each expert.
    tables: Vec<Value>,
    built: HashMap<Recipe, Value>,
}

impl<'a> Lines<'a> {
    fn new(graph: &'a mut Graph, new: &'a [Value], steps: &'a [Step], rows: &[Symbol], slots: usize) -> Self {
        let axes = [rows, &[Symbol::index(SLOT, slots as i64)]].concat();
        let count = axes.iter().map(Symbol::extent).product();
        Lines { graph, new, steps, axes, count, expert: None, tables: vec![], built: HashMap::new() }
    }

    fn shape(&self, width: usize) -> [Dim; 2] {
        [self.count.clone(), Dim::new(width as i64)]
    }

    fn shape_apart(&self, width: usize) -> Vec<Dim> {
        self.axes.iter().map(|axis| axis.extent().clone()).chain([Dim::new(width as i64)]).collect()
    }

    fn widened(&mut self, value: Value, width: usize) -> Value {
        let shape = self.shape(width);
        self.graph.broadcast(value, &shape)
    }

    fn filled(&mut self, recipe: Recipe, width: usize) -> Value {
        let value = self.follow(recipe);
        self.widened(value, width)
    }

    fn number(&mut self, value: usize) -> Value {
        self.graph.dim_value(&Dim::new(value as i64))
    }

    /// Sorts the lines by expert. Returns whether each has one, unless all have.
    fn route(&mut self, routing: &Routing, experts: usize) -> Option<Value> {
        let none = self.number(experts);
        let (group, is_total) = match routing {
            Routing::Chosen { choice, are_all: true, .. } => (self.filled(*choice, 1), true),
            Routing::Chosen { choice, numbers, .. } => {
                // The entries at both ends catch, by clamping, the numbers that are out of range.
                let entry =
                    |number: i64| Scalar::int(DType::I64, numbers.binary_search(&number).unwrap_or(experts) as i64);
                let entries = (-1..numbers[experts - 1] + 2).map(entry).collect_vec();
                let table =
                    self.graph.constant(Weight::new("", Tensor::collect(DType::I64, &[entries.len()], entries)));
                let (choice, one) = (self.filled(*choice, 1), self.number(1));
                let choice = self.graph.cast(choice, DType::I64);
                let (at, shape) = (self.graph.binary(Binary::Add, choice, one), self.shape(1));
                (self.graph.gather(table, &[Coordinate::Lookup], &[at], &shape), false)
            }
            Routing::Tested { test, .. } => {
                let slot = self.index(&self.axes[self.axes.len() - 1].clone());
                self.expert = Some(slot);
                let is_used = self.filled(*test, 1);
                (self.graph.select(is_used, slot, none), false)
            }
        };
        let last = self.number(experts - 1);
        self.expert =
            self.expert.or_else(|| Some(if is_total { group } else { self.graph.binary(Binary::Min, group, last) }));

        let list = self.graph.reshape(group, std::slice::from_ref(&self.count));
        self.tables = routing_tables(self.graph, list, &Dim::new((experts + usize::from(!is_total)) as i64));
        (!is_total).then(|| self.graph.binary(Binary::Less, group, none))
    }

    fn follow(&mut self, recipe: Recipe) -> Value {
        if let Some(&value) = self.built.get(&recipe) {
            return value;
        }
        let value = match &self.steps[recipe] {
            Step::Read(value, offset) => self.read(self.new[value.index()], offset),
            Step::Known(value) => self.graph.constant(*value),
            Step::Position(dim) => self.dim(dim),
            Step::Table(table) if table.shape()[0] == 1 => {
                let row = self.graph.constant(table.clone());
                self.widened(row, table.len())
            }
            Step::Table(table) => {
                let (table, expert) = (self.graph.constant(table.clone()), self.expert.expect("the lines are routed"));
                self.rows_of(table, expert)
            }
            Step::Map(op, operands) => {
                let operands = operands.iter().map(|&operand| self.follow(operand)).collect_vec();
                self.map(*op, &operands)
            }
            Step::Reduce(reducer, inner, width) => {
                let inner = self.filled(*inner, *width);
                self.graph.reduce(*reducer, inner, &[1])
            }
            Step::Product(lhs, matrices) => {
                let mut operands = [vec![self.filled(*lhs, matrices[0].shape()[0])], self.tables.clone()].concat();
                operands.extend(matrices.iter().map(|matrix| self.graph.constant(matrix.clone())));
                let ty = Type::new(matrices[0].dtype(), self.shape(matrices[0].shape()[1]));
                self.graph.add(Op::Grouped, &operands, ty)
            }
        };
        self.built.insert(recipe, value);
        value
    }

    fn map(&mut self, op: impl Into<onrush_ir::ScalarOp>, operands: &[Value]) -> Value {
        let width = operands.iter().filter_map(|&it| self.graph.shape(it).last()?.known()).max().unwrap_or(1) as usize;
        let operands = operands.iter().map(|&it| if self.graph.rank(it) == 0 { it } else { self.widened(it, width) });
        let operands = operands.collect_vec();
        self.graph.map(op, &operands)
    }

    /// For each line, a row of a matrix.
    fn rows_of(&mut self, matrix: Value, row: Value) -> Value {
        let width = self.graph.shape(matrix)[1].known().expect("features are counted by a constant") as usize;
        let (row, shape) = (self.widened(row, width), self.shape(width));
        self.graph.gather(matrix, &[Coordinate::Lookup, Coordinate::Axis(1)], &[row], &shape)
    }

    /// A view of the value if that serves, and else a gather of as long runs as there are.
    fn read(&mut self, value: Value, offset: &Dim) -> Value {
        let (width, elements) = (width_in(offset), self.graph[value].ty.elements());
        let axes = [&self.axes[..], &[feature(width)]].concat();
        let own = axes.iter().filter(|axis| offset.mentions(axis)).cloned().collect_vec();
        if *offset == row_number(&own) && elements == own.iter().map(Symbol::extent).product::<Dim>() {
            let shape = axes.iter().map(|axis| if own.contains(axis) { axis.extent().clone() } else { Dim::ONE });
            let view = self.graph.reshape(value, &shape.collect_vec());
            return self.flattened(view, width);
        }
        let size = Dim::new(width as i64);
        let row = (offset - feature(width)).exact_div(&size).filter(|row| width_in(row) == 1);
        if let Some((row, rows)) = row.zip(elements.exact_div(&size)) {
            let (matrix, row) = (self.graph.reshape(value, &[rows, size]), self.dim(&row));
            return self.rows_of(matrix, row);
        }
        let (list, at, shape) = (self.graph.reshape(value, &[elements]), self.dim(offset), self.shape(width));
        self.graph.gather(list, &[Coordinate::Lookup], &[at], &shape)
    }

    /// Repeats a value that has the lines' axes apart, and joins those.
    fn flattened(&mut self, value: Value, width: usize) -> Value {
        let (apart, shape) = (self.shape_apart(width), self.shape(width));
        let value = self.graph.broadcast(value, &apart);
        self.graph.reshape(value, &shape)
    }

    fn index(&mut self, index: &Symbol) -> Value {
        match index.id() {
            EXPERT => self.expert.expect("the lines are routed"),
            FEATURE => self.graph.iota(&[self.count.clone(), index.extent().clone()], 1),
            _ => {
                let axis = self.axes.iter().position(|axis| axis == index).expect("a recipe is over the lines' axes");
                let positions = self.graph.iota(&self.shape_apart(1), axis);
                self.flattened(positions, 1)
            }
        }
    }

    fn dim(&mut self, dim: &Dim) -> Value {
        if !dim.has_index() {
            return self.graph.dim_value(dim);
        }
        let terms = dim.all_terms().map(|term| {
            let mut factors = term.factors.iter().map(|atom| self.atom(atom)).collect_vec();
            factors.push(self.graph.dim_value(&term.coefficient.into()));
            self.fold(Binary::Mul, factors)
        });
        let terms = terms.collect_vec();
        self.fold(Binary::Add, terms)
    }

    /// Only positions, which are not negative, are divided.
    fn atom(&mut self, atom: &Atom) -> Value {
        if !atom.has_index() {
            return self.graph.dim_value(&atom.clone().into());
        }
        let operands = atom.kind().operands().into_iter().map(|operand| self.dim(operand)).collect_vec();
        match atom.kind() {
            AtomKind::Symbol(index) => self.index(index),
            AtomKind::Div(..) => self.fold(Binary::Div, operands),
            AtomKind::Mod(..) => self.fold(Binary::Rem, operands),
            AtomKind::Min(_) => self.fold(Binary::Min, operands),
            AtomKind::Max(_) => self.fold(Binary::Max, operands),
            AtomKind::Broadcast(_) | AtomKind::IfZero(..) => unreachable!("only sizes are broadcast or tested"),
        }
    }

    fn fold(&mut self, op: Binary, operands: Vec<Value>) -> Value {
        operands.into_iter().reduce(|a, b| self.map(op, &[a, b])).expect("there is an operand")
    }
}
