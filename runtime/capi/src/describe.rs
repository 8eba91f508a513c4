//! A model's ports and metadata, with strings that C can read.

use std::ffi::{CStr, CString, c_char, c_int};

use onrush_runtime::{DType, Extent};

use crate::dtype;
use crate::load::Model;
use crate::pointers::{Out, Text, c_string, required};
use crate::status::{Result, Status, guard};

pub struct Description {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub state_inputs: Vec<Port>,
    pub state_outputs: Vec<Port>,
    info: Vec<(&'static str, CString)>,
    properties: Vec<(CString, CString)>,
}

pub struct Port {
    pub name: CString,
    pub dtype: DType,
    axes: Vec<Axis>,
    has_default: bool,
}

struct Axis {
    min: usize,
    max: usize,
    name: CString,
}

impl Description {
    pub fn new(model: &onrush_runtime::Model) -> Self {
        let info = model.info();
        let fields = [
            ("target", model.target()),
            ("device", &model.device().to_string()),
            ("producer", &info.producer),
            ("graph_name", &info.graph_name),
            ("graph_description", &info.graph_description),
            ("domain", &info.domain),
            ("description", &info.description),
            ("version", &info.version.to_string()),
        ];
        let (state_inputs, state_outputs) =
            model.states().map(|(input, output)| (Port::new(input), Port::new(output))).unzip();
        Self {
            inputs: model.inputs().iter().map(Port::new).collect(),
            outputs: model.outputs().iter().map(Port::new).collect(),
            state_inputs,
            state_outputs,
            info: fields.map(|(key, value)| (key, c_string(value))).into(),
            properties: info.properties.iter().map(|(key, value)| (c_string(key), c_string(value))).collect(),
        }
    }

    /// The ports that an `onrush_ports` stands for, and what they are called.
    fn list(&self, ports: i32) -> Result<(&[Port], &'static str)> {
        Ok(match ports {
            0 => (&self.inputs, "inputs"),
            1 => (&self.outputs, "outputs"),
            2 => (&self.state_inputs, "states"),
            3 => (&self.state_outputs, "states"),
            _ => return Err(Status::Argument.because(format!("{ports} is not an onrush_ports"))),
        })
    }

    fn port(&self, ports: i32, index: usize) -> Result<&Port> {
        self.list(ports).and_then(|(list, what)| nth(list, index, what))
    }
}

impl Port {
    fn new(port: &onrush_runtime::Port) -> Self {
        let axis = |extent: &Extent| Axis {
            min: extent.min as usize,
            max: if extent.is_bounded() { extent.max as usize } else { usize::MAX },
            name: c_string(extent.name.as_deref().unwrap_or_default()),
        };
        let axes = port.shape.iter().map(axis).collect();
        Self { name: c_string(&port.name), dtype: port.dtype, axes, has_default: port.has_default() }
    }
}

/// The position of the port that has this name. `kind` is what one such port is called.
pub fn find(ports: &[Port], name: &CStr, kind: &str) -> Result<usize> {
    const SHOWN: usize = 12;
    ports.iter().position(|port| *port.name == *name).ok_or_else(|| {
        let names: Vec<_> = ports.iter().take(SHOWN).map(|port| format!("'{}'", port.name.to_string_lossy())).collect();
        let others = match ports.len() {
            0 => "none".to_owned(),
            1..=SHOWN => names.join(", "),
            count => format!("{} and {} more", names.join(", "), count - SHOWN),
        };
        Status::Argument.because(format!("the model has no {kind} '{}'; it has {others}", name.to_string_lossy()))
    })
}

fn nth<'a, T>(list: &'a [T], index: usize, what: &str) -> Result<&'a T> {
    let refusal = || format!("index {index} is out of range: the number of {what} is {}", list.len());
    list.get(index).ok_or_else(|| Status::Argument.because(refusal()))
}

fn describing(model: Option<&Model>, work: impl FnOnce(&Description) -> Result) -> Status {
    guard(|| work(&required(model, "model")?.description))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_model_port_count(model: Option<&Model>, ports: i32, count: Out<usize>) -> Status {
    describing(model, |model| {
        count.required("count")?.set(model.list(ports)?.0.len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_model_port(
    model: Option<&Model>,
    ports: i32,
    index: usize,
    name: Out<*const c_char>,
    dtype: Out<i32>,
    rank: Out<usize>,
    has_default: Out<c_int>,
) -> Status {
    describing(model, |model| {
        let port = model.port(ports, index)?;
        name.set(port.name.as_ptr());
        dtype.set(dtype::code(port.dtype));
        rank.set(port.axes.len());
        has_default.set(port.has_default.into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_model_axis(
    model: Option<&Model>,
    ports: i32,
    index: usize,
    axis: usize,
    min: Out<usize>,
    max: Out<usize>,
    name: Out<*const c_char>,
) -> Status {
    describing(model, |model| {
        let axis = nth(&model.port(ports, index)?.axes, axis, "axes")?;
        min.set(axis.min);
        max.set(axis.max);
        name.set(axis.name.as_ptr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_model_info(model: Option<&Model>, key: Text, value: Out<*const c_char>) -> Status {
    describing(model, |Description { info, .. }| {
        let (key, value) = (key.str("key")?, value.required("value")?);
        let Some((_, text)) = info.iter().find(|(other, _)| *other == key) else {
            let keys: Vec<_> = info.iter().map(|(key, _)| *key).collect();
            return Err(Status::Argument.because(format!("'{key}' is not one of the keys {}", keys.join(", "))));
        };
        value.set(text.as_ptr());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn onrush_model_property_count(model: Option<&Model>, count: Out<usize>) -> Status {
    describing(model, |model| count.required("count").map(|count| count.set(model.properties.len())))
}

#[unsafe(no_mangle)]
extern "C" fn onrush_model_property(
    model: Option<&Model>,
    index: usize,
    key: Out<*const c_char>,
    value: Out<*const c_char>,
) -> Status {
    describing(model, |model| {
        let property = nth(&model.properties, index, "properties")?;
        key.set(property.0.as_ptr());
        value.set(property.1.as_ptr());
        Ok(())
    })
}
