//! The language that operators are written in.
//!
//! A [`Tensor`] is a handle that is free to copy, with numpy's operators and broadcasting:
//!
//! ```text
//! let exp = (x - x.max_over(&[axis])).exp();
//! exp / exp.sum(&[axis])
//! ```
//!
//! Every method checks ranks, types and sizes. What cannot be settled while compiling is checked at run time. What is
//! certainly wrong is remembered as the error of the node being imported, and the method returns a stand-in of a
//! plausible type, so that a formula needs no `?`.

#[macro_use]
mod require;
mod arithmetic;
mod bounds;
mod control;
mod evaluate;
mod index;
mod knowledge;
mod products;
mod ratio;
mod scope;
mod tensor;
mod views;

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::sync::Arc;

pub use arithmetic::Operand;
pub use control::Round;
pub use index::Index;
pub use knowledge::Knowledge;
use onrush_ir::{DType, Dim, Graph, Op, Scalar, Symbol, Type, Value, Weight};
pub use require::{all, any, at_most, below, equal, fill_in, negated};
use scope::Scope;
pub use scope::ScopeId;
pub use tensor::Tensor;
pub use views::{covers, resolve_axes, resolve_axis};

use crate::error::{Error, Result};
use crate::limits::{MAX_BUILT_NODES, MAX_ELEMENTS, MAX_RANK, MAX_TERMS};

/// Builds one variant of a model.
pub struct Builder {
    /// The main graph, then every region that was ever opened.
    scopes: RefCell<Vec<Scope>>,
    current: Cell<ScopeId>,
    knowledge: RefCell<Knowledge>,
    place: RefCell<Place>,
    error: RefCell<Option<Error>>,
    /// The name of each input of the main graph.
    inputs: RefCell<Vec<String>>,
    /// The graph in which each variable is set.
    variables: RefCell<Vec<ScopeId>>,
    built: Cell<usize>,
}

/// The ONNX node that is being imported.
#[derive(Clone, Default)]
pub struct Place {
    /// What reports call it.
    pub origin: Arc<str>,
    /// What errors call it.
    pub description: Arc<str>,
}

impl Builder {
    pub fn new(knowledge: Knowledge) -> Builder {
        Builder {
            scopes: RefCell::new(vec![Scope::default()]),
            current: Cell::new(ScopeId::MAIN),
            knowledge: RefCell::new(knowledge),
            place: RefCell::default(),
            error: RefCell::default(),
            inputs: RefCell::default(),
            variables: RefCell::default(),
            built: Cell::new(0),
        }
    }

    /// What has been learned about the sizes of the inputs.
    pub fn into_knowledge(self) -> Knowledge {
        self.knowledge.into_inner()
    }

    /// Attributes what is built from now on to a node, and returns the place that this replaces.
    pub fn move_to(&self, place: Place) -> Place {
        self.place.replace(place)
    }

    /// Remembers an error, unless there is one already.
    pub fn fail(&self, error: Error) {
        self.error.borrow_mut().get_or_insert(error);
    }

    /// Returns and forgets the remembered error.
    pub fn check(&self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    /// Remembers that the model is invalid, and returns a stand-in for the tensor that could not be built.
    fn refuse(&self, dtype: DType, shape: &[Dim], problem: impl Display) -> Tensor<'_> {
        self.fail(invalid!("{problem}"));
        self.stand_in(dtype, shape)
    }

