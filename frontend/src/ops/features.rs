//! Operators that turn numbers into features for classical models, mostly of the domain `ai.onnx.ml`.

use onrush_ir::Weight;

use super::prelude::*;

operators! {
    "TfIdfVectorizer" => tf_idf_vectorizer,
    "ai.onnx.ml.ArrayFeatureExtractor" => array_feature_extractor,
    "ai.onnx.ml.Binarizer" => |node| node.inputs().map(|[x]| x.cast(DType::F64).gt(node.get("threshold", 0.0)).cast(x.dtype())),
    "ai.onnx.ml.LabelEncoder" => label_encoder,
    "ai.onnx.ml.Normalizer" => normalizer,
    "ai.onnx.ml.Scaler" => scaler,
}

fn array_feature_extractor(node: Node) -> Result<Tensor> {
    let [x, indices] = node.inputs()?;
    let x = if x.rank() == 1 { x.unsqueeze(&[0]) } else { x };
    let last = x.axis(-1)?;
    Ok(x.take(last, indices.flatten().positions(&x.size(last))))
}

fn normalizer(node: Node) -> Result<Tensor> {
    let x = node.input(0)?.cast(DType::F32);
    let row = [x.axis(-1)?];
    let norms = [("MAX", x.max_over(&row)), ("L1", x.abs().sum(&row)), ("L2", (x * x).sum(&row).sqrt())];
    let norm = node.choice("norm", &norms)?;
    Ok(norm.eq(0).select(x, x / norm))
}

fn scaler(node: Node) -> Result<Tensor> {
    let x = node.input(0)?.cast(DType::F32);
    let per_feature = |name, default| node.builder().floats(DType::F32, &node.get(name, vec![default]));
    Ok((x - per_feature("offset", 0.0)) * per_feature("scale", 1.0))
}

/// The keys or the values of a LabelEncoder.
fn labels<'a>(node: Node<'a>, role: &str) -> Result<Tensor<'a>> {
    let builder = node.builder();
    (node.attribute::<Weight>(&format!("{role}_tensor")).map(|weight| builder.constant(weight).flatten()))
        .or_else(|| Some(builder.ints(&node.attribute::<Vec<i64>>(&format!("{role}_int64s"))?)))
        .or_else(|| Some(builder.floats(DType::F32, &node.attribute::<Vec<f64>>(&format!("{role}_floats"))?)))
        .ok_or_else(|| unsupported!("string tensors are not supported"))
}

fn label_encoder(node: Node) -> Result<Tensor> {
    let (builder, x, keys, values) = (node.builder(), node.input(0)?, labels(node, "keys")?, labels(node, "values")?);
    let default = match node.attribute::<Weight>("default_tensor") {
        Some(weight) => builder.constant(weight),
        None if values.dtype().is_float() => values.like(node.get("default_float", -0.0)),
        None => values.like(node.get("default_int64", -1)),
    };
    let choices = builder.concat(&[default.only().flatten(), values.expect_shape(&keys.shape(), "its values")], 0);
    let (last, column) = (x.rank(), x.unsqueeze(&[x.rank()]));
    let matches = column.eq(keys) | column.is_nan() & keys.is_nan();
    Ok(choices.take(0, matches.select(builder.range(keys.count()) + 1, 0).max_over(&[last]).squeeze(&[last])))
}

fn tf_idf_vectorizer(node: Node) -> Result<Tensor> {
    const MAX_WINDOWS: i64 = 1 << 10;
    let (builder, x) = (node.builder(), node.input(0)?.cast(DType::I64));
    let (pool, starts, outputs): (Vec<i64>, Vec<i64>, Vec<i64>) =
        (node.required("pool_int64s")?, node.required("ngram_counts")?, node.required("ngram_indexes")?);
    let lengths = node.required::<i64>("min_gram_length")?..=node.required("max_gram_length")?;
    let (skips, last): (i64, _) = (node.required("max_skip_count")?, x.axis(-1)?);
    if skips.saturating_add(1).saturating_mul((starts.len() as i64).pow(2)) > MAX_WINDOWS {
        return Err(unsupported!("its n-grams are too long or may skip too many items"));
    }
    let (mut counts, leading) = (vec![], &x.shape()[..last]);
    let ends = starts.iter().skip(1).copied().chain([pool.len() as i64]);
    for (length, (&start, end)) in (1..).zip(starts.iter().zip(ends)) {
        let grams =
            pool.get(start as usize..end as usize).ok_or_else(|| invalid!("its 'ngram_counts' do not fit its pool"))?;
        let count = Dim::new(grams.len() as i64 / length);
        let grams = builder.ints(grams).reshape(&[count.clone(), length.into()]);
        let mut found = builder.zeros(DType::F32, &[leading, &[count]].concat());
        for step in (1..=if length == 1 { 1 } else { skips + 1 }).filter(|_| lengths.contains(&length)) {
            let places = (x.size(last) - (length - 1) * step).max(0);
            let agrees =
                |item: i64| x.stride(last, item * step, 1, &places).unsqueeze(&[last + 1]).eq(grams.at(1, item));
            let matches = (1..length).fold(agrees(0), |matches, item| matches & agrees(item));
            found = found + matches.cast(DType::F32).sum(&[last]).squeeze(&[last]);
        }
        counts.push(found);
    }
    let width = builder.size(&(Dim::new(outputs.iter().copied().max().unwrap_or(-1)) + 1), "its number of outputs");
    let index = Index::along(last, builder.ints(&outputs).positions(&width).along(last, x.rank()));
    let zeros = builder.zeros(DType::F32, &[leading, &[width]].concat());
    let frequencies = zeros.scatter(&index, builder.concat(&counts, last), Some(Reducer::Sum));
    let weights = builder.floats(DType::F32, &node.get("weights", vec![1.0]));
    let modes = [frequencies, frequencies.gt(0).select(weights, 0), frequencies * weights];
    node.choice("mode", &[("TF", modes[0]), ("IDF", modes[1]), ("TFIDF", modes[2])])
}
