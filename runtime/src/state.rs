//! The tensors that a session carries from step to step.

use onrush_artifact::{DType, Port, StartSize, State};

use crate::inputs::Inputs;
use crate::memory::Block;
use crate::model::Engine;
use crate::spill::Spilled;
use crate::tensor::byte_size;
use crate::{Error, Model, Tensor, TensorView, cuda};

/// The value of one state. One that grows in place has its growing axis outermost in memory, so that appending moves
/// nothing and truncating only changes the shape.
#[derive(Debug)]
pub(crate) struct Held {
    dtype: DType,
    /// In the order of the model's axes.
    pub shape: Vec<usize>,
    pub contents: Contents,
}

/// Where a state's bytes are. There may be more of them than the shape needs.
#[derive(Debug)]
pub(crate) enum Contents {
    Host(Block),
    /// A step on a GPU begins by moving its states there.
    Cuda(cuda::Memory),
    Spilled(Spilled),
}

impl Held {
    /// The bytes of a state that is in the host's memory.
    pub fn block(&self) -> &Block {
        let Contents::Host(block) = &self.contents else { unreachable!("the state is elsewhere") };
        block
    }

    pub fn block_mut(&mut self) -> &mut Block {
        let Contents::Host(block) = &mut self.contents else { unreachable!("the state is elsewhere") };
        block
    }

    /// What a state is for a step that gives its input, or that is the first.
    pub fn start(model: &Model, state: &State, port: &Port, inputs: &Inputs) -> Result<Self, Error> {
        if let Some(tensor) = inputs.given(state.input as usize) {
            return Self::copy_of(model, state, tensor);
        }
        if let Some(default) = &port.default {
            let shape: Vec<usize> = default.shape.iter().map(|&size| size as usize).collect();
            let (artifact, mut tensor) = (model.artifact(), Tensor::zeros(port.dtype, &shape)?);
            let read =
                artifact.read_weight(default.weight, 0, tensor.bytes_mut()).and_then(|()| artifact.check_unchanged());
            read.map_err(|cause| Error::Artifact { path: None, cause })?;
            return Self::copy_of(model, state, tensor.view());
        }
        let size = |size: &StartSize| match *size {
            StartSize::Fixed(size) => size as usize,
            StartSize::Like { input, axis } => {
                inputs.given(input as usize).map_or(1, |tensor| tensor.shape()[axis as usize])
            }
        };
        let zeros = Tensor::zeros(port.dtype, &state.start.iter().map(size).collect::<Vec<_>>())?;
        Self::copy_of(model, state, zeros.view())
    }

    fn copy_of(model: &Model, state: &State, tensor: TensorView) -> Result<Self, Error> {
        let (outer, length) = split(state, tensor.shape());
        let mut copy = Tensor::zeros(tensor.dtype(), tensor.shape())?;
        transpose(tensor.bytes(), [outer, length], copy.bytes_mut());
        if let Some((axis, strip)) = state.appends.zip(state.spills) {
            let mut row = copy.shape().to_vec();
            row[axis as usize] = 1;
            let spilled =
                Spilled::new(model.spill_folder(), byte_size(copy.dtype(), &row)?, strip, length, copy.bytes())?;
            return Ok(Self {
                dtype: copy.dtype(),
                shape: copy.shape().to_vec(),
                contents: Contents::Spilled(spilled),
            });
        }
        Ok(Self::from(copy))
    }

    /// A row-major copy.
    pub fn to_tensor(&self, model: &Model, state: &State) -> Result<Tensor, Error> {
        let (outer, length) = split(state, &self.shape);
        let mut copy = Tensor::zeros(self.dtype, &self.shape)?;
        if let (Contents::Cuda(memory), Engine::Cuda(program)) = (&self.contents, model.engine()) {
            let mut stored = vec![0; self.size_within(memory.len())?];
            program.download(memory, &mut stored)?;
            transpose(&stored, [length, outer], copy.bytes_mut());
        } else if let Contents::Spilled(spilled) = &self.contents {
            let mut stored = Tensor::zeros(self.dtype, &self.shape)?;
            spilled.read(&spilled.first_rows(length), stored.bytes_mut(), None)?;
            transpose(stored.bytes(), [length, outer], copy.bytes_mut());
        } else {
            transpose(self.bytes()?, [length, outer], copy.bytes_mut());
        }
        Ok(copy)
    }

    pub fn try_clone(&self, model: &Model, state: &State) -> Result<Self, Error> {
        if let Contents::Spilled(spilled) = &self.contents {
            let contents = Contents::Spilled(spilled.try_clone(split(state, &self.shape).1)?);
            return Ok(Self { dtype: self.dtype, shape: self.shape.clone(), contents });
        }
        if let (Contents::Cuda(memory), Engine::Cuda(program)) = (&self.contents, model.engine()) {
            let contents = Contents::Cuda(program.duplicate(memory, self.size_within(memory.len())?)?);
            return Ok(Self { dtype: self.dtype, shape: self.shape.clone(), contents });
        }
        Tensor::from_bytes(self.dtype, &self.shape, self.bytes()?).map(Self::from)
    }

    /// The bytes that the shape covers, of the `room` that the contents have.
    fn size_within(&self, room: usize) -> Result<usize, Error> {
        let size = byte_size(self.dtype, &self.shape)?;
        if size > room {
            return Err(Error::Internal(format!("a state of {size} bytes was given {room}")));
        }
        Ok(size)
    }

    /// Those of a state that is in the host's memory.
    pub fn bytes(&self) -> Result<&[u8], Error> {
        let size = self.size_within(self.block().len())?;
        // SAFETY: the block is this long, and the shape only ever covers bytes that a copy or a plan has written.
        Ok(unsafe { std::slice::from_raw_parts(self.block().as_ptr(), size) })
    }
}

impl From<Tensor> for Held {
    fn from(tensor: Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), contents: Contents::Host(tensor.into_block()) }
    }
}

/// The product of the sizes before the growing axis, and the size of that axis.
fn split(state: &State, shape: &[usize]) -> (usize, usize) {
    let product = |sizes: &[usize]| sizes.iter().fold(1_usize, |product, &size| product.saturating_mul(size));
    state.appends.map_or((1, 1), |axis| (product(&shape[..axis as usize]), shape[axis as usize]))
}

/// Transposes a matrix whose elements are equal runs of bytes.
fn transpose(from: &[u8], [rows, columns]: [usize; 2], to: &mut [u8]) {
    if from.is_empty() {
        return;
    }
    let run = from.len() / (rows * columns);
    for (index, element) in from.chunks_exact(run).enumerate() {
        to[(index % columns * rows + index / columns) * run..][..run].copy_from_slice(element);
    }
}
