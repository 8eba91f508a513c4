//! The CPU back end: a schedule for each family of kernel, then MLIR, LLVM, and one block of linked code.

mod attention;
mod blocks;
mod link;
mod llvm;
mod loops;
mod product;
mod register_tile;
mod sort;
mod tiles;
mod transpose;
mod winograd;

use std::sync::atomic::{AtomicUsize, Ordering};

use melior::ir::Module;
use onrush_ir::artifact::{KernelInfo, TargetCode};
use onrush_ir::kernel::{Family, Kernel, Launch, Product, Rhs};
use onrush_ir::{DType, Dim, Target};
use tiles::{Call, Scratch};

use crate::Error;
use crate::element::Frame;
use crate::mlir::{Session, Signature, Type};

/// Each thread of the compiler has its own MLIR context and LLVM state, so their number bounds the memory.
const MOST_THREADS: usize = 8;

/// LLVM recurses on the depth of expressions.
const STACK_BYTES: usize = 16 << 20;

/// How a kernel's work is cut into tiles, and the loops that do a range of them.
trait Schedule {
    /// Tiles are numbered row-major in a grid of these extents.
    fn grid(&self) -> Vec<Dim>;

    fn scratch(&self) -> &Scratch;

    fn emit(&self, call: &Call);
}

fn schedule<'k>(kernel: &'k Kernel, target: &Target) -> Box<dyn Schedule + 'k> {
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

/// How the runtime must call a kernel that is compiled for this target.
pub fn launch(kernel: &Kernel, target: &Target) -> Launch {
    let schedule = schedule(kernel, target);
    Launch { tiles: schedule.grid().iter().product(), scratch: schedule.scratch().bytes.clone() }
}

/// What a kernel is called in profiles and in text.
pub fn name(position: usize, kernel: &Kernel) -> String {
    format!("{}_{position}", kernel.kind())
}

fn module<'s>(session: &'s Session, name: &str, kernel: &Kernel, target: &Target) -> Result<Module<'s>, Error> {
    let pointer = Type::pointer(DType::U8);
    let arguments = &[pointer, pointer, Type::INDEX, Type::INDEX, pointer];
    session.module(&Signature { name, arguments, target }, |_, arguments| {
        let [buffers, integers, begin, end, scratch] = arguments[..] else {
            unreachable!("a kernel has five arguments")
        };
        let frame = Frame::new(kernel, loops::lanes(kernel, target), buffers, integers);
        schedule(kernel, target).emit(&Call { scope: frame.scope(), tiles: begin..end, scratch });
    })
}

/// A form that a kernel takes on its way to machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Mlir,
    Llvm,
    Assembly,
}

/// Each kernel as text.
pub fn print(kernels: &[Kernel], target: &Target, form: Form) -> Result<Vec<String>, Error> {
    for_each_kernel(kernels, target, &|_| (), |session, machine, module| match form {
        Form::Mlir => Ok(module.as_operation().to_string()),
        Form::Llvm => Ok(machine.optimize(session, module)?.text()),
        Form::Assembly => machine.assembly(&machine.optimize(session, module)?),
    })
}

/// Position-independent code for all the kernels, which imports nothing. `progress` is told how many are done.
pub fn compile(
    kernels: &[Kernel],
    target: &Target,
    progress: &(dyn Fn(usize) + Sync),
) -> Result<(TargetCode, Vec<u8>), Error> {
    let objects = for_each_kernel(kernels, target, progress, |session, machine, module| {
        machine.object(&machine.optimize(session, module)?)
    })?;
    let mut code = vec![];
    let mut infos = vec![];
    for (position, (kernel, object)) in kernels.iter().zip(&objects).enumerate() {
        let place = link::append(&mut code, object)?;
        infos.push(KernelInfo {
            name: name(position, kernel),
            offset: place.start,
            size: place.end - place.start,
            block: None,
        });
    }
    let description = TargetCode {
        name: target.name.clone(),
        architecture: target.architecture.name().into(),
        features: target.features.iter().map(ToString::to_string).collect(),
        kernels: infos,
    };
    Ok((description, code))
}

/// Builds the module of each kernel and makes something of it, on several threads. The results are in order.
fn for_each_kernel<T: Send>(
    kernels: &[Kernel],
    target: &Target,
    progress: &(dyn Fn(usize) + Sync),
    make: impl Fn(&Session, &llvm::Machine, Module) -> Result<T, Error> + Sync,
) -> Result<Vec<T>, Error> {
    let (claimed, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = || {
        let (session, machine, mut results) = (Session::new(), llvm::Machine::new(target)?, vec![]);
        loop {
            let position = claimed.fetch_add(1, Ordering::Relaxed);
            let Some(kernel) = kernels.get(position) else { return Ok(results) };
            results.push((
                position,
                make(&session, &machine, module(&session, &name(position, kernel), kernel, target)?)?,
            ));
            progress(done.fetch_add(1, Ordering::Relaxed) + 1);
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS).min(kernels.len());
    let mut results = vec![];
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        for thread in (0..threads).map(spawn).collect::<Vec<_>>() {
            let thread = thread.map_err(|error| Error(format!("cannot start a thread: {error}")))?;
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok::<(), Error>(())
    })?;
    results.sort_by_key(|&(position, _)| position);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
