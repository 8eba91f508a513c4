//! What a part of an artifact says about itself: everything but the bytes of code and weights.

use serde::{Deserialize, Serialize};

use crate::{Budget, DType, Decoder, ModelInfo, Plan, Port, State};

/// The largest size of one axis, and of one tensor in elements.
pub const MAX_ELEMENTS: i64 = 1 << 40;

/// The entry point that computes exactly what the ONNX graph says.
pub const MAIN_ENTRY: &str = "main";

/// The [`TargetCode::architecture`] of NVIDIA's GPUs.
pub const CUDA_ARCHITECTURE: &str = "nvptx64";

/// Every buffer on a GPU, and the scratch, starts at a multiple of this many bytes.
pub const DEVICE_ALIGNMENT: u64 = 256;

/// One [part](crate::Part): plans by entry point, over one table of kernels and one of weights.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The compiler's name and version.
    pub compiler: String,
    pub model: ModelInfo,
    pub entries: Vec<Entry>,
    pub target: TargetCode,
    /// In the order of first use.
    pub weights: Vec<WeightInfo>,
    #[serde(default)]
    pub states: Vec<State>,
    #[serde(default)]
    pub decoder: Option<Decoder>,
    #[serde(default)]
    pub budget: Option<Budget>,
    /// What became of the weights that have many zeros. It is for reports, and decides nothing.
    #[serde(default)]
    pub sparsity: Vec<SparsityNote>,
}

/// A weight with many zeros, and what the compiler did about them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SparsityNote {
    pub weight: String,
    pub elements: u64,
    pub zeros: u64,
    /// Where the zeros lie: `unstructured`, `2:4`, `4x8 blocks` or `dead channels`.
    pub pattern: String,
    /// `sparse`, `dense`, or `removed` for dead channels.
    pub choice: String,
    pub reason: String,
}

/// One way to call the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The first whose guards hold is run, and the last has no guards. There are none if the entry does not fit the
    /// [`Budget`].
    pub plans: Vec<Plan>,
}

/// Describes the code for one target: position-independent machine code, or PTX.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TargetCode {
    /// As `--target` spells it, with `host` resolved.
    pub name: String,
    /// As `std::env::consts::ARCH` spells it, or [`CUDA_ARCHITECTURE`].
    pub architecture: String,
    /// What the code needs of the processor, as `is_x86_feature_detected!` and its Arm twin spell it. For a GPU,
    /// the least compute capability, as in `sm_80`.
    pub features: Vec<String>,
    pub kernels: Vec<KernelInfo>,
}

impl TargetCode {
    pub fn is_cuda(&self) -> bool {
        self.architecture == CUDA_ARCHITECTURE
    }
}

/// A function in a code section, with the signature [`KernelFn`].
///
/// For a GPU it is a module of PTX that ends in a NUL, with one entry of this name. The entry's parameters have 64 bits
/// each: the buffers, the arguments, then the scratch. It is launched with one block for each tile, along `x`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelInfo {
    pub name: String,
    /// Bytes from the start of the section.
    pub offset: u64,
    pub size: u64,
    /// Present exactly on a GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block: Option<Block>,
}

/// What computes one tile on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    /// Along `x`.
    pub threads: u32,
    /// Dynamic shared memory.
    pub shared_bytes: u32,
}

/// A kernel computes the tiles `begin..end`. Calls for disjoint ranges may run at once, each with its own 64-byte
/// aligned scratch, whose contents are arbitrary. Buffers are aligned to their element size.
pub type KernelFn =
    unsafe extern "C" fn(buffers: *const *mut u8, arguments: *const i64, begin: i64, end: i64, scratch: *mut u8);

/// A constant, laid out as its kernels read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WeightInfo {
    pub name: String,
    pub dtype: DType,
    /// Bytes from the start of the first weights section; a multiple of 64.
    pub offset: u64,
    pub size: u64,
}
