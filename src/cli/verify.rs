//! `onrush verify`.

use std::path::PathBuf;

use clap::Args;
use onrush::verify::{Verifier, compiler};
use onrush_run::{DeviceArgs, Failure, InputArgs, Result, print, print_json, printable, views};

use super::flags::{CompilerArgs, Dim, check_distinct, parse_size};
use super::made_up;

#[derive(Args)]
pub struct Verify {
    /// The ONNX model
    model: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    /// The size of a dynamic dimension in the inputs that are made up, which is otherwise 1; repeatable
    #[arg(long, value_name = "NAME=N", value_parser = parse_size)]
    dim: Vec<Dim>,
    /// The error allowed in a float, as a fraction of the largest magnitude in its tensor
    #[arg(long, value_name = "FRACTION", default_value = "2e-4", value_parser = parse_tolerance)]
    tolerance: f64,
    #[command(flatten)]
    device: DeviceArgs,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compiler: CompilerArgs,
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction)).ok_or("expected a number from 0 to 1")
}

impl Verify {
    pub fn execute(self) -> Result {
        check_distinct("--dim", &self.dim)?;
        self.inputs.check_files_exist()?;
        if onrush::is_artifact(&self.model)? {
            let problem = "is an artifact, which holds no graph to interpret; give the ONNX model that it came from";
            return Err(Failure::Refused(format!("{} {problem}", self.model.display())));
        }
        let load = &self.device.load_options();
        let verifier = self.compiler.apply_loading(&[], load, |options| Verifier::open(&self.model, options))?;
        let ports = verifier.compiled().inputs();
        let mut tensors = self.inputs.read(ports)?;
        made_up::complete(ports, &self.dim, &mut tensors)?;
        let verdict = self
            .compiler
            .apply_loading(&[], load, |options| verifier.check(&views(&tensors), self.tolerance, &compiler(options)))?;

        if self.json {
            print_json(&verdict)?;
        } else {
            print(verdict.outputs.iter().map(|x| format!("{} {x}\n", printable(&x.name))).collect::<String>())?;
        }
        let Some(node) = verdict.first_difference else { return Ok(()) };
        Err(Failure::Refused(format!(
            "compiled results first depart from the reference at node '{}', which {node}",
            node.name
        )))
    }
}
