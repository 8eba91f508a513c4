//! What each op demands of its operands and promises of its result.
//!
//! Sizes need only agree at run time, so one is refused here when it provably does not. The interpreter checks each node
//! again with the actual sizes, for which nothing is left open.

use itertools::izip;

use super::{Attention, Coordinate, Op, Type, WindowAxis};
use crate::dim::decide;
use crate::{Condition, DType, Dim, Reducer, ScalarOp};

type Checked = Result<(), String>;

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}
pub(super) use ensure;

impl Op {
    /// Checks the types around one node. Inputs, regions and their results are left to [`super::Graph::verify`].
    pub(crate) fn check(&self, operands: &[&Type], ty: &Type) -> Checked {
        let rank = ty.shape.len();
        ensure!(!self.has_effect() || *ty == Type::nothing(), "an effect has no value");
        match (self, operands) {
            (Op::Input(_) | Op::Require(_), []) | (Op::If(_) | Op::Loop(_), _) | (Op::Result(_), [_]) => Ok(()),
            (Op::Constant(weight), []) => same(ty, &Type::of_sizes(weight.dtype(), weight.shape())),
            (Op::Iota, []) => same(ty, &Type::new(DType::I64, [ty.elements()])),
            (Op::DimValue(_), []) => same(ty, &Type::new(DType::I64, [])),
            (Op::Map(op), _) => map(*op, operands, ty),
            (Op::Reshape, [x]) => same(&Type::new(x.dtype, [x.elements()]), &Type::new(ty.dtype, [ty.elements()])),
            (Op::Arrange { .. }, [x]) => same(x, ty),
            (Op::Transpose { order }, [x]) => {
                let complete = order.len() == x.shape.len() && (0..order.len()).all(|axis| order.contains(&axis));
                ensure!(complete, "the order is not a permutation of the axes");
                same(ty, &Type::new(x.dtype, order.iter().map(|&axis| x.shape[axis].clone()).collect::<Vec<_>>()))
            }
            (Op::Broadcast, [x]) => {
                alike(x, ty)?;
                let fits =
                    izip!(&x.shape, &ty.shape).all(|(from, to)| may_equal(from, to) || may_equal(from, &Dim::ONE));
                ensure!(fits, "only an axis of size 1 can be repeated");
                Ok(())
            }
            (Op::Slice { starts, steps }, [x]) => inside(x, starts, steps, ty),
            (Op::Pad { before }, [x, fill]) => {
                ensure!(before.len() == rank, "there must be one amount for each axis");
                alike(x, ty).and(same(fill, &Type::new(ty.dtype, [])))
            }
            (Op::Concat { axis }, [_, ..]) => {
                ensure!(*axis < rank, "there is no axis {axis}");
                for part in operands {
                    alike(part, ty)?;
                    same(part, &resized(ty, *axis, &part.shape[*axis]))?;
                }
                same(ty, &resized(ty, *axis, &operands.iter().map(|part| &part.shape[*axis]).sum()))
            }
            (Op::Gather { coordinates }, [data, indices @ ..]) => indexed(data, coordinates, indices, ty),
            (Op::Scatter { coordinates, combine }, [data, updates, indices @ ..]) => {
                combine.iter().try_for_each(|reducer| reducible(*reducer, data))?;
                same(ty, data).and(indexed(data, coordinates, indices, updates))
            }
            (Op::UpdateSlice { starts }, [data, update]) => {
                same(ty, data).and(inside(data, starts, &vec![Dim::ONE; rank], update))
            }
            (Op::Reduce { reducer, axes }, [x]) => {
                let ordered = axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&axis| axis < x.shape.len());
                ensure!(ordered, "the axes must exist and rise");
                let reduced = axes.iter().fold((*x).clone(), |ty, &axis| resized(&ty, axis, &Dim::ONE));
                reducible(*reducer, x).and(same(ty, &reduced))
            }
            (Op::Window { reducer, axes }, [x]) => {
                alike(x, ty).and(reducible(*reducer, x)).and(windows(axes))?;
                ensure!(axes.len() <= rank, "the window has more axes than the operand");
                same_sizes(&ty.shape[..rank - axes.len()], &x.shape[..rank - axes.len()])
            }
            (Op::Scan { reducer, axis }, [x]) => {
                ensure!(*axis < rank, "there is no axis {axis}");
                reducible(*reducer, x).and(same(ty, x))
            }
            (Op::Sort { .. }, [x]) => {
                ensure!(rank > 0, "there is no axis to sort");
                reducible(Reducer::Max, x).and(same(ty, &Type::new(DType::I64, x.shape.clone())))
            }
            (Op::Contract, [lhs, rhs]) => contraction(lhs, rhs, ty),
            (Op::Grouped, [lhs, order, starts, counts, visited, matrices @ ..]) if !matrices.is_empty() => {
                ensure!(rank == 2 && ty.dtype.is_float(), "the result must be a matrix of floats");
                matrices.iter().try_for_each(|matrix| contraction(lhs, matrix, ty))?;
                let list = |length: &Dim| Type::new(DType::I64, [length.clone()]);
                let (groups, most) = (counts.elements(), matrices.len() as i64 + 1);
                ensure!(groups == most || groups == most - 1, "there must be a group for each matrix");
                same(order, &list(&ty.shape[0])).and(same(visited, &list(&visited.elements())))?;
                same(starts, &list(&groups)).and(same(counts, &list(&groups)))
            }
            (Op::Conv { groups, axes }, [x, filters]) => convolution(x, filters, *groups, axes, ty),
            (Op::Collective(group, collective), _) => collective.check(*group, operands),
            (Op::Attention(options), [q, k, v, rest @ ..]) => attention(options, [q, k, v], rest, ty),
            (Op::Measure(_), [x]) => {
                ensure!(matches!(x.dtype, DType::I64 | DType::Bool), "cannot measure {}", x.dtype);
                same_sizes(&[x.elements()], &[Dim::ONE])
            }
            _ => Err(format!("{} cannot have {} operands", self.name(), operands.len())),
        }
    }
}

