//! The path that an artifact is written to.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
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
    let model = model.metadata().map_err(Error::io(model))?;
    let refuse = |cause| Err(Error::Options(format!("{}: {cause}", output.display())));
    match output.metadata() {
        Ok(earlier) if (earlier.dev(), earlier.ino()) == (model.dev(), model.ino()) => {
            refuse("the artifact would replace the model; choose another output")
        }
        Ok(earlier) if earlier.is_dir() => refuse("this is a folder, and the output must be a file"),
        Ok(earlier) if !earlier.is_file() => Ok(()),
        _ => AtomicFile::create(output).map(drop).map_err(Error::io(output)),
    }
}
