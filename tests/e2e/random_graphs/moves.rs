//! Steps that only move elements. Each is valid whatever the dynamic dims turn out to be.

use onrush_ir::graph::Coordinate;
use onrush_ir::{Binary, DType, Dim, Reducer, ScalarOp, Value};

use super::generator::{Generator, Step, Tracked, symbol};

pub const STEPS: &[Step] = &[
    source, source, reshape, reshape, transpose, transpose, broadcast, slice, slice, pad, concat, gather, scatter,
    update, rotate,
];

fn source(g: &mut Generator, _: Tracked) -> Option<Tracked> {
    let (dtype, shape) = (g.dtype(), g.shape());
    Some(match (g.rng.u8(..6), g.rng.choice(0..shape.len())) {
        (0, Some(axis)) => Tracked::exact(g.graph.iota(&shape, axis), g.most(&shape[axis])),
        (1, Some(axis)) => Tracked::exact(g.graph.dim_value(&shape[axis]), g.most(&shape[axis])),
        (2, _) => g.constant(dtype, &shape),
        _ => g.fresh(dtype, &shape),
    })
}

fn reshape(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let mut shape = g.shape_of(x);
    let axis = g.rng.usize(..=shape.len());
    match g.rng.u8(..6) {
        0 => shape.insert(axis, Dim::ONE),
        1 => g.rng.shuffle(&mut shape),
        2 | 3 => {
            let both = shape.get(axis..axis + 2)?.iter().product();
            shape.splice(axis..axis + 2, [both]);
        }
        _ => {
            let factor = g.pick(&[2, 3, 4, 8]);
            let mut parts = [shape.get(axis)?.exact_div(factor)?, factor.into()];
            g.rng.shuffle(&mut parts);
            shape.splice(axis..=axis, parts);
        }
    }
    Some(Tracked { value: g.graph.reshape(x.value, &shape), ..x })
}

fn transpose(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let mut order: Vec<usize> = (0..g.graph.rank(x.value)).collect();
    g.rng.shuffle(&mut order);
    Some(Tracked { value: g.graph.transpose(x.value, &order), ..x }).filter(|_| !order.is_sorted())
}

fn broadcast(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let mut shape = g.shape_of(x);
    let axis = g.rng.usize(..=shape.len());
    shape.insert(axis, Dim::ONE);
    let value = g.graph.reshape(x.value, &shape);
    shape[axis] = g.size();
    Some(Tracked { value: g.graph.broadcast(value, &shape), ..x })
}

fn slice(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let (mut shape, chosen) = (g.shape_of(x), g.axis(x)?);
    let (mut starts, mut steps) = (vec![Dim::ZERO; shape.len()], vec![Dim::ONE; shape.len()]);
    for (axis, size) in shape.iter_mut().enumerate() {
        if axis == chosen || g.rng.u8(..4) == 0 {
            let skipped = size.min(g.pick(&[0.into(), 1.into(), 3.into(), symbol(0), size.floor_div(2)]));
            let step = g.pick(&[1.into(), 1.into(), 1.into(), 2.into(), 3.into(), symbol(0).min(2) + 1]);
            let count = (&*size - &skipped).ceil_div(&step).max(0);
            (starts[axis], steps[axis]) =
                if g.rng.u8(..4) == 0 { (&*size - 1 - skipped, -step) } else { (skipped, step) };
            *size = count;
        }
    }
    Some(Tracked { value: g.graph.slice(x.value, &starts, &steps, &shape), ..x })
}

fn pad(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let margins = [0.into(), 0.into(), 0.into(), 1.into(), 2.into(), 9.into(), Dim::new(-1), symbol(0) - 2];
    let before: Vec<Dim> = g.shape_of(x).iter().map(|_| g.pick(&margins)).collect();
    let shape: Vec<Dim> =
        g.shape_of(x).iter().zip(&before).map(|(size, before)| (size + before + g.pick(&margins)).max(0)).collect();
    let fill =
        if g.rng.bool() { Tracked::exact(g.number(g.dtype_of(x), 0.0), 0.0) } else { g.operand(g.dtype_of(x), &[]) };
    Some(Tracked::among(g.graph.pad(x.value, &before, &shape, fill.value), &[x, fill]))
}

