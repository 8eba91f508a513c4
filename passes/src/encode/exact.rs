//! Finds a narrow form that a weight already fits. Most weights are turned down on their first few elements.

use onrush_ir::{Binary, DType, Encoding, Quantized, Scalar, ScalarOp, Weight};

/// Lengths of a block of rows with one scale, the most economical first.
const BLOCKS: [usize; 4] = [128, 64, 32, 16];

pub(super) fn encoding(weight: &Weight) -> Option<Encoding> {
    quantized(weight).map(Encoding::Quantized).or_else(|| half_type(weight).map(Encoding::Half))
}

/// Whether the model computes a weight from codes and scales that it can be stored as.
pub(crate) fn is_quantized(weight: &Weight) -> bool {
    quantized(weight).is_some()
}

/// A type of half float that holds every element of an `F32` weight, down to its bits.
fn half_type(weight: &Weight) -> Option<DType> {
    [DType::BF16, DType::F16].into_iter().find(|&half| fits(weight, half))
}

pub(super) fn fits(weight: &Weight, half: DType) -> bool {
    let all = |weight: &Weight| weight.chunks().all(|chunk| chunk.cast(half).cast(DType::F32) == chunk);
    all(&weight.view(&[weight.len().min(64)], 0, &[1])) && all(weight)
}

/// The parts of a matrix that the model computes as `(codes - zeros) * scales`, however it packs and spreads them.
fn quantized(weight: &Weight) -> Option<Quantized> {
    let (&[rows, columns], (ScalarOp::Binary(Binary::Mul), factors)) = (weight.shape(), weight.as_map()?) else {
        return None;
    };
    let (codes, zeros, scales) = [(0, 1), (1, 0)].into_iter().find_map(|(coded, scale)| {
        let (codes, zeros) = difference(&factors[coded])?;
        Some((codes, zeros, &factors[scale]))
    })?;

    let firsts =
        |spread: &Weight, block: usize| spread.view(&[rows / block, columns], 0, &[(block * columns) as isize, 1]);
    let is_blocked = |spread: &Weight, block: usize| {
        let repeated = spread.view(&[rows / block, block, columns], 0, &[(block * columns) as isize, 0, 1]);
        repeated.chunks().eq(spread.chunks())
    };
    let suits = |&block: &usize| {
        rows % block == 0 && is_blocked(scales, block) && zeros.iter().all(|zeros| is_blocked(zeros, block))
    };
    let block = BLOCKS.into_iter().find(suits)?;

    // Codes are stored signed, and the zero points move with them.
    let (least, most) = byte_range(&codes);
    let (bits, shift) = match (least, most) {
        (-8.., ..8) if codes.dtype() == DType::I8 => (4, 0),
        (0.., ..16) => (4, 8),
        _ => (8, if codes.dtype() == DType::U8 { 128 } else { 0 }),
    };
    let shifted = |x: &Weight| {
        Weight::map(Binary::Sub.into(), &[x.clone(), Weight::from(Scalar::int(x.dtype(), shift)).broadcast(x.shape())])
    };
    let zeros = zeros.unwrap_or_else(|| Weight::from(Scalar::zero(DType::F32)).broadcast(weight.shape()));
    let zeros = shifted(&firsts(&zeros, block));
    let is_symmetric = zeros.chunks().all(|chunk| chunk.bytes().iter().all(|&byte| byte == 0));
    let narrowest = |x: Weight| half_type(&x).map_or(x.clone(), |half| x.cast(half));
    let (scales, zeros) = (narrowest(firsts(scales, block)), (!is_symmetric).then(|| narrowest(zeros)));
    Some(Quantized { codes: shifted(&codes).cast(DType::I8), bits, block, scales, zeros })
}

/// Bytes and the `F32` zero points that are subtracted from them, in any type that holds the difference exactly.
fn difference(weight: &Weight) -> Option<(Weight, Option<Weight>)> {
    if matches!(weight.dtype(), DType::I8 | DType::U8) {
        return Some((weight.clone(), None));
    }
    match weight.as_map().filter(|_| matches!(weight.dtype(), DType::F32 | DType::I32))? {
        (ScalarOp::Cast(_), operands) if weight.dtype() == DType::F32 || operands[0].dtype().is_integer() => {
            difference(&operands[0])
        }
        (ScalarOp::Binary(Binary::Sub), operands) => {
            let (codes, None) = difference(&operands[0])? else { return None };
            let zeros = operands[1].cast(DType::F32);
            // A larger integer would be rounded before the subtraction rather than after it.
            let is_exact = || zeros.chunks().all(|chunk| chunk.iter().all(|zero| zero.to_f64().abs() < 65536.0));
            (weight.dtype() == DType::F32 || is_exact()).then_some((codes, Some(zeros)))
        }
        _ => None,
    }
}

fn byte_range(codes: &Weight) -> (i32, i32) {
    let value = |&byte: &u8| if codes.dtype() == DType::I8 { i32::from(byte as i8) } else { i32::from(byte) };
    codes.chunks().fold((0, 0), |range, chunk| {
        chunk.bytes().iter().map(value).fold(range, |(least, most), x| (least.min(x), most.max(x)))
    })
}
