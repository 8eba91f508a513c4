//! The flags that name a run's inputs.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use onrush_runtime::{Port, Tensor, TensorView};

use crate::arrays::{self, npz};
use crate::{Failure, Result};

pub type NamedTensors = BTreeMap<String, Tensor>;

/// In the form that a session takes.
pub fn views(tensors: &NamedTensors) -> Vec<(&str, TensorView<'_>)> {
    tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect()
}

#[derive(Args, Debug)]
pub struct InputArgs {
    /// Arrays keyed by input name, as numpy.savez writes them
    #[arg(long, value_name = "ALL.npz")]
    inputs: Option<PathBuf>,
    /// One input, from an .npy or ONNX .pb file; replaces its namesake in --inputs; repeatable
    #[arg(long, value_name = "NAME=FILE", value_parser = parse_assignment)]
    input: Vec<String>,
}

fn parse_assignment(text: &str) -> Result<String, &'static str> {
    match text.split_once('=') {
        Some((name, file)) if !name.is_empty() && !file.is_empty() => Ok(text.to_owned()),
        _ => Err("expected NAME=FILE, such as image=cat.npy"),
    }
}

/// Names and paths may both hold a `=`, so the split is at the first one that a file follows.
fn split(assignment: &str) -> (&str, &Path) {
    let mut splits = assignment.match_indices('=').map(|(at, _)| (&assignment[..at], Path::new(&assignment[at + 1..])));
    splits.clone().find(|(_, path)| path.exists()).or_else(|| splits.next()).expect("the parser saw a `=`")
}

impl InputArgs {
    pub fn check_files_exist(&self) -> Result {
        let paths = self.input.iter().map(|assignment| split(assignment).1).chain(self.inputs.as_deref());
        for path in paths {
            path.metadata().map_err(|error| Failure::in_file(path, error))?;
        }
        Ok(())
    }

    /// `ports` gives a type to the arrays that numpy saves as raw bytes, such as those of bfloat16.
    pub fn read(&self, ports: &[Port]) -> Result<NamedTensors> {
        let expected = |name: &str| ports.iter().find(|port| port.name == name).map(|port| port.dtype);
        let mut tensors = NamedTensors::new();
        for (name, path) in self.input.iter().map(|assignment| split(assignment)) {
            let tensor = fs::read(path).and_then(|file| arrays::read_one(&file, expected(name)));
            if tensors.insert(name.to_owned(), tensor.map_err(|error| Failure::in_file(path, error))?).is_some() {
                return Err(Failure::Usage(format!("--input gives '{name}' twice")));
            }
        }
        if let Some(path) = &self.inputs {
            let all = fs::read(path).and_then(|file| npz::read(&file, expected));
            for (name, tensor) in all.map_err(|error| Failure::in_file(path, error))? {
                tensors.entry(name).or_insert(tensor);
            }
        }
        Ok(tensors)
    }
}