fn concat(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let (axis, mut parts) = (g.axis(x)?, vec![x]);
    for _ in 0..g.pick(&[1, 1, 2, 4]) {
        let mut shape = g.shape_of(x);
        if g.rng.bool() {
            shape[axis] = g.size();
        }
        parts.push(g.operand(g.dtype_of(x), &shape));
    }
    g.rng.shuffle(&mut parts);
    Some(Tracked::among(g.graph.concat(&parts.iter().map(|part| part.value).collect::<Vec<_>>(), axis), &parts))
}

/// The coordinates of a gather or a scatter, their indices, and the shape of those.
fn indexing(g: &mut Generator, data: Tracked) -> Option<(Vec<Coordinate>, Vec<Value>, Vec<Dim>)> {
    let (sizes, chosen) = (g.shape_of(data), g.axis(data)?);
    let mut axes: Vec<(Option<usize>, Dim)> = vec![];
    for (axis, size) in sizes.iter().enumerate() {
        if axis == chosen {
            axes.extend((0..g.rng.usize(..3)).map(|_| (None, g.size())));
        } else if g.rng.u8(..5) != 0 {
            axes.push((Some(axis), if g.rng.u8(..5) == 0 { size.min(3) } else { size.clone() }));
        }
    }
    if g.rng.u8(..4) == 0 {
        g.rng.shuffle(&mut axes);
    }
    let coordinate =
        |axis| axes.iter().position(|(of, _)| *of == Some(axis)).map_or(Coordinate::Lookup, Coordinate::Axis);
    let coordinates: Vec<Coordinate> = (0..sizes.len()).map(coordinate).collect();
    let shape: Vec<Dim> = axes.into_iter().map(|(_, size)| size).collect();
    let lookups = coordinates.iter().filter(|&&coordinate| coordinate == Coordinate::Lookup);
    let indices = lookups.map(|_| g.operand(DType::I64, &shape).value).collect();
    Some((coordinates, indices, shape))
}

fn gather(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let (coordinates, indices, shape) = indexing(g, x)?;
    Some(Tracked { value: g.graph.gather(x.value, &coordinates, &indices, &shape), ..x })
}

fn scatter(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let ((coordinates, indices, shape), dtype) = (indexing(g, x)?, g.dtype_of(x));
    let updates = g.operand(dtype, &shape);
    let combine =
        g.pick(&[None, None, Some(Reducer::Sum), Some(Reducer::Product), Some(Reducer::Min), Some(Reducer::Max)]);
    let is_bounded = |reducer: &Reducer| *reducer != Reducer::Product || !dtype.is_float();
    let combine = combine.filter(|reducer| ScalarOp::from(reducer.binary()).accepts(&[dtype; 2])).filter(is_bounded);
    let result =
        Tracked::among(g.graph.scatter([x.value, updates.value], &coordinates, &indices, combine), &[x, updates]);
    Some(combine.map_or(result, |reducer| g.reduced(reducer, result, g.most(&shape.iter().product()) + 1.0)))
}

pub fn update(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let sizes = g.shape_of(x);
    let shape: Vec<Dim> =
        sizes.iter().map(|size| if g.rng.bool() { size.clone() } else { size.min(g.size()) }).collect();
    let starts: Vec<Dim> = sizes.iter().zip(&shape).map(|(whole, part)| (whole - part).min(g.size())).collect();
    // An update that is read from the data itself must not see its own writes.
    let update = match g.rng.u8(..3) {
        0 => Tracked {
            value: g.graph.slice(x.value, &vec![Dim::ZERO; shape.len()], &vec![Dim::ONE; shape.len()], &shape),
            ..x
        },
        _ => g.operand(g.dtype_of(x), &shape),
    };
    Some(Tracked::among(g.graph.update_slice(x.value, update.value, &starts), &[x, update]))
}

/// Exchanges the halves of each row and negates one, as a rotary embedding does.
fn rotate(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let (x, last) = (g.numeric(x)?, g.graph.rank(x.value).checked_sub(1)?);
    let half = g.shape_of(x)[last].floor_div(2);
    let [low, high] = [Dim::ZERO, half.clone()].map(|start| g.graph.narrow(x.value, last, start, &half));
    let negated =
        if g.rng.bool() { g.graph.unary(onrush_ir::Unary::Neg, high) } else { g.with_number(Binary::Mul, high, -1.0) };
    let value = g.graph.concat(&[negated, low], last);
    Some(g.rounded(value, x.magnitude, x.error, 0.0))
}
