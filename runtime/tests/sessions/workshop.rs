//! Makes artifacts whose kernels are Rust functions of this process: the code section only jumps to them.

use std::path::Path;

use onrush_artifact::*;
use onrush_runtime::{Error, Model, Session, Tensor, TensorView};

/// `buffers[2][i] = buffers[0][i] + buffers[1][i * arguments[0]]`, with one element to a tile. The sum passes through
/// the scratch, so threads that shared theirs would mix their results up.
pub unsafe extern "C" fn add(buffers: *const *mut u8, arguments: *const i64, begin: i64, end: i64, scratch: *mut u8) {
    // SAFETY: the plans of these tests pass three buffers of f32 that are long enough, an argument and some scratch.
    unsafe {
        let ([a, b, sum], scratch) = (*buffers.cast::<[*mut f32; 3]>(), scratch.cast::<f32>());
        for i in begin as isize..end as isize {
            scratch.write_volatile(*a.offset(i) + *b.offset(i * *arguments as isize));
            *sum.offset(i) = scratch.read_volatile();
        }
    }
}

fn jump_to(function: KernelFn) -> Vec<u8> {
    let address = (function as usize).to_le_bytes();
    if cfg!(target_arch = "x86_64") {
        // movabs rax, address; jmp rax
        [&[0x48, 0xb8][..], &address, &[0xff, 0xe0]].concat()
    } else {
        // ldr x16, 8; br x16
        [&0x5800_0050_u32.to_le_bytes()[..], &0xd61f_0200_u32.to_le_bytes(), &address].concat()
    }
}

pub fn port(name: &str, dtype: DType, shape: &[(i64, i64)]) -> Port {
    let shape = shape.iter().map(|&(min, max)| Extent::new((min != max).then(|| "n".into()), min, max)).collect();
    Port::new(name, dtype, shape, None)
}

pub fn vector(name: &str) -> Port {
    port(name, DType::F32, &[(0, MAX_ELEMENTS)])
}

/// A plan in the making. Weight 0 holds 1, 2, 3 and so on, as f32.
#[derive(Default)]
pub struct Draft(pub Plan);

impl Draft {
    pub fn dim(&mut self, expr: DimExpr) -> DimId {
        self.0.dims.push(expr);
        DimId(self.0.dims.len() as u32 - 1)
    }

    pub fn constant(&mut self, value: i64) -> DimId {
        self.dim(DimExpr::Constant(value))
    }

    pub fn length(&mut self, input: u32) -> DimId {
        self.dim(DimExpr::Axis { input, axis: 0 })
    }

    pub fn bytes(&mut self, length: DimId) -> DimId {
        let four = self.constant(4);
        self.dim(DimExpr::Mul(length, four))
    }

    pub fn buffer(&mut self, dtype: DType, place: Place) -> BufferId {
        self.0.buffers.push(Buffer { dtype, place });
        BufferId(self.0.buffers.len() as u32 - 1)
    }

    pub fn allocate(&mut self, place: Place, length: DimId) -> BufferId {
        let (buffer, bytes) = (self.buffer(DType::F32, place), self.bytes(length));
        self.0.steps.push(Step::Allocate { buffer, bytes });
        match place {
            Place::Output(_) => self.0.output_shapes.push(vec![length]),
            Place::Slot(slot) => self.0.slots = self.0.slots.max(slot.0 + 1),
            _ => {}
        }
        buffer
    }

    /// It claims enough work to be shared between threads.
    pub fn add(&mut self, [a, b, sum]: [BufferId; 3], stride: i64, length: DimId) -> Step {
        Step::Dispatch(Dispatch {
            kernel: KernelId(0),
            reads: vec![a, b],
            writes: vec![sum],
            arguments: vec![self.constant(stride)],
            tiles: length,
            scratch: self.constant(4),
            flops: self.constant(1 << 30),
            bytes: self.bytes(length),
            nodes: vec![format!("sum_{}", sum.0)],
        })
    }
}

/// `y = x + 2`, by way of a slot.
pub fn plus_two() -> Workpiece {
    let mut draft = Draft::default();
    let n = draft.length(0);
    let [x, one] = [Place::Input(0), Place::Weight(WeightId(0))].map(|place| draft.buffer(DType::F32, place));
    let [middle, y] = [Place::Slot(SlotId(0)), Place::Output(0)].map(|place| draft.allocate(place, n));
    let steps = [draft.add([x, one, middle], 0, n), draft.add([middle, one, y], 0, n)];
    draft.0.steps.extend(steps);
    Workpiece::new(vec![vector("x")], vec![draft.0])
}

/// An artifact with one output, `y`.
pub struct Workpiece {
    pub manifest: Manifest,
    pub kernel: KernelFn,
    /// The code instead, for a GPU.
    pub ptx: Option<String>,
}

impl Workpiece {
    pub fn new(inputs: Vec<Port>, plans: Vec<Plan>) -> Self {
        let kernels = vec![KernelInfo { name: "add".into(), offset: 0, size: jump_to(add).len() as u64, block: None }];
        let architecture = std::env::consts::ARCH.into();
        let manifest = Manifest {
            entries: vec![Entry { name: MAIN_ENTRY.into(), inputs, outputs: vec![vector("y")], plans }],
            target: TargetCode { name: "test".into(), architecture, features: vec![], kernels },
            weights: vec![WeightInfo { name: "counting".into(), dtype: DType::F32, offset: 0, size: 12 }],
            ..Manifest::default()
        };
        Self { manifest, kernel: add, ptx: None }
    }

    pub fn write(&self, path: &Path) {
        let count = self.manifest.weights[0].size / 4;
        let weight: Vec<_> = (1..=count).flat_map(|value| (value as f32).to_le_bytes()).collect();
        let code = self.ptx.clone().map_or_else(|| jump_to(self.kernel), String::into_bytes);
        write_one(path, &self.manifest, &code, |_, sink| sink.write_all(&weight)).unwrap();
    }

    pub fn load(&self) -> Model {
        let file = tempfile::NamedTempFile::new().unwrap();
        self.write(file.path());
        Model::load(file.path()).unwrap()
    }
}

pub fn run(session: &mut Session, inputs: &[(&str, &Tensor)]) -> Result<Vec<f32>, Error> {
    let views: Vec<(&str, TensorView)> = inputs.iter().map(|&(name, tensor)| (name, tensor.view())).collect();
    Ok(session.run(&views)?[0].as_slice()?.to_vec())
}

pub fn floats(values: &[f32]) -> Tensor {
    Tensor::new(&[values.len()], values).unwrap()
}
