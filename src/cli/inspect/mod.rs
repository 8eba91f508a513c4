//! `onrush inspect`.

mod artifact;
mod budget;
mod model;
mod parts;
mod prediction;

use std::fmt;
use std::path::PathBuf;

use clap::Args;
use onrush_artifact::{Container, ReadError};
use onrush_run::{Failure, Result, print, print_json};
use prediction::Predicted;
pub use prediction::chosen;
use serde::Serialize;

use super::flags::{CompilerArgs, DimArgs};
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
    #[command(flatten)]
    dims: DimArgs,
    #[command(flatten)]
    compiler: CompilerArgs,
}

impl Inspect {
    pub fn execute(self) -> Result {
        if !onrush::is_artifact(&self.file)? {
            let summary = onrush_frontend::describe(&self.file).map_err(|error| Failure::in_file(&self.file, error))?;
            let prediction = prediction::of_model(&self.file, &self.dims.dim, &self.compiler)?;
            return self.show(&Predicted { description: model::Description::of(summary), prediction });
        }
        let in_file = |error| Failure::in_file(&self.file, error);
        let file = Container::open(&self.file).map_err(in_file)?;
        if self.check_weights {
            file.check_weights().map_err(in_file)?;
        }
        // The parts that only a later version understands are left out, unless there are no others.
        let mut parts: Vec<_> = (0..file.index().parts.len()).map(|number| file.part(number)).collect();
        if parts.iter().any(|part| part.is_ok()) {
            parts.retain(|part| !matches!(part, Err(ReadError::Manifest(_))));
        }
        let parts = parts.into_iter().collect::<std::result::Result<Vec<_>, _>>().map_err(in_file)?;
        let prediction = prediction::of_artifact(&self.file, &parts, &self.dims.dim, &self.compiler)?;
        self.show(&Predicted { description: artifact::Description::of(&parts), prediction })
    }

    fn show(&self, description: &(impl Serialize + fmt::Display)) -> Result {
        if self.json { print_json(description) } else { print(description) }
    }
}

#[derive(Serialize)]
struct PortDescription {
    name: String,
    /// Such as `float32[batch, 3]`.
    r#type: String,
    optional: bool,
}

fn write_ports(f: &mut fmt::Formatter<'_>, heading: &str, ports: &[PortDescription]) -> fmt::Result {
    let note = |port: &PortDescription| if port.optional { " (optional)" } else { "" };
    let rows = ports.iter().map(|port| [port.name.clone(), port.r#type.clone() + note(port)]);
    write!(f, "\n{heading}\n{}", table(b"<<", rows))
}
