//! The runtime on the simulated GPU, with a kernel that is written by hand.

mod checks;
mod refusals;
mod work;

use gpu_sim::{Settings, Sim};
use onrush_artifact::*;
use onrush_runtime::{Error, LoadOptions, Model};

use crate::workshop::Workpiece;

/// [`crate::workshop::add`] for a GPU.
const ADD: &str = "
.version 8.0
.target sm_80
.address_size 64
.visible .entry add(.param .u64 a, .param .u64 b, .param .u64 sum, .param .u64 stride, .param .u64 scratch)
{
    .reg .b32 %r<1>;
    .reg .f32 %f<4>;
    .reg .b64 %rd<7>;
    ld.param.u64 %rd0, [a];
    ld.param.u64 %rd1, [b];
    ld.param.u64 %rd2, [sum];
    ld.param.u64 %rd3, [stride];
    ld.param.u64 %rd4, [scratch];
    mov.u32 %r0, %ctaid.x;
    mul.wide.u32 %rd5, %r0, 4;
    mul.lo.s64 %rd6, %rd5, %rd3;
    add.s64 %rd0, %rd0, %rd5;
    add.s64 %rd1, %rd1, %rd6;
    add.s64 %rd2, %rd2, %rd5;
    add.s64 %rd4, %rd4, %rd5;
    ld.global.f32 %f0, [%rd0];
    ld.global.f32 %f1, [%rd1];
    add.rn.f32 %f2, %f0, %f1;
    st.global.f32 [%rd4], %f2;
    ld.global.f32 %f3, [%rd4];
    st.global.f32 [%rd2], %f3;
    ret;
}
\0";

fn simulator() -> Sim {
    Sim::new(Settings::default())
}

impl Workpiece {
    /// The same plans, for `sm_80`.
    fn on_gpu(mut self) -> Self {
        let block = Some(Block { threads: 1, shared_bytes: 0 });
        self.manifest.target = TargetCode {
            name: "cuda:sm_80".into(),
            architecture: CUDA_ARCHITECTURE.into(),
            features: vec!["sm_80".into()],
            kernels: vec![KernelInfo { name: "add".into(), offset: 0, size: ADD.len() as u64, block }],
        };
        self.ptx = Some(ADD.into());
        self
    }

    fn load_on(&self, device: &str) -> Result<Model, Error> {
        let (file, mut options) = (tempfile::NamedTempFile::new().unwrap(), LoadOptions::default());
        options.device = Some(device.parse().unwrap());
        self.write(file.path());
        Model::from_bytes_with(&std::fs::read(file.path()).unwrap(), &options)
    }

    fn host_steps(&self) -> usize {
        self.manifest.host_steps(&self.manifest.entries[0].plans[0]).len()
    }
}
