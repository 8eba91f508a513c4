//! Runs the cases on aarch64: `make test-aarch64` names a cross-built `onrush-run` in `ONRUSH_AARCH64_RUNNER`, and
//! [`Case::check`] then calls that under qemu instead of the host's runtime.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use onrush_run::arrays::npz;

use super::*;

/// Each target, and the oldest processor that qemu has for it.
const MACHINES: [(&str, &str); 2] = [("aarch64", "cortex-a53"), ("aarch64+dotprod", "neoverse-n1")];

pub struct Runner(PathBuf);

impl Runner {
    pub fn from_environment() -> Option<Runner> {
        std::env::var_os("ONRUSH_AARCH64_RUNNER").map(|path| Runner(path.into()))
    }

    pub fn check(
        &self,
        case: &Case,
        model: &Model,
        feeds: &[Vec<Tensor>],
        expected: &[Result<Vec<Tensor>, interpret::Error>],
    ) {
        let is_for_cpu = case.targets.iter().any(|target| target.cpu().is_some());
        // The dot product changes the code for nothing else.
        let has_bytes = case.graph.nodes().any(|(_, node)| matches!(node.ty.dtype, DType::I8 | DType::U8));
        for (target, cpu) in MACHINES.into_iter().take(usize::from(is_for_cpu) << usize::from(has_bytes)) {
            let (folder, mut options) = (tempfile::tempdir().unwrap(), case.options.clone());
            options.target = target.parse().unwrap();
            pipeline::compile(model.clone(), &folder.path().join("model.rush"), &options).unwrap();
            for (number, (feed, expected)) in feeds.iter().zip(expected).enumerate() {
                let context = format!("{target}, sizes {:?}\n{model}", feed[0].shape());
                match (self.run(cpu, folder.path(), feed, 1 + number % 3), expected) {
                    (Ok(found), Ok(expected)) => assert_all_close(&found, expected, case.tolerance, &context),
                    (Err(found), Err(interpret::Error::Refused(expected))) if found.contains(expected) => {}
                    (found, expected) => {
                        panic!("{:?} instead of {:?}, {context}", found.err(), expected.as_ref().err())
                    }
                }
            }
        }
    }

    fn run(&self, cpu: &str, folder: &Path, feed: &[Tensor], threads: usize) -> Result<Vec<Tensor>, String> {
        let named = |(index, x): (usize, &Tensor)| {
            (format!("x{index}"), runtime::Tensor::from_bytes(x.dtype(), x.shape(), x.bytes()).unwrap())
        };
        let inputs: Vec<_> = feed.iter().enumerate().map(named).collect();
        let views = inputs.iter().map(|(name, x)| (&name[..], x.view()));
        npz::write(File::create(folder.join("in.npz")).unwrap(), views).unwrap();

        let mut qemu = Command::new("qemu-aarch64");
        qemu.args(["-cpu", cpu]).arg(&self.0).args(["model.rush", "--inputs", "in.npz", "-o", "out.npz"]);
        let output = qemu.arg(format!("--threads={threads}")).current_dir(folder).output().expect("qemu-aarch64 runs");
        if !output.status.success() {
            return Err(format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr)));
        }
        // Of the types that numpy has no name for, the cases use this one.
        let outputs = npz::read(&fs::read(folder.join("out.npz")).unwrap(), |_| Some(DType::BF16)).unwrap();
        Ok(outputs.iter().map(|(_, y)| Tensor::new(y.dtype(), y.shape(), y.bytes().to_vec())).collect())
    }
}
