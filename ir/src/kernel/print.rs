//! Kernels as text.

use std::fmt;

use itertools::Itertools;

use super::{Expr, ExprId, Family, Group, Kernel, Load, Rhs, Source, Tile};
use crate::{Dim, Symbol};

impl fmt::Display for ExprId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.rows, self.columns, self.dot.steps())
    }
}

fn loops<'a>(nest: impl IntoIterator<Item = &'a Symbol>) -> String {
    format!("[{}]", nest.into_iter().map(|index| format!("{} < {}", index.name, index.extent())).join(", "))
}

fn conditions(guards: &[Dim]) -> String {
    guards.iter().map(|guard| format!("{guard} >= 0")).join(" and ")
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Expr::Constant(value) => write!(f, "{value}"),
            Expr::Index(dim) => write!(f, "{dim}"),
            Expr::Inside(guards) => f.write_str(&conditions(guards)),
            Expr::Load(Load { source, offset, guards }) => {
                match source {
                    Source::Read(buffer) => write!(f, "in{buffer}[{offset}]")?,
                    Source::Written => write!(f, "out[{offset}]")?,
                }
                if guards.is_empty() { Ok(()) } else { write!(f, " if {}", conditions(guards)) }
            }
            Expr::Apply(op, operands) => write!(f, "{op} {}", operands.iter().join(", ")),
            Expr::Reduce { reducer, over, body } => write!(f, "{reducer} {body} over {}", loops(over)),
            Expr::Result => f.write_str("result"),
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Family::Loops(l) if l.ordered.is_empty() => write!(f, "for {}", loops(l.outer.iter().chain(&l.inner))),
            Family::Loops(l) => {
                write!(f, "for {} in order {} for {}", loops(&l.outer), loops(&l.ordered), loops(&l.inner))
            }
            Family::Product(p) => {
                let rhs = match p.rhs {
                    Rhs::Packed(buffer) => format!("packed in{buffer}"),
                    Rhs::Quantized { codes, scales, zeros, bits, block } => {
                        let zeros = zeros.map_or(String::new(), |zeros| format!(" - in{zeros}"));
                        format!("packed (int{bits} in{codes}{zeros}) * in{scales} in blocks of {block}")
                    }
                    Rhs::Lists { buffer, lists } => format!("sparse in{buffer} in {lists}"),
                    Rhs::Masked { values, masks } => format!("sparse in{values} under masks in{masks}"),
                    Rhs::Paired { values, positions } => format!("2:4 in{values} at positions in{positions}"),
                    Rhs::Computed(rhs) => rhs.to_string(),
                };
                write!(f, "product of {} and {rhs}, tile {}: batch {}", p.lhs, p.tile, loops(&p.batch))?;
                if let Some(Group { matrix, matrices, rows }) = p.group {
                    write!(f, " with matrix {matrix} of {matrices} and {rows} of the")?;
                }
                write!(f, " rows {} column {} depth {}", loops(&p.rows), loops([&p.column]), loops(&p.depth))
            }
            Family::Winograd(w) => {
                write!(f, "winograd of {} and packed in{}, patch {}, tile {}:", w.input, w.filters, w.patch, w.tile)?;
                write!(f, " else {};", w.direct)?;
                let (result, input) = ([&w.image, &w.y, &w.x, &w.column], [&w.input_y, &w.input_x, &w.channel]);
                write!(f, " result {} input {}", loops(result), loops(input))
            }
            Family::Attention(a) => {
                write!(f, "attention of {}, {}, {}, score {}", a.q, a.k, a.v, a.score)?;
                a.ruled_out.iter().try_for_each(|ruled_out| write!(f, ", skipping {ruled_out}"))?;
                a.earlier.iter().try_for_each(|e| write!(f, ", resuming {}, {}, {}", e.sum, e.greatest, e.total))?;
                f.write_str(if a.zero_nan { ", NaN as zero:" } else { ":" })?;
                write!(f, " batch {} query {} key {}", loops(&a.batch), loops([&a.query]), loops([&a.key]))?;
                write!(f, " depth {} column {}", loops([&a.depth]), loops([&a.column]))?;
                a.state_column.iter().try_for_each(|column| write!(f, " state {}", loops([column])))
            }
            Family::Sort(s) => {
                write!(
                    f,
                    "sort by {}{}: rows {}",
                    s.key,
                    if s.descending { " descending" } else { "" },
                    loops(&s.rows)
                )?;
                write!(f, " position {} rank {}", loops([&s.position]), loops([&s.rank]))
            }
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "({}) -> {}\n  {}", self.reads.iter().join(", "), self.written(), self.family)?;
        for (id, expr) in self.exprs.iter() {
            writeln!(f, "    {id}: {} = {expr}", self.exprs.dtype(id))?;
            for lookup in self.exprs.lookups().iter().filter(|lookup| lookup.value == id) {
                writeln!(f, "    {} = {id} clamped below {}", lookup.symbol.name, lookup.symbol.extent())?;
            }
        }
        write!(f, "    out[{}] = {}", self.store.offset, self.store.value)?;
        self.store.when.iter().try_for_each(|when| write!(f, " if {when}"))?;
        writeln!(f)
    }
}
