//! Operators that make a tensor from attributes and sizes.

use onrush_ir::Weight;

use super::prelude::*;

operators! {
    "Constant" => constant,
    "ConstantOfShape" => constant_of_shape,
    "EyeLike" => eye_like,
    "Range" => range,
}

fn constant(node: Node) -> Result<Tensor> {
    let builder = node.builder();
    let stored = node.attribute::<Weight>("value").or_else(|| node.attribute("sparse_value"));
    let value = (stored.map(|weight| builder.constant(weight)))
        .or_else(|| Some(builder.scalar(DType::F32, node.attribute::<f64>("value_float")?)))
        .or_else(|| Some(builder.scalar(DType::I64, node.attribute::<i64>("value_int")?)))
        .or_else(|| Some(builder.floats(DType::F32, &node.attribute::<Vec<f64>>("value_floats")?)))
        .or_else(|| Some(builder.ints(&node.attribute::<Vec<i64>>("value_ints")?)));
    if node.attribute::<&str>("value_string").is_some() || node.attribute::<Vec<&str>>("value_strings").is_some() {
        return Err(unsupported!("string tensors are not supported"));
    }
    value.ok_or_else(|| invalid!("it has no value"))
}

fn constant_of_shape(node: Node) -> Result<Tensor> {
    let value = node.builder().constant(node.get("value", Weight::from(Scalar::zero(DType::F32))));
    Ok(value.only().settled().broadcast_to(&super::shape::sizes(node.input(0)?)?))
}

fn eye_like(node: Node) -> Result<Tensor> {
    let (builder, x) = (node.builder(), node.input(0)?);
    let [rows, columns] = x.sizes()?;
    let diagonal = builder.range(columns) - builder.range(rows).unsqueeze(&[1]);
    Ok(diagonal.eq(node.get("k", 0)).cast(node.get("dtype", x.dtype())))
}

fn range(node: Node) -> Result<Tensor> {
    let (builder, dtype) = (node.builder(), node.input(0)?.dtype());
    let [start, limit, delta] = node.inputs()?.map(|input| input.only().widened().settled());
    ensure!(limit.dtype() == start.dtype() && delta.dtype() == start.dtype(), "its inputs must have one type");
    delta.ne(0).require_all("its step is 0");
    let count = if dtype.is_float() {
        ((limit.cast(DType::F64) - start.cast(DType::F64)) / delta.cast(DType::F64)).ceil().cast(DType::I64).to_dim()?
    } else {
        let (distance, delta) = (limit.to_dim()? - start.to_dim()?, delta.to_dim()?);
        super::slice::by_sign(&delta, -&distance, distance).ceil_div(delta.max(-&delta).max(1))
    };
    let count = if builder.assume(at_most(0, &count)) { count } else { builder.size(&count.max(0), "its length") };
    let steps = builder.range(count).cast(start.dtype());
    let offsets = if delta.uniform() == Some(1.0) { steps } else { steps * delta };
    Ok(if start.uniform() == Some(0.0) { offsets } else { offsets + start }.cast(dtype))
}