fn may_equal(a: &Dim, b: &Dim) -> bool {
    a == b || decide(&Condition::Equal(a.clone(), b.clone())) != Some(false)
}

fn same_sizes(found: &[Dim], expected: &[Dim]) -> Checked {
    let agree = found.len() == expected.len() && izip!(found, expected).all(|(a, b)| may_equal(a, b));
    ensure!(agree, "sizes {found:?} where {expected:?} are needed");
    Ok(())
}

pub(super) fn same(found: &Type, expected: &Type) -> Checked {
    alike(found, expected).and_then(|()| same_sizes(&found.shape, &expected.shape))
}

/// The element types and ranks are equal.
pub(super) fn alike(a: &Type, b: &Type) -> Checked {
    ensure!(a.dtype == b.dtype && a.shape.len() == b.shape.len(), "{a} and {b} differ in element type or rank");
    Ok(())
}

fn resized(ty: &Type, axis: usize, size: &Dim) -> Type {
    let mut ty = ty.clone();
    ty.shape[axis] = size.clone();
    ty
}

fn reducible(reducer: Reducer, x: &Type) -> Checked {
    let op = ScalarOp::from(reducer.binary());
    ensure!(op.accepts(&[x.dtype; 2]), "{} has no {op}", x.dtype);
    Ok(())
}

fn map(op: ScalarOp, operands: &[&Type], ty: &Type) -> Checked {
    let dtypes: Vec<DType> = operands.iter().map(|operand| operand.dtype).collect();
    ensure!(op.accepts(&dtypes), "{op} does not take {dtypes:?}");
    ensure!(op.result(dtypes[dtypes.len() - 1]) == ty.dtype, "{op} does not give {}", ty.dtype);
    operands.iter().filter(|x| !x.shape.is_empty()).try_for_each(|x| same_sizes(&x.shape, &ty.shape))
}

/// A strided part lies within the whole, unless it is empty.
fn inside(whole: &Type, starts: &[Dim], steps: &[Dim], part: &Type) -> Checked {
    alike(whole, part)?;
    ensure!(starts.len() == part.shape.len() && steps.len() == starts.len(), "each axis needs a start and a step");
    for (size, start, step, count) in izip!(&whole.shape, starts, steps, &part.shape) {
        let outside = |at: &Dim| at.below(0) || size.at_most(at);
        let escapes = outside(start) || outside(&(start + step * (count - 1)));
        ensure!(
            !escapes || may_equal(&part.elements(), &Dim::ZERO),
            "{count} steps of {step} from {start} leave {size}"
        );
    }
    Ok(())
}

