//! Which machine is simulated.

use std::time::Duration;

/// The limits that differ between compute capabilities.
pub struct Architecture {
    pub sm: u32,
    pub name: &'static str,
    pub multiprocessors: u32,
    pub threads_per_multiprocessor: u32,
    /// The most that a block may opt in to.
    pub shared_per_block: u32,
}

const fn architecture(sm: u32, name: &'static str, multiprocessors: u32, threads: u32, kib: u32) -> Architecture {
    Architecture { sm, name, multiprocessors, threads_per_multiprocessor: threads, shared_per_block: kib << 10 }
}

const ARCHITECTURES: &[Architecture] = &[
    architecture(75, "Simulated T4", 40, 1024, 64),
    architecture(80, "Simulated A100", 108, 2048, 163),
    architecture(86, "Simulated A10", 72, 1536, 99),
    architecture(89, "Simulated L4", 58, 1536, 99),
    architecture(90, "Simulated H100", 132, 2048, 227),
];

/// The shared memory that a block gets without opting in.
pub const DEFAULT_SHARED: u32 = 48 << 10;

pub struct Settings {
    pub devices: usize,
    pub architecture: &'static Architecture,
    /// As `cuDriverGetVersion` gives it.
    pub driver: u32,
    /// Of each device, in bytes.
    pub memory: u64,
    /// How long a rank waits for another before NCCL counts as hung.
    pub patience: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            devices: 1,
            architecture: &ARCHITECTURES[1],
            driver: 12040,
            memory: 16 << 30,
            patience: Duration::from_secs(120),
        }
    }
}

impl Settings {
    /// Reads text such as `devices=2 sm=86`, and returns the word that is wrong if there is one.
    pub fn parse(text: &str) -> Result<Settings, &str> {
        let mut settings = Settings::default();
        for word in text.split_whitespace() {
            let (name, value) = word.split_once('=').ok_or(word)?;
            match (name, value.parse::<u64>().or(Err(word))?) {
                ("devices", count @ 0..=64) => settings.devices = count as usize,
                ("sm", sm) => {
                    settings.architecture = ARCHITECTURES.iter().find(|known| u64::from(known.sm) == sm).ok_or(word)?;
                }
                ("driver", version @ 10_000..100_000) => settings.driver = version as u32,
                ("memory", bytes) => settings.memory = bytes,
                ("patience", seconds @ 1..) => settings.patience = Duration::from_secs(seconds),
                _ => return Err(word),
            }
        }
        Ok(settings)
    }

    /// The newest PTX that the driver compiles, as ten times the major version plus the minor one.
    pub fn ptx_version(&self) -> u32 {
        match (self.driver / 1000, self.driver % 1000 / 10) {
            (10, minor) => 63 + minor,
            // CUDA 12.6 brought no new version.
            (12, minor @ 6..) => 79 + minor,
            (major, minor) => (major - 4) * 10 + minor,
        }
    }

    /// A `CUdevice_attribute`.
    pub fn attribute(&self, number: u32) -> Option<u32> {
        let device = self.architecture;
        let reserved = if device.sm >= 80 { 1024 } else { 0 };
        Some(match number {
            1..=3 => 1024,                            // threads in a block, and along x and y
            4 => 64,                                  // along z
            5 => i32::MAX as u32,                     // blocks along x
            6 | 7 => 65535,                           // along y and z
            8 => DEFAULT_SHARED,                      // shared memory per block
            9 | 12 | 82 => 65536,                     // constant memory; registers per block and per multiprocessor
            10 => 32,                                 // warp size
            16 => device.multiprocessors,             // multiprocessors
            19 | 31 | 41 => 1,                        // mapped host memory, concurrent kernels, unified addresses
            39 => device.threads_per_multiprocessor,  // threads per multiprocessor
            75 => device.sm / 10,                     // compute capability
            76 => device.sm % 10,                     // its minor number
            81 => device.shared_per_block + reserved, // shared memory per multiprocessor
            97 => device.shared_per_block,            // shared memory per block, by opting in
            111 => reserved,                          // reserved shared memory per block
            17 | 18 | 20 | 83 | 115 => 0,             // watchdog, integrated, compute mode, managed memory, pools
            _ => return None,
        })
    }
}
