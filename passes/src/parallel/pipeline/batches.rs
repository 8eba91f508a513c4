//! Runs a stage as a loop over micro-batches, so that it computes one while the next stage computes the one before.
//!
//! Each round writes its rows into the outputs that arise on the stage. Those go to where they are wanted after the loop.

use itertools::{Itertools, izip};
use onrush_ir::graph::{Carried, Loop};
use onrush_ir::{Condition, Dim, Graph, MAX_ELEMENTS, Op, Scalar, Symbol, SymbolKind, Type, Value, Weight};

use super::emit::Stage;
use super::{Cutter, cost};
use crate::axes::inverse;
use crate::estimate::{TYPICAL_SIZE, terms};
use crate::parallel::{batch, exchange};

/// A micro-batch should use each weight so many times, or its products would wait for their weights. It takes more to
/// fill a GPU, or to hide the reading of streamed weights, which each round reads again.
const FEW_ROWS: i64 = 32;
const MANY_ROWS: i64 = 256;
/// With so many micro-batches for each stage after the first, a stage idles for less than 6% of a run.
const MOST_PER_STAGE: i64 = 16;

/// The stage's graph for its replica's rows, if the batch can be cut.
pub(super) fn build(old: &Graph, cutter: &Cutter) -> Option<Graph> {
    let Cutter { pipe, replicas, .. } = *cutter;
    let (batch, formulas) = (batch::size(old)?, Formulas::new(old));
    let lengths = (0..replicas.size()).map(|replica| replicas.length(&batch, replica)).collect_vec();
    let own = &lengths[replicas.index];
    let reuse = if cutter.wants_many_rows { MANY_ROWS } else { FEW_ROWS };
    let count = formulas.reuse(old).floor_div(reuse * replicas.size() as i64);
    let size = own.ceil_div(count.min(MOST_PER_STAGE * (pipe.stages() as i64 - 1)).max(1)).max(1);
    let rounds = Rounds::new(own, &size, old.first_free_variable());

    let (part, axes) = batch::part(old, &replicas.bounds(&batch)[replicas.index] + &rounds.done, rounds.rows.clone())?;
    let types = izip!(&old.outputs, &axes).map(|(&output, axis)| {
        let mut shape: Vec<Dim> =
            old.shape(output).iter().map(|size| formulas.of_inputs(size)).collect::<Option<_>>()?;
        axis.iter().for_each(|&axis| shape[axis] = own.clone());
        Some(Type::new(old.dtype(output), shape))
    });
    let types: Vec<Type> = types.collect::<Option<_>>()?;

    let placement = cutter.place(&part);
    let homes = part.outputs.iter().map(|&output| placement.home(output).unwrap_or(pipe.stages() - 1)).collect_vec();
    let mine = homes.iter().positions(|&home| home == pipe.stage).collect_vec();
    let mut stage = Stage::build(&part, &placement, pipe);
    stage.graph.outputs = mine.iter().map(|&output| stage.value(part.outputs[output])).collect();

    let mut graph = Graph::default();
    formulas.check_inputs(old, &mut graph);
    let filled = mine.iter().map(|&output| (&types[output], axes[output])).collect_vec();
    let mut results = rounds.repeat(&mut graph, &stage.graph, &filled).into_iter();
    for (output, (ty, axis, home)) in izip!(types, axes, homes).enumerate() {
        let recipients = cutter.recipients(output);
        let rows = if home == pipe.stage {
            let rows = results.next().expect("the loop fills each output that arises here");
            recipients.clone().filter(|&to| to != home).for_each(|to| pipe.send(&mut graph, rows, to));
            Some(rows).filter(|_| recipients.contains(&home))
        } else {
            recipients.contains(&pipe.stage).then(|| pipe.receive(&mut graph, home, ty.clone()))
        };
        let whole = rows.and_then(|rows| match axis {
            Some(axis) if cutter.is_kept(output) => {
                let order = [axis].into_iter().chain((0..ty.shape.len()).filter(|&it| it != axis)).collect_vec();
                let rows = graph.transpose(rows, &order);
                let all = graph.all_gather(rows, replicas.group, lengths.clone());
                Some(graph.transpose(all, &inverse(&order)))
            }
            Some(axis) => exchange::collect(&mut graph, rows, axis, &lengths, replicas),
            None => (replicas.index == 0 || cutter.is_kept(output)).then_some(rows),
        });
        let result = whole.unwrap_or_else(|| exchange::stand_in(&mut graph, &ty));
        graph.outputs.push(result);
    }
    Some(graph)
}

/// The variables of the loop. It has one round even for an empty batch, so that all checks and outputs still happen.
struct Rounds {
    /// How many rows come before the round's, and how many it has.
    done: Dim,
    rows: Dim,
    condition: Condition,
    variables: Vec<Carried>,
}

