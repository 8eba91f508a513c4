//! Steps that combine many elements.

use onrush_ir::graph::{Attention, WindowAxis};
use onrush_ir::{Binary, DType, Dim, Op, Reducer, Scalar, ScalarOp, Type, Value};

use super::arithmetic::{ROUNDING, softmax_along};
use super::generator::{Generator, Step, Tracked, symbol};

pub const STEPS: &[Step] = &[
    reduce, reduce, reduce, window, scan, sort, contract, siblings, contract, contract, contract, conv, conv, conv,
    attention, attention,
];

impl Generator {
    /// A reducer for `x`, and `x` made fit for it: only the products of -1, 0 and 1 stay exact.
    fn reducer(&mut self, x: Tracked) -> Option<(Reducer, Tracked)> {
        let (reducer, dtype) =
            (self.pick(&[Reducer::Sum, Reducer::Sum, Reducer::Product, Reducer::Min, Reducer::Max]), self.dtype_of(x));
        ScalarOp::from(reducer.binary()).accepts(&[dtype; 2]).then_some(())?;
        if reducer == Reducer::Product && dtype.is_float() {
            return (x.error == 0.0)
                .then(|| (reducer, Tracked::exact(self.with_number(Binary::Rem, x.value, 2.0), 1.0)));
        }
        Some((reducer, x))
    }

    /// `x` has the reduced value, and the bounds of the elements that went into it.
    pub fn reduced(&self, reducer: Reducer, x: Tracked, terms: f64) -> Tracked {
        match reducer {
            Reducer::Sum => self.rounded(x.value, x.magnitude * terms, x.error * terms, terms.sqrt()),
            _ => self.rounded(x.value, x.magnitude.max(1.0), x.error, 0.0),
        }
    }

    /// Windows over these sizes, and the sizes of the result.
    fn windows(&mut self, sizes: &[Dim]) -> (Vec<WindowAxis>, Vec<Dim>) {
        let common = self.pick(&[None, None, Some((1, 0)), Some((3, 1)), Some((3, 1))]);
        let axes = sizes.iter().map(|size| {
            let (taps, before) = common.unwrap_or_else(|| (self.pick(&[1, 2, 3, 3, 5]), self.rng.i64(0..4)));
            let [stride, dilation] = [(); 2].map(|()| if common.is_some() { 1 } else { self.pick(&[1, 1, 2, 3]) });
            let after = if common.is_some() { before } else { self.rng.i64(0..4) };
            let before = if common.is_none() && self.rng.u8(..6) == 0 { size.modulo(2) } else { before.into() };
            let count = ((size + &before + after - (taps - 1) * dilation - 1).floor_div(stride) + 1).max(0);
            (WindowAxis { size: taps.into(), stride, dilation, before }, count)
        });
        axes.unzip()
    }

    /// `x` if it holds matrices, and otherwise new ones.
    fn matrices(&mut self, x: Tracked) -> Tracked {
        if self.graph.rank(x.value) >= 2 && !(self.is_large && self.rng.bool()) {
            return x;
        }
        let shape = [self.pick(&[1.into(), 3.into(), symbol(0)]), self.size(), self.size()];
        self.fresh(DType::F32, &shape)
    }

    /// A mask for attention: random, or a band like a causal one, whose blocks can be skipped.
    fn mask(&mut self, shape: &[Dim]) -> Value {
        if self.rng.bool() {
            return self.operand(DType::Bool, shape).value;
        }
        let [query, key] = [2, 1].map(|back| self.graph.iota(shape, shape.len() - back));
        let reach = self.pick(&[-20.0, 0.0, 3.0, 270.0]);
        let mut sides = [key, self.with_number(Binary::Add, query, reach)];
        self.rng.shuffle(&mut sides);
        self.graph.map(Binary::Less, &sides)
    }

    /// `x` as the left side of a product, and a right side of this shape.
    fn sides(&mut self, x: Tracked, shape: &[Dim]) -> Option<[Tracked; 2]> {
        let byte = self.pick(&[DType::I8, DType::U8]);
        let x = if self.rng.u8(..8) == 0 { self.convert(x, byte)? } else { self.numeric(x)? };
        let dtype = if self.dtype_of(x).size() == 1 { self.pick(&[DType::I8, DType::U8]) } else { self.dtype_of(x) };
        let rhs = if self.rng.u8(..3) != 0 { self.weights(dtype, shape) } else { self.operand(dtype, shape) };
        Some(self.factors([x, rhs]))
    }
}

