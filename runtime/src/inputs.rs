//! Matches the caller's tensors to the model's inputs, and says what is wrong with them.

use onrush_artifact::{DefaultValue, Extent, MAX_ELEMENTS, Port, State};

use crate::{Error, TensorView};

/// The inputs of one run. Each is given and fits its port, or has a default, or is a state.
pub(crate) struct Inputs<'a> {
    ports: &'a [Port],
    given: &'a [(&'a str, TensorView<'a>)],
    bindings: &'a [Binding],
}

/// What is known of one port.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Binding {
    /// Its place among the caller's tensors.
    given: Option<usize>,
    state: Option<usize>,
}

pub(crate) enum Source<'a> {
    Given(TensorView<'a>),
    Default(&'a DefaultValue),
    /// The state at this position. If the caller gave the input, the state has been made a copy of it.
    State(usize),
}

impl<'a> Inputs<'a> {
    /// `bindings` is memory to work in.
    pub fn bind(
        ports: &'a [Port],
        states: &[State],
        given: &'a [(&'a str, TensorView<'a>)],
        bindings: &'a mut Vec<Binding>,
    ) -> Result<Self, Error> {
        bindings.clear();
        bindings.resize(ports.len(), Binding::default());
        for (index, state) in states.iter().enumerate() {
            bindings[state.input as usize].state = Some(index);
        }
        for (position, (name, tensor)) in given.iter().enumerate() {
            // Most callers follow the model's order, so the search starts at their position.
            let mut candidates = (position..ports.len()).chain(0..position.min(ports.len()));
            let Some(index) = candidates.find(|&index| ports[index].name == *name) else {
                return Err(Error::Input(format!("the model has no input '{name}'; {}", inventory(ports))));
            };
            if bindings[index].given.replace(position).is_some() {
                return Err(Error::Input(format!("input '{name}' is given twice")));
            }
            check(&ports[index], tensor).map_err(|problem| Error::Input(format!("input '{name}' {problem}")))?;
        }
        let absent =
            ports.iter().zip(&*bindings).filter(|(port, it)| it.given.or(it.state).is_none() && !port.has_default());
        match absent.map(|(port, _)| port).collect::<Vec<_>>()[..] {
            [] => Ok(Self { ports, given, bindings }),
            [port] => Err(Error::Input(format!("input '{}' is missing; the model takes {port}", port.name))),
            ref ports => Err(Error::Input(format!("inputs {} are missing", names(ports.iter().copied())))),
        }
    }

    pub fn source(&self, input: usize) -> Source<'a> {
        match (self.bindings[input].state, self.given(input), &self.ports[input].default) {
            (Some(state), _, _) => Source::State(state),
            (None, Some(tensor), _) => Source::Given(tensor),
            (None, None, Some(default)) => Source::Default(default),
            (None, None, None) => unreachable!("`bind` refuses a missing input"),
        }
    }

    pub fn given(&self, input: usize) -> Option<TensorView<'a>> {
        self.bindings[input].given.map(|position| self.given[position].1)
    }
}

fn check(port: &Port, tensor: &TensorView) -> Result<(), String> {
    if tensor.dtype() != port.dtype {
        return Err(format!("has dtype {}, but the model expects {}", tensor.dtype(), port.dtype));
    }
    check_shape(port, tensor.shape()).and_then(|()| tensor.check_elements())
}

pub(crate) fn check_shape(port: &Port, shape: &[usize]) -> Result<(), String> {
    if shape.len() != port.shape.len() {
        let (rank, expected) = (shape.len(), port.shape.len());
        return Err(format!("has shape {shape:?}, of rank {rank}, but the model expects rank {expected} ({port})"));
    }
    for (axis, (&size, extent)) in shape.iter().zip(&port.shape).enumerate() {
        if !(extent.min..=extent.max).contains(&(size as i64)) {
            let name = extent.name.as_ref().map(|name| format!(" ('{name}')")).unwrap_or_default();
            return Err(format!("has shape {shape:?}, but the size of axis {axis}{name} must be {}", allowed(extent)));
        }
    }
    Ok(())
}

fn allowed(extent: &Extent) -> String {
    match (extent.min, extent.max) {
        (min, max) if min == max => min.to_string(),
        (min, MAX_ELEMENTS..) => format!("at least {min}"),
        (0, max) => format!("at most {max}"),
        (min, max) => format!("from {min} to {max}"),
    }
}

fn inventory(ports: &[Port]) -> String {
    let (required, optional): (Vec<_>, Vec<_>) = ports.iter().partition(|port| !port.has_default());
    if ports.is_empty() {
        "it takes none".to_owned()
    } else {
        format!("it takes {}", names(required.into_iter().chain(optional)))
    }
}

fn names<'a>(mut ports: impl Iterator<Item = &'a Port>) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<_> = ports.by_ref().take(SHOWN).map(|port| format!("'{}'", port.name)).collect();
    match ports.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
