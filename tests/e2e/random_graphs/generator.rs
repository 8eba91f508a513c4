//! Grows a graph one random step at a time.
//!
//! No tolerance is guessed. Floats start as small whole numbers, on which most arithmetic is exact in any order, and each
//! value carries a bound on its magnitude and on its error. Only exact values reach an op that has a step in it.

use fastrand::Rng;
use onrush_ir::dim::known_sizes;
use onrush_ir::{
    Binary, DType, Dim, Extent, Graph, Input, Model, Op, Scalar, Symbol, SymbolKind, Tensor, Type, Value, Variant,
    Weight,
};

use super::{arithmetic, moves, regions, sums};

const SIZES: &[i64] = &[1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 65, 130];
const RUNS: usize = 5;
const MOST_ELEMENTS: i128 = 40_000;

/// The magnitude of inputs and constants.
const SMALL: f64 = 4.0;

pub struct Case {
    pub model: Model,
    /// For each output, how far an element may be off.
    pub errors: Vec<f64>,
    pub runs: Vec<Vec<Tensor>>,
}

#[derive(Clone, Copy)]
pub struct Tracked {
    pub value: Value,
    /// Of the finite elements.
    pub magnitude: f64,
    /// If this is 0, the finite elements are whole numbers.
    pub error: f64,
}

impl Tracked {
    pub fn exact(value: Value, magnitude: f64) -> Tracked {
        Tracked { value, magnitude, error: 0.0 }
    }

    /// A value made of the elements of others.
    pub fn among(value: Value, sources: &[Tracked]) -> Tracked {
        let most = |part: fn(&Tracked) -> f64| sources.iter().map(part).fold(0.0, f64::max);
        Tracked { value, magnitude: most(|x| x.magnitude), error: most(|x| x.error) }
    }
}

/// Adds a few nodes on top of a value. It may decline.
pub type Step = fn(&mut Generator, Tracked) -> Option<Tracked>;

pub struct Generator {
    pub rng: Rng,
    /// The region that is being built, and its values.
    pub graph: Graph,
    pub pool: Vec<Tracked>,
    pub depth: usize,
    /// The first input has no other use than to give the three dynamic dims their sizes.
    inputs: Vec<Type>,
    sizes: [[i64; 3]; RUNS],
    variables: u32,
}

impl Generator {
    /// With `special`, some runs have NaN and infinities among their inputs.
    pub fn case(mut rng: Rng, special: bool) -> Case {
        let mut sizes = [(); RUNS].map(|()| [9, 17, SIZES.len()].map(|choices| SIZES[rng.usize(..choices)]));
        sizes[0][rng.usize(..3)] = 0;
        let inputs = vec![Type::new(DType::Bool, [0, 1, 2].map(symbol))];
        let mut generator =
            Generator { rng, graph: Graph::default(), pool: vec![], depth: 0, inputs, sizes, variables: 0 };
        let (dtype, shape) = (generator.dtype(), generator.shape());
        let first = generator.fresh(dtype, &shape);
        generator.pool.push(first);
        let steps = generator.rng.usize(2..14);
        generator.grow(steps);
        generator.finish(special)
    }

    pub fn grow(&mut self, steps: usize) {
        let (all, goal) =
            ([arithmetic::STEPS, moves::STEPS, sums::STEPS, regions::STEPS].concat(), self.pool.len() + steps);
        while self.pool.len() < goal {
            let x = if self.rng.u8(..3) == 0 { self.any() } else { self.pool[self.pool.len() - 1] };
            let before = (self.graph.clone(), self.inputs.len());
            let result = self.pick(&all)(self, x);
            let is_small = |(_, node): (Value, &onrush_ir::Node)| node.ty.shape.len() <= 6 && self.fits(&node.ty.shape);
            match result.filter(|_| self.graph.nodes().skip(before.0.len()).all(is_small)) {
                Some(result) => {
                    let result = self.moderate(result);
                    self.pool.push(result);
                }
                None => {
                    self.graph = before.0;
                    self.inputs.truncate(before.1);
                }
            }
        }
    }

