//! Thin wrappers over the driver's calls.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

pub use cudarc::driver::sys::{self as cu, CUresult as Status};
use gpu_sim::{Settings, Sim};

/// Calls the driver, and gives its status.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        // SAFETY: the tests pass valid host pointers, and the simulator checks all else.
        unsafe { $crate::gpu::cu::$name($($argument),*) }
    };
}

/// Calls the driver, which must succeed.
macro_rules! ok {
    ($($call:tt)*) => {
        assert_eq!($crate::gpu::call!($($call)*), $crate::gpu::Status::CUDA_SUCCESS)
    };
}

/// Likewise for a call whose first argument takes its result.
macro_rules! make {
    ($name:ident($($argument:expr),*)) => {{
        let mut result = Default::default();
        $crate::gpu::ok!($name(&mut result $(, $argument)*));
        result
    }};
}

pub(crate) use {call, make, ok};

/// A module whose kernel runs `body`, where
/// - `%t` is the thread's index and `%c` the block's;
/// - `%in` and `%out` are the two buffers, and `%src` and `%dst` their `%t`th words;
/// - `%base` is dynamic shared memory, and `%own` its `%t`th word.
pub fn module(prelude: &str, body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.extern .shared .align 16 .b8 memory[];\n{prelude}
        .visible .entry test(.param .u64 input, .param .u64 output) {{
            .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<20>, %t, %c, %base, %own; .reg .b64 %d<4>, %in, %out, %src, %dst;
            ld.param.u64 %in, [input]; ld.param.u64 %out, [output];
            mov.u32 %t, %tid.x; mov.u32 %c, %ctaid.x; mov.u32 %base, memory; mad.lo.u32 %own, %t, 4, %base;
            mad.wide.u32 %src, %t, 4, %in; mad.wide.u32 %dst, %t, 4, %out;
            {body}
            ret;
        }}"
    )
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub blocks: u32,
    pub threads: u32,
    pub shared: u32,
}

pub const WARP: Shape = Shape { blocks: 1, threads: 32, shared: 4096 };
pub const TWO_WARPS: Shape = Shape { threads: 64, ..WARP };

pub struct Gpu {
    pub sim: Sim,
    pub stream: cu::CUstream,
}

impl Gpu {
    pub fn new() -> Gpu {
        Gpu::with(Settings::default())
    }

    pub fn with(settings: Settings) -> Gpu {
        Gpu::on(0, settings)
    }

    pub fn on(device: i32, settings: Settings) -> Gpu {
        let sim = Sim::new(settings);
        ok!(cuInit(0));
        enter(device);
        Gpu { sim, stream: make!(cuStreamCreate(1)) }
    }

    pub fn load(&self, text: &str) -> Result<cu::CUfunction, Status> {
        let (text, mut module) = (CString::new(text).unwrap(), null_mut());
        call!(cuModuleLoadData(&mut module, text.as_ptr().cast())).result().map_err(|error| error.0)?;
        Ok(make!(cuModuleGetFunction(module, c"test".as_ptr())))
    }

    pub fn kernel(&self, body: &str) -> cu::CUfunction {
        self.load(&module("", body)).unwrap()
    }

    pub fn allocate(&self, words: usize) -> u64 {
        make!(cuMemAlloc_v2(words * 4))
    }

    pub fn upload(&self, words: &[u32]) -> u64 {
        let address = self.allocate(words.len());
        ok!(cuMemcpyHtoDAsync_v2(address, words.as_ptr().cast(), words.len() * 4, self.stream));
        ok!(cuStreamSynchronize(self.stream));
        address
    }

    pub fn download(&self, address: u64, count: usize) -> Vec<u32> {
        let mut words = vec![0; count];
        ok!(cuMemcpyDtoHAsync_v2(words.as_mut_ptr().cast(), address, count * 4, self.stream));
        words
    }

    /// Runs a kernel, and returns the first words of its output.
    pub fn run(&self, kernel: cu::CUfunction, shape: Shape, input: &[u32], count: usize) -> Vec<u32> {
        let output = self.allocate(4096);
        assert_eq!(launch(kernel, shape, [self.upload(input), output], self.stream), Status::CUDA_SUCCESS);
        self.download(output, count)
    }

    /// Checks that there has been one fault, and that it says all of this.
    #[track_caller]
    pub fn expect_fault(&self, phrases: &[&str]) {
        let faults = self.sim.take_faults();
        assert!(
            faults.len() == 1 && phrases.iter().all(|phrase| faults[0].contains(phrase)),
            "{faults:?}: {phrases:?}"
        );
    }
}

/// Makes a device's context current.
pub fn enter(device: i32) {
    let context = make!(cuDevicePrimaryCtxRetain(device));
    ok!(cuCtxSetCurrent(context));
}

pub fn launch(kernel: cu::CUfunction, shape: Shape, mut buffers: [u64; 2], stream: cu::CUstream) -> Status {
    let mut arguments = buffers.each_mut().map(|buffer| std::ptr::from_mut(buffer).cast::<c_void>());
    let Shape { blocks, threads, shared } = shape;
    call!(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, shared, stream, arguments.as_mut_ptr(), null_mut()))
}

/// Each thread's `%r0` after `body`, which may read the words 0, 1, 2, ... from `%in`.
pub fn per_thread(shape: Shape, body: &str) -> Vec<u32> {
    let gpu = Gpu::new();
    let kernel = gpu.kernel(&format!("{body} st.global.u32 [%dst], %r0;"));
    gpu.run(kernel, shape, &counting(4096), shape.threads as usize)
}

pub fn counting(count: u32) -> Vec<u32> {
    (0..count).collect()
}
