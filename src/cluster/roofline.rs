//! How long one dispatch takes.
//!
//! The constants were fitted to `onrush bench --profile` on the zoo, and `benches/parallel.py` checks the outcome.

use super::Rates;

/// Kernels read weights at this share of the probe's rate.
const MEMORY_EFFICIENCY: f64 = 0.88;
/// What the caches deliver for each operation of the peak.
const CACHED_BYTES_PER_FLOP: f64 = 0.3;
/// So many bytes stay in the caches from one use to the next.
pub(super) const CACHE_BYTES: u64 = 16 << 20;
/// Arithmetic and reading overlap only in part, which rounds the roofline's corner: 1 would add their times, and
/// infinity take the longer.
const OVERLAP: f64 = 1.4;
/// Streamed weights and spilled caches come from the file cache, at this share of the memory's bandwidth.
const FILE_EFFICIENCY: f64 = 0.25;

pub(super) fn file_seconds(bytes: u64, rates: Rates) -> f64 {
    bytes as f64 / (rates.gb_per_s * 1e9 * FILE_EFFICIENCY)
}

/// How a kernel spends its arithmetic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    Product,
    Grouped,
    Sparse,
    Winograd,
    Attention,
    Sort,
    Loops,
}

impl Family {
    /// From a kernel's kind, or from its name, which is the kind and a number.
    pub fn of(kernel: &str) -> Self {
        match kernel.split('_').next() {
            Some("product") => Self::Product,
            Some("grouped") => Self::Grouped,
            Some("sparse") => Self::Sparse,
            Some("winograd") => Self::Winograd,
            Some("attention") => Self::Attention,
            Some("sort") => Self::Sort,
            _ => Self::Loops,
        }
    }

    /// The share of the peak at which it gets through the operations that it carries out.
    fn efficiency(self) -> f64 {
        match self {
            Self::Product => 0.94,
            Self::Grouped => 0.9,
            Self::Winograd | Self::Attention => 0.65,
            Self::Sparse | Self::Loops => 0.45,
            Self::Sort => 0.15,
        }
    }
}

/// What a dispatch does.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    pub family: Family,
    /// Without those that Winograd saves, or that zeros do.
    pub flops: f64,
    /// Whether it multiplies 8-bit integers.
    pub is_of_bytes: bool,
    pub cached_bytes: u64,
    pub memory_bytes: u64,
}

/// What the target adds to a rank's rates.
#[derive(Clone, Copy, Debug)]
pub(super) struct Processor {
    /// To call or launch a kernel.
    dispatch_seconds: f64,
    /// How many times faster than floats it multiplies 8-bit integers.
    gain_of_bytes: f64,
}

impl Processor {
    pub const GPU: Self = Self { dispatch_seconds: 3e-6, gain_of_bytes: 8.0 };

    pub fn cpu(features: &[impl AsRef<str>]) -> Self {
        let has_quads = features.iter().any(|it| ["avx512vnni", "avxvnni", "dotprod"].contains(&it.as_ref()));
        Self { dispatch_seconds: 0.2e-6, gain_of_bytes: if has_quads { 3.5 } else { 1.5 } }
    }

    pub fn seconds(self, rates: Rates, work: Work) -> f64 {
        let gain = if work.is_of_bytes { self.gain_of_bytes } else { 1.0 };
        let arithmetic = work.flops / (rates.gflops * work.family.efficiency() * gain);
        let from_cache = work.cached_bytes as f64 / (rates.gflops * CACHED_BYTES_PER_FLOP).max(rates.gb_per_s);
        let reading = from_cache + work.memory_bytes as f64 / (rates.gb_per_s * MEMORY_EFFICIENCY);
        self.dispatch_seconds + (arithmetic.powf(OVERLAP) + reading.powf(OVERLAP)).powf(1.0 / OVERLAP) / 1e9
    }
}
