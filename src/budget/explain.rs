//! Says why a budget cannot be met, and what to do.

use std::cmp::Reverse;

use onrush_artifact::{Bounds, Breakdown, Entry, MAX_ELEMENTS, Size, Step};
use onrush_ir::Model;

use crate::Error;

/// Names the dims of a model's inputs that have no upper bound, if there are any.
pub(super) fn unbounded_dims(model: &Model) -> Option<Error> {
    let mut names: Vec<String> = vec![];
    for input in &model.inputs {
        for (axis, extent) in input.shape.iter().enumerate().filter(|(_, extent)| extent.max >= MAX_ELEMENTS) {
            let name = extent.name.clone().unwrap_or_else(|| format!("{}[{axis}]", input.name));
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    let is_plain = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let flag =
        |name: &String| if is_plain(name) { format!("--dim {name}=LO..HI") } else { format!("--dim '{name}=LO..HI'") };
    let flags: Vec<_> = names.iter().map(flag).collect();
    let have = if names.len() == 1 { "has" } else { "have" };
    (!names.is_empty()).then(|| {
        let (names, flags) = (names.join("', '"), flags.join(" "));
        Error::Options(format!("a memory budget needs bounded dims, and '{names}' {have} no upper bound; give {flags}"))
    })
}

/// Names the first node whose result may have `limit` bytes although the inputs' sizes have bounds.
pub(super) fn unbounded_size(entry: &Entry, limit: u64) -> Error {
    let mut culprit = None;
    for plan in &entry.plans {
        let (bounds, mut is_found) = (Bounds::new(plan, &entry.inputs), false);
        Step::visit(&plan.steps, &mut |step| match step {
            Step::Allocate { bytes, .. } => is_found |= bounds.most(*bytes) >= limit,
            Step::Dispatch(dispatch) if is_found => culprit = culprit.or(dispatch.nodes.last()),
            _ => {}
        });
    }
    let what = culprit.map_or("a tensor".to_owned(), |node| format!("the result of '{node}'"));
    Error::Options(format!(
        "a memory budget needs bounded sizes, and {what} may take {} or more; give smaller bounds with --dim, or if \
         that size comes from the values of an input or from the rounds of a loop, make those constant",
        Size(limit)
    ))
}

/// `least` is the breakdown of the tightest plan.
pub(super) fn too_small(least: &Breakdown) -> Error {
    let mut parts = least.parts().to_vec();
    if least.peak() > least.running() {
        let Breakdown { program, manifest, code, tokenizer, inputs, starting, .. } = *least;
        parts = Breakdown { program, manifest, code, tokenizer, inputs, ..Breakdown::default() }.parts().to_vec();
        parts.push((if tokenizer > 0 { "reading the tokenizer" } else { "reading the inputs" }, starting));
    }
    parts.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let parts = parts.iter().filter(|(_, bytes)| *bytes > 0).map(|(name, bytes)| format!("{name} {}", Size(*bytes)));
    Error::Options(format!(
        "the model does not fit in the memory budget: the smallest budget that works is {}. The room goes to: {}",
        Size(least.peak()),
        parts.collect::<Vec<_>>().join(", ")
    ))
}
