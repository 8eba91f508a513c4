//! The kernel IR: what one dispatch computes, with no word on how it is scheduled.
//!
//! A [`Kernel`] is a [`Family`], which names its loops, and scalar [`Expr`]essions over the indices of those loops. All
//! that fusion did is in the expressions: a view is arithmetic in a load's offset, and an epilogue is whatever the
//! stored value does with [`Expr::Result`]. Tensors and their shapes are gone; there are only buffers and offsets.

mod compress;
mod expr;
mod lists;
mod normalize;
mod print;
mod rewrite;
mod tile;
mod winograd;
mod work;

pub use compress::{WORD_DEPTH, masked, paired};
pub use expr::{Expr, ExprId, Exprs, Load, Lookup, Source};
pub use lists::{Lists, Values};
pub use tile::{Dot, Tile};
pub use winograd::{Matrix, Transforms};
pub use work::instructions;

use crate::{DType, Dim, Scalar, Symbol};

/// A pure function of buffers and integer arguments. Kernels that compare equal share their code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The element type of each buffer that it reads. The one that it writes comes after them.
    pub reads: Vec<DType>,
    /// How many integers it is called with.
    pub arguments: usize,
    pub family: Family,
    pub exprs: Exprs,
    pub store: Store,
}

/// What is written for each position of the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub offset: Dim,
    pub value: ExprId,
    /// A `Bool` that says whether to write at all.
    pub when: Option<ExprId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    Loops(Loops),
    Product(Product),
    Winograd(Winograd),
    Attention(Attention),
    Sort(Sort),
}

/// A loop nest around the store, outermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Loops {
    /// These iterations may run in any order, or at once.
    pub outer: Vec<Symbol>,
    /// These run one after another, because they may read or overwrite what the ones before them wrote.
    pub ordered: Vec<Symbol>,
    /// Independent again.
    pub inner: Vec<Symbol>,
}

/// The result at `(batch, rows, column)` is the sum over `depth` of `lhs(batch, rows, depth)` times
/// `rhs(batch, depth, column)`. A convolution is a product whose `lhs` is a guarded load.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    pub batch: Vec<Symbol>,
    pub rows: Vec<Symbol>,
    pub column: Symbol,
    pub depth: Vec<Symbol>,
    pub lhs: ExprId,
    pub rhs: Rhs,
    pub tile: Tile,
    pub group: Option<Group>,
}

/// What data decides for each batch position of a grouped product. Both expressions are `I64`s of that position alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    /// Which of the matrices, packed one after another, is the right operand. The sum is empty if there is no such.
    pub matrix: ExprId,
    pub matrices: usize,
    /// How many of the rows there are. A group with none reads nothing.
    pub rows: ExprId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rhs {
    /// A buffer that holds the operand as [`Tile::pack`] lays it out, perhaps as half floats.
    Packed(usize),
    /// Buffers that hold the parts of a [`crate::Quantized`] matrix, as [`Tile::pack_quantized`] lays them out.
    Quantized {
        codes: usize,
        scales: usize,
        zeros: Option<usize>,
        bits: usize,
        block: usize,
    },
    /// A buffer that holds a matrix without its zeros, as [`Lists::join`] lays it out. The batch is of one.
    Lists {
        buffer: usize,
        lists: Lists,
    },
    /// The same for a GPU, as [`masked`] lays it out.
    Masked {
        values: usize,
        masks: usize,
    },
    /// A 2:4 matrix for a GPU, as [`paired`] lays it out.
    Paired {
        values: usize,
        positions: usize,
    },
    Computed(ExprId),
}

/// A 3x3 convolution of stride 1, by Winograd's minimal filtering in square patches of the result.
///
/// The result at `(image, y, x, column)` comes from `input(image, y.., x.., channel)`. In the input, `y` and `x` stand
/// for `input_y` and `input_x`, which cover every patch, with the padding included.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Winograd {
    /// The side of a patch of the result: one of [`Transforms::PATCHES`]. A patch of the input is 2 longer.
    pub patch: usize,
    pub image: Symbol,
    pub y: Symbol,
    pub x: Symbol,
    pub column: Symbol,
    pub input_y: Symbol,
    pub input_x: Symbol,
    pub channel: Symbol,
    pub input: ExprId,
    /// A buffer of transformed filters: `[panel, position in a patch of the input, channel, column in the panel]`.
    pub filters: usize,
    /// The result as a plain sum. The transforms would spread a NaN or an infinity over its whole patch, so a patch that
    /// comes out with one is computed again from this.
    pub direct: ExprId,
    pub tile: Tile,
}

