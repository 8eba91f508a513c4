//! NVIDIA's GPUs.

/// The GPUs of one compute capability and those after it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gpu {
    /// Ten times the major version, plus the minor one.
    pub capability: u32,
    /// The most shared memory that a block may use on every one of them.
    pub shared_bytes: usize,
    /// How many multiprocessors the flagship has. This affects speed alone.
    pub multiprocessors: usize,
    /// Whether tensor cores may round `F32` factors to 11 significant bits.
    pub tf32: bool,
}

impl Gpu {
    /// The A100 allows 163 KiB, but this code also serves the A10, the L4 and the RTX cards.
    pub const SM_80: Gpu = Gpu { capability: 80, shared_bytes: 99 << 10, multiprocessors: 108, tf32: false };

    /// The H100 allows 227 KiB, but this code also serves the RTX 50 series.
    pub const SM_90: Gpu = Gpu { capability: 90, shared_bytes: 99 << 10, multiprocessors: 132, tf32: false };

    /// As PTX spells it.
    pub fn architecture(&self) -> String {
        format!("sm_{}", self.capability)
    }
}
