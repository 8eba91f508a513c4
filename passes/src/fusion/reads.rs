//! Which elements of its operands an op reads for one element of its result.
//!
//! Fusion follows these maps to count repeated work, and lowering follows the same ones to build kernels.

use onrush_ir::dim::{delinearize, linearize, reshape_index, row_major_strides};
use onrush_ir::graph::{Coordinate, WindowAxis};
use onrush_ir::{Dim, Graph, Op, Symbol, Value};

use crate::layout::Orders;

/// A position in a tensor. It is in bounds wherever no guard is negative, and elsewhere its element is not wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    pub index: Vec<Dim>,
    pub guards: Vec<Dim>,
}

impl Position {
    pub fn of<'a>(indices: impl IntoIterator<Item = &'a Symbol>) -> Position {
        Position { index: indices.into_iter().map(Dim::from).collect(), guards: vec![] }
    }

    pub fn moved(&self, index: Vec<Dim>) -> Position {
        // A tensor of rank 0 always has its element.
        Position { guards: if index.is_empty() { vec![] } else { self.guards.clone() }, index }
    }
}

/// The element of one operand, and the conditions under which it counts, beyond those of the result's position.
#[derive(Clone)]
pub(crate) struct Read {
    pub operand: Value,
    pub at: Position,
    pub conditions: Vec<Dim>,
}

impl Read {
    fn new(operand: Value, from: &Position, index: Vec<Dim>) -> Read {
        Read { operand, at: from.moved(index), conditions: vec![] }
    }

    /// The same read, only where these axes of the index are in bounds. `None` if they never are.
    fn bounded(mut self, graph: &Graph, axes: impl IntoIterator<Item = usize>) -> Option<Read> {
        for axis in axes {
            let position = &self.at.index[axis];
            for condition in [position.clone(), &graph.shape(self.operand)[axis] - 1 - position] {
                if condition.below(0) {
                    return None;
                }
                if !Dim::ZERO.at_most(&condition) {
                    self.conditions.push(condition);
                }
            }
        }
        let new = self.conditions.iter().filter(|condition| !self.at.guards.contains(condition));
        self.at.guards.extend(new.cloned().collect::<Vec<_>>());
        Some(self)
    }
}

#[derive(Default)]
pub(crate) struct Reads {
    /// The loops of the op's reduction, outermost first.
    pub loops: Vec<Symbol>,
    /// In the order of the operands, without any that is never in bounds, and without the data of a gather.
    pub reads: Vec<Read>,
}

/// Whether a convolution treats each channel by itself. That is a reduction over a window, and no product.
pub(crate) fn is_depthwise(graph: &Graph, filters: Value, groups: usize) -> bool {
    let shape = graph.shape(filters);
    groups > 1 && shape[1] == 1 && shape[0].below(8 * groups as i64)
}

/// Whether a convolution has too few filters to fill a product's vectors. A reduction fills them with channels, or
/// with positions if there is one filter.
pub(crate) fn is_narrow(graph: &Graph, filters: Value, groups: usize) -> bool {
    let shape = graph.shape(filters);
    groups == 1 && graph.dtype(filters).is_float() && (shape[0] == 1 || (shape[0].at_most(4) && !shape[1].below(16)))
}

/// Whether each element of a value is a scalar expression, which [`reads`] describes and any kernel could hold.
pub(crate) fn is_expression(graph: &Graph, value: Value) -> bool {
    match &graph[value].op {
        Op::Constant(weight) => weight.len() == 1,
        Op::Conv { groups, .. } => {
            let filters = graph[value].operands[1];
            is_depthwise(graph, filters, *groups) || is_narrow(graph, filters, *groups)
        }
        Op::Iota | Op::DimValue(_) | Op::Map(_) | Op::Gather { .. } | Op::Reduce { .. } | Op::Window { .. } => true,
        Op::Reshape | Op::Transpose { .. } | Op::Broadcast | Op::Slice { .. } => true,
        Op::Pad { .. } | Op::Concat { .. } | Op::Arrange { .. } => true,
        Op::Input(_) | Op::Scatter { .. } | Op::UpdateSlice { .. } | Op::Scan { .. } | Op::Sort { .. } => false,
        Op::Contract | Op::Grouped | Op::Attention(_) => false,
        Op::Measure(_) | Op::Require(_) | Op::If(_) | Op::Loop(_) | Op::Collective(..) | Op::Result(_) => false,
    }
}

