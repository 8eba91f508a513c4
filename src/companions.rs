//! The files beside a model that text generation needs.

use std::fs;
use std::path::Path;

use onrush_generate::FILES;

use crate::Source;

/// Larger files are no tokenizers or configurations, whatever their names.
const MOST_BYTES: u64 = 256 << 20;

#[derive(Hash)]
pub struct Companion {
    pub name: &'static str,
    pub bytes: Vec<u8>,
}

/// Those that can be read, from the folder that has the tokenizer. A model compiles without them.
pub(crate) fn read(source: Source) -> Vec<Companion> {
    let Source::File(model) = source else { return vec![] };
    let Some(model) = std::path::absolute(model).ok() else { return vec![] };
    // Model repositories keep their exports in a folder `onnx`, and the tokenizer above it.
    let own = model.parent();
    let above = own.filter(|folder| folder.ends_with("onnx")).and_then(Path::parent);
    let Some(folder) = own.into_iter().chain(above).find(|folder| folder.join(FILES[0]).is_file()) else {
        return vec![];
    };
    let companion = |&name: &&'static str| {
        let path = folder.join(name);
        path.metadata().ok().filter(|file| file.is_file() && file.len() <= MOST_BYTES)?;
        Some(Companion { name, bytes: fs::read(path).ok()? })
    };
    FILES.iter().filter_map(companion).collect()
}
