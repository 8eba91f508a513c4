use fastrand::Rng;
use onrush_ir::{DType, ModelInfo, Tensor, Variant};

use super::*;
use crate::sketch::random;

/// What becomes of weights that are each the output of a variant.
fn shared<const N: usize>(weights: [Weight; N]) -> [Weight; N] {
    let variants = weights.clone().map(|weight| {
        let mut graph = Graph::default();
        graph.outputs = vec![graph.constant(weight)];
        Variant { guards: vec![], graph }
    });
    let model =
        share(&Model { info: ModelInfo::default(), inputs: vec![], outputs: vec![], variants: variants.into() });
    std::array::from_fn(|index| {
        let graph = &model.variants[index].graph;
        let weight = graph.as_constant(graph.outputs[0]).unwrap();
        assert_eq!(weight.to_tensor(), weights[index].to_tensor());
        weight.clone()
    })
}

/// The same elements at another address, with one bit flipped at each of these bytes.
fn copy(weight: &Weight, flips: &[usize]) -> Weight {
    let mut bytes = weight.to_tensor().bytes().to_vec();
    flips.iter().for_each(|&at| bytes[at] ^= 1);
    Weight::new("copy", Tensor::new(weight.dtype(), weight.shape(), bytes))
}

fn table() -> Weight {
    Weight::new("table", random(&mut Rng::with_seed(0), DType::F32, &[300, 40], false))
}

#[test]
fn copies_and_what_is_made_from_them_become_equal() {
    let (table, twin) = (table(), copy(&table(), &[]));
    let part = |weight: &Weight| weight.view(&[100], 7, &[3]);
    let [a, b, c, d] = shared([table.clone(), twin.clone(), part(&table), part(&twin)]);
    assert_eq!((a, c), (b, d));
}

#[test]
fn a_stored_transpose_becomes_a_view_whichever_comes_first() {
    let head = copy(&table().transposed(), &[]);
    for [a, b] in [shared([table(), head.clone()]), shared([head, table()])] {
        assert_eq!((a.transposed(), b.transposed()), (b, a));
    }
}

#[test]
fn one_differing_bit_keeps_tensors_apart() {
    let [table, near, head] = shared([table(), copy(&table(), &[47_000]), copy(&table().transposed(), &[47_000])]);
    assert!(table != near && table.transposed() != head);
}
