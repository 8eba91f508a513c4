use onrush::Weights;
use onrush_ir::{Binary, ScalarOp, Unary};

use super::*;

/// Each row goes through the two layers of the expert that an input names, and is zero if there is no such expert.
/// The inputs range over -3..20.
pub fn mixture(case: &mut Case, experts: i64, [width, hidden]: [usize; 2]) -> Value {
    let [a, b, _] = sizes();
    let shape = [a.clone(), b.clone(), Dim::new(width as i64)];
    let (x, choice) = (case.input(DType::F32, &shape), case.input(DType::I64, &[a, b, Dim::ONE]));
    let terms = (0..experts).map(|expert| {
        let [up, down] = [[width, hidden], [hidden, width]].map(|shape| case.weight(DType::F32, &shape));
        let (bias, graph) = (case.weight(DType::F32, &[width]), &mut case.graph);
        let inner = graph.contract(x, up);
        let inner = graph.unary(Unary::Abs, inner);
        let (result, bias) = (graph.contract(inner, down), graph.broadcast(bias, &shape));
        let (result, number) = (graph.binary(Binary::Add, result, bias), graph.dim_value(&expert.into()));
        let is_chosen = graph.binary(Binary::Equal, choice, number);
        let (is_chosen, zero) = (graph.broadcast(is_chosen, &shape), graph.constant(Scalar::zero(DType::F32)));
        graph.map(ScalarOp::Select, &[is_chosen, result, zero])
    });
    let terms: Vec<Value> = terms.collect();
    terms.into_iter().reduce(|sum, term| case.graph.binary(Binary::Add, sum, term)).unwrap()
}

#[test]
fn experts_with_many_rows_few_or_none() {
    let mut case = Case::new(1);
    // Most rows go to one expert, which then has several blocks of them.
    case.adjust = |inputs, rng| {
        let skewed = inputs[2].iter().map(|it| if rng.u8(..8) == 0 { it } else { Scalar::int(DType::I64, 2) });
        inputs[2] = Tensor::collect(DType::I64, inputs[2].shape(), skewed.collect::<Vec<_>>());
    };
    let y = mixture(&mut case, 5, [23, 47]);
    assert!(!case.dispatches(&[y]).contains(&"product"));
    case.check("grouped", &[y], [3, 130, 1]);
}

#[test]
fn experts_deeper_than_the_cache() {
    let mut case = Case::new(2);
    let y = mixture(&mut case, 3, [9, 1100]);
    case.check("grouped", &[y], [2, 17, 1]);
}

#[test]
fn narrow_experts() {
    for weights in [Weights::BF16, Weights::Int8, Weights::Int4] {
        let mut case = Case::new(3);
        case.options.weights = weights;
        let y = mixture(&mut case, 3, [64, 96]);
        assert!(case.weight_bytes(&[y]) < 3 * 2 * 64 * 96 * 3);
        case.check("grouped", &[y], [2, 47, 1]);
    }
}
