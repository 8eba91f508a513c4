//! Graphs as text. The alternate form, `{:#}`, also gives each node's origin.
//!
//! ```text
//! %0: float32[batch, 4] = input 0
//! %2: float32[batch, 4] = max(%0, 0.0)
//! %3: float32[batch, 1] = reduce<sum> [1](%2)
//! return %3
//! ```

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::{Coordinate, Graph, Op, Type, Value, WindowAxis};
use crate::{Model, Weight};

/// The most elements of a constant that are spelled out.
const SHOWN_ELEMENTS: usize = 8;

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.index())
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

impl Display for Coordinate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Coordinate::Axis(axis) => write!(f, "{axis}"),
            Coordinate::Lookup => f.write_str("?"),
        }
    }
}

impl Display for WindowAxis {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.size)?;
        if self.stride != 1 {
            write!(f, " stride {}", self.stride)?;
        }
        if self.dilation != 1 {
            write!(f, " dilation {}", self.dilation)?;
        }
        if self.before != 0 {
            write!(f, " before {}", self.before)?;
        }
        Ok(())
    }
}

impl Display for Weight {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.complexity() {
            _ if self.len() <= SHOWN_ELEMENTS => write!(f, "[{}]", self.to_tensor().iter().format(", ")),
            1 => write!(f, "{:?}", self.name()),
            _ => write!(f, "from {:?}", self.name()),
        }
    }
}

/// The op and its attributes, without its regions.
impl Display for Op {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Op::Map(op) = self {
            return write!(f, "{op}");
        }
        f.write_str(self.name())?;
        match self {
            Op::Iota | Op::Map(_) | Op::Reshape | Op::Broadcast | Op::Contract | Op::Grouped => Ok(()),
            Op::Input(index) | Op::Result(index) => write!(f, " {index}"),
            Op::Constant(weight) => write!(f, " {weight}"),
            Op::DimValue(dim) => write!(f, " {dim}"),
            Op::Transpose { order } | Op::Arrange { order } => write!(f, " {order:?}"),
            Op::Slice { starts, steps } if steps.iter().any(|step| *step != 1) => write!(f, " {starts:?} by {steps:?}"),
            Op::Slice { starts: dims, .. } | Op::Pad { before: dims } | Op::UpdateSlice { starts: dims } => {
                write!(f, " {dims:?}")
            }
            Op::Concat { axis } => write!(f, " [{axis}]"),
            Op::Gather { coordinates } | Op::Scatter { coordinates, combine: None } => {
                write!(f, " [{}]", coordinates.iter().format(", "))
            }
            Op::Scatter { coordinates, combine: Some(reducer) } => {
                write!(f, "<{reducer}> [{}]", coordinates.iter().format(", "))
            }
            Op::Reduce { reducer, axes } => write!(f, "<{reducer}> {axes:?}"),
            Op::Window { reducer, axes } => write!(f, "<{reducer}> [{}]", axes.iter().format(", ")),
            Op::Scan { reducer, axis } => write!(f, "<{reducer}> [{axis}]"),
            Op::Sort { descending } => f.write_str(if *descending { "<descending>" } else { "<ascending>" }),
            Op::Conv { groups: 1, axes } => write!(f, " [{}]", axes.iter().format(", ")),
            Op::Conv { groups, axes } => write!(f, "<{groups} groups> [{}]", axes.iter().format(", ")),
            Op::Attention(attention) => {
                let options = [
                    Some(format!("scale {}", attention.scale)),
                    attention.cap.map(|cap| format!("cap {cap}")),
                    attention.floor.map(|floor| format!("floor {floor}")),
                    attention.has_bias.then(|| "bias".into()),
                    attention.fill.map(|fill| format!("fill {fill}")),
                    attention.zero_nan.then(|| "zero_nan".into()),
                    attention.resumes.then(|| "resumes".into()),
                    attention.suspends.then(|| "suspends".into()),
                ];
                write!(f, "<{}>", options.iter().flatten().format(", "))
            }
            Op::Collective(group, collective) => write!(f, "{collective} among {group}"),
            Op::Measure(symbol) => write!(f, " {symbol}"),
            Op::Require(requirement) => write!(f, " {requirement}"),
            Op::If(branch) => write!(f, " {}", branch.condition),
            Op::Loop(repeat) => {
                repeat
                    .variables
                    .iter()
                    .try_for_each(|carried| write!(f, " {} = {},", carried.symbol, carried.initial))?;
                write!(f, " while {}", repeat.condition)
            }
        }
    }
}

impl Graph {
    /// One node as its line in the printed graph, without its regions.
    pub fn describe(&self, value: Value) -> String {
        let node = &self[value];
        let operands = self.spell_values(&node.operands);
        match &node.op {
            Op::Measure(symbol) => format!("{symbol} = measure({operands})"),
            Op::If(_) | Op::Loop(_) | Op::Collective(..) => format!("{value} = {} with ({operands})", node.op),
            Op::Require(_) => node.op.to_string(),
            op if node.operands.is_empty() => format!("{value}: {} = {op}", node.ty),
            op => format!("{value}: {} = {op}({operands})", node.ty),
        }
    }

    /// A constant of rank 0 has no line, and is written where it is used.
    fn inlined(&self, value: Value) -> Option<String> {
        Some(self.as_constant(value).filter(|weight| weight.shape().is_empty())?.get(0).to_string())
    }

    fn spell_values(&self, values: &[Value]) -> String {
        values.iter().map(|&value| self.inlined(value).unwrap_or_else(|| value.to_string())).join(", ")
    }

    fn print(&self, f: &mut Formatter<'_>, indent: &str) -> fmt::Result {
        let inner = format!("{indent}  ");
        for (value, node) in self.nodes().filter(|&(value, _)| self.inlined(value).is_none()) {
            write!(f, "{indent}{}", self.describe(value))?;
            if f.alternate() && !node.origin.is_empty() {
                write!(f, "  # {}", node.origin.escape_debug())?;
            }
            writeln!(f)?;
            match &node.op {
                Op::If(branch) => {
                    branch.then.print(f, &inner)?;
                    branch.variables.iter().try_for_each(|v| writeln!(f, "{inner}{} = {}", v.symbol, v.then))?;
                    writeln!(f, "{indent}else")?;
                    branch.otherwise.print(f, &inner)?;
                    branch.variables.iter().try_for_each(|v| writeln!(f, "{inner}{} = {}", v.symbol, v.otherwise))?;
                }
                Op::Loop(repeat) => {
                    repeat.body.print(f, &inner)?;
                    repeat.variables.iter().try_for_each(|v| writeln!(f, "{inner}{} = {}", v.symbol, v.next))?;
                }
                _ => {}
            }
        }
        writeln!(f, "{indent}{}", format!("return {}", self.spell_values(&self.outputs)).trim_end())
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.print(f, "")
    }
}

impl Display for Model {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, input) in self.inputs.iter().enumerate() {
            let shape = input.shape.iter().join(", ");
            write!(f, "input {index} {:?}: {}[{}]", input.name, input.dtype, shape.escape_debug())?;
            input.default.iter().try_for_each(|default| write!(f, " = {default}"))?;
            writeln!(f)?;
        }
        writeln!(f, "outputs {:?}", self.outputs.iter().format(", "))?;
        for variant in &self.variants {
            match &variant.guards[..] {
                [] => writeln!(f, "\n{}", if self.variants.len() == 1 { "always" } else { "otherwise" })?,
                guards => writeln!(f, "\nwhen {}", guards.iter().format(", "))?,
            }
            variant.graph.print(f, "  ")?;
        }
        Ok(())
    }
}
