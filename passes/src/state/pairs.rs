//! Finds the pairs of an input and an output that are states.
//!
//! A cache shows in the graph's structure. Its present holds the elements of its past, which are only moved and never
//! computed with, and more besides. The two differ in the size of one axis. And some other output depends on the past,
//! or else there would be no point in keeping it.

use itertools::Itertools;
use onrush_ir::artifact::StartSize;
use onrush_ir::{Dim, Graph, Model, Op, ScalarOp, Value};

use super::{input_value, is_of_inputs};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pair {
    pub input: usize,
    pub output: usize,
    /// The axis along which a cache grows.
    pub grows: Option<usize>,
}

/// The named pairs and the caches, in the order of their inputs.
pub(super) fn find(model: &Model, named: &[(String, String)]) -> Result<Vec<Pair>, String> {
    let overlap = |a: &Pair, b: &Pair| a.input == b.input || a.output == b.output;
    let (mut pairs, extensions) = (Vec::<Pair>::new(), extensions(model));
    for (input, output) in named {
        let refuse = |problem| format!("output '{output}' cannot be carried into input '{input}': {problem}");
        let pair = resolve(model, input, output).map_err(refuse)?;
        if pairs.iter().any(|other| overlap(other, &pair)) {
            return Err(refuse("one of them is in another pair".into()));
        }
        let same = extensions.iter().find(|other| (other.input, other.output) == (pair.input, pair.output));
        pairs.push(*same.unwrap_or(&pair));
    }
    let found = caches(&model.variants[0].graph, extensions)
        .into_iter()
        .filter(|cache| !pairs.iter().any(|pair| overlap(pair, cache)))
        .collect_vec();
    Ok(pairs.into_iter().chain(found).sorted_by_key(|pair| pair.input).collect())
}

fn resolve(model: &Model, input: &str, output: &str) -> Result<Pair, String> {
    let position = |kind: &str, names: Vec<&String>, name: &str| {
        let known = names.iter().take(12).map(|name| format!("'{name}'")).join(", ");
        let more = if names.len() > 12 { " and more" } else { "" };
        let missing = format!("the model has no {kind} '{name}'; it has {known}{more}");
        names.iter().position(|other| *other == name).ok_or(missing)
    };
    let pair = Pair {
        input: position("input", model.inputs.iter().map(|input| &input.name).collect(), input)?,
        output: position("output", model.outputs.iter().collect(), output)?,
        grows: None,
    };
    if !fits(model, pair) {
        let (port, graph) = (&model.inputs[pair.input], &model.variants[0].graph);
        let (given, shape) = (&graph[graph.outputs[pair.output]].ty, port.shape.iter().format(", "));
        return Err(format!("the output is {given}, and the input takes {}[{shape}]", port.dtype));
    }
    Ok(pair)
}

/// Whether the input could take the output.
fn fits(model: &Model, Pair { input, output, .. }: Pair) -> bool {
    let (port, graph) = (&model.inputs[input], &model.variants[0].graph);
    let ty = &graph[graph.outputs[output]].ty;
    let mut sizes = ty.shape.iter().zip(&port.shape);
    (ty.dtype, ty.shape.len()) == (port.dtype, port.shape.len())
        && sizes.all(|(size, extent)| !size.below(extent.min) && !Dim::new(extent.max).below(size))
}

/// Each output that is an input with more added along one axis.
fn extensions(model: &Model) -> Vec<Pair> {
    let graph = &model.variants[0].graph;
    let inputs = (0..model.inputs.len()).map(|input| Some(Trace { input, is_extended: false })).collect_vec();
    let extension = |(output, trace): (usize, Option<Trace>)| {
        let pair = Pair { input: trace.filter(|trace| trace.is_extended)?.input, output, grows: None };
        let past = input_value(graph, pair.input).filter(|_| fits(model, pair))?;
        let (past, present) = (graph.shape(past), graph.shape(graph.outputs[output]));
        let may_grow = |&axis: &usize| {
            let follows = present[axis].symbols().any(|symbol| past[axis].mentions(symbol));
            past[axis].known().is_none() && past[axis] != present[axis] && (follows || !is_of_inputs(&present[axis]))
        };
        // Sizes that a branch or the data decide may hide that they are equal. A cache has its sequence after its batch.
        Some(Pair { grows: Some((0..past.len()).rfind(may_grow)?), ..pair })
    };
    traces(graph, &inputs).into_iter().enumerate().filter_map(extension).collect()
}