fn reduce(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let ((reducer, x), shape, chosen) = (g.reducer(x)?, g.shape_of(x), g.axis(x)?);
    let axes: Vec<usize> = (0..shape.len()).filter(|&axis| axis == chosen || g.rng.u8(..3) == 0).collect();
    let value = g.graph.reduce(reducer, x.value, &axes);
    Some(g.reduced(reducer, Tracked { value, ..x }, g.most(&axes.iter().map(|&axis| &shape[axis]).product())))
}

fn window(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let ((reducer, x), shape, first) = (g.reducer(x)?, g.shape_of(x), g.axis(x)?);
    let (axes, counts) = g.windows(&shape[first..]);
    let taps = g.most(&axes.iter().map(|axis| &axis.size).product());
    let value = g.graph.window(reducer, x.value, axes, &[&shape[..first], &counts].concat());
    Some(g.reduced(reducer, Tracked { value, ..x }, taps))
}

fn scan(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let ((reducer, x), axis) = (g.reducer(x)?, g.axis(x)?);
    let value = g.graph.scan(reducer, x.value, axis);
    Some(g.reduced(reducer, Tracked { value, ..x }, g.most(&g.shape_of(x)[axis])))
}

fn sort(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let (x, last) = (g.numeric(x).filter(|x| x.error == 0.0)?, g.graph.rank(x.value).checked_sub(1)?);
    let (order, length) = (g.graph.sort(x.value, g.rng.bool()), g.shape_of(x)[last].clone());
    let kept = if g.rng.bool() { length.min(g.size()) } else { length.clone() };
    Some(Tracked::exact(g.graph.narrow(order, last, 0, kept), g.most(&length)))
}

fn contract(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let x = g.matrices(x);
    let shape = g.shape_of(x);
    let batch = g.rng.choice(0..shape.len().checked_sub(1)?).map(|axes| if g.rng.bool() { 0 } else { axes })?;
    let (depth, columns) = (shape[shape.len() - 1].clone(), g.size());
    let terms = g.most(&depth);
    let [a, b] = g.sides(x, &[&shape[..batch], &[depth, columns]].concat())?;
    let value = g.graph.contract(a.value, b.value);
    Some(g.products(value, a, b, terms))
}

/// Products of one operand, as for Q, K and V, each with or without a bias and a scale.
fn siblings(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let x = g.matrices(x);
    let (x, depth) = (g.convert(x, DType::F32).filter(|x| x.error == 0.0)?, g.shape_of(x).pop()?);
    let layers = (0..g.rng.usize(2..4)).map(|_| {
        let width = Dim::new(g.pick(&[1, 5, 16, 48]));
        let matrix = g.weights(DType::F32, &[depth.clone(), width.clone()]);
        let product = g.graph.contract(x.value, matrix.value);
        let mut value = product;
        for op in [Binary::Add, Binary::Mul] {
            let row = g.constant(DType::F32, std::slice::from_ref(&width)).value;
            let result = g.graph.shape(product).to_vec();
            let row = g.graph.broadcast(row, &result);
            value = if g.rng.bool() { g.graph.binary(op, value, row) } else { value };
        }
        g.rounded(
            value,
            (g.most(&depth) * x.magnitude * matrix.magnitude + 4.0) * 4.0,
            0.0,
            g.most(&depth).sqrt() + 2.0,
        )
    });
    let layers: Vec<Tracked> = layers.collect();
    let values: Vec<Value> = layers.iter().map(|layer| layer.value).collect();
    Some(Tracked::among(g.graph.concat(&values, g.graph.rank(x.value) - 1), &layers))
}

