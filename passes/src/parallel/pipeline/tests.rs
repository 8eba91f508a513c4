//! Where the cuts fall. `tests/e2e` runs the stages.

use itertools::Itertools;
use onrush_ir::graph::Collective;
use onrush_ir::{Binary, DType, Graph, Model, Op, Unary, Variant};

use crate::Program;
use crate::parallel::{Kind, Mesh, shard};
use crate::sketch::{Handle, Sketch, sketch, work};

/// The variants of each stage, from the first stage to the last.
fn cut(variants: &[Graph], speeds: &[f64]) -> Result<Vec<Vec<Graph>>, String> {
    let variants = variants.iter().map(|graph| Variant { guards: vec![], graph: graph.clone() }).collect();
    let model = Model { info: Default::default(), inputs: vec![], outputs: vec![], variants };
    let program = Program { entries: vec![("main", model)], states: vec![], decoder: None, sparsity: vec![] };
    let mesh = Mesh::new(&[(Kind::Pipeline, speeds.len())]).with_speeds(speeds.iter().rev().copied().collect());
    let stages = shard(&program, &mesh, &(0..speeds.len()).rev().collect_vec())?;
    let graphs = |stage: &Program| stage.entries[0].1.variants.iter().map(|variant| variant.graph.clone()).collect();
    Ok(stages.iter().map(graphs).collect())
}

fn stages(graph: Graph, speeds: &[f64]) -> Vec<Graph> {
    let stages = cut(&[graph], speeds).unwrap().concat();
    stages.iter().for_each(|stage| stage.verify().unwrap());
    stages
}

/// Products from each width to the next.
fn chain<'a>(s: &'a Sketch, x: Handle<'a>, widths: &[usize]) -> Handle<'a> {
    widths.windows(2).fold(x, |x, shape| x.dot(s.weight(shape)))
}

fn products(stage: &Graph) -> usize {
    stage.nodes().filter(|(_, node)| node.op == Op::Contract).count()
}

/// The rank that each message goes to, and its elements.
fn sent(stage: &Graph) -> Vec<(u32, i64)> {
    let sends = stage.nodes().filter_map(|(_, node)| match node.op {
        Op::Collective(_, Collective::Messages { to, .. }) => {
            Some((to?, stage[node.operands[0]].ty.elements().known()?))
        }
        _ => None,
    });
    sends.collect()
}

#[test]
fn stages_get_work_in_proportion_to_their_speeds() {
    let cases: [(&[f64], &[usize]); 4] = [
        (&[1.0, 1.0], &[6, 6]),
        (&[2.0, 1.0], &[8, 4]),
        (&[1.0, 3.0, 2.0], &[2, 6, 4]),
        (&[1.0, 60.0, 1.0], &[1, 10, 1]),
    ];
    for (speeds, expected) in cases {
        let graph = sketch(|s| [chain(s, s.input(&[1, 64]), &[64; 13])]);
        assert_eq!(stages(graph, speeds).iter().map(products).collect_vec(), expected);
    }
}

#[test]
fn a_dear_product_counts_for_several_cheap_ones() {
    let graph = sketch(|s| [chain(s, s.input(&[1, 256]), &[256, 64, 64, 64, 64, 64])]);
    assert_eq!(stages(graph, &[1.0; 2]).iter().map(products).collect_vec(), [1, 4]);
}

#[test]
fn among_even_cuts_the_narrowest_wins() {
    let graph = sketch(|s| [chain(s, s.input(&[1, 512]), &[512, 512, 2, 512, 500])]);
    assert_eq!(sent(&stages(graph, &[1.0; 2])[0]), [(0, 2)]);
}

#[test]
fn a_product_keeps_its_epilogue_but_not_what_widens_it() {
    let graph = sketch(|s| {
        let hidden = (s.input(&[1, 64]).dot(s.weight(&[64, 64])) + s.weight(&[1, 64])).unary(Unary::Tanh);
        [hidden.concat(hidden, 1).dot(s.weight(&[128, 32]))]
    });
    let stages = stages(graph, &[1.0; 2]);
    assert_eq!(stages.iter().map(work).collect_vec(), ["contract add tanh send reshape", "result concat contract"]);
}

