//! The handle on a tensor, and what can be asked of it.

use onrush_ir::dim::known_sizes;
use onrush_ir::{DType, Dim, Node, Op, Scalar, Type, Value, Weight};

use super::evaluate::{Element, Spelling, is_short};
use super::ratio::EXACT;
use super::scope::Facts;
use super::{Builder, ScopeId, all, at_most};
use crate::error::Result;
use crate::limits::{MAX_ELEMENTS, MAX_LIST, MAX_RANK};

/// A value of the graph that is being built. One from around a region can be used inside it.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub(super) builder: &'a Builder,
    pub(super) scope: ScopeId,
    pub(super) value: Value,
}

impl<'a> Tensor<'a> {
    pub fn builder(self) -> &'a Builder {
        self.builder
    }

    /// The same tensor for as long as another borrow of its builder lasts.
    pub fn rebind(self, builder: &Builder) -> Tensor<'_> {
        Tensor { builder, scope: self.scope, value: self.value }
    }

    pub(super) fn inspect<T>(self, look: impl FnOnce(&Node, &Facts) -> T) -> T {
        let scope = &self.builder.scopes.borrow()[self.scope.index()];
        look(&scope.graph[self.value], &scope.facts[self.value.index()])
    }

    pub fn ty(self) -> Type {
        self.inspect(|node, _| node.ty.clone())
    }

    pub fn dtype(self) -> DType {
        self.inspect(|node, _| node.ty.dtype)
    }

    pub fn shape(self) -> Vec<Dim> {
        self.ty().shape
    }

    pub fn rank(self) -> usize {
        self.inspect(|node, _| node.ty.shape.len())
    }

    /// The shape of a tensor that must have rank `N`, as in `let [rows, columns] = x.sizes()?`.
    pub fn sizes<const N: usize>(self) -> Result<[Dim; N]> {
        self.shape().try_into().map_err(|shape| invalid!("an input has shape {shape:?}, but must have rank {N}"))
    }

    /// The size of one axis.
    pub fn size(self, axis: usize) -> Dim {
        if self.has_axes(&[axis]) { self.inspect(|node, _| node.ty.shape[axis].clone()) } else { Dim::ONE }
    }

    /// The number of elements.
    pub fn count(self) -> Dim {
        self.inspect(|node, _| node.ty.elements())
    }

    /// An axis as ONNX writes it, where -1 is the last.
    pub fn axis(self, axis: i64) -> Result<usize> {
        super::views::resolve_axis(axis, self.rank())
    }

    /// Axes as ONNX writes them, none twice.
    pub fn axes(self, axes: &[i64]) -> Result<Vec<usize>> {
        super::views::resolve_axes(axes, self.rank())
    }

    /// Whether the axes exist. If not, that is an error.
    pub(super) fn has_axes(self, axes: &[usize]) -> bool {
        let missing = axes.iter().find(|&&axis| axis >= self.rank());
        missing.inspect(|_| self.builder.fail(invalid!("an input of shape {:?} has too few axes", self.shape())));
        missing.is_none()
    }

    /// The weight that this is, if it is a constant.
    pub fn weight(self) -> Option<Weight> {
        match self.settled().inspect(|node, _| node.op.clone()) {
            Op::Constant(weight) => Some(weight),
            _ => None,
        }
    }

    /// The elements, if they are few and known while compiling.
    pub fn constants(self) -> Option<Vec<Scalar>> {
        self.inspect(|node, facts| match (&facts.elements, &node.op) {
            (Some(elements), _) => elements.iter().map(Element::constant).collect(),
            (None, Op::Constant(weight)) if weight.len() <= MAX_LIST => Some(weight.to_tensor().iter().collect()),
            _ => (node.ty.elements() == 0).then(Vec::new),
        })
    }

    /// The value of all the elements, if that is one number and known while compiling.
    pub fn uniform(self) -> Option<f64> {
        let splat = self.builder.scopes.borrow()[self.scope.index()].graph.as_splat(self.value);
        let element = splat.or_else(|| itertools::Itertools::all_equal_value(&mut self.constants()?.into_iter()).ok());
        element.filter(|element| !element.dtype().is_storage_only()).map(Scalar::to_f64)
    }

    /// The elements of an integer tensor, if they follow from sizes and constants.
    pub fn known_dims(self) -> Option<Vec<Dim>> {
        let symbolic: Option<Vec<Dim>> =
            self.inspect(|_, facts| facts.elements.as_ref()?.iter().map(Element::dim).collect());
        symbolic.or_else(|| self.constants()?.into_iter().map(|scalar| Element::Constant(scalar).dim()).collect())
    }

    /// The elements of a short integer tensor. Those that depend on data are read at run time, and have no bounds.
    pub fn to_dims(self) -> Result<Vec<Dim>> {
        let dtype = self.dtype();
        ensure!(dtype.is_integer() || dtype == DType::Bool, "an input is {dtype}, but must hold integers");
        if let Some(dims) = self.known_dims() {
            return Ok(dims);
        }
        let count = known_sizes(&[self.count()]).map(|count| count[0]).filter(|&count| count <= 2 * MAX_RANK);
        let count = count.ok_or_else(|| {
            let shape = self.shape();
            unsupported!("an input of shape {shape:?} sets sizes, so its length must be short and known when compiling")
        })?;
        let (min, max) = if dtype == DType::Bool { (0, 1) } else { (i64::MIN, i64::MAX) };
        let list = if dtype == DType::Bool { self } else { self.cast(DType::I64) }.flatten();
        Ok((0..count as i64).map(|at| list.narrow(0, at, 1).measure_within(min, max)).collect())
    }

    /// As [`Tensor::to_dims`], for a tensor of one element.
    pub fn to_dim(self) -> Result<Dim> {
        Ok(self.only().to_dims()?.remove(0))
    }

    /// The only element of an `I64` tensor that counts something, and so is at most `limit` and not negative.
    pub fn to_count(self, limit: &Dim) -> Dim {
        self.only().measure_within(0, limit.range().max.clamp(0, MAX_ELEMENTS.into()) as i64)
    }

    pub(super) fn measure_within(self, min: i64, max: i64) -> Dim {
        if let Some([dim]) = self.known_dims().as_deref() {
            return dim.clone();
        }
        if min == max { Dim::new(min) } else { self.measure(min, max) }
    }

    pub(super) fn measure(self, min: i64, max: i64) -> Dim {
        let (builder, scope) = (self.builder, self.builder.current.get());
        let key = (builder.capture(self, scope), min, max);
        if let Some(known) = builder.scopes.borrow()[scope.index()].measured.get(&key) {
            return known.clone();
        }
        let variable = builder.variable().within(min, max);
        let dim = builder.edit(scope, |graph| graph.measure(variable, key.0));
        builder.scopes.borrow_mut()[scope.index()].measured.insert(key, dim.clone());
        dim
    }

    /// The same tensor with a variable for each size whose formula has grown long.
    pub fn abbreviated(self) -> Tensor<'a> {
        if self.inspect(|node, _| node.ty.shape.iter().all(is_short)) {
            return self;
        }
        let short = |size: Dim| if is_short(&size) { size } else { self.builder.variable_for(&size, "a size") };
        self.retyped(&self.shape().into_iter().map(short).collect::<Vec<_>>())
    }

    /// As `I64`, if this is a float tensor of sizes that this variant takes to be small enough for exact arithmetic.
    pub(super) fn truncated_sizes(self) -> Option<Tensor<'a>> {
        let elements = self.inspect(|_, facts| facts.elements.clone())?;
        let dims = elements.iter().any(|element| matches!(element, Element::Ratio(_))).then(|| {
            elements.iter().map(|element| match element {
                Element::Constant(scalar) => Element::Constant(scalar.cast(DType::I64)).dim(),
                Element::Ratio(ratio) => {
                    ratio.peaks.iter().all(|peak| self.builder.assume(at_most(peak, EXACT))).then(|| ratio.truncated())
                }
                Element::Dim(_) | Element::Unknown => None,
            })
        });
        Some(self.builder.dims(&dims?.collect::<Option<Vec<_>>>()?).reshape(&self.shape()))
    }

    /// The same tensor without the nodes that led to it, if its elements are known.
    pub fn settled(self) -> Tensor<'a> {
        let spelling = self.inspect(|node, facts| match node.op {
            Op::Constant(_) => None,
            _ => Spelling::of(facts.elements.as_ref()?, &node.ty),
        });
        let Some(spelling) = spelling else { return self };
        // Dims do not wrap as narrow integers do.
        if let Spelling::Dims(dims, Type { dtype: DType::I32, .. }) = &spelling {
            for dim in dims {
                let fits = all([at_most(i64::from(i32::MIN), dim), at_most(dim, i64::from(i32::MAX))]);
                require!(self.builder, fits, "the size {} does not fit in an int32", dim);
            }
        }
        self.builder.add(&[], |graph, _| spelling.add_to(graph))
    }
}
