//! Merges products that share their left side and have constant matrices on the right, such as those for Q, K and V.
//! One wide product reads the left side once and splits better among threads.
//!
//! Each column is computed as before, so this is exact. What the products all do next to their results, such as adding
//! a bias, is merged too, and stays in the product's epilogue.

use std::collections::{BTreeMap, HashMap};

use itertools::{Itertools, izip};
use onrush_ir::{Binary, Graph, Op, Scalar, ScalarOp, Value, Weight};

use super::Users;

pub(super) fn merge(old: &Graph) -> Graph {
    let users = Users::new(old);
    let mut families: BTreeMap<Value, Vec<Value>> = BTreeMap::new();
    for (value, node) in old.nodes() {
        // A matrix that has other uses would be stored twice.
        if let (Op::Contract, &[lhs, rhs]) = (&node.op, &node.operands[..])
            && old.as_constant(rhs).is_some_and(|matrix| matrix.shape().len() == 2 && matrix.dtype().is_float())
            && users.only(rhs).is_some()
        {
            families.entry(lhs).or_default().push(value);
        }
    }
    let families: HashMap<Value, Vec<Value>> =
        families.into_values().filter(|products| products.len() > 1).map(|products| (products[0], products)).collect();

    let mut merged = HashMap::new();
    old.rebuild(|graph, value, new| {
        if let Some(products) = families.get(&value) {
            let lhs = new[old[value].operands[0].index()];
            merged.extend(Family { old, users: &users, ends: products.clone() }.merge(graph, lhs));
        }
        merged.remove(&value)
    })
}

struct Family<'a> {
    old: &'a Graph,
    users: &'a Users,
    /// For each product, the last value that has been merged.
    ends: Vec<Value>,
}

/// A map of one product's results, with each other operand as a constant for each column.
struct Step {
    value: Value,
    op: ScalarOp,
    operands: Vec<Option<Weight>>,
}

impl Family<'_> {
    /// Returns old values with the slices of the wide product that replace them.
    fn merge(mut self, graph: &mut Graph, lhs: Value) -> Vec<(Value, Value)> {
        let matrices = self.ends.iter().filter_map(|&end| self.old.as_constant(self.old[end].operands[1]).cloned());
        let matrix = graph.constant(Weight::concat(&matrices.collect_vec(), 1));
        let mut wide = graph.contract(lhs, matrix);
        while let Some(further) = self.extend(graph, wide) {
            wide = further;
        }
        let mut start = 0;
        let slices = self.ends.iter().map(|&end| {
            let width = self.width(end) as i64;
            start += width;
            (end, graph.narrow(wide, graph.rank(wide) - 1, start - width, width))
        });
        slices.collect()
    }

    fn width(&self, end: Value) -> usize {
        self.old.shape(end).last().and_then(|size| size.known()).expect("a constant has a known width") as usize
    }

    /// Merges the next map, if all the products have the same one. Those that lack a bias get one that changes nothing.
    fn extend(&mut self, graph: &mut Graph, wide: Value) -> Option<Value> {
        let steps = self.ends.iter().map(|&end| self.next_step(end)).collect_vec();
        let is_bias = |step: &Step| step.op == Binary::Add.into() && step.operands[1].is_some();
        let has_bias = graph.dtype(wide).is_float() && steps.iter().flatten().any(is_bias);
        let steps = izip!(steps, &self.ends).map(|(step, &end)| match step {
            Some(step) if !has_bias || is_bias(&step) => Some(step),
            _ => has_bias.then(|| {
                let nothing = Weight::from(Scalar::float(graph.dtype(wide), -0.0)).broadcast(&[self.width(end)]);
                Step { value: end, op: Binary::Add.into(), operands: vec![None, Some(nothing)] }
            }),
        });
        let steps: Vec<Step> = steps.collect::<Option<_>>()?;
        let form = |step: &Step| (step.op, step.operands.iter().map(|x| x.as_ref().map(Weight::dtype)).collect_vec());
        steps.iter().map(form).all_equal().then_some(())?;

        let shape = graph.shape(wide).to_vec();
        let operands = (0..steps[0].operands.len()).map(|position| {
            let parts: Option<Vec<Weight>> = steps.iter().map(|step| step.operands[position].clone()).collect();
            parts.map_or(wide, |parts| {
                let row = graph.constant(Weight::concat(&parts, 0));
                graph.broadcast(row, &shape)
            })
        });
        let operands = operands.collect_vec();
        self.ends = steps.iter().map(|step| step.value).collect();
        Some(graph.map(steps[0].op, &operands))
    }

    fn next_step(&self, end: Value) -> Option<Step> {
        let value = self.users.only(end)?;
        // Only these gain: a constant for each column would hide the special values that make other maps cheap.
        let Op::Map(op @ (ScalarOp::Cast(_) | ScalarOp::Binary(Binary::Add | Binary::Mul))) = self.old[value].op else {
            return None;
        };
        // Both of the operations commute.
        let operands = self.old[value].operands.iter().sorted_by_key(|&&operand| operand != end);
        let operands = operands.map(|&operand| match operand == end {
            true => Some(None),
            false => self.as_row(operand, self.width(end)).map(Some),
        });
        Some(Step { value, op, operands: operands.collect::<Option<_>>()? })
    }

    /// The elements of a constant that varies along the last axis alone.
    fn as_row(&self, value: Value, width: usize) -> Option<Weight> {
        let node = &self.old[value];
        let weight = self.old.as_constant(if node.op == Op::Broadcast { node.operands[0] } else { value });
        let weight = weight.cloned().or_else(|| self.old.as_splat(value).map(Weight::from))?;
        let is_row = weight.shape().iter().rev().skip(1).all(|&size| size == 1);
        is_row.then(|| weight.reshape(&[weight.len()]).broadcast(&[width]))
    }
}
