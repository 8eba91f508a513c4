//! Computes an output for the last position along one axis only.
//!
//! A walk from the outputs finds the values of which nothing but that position is wanted, and those are built at size 1.
//! Whatever is wanted whole by anything else is sliced, so no work is done twice.

use onrush_ir::{Dim, Graph, Type, Value};

use crate::axes::{Follows, Link, links};

#[derive(Clone, Copy, PartialEq)]
enum Demand {
    Nothing,
    Last { axis: usize },
    Whole,
}

impl Demand {
    fn add(&mut self, other: Demand) {
        *self = if *self == Demand::Nothing || *self == other { other } else { Demand::Whole };
    }
}

/// The graph whose output has size 1 along `axis`. That axis must never be empty.
pub(super) fn only_last(old: &Graph, output: usize, axis: usize) -> Graph {
    let mut demands = vec![Demand::Nothing; old.len()];
    for (index, value) in old.outputs.iter().enumerate() {
        demands[value.index()].add(if index == output { Demand::Last { axis } } else { Demand::Whole });
    }
    for (value, node) in old.nodes().rev() {
        let passed = match demands[value.index()] {
            Demand::Nothing if !node.op.has_effect() => continue,
            Demand::Last { axis } => operand_demands(old, value, axis),
            _ => None,
        };
        if passed.is_none() {
            demands[value.index()] = Demand::Whole;
        }
        let passed = passed.unwrap_or_else(|| vec![Demand::Whole; node.operands.len()]);
        node.operands.iter().zip(passed).for_each(|(operand, demand)| demands[operand.index()].add(demand));
    }

    let as_demanded = |graph: &mut Graph, value: Value, demand: Demand| match demand {
        Demand::Last { axis } => graph.narrow(value, axis, &graph.shape(value)[axis] - 1, 1),
        _ => value,
    };
    let mut graph = old.copy(|graph, value, new| {
        let (Demand::Last { axis }, node) = (demands[value.index()], &old[value]) else { return None };
        let wanted = node.operands.iter().zip(operand_demands(old, value, axis)?);
        let operands: Vec<Value> = wanted.map(|(x, demand)| as_demanded(graph, new[x.index()], demand)).collect();
        let mut shape = node.ty.shape.clone();
        shape[axis] = Dim::ONE;
        Some(graph.add(node.op.clone(), &operands, Type::new(node.ty.dtype, shape)))
    });
    let result = graph.outputs[output];
    graph.outputs[output] = as_demanded(&mut graph, result, Demand::Last { axis });
    graph.pruned()
}

/// What an op needs of each operand for the last position of its result, if it treats the positions alike and apart.
fn operand_demands(graph: &Graph, value: Value, axis: usize) -> Option<Vec<Demand>> {
    let demand = |link: Option<Link>| match link {
        None => Some(Demand::Whole),
        Some(Link { axis, follows }) => (follows == Follows::Same).then_some(Demand::Last { axis }),
    };
    links(graph, value, axis)?.into_iter().map(demand).collect()
}

#[cfg(test)]
mod tests {
    use onrush_ir::interpret::run_graph;
    use onrush_ir::{Op, Reducer};

    use super::*;
    use crate::sketch::{random, sketch};

    #[test]
    fn only_what_nothing_else_needs_is_cut_to_the_last_position() {
        let whole = sketch(|s| {
            let product = |graph: &mut Graph, a, [b]: [Value; 1]| graph.contract(a, b);
            let shared = s.input(&[2, 5, 4]).with([s.weight(&[4, 6])], product);
            let mixed = shared.with([], |graph, x, []| graph.scan(Reducer::Sum, x, 1)) + shared;
            let turned = mixed.reshape(&[2, 5, 3, 2]).transpose(&[0, 1, 3, 2]).reshape(&[2, 5, 6]);
            let mean = turned.with([], |graph, x, []| graph.reduce(Reducer::Sum, x, &[2]));
            [((turned - mean) * s.weight(&[6])).with([s.weight(&[6, 7])], product), shared]
        });
        let cut = only_last(&whole, 0, 1);
        cut.verify().unwrap();
        let products = cut.nodes().filter(|(_, node)| node.op == Op::Contract).map(|(_, node)| node.ty.to_string());
        assert_eq!(products.collect::<Vec<_>>(), ["float32[2, 5, 6]", "float32[2, 1, 7]"]);

        let mut sliced = whole.clone();
        sliced.outputs[0] = sliced.narrow(whole.outputs[0], 1, 4, 1);
        let inputs = [random(&mut fastrand::Rng::with_seed(0), onrush_ir::DType::F32, &[2, 5, 4], false)];
        assert_eq!(run_graph(&cut, &inputs).unwrap(), run_graph(&sliced, &inputs).unwrap());
    }
}