/// The extensions on whose input another output depends.
fn caches(graph: &Graph, extensions: Vec<Pair>) -> Vec<Pair> {
    let mut pairs = extensions.into_iter().unique_by(|pair| pair.input).collect_vec();
    let mut is_read = vec![false; graph.len()];
    let others = (0..graph.outputs.len()).filter(|&output| pairs.iter().all(|pair| pair.output != output));
    others.for_each(|output| is_read[graph.outputs[output].index()] = true);
    for (value, node) in graph.nodes().rev() {
        if is_read[value.index()] {
            node.operands.iter().for_each(|operand| is_read[operand.index()] = true);
        }
    }
    pairs.retain(|pair| input_value(graph, pair.input).is_some_and(|past| is_read[past.index()]));
    pairs
}

/// The input whose elements a value starts with.
#[derive(Clone, Copy)]
struct Trace {
    input: usize,
    /// Whether others have been added to them.
    is_extended: bool,
}

/// The trace of each output, given that of each input.
fn traces(graph: &Graph, inputs: &[Option<Trace>]) -> Vec<Option<Trace>> {
    let mut all: Vec<Option<Trace>> = Vec::with_capacity(graph.len());
    let mut branches: Vec<(Value, [Vec<Option<Trace>>; 2])> = vec![];
    for (value, node) in graph.nodes() {
        let of = |operand: &Value| all[operand.index()];
        let trace = match &node.op {
            Op::Input(input) => inputs[*input as usize],
            Op::Reshape | Op::Transpose { .. } | Op::Slice { .. } | Op::Map(ScalarOp::Cast(_)) => of(&node.operands[0]),
            Op::Scatter { combine: None, .. } | Op::UpdateSlice { .. } => of(&node.operands[0]),
            Op::Concat { .. } | Op::Pad { .. } => {
                of(&node.operands[0]).map(|trace| Trace { is_extended: true, ..trace })
            }
            Op::Map(ScalarOp::Select) => node.operands[1..].iter().find_map(of),
            Op::If(branch) => {
                let captured = node.operands.iter().map(of).collect_vec();
                branches.push((value, [&branch.then, &branch.otherwise].map(|arm| traces(arm, &captured))));
                None
            }
            Op::Result(index) => {
                let arms = branches.iter().find(|(branch, _)| *branch == node.operands[0]);
                arms.and_then(|(_, arms)| arms.iter().find_map(|arm| arm[*index as usize]))
            }
            _ => None,
        };
        all.push(trace);
    }
    graph.outputs.iter().map(|output| all[output.index()]).collect()
}

/// A cache starts empty. Any other dynamic size follows an input that is known or named to have the same, or is 1.
pub(super) fn start(model: &Model, pair: Pair, all: &[Pair]) -> Vec<StartSize> {
    let graph = &model.variants[0].graph;
    let size = |input: usize, axis: usize| input_value(graph, input).map(|value| &graph.shape(value)[axis]);
    let others = (0..model.inputs.len()).filter(|&input| all.iter().all(|pair| pair.input != input));
    let axes = others.flat_map(|input| (0..model.inputs[input].shape.len()).map(move |axis| (input, axis)));
    let axes = axes.collect_vec();

    let extents = model.inputs[pair.input].shape.iter().enumerate();
    let start = extents.map(|(axis, extent)| {
        if extent.fixed().is_some() {
            return StartSize::Fixed(extent.min);
        }
        if pair.grows == Some(axis) {
            return StartSize::Fixed(0);
        }
        let own = [size(pair.input, axis), Some(&graph.shape(graph.outputs[pair.output])[axis])];
        let is_equal = |&&(input, axis): &&(usize, usize)| size(input, axis).is_some_and(|it| own.contains(&Some(it)));
        let is_namesake = |&&(input, axis): &&(usize, usize)| {
            extent.name.is_some() && model.inputs[input].shape[axis].name == extent.name
        };
        match axes.iter().find(is_equal).or_else(|| axes.iter().find(is_namesake)) {
            Some(&(input, axis)) => StartSize::Like { input: input as u32, axis: axis as u32 },
            None => StartSize::Fixed(1.clamp(extent.min, extent.max)),
        }
    });
    start.collect()
}
