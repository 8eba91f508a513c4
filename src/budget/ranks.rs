//! A budget holds for each rank. Each is planned by itself, and the plans are then made to agree.

use onrush_artifact::{GENERATE_ENTRY, Memory, Port};
use onrush_backends::Cache;
use onrush_passes::Program;

use super::{explain, fit_one, overhead};
use crate::companions::Companion;
use crate::draft::Draft;
use crate::{Error, Options};

/// For each rank, the compiled plans that keep to `bytes` of `memory`.
pub(crate) fn fit(
    programs: Vec<Program>,
    files: &[Companion],
    (memory, bytes): (Memory, u64),
    options: &Options,
    cache: &Cache,
) -> Result<Vec<Draft>, Error> {
    let (ranks, mut drafts, mut misfits) = (programs.len(), vec![], vec![]);
    for (rank, program) in programs.into_iter().enumerate() {
        // Only rank 0 reads the tokenizer.
        let overhead = overhead::before_planning(memory, if rank == 0 { files } else { &[] }, ranks);
        match fit_one(program, !files.is_empty(), (memory, bytes), overhead, options, cache)? {
            Ok(draft) => drafts.push(draft),
            Err(least) => misfits.push(least),
        }
    }
    match misfits.iter().max_by_key(|least| least.peak()) {
        Some(most_demanding) => Err(explain::too_small(most_demanding)),
        None => Ok(drafts),
    }
}

/// Rank 0 feeds a prompt in steps as long as its own ports allow, so those must allow no more than any other rank's.
pub(crate) fn agree_on_prefill(drafts: &mut [Draft]) {
    fn tokens(draft: &mut Draft) -> Option<&mut Port> {
        let entry = draft.manifest.entries.iter_mut().find(|entry| entry.name == GENERATE_ENTRY)?;
        entry.inputs.get_mut(draft.manifest.decoder.as_ref()?.tokens as usize)
    }
    let others = drafts.iter_mut().filter(|draft| draft.rank > 0);
    let Some(most) = others.filter_map(|draft| Some(tokens(draft)?.shape.last()?.max)).min() else { return };
    let leaders = drafts.iter_mut().filter(|draft| draft.rank == 0);
    leaders.filter_map(|draft| tokens(draft)?.shape.last_mut()).for_each(|new| new.max = new.max.min(most));
}
