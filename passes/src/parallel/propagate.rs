//! Gives each node a rule for one kind: how it wants its operands sharded, and how its result then is.
//!
//! One walk from the inputs decides. A node goes on with the split of an operand if one of its factors allows that, else
//! begins a split if it is a source, and else is replicated. Nothing here communicates: that happens wherever a
//! result and what a user wants of it differ.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use onrush_ir::{Binary, Dim, Encoding, Graph, Op, Reducer, Value, Weight};

use super::factors::{Way, Yield, backward, forward, operands};
use super::family::{Families, Family, common_units};
use super::mesh::Kind;
use super::parts::LEAST_BLOCK;
use super::sharding::Sharding::{Partial, Replicated, Routed, Split};
use super::sharding::{Cut, Sharding};
use super::sources::{Sources, Use, is_product, use_of_weights};
use super::splits::{Goal, Input};
use crate::experts::routing_list;

#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub operands: Vec<Sharding>,
    pub result: Sharding,
}

impl Rule {
    fn replicated(operands: usize) -> Rule {
        Rule { operands: vec![Replicated; operands], result: Replicated }
    }

    fn of(way: Way, family: Family) -> Rule {
        let operands = way.operands.into_iter().map(|cut| cut.map_or(Replicated, |cut| Split(cut, family)));
        let result = match way.result {
            Yield::Split(cut) => Split(cut, family),
            Yield::Partial(reducer) => Partial(reducer),
        };
        Rule { operands: operands.collect(), result }
    }
}

/// The rule of each node, for one kind.
pub(super) struct Rules {
    pub kind: Kind,
    pub nodes: Vec<Rule>,
    pub families: Families,
}

/// `earlier` has the rules of other kinds, whose axes this one leaves alone.
pub(super) fn propagate(
    graph: &Graph,
    live: &[bool],
    (kind, ranks): (Kind, usize),
    goal: &Goal,
    earlier: &[Rules],
) -> Rules {
    let mut users = vec![0; graph.len()];
    let (mut families, mut mixtures) = (Families::default(), HashMap::new());
    for (value, node) in graph.nodes().filter(|(value, _)| live[value.index()]) {
        operands(graph, value).into_iter().unique().for_each(|x| users[x.index()] += 1);
        if let Some(list) = routing_list(graph, value).filter(|_| kind == Kind::Expert) {
            let count = Dim::new((node.operands.len() - Op::FIRST_MATRIX) as i64);
            let first = || Mixture { experts: families.add_fixed(count), last: value };
            mixtures.entry(list).or_insert_with(first).last = value;
        }
    }
    graph.outputs.iter().for_each(|output| users[output.index()] += 1);

    let rules = Rules { kind, nodes: vec![], families };
    let sources = Sources::new(graph, kind);
    let mut walk = Walk { graph, ranks, goal, earlier, sources, users, mixtures, rules, offers: vec![] };
    let batch =
        goal.batch.as_ref().filter(|_| kind == Kind::Data).map(|size| (size, walk.rules.families.add(size.clone())));
    for (value, node) in graph.nodes() {
        let operands = operands(graph, value);
        let rule = if live[value.index()] { walk.rule(value, &operands) } else { None };
        let rule = rule.unwrap_or_else(|| Rule::replicated(operands.len()));
        // Every rank has the inputs, so it can take its rows of them for nothing.
        let is_batched = |(size, _): &(&Dim, Family)| {
            goal.input(&node.op) == Some(Input::Given) && node.ty.shape.first() == Some(size)
        };
        let rows = batch.filter(is_batched).map(|(size, family)| Split(Cut::plain(0, size), family));
        walk.offers.push(rows.unwrap_or_else(|| rule.result.clone()));
        walk.rules.nodes.push(rule);
    }

    let mut rules = walk.rules;
    for sharding in rules.nodes.iter_mut().flat_map(|rule| rule.operands.iter_mut().chain([&mut rule.result])) {
        if let Split(_, family) = sharding {
            *family = rules.families.root(*family);
        }
    }
    if kind == Kind::Data {
        recompute_cheap_values(graph, live, &mut rules.nodes);
    }
    rules
}

/// The grouped products that share a routing list.
struct Mixture {
    experts: Family,
    last: Value,
}

struct Walk<'a> {
    graph: &'a Graph,
    ranks: usize,
    goal: &'a Goal,
    earlier: &'a [Rules],
    sources: Sources<'a>,
    /// How many nodes and outputs use each value.
    users: Vec<usize>,
    /// By routing list.
    mixtures: HashMap<Value, Mixture>,
    rules: Rules,
    /// How users can have each value without communication.
    offers: Vec<Sharding>,
}

