//! The driver's objects, each of which is released when it is dropped.

use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cudarc::driver::sys::{
    CUevent, CUevent_flags, CUfunction, CUfunction_attribute, CUgraphExec, CUjit_option, CUmodule, CUresult, CUstream,
    CUstream_flags, CUstreamCaptureMode,
};
use onrush_artifact::Block;

use super::driver::{check, cu, failure};
use super::gpu::Context;
use crate::Error;

/// A place in a GPU's memory.
pub(super) type Address = u64;

#[derive(Debug)]
struct Owned<T: Copy> {
    raw: T,
    release: unsafe fn(T) -> CUresult,
    context: Arc<Context>,
}

// SAFETY: the driver's objects belong to a context and not to a thread, and it locks them as needed. The exception is
// a graph, which is only used through `&mut`.
unsafe impl<T: Copy> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T: Copy> Sync for Owned<T> {}

impl<T: Copy + Default> Owned<T> {
    /// `release` must be what undoes `create`.
    fn new(
        context: &Arc<Context>,
        release: unsafe fn(T) -> CUresult,
        create: impl FnOnce(&mut T) -> CUresult,
    ) -> Result<Self, CUresult> {
        let mut raw = T::default();
        match create(&mut raw) {
            CUresult::CUDA_SUCCESS => Ok(Self { raw, release, context: context.clone() }),
            status => Err(status),
        }
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // That fails only if the driver has shut down, and with it all that it held.
        if let Ok(_current) = self.context.enter() {
            // SAFETY: the object is ours, and no work that uses it is under way.
            unsafe { (self.release)(self.raw) };
        }
    }
}

/// Memory on the device, aligned to at least 256 bytes.
#[derive(Debug)]
pub(super) struct Allocation {
    address: Owned<Address>,
    pub bytes: usize,
    /// No other allocation has the same, although a later one may have the same address.
    pub serial: u64,
}

impl Allocation {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self, Error> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let bytes = bytes.max(1);
        // SAFETY: this writes one address.
        match Owned::new(context, cu::cuMemFree_v2, |address| unsafe { cu::cuMemAlloc_v2(address, bytes) }) {
            Ok(address) => Ok(Self { address, bytes, serial: SERIAL.fetch_add(1, Ordering::Relaxed) }),
            // A size beyond the address space counts as an invalid value.
            Err(CUresult::CUDA_ERROR_OUT_OF_MEMORY | CUresult::CUDA_ERROR_INVALID_VALUE) => {
                let (mut free, mut total) = (0, 0);
                // SAFETY: this writes two integers.
                check(unsafe { cu::cuMemGetInfo_v2(&mut free, &mut total) }, "allocate memory")?;
                Err(Error::OutOfDeviceMemory { device: crate::Device::Cuda(context.index), bytes, free })
            }
            Err(status) => Err(failure(status, "allocate memory")),
        }
    }

    pub fn address(&self) -> Address {
        self.address.raw
    }
}

/// Zeroed memory of the host's that stays in place, so that the device can copy it while the host goes on.
#[derive(Debug)]
pub(super) struct Pinned(Owned<*mut c_void>);

impl Pinned {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self, Error> {
        // SAFETY: this writes one pointer.
        let memory = Owned::new(context, cu::cuMemFreeHost, |start| unsafe { cu::cuMemHostAlloc(start, bytes, 0) });
        let memory = Self(memory.map_err(|status| failure(status, "pin the host's memory"))?);
        // SAFETY: it is new, and this long.
        unsafe { memory.as_ptr().write_bytes(0, bytes) };
        Ok(memory)
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.0.raw.cast()
    }
}

