//! Tiling: rewrites graphs that have been laid out, so that their temporaries take less memory.
//!
//! There is one mechanism. A run of ops becomes a loop over the tiles of its last value, and each round computes only
//! what its tile needs of the values before that. Along the batch, that runs a network on a few samples at a time. Along
//! a sequence, it cuts a feed-forward block or attention's queries. Along the sides of an image, it is the patch-based
//! inference of MCUNetV2, with halos computed again. Along attention's heads, it streams a cache that lies in a file.
//!
//! | file | job |
//! |---|---|
//! | `timeline` | the stored values, their sizes and their lives |
//! | `reorder` | an order with a lower peak |
//! | `sweep` | what a tile needs of each earlier value |
//! | `search` | the cheapest loops that meet a limit |
//! | `window` | builds the nodes of one tile |
//! | `loops` | builds a loop around them |
//! | `constants` | cuts large constants that no product packs |
//! | `spill` | moves caches to a file, and reads them head by head |

mod constants;
mod loops;
mod reorder;
mod search;
mod spill;
mod sweep;
mod timeline;
mod window;

pub(crate) use constants::cut_constants;
use onrush_ir::Graph;
use search::Search;
pub use spill::spill;
use timeline::Timeline;

use crate::{Program, Settings};

/// More bytes than this come from sizes that have no bounds, and no tiling can tell what would fit.
const UNBOUNDED: f64 = 1e15;

/// How often to aim lower, when fusion stores more inside the loops than it did without them.
const ATTEMPTS: usize = 4;

/// Lowers the bytes of temporaries that are live at once to `limit`, or as near as it can, at the bounds of the dims.
/// Inputs, outputs, states and weights do not count. A graph that fits stays as it is.
pub fn tile(program: &mut Program, settings: &Settings, limit: u64) {
    for variant in program.entries.iter_mut().flat_map(|(_, model)| &mut model.variants) {
        variant.graph = fit(&variant.graph, settings, limit as f64, &mut variant.graph.first_free_variable());
    }
}

fn fit(old: &Graph, settings: &Settings, limit: f64, variables: &mut u32) -> Graph {
    let measured = |graph: Graph| (Timeline::new(&graph, settings), graph);
    let (mut timeline, mut graph) = measured(old.clone());
    if timeline.peak() <= limit || timeline.peak() > UNBOUNDED {
        return graph;
    }
    let reordered = measured(reorder::reorder(&graph, &timeline));
    if reordered.0.peak() < timeline.peak() {
        (timeline, graph) = reordered;
    }
    if timeline.events.iter().zip(timeline.live()).any(|(event, live)| event.inner > 0.0 && live > limit) {
        (timeline, graph) = measured(fit_regions(&graph, &timeline, settings, limit, variables));
    }

    let (mut best, mut lowest) = (None, timeline.peak());
    let (mut search, mut aim) = (Search::new(&graph, &timeline), limit);
    for _ in 0..ATTEMPTS {
        if lowest <= limit {
            break;
        }
        let (tilings, expected) = search.best(aim);
        let (found, tiled) = measured(loops::apply(&graph, &timeline, &tilings, variables));
        if found.peak() < lowest {
            (best, lowest) = (Some(tiled), found.peak());
        }
        if expected > aim {
            break;
        }
        aim *= (limit / found.peak()).min(0.9);
    }
    best.unwrap_or(graph)
}

/// Gives the regions of each branch and loop what room the values around them leave.
fn fit_regions(old: &Graph, timeline: &Timeline, settings: &Settings, limit: f64, variables: &mut u32) -> Graph {
    let live = timeline.live();
    old.rebuild(|graph, value, new| {
        let node = &old[value];
        let peak =
            node.op.regions().into_iter().map(|region| Timeline::new(region, settings).peak()).reduce(f64::max)?;
        let room = (limit - (live[timeline.event_of[&value]] - peak)).max(0.0);
        let op = node.op.map_regions(|region| fit(region, settings, room, variables));
        Some(graph.add(op, &node.operands.iter().map(|x| new[x.index()]).collect::<Vec<_>>(), node.ty.clone()))
    })
}
