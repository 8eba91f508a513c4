//! What can be checked of a whole model before any of it is built: versions, operators, nesting and size.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::order::schedule;
use crate::error::{Plain, Result};
use crate::file::ModelFile;
use crate::file::proto::{FunctionProto, ModelProto, NodeProto, OpsetProto, canonical_domain};
use crate::limits::{MAX_NESTING, MAX_NODES, MAX_OPSET};
use crate::ops::{self, Operator};

/// The operators and local functions that a model's nodes may call.
pub struct Library<'m> {
    pub file: &'m ModelFile,
    functions: Functions<'m>,
}

type Functions<'m> = HashMap<[&'m str; 3], &'m FunctionProto>;

pub enum Callee<'m> {
    Operator(Operator),
    Function(&'m FunctionProto),
}

impl<'m> Library<'m> {
    pub fn of(file: &'m ModelFile) -> Result<Library<'m>> {
        let model = &file.proto;
        ensure!(
            !model.opset_import.is_empty(),
            "the file names no operator set; it is truncated, or was saved without one"
        );
        let imports = model.functions.iter().flat_map(|function| &function.opset_import).chain(&model.opset_import);
        if let Some(opset) = imports.filter(|x| canonical_domain(&x.domain).is_empty()).find(|x| x.version > MAX_OPSET)
        {
            return Err(unsupported!(
                "it uses opset {}, and the newest that this version of Onrush knows is {MAX_OPSET}; \
                 export it with an older opset",
                opset.version
            ));
        }
        let library = Library { file, functions: functions(model) };
        let mut survey = Survey { library: &library, sizes: HashMap::new(), missing: BTreeMap::new() };
        let wanted = model.graph().output.iter().map(|output| output.name.as_str()).collect_vec();
        if survey.measure(schedule(&model.graph().node, &wanted)?, 0)?.nodes > MAX_NODES {
            return Err(unsupported!("with its functions expanded it has more than the limit of {MAX_NODES} nodes"));
        }
        let missing = survey.missing.iter().map(|(operator, (first, count))| {
            let others = if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            format!("\n  {}, at {first}{others}", Plain(operator))
        });
        match survey.missing.len() {
            0 => Ok(library),
            1 => Err(unsupported!("it uses an operator that Onrush lacks:{}", missing.format(""))),
            count => Err(unsupported!("it uses {count} operators that Onrush lacks:{}", missing.format(""))),
        }
    }

    pub fn callee(&self, node: &NodeProto) -> Option<Callee<'m>> {
        callee(&self.functions, node)
    }
}

fn functions(model: &ModelProto) -> Functions<'_> {
    model.functions.iter().map(|f| ([canonical_domain(&f.domain), &f.name, &f.overload], f)).collect()
}

/// A model's own definition comes first, except that it cannot redefine the standard.
fn callee<'m>(functions: &Functions<'m>, node: &NodeProto) -> Option<Callee<'m>> {
    let domain = canonical_domain(&node.domain);
    let operator = ops::find(domain, &node.op_type).map(Callee::Operator);
    let functions: &HashMap<[&str; 3], &'m FunctionProto> = functions;
    let function = functions.get(&[domain, &node.op_type, &node.overload]).map(|&function| Callee::Function(function));
    if domain.is_empty() { operator.or(function) } else { function.or(operator) }
}

/// The version at which a domain is imported.
pub fn version(opsets: &[OpsetProto], domain: &str) -> Option<i64> {
    opsets.iter().find(|opset| canonical_domain(&opset.domain) == canonical_domain(domain)).map(|opset| opset.version)
}

/// The operators of all nodes that have no implementation, in order.
pub fn unsupported_operators(model: &ModelProto) -> Vec<String> {
    let functions = functions(model);
    let missing = model.all_nodes().into_iter().filter(|node| callee(&functions, node).is_none());
    missing.map(NodeProto::operator).sorted().dedup().collect()
}

struct Survey<'a, 'm> {
    library: &'a Library<'m>,
    /// For each function that was reached, its size, or nothing while its body is being measured.
    sizes: HashMap<*const FunctionProto, Option<Size>>,
    /// The first node and the number of nodes of each operator that we lack.
    missing: BTreeMap<String, (&'m NodeProto, usize)>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    /// The levels of graphs and functions inside.
    height: usize,
}

impl<'m> Survey<'_, 'm> {
    fn measure(&mut self, nodes: impl IntoIterator<Item = &'m NodeProto>, depth: usize) -> Result<Size> {
        let too_deep =
            || unsupported!("graphs and functions are nested more than {MAX_NESTING} deep, which is the limit");
        if depth > MAX_NESTING {
            return Err(too_deep());
        }
        let mut total = Size::default();
        for node in nodes {
            let mut inner: Vec<Size> = node.graphs().map(|graph| self.measure(&graph.node, depth + 1)).try_collect()?;
            match self.library.callee(node) {
                Some(Callee::Operator(_)) => {}
                Some(Callee::Function(function)) => inner.push(self.measure_function(function, depth + 1)?),
                None => self.missing.entry(node.operator()).or_insert((node, 0)).1 += 1,
            }
            total.nodes = inner.iter().fold(total.nodes.saturating_add(1), |sum, size| sum.saturating_add(size.nodes));
            total.height = inner.iter().fold(total.height, |height, size| height.max(size.height + 1));
        }
        if depth + total.height > MAX_NESTING { Err(too_deep()) } else { Ok(total) }
    }

    fn measure_function(&mut self, function: &'m FunctionProto, depth: usize) -> Result<Size> {
        if let Some(size) = self.sizes.get(&std::ptr::from_ref(function)) {
            return size.ok_or_else(|| invalid!("function {} calls itself", Plain(&function.name)));
        }
        self.sizes.insert(function, None);
        let size = self.measure(&function.node, depth)?;
        self.sizes.insert(function, Some(size));
        Ok(size)
    }
}
