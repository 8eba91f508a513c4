//! Computing the elements of a weight.
//!
//! A request is a strided [`Access`]. Views and concatenations only translate it, so each element is copied once,
//! straight from the model to its place. Arithmetic works on dense buffers no larger than the request.

use std::io::{self, Write};

use super::access::{Access, coordinates};
use super::{Source, Weight};
use crate::tensor::row_major_strides;
use crate::{DType, Scalar, Tensor};

/// The elements of one request. A few buffers of this size stay in cache.
const CHUNK: usize = 1 << 17;

impl Weight {
    /// The element at a row-major offset.
    pub fn get(&self, offset: usize) -> Scalar {
        self.elements(offset, 1).get(0)
    }

    /// The only element, if there is exactly one.
    pub fn scalar(&self) -> Option<Scalar> {
        (self.len() == 1).then(|| self.get(0))
    }

    /// All the elements at once.
    pub fn to_tensor(&self) -> Tensor {
        if let Source::Data(data) = &self.0.source {
            return Tensor::new(self.dtype(), self.shape(), data.bytes().clone());
        }
        let mut bytes = Vec::with_capacity(self.len() * self.dtype().size());
        self.chunks().for_each(|chunk| bytes.extend_from_slice(chunk.bytes()));
        Tensor::new(self.dtype(), self.shape(), bytes)
    }

    /// The elements in row-major order, as short tensors of rank 1. Weights of one length are cut alike.
    pub fn chunks(&self) -> impl Iterator<Item = Tensor> + '_ {
        (0..self.len()).step_by(CHUNK).map(|start| self.elements(start, CHUNK.min(self.len() - start)))
    }

    /// Writes the elements in row-major order, using a few megabytes of memory however many there are.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.chunks().try_for_each(|chunk| out.write_all(chunk.bytes()))
    }

    fn elements(&self, start: usize, len: usize) -> Tensor {
        self.gather(&Access::run(start, len))
    }

    /// What an access reads, in its order. Its destination must be dense.
    fn gather(&self, access: &Access) -> Tensor {
        let (dtype, len) = (self.dtype(), access.len());
        match &self.0.source {
            Source::Data(data) if access.axes.iter().all(|axis| axis.from == axis.to) => {
                let size = dtype.size();
                Tensor::new(dtype, &[len], data.bytes().slice(access.from * size..(access.from + len) * size))
            }
            Source::Map { op, operands } => {
                Tensor::map(*op, &operands.iter().map(|operand| operand.gather(access)).collect::<Vec<_>>())
            }
            _ => {
                let mut bytes = vec![0; len * dtype.size()];
                self.read(access, &mut bytes);
                Tensor::new(dtype, &[len], bytes)
            }
        }
    }

    fn read(&self, access: &Access, out: &mut [u8]) {
        let size = self.dtype().size();
        match &self.0.source {
            Source::Data(data) => access.copy(size, data.bytes(), out),
            Source::View { of, shape, start, strides } => {
                for piece in access.pieces(shape, |_| None) {
                    of.read(&piece.project(shape, *start as isize, strides), out);
                }
            }
            Source::Concat { parts, ends, shape } => {
                for (index, begin, piece) in by_part(access, shape, ends) {
                    let strides = row_major_strides(&[shape[0], ends[index] - begin, shape[2]]);
                    parts[index].read(&piece.project(shape, -(begin as isize) * strides[1], &strides), out);
                }
            }
            Source::Pick { of, runs, ends } => {
                let (shape, strides) = ([of.shape()[0], ends[ends.len() - 1], of.shape()[2]], of.strides());
                for (index, begin, piece) in by_part(access, &shape, ends) {
                    let shift = runs[index].start as isize - begin as isize;
                    of.read(&piece.project(&shape, shift * strides[1], &strides), out);
                }
            }
            Source::Map { .. } => access.scattered().copy(size, self.gather(&access.gathered()).bytes(), out),
            Source::Computed { operands, make, .. } => {
                let bytes = make(operands);
                assert_eq!(bytes.len(), self.len() * size, "bytes computed for {self:?}");
                access.copy(size, &bytes, out);
            }
            Source::Combine { of, matrix } => {
                let &[results, terms] = matrix.shape() else { unreachable!("a matrix has two axes") };
                let shape = [self.len() / results, results];
                for piece in access.pieces(&shape, |first| Some((1, first[1] + 1))) {
                    let mut sums = vec![0.0; piece.len()];
                    for term in 0..terms {
                        let factor = matrix.get(piece.from % results * terms + term).to_f64();
                        if factor != 0.0 {
                            let column = piece.project(&shape, term as isize, &[terms as isize, 0]);
                            add_scaled(&mut sums, factor, &of.gather(&column.gathered()));
                        }
                    }
                    let sums = Tensor::new(DType::F64, &[sums.len()], bytemuck::cast_slice(&sums).to_vec());
                    piece.scattered().copy(size, sums.cast(self.dtype()).bytes(), out);
                }
            }
        }
    }
}

/// Cuts an access at some ends on the middle axis. Each piece comes with the number and the start of its part.
fn by_part<'a>(
    access: &Access,
    shape: &'a [usize; 3],
    ends: &'a [usize],
) -> impl Iterator<Item = (usize, usize, Access)> {
    let part_at = |position: &[usize]| ends.partition_point(|&end| end <= position[1]);
    access.pieces(shape, move |first| Some((1, ends[part_at(first)]))).map(move |piece| {
        let index = part_at(&coordinates(piece.from, shape));
        (index, if index == 0 { 0 } else { ends[index - 1] }, piece)
    })
}

fn add_scaled(sums: &mut [f64], factor: f64, terms: &Tensor) {
    for (sum, term) in sums.iter_mut().zip(terms.cast(DType::F64).bytes().as_chunks().0) {
        *sum += factor * f64::from_le_bytes(*term);
    }
}
