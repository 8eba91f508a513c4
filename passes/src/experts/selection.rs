//! Lists of the positions at which a mask is true, and their counts, which only data can tell.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use onrush_ir::dim::{Atom, AtomKind, Substitution, decide};
use onrush_ir::{Binary, Condition, DType, Dim, Graph, Op, Reducer, ScalarOp, Symbol, SymbolKind, Value};

pub struct Selection {
    /// A `Bool` of rank 1.
    pub mask: Value,
    pub count: Dim,
}

/// The selection that each list of positions holds.
pub struct Selections(pub BTreeMap<Value, Selection>);

impl Selections {
    /// The importer scatters each position to its rank among the true ones.
    pub fn new(graph: &Graph) -> Selections {
        let operands = |value: Value, op: Op| (graph[value].op == op).then(|| &graph[value].operands[..]);
        let is = |value: Value, number: i128| graph.as_splat(value).is_some_and(|it| it.to_i128() == number);
        let selection = |value: Value| {
            let (Op::Scatter { combine: None, .. }, &[_, positions, ranks], [count]) =
                (&graph[value].op, &graph[value].operands[..], graph.shape(value))
            else {
                return None;
            };
            let &[mask, rank, nowhere] = operands(ranks, Op::Map(ScalarOp::Select))? else { return None };
            let &[so_far, one] = operands(rank, Op::Map(Binary::Sub.into()))? else { return None };
            let ones = operands(so_far, Op::Scan { reducer: Reducer::Sum, axis: 0 })?[0];
            let counts = operands(ones, Op::Map(ScalarOp::Cast(DType::I64)))? == [mask] && is(one, 1);
            let is_list = counts && is(nowhere, -1) && graph[positions].op == Op::Iota;
            is_list.then(|| (value, Selection { mask, count: count.clone() }))
        };
        Selections(graph.nodes().filter_map(|(value, _)| selection(value)).collect())
    }
}

/// What a value is a reshaping of.
pub fn unshaped(graph: &Graph, value: Value) -> Value {
    if graph[value].op == Op::Reshape { graph[value].operands[0] } else { value }
}

/// Uses what is known of counts: one is 0 if its mask is empty, and repeating a mask multiplies it.
pub fn with_simpler_counts(graph: &Graph) -> Graph {
    let selections = Selections::new(graph);
    let all = || selections.0.values().filter_map(|it| Some((it.count.as_symbol()?.clone(), it)));
    let lengths: HashMap<Symbol, Dim> = all().map(|(count, it)| (count, graph[it.mask].ty.elements())).collect();
    let by_mask: HashMap<Value, &Dim> = all().map(|(_, it)| (unshaped(graph, it.mask), &it.count)).collect();
    let repeated = |(count, selection): (Symbol, &Selection)| {
        let node = &graph[unshaped(graph, selection.mask)];
        let once = *node.operands.first().filter(|_| node.op == Op::Broadcast)?;
        let times = node.ty.elements().exact_div(graph[once].ty.elements())?.known()?;
        // A count is set by a node, so only an earlier one can stand in for another.
        let earlier = by_mask.get(&unshaped(graph, once)).filter(|it| variable(it) < variable(&selection.count))?;
        Some((count, *earlier * times))
    };
    let multiples: HashMap<Symbol, Dim> = all().filter_map(repeated).collect();
    if lengths.is_empty() {
        return graph.clone();
    }

    let simpler = |atom: &Atom| match atom.kind() {
        AtomKind::Symbol(symbol) => multiples.get(symbol).cloned(),
        AtomKind::Broadcast(sizes) => {
            let (count, length) = sizes.iter().find_map(|size| Some((size, lengths.get(size.as_symbol()?)?)))?;
            sizes.iter().all(|size| size == count || tells_if_any(size, length)).then(|| count.clone())
        }
        _ => None,
    };
    let graph = graph.map_all_dims(&|dim| Substitution::new(simpler).apply(dim));
    let is_certain = |condition: &Condition| {
        let mut counts = vec![];
        condition.map(&mut |dim| counts.extend(dim.symbols().filter_map(|it| lengths.get_key_value(it))));
        counts.iter().any(|(count, length)| [0, 1].iter().all(|&any| holds_if(condition, count, length, any)))
    };
    graph.rebuild(|_, value, _| {
        matches!(&graph[value].op, Op::Require(it) if is_certain(&it.condition)).then_some(value)
    })
}

fn variable(count: &Dim) -> Option<u32> {
    if let SymbolKind::Variable(id) = count.as_symbol()?.kind { Some(id) } else { None }
}

/// Whether `size` is `min(length, 1)`.
fn tells_if_any(size: &Dim, length: &Dim) -> bool {
    let Some(AtomKind::Min(both)) = size.as_atom().map(Atom::kind) else { return false };
    both.len() == 2 && both.contains(&Dim::ONE) && both.iter().any(|it| is_empty_with(it, length))
}

/// Whether two sizes differ by positive constant factors alone.
fn is_empty_with(size: &Dim, length: &Dim) -> bool {
    let ([a], [b]) = (size.terms(), length.terms()) else { return false };
    a.factors == b.factors && a.coefficient.min(b.coefficient) > 0 && size.constant_term() | length.constant_term() == 0
}

/// Whether a condition is proved by `min(length, 1)` being `any`, where `length` is that of the mask of `count`.
fn holds_if(condition: &Condition, count: &Symbol, length: &Dim, any: i64) -> bool {
    let holds = |part: &Condition| holds_if(part, count, length, any);
    let known = |atom: &Atom| match atom.as_symbol() {
        Some(symbol) => (symbol == count && any == 0).then_some(Dim::ZERO),
        None => tells_if_any(&atom.clone().into(), length).then(|| any.into()),
    };
    match condition {
        Condition::All(parts) => parts.iter().all(holds),
        Condition::Any(parts) => parts.iter().any(holds),
        Condition::AtMost(one, size) if *one == 1 && is_empty_with(size, length) => any == 1,
        _ => decide(&condition.map(&mut |dim| Substitution::new(known).apply(dim))) == Some(true),
    }
}

/// Drops each measurement whose variable nothing mentions, with the work that feeds it.
pub fn without_unused_counts(graph: &Graph) -> Graph {
    let used = RefCell::new(HashSet::new());
    graph.map_all_dims(&|dim| {
        used.borrow_mut().extend(dim.symbols().map(|symbol| symbol.kind.clone()));
        dim.clone()
    });
    let is_unused = |op: &Op| matches!(op, Op::Measure(symbol) if !used.borrow().contains(&symbol.kind));
    // Nothing uses the value of a measurement, so any can stand in for it.
    graph.rewrite_nested(&mut |graph| graph.rebuild(|_, value, _| is_unused(&graph[value].op).then_some(value)))
}
