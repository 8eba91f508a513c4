//! The model's inputs and outputs.
//!
//! A port is a tensor, so a sequence `x` crosses the boundary as the ports `x#elements` and `x#shapes`, and an optional
//! as the ports of its content followed by `x#present`. [`Layout`] describes them.

use std::collections::HashMap;

use itertools::Itertools;
use onrush_ir::{DType, Dim, Extent, Input, Scalar, Symbol, Type, Weight};

use super::item::{Item, Layout, Sizes};
use super::walk::Names;
use crate::Options;
use crate::builder::{Builder, Tensor, equal};
use crate::error::{Error, Plain, Quoted, Result};
use crate::file::proto::{TypeProto, ValueInfoProto};
use crate::file::{ModelFile, dtype};
use crate::limits::{MAX_ELEMENTS, MAX_INPUTS, MAX_RANK};

/// Before this version of the format every initializer had to be listed as an input, so none is meant as a default.
const FIRST_IR_WITH_DEFAULTS: i64 = 4;

pub struct Interface<'m> {
    file: &'m ModelFile,
    options: &'m Options,
    ports: Vec<Input>,
    /// Each input of the graph that the caller gives, with the layout of its ports. They take up `ports` in order.
    inputs: Vec<(&'m str, Layout)>,
    /// The port and the axis at which each name of a dynamic size first appears.
    first_named: HashMap<String, (u32, usize)>,
}

