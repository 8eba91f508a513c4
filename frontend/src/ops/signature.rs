//! Refuses an input or an attribute that the importer has not heard of. A newer version of the operator may have added
//! it, and ignoring it would give wrong results without a word.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::error::{Quoted, Result};
use crate::file::proto::NodeProto;

struct Signature {
    most_inputs: usize,
    attributes: Vec<&'static str>,
}

static SIGNATURES: LazyLock<HashMap<&str, Signature>> = LazyLock::new(|| {
    let parse = |line: &'static str| {
        let mut words = line.split(' ');
        let (name, most_inputs) = (words.next()?, words.next()?.parse().unwrap_or(usize::MAX));
        Some((name, Signature { most_inputs, attributes: words.collect() }))
    };
    include_str!("signatures.txt").lines().filter(|line| !line.starts_with('#')).filter_map(parse).collect()
});

/// ONNX leaves names that start with two underscores to tools, and `consumed_inputs` was a hint for reusing memory.
fn is_harmless(attribute: &str) -> bool {
    attribute.starts_with("__") || attribute == "consumed_inputs"
}

pub fn check_signature(node: &NodeProto) -> Result<()> {
    const ADVICE: &str = "correct the model, or if a newer version of the operator added it, export with an older one";
    let Some(Signature { most_inputs, attributes }) = SIGNATURES.get(node.operator().as_str()) else { return Ok(()) };
    if let Some(extra) = node.input.iter().skip(*most_inputs).find(|name| !name.is_empty()) {
        let extra = Quoted(extra);
        return Err(unsupported!(
            "its input {extra} is unknown, since the operator has at most {most_inputs}; {ADVICE}"
        ));
    }
    let mut names = node.attribute.iter().map(|attribute| attribute.name.as_str());
    if let Some(name) = names.find(|name| !attributes.contains(name) && !is_harmless(name)) {
        let known = if attributes.is_empty() { "none".to_owned() } else { attributes.join(", ") };
        return Err(unsupported!(
            "its attribute {} is unknown, since the operator has {known}; {ADVICE}",
            Quoted(name)
        ));
    }
    Ok(())
}
