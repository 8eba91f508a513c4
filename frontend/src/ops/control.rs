//! If, Loop and Scan.

use onrush_ir::Condition;
use onrush_ir::dim::AtomKind;

use super::prelude::*;
use crate::Error;
use crate::builder::negated;
use crate::import::{Item, Layout, Subgraph};

operators! {
    "If" => branch,
    "Loop" => repeat,
    "Scan" => scan,
}

/// A `Bool` input as a condition, and whether the input is true when that holds.
fn condition_of(flag: Tensor) -> Result<(Condition, bool)> {
    let flag = truth(flag)?;
    let test = |flag: &Dim| match flag.as_atom()?.kind() {
        AtomKind::IfZero(test, then, otherwise) if then + otherwise == 1 => Some((equal(test, 0), then.known()? == 1)),
        _ => None,
    };
    let opposite = || test(&(-&flag + 1)).map(|(condition, polarity)| (condition, !polarity));
    Ok(test(&flag).or_else(opposite).unwrap_or((equal(&flag, 1), true)))
}

/// A `Bool` input as 0 or 1.
fn truth(flag: Tensor) -> Result<Dim> {
    ensure!(flag.dtype() == DType::Bool, "its condition is {}, but must be bool", flag.dtype());
    flag.to_dim()
}

fn branch(node: Node) -> Result<Vec<Item>> {
    let (builder, (condition, polarity)) = (node.builder(), condition_of(node.input(0)?)?);
    let mut graphs = [node.required_graph("then_branch")?, node.required_graph("else_branch")?];
    if !polarity {
        graphs.reverse();
    }
    let take = |holds: bool| graphs[usize::from(!holds)].call(vec![]);
    if let Some(holds) = builder.decide(&condition) {
        return take(holds);
    }
    // Exporters leave branches in that no valid input takes, and that make no sense for this model's shapes.
    let avoid = |holds: bool, problem: String| {
        let avoided = if holds { negated(&condition) } else { condition.clone() };
        require!(builder, avoided, "these inputs take a branch that is invalid: {}", problem);
        take(!holds)
    };
    let (is_older, regions) = (builder.older_dims(), builder.fork());
    let results = match [0, 1].map(|side| builder.inside(regions[side], || take(side == 0))) {
        [Ok(then), Ok(otherwise)] => [then, otherwise],
        [Err(Error::Invalid(problem)), Ok(_)] => return avoid(true, problem),
        [Ok(_), Err(Error::Invalid(problem))] => return avoid(false, problem),
        [Err(Error::Invalid(_)), Err(error)] | [Err(error), _] | [_, Err(error)] => return Err(error),
    };
    ensure!(results[0].len() == results[1].len(), "its branches have different numbers of outputs");
    let pairs = || results[0].iter().zip(&results[1]).map(|(a, b)| (a.layout(), b.layout()));
    if pairs().any(|pair| matches!(pair, (Layout::Tensor(_, a), Layout::Tensor(_, b)) if a != b)) {
        return take(
            builder
                .settle(&condition)
                .map_err(|error| node.constants(0).err().filter(needs_inputs).unwrap_or(error))?,
        );
    }
    let layouts: Vec<Layout> = pairs().map(|(a, b)| Ok(a.join(&b)?.retain_sizes(&is_older))).collect::<Result<_>>()?;
    let tensors = |side: usize| builder.inside(regions[side], || Ok(flatten(builder, &layouts, &results[side])));
    let joined = builder.join(condition.clone(), regions, [&tensors(0)?, &tensors(1)?])?;
    Ok(assemble(&layouts, &mut joined.into_iter()))
}

fn needs_inputs(error: &Error) -> bool {
    matches!(error, Error::NeedsConstants { .. })
}

fn flatten<'a>(builder: &'a Builder, layouts: &[Layout], items: &[Item<'a>]) -> Vec<Tensor<'a>> {
    layouts.iter().zip(items).flat_map(|(layout, item)| layout.flatten(builder, Some(item))).collect()
}

fn assemble<'a>(layouts: &[Layout], tensors: &mut impl Iterator<Item = Tensor<'a>>) -> Vec<Item<'a>> {
    layouts.iter().map(|layout| layout.assemble(tensors)).collect()
}

/// As [`Builder::repeat_while`], for a state of any kind. `body` returns whether to go on, and the state followed by
/// the rows.
pub fn repeat_items<'a>(
    builder: &'a Builder,
    (limit, proceed): (Option<&Dim>, &Dim),
    state: &[Item<'a>],
    rows: usize,
    mut body: impl FnMut(&Dim, Vec<Item<'a>>) -> Result<(Dim, Vec<Item<'a>>)>,
) -> Result<Vec<Item<'a>>> {
    let (is_older, mut layouts) = (builder.older_dims(), state.iter().map(Item::layout).collect_vec());
    // An empty sequence or an absent optional does not show what it will hold, so the loop is built until it does.
    loop {
        let (mut needed, mut last) = (layouts.clone(), vec![]);
        let results =
            builder.repeat_while(limit, proceed, &flatten(builder, &layouts, state), rows, |round, tensors| {
                let (proceed, mut items) = body(round, assemble(&layouts, &mut tensors.iter().copied()))?;
                ensure!(items.len() == state.len() + rows, "its body has the wrong number of outputs");
                let rows = items.split_off(state.len()).iter().map(Item::tensor).try_collect()?;
                last = items.iter().map(Item::layout).collect();
                let joined = layouts.iter().zip(&last).map(|(old, new)| Ok(old.join(new)?.retain_sizes(&is_older)));
                needed = joined.collect::<Result<_>>()?;
                ensure!(needed == layouts, "what it carries changes in kind");
                Ok(Round { state: flatten(builder, &layouts, &items), rows, proceed })
            });
        if needed == layouts {
            let mut tensors = results?.into_iter();
            let state = assemble(&layouts, &mut tensors).into_iter().zip(last).map(|(item, layout)| match layout {
                Layout::Optional(_) => Ok(item),
                _ => item.content(),
            });
            return state.chain(tensors.map(|rows| Ok(rows.into()))).collect();
        }
        layouts = needed;
    }
}

