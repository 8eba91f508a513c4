//! The memory that no plan shows. The figures are upper bounds for `onrush-run`, `onrush-generate` and `onrush-mpi` of
//! the same build as the compiler, which the tests hold against the peak that the system reports.

use onrush_artifact::{Memory, Overhead};
use onrush_generate::{FILES, TokenizerMemory};

use crate::companions::Companion;
use crate::draft::Draft;

/// Every page of the program's file and of the C library, the main stack, the readers, and small allocations.
const PROGRAM: u64 = if cfg!(debug_assertions) { 7 << 20 } else { 5 << 20 };
/// The further code of `onrush-generate`, and its compiled patterns and templates.
const GENERATOR: u64 = if cfg!(debug_assertions) { 12 << 20 } else { 7 << 20 };
/// Open MPI's libraries and tables, and the scratch of an all-reduce; then the queues that it keeps for each peer.
const MPI: u64 = 18 << 20;
const MPI_PEER: u64 = 512 << 10;
/// Kernels keep their arrays in scratch, so they touch little of a stack.
const STACK: u64 = 96 << 10;
/// Per byte of the encoded manifest: itself, what it decodes to, and the tables of the verifier and of a session.
const MANIFEST_FACTOR: u64 = 4;
/// The code is in memory as it was read and as it is run.
const CODE_COPIES: u64 = 2;
/// Until the kernels are compiled.
const TYPICAL_KERNEL: u64 = 6 << 10;

/// None of it lies on a GPU.
pub(super) fn before_planning(memory: Memory, files: &[Companion], ranks: usize) -> Overhead {
    if memory == Memory::Device {
        return Overhead::default();
    }
    let tokenizer = files.iter().find(|file| file.name == FILES[0]);
    let TokenizerMemory { kept, peak } = tokenizer.map(|file| TokenizerMemory::of(&file.bytes)).unwrap_or_default();
    // The others are parsed whole, one after another.
    let settings: u64 = files.iter().filter(|file| file.name != FILES[0]).map(|it| 16 * it.bytes.len() as u64).sum();
    let (tokenizer, tokenizer_peak) = (kept + settings, peak + settings);
    let program = if ranks == 1 { PROGRAM } else { PROGRAM + MPI + ranks as u64 * MPI_PEER };
    Overhead { program, stack: STACK, generator: GENERATOR, tokenizer, tokenizer_peak, ..Overhead::default() }
}

/// The draft has no budget yet, so that the figure does not depend on it.
pub(super) fn with_plans(overhead: Overhead, memory: Memory, draft: &Draft) -> Overhead {
    if memory == Memory::Device {
        return overhead;
    }
    let code =
        if draft.code.is_empty() { TYPICAL_KERNEL * draft.kernels.len() as u64 } else { draft.code.len() as u64 };
    Overhead { manifest: MANIFEST_FACTOR * draft.manifest.encoded_size(), code: CODE_COPIES * code, ..overhead }
}
