//! numpy's format for one array, versions 1 to 3.

use std::io::{self, Read};

use onrush_runtime::{DType, Tensor, TensorView};

use super::header::Header;
use super::{element_count, invalid};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// The types that numpy has itself. It saves those of `ml_dtypes` as raw bytes.
const CODES: &[(&str, DType)] = &[
    ("b1", DType::Bool),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
];

/// Reads the array in the `size` bytes of `source`. `expected` is the type to give to one that was saved as raw bytes.
pub fn read(source: impl Read, size: u64, expected: Option<DType>) -> io::Result<Tensor> {
    let mut source = source.take(size);
    let text = read_header(&mut source)?;
    let text = String::from_utf8_lossy(&text);
    let Header { descr, fortran_order, mut shape } = Header::parse(&text).map_err(invalid)?;
    let dtype = dtype_of(descr, expected).map_err(invalid)?;

    let (needed, left) = (element_count(&shape).saturating_mul(dtype.size() as u64), source.limit());
    if needed > left {
        return Err(invalid(format!("it is truncated: {dtype}{shape:?} takes {needed} bytes, and {left} are there")));
    }
    if fortran_order {
        shape.reverse();
    }
    let mut tensor = Tensor::zeros(dtype, &shape).map_err(invalid)?;
    source.read_exact(tensor.bytes_mut())?;
    if descr.starts_with('>') {
        tensor.bytes_mut().chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    if dtype.is_storage_only() && dtype.bits() < 8 {
        // `ml_dtypes` ignores the upper bits.
        tensor.bytes_mut().iter_mut().for_each(|byte| *byte &= (1 << dtype.bits()) - 1);
    }
    if fortran_order { reverse_axes(&tensor) } else { Ok(tensor) }
}

fn read_header(source: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut take = |count: usize| {
        let mut bytes = Vec::new();
        source.take(count as u64).read_to_end(&mut bytes)?;
        if bytes.len() == count { Ok(bytes) } else { Err(invalid("it is truncated: it ends inside its .npy header")) }
    };
    if take(MAGIC.len())? != MAGIC {
        return Err(invalid("it is not an .npy array"));
    }
    let version = take(2)?;
    let length = match version[0] {
        1 => take(2)?,
        2 | 3 => take(4)?,
        major => return Err(invalid(format!("it has .npy format version {major}, and only 1 to 3 are supported"))),
    };
    take(length.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte)))
}

fn dtype_of(descr: &str, expected: Option<DType>) -> Result<DType, String> {
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    if let Some(&(_, dtype)) = CODES.iter().find(|(known, _)| *known == code) {
        return Ok(dtype);
    }
    let what = match code.chars().next() {
        // This is how numpy describes `ml_dtypes.float8_e5m2`.
        _ if code == "f1" => return Ok(DType::F8E5M2),
        Some('V') => match expected.filter(|&dtype| code_of(dtype) == code) {
            Some(dtype) => return Ok(dtype),
            None => "raw bytes",
        },
        Some('O') => "Python objects",
        Some('S' | 'U') => "strings",
        Some('c') => "complex numbers",
        Some('M' | 'm') => "times",
        _ => "an unsupported type",
    };
    let advice = expected.map(|dtype| format!(", but the model expects {dtype}")).unwrap_or_default();
    Err(format!("the array holds {what} (dtype '{descr}'){advice}"))
}

fn code_of(dtype: DType) -> &'static str {
    let raw = if dtype.size() == 2 { "V2" } else { "V1" };
    CODES.iter().find(|(_, known)| *known == dtype).map_or(raw, |(code, _)| code)
}

fn reverse_axes(tensor: &Tensor) -> io::Result<Tensor> {
    let (shape, size) = (tensor.shape().iter().rev().copied().collect::<Vec<_>>(), tensor.dtype().size());
    let mut result = Tensor::zeros(tensor.dtype(), &shape).map_err(invalid)?;
    // The result is filled in order, while an odometer walks the source, in which the result's first axis is dense.
    let strides =
        shape.iter().scan(size, |stride, &length| Some(std::mem::replace(stride, stride.saturating_mul(length))));
    let mut axes: Vec<_> = shape.iter().zip(strides).map(|(&length, stride)| (0, length, stride)).collect();
    let mut offset = 0;
    for element in result.bytes_mut().chunks_exact_mut(size) {
        element.copy_from_slice(&tensor.bytes()[offset..offset + size]);
        for (index, length, stride) in axes.iter_mut().rev() {
            (*index, offset) = (*index + 1, offset + *stride);
            if index < length {
                break;
            }
            (*index, offset) = (0, offset - *length * *stride);
        }
    }
    Ok(result)
}

/// What precedes the tensor's bytes in a file of format version 1.
pub fn header(tensor: TensorView) -> io::Result<Vec<u8>> {
    let sizes: Vec<_> = tensor.shape().iter().map(usize::to_string).collect();
    let shape = sizes.join(", ") + if sizes.len() == 1 { "," } else { "" };
    let (order, code) = (if tensor.dtype().size() == 1 { '|' } else { '<' }, code_of(tensor.dtype()));
    let text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // Spaces and a newline bring the data to a multiple of 64 bytes.
    let before = MAGIC.len() + 4;
    let length = (before + text.len() + 1).next_multiple_of(64) - before;
    let encoded = u16::try_from(length).map_err(|_| invalid("the array has too many axes"))?.to_le_bytes();
    Ok([MAGIC, &[1, 0], &encoded, format!("{text:0$}\n", length - 1).as_bytes()].concat())
}
