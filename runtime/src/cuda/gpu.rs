//! A GPU, what code it can run, and its context.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute as Attribute};
use onrush_artifact::{Part, TargetCode};

use super::driver::{self, NO_GPU, check, cu};
use crate::Error;

/// The compute capability of the oldest GPUs that the compiler has a target for.
const OLDEST_CAPABILITY: u32 = 80;

/// The shared memory that a block may have on the GPUs that `cuda:sm_90` is tuned for. Later ones may have less.
const SM_90_SHARED_BYTES: u32 = 227 << 10;

/// The compiler's target that suits a GPU of this machine. For Onrush's own crates; it may change in any release.
pub fn cuda_target(index: u32) -> Result<&'static str, Error> {
    let gpu = Gpu::find(index, false)?;
    Ok(if gpu.capability >= 90 && gpu.shared_bytes >= SM_90_SHARED_BYTES { "cuda:sm_90" } else { "cuda:sm_80" })
}

/// A GPU that is recent enough.
pub(crate) struct Gpu {
    index: u32,
    device: CUdevice,
    name: String,
    /// Ten times the major version, plus the minor.
    capability: u32,
    /// The most that a block may ask for.
    shared_bytes: u32,
}

impl Gpu {
    /// `follows_ranks` says that other ranks have taken the GPUs before it.
    pub fn find(index: u32, follows_ranks: bool) -> Result<Self, Error> {
        driver::start().map_err(|reason| refusal(index, &reason))?;
        let (mut count, mut device, mut name) = (0, 0, [0_u8; 256]);
        // SAFETY: this writes one integer.
        check(unsafe { cu::cuDeviceGetCount(&mut count) }, "count the GPUs")?;
        match count as u32 {
            0 => return Err(refusal(index, NO_GPU)),
            count if index >= count => {
                let last = if count > 1 { format!("cuda:0 to cuda:{}", count - 1) } else { "only cuda:0".into() };
                let advice = "; each rank needs a GPU of its own, so start fewer on this host, or shard over fewer";
                let advice = if follows_ranks { advice } else { "" };
                return Err(refusal(index, &format!("there is no such GPU; this process sees {last}{advice}")));
            }
            _ => {}
        }
        // SAFETY: the first writes one integer, and the second no more than the length that it is given.
        unsafe {
            check(cu::cuDeviceGet(&mut device, index as i32), "open the GPU")?;
            check(cu::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device), "describe the GPU")?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: this writes one integer.
            check(unsafe { cu::cuDeviceGetAttribute(&mut value, attribute, device) }, "describe the GPU")?;
            Ok::<_, Error>(value as u32)
        };
        let gpu = Self {
            index,
            device,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            capability: 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        };
        if gpu.capability < OLDEST_CAPABILITY {
            let Self { name, capability, .. } = gpu;
            let advice = "use a newer GPU, or compile the model for the CPU";
            let reason = format!("{name} is too old: it is sm_{capability}, and Onrush needs sm_80 or later; {advice}");
            return Err(refusal(index, &reason));
        }
        Ok(gpu)
    }

    /// Why this GPU cannot run a part, if the index shows that it cannot.
    pub fn obstacle(&self, part: &Part) -> Option<String> {
        let (Self { name, capability: has, .. }, code) = (self, &part.target);
        capability(part)
            .is_none_or(|needed| needed > *has)
            .then(|| format!("the artifact's code for {code} needs a newer GPU than {name}, which is sm_{has}"))
    }

    /// The same for what only its manifest shows.
    pub fn lack_of_room(&self, target: &TargetCode) -> Option<String> {
        let (Self { name, shared_bytes, .. }, code) = (self, &target.name);
        let needed = target.kernels.iter().filter_map(|kernel| kernel.block).map(|block| block.shared_bytes).max()?;
        (needed > *shared_bytes).then(|| {
            format!(
                "the artifact's code for {code} needs {needed} bytes of shared memory, and {name} has {shared_bytes}"
            )
        })
    }

    pub(super) fn context(&self) -> Result<Arc<Context>, Error> {
        let mut handle = ptr::null_mut();
        // SAFETY: this writes one pointer.
        check(unsafe { cu::cuDevicePrimaryCtxRetain(&mut handle, self.device) }, "open the GPU")?;
        Ok(Arc::new(Context { index: self.index, device: self.device, handle }))
    }
}

/// The least that the code needs, or nothing if it needs what this runtime has not heard of.
pub(crate) fn capability(part: &Part) -> Option<u32> {
    let parse = |feature: &String| feature.strip_prefix("sm_")?.parse::<u32>().ok();
    part.features.iter().try_fold(0, |most, feature| Some(parse(feature)?.max(most)))
}

fn refusal(index: u32, reason: &str) -> Error {
    Error::Unsupported(format!("cannot run on cuda:{index}: {reason}"))
}

/// A share in a GPU's primary context, which is the one that other libraries in the process use too.
#[derive(Debug)]
pub(super) struct Context {
    pub index: u32,
    device: CUdevice,
    handle: CUcontext,
}

// SAFETY: a context may be current on any number of threads at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Makes the context current on this thread until the result is dropped.
    pub fn enter(&self) -> Result<Current<'_>, Error> {
        // SAFETY: the context is retained.
        check(unsafe { cu::cuCtxPushCurrent_v2(self.handle) }, "use the GPU")?;
        Ok(Current(PhantomData))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this balances the retain. Each handle of the context keeps it alive, so none is left.
        unsafe { cu::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// The pointer keeps it on its thread.
pub(super) struct Current<'a>(PhantomData<(&'a Context, *const ())>);

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: this balances the push, on the same thread, and writes one pointer.
        unsafe { cu::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    }
}
