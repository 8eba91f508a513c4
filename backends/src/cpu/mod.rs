//! The CPU back end: a schedule for each family of kernel, then MLIR, LLVM, and one block of linked code.

mod attention;
mod blocks;
mod link;
mod loops;
mod product;
mod register_tile;
mod sort;
mod tiles;
mod transpose;
mod winograd;

use melior::ir::Module;
use onrush_ir::artifact::{KernelInfo, TargetCode};
use onrush_ir::kernel::{Family, Kernel, Launch, Product, Rhs};
use onrush_ir::{Cpu, DType, Dim};
use tiles::{Call, Scratch};

use crate::Error;
use crate::element::{Frame, Parameters};
use crate::mlir::{Session, Signature, Type};

/// How a kernel's work is cut into tiles, and the loops that do a range of them.
trait Schedule {
    /// Tiles are numbered row-major in a grid of these extents.
    fn grid(&self) -> Vec<Dim>;

    fn scratch(&self) -> &Scratch;

    fn emit(&self, call: &Call);
}

fn schedule<'k>(kernel: &'k Kernel, target: &Cpu) -> Box<dyn Schedule + 'k> {
    match &kernel.family {
        Family::Loops(loops) => Box::new(loops::LoopSchedule::new(kernel, loops, target)),
        Family::Product(product @ Product { rhs: Rhs::Lists { buffer, lists }, .. }) => {
            Box::new(product::SparseSchedule::new(kernel, product, *buffer, *lists, target))
        }
        Family::Product(product) => Box::new(product::ProductSchedule::new(kernel, product, target)),
        Family::Winograd(conv) => Box::new(winograd::WinogradSchedule::new(conv, target)),
        Family::Attention(attention) => Box::new(attention::AttentionSchedule::new(attention, target)),
        Family::Sort(sort) => Box::new(sort::SortSchedule::new(sort)),
    }
}

pub fn launch(kernel: &Kernel, target: &Cpu) -> Launch {
    let schedule = schedule(kernel, target);
    Launch { tiles: schedule.grid().iter().product(), scratch: schedule.scratch().bytes.clone() }
}

pub fn module<'s>(session: &'s Session, name: &str, kernel: &Kernel, target: &Cpu) -> Result<Module<'s>, Error> {
    let pointer = Type::pointer(DType::U8);
    let arguments = &[pointer, pointer, Type::INDEX, Type::INDEX, pointer];
    session.module(&Signature { name, arguments, bounds: None }, |_, arguments| {
        let [buffers, integers, begin, end, scratch] = arguments[..] else {
            unreachable!("a kernel has five arguments")
        };
        let frame =
            Frame::new(kernel, loops::lanes(kernel, target), Parameters::Tables { buffers, arguments: integers });
        schedule(kernel, target).emit(&Call { scope: frame.scope(), tiles: begin..end, scratch });
    })
}

/// Links the object file of each kernel into position-independent code.
pub fn section(kernels: &[Kernel], objects: &[&[u8]], target: &Cpu) -> Result<(TargetCode, Vec<u8>), Error> {
    let mut code = vec![];
    let mut infos = vec![];
    for (position, (kernel, object)) in kernels.iter().zip(objects).enumerate() {
        let (name, place) = (crate::name(position, kernel), link::append(&mut code, object)?);
        infos.push(KernelInfo { name, offset: place.start, size: place.end - place.start, block: None });
    }
    let description = TargetCode {
        name: target.name.clone(),
        architecture: target.architecture.name().into(),
        features: target.features.iter().map(ToString::to_string).collect(),
        kernels: infos,
    };
    Ok((description, code))
}
