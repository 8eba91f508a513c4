//! Layout: decides how values lie in memory, and adds a copy where a kernel would otherwise crawl.
//!
//! Kernels read any layout correctly. The one thing that later stages rely on is that whatever enters or leaves a
//! graph, a region or a collective included, is row-major.

mod order;

use itertools::Itertools;
use onrush_ir::graph::WindowAxis;
use onrush_ir::{Binary, Dim, Graph, Model, Op, Reducer, Scalar, Type, Value};
pub(crate) use order::{Orders, channels_last, long_axes};

use crate::Settings;
use crate::axes::inverse;
use crate::fusion::{is_depthwise, is_narrow};

/// With fewer channels than this, a window's taps are too short a run to be worth a bounds check each, or a transposed
/// copy of the input.
const FEW_CHANNELS: i64 = 16;

/// The elements that a block of a GPU's threads reduces, when they are to become one.
const CHUNK: i64 = 4096;

/// Lays out every variant of a model.
pub fn layout(model: &mut Model, settings: &Settings) {
    for variant in &mut model.variants {
        variant.graph = variant.graph.rewrite_nested(&mut |graph| arrange(graph, settings));
    }
}

fn arrange(old: &Graph, settings: &Settings) -> Graph {
    let propagate = settings.layout;
    let mut orders = Orders::new(propagate);
    let mut graph = old.rebuild(|graph, value, new| {
        let node = &old[value];
        let mut operands: Vec<Value> = node.operands.iter().map(|operand| new[operand.index()]).collect();
        let mut layout = Layout { graph, orders: &mut orders };
        match &node.op {
            Op::If(_) | Op::Loop(_) | Op::Collective(..) => {
                operands.iter_mut().for_each(|operand| *operand = layout.row_major(*operand));
                Some(graph.add(node.op.clone(), &operands, node.ty.clone()))
            }
            _ if !propagate => None,
            Op::Conv { groups, axes } => Some(layout.convolution(&operands, *groups, axes, &node.ty)),
            Op::Contract => Some(layout.product(operands[0], operands[1], &node.ty)),
            Op::Reduce { reducer, axes } => {
                let by_rows = layout.whole_reduction(*reducer, operands[0], axes, &node.ty.shape);
                by_rows.or_else(|| {
                    settings.target.gpu().and_then(|_| layout.in_chunks(*reducer, operands[0], &node.ty.shape))
                })
            }
            Op::Window { reducer, axes } => separated(graph, *reducer, operands[0], axes, &node.ty.shape),
            Op::Map(_) => {
                let same = graph.add(node.op.clone(), &operands, node.ty.clone());
                let order = orders.update(graph)[same].clone();
                operands.iter_mut().for_each(|operand| *operand = constant_in_order(graph, *operand, &order));
                Some(graph.add(node.op.clone(), &operands, node.ty.clone()))
            }
            _ => None,
        }
    });
    let mut orders = Orders::new(propagate);
    let outputs = std::mem::take(&mut graph.outputs);
    let mut layout = Layout { graph: &mut graph, orders: &mut orders };
    graph.outputs = outputs.into_iter().map(|output| layout.row_major(output)).collect();
    graph
}

struct Layout<'a> {
    graph: &'a mut Graph,
    orders: &'a mut Orders,
}

