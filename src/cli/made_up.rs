//! Inputs for timing a model when the user has none at hand.

use half::{bf16, f16};
use onrush::runtime::{DType, Port, Tensor};
use onrush_run::{Failure, NamedTensors, Result};

use super::flags::Dim;

/// Adds a tensor for each input that is neither given nor has a default. Returns whether there was one.
///
/// A dynamic dim takes its size from `dims`, or else from a given input that has it too, or else is 1.
pub fn complete(ports: &[Port], dims: &[Dim], tensors: &mut NamedTensors) -> Result<bool> {
    check_dims(ports, dims)?;
    let mut sizes: Vec<_> = dims.iter().map(|(name, sizes)| (name.as_str(), *sizes.start())).collect();
    for port in ports {
        let axes = port.shape.iter().zip(tensors.get(&port.name).map_or(&[][..], Tensor::shape));
        sizes.extend(axes.filter_map(|(extent, &size)| Some((extent.name.as_deref()?, size as i64))));
    }
    let before = tensors.len();
    let mut random = fastrand::Rng::with_seed(0);
    for port in ports.iter().filter(|port| port.default.is_none()) {
        if !tensors.contains_key(&port.name) {
            let shape: Vec<_> = (0..port.shape.len()).map(|axis| size_of(port, axis, &sizes) as usize).collect();
            tensors.insert(port.name.clone(), filled(port, &shape, &mut random)?);
        }
    }
    Ok(tensors.len() > before)
}

fn check_dims(ports: &[Port], dims: &[Dim]) -> Result {
    let names = ports.iter().flat_map(|port| &port.shape).filter_map(|extent| extent.name.as_deref());
    let mut names: Vec<_> = names.flat_map(|name| name.split('+').map(str::trim).chain([name])).collect();
    names.sort();
    names.dedup();
    let is_axis = |name: &str| ports.iter().any(|port| (0..port.shape.len()).any(|axis| axis_name(port, axis) == name));
    match dims.iter().find(|(name, _)| !names.contains(&name.as_str()) && !is_axis(name)) {
        None => Ok(()),
        Some((name, _)) => {
            let known = if names.is_empty() { "none".to_owned() } else { format!("'{}'", names.join("', '")) };
            let advice = "A dim without a name is called INPUT[AXIS]";
            Err(Failure::Refused(format!("the model has no dynamic dim '{name}'; it has {known}. {advice}")))
        }
    }
}

fn axis_name(port: &Port, axis: usize) -> String {
    format!("{}[{axis}]", port.name)
}

fn size_of(port: &Port, axis: usize, sizes: &[(&str, i64)]) -> i64 {
    let extent = &port.shape[axis];
    let known = |name: &str| sizes.iter().find(|(known, _)| *known == name).map(|&(_, size)| size);
    let name = extent.name.as_deref().unwrap_or_default();
    known(&axis_name(port, axis)).or(known(name)).unwrap_or_else(|| {
        // Exporters write names such as `past_sequence_length + sequence_length`.
        let terms = name.split('+').map(str::trim).map(|term| known(term).or(term.parse().ok()).unwrap_or(1));
        terms.fold(0, i64::saturating_add).clamp(extent.min, extent.max)
    })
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
