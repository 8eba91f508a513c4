//! x86-64 and Arm processors.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

impl Architecture {
    /// As `std::env::consts::ARCH` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }
}

/// An instruction set, and the sizes that schedules are cut to.
///
/// The sizes affect speed alone: any of them gives correct code for any instruction set, which is how a host with
/// narrow vectors tests the schedules for wide ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cpu {
    pub name: String,
    pub architecture: Architecture,
    /// The extensions that code may use, as Rust's feature detection spells them.
    pub features: Vec<&'static str>,
    pub vector_bytes: usize,
    pub vector_registers: usize,
    /// The least second-level cache per core among the processors that the target stands for.
    pub l2_bytes: usize,
    /// All the processors that one artifact is for, this one among them, if there are several. Weights are laid out to
    /// suit them all, so that they are stored once.
    pub peers: Vec<Cpu>,
}

const V2: &[&str] = &["sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cmpxchg16b"];
const V3: &[&str] = &["avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe"];
const V4: &[&str] = &["avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"];

impl Cpu {
    /// The best target that this machine can run.
    #[cfg(target_arch = "x86_64")]
    pub fn host() -> Cpu {
        macro_rules! has {
            ($($feature:tt),*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
        }
        let v3 = has!("avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe");
        let v4 = v3 && has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl");
        let mut target = Cpu::x86_64(2 + usize::from(v3) + usize::from(v4));
        if v4 && has!("avx512vnni") {
            target.features.push("avx512vnni");
        } else if v3 && !v4 && has!("avxvnni") {
            target.features.push("avxvnni");
        }
        target
    }

    /// The best target that this machine can run.
    #[cfg(target_arch = "aarch64")]
    pub fn host() -> Cpu {
        Cpu::aarch64(std::arch::is_aarch64_feature_detected!("dotprod"))
    }

    pub(super) fn x86_64(level: usize) -> Cpu {
        let (vector_bytes, vector_registers, l2_kib) = [(16, 16, 256), (32, 16, 512), (64, 32, 1024)][level - 2];
        Cpu {
            name: format!("x86-64-v{level}"),
            architecture: Architecture::X86_64,
            features: [V2, V3, V4][..level - 1].concat(),
            vector_bytes,
            vector_registers,
            l2_bytes: l2_kib << 10,
            peers: vec![],
        }
    }

    pub(super) fn aarch64(has_dot_product: bool) -> Cpu {
        Cpu {
            name: if has_dot_product { "aarch64+dotprod" } else { "aarch64" }.into(),
            architecture: Architecture::Aarch64,
            features: if has_dot_product { vec!["neon", "dotprod"] } else { vec!["neon"] },
            vector_bytes: 16,
            vector_registers: 32,
            l2_bytes: 512 << 10,
            peers: vec![],
        }
    }

    /// The processors that read the same weights as this one.
    pub fn sharers(&self) -> &[Cpu] {
        if self.peers.is_empty() { std::slice::from_ref(self) } else { &self.peers }
    }

    /// Whether a multiply-add can take its factor from any lane of a register, with no broadcast.
    pub fn multiplies_by_lane(&self) -> bool {
        self.architecture == Architecture::Aarch64
    }

    pub fn has(&self, feature: &str) -> bool {
        self.features.contains(&feature)
    }

    /// Whether one instruction multiplies and adds with a single rounding.
    pub fn has_fma(&self) -> bool {
        self.has("fma") || self.architecture == Architecture::Aarch64
    }
}
