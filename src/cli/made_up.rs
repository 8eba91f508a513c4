//! Inputs for timing a model when the user has none at hand.

use half::{bf16, f16};
use onrush::runtime::{DType, Port, Tensor};
use onrush_run::{NamedTensors, Result};

use super::flags::{Dim, sizes};

/// Adds a tensor for each input that is neither given nor has a default. Returns whether there was one.
///
/// A dynamic dim takes its size from `dims`, or else from a given input that has it too, or else is 1.
pub fn complete(ports: &[Port], dims: &[Dim], tensors: &mut NamedTensors) -> Result<bool> {
    let mut sizes = sizes(dims);
    sizes.check(ports)?;
    sizes.0.extend(sizes_of(ports, tensors));
    let shape = |port: &Port| (0..port.shape.len()).map(|axis| sizes.of(port, axis)).collect();
    let made_up = of_shapes(ports, &ports.iter().map(shape).collect::<Vec<_>>(), tensors)?;
    let is_any = !made_up.is_empty();
    tensors.extend(made_up);
    Ok(is_any)
}

/// The sizes that given inputs have along their named dims.
pub fn sizes_of(ports: &[Port], given: &NamedTensors) -> Vec<(String, i64)> {
    let axes =
        ports.iter().flat_map(|port| port.shape.iter().zip(given.get(&port.name).map_or(&[][..], Tensor::shape)));
    axes.filter_map(|(extent, &size)| Some((extent.name.clone()?, size as i64))).collect()
}

/// A tensor for each input that is neither given nor has a default. `shapes` has one for each port.
pub fn of_shapes(ports: &[Port], shapes: &[Vec<i64>], given: &NamedTensors) -> Result<NamedTensors> {
    let mut random = fastrand::Rng::with_seed(0);
    let missing = ports.iter().zip(shapes).filter(|(port, _)| !port.has_default() && !given.contains_key(&port.name));
    let tensors = missing.map(|(port, shape)| {
        let shape: Vec<_> = shape.iter().map(|&size| size as usize).collect();
        Ok((port.name.clone(), filled(port, &shape, &mut random)?))
    });
    tensors.collect()
}

/// Floats are uniform in 0..1. Integers are 0, which is a valid index into anything, but a mask must keep its tokens
/// for the time to be typical.
fn filled(port: &Port, shape: &[usize], random: &mut fastrand::Rng) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(port.dtype, shape)?;
    let is_mask = port.name.to_lowercase().contains("mask");
    for element in tensor.bytes_mut().chunks_exact_mut(port.dtype.size()) {
        let value = if is_mask { 1.0 } else { random.f32() };
        match port.dtype {
            DType::F16 => element.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
            DType::BF16 => element.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
            DType::F32 => element.copy_from_slice(&value.to_le_bytes()),
            DType::F64 => element.copy_from_slice(&f64::from(value).to_le_bytes()),
            _ => element[0] = u8::from(is_mask),
        }
    }
    Ok(tensor)
}