/// The coordinates and indices of a gather or a scatter, where `picked` is the result or the updates.
fn indexed(data: &Type, coordinates: &[Coordinate], indices: &[&Type], picked: &Type) -> Checked {
    ensure!(data.dtype == picked.dtype, "{data} and {picked} differ in element type");
    ensure!(coordinates.len() == data.shape.len(), "each axis of the data needs a coordinate");
    let lookups = coordinates.iter().filter(|&&coordinate| coordinate == Coordinate::Lookup).count();
    ensure!(lookups == indices.len(), "{lookups} lookups have {} indices", indices.len());
    for (coordinate, size) in izip!(coordinates, &data.shape) {
        if let Coordinate::Axis(axis) = *coordinate {
            let fits = picked.shape.get(axis).is_some_and(|picked| !size.below(picked));
            ensure!(fits, "axis {axis} of {picked} is missing or longer than {size}");
        }
    }
    indices.iter().try_for_each(|index| same(index, &Type::new(DType::I64, picked.shape.clone())))
}

fn windows(axes: &[WindowAxis]) -> Checked {
    ensure!(axes.iter().all(|axis| axis.stride > 0 && axis.dilation > 0), "strides and dilations must be positive");
    Ok(())
}

fn product(a: DType, b: DType, result: DType) -> Checked {
    let valid = match (a, b) {
        (DType::I8 | DType::U8, DType::I8 | DType::U8) => result == DType::I32,
        (DType::F16, DType::F16) | (DType::BF16, DType::BF16) => result == DType::F32,
        _ => result == a && ScalarOp::from(Reducer::Product.binary()).accepts(&[a, b]),
    };
    ensure!(valid, "{a} times {b} does not give {result}");
    Ok(())
}

fn contraction(lhs: &Type, rhs: &Type, ty: &Type) -> Checked {
    product(lhs.dtype, rhs.dtype, ty.dtype)?;
    let ([rows @ .., depth], [batch @ .., inner, columns]) = (&lhs.shape[..], &rhs.shape[..]) else {
        return Err("the operands must be matrices".into());
    };
    ensure!(rows.len() > batch.len(), "the left side has no row axis");
    same_sizes(batch, &rows[..batch.len()])?;
    same_sizes(std::slice::from_ref(inner), std::slice::from_ref(depth))?;
    same_sizes(&ty.shape, &[rows, std::slice::from_ref(columns)].concat())
}

fn convolution(x: &Type, filters: &Type, groups: usize, axes: &[WindowAxis], ty: &Type) -> Checked {
    product(x.dtype, filters.dtype, ty.dtype).and(windows(axes))?;
    ensure!([x, filters, ty].iter().all(|ty| ty.shape.len() == 2 + axes.len()), "the ranks do not fit the window");
    let (out, groups) = (&filters.shape[0], groups as i64);
    ensure!(groups > 0 && may_equal(&out.modulo(groups), &Dim::ZERO), "{out} filters do not make {groups} groups");
    same_sizes(&x.shape[1..2], &[&filters.shape[1] * groups])?;
    same_sizes(&filters.shape[2..], &axes.iter().map(|axis| axis.size.clone()).collect::<Vec<_>>())?;
    same_sizes(&ty.shape[..2], &[x.shape[0].clone(), out.clone()])
}

fn attention(options: &Attention, [q, k, v]: [&Type; 3], rest: &[&Type], ty: &Type) -> Checked {
    let ([batch @ .., m, d], [.., n, e]) = (&q.shape[..], &v.shape[..]) else {
        return Err("the operands must be matrices".into());
    };
    let matrices =
        |dtype, rows: &Dim, columns: &Dim| Type::new(dtype, [batch, &[rows.clone(), columns.clone()]].concat());
    let state = e + Attention::STATISTICS;
    for (found, rows, columns) in [(q, m, d), (k, n, d), (v, n, e), (ty, m, if options.suspends { &state } else { e })]
    {
        same(found, &matrices(DType::F32, rows, columns))?;
    }
    ensure!(
        [Some(options.scale), options.cap, options.floor, options.fill]
            .iter()
            .flatten()
            .all(|x| x.dtype() == DType::F32),
        "the scores are float32"
    );
    let expected = [
        options.has_bias.then(|| matrices(DType::F32, m, n)),
        options.fill.map(|_| matrices(DType::Bool, m, n)),
        options.resumes.then(|| matrices(DType::F32, m, &state)),
    ];
    ensure!(expected.iter().flatten().count() == rest.len(), "the operands do not fit the options");
    izip!(rest, expected.iter().flatten()).try_for_each(|(found, expected)| same(found, expected))
}
