//! Compiles a digit classifier, runs it on ten handwritten digits that it was not trained on, and draws the result.
//!
//! Run with `cargo run --example digits`. `train.py` made the model and the samples.

use std::error::Error;
use std::path::Path;

use onrush::runtime::{Model, Session, TensorView};

fn main() -> Result<(), Box<dyn Error>> {
    let onnx = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/digits/digits.onnx");
    let folder = tempfile::tempdir()?;
    let artifact = folder.path().join("digits.rush");
    onrush::compile(&onnx, &artifact, &onrush::Options::default())?;

    // From here on, the `onrush-runtime` crate is enough.
    let mut session = Session::new(&Model::load(&artifact)?);
    let pixels: Vec<f32> = include_str!("samples.txt").split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let shape = [pixels.len() / 64, 1, 8, 8];
    let outputs = session.run(&[("image", TensorView::new(&shape, &pixels)?)])?;
    let probabilities = outputs[0].as_slice::<f32>()?;

    for (images, probabilities) in pixels.chunks(4 * 64).zip(probabilities.chunks(4 * 10)) {
        println!();
        for row in 0..8 {
            println!("{}", images.chunks(64).map(|image| draw(&image[8 * row..][..8])).collect::<String>().trim_end());
        }
        println!("{}", probabilities.chunks(10).map(verdict).collect::<String>().trim_end());
    }
    Ok(())
}

/// Pixels run from 0 to 16, and each is two characters wide.
fn draw(row: &[f32]) -> String {
    row.iter().map(|pixel| ["  ", "..", "++", "##", "##"][*pixel as usize / 4]).collect::<String>() + "   "
}

fn verdict(probabilities: &[f32]) -> String {
    let digit = (0..10).max_by(|&a, &b| probabilities[a].total_cmp(&probabilities[b])).unwrap_or(0);
    format!("{:19}", format!(" is a {digit} ({:.1}%)", 100.0 * probabilities[digit]))
}
