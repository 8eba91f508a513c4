//! Plans and manifests as text.
//!
//! ```text
//! d2 = in0[0] * 4
//! allocate b1: float32 in out0, d2 bytes
//! b1 = relu(in0; in0[0]) tiles 1  // act_3
//! ```
//!
//! Inputs are `in0`, weights `w0`, other buffers `b0`, collectives `c0`, variables `v0`, and dims that are not atoms
//! `d0`. A plan that fails verification prints too, since that is when one most wants to read it.

use std::fmt::{self, Display, Formatter};

use crate::{
    BufferId, Collective, CollectiveId, Condition, Demand, DimExpr, DimId, Dispatch, Exchange, KernelInfo, Manifest,
    Place, Plan, Rows, Slab, Step,
};

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input(input) => write!(f, "in{input}"),
            Self::Weight(weight) => write!(f, "w{}", weight.0),
            Self::Output(output) => write!(f, "out{output}"),
            Self::Slot(slot) => write!(f, "slot{}", slot.0),
            Self::State(state) => write!(f, "state{state}"),
            Self::Staging(slot) => write!(f, "staging{}", slot.0),
        }
    }
}

/// Kernels are numbered, because their names are in the manifest.
impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Printer { plan: self, kernels: &[] }.plan(f, 0)
    }
}

/// The weights, then each entry with its ports and plans.
impl Display for Manifest {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, weight) in self.weights.iter().enumerate() {
            writeln!(f, "w{index} = {}: {}, {} bytes", weight.name, weight.dtype, weight.size)?;
        }
        for entry in &self.entries {
            writeln!(f, "entry {}", entry.name)?;
            for (index, input) in entry.inputs.iter().enumerate() {
                let default = input.default.as_ref().map(|default| format!(", by default w{}", default.weight.0));
                writeln!(f, "  in{index} = {input}{}", default.unwrap_or_default())?;
            }
            for (index, output) in entry.outputs.iter().enumerate() {
                writeln!(f, "  out{index} = {output}")?;
            }
            for plan in &entry.plans {
                writeln!(f, "  plan for {}", self.target.name)?;
                Printer { plan, kernels: &self.target.kernels }.plan(f, 4)?;
            }
        }
        Ok(())
    }
}

struct Printer<'a> {
    plan: &'a Plan,
    kernels: &'a [KernelInfo],
}

