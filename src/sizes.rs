//! Sizes of dynamic dims by name, as users give them. This module is public for the `onrush` program, and may change in
//! any release.

use onrush_artifact::Port;

use crate::Error;

/// The first size that has a name counts.
#[derive(Clone, Debug, Default)]
pub struct Sizes(pub Vec<(String, i64)>);

impl Sizes {
    /// Refuses a name that no axis has.
    pub fn check(&self, ports: &[Port]) -> Result<(), Error> {
        let names = ports.iter().flat_map(|port| &port.shape).filter_map(|extent| extent.name.as_deref());
        let mut names: Vec<_> = names.flat_map(|name| terms(name).chain([name])).collect();
        names.sort();
        names.dedup();
        let is_axis = |name: &str| axes(ports).any(|(port, axis)| axis_name(port, axis) == name);
        match self.0.iter().find(|(name, _)| !names.contains(&name.as_str()) && !is_axis(name)) {
            None => Ok(()),
            Some((name, _)) => {
                let known = if names.is_empty() { "none".to_owned() } else { format!("'{}'", names.join("', '")) };
                let advice = "A dim without a name is called INPUT[AXIS]";
                Err(Error::Options(format!("the model has no dynamic dim '{name}'; it has {known}. {advice}")))
            }
        }
    }

    /// The size that an axis is given, by its place or by its name.
    pub(crate) fn given(&self, port: &Port, axis: usize) -> Option<i64> {
        self.named(&axis_name(port, axis)).or_else(|| self.named(port.shape[axis].name.as_deref()?))
    }

    /// That, or else the nearest that the axis allows to the sum in its name, where a term that has no size is 1.
    pub fn of(&self, port: &Port, axis: usize) -> i64 {
        let extent = &port.shape[axis];
        self.given(port, axis).unwrap_or_else(|| {
            let terms = terms(extent.name.as_deref().unwrap_or_default());
            let sizes = terms.map(|term| self.named(term).or(term.parse().ok()).unwrap_or(1));
            sizes.fold(0, i64::saturating_add).clamp(extent.min, extent.max)
        })
    }

    fn named(&self, name: &str) -> Option<i64> {
        self.0.iter().find(|(known, _)| known == name).map(|&(_, size)| size)
    }
}

/// Exporters write names such as `past_sequence_length + sequence_length`.
pub(crate) fn terms(name: &str) -> impl Iterator<Item = &str> {
    name.split('+').map(str::trim)
}

pub(crate) fn axes(ports: &[Port]) -> impl Iterator<Item = (&Port, usize)> {
    ports.iter().flat_map(|port| (0..port.shape.len()).map(move |axis| (port, axis)))
}

pub(crate) fn axis_name(port: &Port, axis: usize) -> String {
    format!("{}[{axis}]", port.name)
}