fn conv(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let x = if g.graph.rank(x.value) < 3 || g.rng.bool() {
        let mut shape = vec![g.pick(&[1.into(), 2.into(), symbol(0)]), g.pick(&[1, 3, 4, 8, 16, 20, 32, 64]).into()];
        shape.extend((0..g.pick(&[1, 2, 2, 2, 3])).map(|_| g.size()));
        g.fresh(DType::F32, &shape)
    } else {
        x
    };
    let shape = g.shape_of(x);
    let channels = shape[1].known().filter(|&channels| channels > 0)?;
    let groups = Some(g.pick(&[1, 1, 1, 2, channels])).filter(|groups| channels % groups == 0)?;
    let out = groups
        * if groups == channels && groups > 1 { g.pick(&[1, 1, 2, 9]) } else { g.pick(&[1, 3, 8, 16, 19, 32, 64]) };
    let (axes, counts) = g.windows(&shape[2..]);
    let bank: Vec<Dim> =
        [out.into(), (channels / groups).into()].into_iter().chain(axes.iter().map(|axis| axis.size.clone())).collect();
    let ([a, b], terms) = (g.sides(x, &bank)?, g.most(&bank[1..].iter().product()));
    let value =
        g.graph.conv(a.value, b.value, groups as usize, axes, &[&[shape[0].clone(), out.into()], &counts[..]].concat());
    let result = g.products(value, a, b, terms);
    // Winograd's method rounds even whole numbers.
    let may_round = g.graph.dtype(value) == DType::F32 && bank.len() == 4 && bank[2] == 3 && bank[3] == 3;
    Some(Tracked { error: result.error + if may_round { result.magnitude * ROUNDING * 4.0 } else { 0.0 }, ..result })
}

/// As one op, or spelled out for the simplifier to find.
fn attention(g: &mut Generator, x: Tracked) -> Option<Tracked> {
    let x = g.matrices(x);
    let (q, shape) = (g.convert(x, DType::F32).filter(|q| q.magnitude <= 64.0 && q.error < 1e-4)?, g.shape_of(x));
    let [batch @ .., queries, depth] = &shape[..] else { return None };
    let (keys, width) = (g.size(), g.size());
    let matrices = |rows: &Dim, columns: &Dim| [batch, &[rows.clone(), columns.clone()]].concat();
    let [k, v] = [depth, &width].map(|columns| g.operand(DType::F32, &matrices(&keys, columns)));
    let [q, k, v] = [q, k, v].map(|x| g.finite(x));
    let (masks, scale) = (matrices(queries, &keys), g.pick(&[0.125, 0.3, -0.25]));
    let hidden = g.pick(&[f64::NEG_INFINITY, f32::MIN.into(), -3.0]);
    let bias = g.rng.bool().then(|| {
        let (drops, hidden, other) = (g.mask(&masks), g.number(DType::F32, hidden), g.constant(DType::F32, &masks));
        g.graph.select(drops, hidden, other.value)
    });
    let keep = g.rng.bool().then(|| g.mask(&masks));

    let products = g.products(q.value, q, k, g.most(depth));
    let scores = Tracked {
        magnitude: products.magnitude * 0.3 + 8.0,
        error: products.error + (products.magnitude + 8.0) * ROUNDING,
        ..q
    };
    let error = v.error + v.magnitude * (4.0 * scores.error + (16.0 + g.most(&keys).sqrt()) * ROUNDING);
    let value = if g.rng.u8(..3) == 0 {
        let mut order: Vec<usize> = (0..shape.len()).collect();
        order.swap(shape.len() - 2, shape.len() - 1);
        let transposed = g.graph.transpose(k.value, &order);
        let (mut value, fill) = (g.graph.contract(q.value, transposed), g.number(DType::F32, hidden));
        value = g.with_number(Binary::Mul, value, scale);
        value = bias.map_or(value, |bias| g.graph.binary(Binary::Add, value, bias));
        value = keep.map_or(value, |keep| g.graph.select(keep, value, fill));
        let weights = softmax_along(g, Tracked { value, ..scores }, shape.len() - 1);
        g.graph.contract(weights.value, v.value)
    } else {
        let [scale, fill] = [scale, hidden].map(|number| Scalar::float(DType::F32, number));
        let [cap, floor] =
            [1.0, g.pick(&[f32::MIN.into(), -2.0])].map(|x| (g.rng.u8(..3) == 0).then(|| Scalar::float(DType::F32, x)));
        let options = Attention {
            cap,
            floor,
            has_bias: bias.is_some(),
            fill: keep.map(|_| fill),
            zero_nan: g.rng.bool(),
            ..Attention::scaled(scale)
        };
        let operands: Vec<_> = [q.value, k.value, v.value].into_iter().chain(bias).chain(keep).collect();
        g.graph.add(Op::Attention(options), &operands, Type::new(DType::F32, matrices(queries, &width)))
    };
    (scores.error < 0.01).then_some(Tracked { value, magnitude: v.magnitude, error })
}
