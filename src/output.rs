//! The path that an artifact is written to.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use onrush_artifact::{AtomicFile, Litter};

use crate::Error;

/// An empty file for an artifact that is only to be loaded. What replaces it stays private, since it keeps the mode.
pub fn temporary() -> Result<Litter, Error> {
    let folder = std::env::temp_dir();
    let file = Litter::unique(&folder);
    File::options().write(true).create_new(true).mode(0o600).open(file.path()).map_err(Error::io(&folder))?;
    Ok(file)
}

/// Finds, before the work starts, the mistakes that would otherwise show at its end or destroy the model.
pub(crate) fn check(model: &Path, output: &Path) -> Result<(), Error> {
    let identity = |file: &Metadata| (file.dev(), file.ino());
    let own = identity(&model.metadata().map_err(Error::io(model))?);
    let holds_weights = |file: &Metadata| {
        // Looking into a pipe would consume it.
        let external = model.is_file().then(|| onrush_frontend::external_files(model).ok()).flatten();
        external.iter().flatten().any(|path| path.metadata().is_ok_and(|other| identity(&other) == identity(file)))
    };
    let refuse = |cause| Err(Error::Options(format!("{}: {cause}", output.display())));
    match output.metadata() {
        Ok(earlier) if identity(&earlier) == own => {
            refuse("the artifact would replace the model; choose another output")
        }
        Ok(earlier) if holds_weights(&earlier) => {
            refuse("the artifact would replace the model's weights; choose another output")
        }
        Ok(earlier) if earlier.file_type().is_fifo() => refuse("this is a pipe, and the output must be a file"),
        Ok(earlier) if earlier.is_dir() => refuse("this is a folder, and the output must be a file"),
        Ok(earlier) if !earlier.is_file() => Ok(()),
        _ => AtomicFile::create(output).map(drop).map_err(Error::io(output)),
    }
}