impl Rounds {
    /// For so many rows in all, `size` at a time. `free` is the number of the first variable that is not in use.
    fn new(all: &Dim, size: &Dim, free: u32) -> Rounds {
        let most = |dim: &Dim| dim.range().max.clamp(1, MAX_ELEMENTS.into()) as i64;
        let (done, end) = (Symbol::variable(free).within(0, most(all)), all.max(1));
        let next = (size + &done).min(&end);
        let mut variables = vec![Carried { symbol: done.clone(), initial: Dim::ZERO, next: next.clone() }];
        let rows = if all.known().zip(size.known()).is_some_and(|(all, size)| all > 0 && all % size == 0) {
            size.clone()
        } else {
            let least = i64::from(Dim::ONE.at_most(all));
            let symbol = Symbol::variable(free + 1).within(least, most(size));
            let rows = Dim::from(&symbol);
            variables.push(Carried { symbol, initial: size.min(all), next: size.min(all - next).max(least) });
            rows
        };
        Rounds { condition: Condition::AtMost(Dim::from(&done) + 1, end), done: done.into(), rows, variables }
    }

    /// Adds the loop whose round is a graph on the model's inputs, and returns the tensors that its outputs are the rows
    /// of. `filled` has the type of each, and the axis of its rows.
    fn repeat(self, outer: &mut Graph, round: &Graph, filled: &[(&Type, Option<usize>)]) -> Vec<Value> {
        let mut operands = filled.iter().map(|(ty, _)| outer.splat(Scalar::zero(ty.dtype), &ty.shape)).collect_vec();
        let mut body = round.rebuild(|body, value, _| {
            let (Op::Input(input), ty) = (&round[value].op, &round[value].ty) else { return None };
            operands.push(outer.input(*input as usize, ty.clone()));
            Some(body.input(operands.len() - 1, ty.clone()))
        });
        for (position, &(ty, axis)) in filled.iter().enumerate() {
            if let Some(axis) = axis {
                let (whole, mut starts) = (body.input(position, ty.clone()), vec![Dim::ZERO; ty.shape.len()]);
                starts[axis] = self.done.clone();
                body.outputs[position] = body.update_slice(whole, body.outputs[position], &starts);
            }
        }
        let repeat = Loop { condition: self.condition, body: body.into(), variables: self.variables };
        let repeat = outer.add(Op::Loop(Box::new(repeat)), &operands, Type::nothing());
        (0..).zip(filled).map(|(index, &(ty, _))| outer.add(Op::Result(index), &[repeat], ty.clone())).collect()
    }
}

/// The variables of a graph that merely abbreviate a formula. They are set inside the loop, and needed before it.
struct Formulas(Vec<(Symbol, Dim)>);

impl Formulas {
    fn new(graph: &Graph) -> Formulas {
        let mut formulas = Formulas(vec![]);
        for (_, node) in graph.nodes() {
            if let Op::Measure(variable) = &node.op
                && let Op::DimValue(formula) = &graph[node.operands[0]].op
                && let Some(formula) = formulas.of_inputs(formula)
            {
                formulas.0.push((variable.clone(), formula));
            }
        }
        formulas
    }

    fn spelled(&self, size: &Dim) -> Dim {
        size.substitute(|symbol| self.0.iter().find(|(variable, _)| variable == symbol).map(|(_, it)| it.clone()))
    }

    /// A size in terms of those of the inputs, if they decide it.
    fn of_inputs(&self, size: &Dim) -> Option<Dim> {
        Some(self.spelled(size)).filter(|size| !size.symbols().any(is_variable))
    }

    /// Adds the checks that the sizes of the inputs settle, since the outputs' sizes make no sense without them.
    fn check_inputs(&self, old: &Graph, graph: &mut Graph) {
        for (_, node) in old.nodes() {
            if let Op::Require(requirement) = &node.op {
                let mut is_settled = true;
                let spelled = requirement.map(&mut |size| {
                    is_settled &= self.of_inputs(size).is_some();
                    self.spelled(size)
                });
                if is_settled {
                    graph.origin = node.origin.clone();
                    graph.require(spelled);
                }
            }
        }
    }

    /// How many times a run uses each of its weights, on average.
    fn reuse(&self, graph: &Graph) -> Dim {
        let (mut products, mut weights) = (Dim::ZERO, 0);
        for (value, node) in graph.nodes() {
            let own: usize = cost::weights(graph, value).map(Weight::len).sum();
            if let Some(terms) = terms(graph, value).filter(|_| own > 0) {
                (products, weights) = (products + self.spelled(&(node.ty.elements() * terms)), weights + own as i64);
            }
        }
        let typical = |symbol: &Symbol| is_variable(symbol).then(|| TYPICAL_SIZE.clamp(symbol.min, symbol.max).into());
        if weights == 0 { Dim::new(MAX_ELEMENTS) } else { products.substitute(typical).floor_div(weights) }
    }
}

fn is_variable(symbol: &Symbol) -> bool {
    matches!(symbol.kind, SymbolKind::Variable(_))
}
