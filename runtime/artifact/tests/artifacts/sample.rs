//! An artifact with a step of each kind.

use onrush_artifact::*;

pub const CODE: &[u8] = b"pretend machine code";

pub fn dispatch(read: u32, write: u32) -> Step {
    Step::Dispatch(Dispatch {
        kernel: KernelId(0),
        reads: vec![BufferId(read), BufferId(1)],
        writes: vec![BufferId(write)],
        arguments: vec![DimId(1)],
        tiles: DimId(1),
        scratch: DimId(0),
        flops: DimId(1),
        bytes: DimId(3),
        nodes: vec![format!("node_{write}")],
    })
}

pub fn allocate(buffer: u32) -> Step {
    Step::Allocate { buffer: BufferId(buffer), bytes: DimId(3) }
}

fn plan() -> Plan {
    let slot = Place::Slot(SlotId(0));
    let places = [Place::Input(0), Place::Weight(WeightId(1)), slot, Place::Output(0), slot];
    let message = vec![Fragment::Text("too long: ".into()), Fragment::Value(DimId(1))];
    Plan {
        dims: vec![
            DimExpr::Constant(0),
            DimExpr::Axis { input: 0, axis: 0 },
            DimExpr::Constant(8),
            DimExpr::Mul(DimId(1), DimId(2)),
            DimExpr::Variable(VariableId(0)),
            DimExpr::Div(DimId(4), DimId(2)),
        ],
        variables: 1,
        slots: 1,
        buffers: places.map(|place| Buffer { dtype: DType::I64, place }).to_vec(),
        steps: vec![
            Step::Require(Requirement { condition: Condition::AtMost(DimId(1), DimId(2)), message }),
            allocate(2),
            dispatch(0, 2),
            Step::Read { variable: VariableId(0), from: BufferId(2) },
            allocate(3),
            Step::Branch {
                condition: Condition::Any(vec![Condition::Equal(DimId(4), DimId(0))]),
                then: vec![Step::Copy { from: BufferId(2), to: BufferId(3), bytes: DimId(3) }],
                otherwise: vec![dispatch(2, 3)],
            },
            Step::Loop {
                condition: Condition::AtMost(DimId(2), DimId(4)),
                body: vec![allocate(4), dispatch(3, 4), dispatch(4, 3), Step::Assign(vec![(VariableId(0), DimId(5))])],
            },
        ],
        output_shapes: vec![vec![DimId(1)]],
        ..Plan::default()
    }
}

pub fn manifest() -> Manifest {
    let shape = vec![Extent::new(Some("n".into()), 0, MAX_ELEMENTS)];
    let port = |name: &str, default| Port::new(name, DType::I64, shape.clone(), default);
    let weight = |name: &str, offset, size| WeightInfo { name: name.into(), dtype: DType::I64, offset, size };
    Manifest {
        compiler: "a test".into(),
        model: ModelInfo::default(),
        entries: vec![Entry {
            name: MAIN_ENTRY.into(),
            inputs: vec![port("x", Some(DefaultValue { weight: WeightId(0), shape: vec![2] }))],
            outputs: vec![port("y", None)],
            plans: vec![plan()],
        }],
        target: TargetCode {
            name: "x86-64-v2".into(),
            architecture: "x86_64".into(),
            features: vec!["sse4.2".into()],
            kernels: vec![KernelInfo { name: "scale".into(), offset: 8, size: 7, block: None }],
        },
        weights: vec![weight("x", 0, 16), weight("factor", 64, 8)],
        ..Manifest::default()
    }
}

/// Each byte of weight `i` is `i + 1`.
pub fn bytes() -> Vec<u8> {
    let (file, manifest) = (tempfile::NamedTempFile::new().unwrap(), manifest());
    let fill = |id: WeightId| vec![id.0 as u8 + 1; manifest.weights[id.index()].size as usize];
    write_one(file.path(), &manifest, CODE, |id, sink| sink.write_all(&fill(id))).unwrap();
    std::fs::read(file.path()).unwrap()
}
