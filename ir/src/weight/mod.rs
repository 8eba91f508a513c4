//! Constants as lazy expressions over the bytes of the mapped model.
//!
//! Building a [`Weight`] reads nothing. Its elements are computed in slices when somebody asks for them, usually as the
//! artifact is written, so a model may be larger than memory.

mod access;
mod encoding;
mod read;
mod sparsity;
#[cfg(test)]
mod tests;

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use access::Access;
pub use encoding::{Encoding, Quantized};
pub use sparsity::{Pattern, Sparsity};

use crate::fingerprint::fingerprint;
use crate::tensor::{element_count, row_major_strides};
use crate::{DType, Scalar, ScalarOp, Tensor};

/// Data up to this many bytes is identified by its contents, and larger data by its address.
const SMALL_BYTES: usize = 1 << 14;

/// A named constant tensor. Cloning and comparing take constant time. Equal weights have equal elements, whatever their
/// names; unequal ones may too. Hashes differ from one process to the next, so never let them decide an order.
#[derive(Clone)]
pub struct Weight(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    name: Arc<str>,
    dtype: DType,
    shape: Vec<usize>,
    source: Source,
    /// Identifies the sequence of elements, whatever the shape.
    contents: u128,
    complexity: usize,
    encoding: Option<Encoding>,
    sparsity: Option<Sparsity>,
}

/// Gives the elements in row-major order, whatever the shape.
#[derive(Clone)]
enum Source {
    Data(Tensor),
    /// The element at `index` of `shape` is the element of `of` at the row-major offset `start + index . strides`.
    View {
        of: Weight,
        shape: Vec<usize>,
        start: usize,
        strides: Vec<isize>,
    },
    /// Joins the parts along the middle axis of `shape`, on which each has its end.
    Concat {
        parts: Vec<Weight>,
        ends: Vec<usize>,
        shape: [usize; 3],
    },
    /// Runs of the middle one of the three axes of `of`, joined. Each has its end in the result.
    Pick {
        of: Weight,
        runs: Arc<[Range<usize>]>,
        ends: Vec<usize>,
    },
    Map {
        op: ScalarOp,
        operands: Vec<Weight>,
    },
    /// See [`Weight::combine`].
    Combine {
        of: Weight,
        matrix: Tensor,
    },
    /// See [`Weight::computed`].
    Computed {
        operands: Vec<Weight>,
        recipe: u128,
        make: Arc<Make>,
    },
}

type Make = dyn Fn(&[Weight]) -> Vec<u8> + Send + Sync;

impl Source {
    fn operands(&self) -> &[Weight] {
        match self {
            Source::Data(_) => &[],
            Source::View { of, .. } | Source::Pick { of, .. } | Source::Combine { of, .. } => std::slice::from_ref(of),
            Source::Concat { parts: operands, .. }
            | Source::Map { operands, .. }
            | Source::Computed { operands, .. } => operands,
        }
    }
}

impl Weight {
    pub fn new(name: &str, data: Tensor) -> Weight {
        Weight::of(name.into(), data.dtype(), data.shape().to_vec(), Source::Data(data))
    }

    fn of(name: Arc<str>, dtype: DType, shape: Vec<usize>, source: Source) -> Weight {
        let step = match &source {
            Source::Data(data) if data.bytes().len() <= SMALL_BYTES => fingerprint(&(0, data.bytes())),
            Source::Data(data) => fingerprint(&(1, data.bytes().as_ptr(), data.bytes().len())),
            Source::View { shape, start, strides, .. } => fingerprint(&(2, shape, start, strides)),
            Source::Concat { ends, shape, .. } => fingerprint(&(3, ends, shape)),
            Source::Map { op, .. } => fingerprint(&(4, op)),
            Source::Combine { matrix, .. } => fingerprint(&(5, matrix)),
            Source::Pick { of, runs, .. } => fingerprint(&(7, of.shape(), runs)),
            Source::Computed { recipe, .. } => fingerprint(&(6, recipe)),
        };
        let operands: Vec<u128> = source.operands().iter().map(|operand| operand.0.contents).collect();
        let complexity = source.operands().iter().map(Weight::complexity).fold(1, usize::saturating_add);
        let contents = fingerprint(&(dtype, step, operands));
        Weight(Arc::new(Inner { name, dtype, shape, source, contents, complexity, encoding: None, sparsity: None }))
    }