#[test]
fn a_mask_is_computed_again_and_a_skip_goes_straight_to_its_user() {
    let graph = sketch(|s| {
        let (x, mask) = (s.input(&[1, 64]), s.typed_input(DType::Bool, &[1, 64]).cast(DType::F32));
        let layer = |x| chain(s, x, &[64, 64]) * mask;
        let first = layer(x);
        [layer(layer(first)).map(Binary::Max, [first])]
    });
    let stages = stages(graph, &[1.0; 3]);
    assert_eq!(stages.iter().map(sent).collect_vec(), [vec![(1, 64), (0, 64)], vec![(0, 64)], vec![]]);
    assert!(stages.iter().all(|stage| work(stage).contains("cast")));
}

#[test]
fn a_weight_is_on_the_same_stage_in_every_variant() {
    // On its own, the second would be cut after its first product.
    let variants = [1, 50].map(|rows| {
        sketch(|s| {
            let (x, weights) = (s.input(&[1, 64]), [(); 4].map(|()| s.weight(&[64, 64])));
            let first = x.broadcast(&[rows, 64]).dot(weights[0]).narrow(0, 0, 1);
            [weights[1..].iter().fold(first, |x, &weight| x.dot(weight))]
        })
    });
    for stage in cut(&variants, &[1.0; 2]).unwrap() {
        let weights = |graph: &Graph| {
            let constants = graph.nodes().filter_map(|(value, _)| graph.as_constant(value));
            constants.filter(|weight| weight.len() > 1).map(|weight| weight.get(0)).collect_vec()
        };
        assert_eq!((weights(&stage[0]), products(&stage[1])), (weights(&stage[1]), 2));
    }
}

#[test]
fn a_model_with_fewer_products_than_stages_is_refused() {
    let graph = sketch(|s| [chain(s, s.input(&[1, 8]), &[8; 3])]);
    let expected = "pipeline=3 has too little to split: each stage needs a product, a convolution or an attention, \
        and the model has 2; use at most that many stages";
    assert_eq!(cut(&[graph], &[1.0; 3]).unwrap_err(), expected);
}

#[test]
fn a_stage_is_a_loop_over_micro_batches() {
    let graph = sketch(|s| [chain(s, s.input(&[5, 16, 8]), &[8; 3])]);
    let expected = r#"%0: float32[5, 16, 8] = input 0
%1 = loop v0 = 0, v1 = 3, while v0 + 1 <= 5 with (%0)
  %0: float32[5, 16, 8] = input 0
  %1: float32[v1, 16, 8] = slice [v0, 0, 0](%0)
  %2: float32[8, 8] = constant "w"
  %3: float32[v1, 16, 8] = contract(%1, %2)
  %4 = send to 0 among 2 ranks with (%3)
  return
  v0 = min(v0 + 3, 5)
  v1 = max(-min(v0 + 3, 5) + 5, 1)
%3: float32[1, 1, 1] = reshape(0.0)
%4: float32[0, 0, 0] = broadcast(%3)
return %4

%1: float32[1, 1, 1] = reshape(0.0)
%2: float32[5, 16, 8] = broadcast(%1)
%3 = loop v0 = 0, v1 = 3, while v0 + 1 <= 5 with (%2)
  %0 = receive float32[v1, 16, 8] from 1 among 2 ranks with ()
  %1: float32[v1, 16, 8] = result 0(%0)
  %2: float32[8, 8] = constant "w"
  %3: float32[v1, 16, 8] = contract(%1, %2)
  %4: float32[5, 16, 8] = input 0
  %5: float32[5, 16, 8] = update_slice [v0, 0, 0](%4, %3)
  return %5
  v0 = min(v0 + 3, 5)
  v1 = max(-min(v0 + 3, 5) + 5, 1)
%4: float32[5, 16, 8] = result 0(%3)
return %4
"#;
    assert_eq!(stages(graph, &[1.0; 2]).iter().join("\n"), expected);
}
