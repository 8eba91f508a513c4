//! How much a kernel has to do. The runtime decides from this whether to share it out, and profiles report it.

use super::{Expr, ExprId, Family, Kernel, Rhs, Source, iterations};
use crate::{Binary, Dim, ScalarOp, Unary};

/// Roughly how many simple vector instructions an operation is worth.
pub fn instructions(op: ScalarOp) -> u32 {
    use Unary::*;
    match op {
        ScalarOp::Binary(Binary::Pow | Binary::Rem) | ScalarOp::Unary(Sin | Cos | Atan) => 30,
        ScalarOp::Unary(Exp | Expm1 | Log | Log1p | Tanh | Erf) => 10,
        ScalarOp::Binary(Binary::Div) | ScalarOp::Unary(Sqrt) => 4,
        ScalarOp::Unary(Neg | Abs | Not | Floor | Ceil | Round) => 1,
        ScalarOp::Binary(_) | ScalarOp::Select | ScalarOp::Cast(_) => 1,
        ScalarOp::Bitcast(_) => 0,
    }
}

impl Kernel {
    /// Arithmetic operations, with a multiply-add as two. A convolution counts as in its direct form.
    pub fn flops(&self) -> Dim {
        let sum = match &self.family {
            Family::Loops(_) => {
                let cost = |(id, expr): (ExprId, &Expr)| match expr {
                    Expr::Apply(op, _) => self.evaluations(id) * i64::from(instructions(*op)),
                    Expr::Reduce { over, .. } => self.evaluations(id) * iterations(over),
                    _ => Dim::ZERO,
                };
                return self.exprs.iter().map(cost).sum();
            }
            Family::Product(product) => iterations(&product.depth) * 2,
            Family::Winograd(winograd) => winograd.channel.extent() * 18,
            Family::Attention(a) => {
                let pairs = iterations(&a.batch) * a.query.extent() * a.key.extent();
                return pairs * (a.depth.extent() + a.column.extent()) * 2;
            }
            // A comparison and a move, in each of a typical number of merging passes.
            Family::Sort(sort) => return iterations(&sort.rows) * sort.position.extent() * 256,
        };
        self.results() * sum
    }

    /// The number of stores.
    pub fn results(&self) -> Dim {
        match &self.family {
            Family::Loops(f) => iterations(&f.outer) * iterations(&f.ordered) * iterations(&f.inner),
            Family::Product(f) if f.group.is_some() => iterations(&f.rows) * f.column.extent(),
            Family::Product(f) => iterations(&f.batch) * iterations(&f.rows) * f.column.extent(),
            Family::Winograd(f) => f.image.extent() * f.y.extent() * f.x.extent() * f.column.extent(),
            Family::Attention(f) => iterations(&f.batch) * f.query.extent() * f.stored_column().extent(),
            Family::Sort(f) => iterations(&f.rows) * f.rank.extent(),
        }
    }

    /// At most how many elements of a buffer are read, unless it holds packed weights, all of which are.
    pub fn elements_read(&self, buffer: usize) -> Option<Dim> {
        let is_packed = match &self.family {
            Family::Product(product) => match product.rhs {
                Rhs::Packed(packed) | Rhs::Lists { buffer: packed, .. } => packed == buffer,
                Rhs::Quantized { codes, scales, zeros, .. } => {
                    [codes, scales].contains(&buffer) || zeros == Some(buffer)
                }
                Rhs::Masked { values, masks: index } | Rhs::Paired { values, positions: index } => {
                    [values, index].contains(&buffer)
                }
                Rhs::Computed(_) => false,
            },
            Family::Winograd(winograd) => winograd.filters == buffer,
            _ => false,
        };
        let is_read = |expr: &Expr| matches!(expr, Expr::Load(load) if load.source == Source::Read(buffer));
        let usual = match &self.family {
            Family::Winograd(winograd) => self.exprs.reachable([winograd.input, self.store.value]),
            _ => self.live(),
        };
        let loads = usual.into_iter().filter(|&id| is_read(&self.exprs[id]));
        (!is_packed).then(|| loads.map(|id| self.evaluations(id)).sum())
    }

    fn evaluations(&self, id: ExprId) -> Dim {
        self.loops().iter().filter(|index| self.exprs.depends_on(id, index)).map(|index| index.extent()).product()
    }
}
