//! Describes an ONNX model from what its file declares, without compiling it.

use std::collections::BTreeMap;
use std::fmt;

use onrush_frontend::{Port, Summary};
use onrush_run::printable;
use serde::Serialize;

use super::{PortDescription, write_ports};
use crate::cli::format::{bytes, count, table};

#[derive(Serialize)]
pub struct Description {
    kind: &'static str,
    producer: String,
    ir_version: i64,
    opsets: BTreeMap<String, i64>,
    weight_bytes: u64,
    inputs: Vec<PortDescription>,
    outputs: Vec<PortDescription>,
    /// How many nodes each has.
    operators: BTreeMap<String, usize>,
    unsupported: Vec<String>,
}

impl Description {
    pub fn of(summary: Summary) -> Self {
        let Summary { info, ir_version, opsets, inputs, outputs, operators, unsupported, weight_bytes, .. } = summary;
        let describe = |port: Port| PortDescription { name: port.name, r#type: port.ty, optional: port.has_default };
        let [inputs, outputs] = [inputs, outputs].map(|ports| ports.into_iter().map(describe).collect());
        let producer = info.producer;
        Self { kind: "onnx", producer, ir_version, opsets, weight_bytes, inputs, outputs, operators, unsupported }
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let producer =
            if self.producer.is_empty() { String::new() } else { format!(", by {}", printable(&self.producer)) };
        writeln!(f, "ONNX model with {} of weights{producer}", bytes(self.weight_bytes))?;
        let opsets: Vec<_> = self.opsets.iter().map(|(domain, version)| format!("{domain} {version}")).collect();
        writeln!(f, "IR version {}; opset {}", self.ir_version, printable(&opsets.join(", ")))?;
        write_ports(f, "inputs", &self.inputs)?;
        write_ports(f, "outputs", &self.outputs)?;

        let mut operators: Vec<_> = self.operators.iter().collect();
        operators.sort_by_key(|&(_, nodes)| std::cmp::Reverse(nodes));
        let rows = operators.into_iter().map(|(operator, nodes)| [nodes.to_string(), operator.clone()]);
        write!(f, "\n{}\n{}", count(self.operators.values().sum(), "node"), table(b"><", rows))?;
        if !self.unsupported.is_empty() {
            write!(f, "\nunsupported\n{}", table(b"<", self.unsupported.iter().map(|operator| [operator.clone()])))?;
        }
        writeln!(f, "\nTo see what is fused into each kernel, add --html, or inspect the compiled artifact.")
    }
}
