//! A wrong input is refused with its name and the cause.

use onrush_artifact::*;
use onrush_runtime::{Session, Tensor};

use crate::workshop::*;

#[test]
fn each_mistake_is_named_and_leaves_the_session_usable() {
    let mut piece = plus_two();
    piece.manifest.entries[0].inputs = vec![port("x", DType::F32, &[(1, 8)]), port("mask", DType::Bool, &[(2, 2)])];
    let mut session = Session::new(&piece.load());
    let zeros = |dtype, shape: &[usize]| Tensor::zeros(dtype, shape).unwrap();
    let (x, mask) = (floats(&[1.0]), zeros(DType::Bool, &[2]));
    let cases: [(&[(&str, &Tensor)], &str); 9] = [
        (&[("X", &x)], "the model has no input 'X'; it takes 'x', 'mask'"),
        (&[("x", &x), ("x", &x)], "input 'x' is given twice"),
        (&[], "inputs 'x', 'mask' are missing"),
        (&[("mask", &mask)], "input 'x' is missing; the model takes x: float32[n=1..8]"),
        (&[("x", &zeros(DType::F64, &[1]))], "input 'x' has dtype float64, but the model expects float32"),
        (
            &[("x", &zeros(DType::F32, &[1, 1]))],
            "input 'x' has shape [1, 1], of rank 2, but the model expects rank 1 (x: float32[n=1..8])",
        ),
        (
            &[("x", &zeros(DType::F32, &[9]))],
            "input 'x' has shape [9], but the size of axis 0 ('n') must be from 1 to 8",
        ),
        (&[("mask", &zeros(DType::Bool, &[3]))], "input 'mask' has shape [3], but the size of axis 0 must be 2"),
        (
            &[("mask", &Tensor::from_bytes(DType::Bool, &[2], &[1, 255]).unwrap())],
            "input 'mask' has the byte 255 at element 1, but the bytes of bool are 0 to 1",
        ),
    ];
    for (inputs, message) in cases {
        assert_eq!(run(&mut session, inputs).unwrap_err().to_string(), message);
        assert_eq!(run(&mut session, &[("mask", &mask), ("x", &x)]).unwrap(), [3.0]);
    }
}

#[test]
fn a_default_stands_in_for_an_input_that_is_left_out() {
    let mut piece = plus_two();
    piece.manifest.entries[0].inputs[0].default = Some(DefaultValue { weight: WeightId(0), shape: vec![3] });
    let mut session = Session::new(&piece.load());
    assert_eq!(run(&mut session, &[("x", &floats(&[7.0]))]).unwrap(), [9.0]);
    assert_eq!(run(&mut session, &[]).unwrap(), [3.0, 4.0, 5.0]);
}
