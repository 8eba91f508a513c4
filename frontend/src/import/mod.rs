//! From a decoded file to a model and its variants.
//!
//! The general variant knows only what holds for every valid input. The fast variant starts from that, and assumes what
//! holds for nearly all: that dynamic sizes which meet in a broadcast or share a name are equal, that slices stay in
//! bounds, and that no default input is overridden. It is left out if there was nothing to assume.
//!
//! Where a rank depends on the size of an input, as it does after an exported `squeeze()`, there is such a pair for each
//! answer.

mod attribute;
mod interface;
mod item;
mod node;
mod order;
mod survey;
mod walk;

use interface::Interface;
pub use item::{Item, Layout, Packed, Sequence, Sizes};
pub use node::{Node, Outputs, Subgraph};
use onrush_ir::{Graph, Model, ModelInfo, Op, Variant};
pub use order::schedule;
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
/// How many questions about the sizes of the inputs may lead to one variant.
const MAX_FORKS: usize = 3;

pub fn import(file: &ModelFile, options: &Options) -> Result<Model> {
    let library = Library::of(file)?;
    let importer = Importer { interface: Interface::of(file, options)?, library };
    let builds = importer.variants(Knowledge::default(), 0)?;
    let outputs = builds[0].outputs.clone();
    let last = builds.len() - 1;
    let variants = builds.into_iter().enumerate().map(|(at, build)| build.into_variant(at == last)).collect();
    Ok(Model { info: model_info(&file.proto), inputs: importer.interface.into_ports(), outputs, variants })
}

pub fn model_info(model: &ModelProto) -> ModelInfo {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut info = ModelInfo::default();
    info.producer = model.producer_name.clone();
    info.graph_name = model.graph().name.clone();
    info.graph_description = text(&model.graph().doc_string);
    info.domain = model.domain.clone();
    info.description = text(&model.doc_string);
    info.version = model.model_version;
    info.properties = model.metadata_props.iter().map(|entry| (entry.key.clone(), text(&entry.value))).collect();
    info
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
    /// The variants for the inputs that `start` describes, in the order in which they are tried at run time.
    fn variants(&self, start: Knowledge, forks: usize) -> Result<Vec<Build>> {
        let (general, knowledge) = self.settle(start.clone(), false);
        let error = match general {
            Ok(general) => {
                let guards = |build: &Build| build.knowledge.premises().0.len();
                let fast =
                    self.fast(knowledge).ok().filter(|fast| guards(fast) > guards(&general) && fast.fits(&general));
                return Ok(fast.into_iter().chain([general]).collect());
            }
            Err(error @ (Error::Unsupported(_) | Error::NeedsConstants { .. })) => error,
            Err(error) => return Err(error),
        };
        let Some(question) = knowledge.question.as_ref().filter(|_| forks < MAX_FORKS) else {
            // The model is still of use if it compiles for the inputs that the fast variant takes.
            return self.fast(start).map(|fast| vec![fast]).map_err(|_| error);
        };
        match [false, true].map(|holds| self.variants(knowledge.given(question, holds), forks + 1)) {
            [Ok(usual), Ok(special)] if special[0].fits(&usual[0]) => Ok(special.into_iter().chain(usual).collect()),
            [Ok(only), _] | [_, Ok(only)] => Ok(only),
            [Err(Error::Invalid(_)), Err(error)] | [Err(error), _] => Err(error),
        }
    }

    fn fast(&self, mut knowledge: Knowledge) -> Result<Build> {
        knowledge.speculates = true;
        let has_names = self.interface.has_telling_names();
        match self.settle(knowledge.clone(), has_names).0 {
            // Exporters reuse names for sizes that cannot be equal.
            Err(_) if has_names => self.settle(knowledge, false).0,
            result => result,
        }
    }

    /// Builds the graph until that teaches nothing new about the inputs.
    fn settle(&self, mut knowledge: Knowledge, trusts_names: bool) -> (Result<Build>, Knowledge) {
        let mut passes = 0;
        loop {
            passes += 1;
            (knowledge.is_stale, knowledge.is_frozen, knowledge.question) = (false, passes == MAX_PASSES, None);
            let builder = Builder::new(knowledge);
            let built = self.build(&builder);
            // What the graph does with sizes is better evidence than their names, so it is heard first.
            if trusts_names && passes == 1 {
                self.interface.assume_names(&builder);
            }
            knowledge = builder.into_knowledge();
            if !knowledge.is_stale {
                return (
                    built.map(|(graph, outputs)| Build { graph, outputs, knowledge: knowledge.clone() }),
                    knowledge,
                );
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

    /// The last variant has no guards, and refuses the inputs that it cannot serve.
    fn into_variant(self, is_last: bool) -> Variant {
        let (assumed, required) = self.knowledge.premises();
        let (guards, checked) = if is_last { (&[][..], assumed) } else { (assumed, &[][..]) };
        // What needs only the inputs' sizes is checked before any work, where it stands in the way of no fusion.
        let early = self.graph.nodes().filter_map(|(_, node)| match &node.op {
            Op::Require(requirement) if self.knowledge.is_about_inputs(requirement) => Some(requirement),
            _ => None,
        });
        let mut checks = checked.iter().chain(required).chain(early);
        let graph = self.graph.rebuild(|graph, _, _| {
            checks.by_ref().for_each(|check| graph.require(check.clone()));
            None
        });
        Variant { guards: guards.iter().map(|guard| guard.condition.clone()).collect(), graph }
    }
}
