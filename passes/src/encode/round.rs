//! Rounds weights to fewer bits, when the user asks for it, and measures what that costs.

use onrush_ir::{Binary, DType, Encoding, Quantized, Scalar, Tensor, Unary, Weight};

use super::{Change, Loss};

/// Elements of a column that share a scale.
pub(crate) const BLOCK: usize = 32;

/// The form to round weights to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// `F16` or `BF16`.
    Half(DType),
    /// Signed integers of 4 or 8 bits, with an `F16` scale for each block.
    Integer { bits: usize },
}

impl Rounding {
    pub(super) fn is_narrower_than(self, encoding: &Encoding) -> bool {
        match (self, encoding) {
            (Rounding::Half(_), _) => false,
            (Rounding::Integer { .. }, Encoding::Half(_)) => true,
            (Rounding::Integer { bits }, Encoding::Quantized(quantized)) => bits < quantized.bits,
        }
    }
}

/// The rounded weight, with its encoding. `None` if the form does not suit its shape, or cannot hold its range.
pub(super) fn round(weight: &Weight, rounding: Rounding, loss: &mut Loss) -> Option<Weight> {
    let rounded = match rounding {
        Rounding::Half(half) => weight.cast(half).cast(DType::F32).with_encoding(Encoding::Half(half)),
        Rounding::Integer { bits } => in_blocks(weight, bits)?,
    };
    let change = Change::between(weight, &rounded);
    // Overflow and underflow give errors that no rounding does, and so do elements that are not finite.
    (change.error() < 0.25).then(|| {
        loss.add(weight.name(), change);
        rounded
    })
}

/// In each block, the element of largest magnitude becomes the code of largest magnitude, and the rest go to the nearest.
fn in_blocks(weight: &Weight, bits: usize) -> Option<Weight> {
    let &[rows, columns] = weight.shape() else { return None };
    if rows % BLOCK != 0 {
        return None;
    }
    let least = -(1 << (bits - 1));
    // With 8 bits, the one extra negative code is not worth the clipping of positive elements.
    let extreme = if bits == 8 { least + 1 } else { least };
    let mut scales = Vec::with_capacity(weight.len() / BLOCK * 2);
    for block in 0..rows / BLOCK {
        let elements = weight.view(&[BLOCK * columns], block * BLOCK * columns, &[1]).to_tensor();
        let mut largest = vec![0.0_f32; columns];
        for (column, element) in (0..columns).cycle().zip(elements.floats()) {
            largest[column] = if element.abs() > largest[column].abs() { element } else { largest[column] };
        }
        let scale = |largest: f32| Scalar::float(DType::F16, f64::from(largest / extreme as f32)).bits() as u16;
        scales.extend(largest.into_iter().flat_map(|largest| scale(largest).to_le_bytes()));
    }
    let scales = Weight::new(weight.name(), Tensor::new(DType::F16, &[rows / BLOCK, columns], scales));

    let spread = scales
        .view(&[rows / BLOCK, BLOCK, columns], 0, &[columns as isize, 0, 1])
        .reshape(weight.shape())
        .cast(DType::F32);
    let all = |value: i32| Weight::from(Scalar::int(DType::F32, value)).broadcast(weight.shape());
    let with = |op: Binary, a: Weight, b: Weight| Weight::map(op.into(), &[a, b]);
    let nearest = Weight::map(Unary::Round.into(), &[with(Binary::Div, weight.clone(), spread.clone())]);
    let codes = with(Binary::Min, with(Binary::Max, nearest, all(least)), all(!least)).cast(DType::I8);
    let rounded = with(Binary::Mul, codes.cast(DType::F32), spread);
    Some(rounded.with_encoding(Encoding::Quantized(Quantized { codes, bits, block: BLOCK, scales, zeros: None })))
}
