//! Structural hashes that are wide enough to stand in for equality, and the same in every process.

use std::hash::{Hash, Hasher};

struct Bytes(Vec<u8>);

impl Hasher for Bytes {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.0)
    }
}

pub(crate) fn fingerprint(value: &impl Hash) -> u128 {
    let mut bytes = Bytes(Vec::with_capacity(128));
    value.hash(&mut bytes);
    xxhash_rust::xxh3::xxh3_128(&bytes.0)
}
