//! Compares compiled code with the reference interpreter, and finds the node at which they part.
//!
//! Making every tensor an output would undo fusion, and hide the faults that it causes. So the model is first checked as
//! it is. If an output differs, a binary search compiles ever closer prefixes of the graph, each of which returns only
//! what the rest would have read.
//!
//! This module is public for the `onrush` program and the project's own tests, and may change in any release.

use std::fmt;
use std::path::Path;

use onrush_ir::interpret::{self, Interpreter};
use onrush_ir::{Graph, Model, Op, Scalar, Tensor, Value, Variant};
use serde::Serialize;

use crate::runtime::{self, LoadOptions, Session, TensorView};
use crate::source::Source;
use crate::{Error, Options, output, pipeline};

/// Writes the artifact for a model. Tests pass one that plants a fault.
pub type Compile<'a> = &'a dyn Fn(Model, &Path) -> Result<(), Error>;

/// A model, and its compiled form.
pub struct Verifier {
    model: Model,
    compiled: runtime::Model,
    load: LoadOptions,
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub outputs: Vec<Comparison>,
    /// The first node whose result differs. There is one exactly if an output does.
    pub first_difference: Option<Comparison>,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    /// Of the output, or of the node.
    pub name: String,
    /// The largest error, as a fraction of the largest finite magnitude in the reference.
    pub error: f64,
    /// The worst difference, if that is beyond the tolerance.
    pub difference: Option<String>,
}

impl Verifier {
    pub fn open(path: &Path, options: &Options) -> Result<Verifier, Error> {
        let options = &options.for_device()?;
        Verifier::loading(Source::File(path).import(options)?, &compiler(options), &options.load)
    }

    pub fn new(model: Model, compile: Compile) -> Result<Verifier, Error> {
        Verifier::loading(model, compile, &LoadOptions::default())
    }

    fn loading(model: Model, compile: Compile, load: &LoadOptions) -> Result<Verifier, Error> {
        let file = output::temporary()?;
        compile(model.clone(), file.path())?;
        Ok(Verifier { compiled: runtime::Model::load_with(file.path(), load)?, model, load: load.clone() })
    }

    pub fn compiled(&self) -> &runtime::Model {
        &self.compiled
    }

    /// Runs the compiled model. An input that is `None` takes its default.
    pub fn run(&self, inputs: &[Option<Tensor>]) -> Result<Vec<Tensor>, runtime::Error> {
        let given =
            self.model.inputs.iter().zip(inputs).filter_map(|(port, input)| Some((&port.name, input.as_ref()?)));
        let aligned = given.map(|(name, x)| Ok((name, runtime::Tensor::from_bytes(x.dtype(), x.shape(), x.bytes())?)));
        let aligned: Vec<_> = aligned.collect::<Result<_, runtime::Error>>()?;
        let views: Vec<_> = aligned.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect();
        Ok(Session::new(&self.compiled).run(&views)?.iter().map(|output| copied(output.view())).collect())
    }

    /// Floats may be off by `tolerance` times the largest finite magnitude of their tensor. All else must be equal.
    pub fn check(&self, given: &[(&str, TensorView)], tolerance: f64, compile: Compile) -> Result<Verdict, Error> {
        let find = |name: &str| given.iter().find(|(other, _)| *other == name).map(|&(_, view)| copied(view));
        let inputs: Vec<Option<Tensor>> = self.model.inputs.iter().map(|input| find(&input.name)).collect();
        let outputs = self.compare(&inputs, tolerance)?;
        if outputs.iter().all(|output| output.difference.is_none()) {
            return Ok(Verdict { outputs, first_difference: None });
        }

        let graph = &Interpreter::for_model(&self.model, &inputs)?.variant(&self.model).graph;
        let ends = node_ends(graph);
        let first_differing = |all: Vec<Comparison>| all.into_iter().find(|x| x.difference.is_some());
        // The prefixes up to `low` agree, and the one up to `high` differs, or is the whole graph.
        let (mut low, mut high, mut found) = (0, ends.len(), None);
        while low < high {
            let middle = low.midpoint(high);
            match first_differing(
                Verifier::loading(self.prefix(graph, ends[middle]), compile, &self.load)?
                    .compare(&inputs, tolerance)?,
            ) {
                Some(difference) => (high, found) = (middle, Some(difference)),
                None => low = middle + 1,
            }
        }
        let first_difference = match found {
            Some(found) => Some(Comparison { name: graph[ends[high]].origin.to_string(), ..found }),
            None => outputs.iter().zip(&graph.outputs).find(|(output, _)| output.difference.is_some()).map(
                |(output, &value)| Comparison {
                    name: graph[value].origin.to_string(),
                    difference: output.difference.clone(),
                    ..*output
                },
            ),
        };
        Ok(Verdict { outputs, first_difference })
    }

