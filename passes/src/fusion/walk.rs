//! Carries the uses that kernels make of each value back through the graph, and weighs inlining it against storing it.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use itertools::Itertools;
use onrush_ir::{Dim, Graph, Op, Symbol, Value};

use super::cost::{self, Cost};
use super::{Epilogue, Position, Step, data_index, is_expression, reads};
use crate::Settings;
use crate::estimate::Estimator;
use crate::layout::{Orders, long_axes};

/// These bound the size of a kernel and the depth of its expressions, so that compile time is linear in the graph.
const MOST_NODES: usize = 256;
const MOST_DEPTH: usize = 64;

/// An inlined concatenation computes every piece for every element.
const MOST_INLINED_PIECES: usize = 3;

/// A reduction of more elements than this should be shared among threads, which takes more than a few rows.
const LONG_REDUCTION: f64 = 16384.0;
const FEW_ROWS: i64 = 4;

/// The positions, and the elements, from which on an image is worth keeping out of memory between two convolutions.
const MANY_ROWS: f64 = 512.0;
const LARGE_IMAGE: f64 = 131072.0;

/// A kernel wants the element of some value at a position.
#[derive(Clone)]
pub(super) struct Use {
    pub step: Step,
    at: Position,
    /// The loops around the use, outermost first.
    nest: Rc<Vec<Symbol>>,
    /// The highest id among the kernel's own loops. Those of reductions come after it.
    last_parallel: u32,
    site: Site,
    depth: usize,
}

/// Where in a kernel an expression would end up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Site {
    /// In a plain loop nest, which can hold reductions.
    Loops,
    /// Before or after the sum of a product or an attention.
    Tile,
    /// In the innermost loop of a product, which can do nothing but load.
    Sum,
}

pub(super) struct Walk<'a> {
    graph: &'a Graph,
    orders: &'a Orders,
    fuse: bool,
    is_gpu: bool,
    costs: Vec<Cost>,
    estimator: Estimator,
    uses: Vec<Vec<Use>>,
    /// How many nodes each kernel has inlined.
    sizes: HashMap<Step, usize>,
    next_index: u32,
}

impl<'a> Walk<'a> {
    pub fn new(graph: &'a Graph, orders: &'a Orders, settings: &Settings, costs: Vec<Cost>) -> Self {
        Walk {
            graph,
            orders,
            fuse: settings.fusion,
            is_gpu: settings.target.gpu().is_some(),
            costs,
            estimator: Estimator::default(),
            uses: vec![vec![]; graph.len()],
            sizes: HashMap::new(),
            next_index: 0,
        }
    }

    pub fn take_uses(&mut self, value: Value) -> Vec<Use> {
        let uses = std::mem::take(&mut self.uses[value.index()]);
        uses.into_iter().unique_by(|used| (used.step, used.site, used.at.clone())).collect()
    }

    pub fn should_inline(&self, value: Value, uses: &[Use]) -> bool {
        let node = &self.graph[value];
        if node.operands.is_empty() {
            return true;
        }
        if uses.iter().any(|used| used.depth > MOST_DEPTH) {
            return false;
        }
        if node.op.is_view() {
            return uses.len() <= MOST_NODES;
        }
        let is_full = |used: &Use| self.sizes.get(&used.step).is_some_and(|&size| size > MOST_NODES);
        if !self.fuse || uses.iter().any(|used| used.site == Site::Sum || is_full(used)) {
            return false;
        }

        let evaluations: f64 = uses.iter().map(|used| self.evaluations(used)).sum();
        let repeats = evaluations / self.estimator.product(&node.ty.shape) - 1.0;
        let cost = self.costs[value.index()];
        match &node.op {
            Op::Reduce { .. } | Op::Window { .. } | Op::Conv { .. } => {
                let is_long = self.estimator.product(self.graph.shape(node.operands[0])) > LONG_REDUCTION;
                let serializes = |used: &Use| {
                    let results = self.graph.shape(used.step.value);
                    let is_nested =
                        Self::needed_loops(used).last().is_some_and(|index| index.id() > used.last_parallel);
                    let is_alone = results.iter().filter_map(Dim::known).product::<i64>() < FEW_ROWS;
                    let is_shared = node.ty.elements().below(FEW_ROWS) && results.iter().any(|size| *size != 1);
                    is_long && ((is_nested && is_alone) || is_shared)
                };
                let suits = |used: &Use| used.site == Site::Loops && !serializes(used) && !self.scatters(value, used);
                repeats <= 0.0 && uses.iter().all(suits)
            }
            Op::Concat { .. } => node.operands.len() <= MOST_INLINED_PIECES && repeats <= 0.0,
            _ if cost.is_generated && cost.instructions <= cost::GENERATED && self.is_large(value) => true,
            _ => {
                let is_one_kernel = uses.iter().map(|used| used.step).all_equal();
                let budget = if is_one_kernel { cost::WITHIN_KERNEL } else { cost::ACROSS_KERNELS };
                repeats * f64::from(cost.instructions.max(1)) <= budget
            }
        }
    }

    /// Whether a GPU's neighbouring threads would read far apart at each tap of a window, because the kernel goes through
    /// it in another order than its own. A transposition afterwards costs much less.
    fn scatters(&self, value: Value, used: &Use) -> bool {
        let innermost = long_axes(&self.orders[value], self.graph.shape(value)).last();
        let fastest =
            used.nest.iter().rfind(|index| *index.extent() != 1).filter(|index| index.id() <= used.last_parallel);
        let is_window = !matches!(self.graph[value].op, Op::Reduce { .. });
        self.is_gpu
            && is_window
            && innermost.zip(fastest).is_some_and(|(axis, index)| !used.at.index[axis].mentions(index))
    }