fn repeat(node: Node) -> Result<Vec<Item>> {
    let (builder, body) = (node.builder(), node.required_graph("body")?);
    let limit = node.optional(0).map(Tensor::to_dim).transpose()?;
    let proceed = node.optional(1).map_or(Ok(Dim::ONE), truth)?;
    let state: Vec<Item> = (2..node.items().len()).map(|position| node.item(position).cloned()).try_collect()?;
    let rows =
        body.output_count().checked_sub(state.len() + 1).ok_or_else(|| invalid!("its body has too few outputs"))?;
    repeat_items(builder, (limit.as_ref(), &proceed), &state, rows, |round, state| {
        let leading = [builder.dim(round), builder.scalar(DType::Bool, 1)].into_iter().enumerate();
        let leading = leading.map(|(at, value)| value.reshape(&vec![Dim::ONE; body.declared_rank(at).min(1)]).into());
        let mut results = body.call(leading.chain(state).collect())?;
        Ok((truth(results.remove(0).tensor()?)?, results))
    })
}

/// An attribute of Scan with an entry for each of `count` tensors, 0 by default.
fn entries(node: Node, name: &str, count: usize) -> Result<Vec<i64>> {
    let entries = node.get(name, vec![0; count]);
    ensure!(entries.len() == count, "its attribute '{name}' must have {count} entries");
    Ok(entries)
}

fn scan(node: Node) -> Result<Vec<Tensor>> {
    let (body, scanned) = (node.required_graph("body")?, node.required::<i64>("num_scan_inputs")?);
    let inputs = (usize::from(node.opset < 9)..node.items().len()).map(|position| node.input(position));
    let inputs: Vec<Tensor> = inputs.try_collect()?;
    ensure!((1..=inputs.len() as i64).contains(&scanned), "it cannot scan {scanned} of its {} inputs", inputs.len());
    let (state, scanned) = inputs.split_at(inputs.len() - scanned as usize);
    ensure!(body.output_count() >= state.len(), "its body has too few outputs");
    if node.opset < 9 {
        return scan_batches(node, body, state, scanned);
    }
    let directions = entries(node, "scan_input_directions", scanned.len())?;
    let axes = scanned.iter().zip(entries(node, "scan_input_axes", scanned.len())?);
    let scanned: Vec<Tensor> = axes.map(|(x, axis)| Ok(x.move_axis(x.axis(axis)?, 0))).collect::<Result<_>>()?;
    let mut results = scan_first_axes(body, state, &scanned, &directions)?;
    let stacked = &mut results[state.len()..];
    let [directions, axes] =
        ["scan_output_directions", "scan_output_axes"].map(|name| entries(node, name, stacked.len()));
    for (rows, direction, axis) in itertools::izip!(stacked, directions?, axes?) {
        *rows = if direction == 0 { *rows } else { rows.reverse(0) }.move_axis(0, rows.axis(axis)?);
    }
    Ok(results)
}

fn scan_first_axes<'a>(
    body: Subgraph<'a>,
    state: &[Tensor<'a>],
    scanned: &[Tensor<'a>],
    directions: &[i64],
) -> Result<Vec<Tensor<'a>>> {
    let (builder, length) = (scanned[0].builder(), scanned[0].size(0));
    for x in scanned {
        require!(builder, equal(x.size(0), &length), "it scans inputs of lengths {} and {}", length, x.size(0));
    }
    builder.repeat(&length, state, body.output_count() - state.len(), |round, state| {
        let slices = scanned.iter().zip(directions).map(|(x, &direction)| {
            x.stride(0, if direction == 0 { round.clone() } else { &length - 1 - round }, 1, 1).squeeze(&[0])
        });
        let results = body.call(state.iter().copied().chain(slices).map(Item::from).collect())?;
        let mut results: Vec<Tensor> = results.iter().map(Item::tensor).try_collect()?;
        let rows = results.split_off(state.len());
        Ok(Round::new(results, rows))
    })
}

/// In opset 8 everything has a batch axis in front, and each entry of the batch may have its own length.
fn scan_batches<'a>(
    node: Node<'a>,
    body: Subgraph<'a>,
    state: &[Tensor<'a>],
    scanned: &[Tensor<'a>],
) -> Result<Vec<Tensor<'a>>> {
    let (builder, directions) = (node.builder(), entries(node, "directions", scanned.len())?);
    let (batch, longest) = (scanned[0].size(0), scanned[0].size(1));
    builder.repeat(&batch, &[], body.output_count(), |entry, _| {
        let length = node.optional(0).map_or(Ok(longest.clone()), |lengths| lengths.at(0, entry).to_dim())?;
        let length = builder.size(&length, "a sequence length");
        let state = state.iter().map(|x| x.at(0, entry)).collect_vec();
        let scanned = scanned.iter().map(|x| x.at(0, entry).narrow(0, 0, &length)).collect_vec();
        let mut results = scan_first_axes(body, &state, &scanned, &directions)?;
        for rows in &mut results[state.len()..] {
            *rows = rows.pad_axis(0, 0, &longest - rows.size(0), Scalar::zero(rows.dtype()));
        }
        Ok(Round::new(vec![], results))
    })
}
