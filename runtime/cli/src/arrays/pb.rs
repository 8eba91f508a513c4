//! An ONNX `TensorProto` in a file of its own, as in the `test_data_set` folders that come with models.

use std::io;

use onrush_runtime::{DType, Tensor};
use prost::Message;

use super::{element_count, invalid};

#[derive(Message)]
pub(super) struct TensorProto {
    #[prost(int64, repeated, tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(float, repeated, tag = "4")]
    pub float_data: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    pub int32_data: Vec<i32>,
    #[prost(int64, repeated, tag = "7")]
    pub int64_data: Vec<i64>,
    #[prost(bytes, optional, tag = "9")]
    pub raw_data: Option<Vec<u8>>,
    #[prost(double, repeated, tag = "10")]
    pub double_data: Vec<f64>,
    #[prost(uint64, repeated, tag = "11")]
    pub uint64_data: Vec<u64>,
    #[prost(int32, tag = "14")]
    pub data_location: i32,
}

pub fn read(bytes: &[u8]) -> io::Result<Tensor> {
    let unknown =
        || invalid("this is neither an .npy array nor a whole ONNX tensor (.pb); numpy.save writes an .npy file");
    let proto = TensorProto::decode(bytes).ok().filter(|proto| proto.data_type != 0).ok_or_else(unknown)?;
    if proto.data_location != 0 {
        return Err(invalid("the tensor's data lies in another file, which is not supported for inputs"));
    }
    let dtype = DType::from_onnx(proto.data_type)
        .ok_or_else(|| invalid(format!("the tensor has ONNX data type {}, which is not supported", proto.data_type)))?;
    let shape = proto.dims.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>();
    let shape = shape.map_err(|_| invalid(format!("the tensor has the negative shape {:?}", proto.dims)))?;

    let mut data = proto.into_bytes(dtype);
    if dtype.is_storage_only() && dtype.bits() < 8 {
        data = unpack(&data, dtype.bits(), element_count(&shape));
    }
    Tensor::from_bytes(dtype, &shape, &data).map_err(invalid)
}

impl TensorProto {
    /// The data as `raw_data` would hold it.
    fn into_bytes(self, dtype: DType) -> Vec<u8> {
        let low_bytes = |word: u64| word.to_le_bytes().into_iter().take(dtype.size());
        self.raw_data.unwrap_or_else(|| match dtype {
            DType::F32 => self.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
            DType::F64 => self.double_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
            DType::I64 => self.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
            DType::U32 | DType::U64 => self.uint64_data.into_iter().flat_map(low_bytes).collect(),
            _ => self.int32_data.into_iter().flat_map(|value| low_bytes(value as u64)).collect(),
        })
    }
}

/// ONNX packs narrow elements into bytes, the first in the low bits, and pads the last byte.
fn unpack(packed: &[u8], bits: usize, count: u64) -> Vec<u8> {
    let elements =
        packed.iter().flat_map(|byte| (0..8).step_by(bits).map(move |shift| byte >> shift & ((1 << bits) - 1)));
    let mut elements: Vec<_> = elements.collect();
    if count.div_ceil(8 / bits as u64) == packed.len() as u64 {
        elements.truncate(count as usize);
    }
    elements
}
