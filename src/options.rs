//! What a user can choose about a compilation.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use indexmap::IndexSet;
use onrush_artifact::Memory;
use onrush_ir::{Cpu, DType, Gpu};
use onrush_passes::{Pruning, Rounding};

use crate::runtime::{self, Device, LoadOptions};
use crate::{Cluster, Error, Shard, Target};

/// Is told the name of the stage in hand, how much of it is done, and its total. Any thread may call it.
pub type Progress = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

/// The options of a compilation. Start from the default, which compiles for this machine with every pass.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The processor to generate code for.
    pub target: Target,
    /// More targets, whose code lies beside the first's over the same weights. The runtime picks the best for its host.
    pub other_targets: Vec<Target>,
    /// The sizes that named dynamic dims may have. The others may have any.
    pub dims: Vec<(String, RangeInclusive<i64>)>,
    /// Pairs of an input and the output that a step carries into it, besides the caches that the compiler finds.
    pub states: Vec<(String, String)>,
    /// The optional passes to leave out.
    pub disabled: Vec<Pass>,
    /// How narrow to store the weights.
    pub weights: Weights,
    /// Which weights to set to zero first. It is lossy.
    pub prune: Option<Prune>,
    /// How to split the model over ranks. `onrush-mpi` runs such an artifact.
    pub shard: Option<Shard>,
    /// The machines that the ranks run on. They decide the ranks' shares, and what `auto` chooses.
    pub cluster: Option<Cluster>,
    /// The usual sizes of named dynamic dims, for which `auto` and the shares are chosen. Other sizes still work.
    pub typical: Vec<(String, i64)>,
    /// Never skip work whose factor is zero, since the other factor could be a NaN or an infinity.
    pub strict: bool,
    /// Let a GPU's tensor cores round `f32` factors to 11 significant bits.
    pub tf32: bool,
    /// The most bytes that `onrush-run` or `onrush-generate` may have resident. Weights are then streamed from the
    /// artifact, and the dims need bounds.
    pub memory_budget: Option<u64>,
    /// The same for what a model and one session allocate on a GPU.
    pub device_memory_budget: Option<u64>,
    /// What to tell of each stage as it goes.
    pub progress: Option<Progress>,
    /// How [`load`](crate::load) loads the artifact. If it names a GPU and the target is the host, an ONNX model is
    /// compiled for that GPU. [`compile`](crate::compile) ignores it.
    pub load: LoadOptions,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: Target::host(),
            other_targets: Vec::new(),
            dims: Vec::new(),
            states: Vec::new(),
            disabled: Vec::new(),
            weights: Weights::Exact,
            prune: None,
            shard: None,
            cluster: None,
            typical: Vec::new(),
            strict: false,
            tf32: false,
            memory_budget: None,
            device_memory_budget: None,
            progress: None,
            load: LoadOptions::default(),
        }
    }
}

impl Options {
    /// The options for compiling a model that is to be loaded here and now.
    pub(crate) fn for_device(&self) -> Result<Self, Error> {
        if let Some(shard) = self.shard.as_ref().filter(|shard| shard.ranks() > 1) {
            let advice = format!("compile it, and run that with `mpirun -np {} onrush-mpi`", shard.ranks());
            return Err(Error::Options(format!(
                "a model that is split by {shard} cannot run in one process; {advice}"
            )));
        }
        let mut options = self.clone();
        options.memory_budget = self.memory_budget.or(self.load.memory_budget);
        options.device_memory_budget = self.device_memory_budget.or(self.load.device_memory_budget);
        if let Some(Device::Cuda(index)) = self.load.device.or(options.device_memory_budget.map(|_| Device::Cuda(0)))
            && self.target == Target::host()
            && self.other_targets.is_empty()
        {
            options.target =
                runtime::cuda_target(index)?.parse().map_err(|error| Error::Options(format!("{error}")))?;
        }
        Ok(options)
    }

    fn targets(&self) -> impl Iterator<Item = &Target> {
        [&self.target].into_iter().chain(&self.other_targets)
    }

    /// The options for each distinct target alone, without those that are meant for the other kind of processor.
    pub(crate) fn by_target(&self) -> Vec<Self> {
        let targets: IndexSet<_> = self.targets().collect();
        let mut peers: Vec<_> = targets.iter().filter_map(|target| target.cpu()).cloned().collect();
        // The order of the flags changes no part.
        peers.sort_by(|a, b| (&a.name, &a.features).cmp(&(&b.name, &b.features)));
        let alone = |target: &Target| {
            let is_gpu = target.gpu().is_some();
            Self {
                target: match target {
                    Target::Cpu(cpu) if peers.len() > 1 => Target::Cpu(Cpu { peers: peers.clone(), ..cpu.clone() }),
                    _ => target.clone(),
                },
                other_targets: Vec::new(),
                tf32: self.tf32 && is_gpu,
                memory_budget: self.memory_budget.filter(|_| !is_gpu),
                device_memory_budget: self.device_memory_budget.filter(|_| is_gpu),
                ..self.clone()
            }
        };
        targets.into_iter().map(alone).collect()
    }

    pub(crate) fn runs(&self, pass: Pass) -> bool {
        !self.disabled.contains(&pass)
    }

