//! Follows one axis of a value back through the graph, to find what a tile of it needs of each earlier value.

use std::collections::{BTreeMap, HashMap};

use onrush_ir::{Dim, Graph, Value};

use crate::axes::{Follows, Link, links};

/// Position `p` of a sweep needs the positions from `p * scale + low` up to `p * scale + high` along an axis. That does
/// not depend on the size of the tiles, so one walk serves for all of them.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Span {
    pub axis: usize,
    pub scale: Dim,
    pub low: Dim,
    pub high: Dim,
    /// Whether a broadcast may turn out to repeat one position of the value for all of the sweep's. A window is then all
    /// that there is, since it is no larger than its value. That would not hold on the far side of a slice or a stride.
    pub may_stretch: bool,
}

impl Span {
    /// What this part of an op's result needs of an operand, unless that is no span.
    pub fn through(&self, Link { axis, follows }: &Link) -> Option<Span> {
        let Span { scale, low, high, .. } = self;
        let [scale, low, high] = match follows {
            Follows::Same | Follows::Stretched => [scale, low, high].map(Dim::clone),
            Follows::Window { .. } if self.may_stretch => return None,
            Follows::Window { stride, before, reach } => {
                [scale * *stride, low * *stride - before, (high - 1) * *stride - before + reach]
            }
            Follows::Run(run) => [scale, low, high].map(|dim| dim * run),
            Follows::Shared(share) => [scale.exact_div(share)?, low.exact_div(share)?, high.exact_div(share)?],
        };
        Some(Span { axis: *axis, scale, low, high, may_stretch: self.may_stretch || *follows == Follows::Stretched })
    }

    /// Whether the spans of `count` positions lie side by side and fill an axis of this size.
    pub fn partitions(&self, count: &Dim, size: &Dim) -> bool {
        self.low == 0 && self.high == self.scale && count * &self.scale == *size
    }

    fn join(self, other: Span) -> Option<Span> {
        let is_in_step = self.axis == other.axis && self.scale == other.scale;
        let may_stretch = self.may_stretch || other.may_stretch;
        is_in_step.then(|| Span { low: self.low.min(other.low), high: self.high.max(other.high), may_stretch, ..self })
    }
}

/// A pass along one axis of a value.
#[derive(Clone)]
pub(super) struct Sweep {
    /// How many positions it has.
    pub count: Dim,
    /// The values of which each position needs only a part, and which can be computed in parts.
    pub spans: HashMap<Value, Span>,
    /// The others of which each position needs only a part.
    pub ends: HashMap<Value, Span>,
}

/// Makes sweeps, which share what is known of the ops.
pub(super) struct Sweeper<'a> {
    graph: &'a Graph,
    links: HashMap<(Value, usize), Option<Vec<Option<Link>>>>,
}

impl Sweeper<'_> {
    pub fn new(graph: &Graph) -> Sweeper<'_> {
        Sweeper { graph, links: HashMap::new() }
    }

    /// The sweep whose positions are runs of `unit` along an axis of `root`. It looks no further back than `floor`.
    pub fn sweep(&mut self, root: Value, axis: usize, unit: i64, floor: Value) -> Option<Sweep> {
        let (graph, unit) = (self.graph, Dim::new(unit));
        let count = graph.shape(root)[axis].exact_div(&unit)?;
        let first = Span { axis, scale: unit.clone(), low: Dim::ZERO, high: unit, may_stretch: false };
        // A value that is wanted whole has no span. Its users all come after it, so it is settled when it is reached.
        let (mut wanted, mut spans) = (BTreeMap::from([(root, Some(first))]), HashMap::new());
        let mut ends = HashMap::new();
        while wanted.values().any(Option::is_some)
            && let Some((value, span)) = wanted.pop_last().filter(|(value, _)| *value >= floor)
        {
            let found = span.as_ref().and_then(|span| {
                let links = self.links.entry((value, span.axis)).or_insert_with(|| links(graph, value, span.axis));
                let through =
                    |link: &Option<Link>| link.as_ref().map_or(Some(None), |link| span.through(link).map(Some));
                links.as_ref()?.iter().map(through).collect::<Option<Vec<Option<Span>>>>()
            });
            if found.is_some() { &mut spans } else { &mut ends }.extend(span.map(|span| (value, span)));
            let mut needs = found.unwrap_or_default().into_iter();
            for &operand in &graph[value].operands {
                let need = needs.next().flatten();
                let joined = match wanted.remove(&operand) {
                    None => need,
                    Some(other) => other.zip(need).and_then(|(other, need)| other.join(need)),
                };
                wanted.insert(operand, joined);
            }
        }
        spans.contains_key(&root).then_some(Sweep { count, spans, ends })
    }
}
