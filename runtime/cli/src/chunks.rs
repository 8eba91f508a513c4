//! `run --chunk`: feeds long inputs to a model a piece at a time, and joins what comes out.

use std::ops::Range;
use std::str::FromStr;

use onrush_runtime::{Extent, Port, Session, Tensor};

use crate::{Failure, NamedTensors, Result};

#[derive(Clone, Debug)]
pub struct Chunk {
    dim: String,
    size: usize,
}

impl FromStr for Chunk {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.rsplit_once('=').map(|(dim, size)| (dim, size.parse())) {
            Some((dim, Ok(size @ 1..))) if !dim.is_empty() => Ok(Self { dim: dim.to_owned(), size }),
            _ => Err("expected NAME=N or INPUT[AXIS]=N with N above 0, such as sequence=64 or audio[1]=512"),
        }
    }
}

/// How an input is cut along an axis.
#[derive(Clone, Copy)]
enum Cut {
    Piece(usize),
    /// For an axis named like `past + sequence`, as an attention mask has: all up to the end of the piece.
    SoFar(usize),
}

/// The outputs in the model's order: the last value of each state, and the steps' results joined.
pub fn run(session: &mut Session, inputs: &NamedTensors, chunk: &Chunk) -> Result<Vec<Tensor>> {
    let model = session.model().clone();
    if model.ranks() > 1 && model.artifact().manifest().states.iter().any(|state| state.appends.is_some()) {
        let reason = "its outputs would include caches that are spread over the ranks";
        return Err(Failure::Refused(format!(
            "--chunk cannot feed this sharded model: {reason}; run it without --chunk"
        )));
    }
    let is_state = |name: &str| model.states().any(|(input, _)| input.name == name);
    let ports = || model.inputs().iter().filter(|port| !is_state(&port.name));
    let names = aliases(ports(), &chunk.dim);
    let cut = |name: &str, tensor: &Tensor| {
        let port = ports().find(|port| port.name == name && port.shape.len() == tensor.shape().len())?;
        let piece = (0..port.shape.len()).find(|&axis| names.contains(&format!("{name}[{axis}]")));
        piece.map(Cut::Piece).or_else(|| port.shape.iter().position(|it| mentions(it, &names)).map(Cut::SoFar))
    };
    let inputs: Vec<_> = inputs.iter().map(|(name, tensor)| (name.as_str(), tensor, cut(name, tensor))).collect();
    let length = common_length(&inputs, chunk)?;

    let mut results: Vec<Vec<Tensor>> = model.step_outputs().map(|_| Vec::new()).collect();
    for start in (0..length.max(1)).step_by(chunk.size) {
        let end = length.min(start.saturating_add(chunk.size));
        let piece = |&(_, tensor, cut): &(&str, &Tensor, Option<Cut>)| match cut? {
            Cut::Piece(axis) => Some(slice(tensor, axis, start..end)),
            Cut::SoFar(axis) => Some(slice(tensor, axis, 0..tensor.shape()[axis].saturating_sub(length - end))),
        };
        let pieces = inputs.iter().map(|input| piece(input).transpose()).collect::<Result<Vec<_>>>()?;
        // A state that is given is where the first step starts from.
        let fed = inputs.iter().zip(&pieces).filter(|((name, ..), _)| start == 0 || !is_state(name));
        let fed: Vec<_> =
            fed.map(|(&(name, whole, _), piece)| (name, piece.as_ref().unwrap_or(whole).view())).collect();
        let outputs = session.step(&fed).map_err(|error| Failure::Refused(format!("chunk {start}..{end}: {error}")))?;
        results.iter_mut().zip(outputs).for_each(|(all, output)| all.push(output));
    }

    let mut results = results.into_iter();
    let output = |port: &Port| match model.states().find(|(_, output)| output.name == port.name) {
        Some((input, _)) => Ok(session.state(&input.name)?),
        None => join(port, &results.next().unwrap_or_default(), port.shape.iter().position(|it| mentions(it, &names))),
    };
    model.outputs().iter().map(output).collect()
}

