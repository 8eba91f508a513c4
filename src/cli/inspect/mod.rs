//! `onrush inspect`.

mod artifact;

use std::fmt;
use std::path::PathBuf;

use clap::Args;
use onrush::runtime::{Extent, Port};
use onrush_artifact::Artifact;
use onrush_run::{Failure, Result, print, print_json};
use serde::Serialize;

use super::format::table;

#[derive(Args)]
pub struct Inspect {
    /// An ONNX model or an artifact
    file: PathBuf,
    /// Read all of an artifact's weights and compare their checksum
    #[arg(long)]
    check_weights: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn execute(self) -> Result {
        let in_file = |error| Failure::in_file(&self.file, error);
        let artifact = Artifact::open(&self.file).map_err(in_file)?;
        if self.check_weights {
            artifact.check_weights().map_err(in_file)?;
        }
        self.show(&artifact::Description::of(&artifact))
    }

    fn show(&self, description: &(impl Serialize + fmt::Display)) -> Result {
        if self.json { print_json(description) } else { print(description) }
    }
}

#[derive(Serialize)]
struct PortDescription {
    name: String,
    dtype: String,
    shape: Vec<Size>,
    optional: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Size {
    Fixed(i64),
    Dynamic(String),
}

impl PortDescription {
    fn of(port: &Port) -> Self {
        let size = |extent: &Extent| extent.fixed().map_or_else(|| Size::Dynamic(extent.to_string()), Size::Fixed);
        let shape = port.shape.iter().map(size).collect();
        Self { name: port.name.clone(), dtype: port.dtype.to_string(), shape, optional: port.default.is_some() }
    }
}

fn write_ports(f: &mut fmt::Formatter<'_>, heading: &str, ports: &[PortDescription]) -> fmt::Result {
    let rows = ports.iter().map(|port| {
        let sizes = port.shape.iter().map(|size| match size {
            Size::Fixed(size) => size.to_string(),
            Size::Dynamic(name) => name.clone(),
        });
        let note = if port.optional { " (optional)" } else { "" };
        [port.name.clone(), format!("{}[{}]{note}", port.dtype, sizes.collect::<Vec<_>>().join(", "))]
    });
    write!(f, "\n{heading}\n{}", table(b"<<", rows))
}