impl Layout<'_> {
    fn arranged(&mut self, x: Value, order: Vec<usize>) -> Value {
        self.graph.origin = self.graph[x].origin.clone();
        self.graph.add(Op::Arrange { order }, &[x], self.graph[x].ty.clone())
    }

    fn row_major(&mut self, x: Value) -> Value {
        let is_row_major = self.orders.update(self.graph).is_row_major(self.graph, x);
        if is_row_major { x } else { self.arranged(x, (0..self.graph.rank(x)).collect()) }
    }

    fn with_innermost(&mut self, x: Value, axis: usize, order: Vec<usize>) -> Value {
        let origin = self.graph.origin.clone();
        let is_innermost = self.orders.update(self.graph).is_innermost(self.graph, x, axis);
        let x = if is_innermost { x } else { self.arranged(x, order) };
        self.graph.origin = origin;
        x
    }

    fn convolution(&mut self, operands: &[Value], groups: usize, axes: &[WindowAxis], ty: &Type) -> Value {
        let (mut x, mut filters, mut axes) = (operands[0], operands[1], axes.to_vec());
        let (shape, rank) = (&ty.shape[..], ty.shape.len());
        if is_depthwise(self.graph, filters, groups) {
            x = self.with_innermost(x, 1, channels_last(rank));
            filters = constant_in_order(self.graph, filters, &(1..rank).chain([0]).collect_vec());
        } else if is_narrow(self.graph, filters, groups) && self.graph.shape(x)[1].below(FEW_CHANNELS) {
            x = self.padded(x, &mut axes, shape);
            x = self.row_major(x);
        } else if is_narrow(self.graph, filters, groups) {
            x = self.with_innermost(x, 1, channels_last(rank));
            filters = constant_in_order(self.graph, filters, &channels_last(rank));
        } else if self.graph.shape(x)[1].below(FEW_CHANNELS) {
            x = self.padded(x, &mut axes, shape);
        } else {
            x = self.with_innermost(x, 1, channels_last(rank));
        }
        self.graph.add(Op::Conv { groups, axes }, &[x, filters], ty.clone())
    }

    /// A copy of `x` that holds the zeros around it, if the windows reach any.
    fn padded(&mut self, x: Value, axes: &mut [WindowAxis], result: &[Dim]) -> Value {
        let (mut before, mut shape) = (vec![Dim::ZERO; result.len()], self.graph.shape(x).to_vec());
        for (axis, window) in (2..).zip(axes) {
            let reach = (&result[axis] - 1) * window.stride + (&window.size - 1) * window.dilation + 1;
            if window.before != 0 || !reach.at_most(&shape[axis]) {
                (before[axis], shape[axis]) = (std::mem::replace(&mut window.before, Dim::ZERO), reach.max(0));
            }
        }
        let zero = self.graph.constant(Scalar::zero(self.graph.dtype(x)));
        self.graph.pad(x, &before, &shape, zero)
    }

    /// A product with one column is a reduction along the rows, which fills whole vectors.
    fn product(&mut self, lhs: Value, rhs: Value, ty: &Type) -> Value {
        let (shape, rhs_shape) = (self.graph.shape(lhs).to_vec(), self.graph.shape(rhs).to_vec());
        let (depth, batch) = (shape.len() - 1, rhs_shape.len() - 2);
        if rhs_shape[batch + 1] == 1 && self.graph.dtype(lhs).is_float() {
            let mut aligned = shape.clone();
            aligned[batch..depth].fill(Dim::ONE);
            let column = self.graph.reshape(rhs, &aligned);
            let column = self.graph.broadcast(column, &shape);
            let terms = self.graph.binary(Binary::Mul, lhs, column);
            return self.graph.reduce(Reducer::Sum, terms, &[depth]);
        }
        let lhs = self.with_innermost(lhs, depth, (0..=depth).collect());
        self.graph.add(Op::Contract, &[lhs, rhs], ty.clone())
    }

    /// A reduction of much data to one element would be one tile. Reducing rows first lets the threads share it.
    fn whole_reduction(&mut self, reducer: Reducer, x: Value, axes: &[usize], shape: &[Dim]) -> Option<Value> {
        let order = self.orders.update(self.graph)[x].clone();
        let long = long_axes(&order, self.graph.shape(x)).collect_vec();
        let row = |start: usize| long[start..].iter().map(|&axis| &self.graph.shape(x)[axis]).product::<Dim>();
        let start = (1..long.len()).rev().find(|&start| !row(start).below(256))?;
        if shape.iter().any(|size| *size != 1) || self.graph[x].ty.elements().below(1 << 15) {
            return None;
        }
        let rows = self.graph.reduce(reducer, x, &long[start..]);
        let rows = self.arranged(rows, order);
        Some(self.graph.reduce(reducer, rows, axes))
    }

    /// The same for data without long rows, which is cut into chunks and a rest. One tile is a hundredth of a GPU.
    fn in_chunks(&mut self, reducer: Reducer, x: Value, shape: &[Dim]) -> Option<Value> {
        let count = self.graph[x].ty.elements();
        if shape.iter().any(|size| *size != 1) || count.below(4 * CHUNK) {
            return None;
        }
        let order = self.orders.update(self.graph)[x].clone();
        let (x, chunks) = (self.graph.transpose(x, &order), count.floor_div(CHUNK));
        let x = self.graph.reshape(x, std::slice::from_ref(&count));
        let (whole, rest) = (
            self.graph.narrow(x, 0, 0, &chunks * CHUNK),
            self.graph.narrow(x, 0, &chunks * CHUNK, count.modulo(CHUNK)),
        );
        let whole = self.graph.reshape(whole, &[chunks, CHUNK.into()]);
        let each = self.graph.reduce(reducer, whole, &[1]);
        let each = self.arranged(each, vec![0, 1]);
        let parts = [(each, &[0, 1][..]), (rest, &[0])].map(|(part, axes)| {
            let reduced = self.graph.reduce(reducer, part, axes);
            self.graph.reshape(reduced, shape)
        });
        Some(self.graph.binary(reducer.binary(), parts[0], parts[1]))
    }
}

/// A large pool as one pool along each axis in turn, which takes the sum of their taps rather than the product.
fn separated(graph: &mut Graph, reducer: Reducer, x: Value, axes: &[WindowAxis], shape: &[Dim]) -> Option<Value> {
    let overlaps = |axis: &WindowAxis| axis.size.known().is_some_and(|size| size >= 5 && size > axis.stride);
    let single = WindowAxis { size: Dim::ONE, stride: 1, dilation: 1, before: Dim::ZERO };
    (axes.len() > 1 && axes.iter().all(overlaps)).then(|| {
        (0..axes.len()).fold(x, |x, along| {
            let (mut only, mut result) = (vec![single.clone(); axes.len()], graph.shape(x).to_vec());
            let axis = shape.len() - axes.len() + along;
            (only[along], result[axis]) = (axes[along].clone(), shape[axis].clone());
            graph.window(reducer, x, only, &result)
        })
    })
}

/// If `x` is a constant, the same constant stored with its axes in this order.
fn constant_in_order(graph: &mut Graph, x: Value, order: &[usize]) -> Value {
    match graph.as_constant(x) {
        Some(weight) if graph.rank(x) > 0 && !long_axes(order, graph.shape(x)).is_sorted() => {
            let stored = graph.constant(weight.transpose(order));
            graph.transpose(stored, &inverse(order))
        }
        _ => x,
    }
}
