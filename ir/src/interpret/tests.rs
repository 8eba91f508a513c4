use super::*;
use crate::dim::dims;
use crate::graph::{Attention, Carried, Coordinate, Merged, WindowAxis};
use crate::{Binary, Fragment, Reducer, Requirement};

fn tensor(dtype: DType, shape: &[usize], elements: &[f64]) -> Tensor {
    Tensor::collect(dtype, shape, elements.iter().map(|&x| Scalar::float(DType::F64, x)))
}

fn constant(graph: &mut Graph, dtype: DType, shape: &[usize], elements: &[f64]) -> Value {
    graph.constant(crate::Weight::new("", tensor(dtype, shape, elements)))
}

/// The elements of what `build` makes of the matrix `[[1, 2, 3], [4, 5, 6]]`.
fn result(build: impl FnOnce(&mut Graph, Value) -> Value) -> Vec<f64> {
    let mut graph = Graph::default();
    let x = constant(&mut graph, DType::F32, &[2, 3], &[1., 2., 3., 4., 5., 6.]);
    graph.outputs = vec![build(&mut graph, x)];
    graph.verify().unwrap();
    run_graph(&graph, &[]).unwrap()[0].iter().map(Scalar::to_f64).collect()
}

fn window(size: i64, stride: i64, dilation: i64, before: i64) -> WindowAxis {
    WindowAxis { size: size.into(), stride, dilation, before: before.into() }
}

#[test]
fn views_move_elements() {
    assert_eq!(result(|g, x| g.transpose(x, &[1, 0])), [1., 4., 2., 5., 3., 6.]);
    assert_eq!(result(|g, x| g.slice(x, &dims(&[1, 2]), &dims(&[1, -2]), &dims(&[1, 2]))), [6., 4.]);
    assert_eq!(result(|g, _| g.iota(&dims(&[2, 2]), 0)), [0., 0., 1., 1.]);
    let padded = result(|g, x| {
        let fill = g.constant(Scalar::float(DType::F32, 9.));
        g.pad(x, &dims(&[-1, 1]), &dims(&[2, 3]), fill)
    });
    assert_eq!(padded, [9., 4., 5., 9., 9., 9.]);
    let joined = result(|g, x| {
        let column = g.narrow(x, 1, 0, 1);
        let x = g.update_slice(x, column, &dims(&[0, 2]));
        g.concat(&[column, x], 1)
    });
    assert_eq!(joined, [1., 1., 2., 1., 4., 4., 5., 4.]);
}

#[test]
fn gathers_clamp_and_scatters_drop() {
    let coordinates = [Coordinate::Axis(0), Coordinate::Lookup];
    let indices = |g: &mut Graph| constant(g, DType::I64, &[2, 3], &[1., 1., 7., -1., 2., 0.]);
    let gathered = result(|g, x| {
        let indices = indices(g);
        g.gather(x, &coordinates, &[indices], &dims(&[2, 3]))
    });
    assert_eq!(gathered, [2., 2., 3., 4., 6., 4.]);
    for (combine, expected) in [(None, [1., 2., 3., 6., 5., 5.]), (Some(Reducer::Sum), [1., 5., 3., 10., 5., 11.])] {
        let scattered = result(|g, x| {
            let indices = indices(g);
            g.scatter([x, x], &coordinates, &[indices], combine)
        });
        assert_eq!(scattered, expected);
    }
}

#[test]
fn reductions_combine_and_order() {
    assert_eq!(result(|g, x| g.reduce(Reducer::Product, x, &[0])), [4., 10., 18.]);
    assert_eq!(result(|g, x| g.scan(Reducer::Sum, x, 1)), [1., 3., 6., 4., 9., 15.]);
    assert_eq!(result(|g, x| g.window(Reducer::Min, x, vec![window(2, 2, 1, 1)], &dims(&[2, 2]))), [1., 2., 4., 5.]);
    for (descending, expected) in [(false, [3., 0., 2., 1.]), (true, [1., 0., 2., 3.])] {
        let order = result(|g, _| {
            let x = constant(g, DType::F32, &[4], &[0., f64::NAN, -0., -1.]);
            g.sort(x, descending)
        });
        assert_eq!(order, expected);
    }
}

#[test]
fn products_sum_over_depth_and_windows() {
    let gram = result(|g, x| {
        let transposed = g.transpose(x, &[1, 0]);
        g.contract(x, transposed)
    });
    assert_eq!(gram, [14., 32., 32., 77.]);
    let depthwise = result(|g, x| {
        let image = g.reshape(x, &dims(&[1, 2, 3]));
        let filters = constant(g, DType::F32, &[2, 1, 2], &[1., 10., 100., 1.]);
        g.conv(image, filters, 2, vec![window(2, 1, 2, 1)], &dims(&[1, 2, 3]))
    });
    assert_eq!(depthwise, [20., 31., 2., 5., 406., 500.]);
}

#[test]
fn attention_averages_the_values_that_are_kept() {
    let attended = result(|g, v| {
        let zeros = g.splat(Scalar::zero(DType::F32), &dims(&[3, 1]));
        let keys = g.narrow(zeros, 0, 0, 2);
        let keep = constant(g, DType::Bool, &[3, 2], &[1., 1., 0., 1., 0., 0.]);
        let (scale, fill) = (Scalar::float(DType::F32, 1.), Some(Scalar::lowest(DType::F32)));
        let op = Op::Attention(Attention { fill, zero_nan: true, ..Attention::scaled(scale) });
        g.add(op, &[zeros, keys, v, keep], Type::new(DType::F32, dims(&[3, 3])))
    });
    assert_eq!(attended, [2.5, 3.5, 4.5, 4., 5., 6., 0., 0., 0.]);
}