    fn stand_in(&self, dtype: DType, shape: &[Dim]) -> Tensor<'_> {
        self.add_unchecked(|graph| graph.add(Op::Input(u32::MAX), &[], Type::new(dtype, shape)))
    }

    /// Adds nodes to the current graph. `build` gets the operands as that graph's values.
    fn add(&self, operands: &[Tensor], build: impl FnOnce(&mut Graph, &[Value]) -> Value) -> Tensor<'_> {
        let values: Vec<Value> = operands.iter().map(|&operand| self.capture(operand, self.current.get())).collect();
        let result = self.add_unchecked(|graph| build(graph, &values));
        let shape = result.shape();
        let Err(error) = check_limits(&shape) else { return result };
        self.fail(error);
        self.stand_in(result.dtype(), &vec![Dim::ONE; shape.len()])
    }

    fn add_unchecked(&self, build: impl FnOnce(&mut Graph) -> Value) -> Tensor<'_> {
        let value = self.edit(self.current.get(), build);
        Tensor { builder: self, scope: self.current.get(), value }
    }

    fn edit<T>(&self, scope: ScopeId, edit: impl FnOnce(&mut Graph) -> T) -> T {
        let scope = &mut self.scopes.borrow_mut()[scope.index()];
        scope.graph.origin = self.place.borrow().origin.clone();
        let before = scope.graph.len();
        let result = edit(&mut scope.graph);
        self.built.set(self.built.get() + (scope.graph.len() - before).max(1));
        if self.built.get() > MAX_BUILT_NODES {
            self.fail(unsupported!("the model expands to more than the limit of {MAX_BUILT_NODES} operations"));
        }
        // After an error nodes may be malformed, and must not be evaluated.
        if self.error.borrow().is_some() {
            scope.skip_ahead()
        } else {
            scope.catch_up()
        }
        result
    }

    /// The next input of the main graph.
    pub fn input(&self, name: &str, ty: Type) -> Tensor<'_> {
        let index = self.inputs.borrow().len();
        self.inputs.borrow_mut().push(name.to_owned());
        self.add(&[], |graph, _| graph.input(index, ty))
    }

    pub fn constant(&self, weight: impl Into<Weight>) -> Tensor<'_> {
        self.add(&[], |graph, _| graph.constant(weight))
    }

    /// A constant of these elements, each cast to `dtype`.
    pub fn table(&self, dtype: DType, shape: &[usize], elements: impl IntoIterator<Item = Scalar>) -> Tensor<'_> {
        self.constant(Weight::new("", onrush_ir::Tensor::collect(dtype, shape, elements)))
    }

    /// A constant of rank 1.
    pub fn floats(&self, dtype: DType, elements: &[f64]) -> Tensor<'_> {
        self.table(dtype, &[elements.len()], elements.iter().map(|&element| Scalar::float(dtype, element)))
    }

    /// A constant of rank 1 and type `I64`.
    pub fn ints(&self, elements: &[i64]) -> Tensor<'_> {
        self.table(DType::I64, &[elements.len()], elements.iter().map(|&element| Scalar::int(DType::I64, element)))
    }

    /// A number or a dim, as a tensor of rank 0.
    pub fn scalar<'a>(&'a self, dtype: DType, value: impl Operand<'a>) -> Tensor<'a> {
        value.into_tensor(self, dtype)
    }

    /// A tensor whose elements are all the same.
    pub fn full<'a>(&'a self, dtype: DType, shape: &[Dim], value: impl Operand<'a>) -> Tensor<'a> {
        self.scalar(dtype, value).broadcast_to(shape)
    }

    pub fn zeros(&self, dtype: DType, shape: &[Dim]) -> Tensor<'_> {
        self.full(dtype, shape, Scalar::zero(dtype))
    }

    /// A dim as an `I64` of rank 0.
    pub fn dim(&self, dim: impl Into<Dim>) -> Tensor<'_> {
        self.add(&[], |graph, _| graph.dim_value(&dim.into()))
    }

    /// Dims as an `I64` of rank 1.
    pub fn dims(&self, dims: &[Dim]) -> Tensor<'_> {
        self.add(&[], |graph, _| evaluate::dims_value(graph, dims))
    }

    /// `0, 1, ..., count - 1`, as `I64`.
    pub fn range(&self, count: impl Into<Dim>) -> Tensor<'_> {
        self.iota(&[count.into()], 0)
    }

    /// An `I64` tensor whose elements are their own positions along `axis`.
    pub fn iota(&self, shape: &[Dim], axis: usize) -> Tensor<'_> {
        if axis >= shape.len() {
            return self.refuse(DType::I64, shape, format_args!("a tensor of shape {shape:?} has no axis {axis}"));
        }
        self.add(&[], |graph, _| graph.iota(shape, axis))
    }

    /// Refuses a shape that is over a limit. Call it before multiplying sizes that come from the model.
    pub fn check_shape(&self, shape: &[Dim]) -> Result<()> {
        self.check().and_then(|()| check_limits(shape))
    }

    /// A variable for a node of the current graph to set.
    fn variable(&self) -> Symbol {
        let mut owners = self.variables.borrow_mut();
        owners.push(self.current.get());
        Symbol::variable(owners.len() as u32 - 1)
    }
}

fn check_limits(shape: &[Dim]) -> Result<()> {
    if shape.len() > MAX_RANK {
        return Err(unsupported!("a tensor has rank {}, and the limit is {MAX_RANK}", shape.len()));
    }
    ensure!(shape.iter().all(|size| size.range().max >= 0), "a tensor would have the negative shape {shape:?}");
    let least = shape.iter().fold(1, |count: i128, size| count.saturating_mul(size.range().min.max(1)));
    if least > MAX_ELEMENTS.into() {
        return Err(unsupported!("a tensor of shape {shape:?} exceeds the limit of {MAX_ELEMENTS} elements"));
    }
    let terms = |size: &Dim| (size.terms().len() + usize::from(size.constant_term() != 0)).max(1);
    let degree = |size: &Dim| size.terms().first().map_or(0, |term| term.factors.len());
    if shape.iter().map(terms).fold(1, usize::saturating_mul) > MAX_TERMS
        || shape.iter().map(degree).sum::<usize>() > 2 * MAX_RANK
    {
        return Err(unsupported!("a tensor's size is too complex a formula; pin some dynamic dimensions with --dim"));
    }
    Ok(())
}
