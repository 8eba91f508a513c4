//! Emits a kernel's expressions, for one element or for a vector of them. Schedules supply the loops.
//!
//! A [`Scope`] gives each loop index a value. At most one index that an expression depends on runs across the lanes of
//! a vector. What does not depend on that index is computed as a scalar, in the outermost loop that can hold it.

mod access;
mod aligned;
mod index;
mod interior;
mod order;
mod reduce;
mod runs;
pub mod softmax;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

pub use access::scattered_loads;
pub use aligned::{alignment, offsets};
use onrush_ir::kernel::{Expr, ExprId, Exprs, Kernel, iterations};
use onrush_ir::{DType, Dim, Symbol};
pub use order::ordinal;
pub use reduce::is_better_scalar;
pub use runs::{Run, Runs};

use crate::mlir::{Builder, Value};

/// What all the scopes of one kernel share.
pub struct Frame<'b> {
    pub b: &'b Builder,
    pub kernel: &'b Kernel,
    /// The lanes of a vector in a reduction that is free to choose.
    lanes: usize,
    parameters: Parameters<'b>,
    /// Each expression by the values of the indices that it depends on.
    emitted: RefCell<HashMap<Occurrence, Value<'b>>>,
}

/// How a kernel gets its buffers and its integer arguments.
pub enum Parameters<'b> {
    /// Pointers to two tables.
    Tables {
        buffers: Value<'b>,
        arguments: Value<'b>,
    },
    Listed {
        buffers: Vec<Value<'b>>,
        arguments: Vec<Value<'b>>,
    },
}

/// An expression, whether all its guards are checked, and the identities of the runs of its indices.
type Occurrence = (ExprId, bool, Vec<[usize; 3]>);

impl<'b> Frame<'b> {
    pub fn new(kernel: &'b Kernel, lanes: usize, parameters: Parameters<'b>) -> Self {
        let b = match &parameters {
            Parameters::Tables { buffers, .. } => buffers.builder(),
            Parameters::Listed { buffers, .. } => buffers[0].builder(),
        };
        Frame { b, kernel, lanes, parameters, emitted: RefCell::default() }
    }

    pub fn scope(&self) -> Scope<'_, 'b> {
        Scope { frame: self, bindings: vec![], assumed: Rc::default() }
    }
}

#[derive(Clone)]
pub struct Scope<'f, 'b> {
    frame: &'f Frame<'b>,
    /// By the id of the index. For [`Exprs::RESULT`], `first` is the whole value.
    bindings: Vec<(u32, Run<'b>)>,
    /// Guards that are known to hold here.
    assumed: Rc<Vec<Dim>>,
}

impl<'f, 'b> Scope<'f, 'b> {
    pub fn builder(&self) -> &'b Builder {
        self.frame.b
    }

