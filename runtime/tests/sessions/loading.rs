//! What loading accepts, and what it leaves alone.

use std::fs;

use onrush_runtime::{Error, Model, Session};

use crate::workshop::*;

#[test]
fn code_for_features_that_the_host_lacks_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut piece = plus_two();
    piece.manifest.target.features.push("avx4096".into());
    piece.write(file.path());
    let Err(Error::Unsupported(message)) = Model::load(file.path()) else { panic!("it loads") };
    assert!(message.starts_with(file.path().to_str().unwrap()), "{message}");
    assert!(message.contains("needs CPU features that are missing: avx4096"), "{message}");
}

#[test]
fn a_loaded_model_survives_the_replacement_of_its_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    plus_two().write(file.path());
    let models = [Model::load(file.path()).unwrap(), Model::from_bytes(&fs::read(file.path()).unwrap()).unwrap()];
    let mut other = plus_two();
    other.manifest.weights[0].size = 0;
    other.write(file.path());
    for model in models {
        assert_eq!(run(&mut Session::new(&model), &[("x", &floats(&[1.0]))]).unwrap(), [3.0]);
    }
}

#[test]
fn large_weights_are_read_only_on_request() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut piece = plus_two();
    piece.manifest.weights[0].size = 8 << 20;
    piece.write(file.path());
    Model::load(file.path()).unwrap().check_weights().unwrap();

    let mut bytes = fs::read(file.path()).unwrap();
    bytes[4 << 20] ^= 1;
    fs::write(file.path(), bytes).unwrap();
    let message = Model::load(file.path()).unwrap().check_weights().unwrap_err().to_string();
    assert!(message.contains("the checksum of its weights does not match"), "{message}");
}
