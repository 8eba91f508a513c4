use fastrand::Rng;

use super::*;
use crate::Binary;

/// A weight, with the elements that it must have.
type Sample = (Weight, Vec<i64>);

fn counting(shape: &[usize], from: i64) -> Sample {
    let elements: Vec<i64> = (from..).take(element_count(shape)).collect();
    let data = Tensor::collect(DType::I32, shape, elements.iter().map(|&x| Scalar::int(DType::I32, x)));
    (Weight::new("w", data), elements)
}

fn elements(weight: &Weight) -> Vec<i64> {
    let mut bytes = vec![];
    weight.write(&mut bytes).unwrap();
    assert_eq!(bytes, weight.to_tensor().bytes()[..]);
    weight.to_tensor().iter().map(|x| x.to_i128() as i64).collect()
}

fn viewed((weight, source): &Sample, shape: &[usize], start: usize, strides: &[isize]) -> Sample {
    let offset = |at: usize| -> isize {
        access::coordinates(at, shape).iter().zip(strides).map(|(&index, stride)| index as isize * stride).sum()
    };
    let expected = (0..element_count(shape)).map(|at| source[start.wrapping_add_signed(offset(at))]);
    (weight.view(shape, start, strides), expected.collect())
}

fn random_step(rng: &mut Rng, sample: &Sample) -> Sample {
    let (weight, source) = sample;
    let (mut shape, rank) = (weight.shape().to_vec(), weight.shape().len());
    match rng.u8(..6) {
        0 => {
            let mut axes: Vec<_> = shape.into_iter().zip(weight.strides()).collect();
            rng.shuffle(&mut axes);
            let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
            viewed(sample, &shape, 0, &strides)
        }
        1 => {
            rng.shuffle(&mut shape);
            (weight.reshape(&shape), source.clone())
        }
        2 => {
            let start = rng.usize(..weight.len());
            let (mut below, mut above) = (start, weight.len() - 1 - start);
            let (shape, strides): (Vec<usize>, Vec<isize>) = (0..rng.usize(1..4))
                .map(|_| {
                    let (size, backward) = (rng.usize(2..6), rng.bool());
                    let room = if backward { &mut below } else { &mut above };
                    let stride = rng.usize(..=*room / (size - 1)) >> rng.u32(..4);
                    *room -= stride * (size - 1);
                    (size, if backward { -(stride as isize) } else { stride as isize })
                })
                .unzip();
            viewed(sample, &shape, start, &strides)
        }
        3 => {
            let axis = rng.usize(..rank);
            let rows = element_count(&shape[..axis]);
            shape[axis] = rng.usize(..4);
            let (other, more) = counting(&shape, 1000);
            let row = |all: &[i64], row: usize| all[row * all.len() / rows..][..all.len() / rows].to_vec();
            let expected = (0..rows).flat_map(|at| [row(&more, at), row(source, at), row(&more, at)].concat());
            (Weight::concat(&[other.clone(), weight.clone(), other], axis), expected.collect())
        }
        4 => {
            let (other, more) = counting(&shape, -7);
            let expected = source.iter().zip(more).map(|(a, b)| a - b);
            (Weight::map(Binary::Sub.into(), &[weight.clone(), other]), expected.collect())
        }
        _ => {
            let terms = shape[rank - 1];
            let matrix: Vec<Vec<f64>> = (0..3).map(|_| (0..terms).map(|_| rng.i8(-1..2).into()).collect()).collect();
            let dot = |row: &[i64], factors: &[f64]| row.iter().zip(factors).map(|(x, f)| x * *f as i64).sum();
            let expected = source.chunks(terms).flat_map(|row| matrix.iter().map(move |factors| dot(row, factors)));
            (weight.combine(&matrix, DType::I32), expected.collect())
        }
    }
}

#[test]
fn random_expressions_have_the_elements_of_their_definitions() {
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let shape: Vec<usize> = (0..rng.usize(1..5)).map(|_| rng.usize(1..7)).collect();
        let mut sample = counting(&shape, 0);
        for _ in 0..6 {
            sample = random_step(&mut rng, &sample);
            assert_eq!(elements(&sample.0), sample.1, "seed {seed}");
        }
        assert_eq!(elements(&sample.0.map_stored(&mut Weight::clone)), sample.1, "seed {seed}");
    }
}

#[test]
fn padded_panels_stream_across_many_chunks() {
    let (depth, columns, padded) = (701, 403, 416);
    let (weight, _) = counting(&[columns, depth], 1);
    let zeros = Weight::from(Scalar::zero(DType::I32)).broadcast(&[depth, padded - columns]);
    let whole = Weight::concat(&[weight.transposed(), zeros], 1);
    let packed = whole.view(&[padded / 16, depth, 16], 0, &[16, padded as isize, 1]);
    let expected = (0..packed.len()).map(|at| {
        let (column, row) = (at / (16 * depth) * 16 + at % 16, at / 16 % depth);
        if column < columns { (column * depth + row + 1) as i64 } else { 0 }
    });
    assert!(elements(&packed).into_iter().eq(expected));
}

#[test]
fn transposing_twice_gives_the_same_weight() {
    let (stored, _) = counting(&[6, 8], 0);
    let sliced = stored.view(&[3, 4], 1, &[16, 2]);
    let shuffled = stored.reshape(&[2, 3, 8]).transpose(&[2, 0, 1]).reshape(&[4, 12]);
    for weight in [stored, sliced, shuffled] {
        assert_ne!(weight.transposed().reshape(weight.shape()), weight);
        assert_eq!(weight.transposed().transposed(), weight);
    }
}

#[test]
fn empty_weights_have_no_elements() {
    let (empty, _) = counting(&[3, 0], 0);
    for weight in [empty.transposed(), Weight::concat(&[empty.clone(), empty.clone()], 1)] {
        assert_eq!(elements(&weight), []);
    }
    assert_eq!(elements(&empty.combine(&[vec![]], DType::I32)), [0, 0, 0]);
}
