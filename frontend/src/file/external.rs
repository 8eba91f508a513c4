//! External data: finding its files without leaving the model's folder, and mapping each once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;

use super::proto::TensorProto;
use super::wire::is_lfs_pointer;
use crate::error::{Error, Quoted, Result};

pub struct Folder {
    /// The folder that the model was named in, with links resolved.
    named: PathBuf,
    /// The folder that the model's bytes are in. It differs if the model is a link, as it is in the Hugging Face cache,
    /// where a model and its data both link into one folder of blobs.
    actual: PathBuf,
    mapped: RefCell<HashMap<String, Bytes>>,
}

impl Folder {
    pub fn of(model: &Path) -> io::Result<Folder> {
        let parent = |path: PathBuf| path.parent().unwrap_or(&path).canonicalize();
        let (named, actual) = (parent(std::path::absolute(model)?)?, parent(model.canonicalize()?)?);
        Ok(Folder { named, actual, mapped: RefCell::default() })
    }

    /// The regular file that a location names.
    pub fn resolve(&self, location: &str) -> Result<PathBuf> {
        let name = Quoted(location);
        let outside = || {
            invalid!("the external data file {name} is outside the model's folder, which is not allowed; move it there")
        };
        let descend = |depth: usize, part| match part {
            Component::Normal(_) => Some(depth + 1),
            Component::CurDir => Some(depth),
            Component::ParentDir => depth.checked_sub(1),
            Component::RootDir | Component::Prefix(_) => None,
        };
        Path::new(location).components().try_fold(0, descend).ok_or_else(outside)?;
        let beside = |folder: &Path| folder.join(location).canonicalize();
        let path = beside(&self.named).or_else(|error| beside(&self.actual).or(Err(error))).map_err(|error| {
            Error::Io(format!("cannot open the external data file {name}, which belongs beside the model: {error}"))
        })?;
        if !path.starts_with(&self.named) && !path.starts_with(&self.actual) {
            return Err(outside());
        }
        ensure!(path.is_file(), "the external data {name} is not a regular file");
        Ok(path)
    }

    /// The `needed` bytes of an external tensor.
    pub fn read(&self, tensor: &TensorProto, needed: usize) -> Result<Bytes> {
        let location = location(tensor)?;
        let (name, file) = (Quoted(location), self.map(location)?);
        let offset = number(tensor, "offset")?.unwrap_or(0);
        // A length of 0 is what some writers put for none.
        if let Some(length) = number(tensor, "length")?.filter(|&length| length != 0) {
            ensure!(length == needed, "its shape {:?} needs {needed} bytes, but its length is {length}", tensor.dims);
        }
        if offset.checked_add(needed).is_some_and(|end| end <= file.len()) {
            return Ok(file.slice(offset..offset + needed));
        }
        let size = file.len();
        Err(invalid!(
            "it needs {needed} bytes from offset {offset} of {name}, which is too short ({size} bytes); \
             download or copy that file again"
        ))
    }

    fn map(&self, location: &str) -> Result<Bytes> {
        if let Some(bytes) = self.mapped.borrow().get(location) {
            return Ok(bytes.clone());
        }
        let name = Quoted(location);
        let bytes = File::open(self.resolve(location)?).and_then(|file| super::map(&file));
        let bytes = bytes.map_err(|error| Error::Io(format!("cannot read the external data file {name}: {error}")))?;
        ensure!(!is_lfs_pointer(&bytes), "the external data file {name} is a Git LFS pointer; run `git lfs pull`");
        self.mapped.borrow_mut().insert(location.to_owned(), bytes.clone());
        Ok(bytes)
    }
}

pub fn location(tensor: &TensorProto) -> Result<&str> {
    let location = entry(tensor, "location")?.filter(|location| !location.is_empty());
    location.ok_or_else(|| invalid!("tensor {} has external data with no location", Quoted(&tensor.name)))
}

fn entry<'a>(tensor: &'a TensorProto, key: &str) -> Result<Option<&'a str>> {
    let value = tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| str::from_utf8(&entry.value));
    value.transpose().map_err(|_| invalid!("the {key} of its external data is not text"))
}

fn number(tensor: &TensorProto, key: &str) -> Result<Option<usize>> {
    let parse = |text: &str| {
        text.parse().map_err(|_| invalid!("the {key} of its external data is {}, not a count of bytes", Quoted(text)))
    };
    entry(tensor, key)?.map(parse).transpose()
}