impl Printer<'_> {
    fn plan(&self, f: &mut Formatter<'_>, indent: usize) -> fmt::Result {
        for (index, &expr) in self.plan.dims.iter().enumerate() {
            if let Some(definition) = self.definition(expr) {
                writeln!(f, "{:indent$}d{index} = {definition}", "")?;
            }
        }
        for guard in &self.plan.guards {
            writeln!(f, "{:indent$}guard {}", "", self.condition(guard))?;
        }
        self.steps(f, &self.plan.steps, indent)?;
        let shapes = self.plan.output_shapes.iter().enumerate();
        let outputs = list(shapes, |(index, shape)| format!("out{index}[{}]", list(shape, |&dim| self.dim(dim))));
        writeln!(f, "{:indent$}return {outputs}", "")
    }

    fn steps(&self, f: &mut Formatter<'_>, steps: &[Step], indent: usize) -> fmt::Result {
        for step in steps {
            write!(f, "{:indent$}", "")?;
            self.step(f, step, indent)?;
        }
        Ok(())
    }

    fn step(&self, f: &mut Formatter<'_>, step: &Step, indent: usize) -> fmt::Result {
        match step {
            Step::Allocate { buffer, bytes } => {
                write!(f, "allocate b{}", buffer.0)?;
                if let Some(buffer) = self.plan.buffers.get(buffer.index()) {
                    write!(f, ": {} in {}", buffer.dtype, buffer.place)?;
                }
                writeln!(f, ", {} bytes", self.dim(*bytes))
            }
            Step::Dispatch(dispatch) => self.dispatch(f, dispatch),
            Step::Copy { from, to, bytes } => {
                writeln!(f, "{} = copy {}, {} bytes", self.buffer(*to), self.buffer(*from), self.dim(*bytes))
            }
            Step::Read { variable, from } => writeln!(f, "v{} = read {}", variable.0, self.buffer(*from)),
            Step::Load { buffer, weight, when } => {
                write!(f, "load b{} = w{}", buffer.0, weight.0)?;
                if let Some(buffer) = self.plan.buffers.get(buffer.index()) {
                    write!(f, " in {}", buffer.place)?;
                }
                if let Some(Demand { counts, index }) = *when {
                    write!(f, " if {}[{index}]", self.buffer(counts))?;
                }
                writeln!(f)
            }
            Step::Spill(slab) => writeln!(f, "{} = spill {}", self.slab(slab), self.buffer(slab.buffer)),
            Step::Fetch(slab) => writeln!(f, "{} = fetch {}", self.buffer(slab.buffer), self.slab(slab)),
            Step::Wait { buffer } => writeln!(f, "wait b{}", buffer.0),
            &Step::Rows(Rows { table, row_bytes, indices, count, to }) => {
                let (to, indices, count) = (self.buffer(to), self.buffer(indices), self.dim(count));
                writeln!(f, "{to} = rows {indices}[..{count}] of w{}, {row_bytes} bytes each", table.0)
            }
            Step::Start(id) => self.start(f, *id),
            Step::Finish(id) => writeln!(f, "finish c{}", id.0),
            Step::Assign(pairs) => {
                let variables = list(pairs, |(variable, _)| format!("v{}", variable.0));
                writeln!(f, "{variables} = {}", list(pairs, |&(_, dim)| self.dim(dim)))
            }
            Step::Require(requirement) => writeln!(f, "require {}", requirement.map(&mut |&dim| self.dim(dim))),
            Step::Branch { condition, then, otherwise } => {
                writeln!(f, "if {}", self.condition(condition))?;
                self.steps(f, then, indent + 2)?;
                if !otherwise.is_empty() {
                    writeln!(f, "{:indent$}else", "")?;
                }
                self.steps(f, otherwise, indent + 2)
            }
            Step::Loop { condition, body } => {
                writeln!(f, "while {}", self.condition(condition))?;
                self.steps(f, body, indent + 2)
            }
        }
    }

    fn start(&self, f: &mut Formatter<'_>, id: CollectiveId) -> fmt::Result {
        write!(f, "start c{}", id.0)?;
        let Some(Collective { group, exchange, node }) = self.plan.collectives.get(id.index()) else {
            return writeln!(f);
        };
        let destination = exchange.destination().map(|buffer| format!("{} = ", self.buffer(buffer)));
        write!(f, ": {}{}", destination.unwrap_or_default(), exchange.name())?;
        write!(f, "({})", list(exchange.source(), |buffer| self.buffer(buffer)))?;
        if let Exchange::Messages { send, receive } = exchange {
            send.iter().try_for_each(|message| write!(f, " to {}", message.peer))?;
            receive.iter().try_for_each(|message| write!(f, " from {}", message.peer))?;
        }
        write!(f, " among {group}, {} bytes", list(exchange.dims(), |dim| self.dim(dim)))?;
        if node.is_empty() { writeln!(f) } else { writeln!(f, "  // {}", node.escape_debug()) }
    }

    fn slab(&self, slab: &Slab) -> String {
        let [first_row, rows, first_byte, bytes] = slab.dims().map(|dim| self.dim(dim));
        format!("{}[{rows} rows from {first_row}, {bytes} bytes from {first_byte}]", self.buffer(slab.state))
    }

    fn dispatch(&self, f: &mut Formatter<'_>, dispatch: &Dispatch) -> fmt::Result {
        write!(f, "{} = ", list(&dispatch.writes, |&buffer| self.buffer(buffer)))?;
        match self.kernels.get(dispatch.kernel.index()) {
            Some(kernel) => f.write_str(&kernel.name)?,
            None => write!(f, "kernel{}", dispatch.kernel.0)?,
        }
        write!(f, "({}", list(&dispatch.reads, |&buffer| self.buffer(buffer)))?;
        if !dispatch.arguments.is_empty() {
            write!(f, "; {}", list(&dispatch.arguments, |&dim| self.dim(dim)))?;
        }
        write!(f, ") tiles {}", self.dim(dispatch.tiles))?;
        if self.plan.dims.get(dispatch.scratch.index()) != Some(&DimExpr::Constant(0)) {
            write!(f, ", scratch {}", self.dim(dispatch.scratch))?;
        }
        if !dispatch.nodes.is_empty() {
            write!(f, "  // {}", list(&dispatch.nodes, |node| node.escape_debug().to_string()))?;
        }
        writeln!(f)
    }

    fn buffer(&self, id: BufferId) -> String {
        match self.plan.buffers.get(id.index()).map(|buffer| buffer.place) {
            Some(place @ (Place::Input(_) | Place::Weight(_) | Place::State(_))) => place.to_string(),
            _ => format!("b{}", id.0),
        }
    }

    fn dim(&self, id: DimId) -> String {
        match self.plan.dims.get(id.index()) {
            Some(DimExpr::Constant(value)) => value.to_string(),
            Some(DimExpr::Axis { input, axis }) => format!("in{input}[{axis}]"),
            Some(DimExpr::Given { input }) => format!("given(in{input})"),
            Some(DimExpr::Variable(variable)) => format!("v{}", variable.0),
            _ => format!("d{}", id.0),
        }
    }

    /// None for an atom, which is spelt out where it is used.
    fn definition(&self, expr: DimExpr) -> Option<String> {
        let d = |dim| self.dim(dim);
        Some(match expr {
            DimExpr::Constant(_) | DimExpr::Axis { .. } | DimExpr::Given { .. } | DimExpr::Variable(_) => return None,
            DimExpr::Add(a, b) => format!("{} + {}", d(a), d(b)),
            DimExpr::Mul(a, b) => format!("{} * {}", d(a), d(b)),
            DimExpr::Div(a, b) => format!("{} / {}", d(a), d(b)),
            DimExpr::Min(a, b) => format!("min({}, {})", d(a), d(b)),
            DimExpr::Max(a, b) => format!("max({}, {})", d(a), d(b)),
            DimExpr::IfZero(test, zero, other) => format!("{} == 0 ? {} : {}", d(test), d(zero), d(other)),
        })
    }

    fn condition(&self, condition: &Condition<DimId>) -> Condition<String> {
        condition.map(&mut |&dim| self.dim(dim))
    }
}

fn list<T>(items: impl IntoIterator<Item = T>, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}
