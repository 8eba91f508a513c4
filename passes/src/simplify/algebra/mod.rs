//! Equality saturation on islands of the graph.
//!
//! An island is a small tree of ops: it ends at values that have several uses, because a tree's cost would count those
//! twice. Views are free, so each island sees the views of its inputs however many uses they have. Islands are rewritten
//! in order, and each pushes its transposes out at its root, where the next one can cancel them.
//!
//! The bounds are counts and never times, so the result is the same at every run and the work is linear in the graph.

mod cost;
mod exactness;
mod identities;
mod products;
mod rotary;
mod scalars;
mod terms;
mod views;

use std::collections::HashMap;
use std::sync::Arc;

use egg::{Extractor, Id, Language};
use itertools::Itertools;
use onrush_ir::{Graph, Node, Op, Value};
use terms::{Head, Terms};

use super::{ScaledWeights, Users};
use crate::estimate::Estimator;

const MOST_OPS: usize = 32;
const MOST_VIEWS: usize = 4;
const MOST_TERMS: usize = 1000;
const MOST_ROUNDS: usize = 12;

/// One way to compute a class: what a rule starts from.
struct Form {
    class: Id,
    op: Op,
    operands: Vec<Id>,
}

/// Gives another term for the same class, if it applies.
type Rule = fn(&mut Terms, &Form) -> Option<Id>;

/// Rules that keep every bit of every result, but for the payload of a NaN.
const EXACT: &[Rule] = &[
    views::compose,
    views::sink,
    views::sink_broadcasts,
    scalars::constant_last,
    scalars::neutral_operand,
    scalars::subtract_constant,
    scalars::divide_by_power_of_two,
    scalars::cast_once,
    products::absorb_padding,
    rotary::swap_halves,
    rotary::join_halves,
];

/// Rules that may round differently.
const ROUNDING: &[Rule] =
    &[scalars::divide_by_constant, scalars::divide_by_root, products::absorb_scale, products::join_biases];

pub(super) fn saturate(old: &Graph, scaled: &mut ScaledWeights) -> Graph {
    let (users, estimator) = (Users::new(old), Estimator::default());
    let (is_inner, needs_exactness) = (inner_nodes(old, &users), exactness::needed(old));
    old.rebuild(|graph, root, new| {
        if is_inner[root.index()] || !is_rewritable(&old[root]) {
            return None;
        }
        let mut island = Island {
            old,
            users: &users,
            is_inner: &is_inner,
            new,
            terms: Terms::default(),
            inputs: vec![],
            imported: vec![],
        };
        let mut members = vec![];
        let id = island.import(graph, root, &mut members);
        let is_exact = members.iter().any(|member| needs_exactness[member.index()]);
        std::mem::swap(&mut island.terms.scaled, scaled);
        explore(&mut island.terms, is_exact);
        std::mem::swap(&mut island.terms.scaled, scaled);
        let extractor =
            Extractor::new(&island.terms.egraph, cost::Model { terms: &island.terms, estimator: &estimator });
        let result = island.export(graph, &|id| extractor.find_best_node(id).clone(), id, &mut HashMap::new());
        // Sizes that agree only at run time can give a map another type than the one that it was declared with.
        (graph[result].ty == old[root].ty).then_some(result)
    })
}

fn is_rewritable(node: &Node) -> bool {
    node.op.is_view()
        || matches!(
            node.op,
            Op::Map(_) | Op::Pad { .. } | Op::Concat { .. } | Op::Window { .. } | Op::Contract | Op::Conv { .. }
        )
}

/// Marks the nodes that belong to the island of their only user.
fn inner_nodes(graph: &Graph, users: &Users) -> Vec<bool> {
    let (mut is_inner, mut sizes) = (vec![false; graph.len()], vec![1; graph.len()]);
    for (value, node) in graph.nodes().filter(|(_, node)| is_rewritable(node)) {
        // No rule looks into the operands of a sum, but for padding.
        let is_sum = matches!(node.op, Op::Window { .. } | Op::Contract | Op::Conv { .. });
        for &operand in node.operands.iter().unique() {
            let joins =
                if is_sum { matches!(graph[operand].op, Op::Pad { .. }) } else { is_rewritable(&graph[operand]) };
            if joins && users.only(operand).is_some() && sizes[value.index()] + sizes[operand.index()] <= MOST_OPS {
                is_inner[operand.index()] = true;
                sizes[value.index()] += sizes[operand.index()];
            }
        }
    }
    is_inner
}