    fn compare(&self, inputs: &[Option<Tensor>], tolerance: f64) -> Result<Vec<Comparison>, Error> {
        let (found, expected) = (self.run(inputs)?, interpret::run(&self.model, inputs)?);
        let pairs = self.model.outputs.iter().zip(found.iter().zip(&expected));
        Ok(pairs.map(|(name, (found, expected))| Comparison::of(name, found, expected, tolerance)).collect())
    }

    /// The model that stops after `end`.
    fn prefix(&self, whole: &Graph, end: Value) -> Model {
        let mut graph = Graph::default();
        for (_, node) in whole.nodes().take(end.index() + 1) {
            graph.origin = node.origin.clone();
            graph.add(node.op.clone(), &node.operands, node.ty.clone());
        }
        let later = whole.nodes().skip(end.index() + 1).flat_map(|(_, node)| &node.operands).chain(&whole.outputs);
        let is_computed = |value: &Value| !(whole[*value].operands.is_empty() || whole[*value].op.has_effect());
        let live: std::collections::BTreeSet<Value> =
            later.copied().filter(|&x| x <= end).filter(is_computed).collect();
        graph.outputs = live.into_iter().collect();
        let outputs = graph.outputs.iter().map(Value::to_string).collect();
        let variants = vec![Variant { guards: vec![], graph: graph.pruned() }];
        Model { info: self.model.info.clone(), inputs: self.model.inputs.clone(), outputs, variants }
    }
}

/// The compiler as it ships.
pub fn compiler(options: &Options) -> impl Fn(Model, &Path) -> Result<(), Error> {
    // Only the main entry is compared, and a model that stops early lacks the outputs that states name.
    let options = Options { states: vec![], ..options.clone() };
    move |model, path| pipeline::compile(model, path, &options.for_device()?).map(drop)
}

/// The last value that each of the model's nodes became.
fn node_ends(graph: &Graph) -> Vec<Value> {
    let computed: Vec<_> =
        graph.nodes().filter(|(_, node)| !matches!(node.op, Op::Input(_) | Op::Constant(_))).collect();
    computed.chunk_by(|(_, a), (_, b)| a.origin == b.origin).map(|values| values[values.len() - 1].0).collect()
}

fn copied(view: TensorView) -> Tensor {
    Tensor::new(view.dtype(), view.shape(), view.bytes().to_vec())
}

impl From<interpret::Error> for Error {
    fn from(error: interpret::Error) -> Error {
        Error::Internal(format!("the reference interpreter stopped where compiled code did not: {error}"))
    }
}

impl Comparison {
    fn of(name: &str, found: &Tensor, expected: &Tensor, tolerance: f64) -> Comparison {
        if found.shape() != expected.shape() {
            let difference = format!("the shape is {:?}, not {:?}", found.shape(), expected.shape());
            return Comparison { name: name.into(), error: f64::INFINITY, difference: Some(difference) };
        }
        let scale =
            expected.iter().map(|x| x.to_f64().abs()).filter(|x| x.is_finite()).fold(f64::MIN_POSITIVE, f64::max);
        let errors = found.iter().zip(expected.iter()).map(|(a, b)| distance(a, b) / scale).enumerate();
        let (at, error) = errors.fold((0, 0.0), |worst, next| if next.1 > worst.1 { next } else { worst });
        let allowed = if expected.dtype().is_float() { tolerance.max(resolution(expected)) } else { 0.0 };
        let difference = (error > allowed).then(|| {
            let position = position(at, expected.shape());
            format!("element {position:?} of {:?} is {}, not {}", expected.shape(), found.get(at), expected.get(at))
        });
        Comparison { name: name.into(), error, difference }
    }
}

/// How far apart two elements are. NaN is equal to NaN, and infinitely far from anything else.
pub fn distance(a: Scalar, b: Scalar) -> f64 {
    let (x, y) = (a.to_f64(), b.to_f64());
    match () {
        _ if !a.dtype().is_float() => a.to_i128().abs_diff(b.to_i128()) as f64,
        _ if x == y || (x.is_nan() && y.is_nan()) => 0.0,
        _ if x.is_nan() || y.is_nan() => f64::INFINITY,
        _ => (x - y).abs(),
    }
}

/// Four units in the last place. No tolerance below that makes sense for a half float.
fn resolution(floats: &Tensor) -> f64 {
    let one = Scalar::int(floats.dtype(), 1);
    if floats.dtype().size() == 2 { distance(one, Scalar::from_bits(one.dtype(), one.bits() + 4)) } else { 0.0 }
}

fn position(offset: usize, shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| offset / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect()
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.difference {
            None => write!(f, "matches (error {:.1e})", self.error),
            Some(difference) => write!(f, "differs (error {:.1e}): {difference}", self.error),
        }
    }
}
