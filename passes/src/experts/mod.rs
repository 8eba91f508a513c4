//! Experts: turns a mixture of experts into grouped products, in which an expert is computed only for its own tokens.
//!
//! A mixture is a sum of terms that are alike but for their weights, each of which is zero unless a condition on its
//! row holds. That covers experts that gather their rows with NonZero and scatter them back, and experts that are
//! computed for every row and then masked, one by one or stacked. The pass reasons about one element at a symbolic
//! position, so no reshape or transposition can hide a mixture from it.
//!
//! | file | job |
//! |---|---|
//! | `selection` | finds the lists of true positions that NonZero makes, and removes their sizes once they are unused |
//! | `traits` | rules out, quickly, the values that cannot be part of a mixture |
//! | `term` | one element of a value, and what it is computed from |
//! | `sum` | the terms of a sum |
//! | `gate` | proves when a term is zero, and so which experts a row can have |
//! | `merge` | walks the experts' terms in step, and makes one recipe of them |
//! | `build` | the nodes that route the rows and follow the recipe |
//! | `tables` | the rows of each expert, as a grouped product takes them |

mod build;
mod gate;
mod merge;
mod selection;
mod sum;
mod tables;
mod term;
mod traits;

use std::collections::{HashMap, HashSet};

use build::Mixture;
use gate::{Expert, Gates, Routing};
use itertools::Itertools;
use merge::Recipes;
use onrush_ir::{Graph, Model, Value};
use selection::Selections;
use sum::{Overlap, Sum};
pub(crate) use tables::{routing_list, routing_tables};
use term::{Term, Tracer};
use traits::Traits;

use crate::fold::fold_region;

/// Groups every mixture in a model. With `strict`, an expert is still computed where the model multiplies it by zero.
pub fn group_experts(model: &mut Model, strict: bool) {
    for variant in &mut model.variants {
        let mut is_changed = false;
        let graph = variant.graph.rewrite_nested(&mut |graph| {
            group(graph, strict).inspect(|_| is_changed = true).unwrap_or_else(|| graph.clone())
        });
        if is_changed {
            variant.graph = selection::without_unused_counts(&graph);
        }
    }
}

fn group(graph: &Graph, strict: bool) -> Option<Graph> {
    Traits::new(graph).candidates(graph).next()?;
    let old = selection::with_simpler_counts(&fold_region(graph));
    let (traits, selections) = (Traits::new(&old), Selections::new(&old));
    let (mut mixtures, mut absorbed) = (HashMap::new(), HashSet::new());
    for root in traits.candidates(&old).rev() {
        let mut tracer = Tracer::new(&old, &traits, &selections);
        if !absorbed.contains(&root)
            && let Some(sum) = Sum::of(&mut tracer, root)
            && let Some(mixture) = recognise(&tracer, root, &sum, strict)
        {
            absorbed.extend(sum.nodes);
            mixtures.insert(root, mixture);
        }
    }
    (!mixtures.is_empty()).then(|| old.rebuild(|graph, value, new| Some(mixtures.get(&value)?.build(graph, new))))
}

fn recognise(tracer: &Tracer, root: Value, sum: &Sum, strict: bool) -> Option<Mixture> {
    let mut gates = Gates::new(tracer, strict);
    let (mut experts, mut others): (Vec<Expert>, _) = (vec![], sum.others.clone());
    others.retain(|term| !matches!(term, Term::Known(value) if value.to_f64() == 0.0));
    for term in &sum.terms {
        match gates.conditions(term) {
            Some(conditions) if conditions.is_empty() => {}
            Some(conditions) => experts.push((term.clone(), conditions)),
            None if sum.scattered.is_none() && others.len() < sum::MOST_OTHERS => others.push(term.clone()),
            None => return None,
        }
        // Most sums are no mixture, and their first terms show it.
        if let [first, second] = &experts[..] {
            could_be_experts(tracer, [first, second]).then_some(())?;
        }
    }
    if let Some(scattered) = &sum.scattered {
        let is_once = |(_, conditions): &Expert| gate::hold_once(tracer.graph, conditions, &scattered.folded);
        (scattered.overlap == Overlap::Added || experts.iter().all(is_once)).then_some(())?;
    }
    let (count, mut experts) = (experts.len(), gate::joined(experts));
    if experts.len() < 2 {
        return None;
    }

    let mut recipes = Recipes::new(tracer);
    let routing = Routing::of(&mut recipes, &mut experts)?;
    if let Some(scattered) = sum.scattered.as_ref().filter(|it| it.overlap == Overlap::None) {
        let are_apart = scattered.folded.is_empty() && routing.slots() == 1 && experts.len() == count;
        (are_apart && others.is_empty()).then_some(())?;
    }
    let terms = experts.into_iter().map(|(term, _)| term).collect_vec();
    let result = recipes.merge(&terms).filter(|&recipe| recipes.multiplies(recipe))?;
    let others = others.iter().map(|term| recipes.merge(std::slice::from_ref(term))).collect::<Option<_>>()?;
    let (rows, folded) = sum.scattered.as_ref().map_or((&sum.rows, &[][..]), |it| (&it.rows, &it.folded));
    Some(Mixture {
        ty: tracer.graph[root].ty.clone(),
        width: sum.width,
        experts: terms.len(),
        routing,
        result,
        rows: rows.clone(),
        folded: folded.to_vec(),
        others,
        other_rows: sum.rows.clone(),
        recipes: recipes.finish(),
    })
}

/// Terms that vanish together, as after a mask or a norm, leave nothing to route.
fn could_be_experts(tracer: &Tracer, [(a, if_a), (b, if_b)]: [&Expert; 2]) -> bool {
    let mut recipes = Recipes::new(tracer);
    let is_one_expert = gate::number(if_a).is_some() && gate::number(if_a) == gate::number(if_b);
    if_a != if_b && (is_one_expert || recipes.merge(&[a.clone(), b.clone()]).is_some_and(|it| recipes.multiplies(it)))
}
