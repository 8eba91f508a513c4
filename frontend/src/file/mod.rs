//! A model's files, and the weights in them.

mod external;
mod mapping;
pub mod proto;
mod tensor;
mod wire;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use external::Folder;
use mapping::map;
use onrush_ir::Weight;
use prost::Message;
use proto::{ModelProto, TensorProto};
pub use tensor::{declared_bytes, dtype, type_name};

use crate::error::{Error, Result};

pub struct ModelFile {
    pub proto: ModelProto,
    folder: Option<Folder>,
    /// By the address of the tensor in `proto`. Every variant must get the same weight, so that it is stored once.
    weights: RefCell<HashMap<*const TensorProto, Weight>>,
}

impl ModelFile {
    pub fn open(path: &Path) -> Result<ModelFile> {
        let unreadable = |error: io::Error| Error::Io(format!("cannot read the model: {error}"));
        let mut file = File::open(path).map_err(unreadable)?;
        let kind = file.metadata().map_err(unreadable)?.file_type();
        if kind.is_dir() {
            return Err(Error::Io("this is a folder; name the .onnx file in it".to_owned()));
        }
        if kind.is_file() {
            return ModelFile::decode(map(&file).map_err(unreadable)?, Some(Folder::of(path).map_err(unreadable)?));
        }
        // A pipe cannot be mapped. Protobuf itself allows no more than 2 GiB.
        let piped = spill(|out| io::copy(&mut file.by_ref().take(1 << 31), out).map(drop))?;
        ModelFile::decode(piped, None)
    }

    pub fn decode(bytes: Bytes, folder: Option<Folder>) -> Result<ModelFile> {
        wire::check(&bytes)?;
        let proto = ModelProto::decode(bytes).map_err(|error| {
            invalid!("the file is corrupt, or is a protobuf other than an ONNX model, such as a tensor ({error})")
        })?;
        ensure!(proto.graph.is_some(), "the file has no graph; it is truncated, or is not an ONNX model");
        Ok(ModelFile { proto, folder, weights: RefCell::default() })
    }

    pub fn external_files(&self) -> Result<Vec<PathBuf>> {
        let external = self.proto.all_tensors().into_iter().filter(|tensor| tensor.is_external);
        let locations: std::collections::BTreeSet<&str> = external.map(external::location).collect::<Result<_>>()?;
        locations.into_iter().map(|location| self.folder()?.resolve(location)).collect()
    }

    fn folder(&self) -> Result<&Folder> {
        let advice = "a model that is given as bytes can have no external data; give its path instead";
        self.folder.as_ref().ok_or_else(|| Error::Io(advice.to_owned()))
    }
}

/// Bytes that are too many for the heap, in a mapped temporary file that has no name.
fn spill(write: impl FnOnce(&mut io::BufWriter<&File>) -> io::Result<()>) -> Result<Bytes> {
    let attempt = || {
        let file = tempfile::tempfile()?;
        let mut out = io::BufWriter::with_capacity(1 << 16, &file);
        write(&mut out)?;
        io::Write::flush(&mut out)?;
        map(&file)
    };
    attempt().map_err(|error| Error::Io(format!("cannot write a temporary file: {error}")))
}
