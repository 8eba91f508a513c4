//! Loads a model of either kind. An ONNX model is compiled once, into a cache in the user's cache folder.

mod key;
mod store;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use onrush_artifact::{Litter, MAGIC};
use onrush_runtime::Model;

use crate::{Error, Options, Report, Source, compile_source, output, runtime};
use store::Store;

/// Loads an artifact, or compiles an ONNX model and loads the result. An artifact takes only [`Options::load`].
///
/// Compiled models are kept in `$ONRUSH_CACHE_DIR`, or else in `onrush` under the user's cache folder. Those least
/// recently used are deleted when the folder exceeds `$ONRUSH_CACHE_MIB` (8192 by default; 0 keeps nothing).
pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Model, Error> {
    let path = path.as_ref();
    if is_artifact(path)? { Ok(Model::load_with(path, &options.load)?) } else { load_onnx(Source::File(path), options) }
}

/// Like [`load`], for a model in memory. An ONNX model must then hold all of its weights itself.
pub fn load_bytes(bytes: &[u8], options: &Options) -> Result<Model, Error> {
    if bytes.starts_with(&MAGIC) {
        Ok(Model::from_bytes_with(bytes, &options.load)?)
    } else {
        load_onnx(Source::Bytes(bytes), options)
    }
}

/// Whether a file is meant as an artifact and not as an ONNX model. Its first bytes decide, or failing them its name.
pub fn is_artifact(path: impl AsRef<Path>) -> Result<bool, Error> {
    let (path, mut start) = (path.as_ref(), Vec::new());
    // Looking into a pipe would consume its start, and only an artifact can be read from one.
    if !path.metadata().map_err(Error::io(path))?.is_file() {
        return Ok(!path.is_dir());
    }
    File::open(path).and_then(|file| file.take(MAGIC.len() as u64).read_to_end(&mut start)).map_err(Error::io(path))?;
    Ok(start == MAGIC || path.extension().is_some_and(|extension| extension == "rush"))
}

fn load_onnx(source: Source, options: &Options) -> Result<Model, Error> {
    let options = &options.for_device()?;
    // A model that has no key is broken, and the compiler has the best words for how.
    if let Some(store) = Store::from_environment()?
        && let Some(key) = key::of(source, options)
        && let Ok(entry) = store.lock(key)
    {
        match Model::load_with(entry.path(), &options.load) {
            // It is absent or damaged. Compiling again would cure no other error.
            Err(runtime::Error::Artifact { .. }) => {}
            result => {
                entry.touch();
                return Ok(result?);
            }
        }
        match compile_source(source, entry.path(), options) {
            // The cache's disk may be full.
            Err(Error::Io { path, .. }) if path == entry.path() => {}
            result => {
                result?;
                let model = Model::load_with(entry.path(), &options.load);
                // The files may have changed while they were being compiled.
                if key::of(source, options) != Some(key) {
                    entry.discard();
                }
                store.evict();
                return Ok(model?);
            }
        }
    }
    let (file, _) = compile_aside(source, options)?;
    Ok(Model::load_with(file.path(), &options.load)?)
}

/// Compiles a model as [`load`] would, sharded or not, to a file that lasts only as long as the result. For the `onrush` program.
#[doc(hidden)]
pub fn compile_temporary(model: &Path, options: &Options) -> Result<(Litter, Report), Error> {
    let whole = Options { shard: None, ..options.clone() }.for_device()?;
    compile_aside(Source::File(model), &Options { shard: options.shard.clone(), ..whole })
}

fn compile_aside(source: Source, options: &Options) -> Result<(Litter, Report), Error> {
    let file = output::temporary()?;
    let report = compile_source(source, file.path(), options)?;
    Ok((file, report))
}
