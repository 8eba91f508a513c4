//! `onrush verify` finds a fault that is planted in one kernel.

use std::path::Path;

use onrush::runtime::TensorView;
use onrush::verify::{Verdict, Verifier};
use onrush::{Options, pipeline};
use onrush_ir::dim::dims;
use onrush_ir::kernel::{Expr, Kernel};
use onrush_ir::{Binary, DType, Graph, Model, Scalar, ScalarOp, Tensor, Type, Unary, Weight};

/// Layers of a product and an activation, each a node that is named after its op.
fn model() -> Model {
    let mut graph = Graph::default();
    let mut x = graph.input(0, Type::new(DType::F32, dims(&[2, 4])));
    for (layer, activation) in [Unary::Abs, Unary::Tanh, Unary::Erf, Unary::Neg].into_iter().enumerate() {
        let elements = (0..16).map(|at| Scalar::float(DType::F32, f64::from(at * at % 7 - 3) / (layer + 4) as f64));
        let matrix = graph.constant(Weight::new("w", Tensor::collect(DType::F32, &[4, 4], elements)));
        graph.origin = format!("product{layer}").into();
        x = graph.contract(x, matrix);
        graph.origin = ScalarOp::from(activation).to_string().into();
        x = graph.unary(activation, x);
    }
    graph.outputs = vec![x];
    crate::models::of_graph(graph, &[Type::new(DType::F32, dims(&[2, 4]))])
}

fn applies(kernel: &Kernel, op: Unary) -> bool {
    kernel.exprs.iter().any(|(_, expr)| matches!(expr, Expr::Apply(found, _) if *found == op.into()))
}

/// Verifies the model with a compiler that spoils the result of the chosen kernels.
fn verdict(is_faulty: impl Fn(&Kernel) -> bool) -> Verdict {
    let compile = |model: Model, path: &Path| {
        let options = &Options::default();
        let (program, _) = pipeline::optimize(model, options)?;
        let mut lowered = pipeline::lower(&program, options);
        for kernel in lowered.kernels.iter_mut().filter(|kernel| is_faulty(kernel)) {
            let factor = kernel.exprs.constant(Scalar::float(DType::F32, 1.01));
            kernel.store.value = kernel.exprs.apply(Binary::Mul, &[kernel.store.value, factor]);
        }
        pipeline::write(program, lowered, &[], path, options).map(drop)
    };
    let x = TensorView::new(&[2, 4], &[0.5f32, -1.0, 0.25, 2.0, 1.5, 0.0, -0.75, 1.0]).unwrap();
    Verifier::new(model(), &compile).unwrap().check(&[("x0", x)], 2e-4, &compile).unwrap()
}

#[test]
fn a_sound_compiler_passes() {
    let verdict = verdict(|_| false);
    assert!(verdict.first_difference.is_none() && verdict.outputs[0].error < 1e-5, "{verdict:?}");
}

#[test]
fn a_fault_in_one_fused_kernel_is_traced_to_its_node() {
    for op in [Unary::Abs, Unary::Tanh, Unary::Erf, Unary::Neg] {
        // The fault needs the product and the activation in one kernel, so returning every tensor would hide it.
        let is_fused = |kernel: &Kernel| kernel.exprs.iter().any(|(_, expr)| matches!(expr, Expr::Result));
        let verdict = verdict(|kernel| is_fused(kernel) && applies(kernel, op));
        let node = verdict.first_difference.unwrap();
        assert_eq!(node.name, ScalarOp::from(op).to_string());
        assert!((node.error - 0.01).abs() < 1e-4 && verdict.outputs[0].difference.is_some(), "{node:?}");
    }
}