/// A queue of work, which never waits for the default stream that other libraries may use.
#[derive(Debug)]
pub(super) struct Stream(Owned<CUstream>);

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Self, Error> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: this writes one pointer.
        let stream = Owned::new(context, cu::cuStreamDestroy_v2, |stream| unsafe { cu::cuStreamCreate(stream, flags) });
        stream.map(Self).map_err(|status| failure(status, "create a stream"))
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    pub fn raw(&self) -> CUstream {
        self.0.raw
    }

    /// Blocks until all the work so far is done. This is where a kernel's fault comes to light.
    pub fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the stream is live.
        check(unsafe { cu::cuStreamSynchronize(self.0.raw) }, "finish the work")
    }

    /// Makes the event stand for all the work so far.
    pub fn record(&self, event: &Event) -> Result<(), Error> {
        // SAFETY: both are live.
        check(unsafe { cu::cuEventRecord(event.0.raw, self.0.raw) }, "record an event")
    }

    /// Holds later work back until what the event now stands for is done. The host goes on.
    pub fn follow(&self, event: &Event) -> Result<(), Error> {
        // SAFETY: both are live.
        check(unsafe { cu::cuStreamWaitEvent(self.0.raw, event.0.raw, 0) }, "wait for an event")
    }

    pub fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<(), Error> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: no memory of the host's is involved.
        check(unsafe { cu::cuMemcpyDtoDAsync_v2(to, from, bytes, self.0.raw) }, "copy within the GPU")
    }

    /// # Safety
    /// The bytes must stay as they are until the copy is done.
    pub unsafe fn upload(&self, from: *const u8, to: Address, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        check(unsafe { cu::cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, self.0.raw) }, "copy to the GPU")
    }

    /// # Safety
    /// The bytes must be left alone, and not freed, until the copy is done.
    pub unsafe fn download(&self, from: Address, to: *mut u8, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        check(unsafe { cu::cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, self.0.raw) }, "copy from the GPU")
    }

    /// # Safety
    /// There must be a pointer to 64 bits for each of the kernel's parameters.
    pub unsafe fn launch(&self, kernel: &Kernel, blocks: u32, parameters: &mut [*mut c_void]) -> Result<(), Error> {
        let (Block { threads, shared_bytes }, stream) = (kernel.block, self.0.raw);
        let (values, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the caller's promise. The driver copies the parameters before it returns.
        match unsafe {
            cu::cuLaunchKernel(kernel.function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, values, extra)
        } {
            CUresult::CUDA_SUCCESS => Ok(()),
            status => Err(failure(status, &format!("launch the kernel {:?}", kernel.name))),
        }
    }

    /// Makes a graph of the work that `enqueue` gives this stream, and runs none of it. `enqueue` must not allocate
    /// device memory or wait. Other threads may do either meanwhile.
    pub fn capture(&self, enqueue: impl FnOnce() -> Result<(), Error>) -> Result<Graph, Error> {
        let (stream, mode) = (self.0.raw, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
        // SAFETY: the stream is live.
        check(unsafe { cu::cuStreamBeginCapture_v2(stream, mode) }, "capture a graph")?;
        let enqueued = enqueue();
        // SAFETY: this ends the capture on the thread that began it, even one that has failed, and writes one pointer.
        let graph = Owned::new(self.context(), cu::cuGraphDestroy, |it| unsafe { cu::cuStreamEndCapture(stream, it) });
        enqueued?;
        // SAFETY: this writes one pointer. The result does not need the graph that it is made from.
        let instantiate = |graph, ready: &mut _| unsafe { cu::cuGraphInstantiateWithFlags(ready, graph, 0) };
        graph
            .and_then(|graph| Owned::new(self.context(), cu::cuGraphExecDestroy, |ready| instantiate(graph.raw, ready)))
            .map(Graph)
            .map_err(|status| failure(status, "capture a graph"))
    }

    pub fn replay(&self, graph: &mut Graph) -> Result<(), Error> {
        // SAFETY: both are live, and the graph refers to no memory of the host's.
        check(unsafe { cu::cuGraphLaunch(graph.0.raw, self.0.raw) }, "launch a graph")
    }
}

/// Work that is launched with one call. It may be dropped while it runs.
#[derive(Debug)]
pub(super) struct Graph(Owned<CUgraphExec>);

/// A point in a stream. Until it is first recorded, it counts as passed.
#[derive(Debug)]
pub(super) struct Event(Owned<CUevent>);

impl Event {
    pub fn new(context: &Arc<Context>) -> Result<Self, Error> {
        Self::with_flags(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    /// One that notes the time, which costs more.
    pub fn timed(context: &Arc<Context>) -> Result<Self, Error> {
        Self::with_flags(context, CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn with_flags(context: &Arc<Context>, flags: CUevent_flags) -> Result<Self, Error> {
        // SAFETY: this writes one pointer.
        let event = Owned::new(context, cu::cuEventDestroy_v2, |it| unsafe { cu::cuEventCreate(it, flags as u32) });
        event.map(Self).map_err(|status| failure(status, "create an event"))
    }

    pub fn synchronize(&self) -> Result<(), Error> {
        // SAFETY: the event is live.
        check(unsafe { cu::cuEventSynchronize(self.0.raw) }, "finish the work")
    }

    /// Both must be timed, and passed.
    pub fn since(&self, start: &Event) -> Result<Duration, Error> {
        let mut milliseconds = 0.0;
        // SAFETY: both are live, and this writes one float.
        check(unsafe { cu::cuEventElapsedTime(&mut milliseconds, start.0.raw, self.0.raw) }, "time a kernel")?;
        Ok(Duration::from_nanos((milliseconds * 1e6) as u64))
    }
}

/// A kernel that the driver has compiled for the GPU.
#[derive(Debug)]
pub(super) struct Kernel {
    name: CString,
    function: CUfunction,
    block: Block,
    _module: Owned<CUmodule>,
}

// SAFETY: the function belongs to the module, which may be shared.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
    pub fn load(context: &Arc<Context>, ptx: &CStr, name: CString, block: Block) -> Result<Self, Error> {
        let action = format!("compile the kernel {name:?}");
        let mut log = [0_u8; 4096];
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        // An integer is passed in the place of a pointer.
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len() - 1)];
        // SAFETY: the text ends in a NUL, there are two options, and the driver is told the length of the log.
        let module = Owned::new(context, cu::cuModuleUnload, |module| unsafe {
            cu::cuModuleLoadDataEx(module, ptx.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
        });
        let module = module.map_err(|status| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            Error::Device(format!("{}\n{log}", failure(status, &action)).trim_end().to_owned())
        })?;

        let mut function = ptr::null_mut();
        // SAFETY: the module is live, the name ends in a NUL, and this writes one pointer.
        check(unsafe { cu::cuModuleGetFunction(&mut function, module.raw, name.as_ptr()) }, &action)?;
        // Unless it asks, a kernel gets no more than 48 KiB.
        if block.shared_bytes > 0 {
            let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is live.
            check(unsafe { cu::cuFuncSetAttribute(function, attribute, block.shared_bytes as i32) }, &action)?;
        }
        Ok(Self { name, function, block, _module: module })
    }
}
