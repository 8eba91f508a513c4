//! `onrush inspect`.

mod artifact;
mod budget;
mod model;
mod page;
mod parts;
mod prediction;

use std::fmt;
use std::path::PathBuf;

use clap::Args;
use onrush_artifact::{Artifact, Container, ReadError};
use onrush_run::{Failure, Result, note, print, print_json};
use page::PageArgs;
use prediction::Predicted;
pub use prediction::chosen;
use serde::Serialize;

use super::flags::{CompilerArgs, DimArgs};
use super::format::table;

#[derive(Args)]
pub struct Inspect {
    /// An ONNX model or an artifact
    #[arg(required_unless_present = "html")]
    file: Option<PathBuf>,
    /// Read all of an artifact's weights and compare their checksum
    #[arg(long)]
    check_weights: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    page: PageArgs,
    #[command(flatten)]
    dims: DimArgs,
    #[command(flatten)]
    compiler: CompilerArgs,
}

impl Inspect {
    pub fn execute(mut self) -> Result {
        let missing = || Failure::Usage("name the ONNX model or the artifact that the page is to show".into());
        let file = &self.file.take().or_else(|| self.page.take_file()).ok_or_else(missing)?;
        let (dims, compiler, in_file) = (&self.dims.dim, &self.compiler, |error| Failure::in_file(file, error));
        let container = onrush::is_artifact(file)?.then(|| Container::open(file)).transpose().map_err(in_file)?;
        if self.check_weights {
            container.iter().try_for_each(Container::check_weights).map_err(in_file)?;
        }
        if self.page.is_given() {
            return self.page.write(file, dims, compiler);
        }
        let Some(container) = container else {
            let summary = onrush_frontend::describe(file).map_err(|error| Failure::in_file(file, error))?;
            let prediction = prediction::of_model(file, dims, compiler, &self.page.execution.load_options())?;
            if prediction.is_none() && (compiler.changes_the_model() || !dims.is_empty()) {
                note("this describes the file as it is; add --html to see what the compiler's options make of it");
            }
            return self.show(&Predicted { description: model::Description::of(summary), prediction });
        };
        let parts = parts_of(&container).map_err(in_file)?;
        let prediction = prediction::of_artifact(file, &parts, dims, compiler)?;
        self.show(&Predicted { description: artifact::Description::of(&parts), prediction })
    }

    fn show(&self, description: &(impl Serialize + fmt::Display)) -> Result {
        if self.json { print_json(description) } else { print(description) }
    }
}

/// The parts that only a later version understands are left out, unless there are no others.
fn parts_of(file: &Container) -> Result<Vec<Artifact>, ReadError> {
    let mut parts: Vec<_> = (0..file.index().parts.len()).map(|number| file.part(number)).collect();
    if parts.iter().any(|part| part.is_ok()) {
        parts.retain(|part| !matches!(part, Err(ReadError::Manifest(_))));
    }
    parts.into_iter().collect()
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
