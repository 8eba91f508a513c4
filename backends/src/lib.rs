//! Generates machine code and PTX for Onrush kernels through MLIR.
//!
//! | module | job |
//! |---|---|
//! | `mlir` | a typed builder of MLIR |
//! | `math` | elementary functions, in primitive operations |
//! | `element` | a kernel's expressions, for one element or a vector |
//! | `cpu`, `cuda` | the loops around them, and the form that code takes in an artifact |
//! | `llvm` | from MLIR to an object file or assembly |

mod cpu;
mod cuda;
mod element;
mod llvm;
mod math;
mod mlir;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use melior::ir::Module;
use mlir::Session;
use onrush_ir::Target;
use onrush_ir::artifact::TargetCode;
use onrush_ir::kernel::{Kernel, Launch};

/// Each thread of the compiler has its own MLIR context and LLVM state, so their number bounds the memory.
const MOST_THREADS: usize = 8;

/// LLVM recurses on the depth of expressions.
const STACK_BYTES: usize = 16 << 20;

/// A kernel could not be compiled. That is a fault of the compiler, never of the model.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// How the runtime must call a kernel that is compiled for this target.
pub fn launch(kernel: &Kernel, target: &Target) -> Launch {
    match target {
        Target::Cpu(cpu) => cpu::launch(kernel, cpu),
        Target::Gpu(gpu) => cuda::launch(kernel, gpu),
    }
}

/// What a kernel is called in profiles and in text.
pub fn name(position: usize, kernel: &Kernel) -> String {
    format!("{}_{position}", kernel.kind())
}

/// A form that a kernel takes on its way to machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Mlir,
    Llvm,
    /// For a GPU, that is PTX.
    Assembly,
}

/// Each kernel as text.
pub fn print(kernels: &[Kernel], target: &Target, form: Form) -> Result<Vec<String>, Error> {
    for_each_kernel(&kernels.iter().enumerate().collect::<Vec<_>>(), target, &|_| (), |session, machine, module| {
        match form {
            Form::Mlir => Ok(module.as_operation().to_string()),
            Form::Llvm => Ok(machine.optimize(session, module)?.text()),
            Form::Assembly => machine.assembly(&machine.optimize(session, module)?),
        }
    })
}

/// The kernels that have been compiled so far. With it, the parts of an artifact compile what they share once.
#[derive(Default)]
pub struct Cache(RefCell<HashMap<Target, HashMap<Kernel, Compiled>>>);

/// An object file or PTX, and the name that the kernel has in it.
struct Compiled {
    name: String,
    bytes: Vec<u8>,
}

/// The code section for all the kernels, which imports nothing. `progress` is told how many are done, out of how many.
pub fn compile(
    kernels: &[Kernel],
    target: &Target,
    cache: &Cache,
    progress: &(dyn Fn(usize, usize) + Sync),
) -> Result<(TargetCode, Vec<u8>), Error> {
    let mut cache = cache.0.borrow_mut();
    let compiled = cache.entry(target.clone()).or_default();
    let new: Vec<_> = kernels.iter().enumerate().filter(|(_, kernel)| !compiled.contains_key(kernel)).collect();
    let made = for_each_kernel(&new, target, &|done| progress(done, new.len()), |session, machine, module| {
        let module = machine.optimize(session, module)?;
        if target.gpu().is_some() { machine.assembly(&module).map(String::into_bytes) } else { machine.object(&module) }
    });
    for (&(position, kernel), bytes) in new.iter().zip(made?) {
        compiled.insert(kernel.clone(), Compiled { name: name(position, kernel), bytes });
    }
    match target {
        Target::Cpu(cpu) => {
            cpu::section(kernels, &kernels.iter().map(|it| &compiled[it].bytes[..]).collect::<Vec<_>>(), cpu)
        }
        Target::Gpu(gpu) => {
            let renamed = |(position, kernel)| {
                let Compiled { name: old, bytes } = &compiled[kernel];
                String::from_utf8_lossy(bytes).replace(old, &name(position, kernel))
            };
            Ok(cuda::section(kernels, &kernels.iter().enumerate().map(renamed).collect::<Vec<_>>(), gpu))
        }
    }
}

/// Builds the module of each kernel, which comes with its position, and makes something of it, on several threads. The
/// results are in order.
fn for_each_kernel<T: Send>(
    kernels: &[(usize, &Kernel)],
    target: &Target,
    progress: &(dyn Fn(usize) + Sync),
    make: impl Fn(&Session, &llvm::Machine, Module) -> Result<T, Error> + Sync,
) -> Result<Vec<T>, Error> {
    let (claimed, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = || {
        let (session, machine, mut results) = (Session::new(target), llvm::Machine::new(target)?, vec![]);
        loop {
            let next = kernels.get(claimed.fetch_add(1, Ordering::Relaxed));
            let Some(&(position, kernel)) = next else { return Ok(results) };
            let module = match target {
                Target::Cpu(cpu) => cpu::module(&session, &name(position, kernel), kernel, cpu),
                Target::Gpu(gpu) => cuda::module(&session, &name(position, kernel), kernel, gpu),
            };
            results.push((position, make(&session, &machine, module?)?));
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
