//! Makes an artifact's machine code executable.

use std::io;

use memmap2::{Mmap, MmapMut};
use onrush_artifact::{KernelFn, KernelInfo};

/// Kernels in executable memory. The code is a copy, so the file may lie on a `noexec` mount.
#[derive(Debug)]
pub(crate) struct Code {
    memory: Mmap,
}

impl Code {
    /// The memory is never writable and executable at once. On Arm, the kernel brings the instruction cache up to date
    /// as the pages become executable.
    pub fn new(bytes: &[u8]) -> io::Result<Self> {
        let mut memory = MmapMut::map_anon(bytes.len().max(1))?;
        memory[..bytes.len()].copy_from_slice(bytes);
        Ok(Self { memory: memory.make_exec()? })
    }

    /// The function may be called for as long as `self` lives.
    pub fn kernel(&self, info: &KernelInfo) -> KernelFn {
        let start = self.memory[info.offset as usize..].as_ptr();
        // SAFETY: an artifact is trusted to have a function of this type at each kernel's offset.
        unsafe { std::mem::transmute::<*const u8, KernelFn>(start) }
    }
}
