//! The `onrush` program, run as a user runs it, on the model in `examples/digits`.

mod cache;
mod commands;
mod predictions;
mod refusals;
mod targets;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use onrush::runtime::Tensor;
use onrush_run::arrays::npy;

/// A folder to work in, with `digits.onnx`, `digits.rush` and `seven.npy`. The compile cache is its `cache`.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        static ARTIFACT: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let folder = Folder::without_artifact();
            folder.succeed("compile digits.onnx");
            folder.read("digits.rush")
        });
        let folder = Self::without_artifact();
        folder.write("digits.rush", &ARTIFACT);
        folder
    }

    fn without_artifact() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for name in ["digits.onnx", "seven.npy"] {
            fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/digits").join(name), folder.path(name))
                .unwrap();
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn write_array(&self, name: &str, tensor: &Tensor) {
        self.write(name, &[&npy::header(tensor.view()).unwrap(), tensor.bytes()].concat());
    }

    fn list(&self, name: &str) -> Vec<String> {
        let entries = self.path(name).read_dir().unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The arguments are separated by spaces.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_onrush"));
        command.args(arguments.split(' ')).current_dir(self.0.path()).env_clear().env("ONRUSH_CACHE_DIR", "cache");
        command
    }

    /// Returns stdout.
    fn succeed(&self, arguments: &str) -> String {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        assert!(status.success() && stderr.is_empty(), "{arguments}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.succeed(&format!("{arguments} --json"))).unwrap()
    }

    /// Returns stderr.
    fn fail(&self, arguments: &str, expected_status: i32) -> String {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert!(status.code() == Some(expected_status) && stdout.is_empty(), "{arguments}: {status}: {stderr}");
        stderr
    }
}
