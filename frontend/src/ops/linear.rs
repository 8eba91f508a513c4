//! Matrix products.

use super::prelude::*;

operators! {
    "Gemm" => gemm,
    "MatMul" => |node| node.inputs().map(|[a, b]| a.matmul(b).cast(a.dtype())),
}

fn gemm(node: Node) -> Result<Tensor> {
    let [a, b] = node.inputs()?;
    let ([_, _], [_, _], dtype) = (a.sizes()?, b.sizes()?, a.dtype());
    let a = if node.get("transA", false) { a.transposed() } else { a };
    let b = if node.get("transB", false) { b.transposed() } else { b };
    let (alpha, beta) = (node.get("alpha", 1.0), node.get("beta", 1.0));
    let is_fractional = dtype.is_integer() && (alpha.fract() != 0.0 || beta.fract() != 0.0);
    let product = a.widened().matmul(b.widened());
    let working = if is_fractional { DType::F64 } else { product.dtype() };
    let mut y = scaled(product.cast(working), alpha);
    if let Some(c) = node.optional(2).filter(|_| beta != 0.0) {
        y = y + scaled(c.cast(working), beta).broadcast_to(&y.shape());
    }
    Ok(y.cast(dtype))
}

fn scaled(x: Tensor, factor: f64) -> Tensor {
    if factor == 1.0 { x } else { x * factor }
}
