//! Stored tensors as lazy weights.

use std::io::{self, Write};

use bytes::Bytes;
use itertools::Itertools;
use onrush_ir::{Binary, DType, Scalar, ScalarOp, Tensor, Weight};
use prost::encoding::decode_varint;

use super::proto::{SparseTensorProto, TensorProto};
use super::{ModelFile, spill};
use crate::error::{Quoted, Result};
use crate::limits::{MAX_DENSIFIED_BYTES, MAX_ELEMENTS, MAX_RANK};

/// Decoded tensors up to this size go to the heap, and larger ones to a temporary file.
const HEAP_BYTES: usize = 1 << 16;

/// The name of an ONNX element type that we lack.
fn missing_type(code: i64) -> Option<&'static str> {
    let missing = [(8, "string"), (14, "complex64"), (15, "complex128"), (27, "float6_e2m3fn"), (28, "float6_e3m2fn")];
    missing.iter().find(|entry| entry.0 == code).map(|entry| entry.1)
}

/// The element type with one of ONNX's codes.
pub fn dtype(code: i64) -> Result<DType> {
    code.try_into().ok().and_then(DType::from_onnx).ok_or_else(|| match missing_type(code) {
        Some(name) => unsupported!("{name} tensors are not supported"),
        None => invalid!("{code} is not the code of an element type"),
    })
}

pub fn type_name(code: i64) -> String {
    dtype(code).map_or(missing_type(code).unwrap_or("?"), DType::name).to_owned()
}

/// The bytes that a tensor's type and shape call for.
pub fn declared_bytes(tensor: &TensorProto) -> u64 {
    let bits = dtype(tensor.data_type.into()).map_or(0, stored_bits) as u64;
    tensor.dims.iter().fold(bits, |bits, &size| bits.saturating_mul(size.max(0) as u64)).div_ceil(8)
}

fn stored_bits(dtype: DType) -> usize {
    if dtype == DType::Bool { 8 } else { dtype.bits() }
}

/// A shape and its number of elements.
fn checked_shape(dims: &[i64]) -> Result<(Vec<usize>, usize)> {
    if dims.len() > MAX_RANK {
        return Err(unsupported!("it has rank {}, and the limit is {MAX_RANK}", dims.len()));
    }
    ensure!(dims.iter().all(|&size| size >= 0), "its shape {dims:?} has a negative size");
    if dims.iter().fold(1, |count: i64, &size| count.saturating_mul(size.max(1))) > MAX_ELEMENTS {
        return Err(unsupported!("its shape {dims:?} exceeds the limit of {MAX_ELEMENTS} elements"));
    }
    Ok((dims.iter().map(|&size| size as usize).collect(), dims.iter().product::<i64>() as usize))
}

impl ModelFile {
    /// `name` is for a tensor that has none of its own.
    pub fn weight(&self, tensor: &TensorProto, name: &str) -> Result<Weight> {
        self.cached(tensor, name, |name| self.decode_tensor(tensor, name))
    }

    /// A sparse tensor with its zeros filled in.
    pub fn dense_weight(&self, tensor: &SparseTensorProto, name: &str) -> Result<Weight> {
        self.cached(&tensor.values, name, |name| self.densify(tensor, name))
    }

    fn cached(&self, key: &TensorProto, name: &str, decode: impl FnOnce(&str) -> Result<Weight>) -> Result<Weight> {
        if let Some(weight) = self.weights.borrow().get(&std::ptr::from_ref(key)) {
            return Ok(weight.clone());
        }
        let name = if key.name.is_empty() { name } else { &key.name };
        let weight = decode(name).map_err(|error| error.within(format_args!("tensor {}", Quoted(name))))?;
        self.weights.borrow_mut().insert(key, weight.clone());
        Ok(weight)
    }

    fn decode_tensor(&self, tensor: &TensorProto, name: &str) -> Result<Weight> {
        let dtype = dtype(tensor.data_type.into())?;
        let (shape, count) = checked_shape(&tensor.dims)?;
        let needed = (count * stored_bits(dtype)).div_ceil(8);
        let bytes = if tensor.is_external {
            self.folder()?.read(tensor, needed)?
        } else if tensor.numbers_tag == 0 || !tensor.raw_data.is_empty() {
            tensor.raw_data.clone()
        } else {
            listed_elements(tensor, dtype)?
        };
        let held = bytes.len();
        ensure!(held == needed, "its shape {shape:?} needs {needed} bytes of {dtype}, but it holds {held} bytes");
        Ok(match dtype.bits() {
            8.. => Weight::new(name, Tensor::new(dtype, &shape, bytes)),
            // Any byte but 0 is true in a file, while kernels rely on 1.
            1 => Weight::new(name, Tensor::new(DType::U8, &shape, bytes)).cast(dtype),
            _ => unpack(Weight::new(name, Tensor::new(DType::U8, &[held], bytes)), dtype, count).reshape(&shape),
        })
    }

