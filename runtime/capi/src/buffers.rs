//! The caller's buffers for one run or step, and where its results lie afterwards.

use std::ops::Range;

use onrush_runtime::{DType, Model, Port, Tensor, TensorView};

use crate::pointers::Out;
use crate::status::{Result, Status};

/// What has been set for the next call. Each port is there at most once, by its position in the model.
#[derive(Default)]
pub struct Buffers {
    inputs: Vec<Input>,
    outputs: Vec<(usize, *mut [u8])>,
}

struct Input {
    port: usize,
    dtype: DType,
    shape: Vec<usize>,
    bytes: *const [u8],
}

impl Input {
    fn view<'a>(&'a self, model: &'a Model) -> Result<(&'a str, TensorView<'a>)> {
        let name = &model.inputs()[self.port].name;
        // SAFETY: whoever set the input vouches for its bytes until the call has ended.
        let view = TensorView::from_bytes(self.dtype, &self.shape, unsafe { &*self.bytes });
        Ok((name, view.map_err(|cause| Status::Argument.because(format!("input '{name}': {cause}")))?))
    }
}

impl Buffers {
    /// # Safety
    /// The bytes must stay readable and unchanged for as long as they are set.
    pub unsafe fn set_input(
        &mut self,
        model: &Model,
        port: usize,
        dtype: DType,
        shape: &[usize],
        bytes: *const [u8],
    ) -> Result {
        check_dtype("input", &model.inputs()[port], dtype)?;
        let input = Input { port, dtype, shape: shape.to_vec(), bytes };
        input.view(model)?;
        self.inputs.retain(|other| other.port != port);
        self.inputs.push(input);
        Ok(())
    }

    /// # Safety
    /// The bytes must stay writable, and otherwise unused, for as long as they are set.
    pub unsafe fn set_output(&mut self, model: &Model, port: usize, dtype: DType, bytes: *mut [u8]) -> Result {
        let (output, size) = (&model.outputs()[port], dtype.size());
        check_dtype("output", output, dtype)?;
        if !bytes.is_empty() && !bytes.addr().is_multiple_of(size) {
            let name = &output.name;
            return Err(
                Status::Argument.because(format!("output '{name}': {dtype} data must be aligned to {size} bytes"))
            );
        }
        self.outputs.retain(|(other, _)| *other != port);
        self.outputs.push((port, bytes));
        Ok(())
    }

    pub fn inputs<'a>(&'a self, model: &'a Model) -> Result<Vec<(&'a str, TensorView<'a>)>> {
        self.inputs.iter().map(|input| input.view(model)).collect()
    }

    /// Fails unless each has its bytes to itself.
    pub fn outputs(&self, model: &Model) -> Result<&[(usize, *mut [u8])]> {
        for (position, &(port, bytes)) in self.outputs.iter().enumerate() {
            let inputs = self.inputs.iter().map(|it| ("input", &model.inputs()[it.port], it.bytes));
            let outputs =
                self.outputs[..position].iter().map(|it| ("output", &model.outputs()[it.0], it.1.cast_const()));
            if let Some((kind, other, _)) = inputs.chain(outputs).find(|(_, _, other)| overlap(bytes, *other)) {
                let (name, other) = (&model.outputs()[port].name, &other.name);
                return Err(
                    Status::Argument.because(format!("the buffer of output '{name}' overlaps {kind} '{other}'"))
                );
            }
        }
        Ok(&self.outputs)
    }

    pub fn output(&self, port: usize) -> Option<*mut [u8]> {
        self.outputs.iter().find(|(other, _)| *other == port).map(|&(_, bytes)| bytes)
    }

    /// Whether the call will read an earlier result.
    pub fn uses(&self, found: &Found) -> bool {
        self.inputs.iter().any(|input| overlap(input.bytes, found.bytes))
    }

    /// Moves an output to its buffer, unless it is there already, has none or does not fit.
    pub fn deliver(&self, port: usize, tensor: Tensor) -> Found {
        let (from, size) = (tensor.bytes().as_ptr(), tensor.bytes().len());
        let Some(to) = self.output(port).filter(|to| size > 0 && size <= to.len()) else { return tensor.into() };
        if !std::ptr::addr_eq(from, to) {
            // SAFETY: whoever set the buffer vouches for it, and it has room. The tensor has memory of its own.
            unsafe { to.cast::<u8>().copy_from_nonoverlapping(from, size) };
        }
        Found { shape: tensor.shape().to_vec(), bytes: std::ptr::slice_from_raw_parts(to.cast(), size), _memory: None }
    }
}

fn check_dtype(kind: &str, Port { name, dtype, .. }: &Port, given: DType) -> Result {
    if given != *dtype {
        return Err(Status::Argument.because(format!("{kind} '{name}' is given as {given}, but the model has {dtype}")));
    }
    Ok(())
}

fn overlap(a: *const [u8], b: *const [u8]) -> bool {
    let range = |bytes: *const [u8]| -> Range<usize> { bytes.addr()..bytes.addr() + bytes.len() };
    let (a, b) = (range(a), range(b));
    a.start.max(b.start) < a.end.min(b.end)
}

/// An output or a state, in the caller's memory or in its own.
pub struct Found {
    shape: Vec<usize>,
    bytes: *const [u8],
    _memory: Option<Tensor>,
}

impl From<Tensor> for Found {
    fn from(tensor: Tensor) -> Self {
        Self { shape: tensor.shape().to_vec(), bytes: tensor.bytes(), _memory: Some(tensor) }
    }
}

impl Found {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn tell(&self, shape: Out<*const usize>, rank: Out<usize>, data: Out<*const u8>, size: Out<usize>) {
        shape.set(self.shape.as_ptr());
        rank.set(self.shape.len());
        data.set(self.bytes.cast());
        size.set(self.size());
    }
}