    /// Refuses options that contradict each other.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let has_gpu = self.targets().any(|target| target.gpu().is_some());
        if self.tf32 && !has_gpu {
            let name = self.target.name();
            return Err(Error::Options(format!(
                "{name} has no TF32; leave that out, or give a target such as cuda:sm_80"
            )));
        }
        if self.memory_budget.is_some() && self.targets().all(|target| target.gpu().is_some()) {
            let advice = "the driver of a GPU takes memory of its own, so give --device-memory-budget instead";
            return Err(Error::Options(format!("--memory-budget is for models that run on the CPU; {advice}")));
        }
        if self.device_memory_budget.is_some() && !has_gpu {
            let advice = "give a target such as cuda:sm_80, or --memory-budget instead";
            return Err(Error::Options(format!("--device-memory-budget is for models that run on a GPU; {advice}")));
        }
        Ok(())
    }

    /// The memory that is limited, and to how many bytes.
    pub(crate) fn budget(&self) -> Option<(Memory, u64)> {
        let limit = |memory, bytes: Option<u64>| Some((memory, bytes?.min(i64::MAX as u64)));
        limit(Memory::Host, self.memory_budget).or(limit(Memory::Device, self.device_memory_budget))
    }

    /// The target, with what these options allow it.
    pub(crate) fn processor(&self) -> Target {
        self.target.gpu().map_or_else(|| self.target.clone(), |gpu| Target::Gpu(Gpu { tf32: self.tf32, ..*gpu }))
    }

    pub(crate) fn report(&self, stage: &str, done: u64, total: u64) {
        self.progress.iter().for_each(|progress| progress(stage, done, total));
    }

    /// Hashes all that can change the artifact.
    pub(crate) fn hash(&self, hasher: &mut impl Hasher) {
        let Self {
            target,
            other_targets,
            dims,
            states,
            disabled,
            weights,
            prune,
            shard,
            cluster,
            typical,
            strict,
            tf32,
            memory_budget,
            device_memory_budget,
            progress: _,
            load: _,
        } = self;
        (other_targets, shard, cluster, typical).hash(hasher);
        (target, dims, states, disabled, weights, prune, strict, tf32, memory_budget, device_memory_budget)
            .hash(hasher);
    }
}

/// Which weights to set to zero, by magnitude. It is parsed from a share such as `0.8`, or from `2:4`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prune(pub(crate) Pruning);

impl FromStr for Prune {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().parse() {
            Ok(share @ 0.0..1.0) => Ok(Self(Pruning::Share(share))),
            _ if text.trim() == "2:4" => Ok(Self(Pruning::TwoOfFour)),
            _ => Err(Error::Options(format!(
                "cannot prune '{text}'; give the share of weights to zero, from 0 to below 1, such as 0.8, or 2:4"
            ))),
        }
    }
}

impl Hash for Prune {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (if let Pruning::Share(share) = self.0 { Some(share.to_bits()) } else { None }).hash(hasher);
    }
}

/// Defines an enum whose variants users type by name.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident, $noun:literal: $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $type {
            /// The spellings that `parse` accepts.
            pub const NAMES: &[&str] = &[$($name),*];
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)* })
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self, Error> {
                match name {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(Error::Options(format!("unknown {} '{name}'; choose from {}", $noun, Self::NAMES.join(", ")))),
                }
            }
        }
    };
}

named! {
    /// A pass that may be left out. The results stay correct without it.
    Pass, "pass":
    /// Without it the graph is not rewritten, and attention is not recognised.
    Simplify = "simplify",
    /// Without it every tensor keeps the model's order of axes.
    Layout = "layout",
    /// Without it each op that is not a view is a kernel of its own.
    Fusion = "fusion",
    /// Without it 3x3 convolutions are computed directly.
    Winograd = "winograd",
    /// Without it a step copies each cache, which then cannot be truncated.
    State = "state",
    /// Without it every weight is stored dense, and dead channels are computed.
    Sparsity = "sparsity",
}

named! {
    /// A form that a model takes on its way to machine code.
    Stage, "stage":
    /// The optimised graphs.
    Graph = "graph",
    /// The loops and scalar expressions of each kernel.
    Kernels = "kernels",
    /// The steps that the runtime follows.
    Plan = "plan",
    /// Each kernel as MLIR, before it is lowered.
    Mlir = "mlir",
    /// Each kernel as optimised LLVM IR.
    Llvm = "llvm",
    /// Assembly, for a CPU.
    Asm = "asm",
    /// PTX, for a GPU.
    Ptx = "ptx",
}

named! {
    /// How the weights of products, convolutions and embedding tables are stored. Arithmetic stays in `f32`.
    Weights, "form of weights":
    /// As narrow as they can be with no change to any element.
    Exact = "exact",
    /// Rounded to IEEE half floats.
    F16 = "f16",
    /// Rounded to bfloat16.
    BF16 = "bf16",
    /// In blocks of 32 with a scale each. Convolutions stay exact.
    Int8 = "int8",
    /// As `Int8`.
    Int4 = "int4",
}

impl Weights {
    pub(crate) fn rounding(self) -> Option<Rounding> {
        match self {
            Self::Exact => None,
            Self::F16 => Some(Rounding::Half(DType::F16)),
            Self::BF16 => Some(Rounding::Half(DType::BF16)),
            Self::Int8 => Some(Rounding::Integer { bits: 8 }),
            Self::Int4 => Some(Rounding::Integer { bits: 4 }),
        }
    }
}