    fn densify(&self, sparse: &SparseTensorProto, name: &str) -> Result<Weight> {
        let (shape, count) = checked_shape(&sparse.dims)?;
        let values = self.decode_tensor(&sparse.values, name)?.to_tensor();
        let indices = self.decode_tensor(&sparse.indices, name)?.to_tensor();
        let size = values.dtype().size();
        if count * size > MAX_DENSIFIED_BYTES {
            return Err(unsupported!("as a dense tensor it exceeds the limit of {MAX_DENSIFIED_BYTES} bytes"));
        }
        // An index is either an offset or a position along each axis.
        let extents = if indices.shape().len() == 1 { vec![count] } else { shape.clone() };
        ensure!(
            indices.dtype() == DType::I64 && indices.len() == values.len() * extents.len(),
            "its sparse indices do not match its values"
        );
        let offset = |entry: usize| {
            extents.iter().enumerate().try_fold(0, |offset, (axis, &extent)| {
                let position = usize::try_from(indices.get(entry * extents.len() + axis).to_i128()).ok()?;
                (position < extent).then(|| offset * extent + position)
            })
        };
        let offsets = || (0..values.len()).map(offset);
        ensure!(offsets().all(|offset| offset.is_some()), "one of its sparse indices is out of range");
        ensure!(offsets().tuple_windows().all(|(a, b)| a < b), "its sparse indices are not in rising order");
        let bytes = collect(count * size, |out| {
            let zeros = |out: &mut dyn Write, elements: usize| {
                io::copy(&mut io::Read::take(io::repeat(0), (elements * size) as u64), out).map(drop)
            };
            let mut written = 0;
            for (offset, value) in offsets().flatten().zip(values.bytes().chunks(size)) {
                zeros(out, offset - written)?;
                out.write_all(value)?;
                written = offset + 1;
            }
            zeros(out, count - written)
        })?;
        Ok(Weight::new(name, Tensor::new(values.dtype(), &shape, bytes)))
    }
}

/// The elements in `float_data` or one of its siblings, as `raw_data` would hold them.
fn listed_elements(tensor: &TensorProto, dtype: DType) -> Result<Bytes> {
    let expected = match dtype {
        DType::F32 => TensorProto::FLOAT_DATA,
        DType::F64 => TensorProto::DOUBLE_DATA,
        DType::I64 => TensorProto::INT64_DATA,
        DType::U32 | DType::U64 => TensorProto::UINT64_DATA,
        _ => TensorProto::INT32_DATA,
    };
    ensure!(tensor.numbers_tag == expected, "its elements are in the field for another type than {dtype}");
    let numbers = tensor.numbers();
    if matches!(dtype, DType::F32 | DType::F64) {
        return Ok(numbers);
    }
    collect(numbers.len() * dtype.size(), |out| {
        let mut rest = &numbers[..];
        // A malformed number ends the list, and the caller finds it too short.
        while let Ok(number) = decode_varint(&mut rest) {
            out.write_all(&number.to_le_bytes()[..dtype.size()])?;
        }
        Ok(())
    })
}

/// The bytes that `write` produces, which are at most `bound`.
fn collect(bound: usize, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Bytes> {
    if bound > HEAP_BYTES {
        return spill(|out| write(out));
    }
    let mut bytes = vec![];
    write(&mut bytes).expect("writing to a vector cannot fail");
    Ok(bytes.into())
}

/// The first `count` elements that share these bytes, each in a byte of its own. The first is in the lowest bits.
fn unpack(bytes: Weight, dtype: DType, count: usize) -> Weight {
    let (bits, per_byte) = (dtype.bits(), 8 / dtype.bits());
    let shape = [bytes.len(), per_byte];
    let shifts = (0..per_byte).map(|place| Scalar::int(DType::U8, (place * bits) as i64));
    let shifts = Weight::new("", Tensor::collect(DType::U8, &[per_byte], shifts)).view(&shape, 0, &[0, 1]);
    let mask = Weight::from(Scalar::int(DType::U8, (1 << bits) - 1)).view(&shape, 0, &[0, 0]);
    let shifted = Weight::map(Binary::ShiftRight.into(), &[bytes.view(&shape, 0, &[1, 0]), shifts]);
    let elements = Weight::map(Binary::And.into(), &[shifted, mask]);
    Weight::map(ScalarOp::Bitcast(dtype), &[elements]).view(&[count], 0, &[1])
}
