//! Lowering: turns graphs that have been laid out into kernels, and into the plans that call them.
//!
//! | file | job |
//! |---|---|
//! | `region`, `storage` | walk one graph, and give each stored value a place |
//! | `control` | branches and loops |
//! | `collective`, `overlap` | what ranks exchange, and the work that is done meanwhile |
//! | `body` | builds one kernel's expressions, with all that is fused into it |
//! | `loops`, `product`, `grouped`, `winograd`, `attention` | the kernel for each kind of op |
//! | `on_demand` | reads tables by row and experts by expert, when weights are streamed |
//! | `pieces` | cuts weights that are too large to stream |
//! | `spill` | writes and reads states that lie in a file |
//! | `compress` | packs sparse weights |
//! | `plan` | the tables of the plan |

mod attention;
mod body;
mod collective;
mod compress;
mod control;
mod grouped;
mod loops;
mod on_demand;
mod overlap;
mod pieces;
mod plan;
mod product;
mod region;
mod spill;
mod storage;
mod winograd;

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use onrush_ir::artifact::{DefaultValue, Entry, MAIN_ENTRY, Place, Plan, Port, State};
use onrush_ir::kernel::{Kernel, Launch};
use onrush_ir::{Dim, Extent, MAX_ELEMENTS, Model, Op, SymbolKind, Variant, Weight};
use plan::{PlanBuilder, Shared};
use region::Region;
use storage::Storage;

use crate::tile::cut_constants;
use crate::{Program, Settings};

/// A program as plans, with the kernels and the weights that they refer to by position.
#[derive(Clone)]
pub struct Lowered {
    /// In the order of the program's.
    pub entries: Vec<Entry>,
    pub kernels: Vec<Kernel>,
    pub weights: Vec<Weight>,
}

/// Fuses and lowers every variant of every entry. `schedule` tells how the back end wants a kernel to be called. Each
/// buffer gets a slot of its own.
pub fn lower(program: &Program, settings: &Settings, schedule: &dyn Fn(&Kernel) -> Launch) -> Lowered {
    let mut shared = Shared {
        settings,
        schedule,
        kernels: IndexMap::new(),
        weights: IndexSet::new(),
        first_constants: Default::default(),
        listed: HashMap::new(),
        compressed: HashMap::new(),
    };
    let entries = program.entries.iter().map(|(name, model)| {
        lower_entry(name, model, if *name == MAIN_ENTRY { &[] } else { &program.states }, &mut shared)
    });
    let entries = entries.collect();
    Lowered { entries, kernels: shared.kernels.into_keys().collect(), weights: shared.weights.into_iter().collect() }
}

fn lower_entry(name: &str, model: &Model, states: &[State], shared: &mut Shared) -> Entry {
    let variants = if shared.settings.left_out.contains(&name) { &[] } else { &model.variants[..] };
    let plans = variants.iter().map(|variant| lower_variant(model, variant, states, shared)).collect();
    let inputs = model.inputs.iter().map(|input| {
        let default = input.default.as_ref().map(|weight| DefaultValue {
            weight: shared.weight(weight),
            shape: weight.shape().iter().map(|&size| size as i64).collect(),
        });
        Port::new(&input.name, input.dtype, input.shape.clone(), default)
    });
    Entry { name: name.into(), inputs: inputs.collect(), outputs: output_ports(model), plans }
}

fn lower_variant(model: &Model, variant: &Variant, states: &[State], shared: &mut Shared) -> Plan {
    let cut = cut_constants(&variant.graph, shared.settings);
    let graph = cut.as_ref().unwrap_or(&variant.graph);
    let mut builder = PlanBuilder::new(shared);
    builder.plan.guards = variant.guards.iter().map(|guard| builder.condition(guard)).collect();

    // The input and the output of a state that grows in place are one buffer.
    let (mut read, mut written) = (HashMap::new(), HashMap::new());
    for (index, state) in (0..).zip(states).filter(|(_, state)| state.appends.is_some()) {
        let buffer = builder.buffer(model.inputs[state.input as usize].dtype, Place::State(index));
        builder.spilled.extend(state.spills.map(|_| buffer));
        read.insert(state.input, buffer);
        written.insert(state.output, buffer);
    }

    let mut inputs = vec![None; model.inputs.len()];
    for (_, node) in graph.nodes() {
        if let Op::Input(input) = node.op {
            let buffer = *read.entry(input).or_insert_with(|| builder.buffer(node.ty.dtype, Place::Input(input)));
            inputs[input as usize] = Some(Storage::row_major(buffer, &node.ty.shape));
        }
    }
    let outputs = (0..).zip(&graph.outputs).map(|(index, &value)| {
        *written.entry(index).or_insert_with(|| builder.buffer(graph.dtype(value), Place::Output(index)))
    });
    let outputs: Vec<_> = outputs.collect();

    let steps = Region::new(&mut builder, graph, inputs).lower_into(&outputs);
    let mut shape = |&output| graph.shape(output).iter().map(|size| builder.dim(size)).collect();
    let output_shapes = graph.outputs.iter().map(&mut shape).collect();
    let mut plan = Plan { steps, output_shapes, ..builder.plan };
    overlap::overlap(&mut plan, shared.settings.streams);
    plan
}

/// An output's size is fixed if it is in every variant. It is named as the first variant computes it.
fn output_ports(model: &Model) -> Vec<Port> {
    let port = |(index, name): (usize, &String)| {
        let mut types = model.variants.iter().map(|variant| &variant.graph[variant.graph.outputs[index]].ty);
        let first = types.next().expect("a model has a variant");
        let extent = |(axis, size): (usize, &Dim)| match size.known() {
            Some(fixed) if types.clone().all(|other| other.shape[axis] == fixed) => Extent::exactly(fixed),
            _ => {
                let is_of_inputs = size.symbols().all(|symbol| matches!(symbol.kind, SymbolKind::Axis { .. }));
                let name = Some(size).filter(|size| is_of_inputs && size.atoms().len() <= 4).map(Dim::to_string);
                Extent::new(name, 0, MAX_ELEMENTS)
            }
        };
        let shape = first.shape.iter().enumerate().map(extent).collect();
        Port::new(name, first.dtype, shape, None)
    };
    model.outputs.iter().enumerate().map(port).collect()
}