impl Walk<'_> {
    fn rule(&mut self, value: Value, operands: &[Value]) -> Option<Rule> {
        let (graph, kind) = (self.graph, self.rules.kind);
        match self.goal.input(&graph[value].op) {
            Some(Input::Cache { may_split: true }) if kind == Kind::Tensor => return self.split_cache(value),
            Some(_) => return None,
            None => {}
        }
        if kind == Kind::Expert {
            return self.route(value, operands).or_else(|| self.stay_partial(value, operands));
        }
        let rule = use_of_weights(graph, value).filter(|_| kind == Kind::Tensor);
        if let Some(rule) = rule.and_then(|(at, used)| self.follow_precedent(value, operands, at, &used)) {
            return Some(rule);
        }
        // A cache is updated where it lies, so the new part must be sharded as the cache is.
        let is_cache = |x: &Value| matches!(self.goal.input(&graph[*x].op), Some(Input::Cache { .. }));
        let appends = matches!(graph[value].op, Op::UpdateSlice { .. }) && is_cache(&operands[0]);
        let leaders = if appends { 1 } else { operands.len() };
        let rule = (0..leaders).find_map(|leader| self.follow(value, operands, leader));
        let rule = rule.or_else(|| self.stay_partial(value, operands)).or_else(|| self.begin(value, operands))?;
        match graph[value].op {
            Op::Attention(_) if kind == Kind::Sequence => Some(self.ring(value, rule)),
            _ => Some(rule),
        }
    }

    fn follow(&mut self, value: Value, operands: &[Value], leader: usize) -> Option<Rule> {
        let Split(cut, family) = &self.offers[operands[leader].index()] else { return None };
        let way = forward(self.graph, value, leader, cut).filter(|way| self.sources.approves(value, way))?;
        self.adopt(value, operands, way, *family)
    }

    fn follow_precedent(&mut self, value: Value, operands: &[Value], at: usize, used: &Use) -> Option<Rule> {
        let (cut, units) = self.goal.precedents.get(used)?;
        let (way, family) = (forward(self.graph, value, at, cut)?, self.rules.families.add_fixed(units.clone()));
        self.adopt(value, operands, way, family)
    }

    fn begin(&mut self, value: Value, operands: &[Value]) -> Option<Rule> {
        let way = self.sources.begin(value)?;
        let family = self.rules.families.add(way.sizes().next()?.clone());
        self.adopt(value, operands, way, family)
    }

    fn split_cache(&mut self, value: Value) -> Option<Rule> {
        let cut = self.sources.wish(value).filter(|cut| cut.axis > 0 && cut.edges().is_some())?.clone();
        let family = self.rules.families.add(common_units(&cut.period(), &cut.runs)?);
        Some(Rule { operands: vec![], result: Split(cut, family) })
    }

    fn adopt(&mut self, value: Value, operands: &[Value], way: Way, family: Family) -> Option<Rule> {
        let is_free = |rules: &Rules| {
            let rule = &rules.nodes[value.index()];
            let mut pairs =
                izip!(&rule.operands, way.operands.iter().map(Option::as_ref)).chain([(&rule.result, way.cut())]);
            pairs.all(|(taken, cut)| taken.cut().zip(cut).is_none_or(|(taken, cut)| taken.axis != cut.axis))
        };
        let families = &mut self.rules.families;
        (self.earlier.iter().all(is_free) && families.coarsen(family, way.sizes())).then_some(())?;
        for (x, wanted) in izip!(operands, &way.operands) {
            match (&self.offers[x.index()], wanted) {
                (Split(cut, other), Some(wanted)) if cut == wanted => _ = families.join(family, *other),
                (_, Some(cut @ Cut { axis: 0, .. })) => {
                    // A matrix in blocks of codes stays so only if it is cut between them.
                    let mut units =
                        blocks(self.graph, *x, cut).filter_map(|it| common_units(families.units(family), &it));
                    let units = units.find(|units| !units.below(self.ranks as i64));
                    families.coarsen(family, &units);
                }
                _ => {}
            }
        }
        Some(Rule::of(way, family))
    }

    /// Lets attention that is split by queries leave its keys and values split as well, to be passed round a ring.
    fn ring(&mut self, value: Value, mut rule: Rule) -> Rule {
        let (node, axis) = (&self.graph[value], self.graph.rank(value) - 2);
        let along_rows = |sharding: &Sharding| sharding.cut().is_some_and(|cut| cut.axis == axis && cut.is_plain());
        let [keys, values] = [1, 2].map(|operand| &self.offers[node.operands[operand].index()]);
        if let (Split(_, a), Split(_, b)) = (keys, values)
            && [&rule.result, keys, values].into_iter().all(along_rows)
            && keys.cut() == values.cut()
            && self.rules.families.join(*a, *b)
        {
            rule.operands[1..3].fill(keys.clone());
        }
        rule
    }

    /// Puts a sum off past linear ops, which may make it smaller or merge two.
    fn stay_partial(&self, value: Value, operands: &[Value]) -> Option<Rule> {
        let is_term = |x: &Value| {
            matches!(self.offers[x.index()], Partial(Reducer::Sum) | Routed { .. }) && self.users[x.index()] == 1
        };
        let is_linear = match self.graph[value].op {
            Op::Reshape | Op::Transpose { .. } | Op::Slice { .. } | Op::Reduce { reducer: Reducer::Sum, .. } => true,
            Op::Map(op) => op == Binary::Add.into(),
            _ => false,
        };
        let sum = Partial(Reducer::Sum);
        (is_linear && operands.iter().all(is_term))
            .then(|| Rule { operands: vec![sum.clone(); operands.len()], result: sum })
    }

    /// Keeps each row on the rank of its expert, from a grouped product on through the ops that treat rows apart.
    fn route(&self, value: Value, operands: &[Value]) -> Option<Rule> {
        let (graph, offer) = (self.graph, |x: &Value| &self.offers[x.index()]);
        let mut rule = Rule::replicated(operands.len());
        if let Some(list) = routing_list(graph, value) {
            let experts = self.mixtures[&list].experts;
            (*self.rules.families.units(experts) == operands.len() as i64 - 2).then_some(())?;
            rule.result = Routed { list, experts };
            rule.operands[0] = rule.result.clone();
            return Some(rule);
        }
        let routed @ Routed { list, .. } = operands.iter().map(offer).find(|it| matches!(it, Routed { .. }))? else {
            return None;
        };
        let is_shared = operands.iter().any(|x| offer(x) == routed && self.users[x.index()] > 1);
        if is_product(&graph[value].op)
            || graph[value].ty.dtype.is_storage_only()
            || (is_shared && self.mixtures[list].last < value)
        {
            return None;
        }
        let rows = Cut::plain(0, graph.shape(value).first().filter(|&rows| *rows == graph.shape(*list)[0])?);
        for (x, cut, wanted) in izip!(operands, backward(graph, value, &rows)?.operands, &mut rule.operands) {
            if offer(x) == routed {
                (cut.as_ref() == Some(&rows)).then_some(())?;
                *wanted = routed.clone();
            }
        }
        rule.result = routed.clone();
        Some(rule)
    }
}

