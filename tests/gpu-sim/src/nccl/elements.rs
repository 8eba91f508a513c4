//! NCCL's types of element, and their sums.

use crate::error::{Code, Result};
use crate::numbers::{BF16, F16, F32, F64, Format, Rounding};

#[derive(Clone, Copy)]
pub struct Element {
    pub name: &'static str,
    pub size: usize,
    float: Option<Format>,
}

impl Element {
    /// For an `ncclDataType_t`.
    pub fn numbered(number: u32) -> Result<Element> {
        let (name, size, float) = match number {
            0 => ("int8", 1, None),
            1 => ("uint8", 1, None),
            2 => ("int32", 4, None),
            3 => ("uint32", 4, None),
            4 => ("int64", 8, None),
            5 => ("uint64", 8, None),
            6 => ("float16", 2, Some(F16)),
            7 => ("float32", 4, Some(F32)),
            8 => ("float64", 8, Some(F64)),
            9 => ("bfloat16", 2, Some(BF16)),
            _ => return Err(Code::InvalidValue.fault(format!("type {number} is not simulated"))),
        };
        Ok(Element { name, size, float })
    }

    pub(super) fn add(self, sums: &mut [u8], terms: &[u8]) {
        let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        for (sum, term) in sums.chunks_mut(self.size).zip(terms.chunks(self.size)) {
            let total = match self.float {
                Some(format) => format.round(format.value(bits(sum)) + format.value(bits(term)), Rounding::NearestEven),
                None => bits(sum).wrapping_add(bits(term)),
            };
            sum.copy_from_slice(&total.to_le_bytes()[..self.size]);
        }
    }
}
