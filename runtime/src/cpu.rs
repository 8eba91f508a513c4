//! What the host's processor can run, and the floating-point mode that kernels run in.

use onrush_artifact::Part;

/// Why the host's processor cannot run a part, if it cannot.
pub(crate) fn obstacle(part: &Part) -> Option<String> {
    let (name, host) = (&part.target, std::env::consts::ARCH);
    if part.architecture != host {
        return Some(format!("its code for {name} needs the {} architecture, and this is {host}", part.architecture));
    }
    let missing: Vec<_> = part.features.iter().map(String::as_str).filter(|feature| !has_feature(feature)).collect();
    (!missing.is_empty())
        .then(|| format!("its code for {name} needs CPU features that are missing: {}", missing.join(", ")))
}

/// A feature that this runtime has not heard of counts as missing.
fn has_feature(name: &str) -> bool {
    macro_rules! detect {
        ($detected:ident: $($feature:tt)*) => {
            match name {
                $($feature => std::arch::$detected!($feature),)*
                _ => false,
            }
        };
    }
    cfg_select! {
        target_arch = "x86_64" => detect!(is_x86_feature_detected:
            "fxsr" "mmx" "sse" "sse2" "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "cmpxchg16b"
            "avx" "avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt" "movbe" "xsave" "adx" "gfni" "vaes" "vpclmulqdq"
            "avxvnni" "avxvnniint8" "avxvnniint16" "avxifma" "avxneconvert"
            "avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl" "avx512ifma" "avx512vbmi" "avx512vbmi2"
            "avx512vnni" "avx512bitalg" "avx512vpopcntdq" "avx512bf16" "avx512fp16"
        ),
        target_arch = "aarch64" => detect!(is_aarch64_feature_detected:
            "neon" "fp" "fp16" "fhm" "rdm" "lse" "crc" "dotprod" "i8mm" "bf16" "sve" "sve2"
        ),
        _ => false,
    }
}

/// Keeps the thread in the IEEE default mode while it lives: round to nearest, denormals honoured, no traps.
///
/// A library built with `-ffast-math` makes the threads of its whole process flush denormals. Without this, results
/// would depend on what else is loaded, and on which thread took which tile.
pub(crate) struct DefaultFloatMode {
    saved: control::Word,
}

impl DefaultFloatMode {
    pub fn enter() -> Self {
        let saved = control::get();
        control::set(control::DEFAULT);
        Self { saved }
    }
}

impl Drop for DefaultFloatMode {
    fn drop(&mut self) {
        control::set(self.saved);
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    pub type Word = u32;
    pub const DEFAULT: Word = 0x1f80;

    pub fn get() -> Word {
        let mut word = 0;
        // SAFETY: this stores four bytes to `word`.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    pub fn set(word: Word) {
        // SAFETY: the word is the default that Rust assumes, or the one that the thread had before.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack, readonly)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    pub type Word = u64;
    pub const DEFAULT: Word = 0;

    pub fn get() -> Word {
        let word;
        // SAFETY: this reads a register that every process may read.
        unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    pub fn set(word: Word) {
        // SAFETY: the word is the default that Rust assumes, or the one that the thread had before.
        unsafe { std::arch::asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("Onrush runs on x86-64 and AArch64");

#[cfg(test)]
mod tests {
    use super::*;

    const FLUSH_TO_ZERO: control::Word = control::DEFAULT | if cfg!(target_arch = "x86_64") { 0x8040 } else { 1 << 24 };

    #[test]
    fn workers_do_not_inherit_the_mode_of_the_thread_that_starts_them() {
        let _restore = DefaultFloatMode::enter();
        control::set(FLUSH_TO_ZERO);
        let (both, mode) = (std::sync::Barrier::new(2), std::sync::OnceLock::new());
        crate::Threads::on_cores(2, 2).run(
            crate::threads::Work { tiles: 2, flops: u64::MAX, bytes: 0 },
            &|thread, _| {
                both.wait();
                if thread == 1 {
                    mode.set(control::get()).ok();
                }
            },
        );
        assert_eq!(mode.get().map(|mode| mode & FLUSH_TO_ZERO), Some(control::DEFAULT));
    }

    #[test]
    fn the_default_mode_honours_denormals_and_then_gives_way() {
        let halved = || std::hint::black_box(std::hint::black_box(f32::MIN_POSITIVE) * 0.5).to_bits();
        let _restore = DefaultFloatMode::enter();
        control::set(FLUSH_TO_ZERO);
        let inside = {
            let _mode = DefaultFloatMode::enter();
            halved()
        };
        assert_eq!((inside, halved()), (1 << 22, 0));
    }
}
