use std::{fs, io};

use onrush_artifact::*;

use crate::sample;

#[test]
fn what_is_written_is_read_back() {
    let artifact = Artifact::from_bytes(&sample::bytes()).unwrap();
    assert_eq!(artifact.manifest(), &sample::manifest());
    assert_eq!(artifact.code(), sample::CODE);
    assert_eq!(artifact.weight(WeightId(1)), [2; 8]);
    assert!(artifact.weight(WeightId(0)).as_ptr().addr().is_multiple_of(4096));
    assert_eq!(sample::bytes(), sample::bytes());
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let bytes = sample::bytes();
    for length in 1..bytes.len() {
        let error = Artifact::from_bytes(&bytes[..length]).unwrap_err();
        assert!(matches!(error, ReadError::Truncated { .. }), "{length}: {error}");
    }
}

#[test]
fn a_flipped_bit_is_refused_unless_it_lies_in_padding() {
    let bytes = sample::bytes();
    for position in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[position] ^= 1 << (position % 8);
        if let Ok(artifact) = Artifact::from_bytes(&damaged) {
            assert_eq!((bytes[position], artifact.manifest()), (0, &sample::manifest()), "{position}");
            assert!(artifact.weight(WeightId(1)) == [2; 8] && artifact.code() == sample::CODE, "{position}");
        }
    }
}

#[test]
fn a_newer_format_is_called_so_before_anything_else_is_read() {
    let mut bytes = sample::bytes();
    bytes[8..12].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes());
    bytes[12..].fill(0xff);
    assert!(
        matches!(Artifact::from_bytes(&bytes), Err(ReadError::TooNew { version }) if version == FORMAT_VERSION + 1)
    );
}

#[test]
fn a_failed_write_leaves_the_earlier_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.rush");
    fs::write(&path, "earlier").unwrap();
    let fails = write_one(&path, &sample::manifest(), sample::CODE, |_, _| Err(io::Error::other("no weight")));
    assert_eq!(fails.unwrap_err().to_string(), "no weight");
    let short = write_one(&path, &sample::manifest(), sample::CODE, |_, sink| sink.write_all(&[0; 3]));
    assert_eq!(short.unwrap_err().to_string(), "weight 'x' should have 16 bytes, and 3 were written");
    assert_eq!(fs::read(&path).unwrap(), b"earlier");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
