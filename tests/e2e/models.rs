//! Makes models of graphs that tests build, and tells what they should give.

use onrush_ir::{Dim, Extent, Graph, Input, MAX_ELEMENTS, Model, Tensor, Type, Variant, interpret};

/// Its inputs are `x0`, `x1` and so on, and its outputs `y0`, `y1` and so on.
pub fn of_graph(graph: Graph, inputs: &[Type]) -> Model {
    let extent = |size: &Dim| Extent::new(None, size.known().unwrap_or(0), size.known().unwrap_or(MAX_ELEMENTS));
    let input = |(index, ty): (usize, &Type)| Input {
        name: format!("x{index}"),
        dtype: ty.dtype,
        shape: ty.shape.iter().map(extent).collect(),
        default: None,
    };
    Model {
        info: Default::default(),
        inputs: inputs.iter().enumerate().map(input).collect(),
        outputs: (0..graph.outputs.len()).map(|index| format!("y{index}")).collect(),
        variants: vec![Variant { guards: vec![], graph }],
    }
}

pub fn interpreted(model: &Model, feed: &[Tensor]) -> Result<Vec<Tensor>, interpret::Error> {
    interpret::run(model, &feed.iter().cloned().map(Some).collect::<Vec<_>>())
}