    /// Whether a value has several axes that are worth looping over.
    fn is_large(&self, value: Value) -> bool {
        self.graph.shape(value).iter().filter(|size| **size != 1).count() > 1
    }

    /// How many times a use is evaluated: once for each iteration of the innermost loop whose index it needs.
    fn evaluations(&self, used: &Use) -> f64 {
        self.estimator.product(Self::needed_loops(used).iter().map(Symbol::extent))
    }

    fn needed_loops(used: &Use) -> &[Symbol] {
        let dims = used.at.index.iter().chain(&used.at.guards);
        let mentioned: HashSet<&Symbol> = dims.flat_map(Dim::symbols).collect();
        &used.nest[..used.nest.iter().rposition(|index| mentioned.contains(index)).map_or(0, |last| last + 1)]
    }

    fn fresh(next_index: &mut u32, extent: &Dim) -> Symbol {
        *next_index += 1;
        Symbol::index(*next_index, extent)
    }

    /// A use of each element of a value once, in the order in which it would lie in memory.
    fn whole(&mut self, value: Value, step: Step, site: Site) -> Use {
        let shape = self.graph.shape(value).iter();
        let indices: Vec<Symbol> = shape.map(|size| Self::fresh(&mut self.next_index, size)).collect();
        let nest = self.orders[value].iter().map(|&axis| indices[axis].clone()).collect();
        Use { step, at: Position::of(&indices), nest: Rc::new(nest), last_parallel: self.next_index, site, depth: 0 }
    }

    fn read_whole(&mut self, operand: Value, step: Step, site: Site) {
        let used = self.whole(operand, step, site);
        self.uses[operand.index()].push(used);
    }

    /// Records the uses that the kernels of a stored value make of its operands.
    pub fn start(&mut self, value: Value) {
        let node = &self.graph[value];
        if is_expression(self.graph, value) && !matches!(node.op, Op::Concat { .. }) {
            let used = self.whole(value, Step { value, part: 0 }, Site::Loops);
            return self.inline(value, &used);
        }
        let site = if let Op::Concat { .. } = node.op { Site::Loops } else { Site::Tile };
        for (part, &operand) in node.operands.iter().enumerate() {
            self.read_whole(operand, Step { value, part }, site);
        }
    }

    pub fn start_anchor(&mut self, value: Value, Epilogue { anchor, members }: &Epilogue) {
        let step = Step { value, part: 0 };
        let node = &self.graph[*anchor];
        for (position, &operand) in node.operands.iter().enumerate() {
            let is_lhs = position == 0 && !matches!(node.op, Op::Attention(_));
            let lhs_site = || if !self.is_gpu && self.is_separable(*anchor) { Site::Loops } else { Site::Sum };
            let is_table = node.op == Op::Grouped && position > 0;
            let site = if is_lhs || is_table { lhs_site() } else { Site::Tile };
            self.read_whole(operand, step, site);
        }
        let operands = members.iter().flat_map(|&member| &self.graph[member].operands).unique();
        for &operand in operands.filter(|&operand| operand != anchor && !members.contains(operand)) {
            self.read_whole(operand, step, Site::Tile);
        }
    }

    /// Whether this is a pointwise convolution of a depthwise one that is too large for the cache. The kernel can then
    /// compute its operand a block of rows at a time, as long as there are blocks enough for each thread to have its own.
    /// A GPU would compute it again for each tile of columns.
    fn is_separable(&self, anchor: Value) -> bool {
        let (graph, mut x) = (self.graph, self.graph[anchor].operands[0]);
        let Op::Conv { groups: 1, axes } = &graph[anchor].op else { return false };
        let is_pointwise = axes.iter().all(|axis| axis.size == 1 && axis.stride == 1 && axis.before == 0);
        let image = self.estimator.product(&graph.shape(x)[2..]);
        let is_large = image >= MANY_ROWS && image * self.estimator.product(&graph.shape(x)[1..2]) >= LARGE_IMAGE;
        let keeps_shape = graph.shape(x)[2..] == graph.shape(anchor)[2..];
        for _ in 0..MOST_DEPTH {
            let is_whole = |operand: &&Value| graph.rank(**operand) > 0 && !graph[**operand].op.is_view();
            match (&graph[x].op, graph[x].operands.iter().find(is_whole)) {
                (Op::Map(_), Some(&operand)) => x = operand,
                _ => break,
            }
        }
        is_pointwise && keeps_shape && is_large && matches!(graph[x].op, Op::Conv { .. }) && is_expression(graph, x)
    }

    /// Passes a use of an expression on to its operands.
    pub fn inline(&mut self, value: Value, used: &Use) {
        let node = &self.graph[value];
        *self.sizes.entry(used.step).or_default() += usize::from(!node.op.is_view() && !node.operands.is_empty());
        let found =
            reads(self.graph, self.orders, value, &used.at, &mut |size| Self::fresh(&mut self.next_index, size));
        let nest = match found.loops.is_empty() {
            true => used.nest.clone(),
            false => Rc::new([Self::needed_loops(used), &found.loops].concat()),
        };
        let passed = |at: Position| Use { at, nest: nest.clone(), depth: used.depth + 1, ..*used };
        for read in found.reads {
            self.uses[read.operand.index()].push(passed(read.at));
        }
        if let Op::Gather { coordinates } = &node.op {
            // A looked-up position may change with any index, and no loop can be told to follow it.
            let (data, anywhere) = (node.operands[0], used.at.index.iter().sum::<Dim>());
            let index = data_index(coordinates, &used.at.index, |axis| anywhere.modulo(&self.graph.shape(data)[axis]));
            self.uses[data.index()].push(Use { site: Site::Tile, ..passed(used.at.moved(index)) });
        }
    }
}
