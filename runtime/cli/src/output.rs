//! A file that a command writes.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use onrush_artifact::AtomicFile;

use crate::{Failure, Result};

/// It is created before the work starts, so that a wrong path shows at once, and appears only when it is whole.
pub struct Output<'a> {
    path: &'a Path,
    file: AtomicFile,
}

impl<'a> Output<'a> {
    /// Refuses to replace `model`, the file that the command works on.
    pub fn create(path: &'a Path, model: &Path) -> Result<Self> {
        if path.is_file() && path.canonicalize().ok() == model.canonicalize().ok() {
            return Err(Failure::in_file(path, "writing this would replace the model; choose another name"));
        }
        Ok(Self { path, file: AtomicFile::create(path).map_err(|error| cannot_write(path, error))? })
    }

    pub fn write(mut self, contents: impl FnOnce(&mut BufWriter<&mut AtomicFile>) -> io::Result<()>) -> Result {
        let mut buffered = BufWriter::new(&mut self.file);
        let written = contents(&mut buffered).and_then(|()| buffered.flush());
        drop(buffered);
        written.and_then(|()| self.file.commit()).map_err(|error| cannot_write(self.path, error))
    }
}

fn cannot_write(path: &Path, error: io::Error) -> Failure {
    Failure::Refused(format!("cannot write {}: {error}", path.display()))
}