impl<'m> Interface<'m> {
    pub fn of(file: &'m ModelFile, options: &'m Options) -> Result<Interface<'m>> {
        let graph = file.proto.graph();
        if graph.input.len() > MAX_INPUTS + graph.initializer.len() {
            return Err(unsupported!("it has {} inputs, and the limit is {MAX_INPUTS}", graph.input.len()));
        }
        ensure!(!graph.output.is_empty(), "the graph has no outputs");
        if let Some(name) = graph.input.iter().map(|input| &input.name).duplicates().next() {
            return Err(invalid!("two inputs are named {}", Quoted(name)));
        }
        let mut interface = Interface { file, options, ports: vec![], inputs: vec![], first_named: HashMap::new() };
        let dense = graph.initializer.iter().map(|tensor| (tensor.name.as_str(), Some(tensor)));
        let sparse = graph.sparse_initializer.iter().map(|tensor| (tensor.values.name.as_str(), None));
        let stored: HashMap<_, _> = dense.chain(sparse).collect();
        for input in graph.input.iter().filter(|input| !options.constants.contains_key(&input.name)) {
            let default = match stored.get(input.name.as_str()) {
                None => None,
                Some(Some(tensor)) if file.proto.ir_version >= FIRST_IR_WITH_DEFAULTS => Some(file.weight(tensor, "")?),
                Some(_) => continue,
            };
            interface
                .add(input, default)
                .map_err(|error| error.within(format_args!("input {}", Quoted(&input.name))))?;
        }
        interface.apply_options()?;
        let named = interface.named_axes().map(|(name, (index, _, axis))| (name.to_owned(), (index, axis)));
        interface.first_named = named.collect_vec().into_iter().rev().collect();
        Ok(interface)
    }

    fn add(&mut self, input: &'m ValueInfoProto, default: Option<Weight>) -> Result<()> {
        let (name, ty) = (&input.name, input.r#type.as_ref());
        let layout = match default {
            Some(default) => self.add_default(name, ty, default),
            None => self.add_ports(name, ty.ok_or_else(|| invalid!("it has no type"))?)?,
        };
        self.inputs.push((name, layout));
        Ok(())
    }

    /// Tools that edit weights leave the declared type stale, so it counts only where the default agrees with it.
    fn add_default(&mut self, name: &str, ty: Option<&TypeProto>, default: Weight) -> Layout {
        let fits = |shape: &Vec<Extent>| {
            let admits = |(extent, &size): (&Extent, &usize)| extent.fixed().is_none_or(|fixed| fixed == size as i64);
            shape.len() == default.shape().len() && shape.iter().zip(default.shape()).all(admits)
        };
        let declared = ty.and_then(|ty| tensor_type(ty).ok()).map(|(_, shape)| shape).filter(fits);
        let shape =
            declared.unwrap_or_else(|| default.shape().iter().map(|&size| Extent::exactly(size as i64)).collect());
        let layout = Layout::Tensor(default.dtype(), shape.len());
        self.ports.push(Input { name: name.to_owned(), dtype: default.dtype(), shape, default: Some(default) });
        layout
    }

    fn add_ports(&mut self, name: &str, ty: &TypeProto) -> Result<Layout> {
        let port = |suffix: &str, dtype, shape| Input { name: format!("{name}{suffix}"), dtype, shape, default: None };
        let untyped = || invalid!("its content has no type");
        if let Some(optional) = &ty.optional {
            let content = self.add_ports(name, optional.element.as_ref().ok_or_else(untyped)?)?;
            let present = Some(Scalar::bool(true).into());
            self.ports.push(Input { default: present, ..port("#present", DType::Bool, vec![]) });
            return Ok(Layout::Optional(Some(Box::new(content))));
        }
        if let Some(sequence) = &ty.sequence {
            let (dtype, shape) = tensor_type(sequence.element.as_ref().ok_or_else(untyped)?)?;
            self.ports.push(port("#elements", dtype, vec![dynamic(None)]));
            self.ports.push(port("#shapes", DType::I64, vec![dynamic(None), Extent::exactly(shape.len() as i64)]));
            return Ok(Layout::Sequence(dtype, Some(Sizes::unknown(shape.len()))));
        }
        let (dtype, shape) = tensor_type(ty)?;
        let layout = Layout::Tensor(dtype, shape.len());
        self.ports.push(port("", dtype, shape));
        Ok(layout)
    }

    fn apply_options(&mut self) -> Result<()> {
        let graph = self.file.proto.graph();
        let known = self.ports.iter().flat_map(|port| {
            let axes = (0..port.shape.len()).filter(|&axis| port.shape[axis].fixed().is_none());
            axes.map(move |axis| axis_name(port, axis))
        });
        let known = known.unique().collect_vec();
        for (name, range) in &self.options.dims {
            let (min, max, mut found) = (*range.start(), MAX_ELEMENTS.min(*range.end()), false);
            if min < 0 || min > max {
                return Err(Error::Options(format!(
                    "{min}..{max} is no range of sizes for dimension {}",
                    Quoted(name)
                )));
            }
            for port in &mut self.ports {
                for (axis, extent) in port.shape.iter_mut().enumerate() {
                    let is_dynamic = extent.name.is_some() || extent.fixed().is_none();
                    if is_dynamic && (extent.name.as_ref() == Some(name) || *name == format!("{}[{axis}]", port.name)) {
                        (extent.min, extent.max, found) = (min, max, true);
                    }
                }
            }
            if !found {
                let list = known.iter().take(20).map(|name| Quoted(name)).join(", ");
                let list = if list.is_empty() { "it has none".to_owned() } else { format!("it has {list}") };
                return Err(Error::Options(format!("the model has no dynamic dimension {}; {list}", Quoted(name))));
            }
        }
        match self.options.constants.keys().find(|&name| graph.input.iter().all(|input| input.name != *name)) {
            Some(name) => Err(Error::Options(format!("the model has no input {}", Quoted(name)))),
            None => Ok(()),
        }
    }

    pub fn into_ports(self) -> Vec<Input> {
        self.ports
    }

    /// The names of the values to return.
    pub fn wanted(&self) -> Vec<&'m str> {
        let own = self.file.proto.graph().output.iter().map(|output| &output.name);
        own.chain(&self.options.extra_outputs).map(String::as_str).unique().collect()
    }

    pub fn define_inputs<'a>(&'a self, names: &mut Names<'a>) -> Result<()> {
        let builder = names.builder;
        for (name, value) in &self.options.constants {
            names.define(name, builder.constant(Weight::new(name, value.clone())).into())?;
        }
        let mut tensors = (0..).zip(&self.ports).map(|(index, port)| {
            let shape = (0..port.shape.len()).map(|axis| self.size(builder, index, port, axis));
            let given = builder.input(&port.name, Type::new(port.dtype, shape.collect_vec()));
            match &port.default {
                Some(default) if !port.name.ends_with("#present") && builder.assume_default(index, &port.name) => {
                    builder.constant(default.clone())
                }
                _ => given,
            }
        });
        for (name, layout) in &self.inputs {
            let item = layout.assemble(&mut tensors);
            item.check_input(name);
            names.define(name, item)?;
        }
        builder.check()
    }

    fn named_axes(&self) -> impl Iterator<Item = (&str, (u32, &Input, usize))> {
        (0..).zip(&self.ports).flat_map(|(index, port)| {
            let dynamic = port.shape.iter().enumerate().filter(|(_, extent)| extent.fixed().is_none());
            dynamic.filter_map(move |(axis, extent)| Some((extent.name.as_deref()?, (index, port, axis))))
        })
    }

    /// Whether the names of sizes say anything about how they relate.
    pub fn has_telling_names(&self) -> bool {
        self.named_axes().count() > self.first_named.len() || self.first_named.keys().any(|name| name.contains('+'))
    }

    /// Assumes that axes with one name have one size, and that one named `a + b` is as long as those two.
    pub fn assume_names(&self, builder: &Builder) {
        let mut first = HashMap::new();
        for (name, (index, port, axis)) in self.named_axes() {
            let own = self.size(builder, index, port, axis);
            builder.assume(equal(&*first.entry(name).or_insert(own.clone()), own));
        }
        for name in self.named_axes().map(|(name, _)| name).filter(|name| name.contains('+')).unique() {
            if let Some(sum) = name.split('+').map(|term| first.get(term.trim())).sum::<Option<Dim>>() {
                builder.assume(equal(&first[name], sum));
            }
        }
    }

    /// The first axis that has a name lends it to its symbol. The others are called after their input.
    fn size(&self, builder: &Builder, index: u32, port: &Input, axis: usize) -> Dim {
        let extent = &port.shape[axis];
        if let Some(size) = extent.fixed() {
            return Dim::new(size);
        }
        let name = extent.name.clone().filter(|name| self.first_named[name] == (index, axis));
        let name = Plain(&name.unwrap_or_else(|| format!("{}[{axis}]", port.name))).to_string();
        builder.declare(Symbol::axis(index, axis as u32, &name).within(extent.min, extent.max))
    }

    /// The output ports, by name.
    pub fn outputs<'a>(&self, names: &Names<'a>) -> Result<Vec<(String, Tensor<'a>)>> {
        let declared = &self.file.proto.graph().output;
        let types: HashMap<_, _> = declared.iter().map(|output| (output.name.as_str(), &output.r#type)).collect();
        let mut ports = vec![];
        for name in self.wanted() {
            let item = match (names.get(name), types.get(name)) {
                (Some(item), Some(ty)) => checked_output(names.builder, name, item, ty.as_ref())?,
                (Some(item), None) => item,
                (None, Some(_)) => return Err(invalid!("nothing computes the output {}", Quoted(name))),
                (None, None) => return Err(Error::Options(format!("the model has no tensor {}", Quoted(name)))),
            };
            let layout = item.layout();
            let suffixes = layout.suffixes().into_iter().map(|suffix| format!("{name}{suffix}"));
            ports.extend(suffixes.zip(layout.flatten(names.builder, Some(&item))));
        }
        Ok(ports)
    }
}

/// Declared sizes are often stale and are ignored, but a wrong type means that the model is not what its maker meant.
fn checked_output<'a>(builder: &'a Builder, name: &str, item: Item<'a>, ty: Option<&TypeProto>) -> Result<Item<'a>> {
    let declared = ty.and_then(|ty| dtype(ty.tensor.as_ref()?.elem_type.into()).ok());
    if let (Item::Tensor(tensor), Some(declared)) = (&item, declared) {
        let (name, actual) = (Quoted(name), tensor.dtype());
        ensure!(actual == declared, "output {name} is declared as {declared}, but the graph computes {actual}");
    }
    Ok(match item {
        Item::Tensor(_) | Item::Sequence(_) if ty.is_some_and(|ty| ty.optional.is_some()) => {
            Item::Optional(builder.scalar(DType::Bool, 1), Some(Box::new(item)))
        }
        _ => item,
    })
}

fn tensor_type(ty: &TypeProto) -> Result<(DType, Vec<Extent>)> {
    let tensor = ty
        .tensor
        .as_ref()
        .ok_or_else(|| unsupported!("maps, nested sequences and sparse tensors are not supported"))?;
    let dtype = dtype(tensor.elem_type.into())?;
    let unranked = || unsupported!("its rank is not declared; give it a shape, whose sizes may be dynamic");
    let dims = &tensor.shape.as_ref().ok_or_else(unranked)?.dim;
    if dims.len() > MAX_RANK {
        return Err(unsupported!("it has rank {}, and the limit is {MAX_RANK}", dims.len()));
    }
    Ok((dtype, dims.iter().map(|dim| dim.size().map_or_else(|| dynamic(dim.name()), Extent::exactly)).collect()))
}

fn dynamic(name: Option<&str>) -> Extent {
    Extent::new(name.map(str::to_owned), 0, MAX_ELEMENTS)
}

fn axis_name(port: &Input, axis: usize) -> String {
    port.shape[axis].name.clone().unwrap_or_else(|| format!("{}[{axis}]", port.name))
}