    fn derive(&self, dtype: DType, shape: &[usize], source: Source) -> Weight {
        Weight::of(self.0.name.clone(), dtype, shape.to_vec(), source)
    }

    /// The name of the model's tensor that this is, or is mostly made from.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    pub fn len(&self) -> usize {
        element_count(self.shape())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of the expression as a tree, which bounds the work of reading one element. Stored data counts 1.
    pub fn complexity(&self) -> usize {
        self.0.complexity
    }

    /// Whether this is stored data that compares equal to any other with the same elements and shape.
    pub fn is_known_by_contents(&self) -> bool {
        matches!(&self.0.source, Source::Data(data) if data.bytes().len() <= SMALL_BYTES)
    }

    pub fn reshape(&self, shape: &[usize]) -> Weight {
        assert_eq!(element_count(shape), self.len(), "reshaping {:?} to {shape:?}", self.shape());
        Weight(Arc::new(Inner { shape: shape.to_vec(), encoding: None, sparsity: None, ..Inner::clone(&self.0) }))
    }

    /// The weight whose element at `index` is this one's at the row-major offset `start + index . strides`.
    pub fn view(&self, shape: &[usize], start: usize, strides: &[isize]) -> Weight {
        if shape.contains(&0) {
            return Weight::new(self.name(), Tensor::new(self.dtype(), shape, vec![]));
        }
        let access = Access::strided(start, shape.iter().copied().zip(strides.iter().copied()));
        if access.len() == self.len() && access.axes.iter().all(|axis| axis.from == axis.to) {
            return self.reshape(shape);
        }
        let axes = |access: &Access| access.axes.iter().map(|axis| (axis.size, axis.from)).unzip();
        if let Source::View { of, shape: inner, start, strides } = &self.0.source
            && let Some(whole) = access.pieces(inner, |_| None).next()
            && whole.len() == access.len()
            && whole.axes.iter().all(|axis| axis.to > 0)
        {
            let composed = whole.project(inner, *start as isize, strides);
            let (sizes, strides): (Vec<usize>, Vec<isize>) = axes(&composed);
            return of.view(&sizes, composed.from, &strides).reshape(shape);
        }
        let (sizes, strides) = axes(&access);
        self.derive(self.dtype(), shape, Source::View { of: self.clone(), shape: sizes, start, strides })
    }

    /// The row-major strides, in elements, for use with [`Weight::view`].
    pub fn strides(&self) -> Vec<isize> {
        row_major_strides(self.shape())
    }

    /// Axis `i` of the result is axis `order[i]` of this.
    pub fn transpose(&self, order: &[usize]) -> Weight {
        let strides = self.strides();
        let (shape, strides): (Vec<_>, Vec<_>) = order.iter().map(|&axis| (self.shape()[axis], strides[axis])).unzip();
        self.view(&shape, 0, &strides)
    }

    /// A range of one axis.
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Weight {
        let (mut shape, strides) = (self.shape().to_vec(), self.strides());
        shape[axis] = range.len();
        self.view(&shape, range.start * strides[axis] as usize, &strides)
    }

    /// The transpose of a matrix. `a.transposed() == b` if and only if `b.transposed() == a`.
    pub fn transposed(&self) -> Weight {
        self.transpose(&[1, 0])
    }

    /// Adds leading axes as numpy does, then repeats the axes of size 1.
    pub fn broadcast(&self, shape: &[usize]) -> Weight {
        let mut strides = vec![0; shape.len() - self.shape().len()];
        strides
            .extend(self.shape().iter().zip(self.strides()).map(|(&size, stride)| if size == 1 { 0 } else { stride }));
        self.view(shape, 0, &strides)
    }

    /// Parts of one type and rank, which differ in size along `axis` alone.
    pub fn concat(parts: &[Weight], axis: usize) -> Weight {
        let (first, mut shape) = (&parts[0], parts[0].shape().to_vec());
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        let parts: Vec<Weight> = parts.iter().filter(|part| part.shape()[axis] != 0).cloned().collect();
        if let [only] = &parts[..] {
            return only.clone();
        }
        let ends = running_sums(parts.iter().map(|part| part.shape()[axis]));
        let joined = [element_count(&shape[..axis]), shape[axis], element_count(&shape[axis + 1..])];
        first.derive(first.dtype(), &shape, Source::Concat { ends, parts, shape: joined })
    }

