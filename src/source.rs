//! Reading the model that is to be compiled.

use std::io;
use std::path::Path;

use onrush_frontend as frontend;
use onrush_ir::Model;

use crate::{Error, Options};

/// Where an ONNX model is.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    File(&'a Path),
    Bytes(&'a [u8]),
}

impl Source<'_> {
    pub fn import(self, options: &Options) -> Result<Model, Error> {
        options.report("reading the model", 0, 1);
        self.import_with(&frontend::Options { dims: options.dims.iter().cloned().collect(), ..Default::default() })
    }

    pub fn import_with(self, options: &frontend::Options) -> Result<Model, Error> {
        let imported = match self {
            Self::File(path) => frontend::import(path, options),
            Self::Bytes(bytes) => frontend::import_bytes(bytes.to_vec(), options),
        };
        imported.map_err(|error| self.refusal(error))
    }

    /// The importer's error, with the name of the file.
    pub fn refusal(self, error: frontend::Error) -> Error {
        let message = match self {
            Self::File(path) => format!("{}: {error}", path.display()),
            Self::Bytes(_) => error.to_string(),
        };
        match (error, self) {
            (frontend::Error::Io(cause), Self::File(path)) => Error::io(path)(io::Error::other(cause)),
            (frontend::Error::Io(_) | frontend::Error::Invalid(_), _) => Error::Invalid(message),
            (frontend::Error::Unsupported(_), _) => Error::Unsupported(message),
            (frontend::Error::NeedsConstants { inputs, .. }, _) => Error::NeedsConstants { message, inputs },
            (frontend::Error::Options(_), _) => Error::Options(message),
        }
    }
}
