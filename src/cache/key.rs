//! Names a compilation by all that can change its result.

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::{self, BufReader};
use std::path::Path;

use xxhash_rust::xxh3::Xxh3Default;

use crate::{Options, Source, companions};

/// Covers the compiler, the options (whose target stands for the CPU), the model, its external data and its
/// companions.
pub(super) fn of(source: Source, options: &Options) -> Option<u128> {
    let mut hasher = Xxh3Default::new();
    (env!("CARGO_PKG_VERSION"), env!("ONRUSH_SOURCE_HASH")).hash(&mut hasher);
    options.hash(&mut hasher);
    companions::read(source).hash(&mut hasher);
    match source {
        Source::Bytes(bytes) => {
            hasher.update(bytes);
            hasher.write_u64(bytes.len() as u64);
        }
        Source::File(path) => {
            let external = onrush_frontend::external_files(path).ok()?;
            let mut files = external.iter().map(Path::new).chain([path]);
            files.try_for_each(|file| hash_file(file, &mut hasher)).ok()?;
        }
    }
    Some(hasher.digest128())
}

fn hash_file(path: &Path, hasher: &mut Xxh3Default) -> io::Result<()> {
    // The buffer stays in the processor's cache between the read and the hash.
    let size = io::copy(&mut BufReader::with_capacity(256 << 10, File::open(path)?), hasher)?;
    hasher.write_u64(size);
    Ok(())
}
