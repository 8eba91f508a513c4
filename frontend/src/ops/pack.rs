//! Packing small codes into words, and unpacking them. Both go through a tensor with one element for each bit.

use super::prelude::*;

operators! {
    "Pack" => pack,
    "Unpack" => unpack,
}

/// Each `digits` codes are the digits of one number, which takes `bits` bits. The first digit and bit are the lowest.
struct Grouping {
    radix: i64,
    digits: i64,
    bits: i64,
}

impl Grouping {
    fn of(node: Node) -> Result<Grouping> {
        let (radix, digits) = match ["bits", "radix", "group_size"].map(|name| node.attribute::<i64>(name)) {
            [Some(bits @ 1..=8), None, None] => (1 << bits, 1),
            [None, Some(radix @ 2..=256), Some(digits @ 1..64)] => (radix, digits),
            _ => return Err(invalid!("it needs either 'bits' from 1 to 8, or 'radix' from 2 to 256 and 'group_size'")),
        };
        let count =
            i64::checked_pow(radix, digits as u32).ok_or_else(|| invalid!("its groups do not fit in an int64"))?;
        Ok(Grouping { radix, digits, bits: ((count - 1).ilog2() + 1).into() })
    }
}

/// The last axis, cut or filled with zeros to `groups` groups of digits, as a number for each group.
fn from_digits<'a>(digits: Tensor<'a>, radix: i64, width: i64, groups: &Dim) -> Tensor<'a> {
    let last = digits.rank() - 1;
    let shape = [&digits.shape()[..last], &[groups.clone(), width.into()]].concat();
    let grouped = digits.pad_axis(last, 0, groups * width - digits.size(last), 0).reshape(&shape);
    (grouped * powers(digits.builder(), radix, width)).sum(&[last + 1]).squeeze(&[last + 1])
}

/// Each number along the last axis replaced by its digits.
fn to_digits(numbers: Tensor, radix: i64, width: i64) -> Tensor {
    let last = numbers.rank() - 1;
    let digits = numbers.unsqueeze(&[last + 1]) / powers(numbers.builder(), radix, width) % radix;
    digits.reshape(&[&numbers.shape()[..last], &[numbers.size(last) * width]].concat())
}

fn powers(builder: &Builder, radix: i64, count: i64) -> Tensor<'_> {
    builder.ints(&(0..count as u32).map(|exponent| radix.pow(exponent)).collect_vec())
}

fn word_bits(dtype: DType) -> Result<i64> {
    ensure!(matches!(dtype, DType::U8 | DType::U32), "its words are {dtype}, but must be uint8 or uint32");
    Ok(dtype.bits() as i64)
}

fn pack(node: Node) -> Result<Tensor> {
    let (x, Grouping { radix, digits, bits }) = (node.input(0)?, Grouping::of(node)?);
    let (axis, dtype) = (x.axis(node.get("axis", -1))?, node.get("output_type", DType::U8));
    let (codes, word) = (x.move_axis(axis, x.rank() - 1).cast(DType::I64), word_bits(dtype)?);
    (codes.ge(0) & codes.lt(radix)).require_all(&format!("a code is not below {radix}"));
    let groups = x.size(axis).ceil_div(digits);
    let stream = to_digits(from_digits(codes, radix, digits, &groups), 2, bits);
    Ok(from_digits(stream, 2, word, &(groups * bits).ceil_div(word)).cast(dtype).move_axis(x.rank() - 1, axis))
}

fn unpack(node: Node) -> Result<Tensor> {
    let (builder, x, Grouping { radix, digits, bits }) = (node.builder(), node.input(0)?, Grouping::of(node)?);
    let (axis, word) = (x.axis(node.get("axis", -1))?, word_bits(x.dtype())?);
    let (last, count) = (x.rank() - 1, builder.size(&node.input(1)?.to_dim()?, "the count"));
    let groups = count.ceil_div(digits);
    let words = (&groups * bits).ceil_div(word);
    require!(
        builder,
        equal(x.size(axis), &words),
        "{} codes take {} words, but it gets {}",
        count,
        words,
        x.size(axis)
    );
    let stream = to_digits(x.move_axis(axis, last).cast(DType::I64), 2, word);
    let codes = to_digits(from_digits(stream, 2, bits, &groups), radix, digits);
    Ok(codes.stride(last, 0, 1, count).cast(DType::U8).move_axis(last, axis))
}
