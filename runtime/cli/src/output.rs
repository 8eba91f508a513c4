//! A file that a command writes.

use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

use onrush_artifact::AtomicFile;

use crate::{Failure, Result};

/// The endings of the files that commands read and write.
const KINDS: [&str; 7] = ["onnx", "rush", "npy", "npz", "pb", "json", "html"];

/// It is created before the work starts, so that a wrong path shows at once, and appears only when it is whole.
pub struct Output<'a> {
    path: &'a Path,
    file: AtomicFile,
}

impl<'a> Output<'a> {
    /// Refuses to replace `model`, the file that the command works on, or a file whose ending shows another kind than
    /// the `own` ones. A flag that swallows the first of several names would otherwise destroy that file.
    pub fn create(path: &'a Path, own: &[&str], model: &Path) -> Result<Self> {
        if path.is_file() && path.canonicalize().ok() == model.canonicalize().ok() {
            return Err(Failure::in_file(path, "writing this would replace the model; choose another name"));
        }
        let kind = KINDS.into_iter().find(|kind| path.extension().is_some_and(|ending| ending == *kind));
        if let Some(kind) = kind.filter(|kind| path.is_file() && !own.contains(kind)) {
            let advice = format!("choose a name that ends in .{}", own[0]);
            return Err(Failure::in_file(path, format!("writing this would replace a .{kind} file; {advice}")));
        }
        // Where the shell has sent it to a file, that name leads to the file, which must be added to and not replaced.
        let file = match path == Path::new("/dev/stdout") {
            true => io::stdout().as_fd().try_clone_to_owned().map(|stdout| AtomicFile::in_place(stdout.into())),
            false => AtomicFile::create(path),
        };
        Ok(Self { path, file: file.map_err(|error| cannot_write(path, error))? })
    }

    /// A reader that has seen enough, such as `head`, is not an error.
    pub fn write(mut self, contents: impl FnOnce(&mut BufWriter<&mut AtomicFile>) -> io::Result<()>) -> Result {
        let mut buffered = BufWriter::new(&mut self.file);
        let written = contents(&mut buffered).and_then(|()| buffered.flush());
        drop(buffered);
        match written.and_then(|()| self.file.commit()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(cannot_write(self.path, error)),
            _ => Ok(()),
        }
    }
}

fn cannot_write(path: &Path, error: io::Error) -> Failure {
    Failure::Refused(format!("cannot write {}: {error}", path.display()))
}