/// What an [expression](is_expression) reads at a position. `fresh` makes an index of a given extent.
pub(crate) fn reads(
    graph: &Graph,
    orders: &Orders,
    value: Value,
    at: &Position,
    fresh: &mut dyn FnMut(&Dim) -> Symbol,
) -> Reads {
    let node = &graph[value];
    let Some(&x) = node.operands.first() else { return Reads::default() };
    let (index, from, to) = (&at.index, graph.shape(x), &node.ty.shape);
    let axes = 0..index.len();
    let only = |index: Vec<Dim>| Reads { loops: vec![], reads: vec![Read::new(x, at, index)] };
    let elementwise = |operands: &[Value]| {
        let read = |&operand: &Value| Read::new(operand, at, index[..graph.rank(operand)].to_vec());
        Reads { loops: vec![], reads: operands.iter().map(read).collect() }
    };
    match &node.op {
        Op::Map(_) | Op::Arrange { .. } => elementwise(&node.operands),
        Op::Gather { .. } => elementwise(&node.operands[1..]),
        Op::Reshape => only(reshape_position(index, to, from)),
        Op::Transpose { order } => only(
            axes.map(|axis| index[order.iter().position(|&source| source == axis).expect("a permutation")].clone())
                .collect(),
        ),
        Op::Broadcast => {
            let step = |axis: usize| if from[axis] == to[axis] { Dim::ONE } else { (&from[axis] - 1).if_zero(0, 1) };
            only(axes.map(|axis| &index[axis] * step(axis)).collect())
        }
        Op::Slice { starts, steps } => only(axes.map(|axis| &starts[axis] + &index[axis] * &steps[axis]).collect()),
        Op::Pad { before } => {
            let inside = Read::new(x, at, axes.clone().map(|axis| &index[axis] - &before[axis]).collect());
            let inside = inside.bounded(graph, axes.filter(|&axis| before[axis] != 0 || from[axis] != to[axis]));
            Reads {
                loops: vec![],
                reads: inside.into_iter().chain([Read::new(node.operands[1], at, vec![])]).collect(),
            }
        }
        Op::Concat { axis } => {
            let mut index = index.clone();
            let pieces = node.operands.iter().filter_map(|&piece| {
                let read = Read::new(piece, at, index.clone());
                index[*axis] = &index[*axis] - &graph.shape(piece)[*axis];
                read.bounded(graph, [*axis])
            });
            Reads { loops: vec![], reads: pieces.collect() }
        }
        Op::Reduce { axes, .. } => {
            let (mut index, mut loops) = (index.clone(), vec![]);
            for &axis in orders[x].iter().filter(|axis| axes.contains(axis)) {
                loops.push(fresh(&from[axis]));
                index[axis] = Dim::from(&loops[loops.len() - 1]);
            }
            Reads { loops, ..only(index) }
        }
        Op::Window { axes, .. } => {
            let loops: Vec<Symbol> = axes.iter().map(|axis| fresh(&axis.size)).collect();
            Reads { reads: window_read(graph, x, at, axes, &loops).into_iter().collect(), loops }
        }
        Op::Conv { groups, axes } => {
            let (filters, channels) = (node.operands[1], &graph.shape(node.operands[1])[1]);
            let taps: Vec<Symbol> = axes.iter().map(|axis| fresh(&axis.size)).collect();
            let (mut loops, mut channel) = (taps.clone(), Dim::ZERO);
            if *channels != 1 {
                let (at, symbol) = (if orders.is_innermost(graph, x, 1) { taps.len() } else { 0 }, fresh(channels));
                channel = Dim::from(&symbol);
                loops.insert(at, symbol);
            }
            let mut source = index.clone();
            source[1] = index[1].floor_div(to[1].floor_div(*groups as i64)) * channels + &channel;
            let tap = [index[1].clone(), channel].into_iter().chain(taps.iter().map(Dim::from)).collect();
            let input = window_read(graph, x, &at.moved(source), axes, &taps);
            Reads { reads: input.into_iter().chain([Read::new(filters, at, tap)]).collect(), loops }
        }
        op => unreachable!("{} is not an expression", op.name()),
    }
}

/// Where the element at `index` is once `from` is reshaped to `to`.
pub(crate) fn reshape_position(index: &[Dim], from: &[Dim], to: &[Dim]) -> Vec<Dim> {
    if from.iter().product::<Dim>() == to.iter().product::<Dim>() {
        reshape_index(index, from, to)
    } else {
        delinearize(&linearize(index, &row_major_strides(from)), to)
    }
}

/// The element of `x` under one tap of the window at `at`. `None` if no tap is ever in bounds.
pub(crate) fn window_read(
    graph: &Graph,
    x: Value,
    at: &Position,
    axes: &[WindowAxis],
    taps: &[Symbol],
) -> Option<Read> {
    let (mut index, first) = (at.index.clone(), at.index.len() - axes.len());
    for ((position, axis), tap) in index[first..].iter_mut().zip(axes).zip(taps) {
        *position = &*position * axis.stride + Dim::from(tap) * axis.dilation - &axis.before;
    }
    Read::new(x, at, index).bounded(graph, first..at.index.len())
}

/// The position in the data of a gather or a scatter. `look_up` gives the position along an axis that has an index.
pub(crate) fn data_index(coordinates: &[Coordinate], index: &[Dim], mut look_up: impl FnMut(usize) -> Dim) -> Vec<Dim> {
    let position = |(axis, coordinate): (usize, &Coordinate)| match coordinate {
        Coordinate::Axis(source) => index[*source].clone(),
        Coordinate::Lookup => look_up(axis),
    };
    coordinates.iter().enumerate().map(position).collect()
}
