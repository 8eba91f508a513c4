//! The CUDA back end: a schedule for each family of kernel, then MLIR's gpu and nvvm dialects, LLVM, and PTX.

mod attention;
mod call;
mod loops;
mod product;
mod sort;

use call::{Call, Shared};
use melior::ir::Module;
use onrush_ir::artifact::{Block, CUDA_ARCHITECTURE, KernelInfo, TargetCode};
use onrush_ir::kernel::{Family, Kernel, Launch};
use onrush_ir::{DType, Dim, Gpu, Target};

use crate::Error;
use crate::element::{Frame, Parameters};
use crate::mlir::{Bounds, Session, Signature, Space, Type, WARP};

/// The most bytes that a thread loads or stores at once.
const ACCESS_BYTES: usize = 16;

/// How a kernel's work is cut into blocks of threads, and what one thread does.
trait Schedule {
    /// Blocks are numbered row-major in a grid of these extents.
    fn grid(&self) -> Vec<Dim>;

    /// In a block: a whole number of warps.
    fn threads(&self) -> usize;

    fn shared_bytes(&self) -> usize {
        0
    }

    /// Bytes of global memory for each block: a multiple of [`ACCESS_BYTES`].
    fn scratch(&self) -> Dim {
        Dim::ZERO
    }

    /// How many blocks must fit a multiprocessor at once, which limits the registers of a thread.
    fn resident(&self) -> usize {
        1
    }

    fn emit(&self, call: &Call);
}

fn schedule<'k>(kernel: &'k Kernel, gpu: &Gpu) -> Box<dyn Schedule + 'k> {
    match &kernel.family {
        Family::Loops(loops) => loops::schedule(kernel, loops),
        Family::Product(product) => product::schedule(kernel, product, gpu),
        Family::Attention(attention) => Box::new(attention::AttentionSchedule::new(kernel, attention, gpu)),
        Family::Sort(sort) => Box::new(sort::SortSchedule::new(sort, gpu)),
        Family::Winograd(_) => unreachable!("lowering keeps Winograd's filtering for CPUs"),
    }
}

pub fn launch(kernel: &Kernel, gpu: &Gpu) -> Launch {
    let schedule = schedule(kernel, gpu);
    Launch { tiles: schedule.grid().iter().product(), scratch: schedule.scratch() }
}

pub fn module<'s>(session: &'s Session, name: &str, kernel: &Kernel, gpu: &Gpu) -> Result<Module<'s>, Error> {
    let schedule = schedule(kernel, gpu);
    if schedule.shared_bytes() > gpu.shared_bytes {
        return Err(Error(format!("{name} needs {} bytes of shared memory", schedule.shared_bytes())));
    }
    let (pointer, count) = (Type::pointer_in(Space::Global, DType::U8), kernel.reads.len() + 1);
    let arguments = &[vec![pointer; count], vec![Type::INDEX; kernel.arguments], vec![pointer]].concat();
    let bounds = Some(Bounds { threads: schedule.threads(), resident: schedule.resident() });
    session.module(&Signature { name, arguments, bounds }, |b, values| {
        let (buffers, arguments) = values[..values.len() - 1].split_at(count);
        let frame =
            Frame::new(kernel, 1, Parameters::Listed { buffers: buffers.to_vec(), arguments: arguments.to_vec() });
        let scope = frame.scope();
        // No extent can be beyond 32 bits, since the number of blocks is not.
        let extents: Vec<_> = schedule.grid().iter().map(|extent| scope.index(extent)).collect();
        let scratch = values[values.len() - 1].at(b.block_number().cast(DType::I64) * scope.index(&schedule.scratch()));
        schedule.emit(&Call {
            scope,
            block: b.block_number().delinearize(&extents),
            thread: b.thread_number(),
            scratch,
        });
    })
}

/// The PTX of each kernel, ended by a NUL as the driver wants it.
pub fn section(kernels: &[Kernel], texts: &[String], gpu: &Gpu) -> (TargetCode, Vec<u8>) {
    let mut code = vec![];
    let place = |(position, (kernel, text)): (usize, (&Kernel, &String))| {
        let (offset, schedule) = (code.len() as u64, schedule(kernel, gpu));
        code.extend(text.bytes().chain([0]));
        let block = Block { threads: schedule.threads() as u32, shared_bytes: schedule.shared_bytes() as u32 };
        KernelInfo { name: crate::name(position, kernel), offset, size: code.len() as u64 - offset, block: Some(block) }
    };
    let kernels = kernels.iter().zip(texts).enumerate().map(place).collect();
    let name = Target::Gpu(gpu.clone()).name();
    (TargetCode { name, architecture: CUDA_ARCHITECTURE.into(), features: vec![gpu.architecture()], kernels }, code)
}
