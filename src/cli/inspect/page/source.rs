//! The graph as the ONNX file has it.

use std::collections::HashMap;
use std::path::Path;

use onrush_frontend::{self as frontend, Node, Summary};
use onrush_ir::Op;
use onrush_run::{Failure, Result};
use serde::Serialize;

use crate::cli::flags::Dim;

#[derive(Serialize)]
pub struct Source {
    /// The inputs, the nodes that compute, and the outputs.
    vertices: Vec<Vertex>,
    /// In the file, with the constants and what no output needs.
    nodes: usize,
}

#[derive(Serialize)]
struct Vertex {
    /// `input`, `node` or `output`.
    kind: &'static str,
    name: String,
    operator: String,
    /// Of its result, if that is known.
    r#type: String,
    /// The vertices that it reads from.
    after: Vec<usize>,
    /// The name and the type of each stored tensor that it reads.
    weights: Vec<(String, String)>,
}

impl Source {
    pub fn read(file: &Path, dims: &[Dim]) -> Result<Self> {
        let in_file = |error| Failure::in_file(file, error);
        let Summary { inputs, outputs, nodes, mut initializers, operators, .. } =
            frontend::describe(file).map_err(in_file)?;
        let types = result_types(file, dims).map_err(in_file)?;

        let (mut vertices, mut writers) = (Vec::new(), HashMap::new());
        let vertex = |kind, name: &str, r#type: &str, after| Vertex {
            kind,
            name: name.into(),
            operator: kind.into(),
            r#type: r#type.into(),
            after,
            weights: Vec::new(),
        };
        for input in inputs.iter().filter(|input| !input.has_default) {
            writers.insert(&input.name, vertices.len());
            vertices.push(vertex("input", &input.name, &input.ty, Vec::new()));
        }
        for Node { label, operator, reads, writes } in &nodes {
            // Exporters give a tensor a second name in this way.
            let renamed = reads.first().filter(|_| operator == "Identity").and_then(|name| initializers.get(name));
            if let Some(ty) = renamed.cloned() {
                initializers.extend(writes.iter().map(|name| (name.clone(), ty.clone())));
            } else if operator != "Constant" {
                let after = reads.iter().filter_map(|name| writers.get(name).copied()).collect();
                let weights = reads.iter().filter_map(|name| Some((name.clone(), initializers.get(name)?.clone())));
                let node = vertex("node", label, types.get(label).map_or("", String::as_str), after);
                writers.extend(writes.iter().map(|name| (name, vertices.len())));
                vertices.push(Vertex { operator: operator.clone(), weights: weights.collect(), ..node });
            }
        }
        for output in &outputs {
            vertices.push(vertex(
                "output",
                &output.name,
                &output.ty,
                writers.get(&output.name).copied().into_iter().collect(),
            ));
        }
        Ok(Self { vertices, nodes: operators.values().sum() })
    }
}

/// By node, the type of the last value that the importer makes of it.
fn result_types(file: &Path, dims: &[Dim]) -> Result<HashMap<String, String>, frontend::Error> {
    let options = frontend::Options { dims: dims.iter().cloned().collect(), ..Default::default() };
    let mut model = frontend::import(file, &options)?;
    model.variants.truncate(1);
    let nodes = model.graphs().into_iter().flat_map(|graph| graph.nodes()).map(|(_, node)| node);
    let computed = nodes.filter(|node| !node.op.has_effect() && !matches!(node.op, Op::Input(_) | Op::Constant(_)));
    let last: HashMap<_, _> = computed.map(|node| (&*node.origin, &node.ty)).collect();
    Ok(last.into_iter().map(|(origin, ty)| (origin.to_owned(), ty.to_string())).collect())
}