    pub fn kernel(&self) -> &'b Kernel {
        self.frame.kernel
    }

    /// The start of one of the buffers that the kernel reads, or after those, of the one that it writes.
    pub fn buffer(&self, position: usize) -> Value<'b> {
        let dtype = self.kernel().reads.get(position).copied().unwrap_or(self.kernel().written());
        match &self.frame.parameters {
            Parameters::Tables { buffers, .. } => buffers.to(DType::I64).plus(position).read_pointer(dtype),
            Parameters::Listed { buffers, .. } => buffers[position].to(dtype),
        }
    }

    fn argument(&self, position: usize) -> Value<'b> {
        match &self.frame.parameters {
            Parameters::Tables { arguments, .. } => arguments.to(DType::I64).plus(position).read(1),
            Parameters::Listed { arguments, .. } => arguments[position],
        }
    }

    /// Gives an index a value, which must be within its extent from here on.
    pub fn with(&self, index: &Symbol, value: Value<'b>) -> Self {
        self.across(index, Run::single(value))
    }

    pub fn with_all(&self, indices: &[Symbol], values: &[Value<'b>]) -> Self {
        indices.iter().zip(values).fold(self.clone(), |scope, (index, &value)| scope.with(index, value))
    }

    /// Gives a nest of indices the values that they have in one of its iterations.
    pub fn in_iteration(&self, nest: &[Symbol], iteration: Value<'b>) -> Self {
        let is_narrow = self.counter(&iterations(nest)) == DType::I32;
        let iteration = if is_narrow { iteration.cast(DType::I32) } else { iteration };
        self.with_all(nest, &iteration.delinearize(&self.extents(nest)))
    }

    /// The scopes of some iterations in a row. Only the first takes divisions; the others count on from it.
    pub fn in_iterations(&self, nest: &[Symbol], first: Value<'b>, count: usize) -> Vec<Self> {
        let extents = self.extents(nest);
        let next = |position: &Vec<Value<'b>>| {
            let (mut next, mut carry) = (position.clone(), self.builder().int(1));
            for axis in (0..nest.len()).rev() {
                let (counted, wraps) = (position[axis] + carry, (position[axis] + carry).equals(extents[axis]));
                (next[axis], carry) =
                    (if axis == 0 { counted } else { (!wraps).select(counted, 0) }, wraps.cast(DType::I64));
            }
            Some(next)
        };
        let first = first.delinearize(&extents).into_iter().map(|at| at.cast(DType::I64)).collect();
        let positions = std::iter::successors(Some(first), next);
        positions.take(count).map(|position| self.with_all(nest, &position)).collect()
    }

    /// Lets an index run across the lanes. The first lane must be active.
    pub fn across(&self, index: &Symbol, run: Run<'b>) -> Self {
        let is_always_valid =
            run.first.known().is_some_and(|first| i128::from(first) + run.lanes as i128 <= index.extent().range().min);
        let first = run.first.cast(DType::I64);
        self.bound(
            index.id(),
            Run { first: if is_always_valid && !run.is_aligned { first } else { first.pinned() }, ..run },
        )
    }

    /// Gives [`Expr::Result`] its value.
    pub fn with_result(&self, result: Value<'b>) -> Self {
        self.bound(Exprs::RESULT, Run::single(result))
    }

    fn bound(&self, id: u32, run: Run<'b>) -> Self {
        let others = self.bindings.iter().copied().filter(|(other, _)| *other != id);
        Scope { frame: self.frame, bindings: others.chain([(id, run)]).collect(), assumed: self.assumed.clone() }
    }

    fn binding(&self, id: u32) -> Run<'b> {
        self.bindings.iter().find(|(other, _)| *other == id).unwrap_or_else(|| panic!("i{id} has no value")).1
    }

    /// Among some indices, the one that runs across lanes.
    fn run_among(&self, ids: &[u32]) -> Option<(u32, Run<'b>)> {
        ids.iter().map(|&id| (id, self.binding(id))).find(|(_, run)| run.lanes > 1)
    }

    pub fn extent(&self, index: &Symbol) -> Value<'b> {
        self.index(index.extent())
    }

    pub fn extents(&self, nest: &[Symbol]) -> Vec<Value<'b>> {
        nest.iter().map(|index| self.extent(index)).collect()
    }

    /// Runs the body for each iteration of a nest, in order, threading a state through it.
    pub fn fold_nest(
        &self,
        nest: &[Symbol],
        state: &[Value<'b>],
        body: &dyn Fn(&Self, &[Value<'b>]) -> Vec<Value<'b>>,
    ) -> Vec<Value<'b>> {
        let Some((index, inner)) = nest.split_first() else { return body(self, state) };
        let (b, end) = (self.builder(), self.count(index.extent()));
        b.fold(b.zero(end.dtype(), 1)..end, 1, state, |value, state| {
            self.with(index, value).fold_nest(inner, state, body)
        })
    }

    /// Makes a value that the schedule has worked out stand for an expression, at the indices in hand.
    pub fn define(&self, id: ExprId, value: Value<'b>) {
        self.frame.emitted.borrow_mut().insert(self.occurrence(id), value);
    }

    fn occurrence(&self, id: ExprId) -> Occurrence {
        let runs = self.kernel().exprs.free_indices(id).iter().map(|&index| self.binding(index).identity());
        (id, self.assumed.is_empty(), runs.collect())
    }

    /// A vector if the expression depends on the index that runs across lanes, and a scalar otherwise.
    pub fn value(&self, id: ExprId) -> Value<'b> {
        let (b, exprs) = (self.builder(), &self.kernel().exprs);
        let key = self.occurrence(id);
        if let Some(&value) = self.frame.emitted.borrow().get(&key).filter(|value| value.is_visible()) {
            return value;
        }
        let value = match &exprs[id] {
            Expr::Constant(element) => b.constant(*element),
            Expr::Index(dim) => self.index(dim),
            Expr::Inside(guards) => self.inside(guards),
            Expr::Load(load) => self.load(id, load),
            Expr::Apply(op, operands) => b.apply(*op, &operands.iter().map(|&id| self.value(id)).collect::<Vec<_>>()),
            Expr::Reduce { reducer, over, body } => {
                let runs = exprs.free_indices(id).iter().map(|&index| self.binding(index));
                let needs: Vec<Value> = runs.flat_map(|run| [run.first].into_iter().chain(run.active)).collect();
                b.hoisted(&needs, || self.reduce(id, *reducer, over, *body))
            }
            Expr::Result => self.binding(Exprs::RESULT).first,
        };
        self.frame.emitted.borrow_mut().insert(key, value);
        value
    }
}
