//! A whole model: its interface, and the graphs that compute it.

use crate::{Condition, DType, Extent, Graph, ModelInfo, Weight};

#[derive(Clone, Debug)]
pub struct Model {
    pub info: ModelInfo,
    pub inputs: Vec<Input>,
    /// The name of each output of the graphs.
    pub outputs: Vec<String>,
    /// The first variant whose guards hold is the one that runs. The last has no guards.
    pub variants: Vec<Variant>,
}

#[derive(Clone, Debug)]
pub struct Input {
    pub name: String,
    pub dtype: DType,
    /// The runtime refuses sizes outside these.
    pub shape: Vec<Extent>,
    /// What the input is when the caller leaves it out.
    pub default: Option<Weight>,
}

/// The model as it is under some assumptions about its inputs.
///
/// Exporters leave it open whether two dynamic sizes are equal or one of them is 1. Assuming that they are equal gives
/// simpler shapes and faster kernels, and a variant that assumes nothing serves the inputs for which that is wrong.
#[derive(Clone, Debug)]
pub struct Variant {
    /// Conditions on the sizes of inputs. Their symbols carry no bounds that only the guards establish.
    pub guards: Vec<Condition>,
    pub graph: Graph,
}

impl Model {
    /// The graph of each variant, and of every region in them.
    pub fn graphs(&self) -> Vec<&Graph> {
        let mut graphs: Vec<&Graph> = self.variants.iter().map(|variant| &variant.graph).collect();
        let mut next = 0;
        while let Some(&graph) = graphs.get(next) {
            graphs.extend(graph.nodes().flat_map(|(_, node)| node.op.regions()));
            next += 1;
        }
        graphs
    }
}
