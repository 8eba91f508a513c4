//! New inputs and constants, and their random elements.

use fastrand::Rng;
use onrush_ir::dim::known_sizes;
use onrush_ir::{Binary, DType, Dim, Scalar, SymbolKind, Tensor, Type, Value, Weight};

use super::generator::{Generator, Tracked, symbol};

/// The magnitude of inputs and constants.
const SMALL: f64 = 4.0;

impl Generator {
    pub fn number(&mut self, dtype: DType, value: f64) -> Value {
        self.graph.constant(Scalar::float(dtype, value))
    }

    /// `x op number`.
    pub fn with_number(&mut self, op: Binary, x: Value, number: f64) -> Value {
        let number = self.number(self.graph.dtype(x), number);
        self.graph.binary(op, x, number)
    }

    /// A constant, repeated along the axes whose size is not known.
    pub fn constant(&mut self, dtype: DType, shape: &[Dim]) -> Tracked {
        let fits = self.fits(shape);
        let sizes: Vec<usize> = shape.iter().map(|size| size.known().filter(|_| fits).unwrap_or(1) as usize).collect();
        let constant = self.graph.constant(Weight::new("w", random(&mut self.rng, dtype, &sizes, false)));
        Tracked::exact(self.graph.broadcast(constant, shape), magnitude(dtype))
    }

    /// A constant for a product. How many bits its elements need decides how it is stored.
    pub fn weights(&mut self, dtype: DType, shape: &[Dim]) -> Tracked {
        let Some(sizes) = known_sizes(shape).filter(|_| dtype == DType::F32 && self.fits(shape)) else {
            return self.constant(dtype, shape);
        };
        if let &[rows, columns] = &sizes[..]
            && rows % 16 == 0
            && self.rng.bool()
        {
            return self.quantized(rows, columns);
        }
        let (most, shifts) = self.pick(&[(4, 1), (100, 1), (4, 9), (1000, 1), (3000, 1)]);
        let element = |_| Scalar::int(dtype, self.rng.i64(-most..=most) << self.rng.u32(..shifts));
        let elements = Tensor::collect(dtype, &sizes, (0..sizes.iter().product()).map(element));
        Tracked::exact(self.graph.constant(Weight::new("w", elements)), (most << (shifts - 1)) as f64)
    }

    /// `(codes - zeros) * scales`, with a zero and a scale for each block of rows.
    fn quantized(&mut self, rows: usize, columns: usize) -> Tracked {
        let block = Some(self.pick(&[32, 64, 128])).filter(|block| rows.is_multiple_of(*block)).unwrap_or(16);
        let (dtype, range) =
            self.pick(&[(DType::I8, -8..8), (DType::U8, 0..16), (DType::I8, -128..128), (DType::U8, 0..256)]);
        let (whole, zeros) = ([rows / block, block, columns], self.pick(&[0..1, 8..9, 0..16]));
        let [codes, zeros, scales] =
            [(dtype, block, range), (dtype, 1, zeros), (DType::F32, 1, -2..3)].map(|(dtype, rows, range)| {
                let elements = (0..whole[0] * rows * columns).map(|_| Scalar::int(dtype, self.rng.i64(range.clone())));
                let compact = Weight::new("w", Tensor::collect(dtype, &[whole[0], rows, columns], elements));
                let spread = self.graph.constant(compact.broadcast(&whole).reshape(&[whole[0] * block, columns]));
                self.graph.cast(spread, DType::F32)
            });
        let centred = self.graph.binary(Binary::Sub, codes, zeros);
        Tracked::exact(self.graph.binary(Binary::Mul, centred, scales), 512.0)
    }

    /// A new input, or a constant where there can be none.
    pub fn fresh(&mut self, dtype: DType, shape: &[Dim]) -> Tracked {
        let is_of_inputs =
            shape.iter().flat_map(Dim::symbols).all(|symbol| matches!(symbol.kind, SymbolKind::Axis { .. }));
        if self.depth > 0 || !is_of_inputs {
            return self.constant(dtype, shape);
        }
        self.inputs.push(Type::new(dtype, shape));
        Tracked::exact(self.graph.input(self.inputs.len() - 1, Type::new(dtype, shape)), magnitude(dtype))
    }

    /// Any value of this type: an earlier one, or a new one that may repeat along some axes.
    pub fn operand(&mut self, dtype: DType, shape: &[Dim]) -> Tracked {
        let earlier: Vec<Tracked> = self.pool.iter().copied().filter(|x| self.graph.shape(x.value) == shape).collect();
        if let Some(x) = self.rng.choice(earlier).filter(|_| self.rng.u8(..3) != 0)
            && let Some(converted) = self.convert(x, dtype)
        {
            return converted;
        }
        let repeats = self.rng.bool();
        let own = shape.iter().map(|size| match self.rng.u8(..12) {
            0..5 if repeats => Dim::ONE,
            5 if repeats => symbol(0).modulo(2).if_zero(1, size),
            _ => size.clone(),
        });
        let own: Vec<Dim> = own.collect();
        let x = if self.rng.u8(..3) == 0 { self.constant(dtype, &own) } else { self.fresh(dtype, &own) };
        Tracked { value: self.graph.broadcast(x.value, shape), ..x }
    }

    pub fn exact_operand(&mut self, dtype: DType, shape: &[Dim]) -> Tracked {
        Some(self.operand(dtype, shape)).filter(|x| x.error == 0.0).unwrap_or_else(|| self.fresh(dtype, shape))
    }
}

pub fn magnitude(dtype: DType) -> f64 {
    if dtype.is_float() { SMALL } else { 2f64.powi(dtype.bits() as i32) }
}

pub fn random(rng: &mut Rng, dtype: DType, shape: &[usize], special: bool) -> Tensor {
    let extremes = rng.bool();
    let element = |_| match rng.u8(..64) {
        _ if dtype == DType::Bool || dtype.is_storage_only() => Scalar::from_bits(dtype, rng.u64(..1 << dtype.bits())),
        rare @ 0..4 if dtype.is_float() && special => {
            Scalar::float(dtype, [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0][rare as usize])
        }
        0..3 if dtype.is_integer() => [Scalar::lowest(dtype), Scalar::highest(dtype)][rng.usize(..2)],
        4..32 if dtype.is_integer() && extremes => Scalar::from_bits(dtype, rng.u64(..)),
        _ => Scalar::int(dtype, rng.i64(-SMALL as i64..=SMALL as i64)),
    };
    Tensor::collect(dtype, shape, (0..shape.iter().product()).map(element))
}