/// Doubles the length of a vector as often as the second input says, then keeps one element if there are over four.
fn graph_with_regions() -> Graph {
    let [rounds, round, length, kept] = [0, 1, 2, 3].map(|id| Symbol::variable(id).within(-9, 99));
    let vector = |size: &Symbol| Type::new(DType::F32, [size.into()]);
    let (mut graph, mut body) = (Graph::default(), Graph::default());
    let x = graph.input(0, vector(&Symbol::axis(0, 0, "n")));
    let count = graph.input(1, Type::new(DType::I64, []));
    let rounds = graph.measure(rounds, count);
    let message = vec![Fragment::Value(rounds.clone()), Fragment::Text(" is negative".into())];
    graph.require(Requirement { condition: Condition::AtMost(Dim::ZERO, rounds.clone()), message });

    let state = body.input(0, vector(&length));
    let one = body.constant(Scalar::float(DType::F32, 1.));
    let next = body.binary(Binary::Add, state, one);
    body.outputs = vec![body.concat(&[state, next], 0)];
    let variables = vec![
        Carried { symbol: round.clone(), initial: Dim::ZERO, next: Dim::from(&round) + 1 },
        Carried { symbol: length.clone(), initial: graph.shape(x)[0].clone(), next: Dim::from(&length) * 2 },
    ];
    let repeat = Loop { condition: Condition::AtMost(Dim::from(round) + 1, rounds), body: body.into(), variables };
    let repeat = graph.add(Op::Loop(repeat.into()), &[x], Type::nothing());
    let grown = graph.add(Op::Result(0), &[repeat], vector(&length));

    let [then, otherwise] = [Dim::from(&length), Dim::ONE].map(|count| {
        let mut region = Graph::default();
        let x = region.input(0, vector(&length));
        region.outputs = vec![region.narrow(x, 0, Dim::from(&length) - &count, count)];
        region.into()
    });
    let variables = vec![Merged { symbol: kept.clone(), then: (&length).into(), otherwise: Dim::ONE }];
    let branch = If { condition: Condition::AtMost(length.into(), 4.into()), then, otherwise, variables };
    let branch = graph.add(Op::If(branch.into()), &[grown], Type::nothing());
    graph.outputs = vec![graph.add(Op::Result(0), &[branch], vector(&kept))];
    graph
}

#[test]
fn regions_carry_values_and_sizes() {
    let graph = graph_with_regions();
    graph.verify().unwrap();
    let run = |rounds| run_graph(&graph, &[tensor(DType::F32, &[1], &[5.]), tensor(DType::I64, &[], &[rounds])]);
    assert_eq!(run(0.), Ok(vec![tensor(DType::F32, &[1], &[5.])]));
    assert_eq!(run(2.), Ok(vec![tensor(DType::F32, &[4], &[5., 6., 6., 7.])]));
    assert_eq!(run(3.), Ok(vec![tensor(DType::F32, &[1], &[8.])]));
    assert_eq!(run(-2.), Err(Error::Refused("-2 is negative".into())));
}

#[test]
fn regions_print_indented() {
    let expected = r#"%0: float32[n] = input 0
%1: int64[] = input 1
v0 = measure(%1)
require 0 <= v0 else "{v0} is negative"
%4 = loop v1 = 0, v2 = n, while v1 + 1 <= v0 with (%0)
  %0: float32[v2] = input 0
  %2: float32[v2] = add(%0, 1.0)
  %3: float32[2*v2] = concat [0](%0, %2)
  return %3
  v1 = v1 + 1
  v2 = 2*v2
%5: float32[v2] = result 0(%4)
%6 = if v2 <= 4 with (%5)
  %0: float32[v2] = input 0
  return %0
  v3 = v2
else
  %0: float32[v2] = input 0
  %1: float32[1] = slice [v2 - 1](%0)
  return %1
  v3 = 1
%7: float32[v3] = result 0(%6)
return %7
"#;
    assert_eq!(graph_with_regions().to_string(), expected);
}

#[test]
fn the_verifier_names_the_broken_contract() {
    let slice = Op::Slice { starts: dims(&[0, 2]), steps: dims(&[1, 1]) };
    let cases = [
        (Op::Reshape, 1, dims(&[5]), "sizes [6] where [5] are needed"),
        (Op::Broadcast, 1, dims(&[4, 3]), "only an axis of size 1"),
        (slice, 1, dims(&[2, 2]), "2 steps of 1 from 2 leave 3"),
        (Op::Map(Binary::Xor.into()), 2, dims(&[2, 3]), "xor does not take"),
        (Op::Contract, 2, dims(&[2, 3]), "sizes [2] where [3] are needed"),
        (Op::Contract, 1, dims(&[2, 3]), "contract cannot have 1 operands"),
        (Op::Reshape, 1, vec![Symbol::variable(0).into()], "v0 has no value here"),
    ];
    for (op, operands, shape, expected) in cases {
        let mut graph = Graph::default();
        let x = graph.input(0, Type::new(DType::F32, dims(&[2, 3])));
        graph.add(op, &vec![x; operands], Type::new(DType::F32, shape));
        let error = graph.verify().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_contract_that_depends_on_sizes_is_checked_as_it_runs() {
    let mut graph = Graph::default();
    let x = graph.input(0, Type::new(DType::F32, [Symbol::axis(0, 0, "n").into()]));
    graph.outputs = vec![graph.narrow(x, 0, 0, 2)];
    graph.verify().unwrap();
    assert!(matches!(run_graph(&graph, &[tensor(DType::F32, &[1], &[0.])]), Err(Error::Broken(_))));
}