fn explore(terms: &mut Terms, is_exact: bool) {
    let rules = [EXACT, if is_exact { &[] } else { ROUNDING }].concat();
    terms.egraph.rebuild();
    for _ in 0..MOST_ROUNDS {
        let classes = terms.egraph.classes().flat_map(|class| class.iter().map(|term| (class.id, term)));
        let forms =
            classes.map(|(class, term)| Form { class, op: terms.op(term.head), operands: term.children.clone() });
        let forms = forms.filter(|form| !form.operands.is_empty()).collect_vec();
        let mut equal = identities::find(terms, is_exact);
        for form in &forms {
            equal.extend(rules.iter().filter_map(|rule| Some((form.class, rule(terms, form)?))));
        }
        // An operand of rank 0 fits any map, so a rule that drops the other operand can lose the shape.
        equal.retain(|&(a, b)| terms.ty(a) == terms.ty(b));
        let unions = equal.into_iter().filter(|&(a, b)| terms.egraph.union(a, b)).count();
        terms.egraph.rebuild();
        if unions == 0 || terms.egraph.total_size() > MOST_TERMS {
            break;
        }
    }
}

struct Island<'a> {
    old: &'a Graph,
    users: &'a Users,
    is_inner: &'a [bool],
    new: &'a [Value],
    terms: Terms,
    /// The values of the new graph that the island reads.
    inputs: Vec<Value>,
    /// The class, the head and the origin of each node of the old graph.
    imported: Vec<(Id, Head, Arc<str>)>,
}

impl Island<'_> {
    /// Adds a node of the old graph and the inner nodes beneath it, and lists them in `members`.
    fn import(&mut self, graph: &Graph, value: Value, members: &mut Vec<Value>) -> Id {
        let node = &self.old[value];
        members.push(value);
        let mut imported = HashMap::new();
        for &operand in node.operands.iter().unique() {
            if self.users.only(operand).is_none() {
                self.terms.shared.extend(self.old.as_constant(operand).cloned());
            }
            let id = match self.is_inner[operand.index()] {
                true => self.import(graph, operand, members),
                false => self.import_input(graph, self.new[operand.index()], MOST_VIEWS),
            };
            imported.insert(operand, id);
        }
        let head = self.terms.head(&node.op, &node.ty);
        self.terms.origins.entry(head).or_insert_with(|| node.origin.clone());
        let id =
            self.terms.add(&node.op, &node.operands.iter().map(|operand| imported[operand]).collect_vec(), &node.ty);
        self.imported.push((id, head, node.origin.clone()));
        id
    }

    /// The node that a term of a class stands for. An island may have many maps of one kind, so for a map a node
    /// with the same value comes before a node with the same op.
    fn origin(&self, class: Id, head: Head) -> Option<&Arc<str>> {
        let mut equal = self.imported.iter().filter(|(id, ..)| self.terms.egraph.find(*id) == class);
        let same = equal.clone().find(|(_, other, _)| *other == head);
        let same =
            same.or_else(|| equal.next().filter(|(_, other, _)| matches!((head, other), (Head::Map(_), Head::Map(_)))));
        same.map(|(.., origin)| origin).or(self.terms.origins.get(&head))
    }

    /// Adds a value of the new graph, and up to `views` views beneath it.
    fn import_input(&mut self, graph: &Graph, value: Value, views: usize) -> Id {
        let node = &graph[value];
        if let Op::Constant(_) = node.op {
            return self.terms.add(&node.op, &[], &node.ty);
        }
        if node.op.is_view() && views > 0 {
            let x = self.import_input(graph, node.operands[0], views - 1);
            return self.terms.add(&node.op, &[x], &node.ty);
        }
        let index = self.inputs.iter().position(|&input| input == value).unwrap_or_else(|| {
            self.inputs.push(value);
            self.inputs.len() - 1
        });
        self.terms.add(&Op::Input(index as u32), &[], &node.ty)
    }

    fn export(
        &self,
        graph: &mut Graph,
        best: &dyn Fn(Id) -> terms::Term,
        id: Id,
        done: &mut HashMap<Id, Value>,
    ) -> Value {
        let (term, id) = (best(id), self.terms.egraph.find(id));
        if let Some(&value) = done.get(&id) {
            return value;
        }
        let operands = term.children().iter().map(|&child| self.export(graph, best, child, done)).collect_vec();
        let value = match self.terms.op(term.head) {
            Op::Input(index) => self.inputs[index as usize],
            op => {
                let origin = self.origin(id, term.head).unwrap_or(&graph.origin).clone();
                let root = std::mem::replace(&mut graph.origin, origin);
                let value = graph.add(op, &operands, self.terms.ty(id).clone());
                graph.origin = root;
                value
            }
        };
        done.insert(id, value);
        value
    }
}
