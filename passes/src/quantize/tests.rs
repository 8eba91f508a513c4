use onrush_ir::dim::dims;
use onrush_ir::interpret::run_graph;
use onrush_ir::{Tensor, Type};

use super::*;

/// How a parameter is laid out: absent, one value, or one for each position along an axis.
#[derive(Clone, Copy)]
enum Spread {
    Absent,
    Single,
    Along(usize),
}

use Spread::{Absent, Along, Single};

struct Case {
    graph: Graph,
    inputs: Vec<Tensor>,
    rng: fastrand::Rng,
}

impl Case {
    fn new() -> Case {
        Case { graph: Graph::default(), inputs: vec![], rng: fastrand::Rng::with_seed(7) }
    }

    /// Random bytes, or small powers of two, with which float arithmetic is exact.
    fn input(&mut self, dtype: DType, shape: &[i64]) -> Value {
        let sizes: Vec<usize> = shape.iter().map(|&size| size as usize).collect();
        let elements = (0..shape.iter().product::<i64>()).map(|_| match dtype {
            DType::F32 => Scalar::float(dtype, 0.5f64.powi(self.rng.i32(0..4))),
            _ => Scalar::int(dtype, self.rng.u8(..)),
        });
        self.inputs.push(Tensor::collect(dtype, &sizes, elements));
        self.graph.input(self.inputs.len() - 1, Type::new(dtype, dims(shape)))
    }

    fn dequantized(&mut self, dtype: DType, shape: &[i64], zero: Spread, scale: Spread) -> Value {
        let codes = self.input(dtype, shape);
        let mut value = self.graph.cast(codes, DType::F32);
        for (op, dtype, spread) in [(Binary::Sub, dtype, zero), (Binary::Mul, DType::F32, scale)] {
            let own: Vec<i64> = match spread {
                Absent => continue,
                Single => vec![],
                Along(axis) => (0..shape.len()).map(|at| if at == axis { shape[at] } else { 1 }).collect(),
            };
            let parameter = self.input(dtype, &own);
            let parameter = self.graph.cast(parameter, DType::F32);
            let parameter = self.graph.broadcast(parameter, &dims(shape));
            value = self.graph.binary(op, value, parameter);
        }
        value
    }

    /// Checks that the pass keeps the value, and says whether it moved the product onto codes.
    fn moves(mut self, product: Value) -> bool {
        self.graph.outputs = vec![product];
        let after = quantize(&self.graph, &"x86-64-v3".parse().unwrap());
        after.verify().unwrap();
        assert_eq!(run_graph(&after, &self.inputs).unwrap(), run_graph(&self.graph, &self.inputs).unwrap());
        let (_, product) = after.nodes().find(|(_, node)| matches!(node.op, Op::Contract | Op::Conv { .. })).unwrap();
        product.operands.iter().map(|&operand| after.dtype(operand)).eq([DType::U8, DType::I8])
    }
}

const PAIRS: [(DType, DType); 4] =
    [(DType::U8, DType::I8), (DType::U8, DType::U8), (DType::I8, DType::I8), (DType::I8, DType::U8)];

#[test]
fn a_product_moves_onto_codes_with_parameters_per_row_and_column() {
    for (left, right) in PAIRS {
        for (rows, columns) in [(Absent, Absent), (Single, Absent), (Absent, Single), (Along(1), Along(0))] {
            let mut case = Case::new();
            let a = case.dequantized(left, &[2, 3, 7], rows, Along(1));
            let b = case.dequantized(right, &[5, 7], columns, Along(0));
            let b = case.graph.transpose(b, &[1, 0]);
            let product = case.graph.contract(a, b);
            assert!(case.moves(product));
        }
    }
}

#[test]
fn a_padded_convolution_in_groups_moves_onto_codes() {
    for (left, right) in PAIRS {
        for (image, filters) in [(Absent, Absent), (Single, Absent), (Single, Along(0))] {
            let mut case = Case::new();
            let x = case.dequantized(left, &[2, 4, 5, 6], image, Single);
            let w = case.dequantized(right, &[6, 2, 3, 2], filters, Along(0));
            let axis = |size, stride, dilation| WindowAxis { size: Dim::new(size), stride, dilation, before: Dim::ONE };
            let product = case.graph.conv(x, w, 2, vec![axis(3, 2, 1), axis(2, 1, 2)], &dims(&[2, 6, 3, 7]));
            assert!(case.moves(product));
        }
    }
}

#[test]
fn a_reshape_is_seen_through_unless_it_mixes_scales_into_the_sum() {
    for (axis, is_moved) in [(0, true), (1, false), (2, false)] {
        let mut case = Case::new();
        let a = case.dequantized(DType::U8, &[2, 3, 4], Single, Along(axis));
        let a = case.graph.reshape(a, &dims(&[2, 12]));
        let b = case.dequantized(DType::I8, &[12, 5], Absent, Single);
        let product = case.graph.contract(a, b);
        assert_eq!(case.moves(product), is_moved);
    }
}

#[test]
fn an_offset_that_is_no_code_stays_in_floats() {
    for offset in [0.5, 300.0] {
        let mut case = Case::new();
        let a = case.dequantized(DType::U8, &[2, 3], Absent, Absent);
        let offset = case.graph.constant(Scalar::float(DType::F32, offset));
        let a = case.graph.binary(Binary::Sub, a, offset);
        let b = case.dequantized(DType::I8, &[3, 2], Absent, Single);
        let product = case.graph.contract(a, b);
        assert!(!case.moves(product));
    }
}