/// The result at `(batch, query, column)` is the sum over `key` of `v(batch, key, column)`, weighted by the softmax of
/// `score(batch, query, key)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub batch: Vec<Symbol>,
    pub query: Symbol,
    pub key: Symbol,
    pub depth: Symbol,
    pub column: Symbol,
    pub q: ExprId,
    pub k: ExprId,
    pub v: ExprId,
    /// In this expression, [`Expr::Result`] is the sum over `depth` of `q` times `k`.
    pub score: ExprId,
    /// A `Bool` that marks keys whose weight is zero, as long as the query has a key that it does not mark.
    pub ruled_out: Option<ExprId>,
    /// Whether a query whose weights are NaN gives zeros.
    pub zero_nan: bool,
    /// Where the softmax starts, if it has been through other keys.
    pub earlier: Option<Softmax>,
    /// If this is set, the results are a [`Softmax`]'s sums and then its two statistics, and this index takes the place
    /// of `column` where they are stored.
    pub state_column: Option<Symbol>,
}

/// The state of a softmax at `(batch, query)`. The weights are relative to the greatest score.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Softmax {
    /// The weighted sum of the values at `column`.
    pub sum: ExprId,
    pub greatest: ExprId,
    pub total: ExprId,
}

impl Attention {
    /// The index of the results' columns.
    pub fn stored_column(&self) -> &Symbol {
        self.state_column.as_ref().unwrap_or(&self.column)
    }
}

/// The result at `(rows, rank)` is the `position` whose `key(rows, position)` comes at that rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sort {
    pub rows: Vec<Symbol>,
    pub position: Symbol,
    /// May have fewer values than `position`, when only the first ranks are wanted.
    pub rank: Symbol,
    pub key: ExprId,
    pub descending: bool,
}

/// How a back end wants a kernel to be called, in terms of the kernel's arguments.
#[derive(Clone, Debug)]
pub struct Launch {
    pub tiles: Dim,
    /// Bytes for each thread of a CPU, or for each tile on a GPU.
    pub scratch: Dim,
}

impl Kernel {
    pub fn written(&self) -> DType {
        self.exprs.dtype(self.store.value)
    }

    /// Every expression that is in use, in rising order.
    pub fn live(&self) -> Vec<ExprId> {
        let mut family = self.family.clone();
        let roots = family.parts().exprs.into_iter().map(|id| *id).chain([self.store.value]).chain(self.store.when);
        self.exprs.reachable(roots.chain(self.exprs.lookups_in(&self.store.offset)))
    }

    /// A word for what the kernel does, for reports.
    pub fn kind(&self) -> &'static str {
        let has = |wanted: fn(&Expr) -> bool| self.live().into_iter().any(|id| wanted(&self.exprs[id]));
        match &self.family {
            Family::Loops(loops) if !loops.ordered.is_empty() => "ordered",
            Family::Loops(_) if has(|expr| matches!(expr, Expr::Reduce { .. })) => "reduce",
            Family::Loops(_) if has(|expr| matches!(expr, Expr::Apply(..))) => "map",
            Family::Loops(_) => "copy",
            Family::Product(Product { group: Some(_), .. }) => "grouped",
            Family::Product(Product { rhs: Rhs::Lists { .. } | Rhs::Masked { .. } | Rhs::Paired { .. }, .. }) => {
                "sparse"
            }
            Family::Product(_) => "product",
            Family::Winograd(_) => "winograd",
            Family::Attention(_) => "attention",
            Family::Sort(_) => "sort",
        }
    }
}

/// The number of iterations of a loop nest.
pub fn iterations(nest: &[Symbol]) -> Dim {
    nest.iter().map(Symbol::extent).product()
}

/// Whether a score is so low that its softmax weight vanishes beside any ordinary one: masks use minus infinity or the
/// least float. NaN is not.
pub fn masking_threshold() -> Scalar {
    Scalar::float(DType::F32, -1e30)
}