    /// Some positions of an axis, of which there must be one at least.
    pub fn pick(&self, axis: usize, positions: &[usize]) -> Weight {
        let runs = positions.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len());
        let mut shape = self.shape().to_vec();
        let whole = self.reshape(&[element_count(&shape[..axis]), shape[axis], element_count(&shape[axis + 1..])]);
        shape[axis] = positions.len();
        whole.pick_runs(runs.collect()).reshape(&shape)
    }

    fn pick_runs(&self, runs: Arc<[Range<usize>]>) -> Weight {
        let ends = running_sums(runs.iter().map(Range::len));
        let shape = [self.shape()[0], ends[ends.len() - 1], self.shape()[2]];
        self.derive(self.dtype(), &shape, Source::Pick { of: self.clone(), runs, ends })
    }

    /// An operation on operands of one shape.
    pub fn map(op: ScalarOp, operands: &[Weight]) -> Weight {
        let dtype = op.result(operands[operands.len() - 1].dtype());
        let named = operands.iter().find(|operand| !operand.name().is_empty()).unwrap_or(&operands[0]);
        named.derive(dtype, operands[0].shape(), Source::Map { op, operands: operands.to_vec() })
    }

    /// A linear map over the last axis: `result[.., j]` is the sum over `i` of `matrix[j][i] * self[.., i]`, computed
    /// in `f64` and cast to `dtype`. Terms whose factor is 0 are left out.
    pub fn combine(&self, matrix: &[Vec<f64>], dtype: DType) -> Weight {
        let mut shape = self.shape().to_vec();
        let terms = std::mem::replace(shape.last_mut().expect("an axis to combine"), matrix.len());
        let factors = matrix.iter().flatten().map(|&factor| Scalar::float(DType::F64, factor));
        let matrix = Tensor::collect(DType::F64, &[matrix.len(), terms], factors);
        self.derive(dtype, &shape, Source::Combine { of: self.clone(), matrix })
    }

    /// `len` elements whose bytes `make` computes from the operands, all at once, whenever any of them is read. So it
    /// should be short: join many with [`Weight::concat`]. `recipe` must tell `make` from every other function.
    pub fn computed(
        dtype: DType,
        len: usize,
        operands: &[Weight],
        recipe: impl Hash,
        make: impl Fn(&[Weight]) -> Vec<u8> + Send + Sync + 'static,
    ) -> Weight {
        let recipe = fingerprint(&(recipe, operands.iter().map(Weight::shape).collect::<Vec<_>>()));
        operands[0].derive(
            dtype,
            &[len],
            Source::Computed { operands: operands.to_vec(), recipe, make: Arc::new(make) },
        )
    }

    /// The same expression over other data. `replace` sees each stored tensor, in the shape that it was stored with, and
    /// returns a weight with equal elements.
    pub fn map_stored(&self, replace: &mut impl FnMut(&Weight) -> Weight) -> Weight {
        let mut source = self.0.source.clone();
        match &mut source {
            Source::Data(data) => return replace(&self.reshape(data.shape())).reshape(self.shape()),
            Source::View { of, shape, start, strides } => {
                return of.map_stored(replace).view(shape, *start, strides).reshape(self.shape());
            }
            Source::Concat { parts: operands, .. }
            | Source::Map { operands, .. }
            | Source::Computed { operands, .. } => {
                operands.iter_mut().for_each(|operand| *operand = operand.map_stored(replace));
            }
            Source::Pick { of, .. } | Source::Combine { of, .. } => *of = of.map_stored(replace),
        }
        self.derive(self.dtype(), self.shape(), source)
    }
}

fn running_sums(sizes: impl Iterator<Item = usize>) -> Vec<usize> {
    let sums = sizes.scan(0, |sum, size| {
        *sum += size;
        Some(*sum)
    });
    sums.collect()
}

impl From<Scalar> for Weight {
    fn from(scalar: Scalar) -> Weight {
        Weight::new("", scalar.into())
    }
}

impl PartialEq for Weight {
    fn eq(&self, other: &Weight) -> bool {
        self.0.contents == other.0.contents && self.shape() == other.shape()
    }
}

impl Eq for Weight {}

impl Hash for Weight {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.0.contents, self.shape()).hash(state);
    }
}

impl std::fmt::Debug for Weight {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {}{:?}", self.name(), self.dtype(), self.shape())
    }
}
