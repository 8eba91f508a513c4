//! From a decoded file to a model and its variants.
//!
//! The general variant knows only what holds for every valid input. The fast variant starts from that, and assumes what
//! holds for nearly all: that dynamic sizes which meet in a broadcast or share a name are equal, that slices stay in
//! bounds, and that no default input is overridden. It is left out if there was nothing to assume.

mod attribute;
mod interface;
mod item;
mod node;
mod order;
mod survey;
mod walk;

use interface::Interface;
pub use item::{Item, Layout, Packed, Sequence};
pub use node::{Node, Outputs, Subgraph};
use onrush_ir::{Condition, Fragment, Graph, Model, ModelInfo, Requirement, Variant};
use survey::Library;
pub use survey::unsupported_operators;
use walk::Names;

use crate::Options;
use crate::builder::{Builder, Knowledge, ScopeId};
use crate::error::{Error, Result};
use crate::file::ModelFile;
use crate::file::proto::ModelProto;

/// How often a variant is built before what it learns is no longer solved. Real models need two or three.
const MAX_PASSES: usize = 6;

pub fn import(file: &ModelFile, options: &Options) -> Result<Model> {
    let library = Library::of(file)?;
    let importer = Importer { interface: Interface::of(file, options)?, library };
    let builds = importer.variants()?;
    let (last, others) = builds.split_last().expect("there is a variant");
    let mut variants: Vec<Variant> = others.iter().map(Build::guarded).collect();
    variants.push(last.unguarded());
    let outputs = last.outputs.clone();
    Ok(Model { info: model_info(&file.proto), inputs: importer.interface.into_ports(), outputs, variants })
}

pub fn model_info(model: &ModelProto) -> ModelInfo {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    ModelInfo {
        producer: model.producer_name.clone(),
        graph_name: model.graph().name.clone(),
        graph_description: text(&model.graph().doc_string),
        domain: model.domain.clone(),
        description: text(&model.doc_string),
        version: model.model_version,
        properties: model.metadata_props.iter().map(|entry| (entry.key.clone(), text(&entry.value))).collect(),
    }
}

struct Importer<'m> {
    library: Library<'m>,
    interface: Interface<'m>,
}

/// A graph, and what it relies on.
struct Build {
    graph: Graph,
    outputs: Vec<String>,
    knowledge: Knowledge,
}

impl Importer<'_> {
    /// In the order in which they are tried at run time.
    fn variants(&self) -> Result<Vec<Build>> {
        let general = match self.settle(Knowledge::default(), false) {
            Ok(general) => general,
            // Such a model is still of use for the inputs that the fast variant takes.
            Err(Error::Unsupported(_) | Error::NeedsConstants { .. }) => {
                return Ok(vec![self.fast(&Knowledge::default())?]);
            }
            Err(error) => return Err(error),
        };
        Ok(match self.fast(&general.knowledge) {
            Ok(fast) if fast.knowledge.assumptions() > 0 && fast.fits(&general) => vec![fast, general],
            _ => vec![general],
        })
    }

    fn fast(&self, start: &Knowledge) -> Result<Build> {
        let mut knowledge = start.guarded();
        knowledge.speculates = true;
        let attempt = self.settle(knowledge.clone(), self.interface.repeats_a_name());
        // Exporters reuse names for sizes that cannot be equal.
        attempt
            .or_else(|error| if self.interface.repeats_a_name() { self.settle(knowledge, false) } else { Err(error) })
    }

    /// Builds the graph until that teaches nothing new about the inputs.
    fn settle(&self, mut knowledge: Knowledge, trusts_names: bool) -> Result<Build> {
        let mut passes = 0;
        loop {
            passes += 1;
            (knowledge.is_stale, knowledge.is_frozen) = (false, passes == MAX_PASSES);
            let builder = Builder::new(knowledge);
            let built = self.build(&builder);
            // What the graph does with sizes is better evidence than their names, so it is heard first.
            if trusts_names && passes == 1 {
                self.interface.assume_names(&builder);
            }
            knowledge = builder.into_knowledge();
            if !knowledge.is_stale {
                return built.map(|(graph, outputs)| Build { graph, outputs, knowledge });
            }
        }
    }

    fn build(&self, builder: &Builder) -> Result<(Graph, Vec<String>)> {
        let (graph, wanted) = (self.library.file.proto.graph(), self.interface.wanted());
        let mut names = Names::outermost(builder, &self.library);
        self.interface.define_inputs(&mut names)?;
        names.run_graph(graph, &wanted)?;
        let (ports, tensors): (Vec<_>, Vec<_>) = self.interface.outputs(&names)?.into_iter().unzip();
        builder.check()?;
        Ok((builder.finish(ScopeId::MAIN, &tensors), ports))
    }
}

impl Build {
    /// Whether both can stand behind one interface.
    fn fits(&self, other: &Build) -> bool {
        let kinds = |graph: &Graph| graph.outputs.iter().map(|&x| (graph.dtype(x), graph.rank(x))).collect::<Vec<_>>();
        self.outputs == other.outputs && kinds(&self.graph) == kinds(&other.graph)
    }

    fn guarded(&self) -> Variant {
        Variant { guards: self.knowledge.guards().to_vec(), graph: self.graph.clone() }
    }

    /// The variant as the last, which refuses the inputs that it cannot serve.
    fn unguarded(&self) -> Variant {
        if !self.knowledge.speculates {
            return Variant { guards: vec![], graph: self.graph.clone() };
        }
        let mut is_first = true;
        let graph = self.graph.rebuild(|graph, _, _| {
            if std::mem::take(&mut is_first) {
                self.knowledge.guards().iter().for_each(|guard| graph.require(refusal(guard)));
            }
            None
        });
        Variant { guards: vec![], graph }
    }
}

fn refusal(guard: &Condition) -> Requirement {
    let text = format!("this model can be compiled only for inputs where {}, which these are not", spell(guard));
    Requirement { condition: guard.clone(), message: vec![Fragment::Text(text)] }
}

fn spell(condition: &Condition) -> String {
    let list = |parts: &[Condition], word: &str| parts.iter().map(spell).collect::<Vec<_>>().join(word);
    match condition {
        Condition::Equal(a, b) => format!("{a} = {b}"),
        Condition::AtMost(a, b) => format!("{a} <= {b}"),
        Condition::All(parts) => list(parts, " and "),
        Condition::Any(parts) => list(parts, " or "),
    }
}
