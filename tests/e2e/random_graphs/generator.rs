//! Grows a graph one random step at a time.
//!
//! No tolerance is guessed. Floats start as small whole numbers, on which most arithmetic is exact in any order, and each
//! value carries a bound on its magnitude and on its error. Only exact values reach an op that has a step in it.

use fastrand::Rng;
use onrush_ir::dim::known_sizes;
use onrush_ir::{DType, Dim, Graph, Model, Op, Symbol, SymbolKind, Tensor, Type, Value};

use super::operands::random;
use super::{arithmetic, moves, regions, sums};

const SIZES: &[i64] = &[1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 65, 130];
const RUNS: usize = 5;
const MOST_ELEMENTS: i128 = 40_000;

/// One case in five is short and has sizes like these, which cross the blocks of the schedules.
const LARGE_SIZES: &[i64] = &[64, 96, 128, 191, 256, 257, 300, 520, 800, 1601];
const MOST_LARGE_ELEMENTS: i128 = 300_000;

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
    pub inputs: Vec<Type>,
    sizes: [[i64; 3]; RUNS],
    variables: u32,
    pub is_large: bool,
}

impl Generator {
    /// With `special`, some runs have NaN and infinities among their inputs.
    pub fn case(rng: Rng, special: bool) -> Case {
        Generator::longer_case(rng, special, 0)
    }

    /// The same with so many more steps.
    pub fn longer_case(mut rng: Rng, special: bool, more: usize) -> Case {
        let mut sizes = [(); RUNS].map(|()| [9, 17, SIZES.len()].map(|choices| SIZES[rng.usize(..choices)]));
        sizes[0][rng.usize(..3)] = 0;
        let is_large = rng.u8(..5) == 0 && more == 0;
        sizes[RUNS - 2..].iter_mut().filter(|_| is_large).for_each(|sizes| sizes[2] = LARGE_SIZES[rng.usize(..8)]);
        let inputs = vec![Type::new(DType::Bool, [0, 1, 2].map(symbol))];
        let mut generator =
            Generator { rng, graph: Graph::default(), pool: vec![], depth: 0, inputs, sizes, variables: 0, is_large };
        let (dtype, shape) = (generator.dtype(), generator.shape());
        let first = generator.fresh(dtype, &shape);
        generator.pool.push(first);
        let steps = generator.rng.usize(2..if is_large { 6 } else { 14 });
        generator.grow(steps + more);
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
        let mut model = crate::models::of_graph(self.graph, &self.inputs);
        // A failure then names the value in the printed graph.
        model.outputs.iter_mut().zip(&outputs).for_each(|(name, output)| *name += &format!("={}", output.value));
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
            0 if self.rng.bool() => self.pick(&DType::ALL[13..]),
            1..4 => self.pick(&DType::ALL[..13]),
            _ => DType::F32,
        }
    }

    pub fn size(&mut self) -> Dim {
        match self.rng.u8(..60) {
            0 => Dim::ZERO,
            1..24 => symbol(self.rng.u32(..3)),
            24..44 if self.is_large => self.pick(LARGE_SIZES).into(),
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

    pub fn fits(&self, shape: &[Dim]) -> bool {
        let elements =
            |sizes| shape.iter().map(|size| with_sizes(size, sizes).range().max.max(1)).fold(1, i128::saturating_mul);
        self.sizes
            .iter()
            .all(|sizes| elements(sizes) <= if self.is_large { MOST_LARGE_ELEMENTS } else { MOST_ELEMENTS })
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
