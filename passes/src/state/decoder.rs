//! Recognises a language model, and specialises it to generating one sequence.
//!
//! The batch is then 1, the mask is all ones, every cache has one length, and only the last position's logits matter.
//! That settles most guards, and leaves attention nothing to look up but its keys and values.

use std::collections::HashMap;

use itertools::Itertools;
use onrush_ir::artifact::{Decoder, StartSize, State};
use onrush_ir::dim::decide;
use onrush_ir::{Binary, Condition, DType, Dim, Fragment, Graph, MAX_ELEMENTS, Model, Op, Requirement, Scalar};
use onrush_ir::{Symbol, SymbolKind, Variant, Weight};

use super::last::only_last;
use super::roles::{Role, roles};

/// The decoder's ports and its model, if the model is one.
pub(super) fn specialize(model: &Model, states: &[State]) -> Option<(Decoder, Model)> {
    let (roles, logits) = roles(model, states)?;
    let sizes = Sizes::new(model, states, &roles)?;
    let mut variants = vec![];
    for variant in &model.variants {
        let guards = variant.guards.iter().map(|guard| guard.map(&mut |dim| sizes.apply(dim)));
        let guards = guards.filter(|guard| decide(guard) != Some(true)).unique().collect_vec();
        if guards.iter().all(|guard| decide(guard).is_none()) {
            let is_last = guards.is_empty();
            variants.push(Variant { guards, graph: graph(&variant.graph, &sizes, &roles, logits) });
            if is_last {
                break;
            }
        }
    }

    // The inputs that the graph now makes for itself stay, unread, so that the others keep their numbers.
    let mut inputs = model.inputs.clone();
    for (input, _) in inputs.iter_mut().zip(&roles).filter(|(_, role)| matches!(role, Role::Mask | Role::HasPast)) {
        input.default = Some(Weight::from(Scalar::zero(input.dtype)).reshape(&vec![1; input.shape.len()]));
    }
    let with_role = |wanted: Role| roles.iter().positions(move |role| *role == wanted).map(|input| input as u32);
    let decoder = Decoder {
        tokens: with_role(Role::Tokens).next()?,
        positions: with_role(Role::Positions).collect(),
        logits: logits as u32,
        longest: sizes.longest,
    };
    Some((decoder, Model { info: model.info.clone(), inputs, outputs: model.outputs.clone(), variants }))
}

fn graph(old: &Graph, sizes: &Sizes, roles: &[Role], logits: usize) -> Graph {
    let old = old.map_all_dims(&|dim| sizes.apply(dim));
    let mut checks = Some(Requirement {
        condition: Condition::All(sizes.checks.clone()),
        message: vec![Fragment::Text("generating takes one sequence, of a length that the model allows".into())],
    });
    let mut graph = old.rebuild(|graph, value, _| {
        checks.take().into_iter().for_each(|checks| graph.require(checks));
        let (Op::Input(input), ty) = (&old[value].op, &old[value].ty) else { return None };
        match roles[*input as usize] {
            Role::Mask => Some(graph.splat(Scalar::int(DType::I64, 1).cast(ty.dtype), &ty.shape)),
            Role::HasPast => {
                let [zero, past] = [&Dim::ZERO, &sizes.past].map(|dim| graph.dim_value(dim));
                let has_past = graph.binary(Binary::Less, zero, past);
                Some(graph.broadcast(has_past, &ty.shape))
            }
            _ => None,
        }
    });
    for axis in 0..graph.rank(graph.outputs[logits]) - 1 {
        let (all, size) = (graph.outputs[logits], graph.shape(graph.outputs[logits])[axis].clone());
        if !Dim::ONE.at_most(&size) {
            let message = vec![Fragment::Text("the model gives no logits".into())];
            graph.require(Requirement { condition: Condition::AtMost(Dim::ONE, size.clone()), message });
            graph.outputs[logits] = graph.narrow(all, axis, size - 1, 1);
        } else if size != 1 {
            graph = only_last(&graph, logits, axis);
        }
    }
    graph.outputs[logits] = graph.cast(graph.outputs[logits], DType::F32);
    graph
}

/// The sizes of the inputs, in terms of the number of new tokens and the length of the caches.
struct Sizes {
    /// By input and axis.
    known: HashMap<(u32, u32), Dim>,
    /// What must hold of the inputs for those to be right.
    checks: Vec<Condition>,
    past: Dim,
    longest: i64,
}

impl Sizes {
    /// `None` if the model's fixed sizes rule out one sequence of any length.
    fn new(model: &Model, states: &[State], roles: &[Role]) -> Option<Sizes> {
        let symbol = |input: usize, axis: usize, name: &str| {
            let extent = &model.inputs[input].shape[axis];
            Symbol::axis(input as u32, axis as u32, name).within(extent.min, extent.max)
        };
        let tokens = roles.iter().position(|role| *role == Role::Tokens)?;
        let (given, extent) = (symbol(tokens, 1, "new"), &model.inputs[tokens].shape[1]);
        let new = extent.fixed().map_or_else(|| given.clone().within(1, extent.max).into(), Dim::new);
        let growing = |state: &State| state.start.iter().position(|size| *size == StartSize::Fixed(0));
        let first_cache = states.iter().find_map(|state| Some((state.input as usize, growing(state)?)));
        let past = first_cache.map_or(Dim::ZERO, |(input, axis)| symbol(input, axis, "past").into());

        let mut sizes = Sizes { known: HashMap::new(), checks: vec![], past: past.clone(), longest: MAX_ELEMENTS };
        sizes.checks.push(Condition::AtMost(Dim::ONE, given.into()));
        for (input, (port, role)) in model.inputs.iter().zip(roles).enumerate() {
            let state = states.iter().find(|state| state.input as usize == input);
            for (axis, extent) in port.shape.iter().enumerate() {
                let is_last = axis + 1 == port.shape.len();
                let size = match (role, state) {
                    (Role::Tokens | Role::Positions, _) if is_last => new.clone(),
                    (Role::Mask, _) if is_last => &past + &new,
                    (Role::Tokens | Role::Positions | Role::Mask | Role::HasPast, _) => Dim::ONE,
                    // A cache that is replaced whole may keep a window, and so have a length of its own.
                    (_, Some(state)) if growing(state) == Some(axis) && state.appends.is_none() => continue,
                    (_, Some(state)) if growing(state) == Some(axis) => past.clone(),
                    (_, Some(_)) if extent.fixed().is_none() => Dim::ONE,
                    _ => continue,
                };
                let bounds = [(Dim::new(extent.min), size.clone()), (size.clone(), Dim::new(extent.max))];
                if extent.min > 1 || extent.max < 1 || bounds.iter().any(|(low, high)| high.below(low)) {
                    return None;
                }
                match role {
                    Role::Mask | Role::HasPast => sizes.checks.extend(bounds.map(|(a, b)| Condition::AtMost(a, b))),
                    _ => sizes.checks.push(Condition::Equal(symbol(input, axis, "size").into(), size.clone())),
                }
                if size.known().is_none() && size != new {
                    sizes.longest = sizes.longest.min(extent.max);
                }
                sizes.known.insert((input as u32, axis as u32), size);
            }
        }
        sizes.checks.retain(|check| decide(check) != Some(true));
        Some(sizes)
    }

    fn apply(&self, dim: &Dim) -> Dim {
        dim.substitute(|symbol| match symbol.kind {
            SymbolKind::Axis { input, axis } => self.known.get(&(input, axis)).cloned(),
            _ => None,
        })
    }
}