/// All that a dim is called: its name, and `input[axis]` for each axis that has it.
fn aliases<'a>(ports: impl Iterator<Item = &'a Port>, dim: &str) -> Vec<String> {
    let axes =
        ports.flat_map(|port| (0..).zip(&port.shape).map(|(axis, it)| (format!("{}[{axis}]", port.name), &it.name)));
    let axes: Vec<_> = axes.collect();
    let name = axes.iter().find(|(place, _)| place == dim).and_then(|(_, name)| name.as_deref()).unwrap_or(dim);
    let places = axes.iter().filter(|(_, other)| other.as_deref() == Some(name)).map(|(place, _)| place.clone());
    places.chain([name.to_owned()]).collect()
}

/// Whether the name of a size is one of these, or a formula that has one of these in it.
fn mentions(extent: &Extent, names: &[String]) -> bool {
    let Some(formula) = &extent.name else { return false };
    let is_part_of_name = |c: char| c.is_alphanumeric() || c == '_';
    let mut found = names.iter().flat_map(|name| formula.match_indices(name.as_str()));
    found.any(|(at, name)| {
        !formula[..at].ends_with(is_part_of_name) && !formula[at + name.len()..].starts_with(is_part_of_name)
    })
}

fn common_length(inputs: &[(&str, &Tensor, Option<Cut>)], Chunk { dim, .. }: &Chunk) -> Result<usize> {
    let mut lengths = inputs.iter().filter_map(|&(name, tensor, cut)| match cut? {
        Cut::Piece(axis) => Some((name, tensor.shape()[axis])),
        Cut::SoFar(_) => None,
    });
    let Some((first, length)) = lengths.next() else {
        let advice = "`onrush inspect` shows their names, and INPUT[AXIS] names any axis";
        return Err(Failure::Refused(format!("--chunk: no input that is given has a dimension '{dim}'; {advice}")));
    };
    match lengths.find(|&(_, other)| other != length) {
        Some((name, other)) => {
            Err(Failure::Refused(format!("--chunk: '{dim}' is {length} in input '{first}' and {other} in '{name}'")))
        }
        None => Ok(length),
    }
}

fn slice(tensor: &Tensor, axis: usize, range: Range<usize>) -> Result<Tensor> {
    let mut shape = tensor.shape().to_vec();
    let whole = std::mem::replace(&mut shape[axis], range.len());
    let mut piece = Tensor::zeros(tensor.dtype(), &shape)?;
    if !piece.bytes().is_empty() {
        let run = shape[axis + 1..].iter().product::<usize>() * tensor.dtype().size();
        let rows = piece.bytes_mut().chunks_exact_mut(range.len() * run).zip(tensor.bytes().chunks_exact(whole * run));
        rows.for_each(|(to, from)| to.copy_from_slice(&from[range.start * run..range.end * run]));
    }
    Ok(piece)
}

/// Concatenates along an axis, or without one stacks along a new first axis. There is at least one piece.
fn join(port: &Port, pieces: &[Tensor], axis: Option<usize>) -> Result<Tensor> {
    let first = pieces[0].shape();
    let agrees = |piece: &&Tensor| (0..first.len()).all(|it| Some(it) == axis || piece.shape()[it] == first[it]);
    if let Some(other) = pieces.iter().find(|piece| !agrees(piece)) {
        let (name, other) = (&port.name, other.shape());
        return Err(Failure::Refused(format!("output '{name}' cannot be joined: chunks give {first:?} and {other:?}")));
    }
    let mut shape = first.to_vec();
    match axis {
        Some(axis) => shape[axis] = pieces.iter().map(|piece| piece.shape()[axis]).sum(),
        None => shape.insert(0, pieces.len()),
    }
    let mut joined = Tensor::zeros(port.dtype, &shape)?;
    if !joined.bytes().is_empty() {
        let (rows, mut rest) = (shape[..axis.unwrap_or(0)].iter().product::<usize>(), joined.bytes_mut());
        for (row, piece) in (0..rows).flat_map(|row| pieces.iter().map(move |piece| (row, piece.bytes()))) {
            let (to, after) = rest.split_at_mut(piece.len() / rows);
            to.copy_from_slice(&piece[row * to.len()..][..to.len()]);
            rest = after;
        }
    }
    Ok(joined)
}