    fn finish(mut self, special: bool) -> Case {
        let users = self.graph.users();
        let outputs: Vec<Tracked> =
            self.pool.iter().copied().filter(|x| users[x.value.index()].is_empty() || self.rng.u8(..8) == 0).collect();
        self.graph.outputs = outputs.iter().map(|output| output.value).collect();
        let extent = |size: &Dim| Extent {
            name: None,
            min: size.known().unwrap_or(0),
            max: size.known().unwrap_or(onrush_ir::MAX_ELEMENTS),
        };
        let input = |(index, ty): (usize, &Type)| Input {
            name: format!("x{index}"),
            dtype: ty.dtype,
            shape: ty.shape.iter().map(extent).collect(),
            default: None,
        };
        let model = Model {
            info: Default::default(),
            inputs: self.inputs.iter().enumerate().map(input).collect(),
            outputs: outputs.iter().enumerate().map(|(index, output)| format!("y{index}={}", output.value)).collect(),
            variants: vec![Variant { guards: vec![], graph: self.graph }],
        };
        let runs = self.sizes.iter().enumerate().map(|(run, sizes)| {
            let tensor = |ty: &Type| {
                let shape: Vec<Dim> = ty.shape.iter().map(|size| with_sizes(size, sizes)).collect();
                random(&mut self.rng, ty.dtype, &known_sizes(&shape).unwrap(), special && run % 2 == 1)
            };
            self.inputs.iter().map(tensor).collect()
        });
        Case { model, errors: outputs.iter().map(|output| output.error).collect(), runs: runs.collect() }
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn any(&mut self) -> Tracked {
        self.pool[self.rng.usize(..self.pool.len())]
    }

    pub fn dtype(&mut self) -> DType {
        match self.rng.u8(..10) {
            0 => self.pick(DType::ALL),
            1..4 => self.pick(&DType::ALL[..13]),
            _ => DType::F32,
        }
    }

    pub fn size(&mut self) -> Dim {
        match self.rng.u8(..60) {
            0 => Dim::ZERO,
            1..24 => symbol(self.rng.u32(..3)),
            _ => self.pick(SIZES).into(),
        }
    }

    pub fn shape(&mut self) -> Vec<Dim> {
        let rank = self.pick(&[0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4]);
        let shape: Vec<Dim> = (0..rank).map(|_| self.size()).collect();
        if self.fits(&shape) { shape } else { self.shape() }
    }

    pub fn shape_of(&self, x: Tracked) -> Vec<Dim> {
        self.graph.shape(x.value).to_vec()
    }

    pub fn dtype_of(&self, x: Tracked) -> DType {
        self.graph.dtype(x.value)
    }

    pub fn axis(&mut self, x: Tracked) -> Option<usize> {
        self.rng.choice(0..self.graph.rank(x.value))
    }

    pub fn variable(&mut self, most: i64) -> Symbol {
        self.variables += 1;
        Symbol::variable(self.variables - 1).within(0, most)
    }

    /// The greatest that a size is in any run.
    pub fn most(&self, size: &Dim) -> f64 {
        self.sizes.iter().map(|sizes| with_sizes(size, sizes).range().max).max().unwrap() as f64
    }

    fn fits(&self, shape: &[Dim]) -> bool {
        let elements =
            |sizes| shape.iter().map(|size| with_sizes(size, sizes).range().max.max(1)).fold(1, i128::saturating_mul);
        self.sizes.iter().all(|sizes| elements(sizes) <= MOST_ELEMENTS)
    }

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

    /// Whether a value is an input or a constant, whose bits are all as given.
    pub fn is_given(&self, x: Tracked) -> bool {
        self.depth == 0 && matches!(self.graph[x.value].op, Op::Input(_) | Op::Constant(_))
    }
}

pub fn symbol(axis: u32) -> Dim {
    Symbol::axis(0, axis, ["a", "b", "c"][axis as usize]).into()
}

fn with_sizes(size: &Dim, sizes: &[i64; 3]) -> Dim {
    size.substitute(|symbol| {
        if let SymbolKind::Axis { axis, .. } = symbol.kind { Some(sizes[axis as usize].into()) } else { None }
    })
}

pub fn magnitude(dtype: DType) -> f64 {
    if dtype.is_float() { SMALL } else { 2f64.powi(dtype.bits() as i32) }
}

fn random(rng: &mut Rng, dtype: DType, shape: &[usize], special: bool) -> Tensor {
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
