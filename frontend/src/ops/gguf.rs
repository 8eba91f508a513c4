//! Tensors in GGUF's block formats, decoded with operations on bits. Those that need a large codebook are refused.

use super::prelude::*;
use crate::error::Quoted;

operators! {
    "DequantizePacked" => dequantize_packed,
}

/// `U8`, with a row for each block.
#[derive(Clone, Copy)]
struct Blocks<'a>(Tensor<'a>);

/// The name, the elements and the bytes of a block, and what gives the `F32` elements.
type Format = (&'static str, i64, i64, for<'a> fn(Blocks<'a>) -> Tensor<'a>);

const FORMATS: &[Format] = &[
    ("q1_0", 128, 18, |b| b.half(0) * float(b.planes(2, 16, 1, 1) * 2 - 1)),
    ("q2_0", 64, 18, |b| b.half(0) * float(b.planes(2, 16, 2, 1) - 1)),
    ("q4_0", 32, 18, |b| b.half(0) * float(b.nibbles(2) - 8)),
    ("q4_1", 32, 20, |b| b.half(0) * float(b.nibbles(4)) + b.half(2)),
    ("q5_0", 32, 22, |b| b.half(0) * float(b.nibbles(6) + b.planes(2, 4, 1, 1) * 16 - 16)),
    ("q5_1", 32, 24, |b| b.half(0) * float(b.nibbles(8) + b.planes(4, 4, 1, 1) * 16) + b.half(2)),
    ("q8_0", 32, 34, |b| b.half(0) * b.signed(2, 32)),
    ("q8_1", 32, 36, |b| b.half(0) * b.signed(4, 32)),
    ("q2_k", 256, 84, |b| {
        let [scales, offsets] = [b.half(80) * float(b.bytes(0, 16) & 15), b.half(82) * float(b.bytes(0, 16) >> 4)];
        repeated(scales, 16) * float(b.planes(16, 64, 2, 32)) - repeated(offsets, 16)
    }),
    ("q3_k", 256, 110, |b| {
        let scales = b.half(108) * float(b.planes(96, 8, 4, 8) + b.planes(104, 4, 2, 4) * 16 - 32);
        repeated(scales, 16) * float(b.planes(32, 64, 2, 32) + b.planes(0, 32, 1, 32) * 4 - 4)
    }),
    ("q4_k", 256, 144, |b| b.with_six_bit_scales(b.planes(16, 128, 4, 32))),
    ("q5_k", 256, 176, |b| b.with_six_bit_scales(b.planes(48, 128, 4, 32) + b.planes(16, 32, 1, 32) * 16)),
    ("q6_k", 256, 210, |b| {
        let codes = b.planes(0, 128, 4, 64) + b.planes(128, 64, 2, 32) * 16 - 32;
        repeated(b.half(208) * b.signed(192, 16), 16) * float(codes)
    }),
    ("q8_k", 256, 292, |b| b.word(0, 4).bitcast(DType::F32) * b.signed(4, 256)),
    ("iq4_nl", 32, 18, |b| b.half(0) * levels(&NON_LINEAR, b.nibbles(2))),
    ("iq4_xs", 256, 136, |b| {
        let scales = b.half(0) * float(b.planes(4, 4, 4, 1) + b.planes(2, 2, 2, 1) * 16 - 32);
        repeated(scales, 32) * levels(&NON_LINEAR, b.planes(8, 128, 4, 16))
    }),
    ("tq2_0", 256, 66, |b| b.half(64) * float(b.planes(0, 64, 2, 32) - 1)),
    ("mxfp4", 32, 17, |b| {
        let exponent = b.bytes(0, 1);
        let half_scale = exponent.lt(2).select(0x20_0000 << exponent, (exponent - 1) << 23).bitcast(DType::F32);
        half_scale * levels(&DOUBLED_FLOAT4, b.nibbles(1))
    }),
];

const NON_LINEAR: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const DOUBLED_FLOAT4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

fn dequantize_packed(node: Node) -> Result<Tensor> {
    let (builder, bytes, name) = (node.builder(), node.input(0)?, node.required::<&str>("format")?);
    let format = FORMATS.iter().find(|format| name.strip_prefix("gguf:") == Some(format.0));
    let &(_, elements, size, decode) =
        format.ok_or_else(|| unsupported!("its format {} is not supported", Quoted(name)))?;
    let shape = super::shape::sizes(builder.ints(&node.required::<Vec<i64>>("shape")?))?;
    ensure!(bytes.dtype() == DType::U8, "its input is {}, but must be uint8", bytes.dtype());
    ensure!(
        shape.last().is_some_and(|row| row.modulo(elements) == 0),
        "shape {shape:?} is not in blocks of {elements}"
    );
    let count = shape.iter().product::<Dim>().floor_div(elements);
    let blocks = bytes.expect_shape(&[&count * size], "its input").reshape(&[count, size.into()]);
    Ok(decode(Blocks(blocks)).reshape(&shape).cast(node.get("output_dtype", DType::F32)))
}

impl<'a> Blocks<'a> {
    /// As `I32`, like all the fields but the floats.
    fn bytes(self, start: i64, count: i64) -> Tensor<'a> {
        self.0.narrow(1, start, count).cast(DType::I32)
    }

    fn signed(self, start: i64, count: i64) -> Tensor<'a> {
        float(self.0.narrow(1, start, count).bitcast(DType::I8))
    }

    fn word(self, start: i64, count: i64) -> Tensor<'a> {
        (1..count).fold(self.bytes(start, 1), |word, at| word | (self.bytes(start + at, 1) << (8 * at)))
    }

    fn half(self, start: i64) -> Tensor<'a> {
        float(self.word(start, 2).cast(DType::U16).bitcast(DType::F16))
    }

    /// Fields of `bits` bits. Each group of bytes gives the lowest field of all its bytes, then the next, and so on.
    fn planes(self, start: i64, count: i64, bits: i64, group: i64) -> Tensor<'a> {
        let shifts = (self.0.builder().range(8 / bits) * bits).cast(DType::I32).unsqueeze(&[1]);
        let groups = self.bytes(start, count).split_axis(1, &[(count / group).into(), Dim::ONE, group.into()]);
        ((groups >> shifts) & ((1 << bits) - 1)).merge_axes(1..4)
    }

    /// 32 codes of four bits.
    fn nibbles(self, start: i64) -> Tensor<'a> {
        self.planes(start, 16, 4, 16)
    }

    /// Eight scales and eight offsets of six bits share twelve bytes. The last four of each are in two pieces.
    fn with_six_bit_scales(self, codes: Tensor<'a>) -> Tensor<'a> {
        let [scales, offsets] = [0, 1].map(|which| {
            let (own, shared) = (self.bytes(4 + 4 * which, 4), (self.bytes(12, 4) >> (4 * which)) & 15);
            let factors = self.0.builder().concat(&[own & 63, shared + (own >> 6) * 16], 1);
            repeated(self.half(2 * which) * float(factors), 32)
        });
        scales * float(codes) - offsets
    }
}

fn float(x: Tensor) -> Tensor {
    x.cast(DType::F32)
}

fn repeated(x: Tensor, times: i64) -> Tensor {
    super::quantize::repeat_blocks(x, 1, times, &(x.size(1) * times))
}

/// Shifts each level out of two words, which folds into a weight of any size as a gather would not.
fn levels<'a>(table: &[i8; 16], codes: Tensor<'a>) -> Tensor<'a> {
    let word = |half: usize| {
        let bytes = std::array::from_fn(|at| table[8 * half + at] as u8);
        Scalar::from_bits(DType::U64, u64::from_le_bytes(bytes))
    };
    float((codes.lt(8).select(word(0), word(1)) >> ((codes & 7) * 8).cast(DType::U64)).cast(DType::I8))
}