/// How many blocks of codes each run of a quantised matrix's rows has: of its own blocks, and then of the shortest.
fn blocks(graph: &Graph, matrix: Value, cut: &Cut) -> impl Iterator<Item = Vec<Dim>> + use<> {
    let lengths = match graph.as_constant(matrix).and_then(Weight::encoding) {
        Some(Encoding::Quantized(parts)) => vec![parts.block, LEAST_BLOCK],
        _ => vec![],
    };
    let runs = cut.runs.clone();
    lengths.into_iter().filter_map(move |length| runs.iter().map(|run| run.exact_div(length as i64)).collect())
}

/// Replicates what is wanted whole and follows from the inputs without a product, such as the check of an index.
fn recompute_cheap_values(graph: &Graph, live: &[bool], rules: &mut [Rule]) {
    let mut is_cheap = vec![false; graph.len()];
    for (value, node) in graph.nodes() {
        let is_light = !is_product(&node.op) && !matches!(node.op, Op::Attention(_));
        let is_at_hand = |x: &Value| is_cheap[x.index()] || rules[x.index()].result == Replicated;
        is_cheap[value.index()] = is_light && node.operands.iter().all(is_at_hand);
    }
    let mut is_wanted_whole = vec![false; graph.len()];
    for (value, _) in graph.nodes().rev().filter(|(value, _)| live[value.index()]) {
        let (rule, operands) = (&mut rules[value.index()], operands(graph, value));
        if is_wanted_whole[value.index()] && is_cheap[value.index()] {
            *rule = Rule::replicated(operands.len());
        }
        izip!(operands, &rule.operands).for_each(|(x, wanted)| is_wanted_whole[x.index()] |= *wanted == Replicated);
    }
}
