//! The matrices of Winograd's minimal filtering, for three taps.
//!
//! A run of results is `result * ((filter * taps) . (input * elements))`, where `.` multiplies element by element. In
//! two dimensions each matrix applies along both axes. They come from interpolating a polynomial at a few points and at
//! infinity, as in the Toom-Cook method.

/// Rows of coefficients.
pub type Matrix = Vec<Vec<f64>>;

pub struct Transforms {
    pub input: Matrix,
    pub filter: Matrix,
    pub result: Matrix,
}

impl Transforms {
    /// The lengths of a run of results for which the rounding error stays within a few times that of a plain sum.
    pub const PATCHES: [usize; 3] = [2, 3, 4];

    pub fn new(patch: usize) -> Transforms {
        // Points near 1 in magnitude keep the coefficients small, and these are exact in binary.
        let points: &[f64] = match patch {
            2 => &[0.0, 1.0, -1.0],
            3 => &[0.0, 1.0, -1.0, 2.0],
            4 => &[0.0, 0.625, -0.625, 1.5, -1.5],
            _ => panic!("there are no points for a patch of {patch}"),
        };
        let others = |skipped: usize| points.iter().enumerate().filter(move |(at, _)| *at != skipped).map(|(_, &x)| x);
        // The coefficients of the polynomial whose roots are all the points but one. The last row skips none.
        let vanishing = |skipped: usize| {
            let mut coefficients = vec![0.0; patch + 2];
            coefficients[0] = 1.0;
            for root in others(skipped) {
                for power in (0..patch + 2).rev() {
                    let lower = if power > 0 { coefficients[power - 1] } else { 0.0 };
                    coefficients[power] = lower - root * coefficients[power];
                }
            }
            coefficients
        };
        let evaluation = |(at, &x): (usize, &f64)| {
            let scale: f64 = others(at).map(|other| x - other).product();
            vec![1.0 / scale, x / scale, x * x / scale]
        };
        let powers =
            |power: usize| points.iter().map(|x| x.powi(power as i32)).chain([f64::from(power == patch - 1)]).collect();
        Transforms {
            input: (0..patch + 2).map(vanishing).collect(),
            filter: points.iter().enumerate().map(evaluation).chain([vec![0.0, 0.0, 1.0]]).collect(),
            result: (0..patch).map(powers).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(matrix: &Matrix, vector: &[f64]) -> Vec<f64> {
        matrix.iter().map(|row| row.iter().zip(vector).map(|(a, b)| a * b).sum()).collect()
    }

    #[test]
    fn the_transforms_compute_a_sliding_sum() {
        let (taps, elements) = ([2.0, -3.0, 5.0], [7.0, 1.0, -4.0, 9.0, 6.0, -8.0]);
        for patch in Transforms::PATCHES {
            let Transforms { input, filter, result } = Transforms::new(patch);
            let products: Vec<f64> =
                times(&filter, &taps).iter().zip(times(&input, &elements)).map(|(a, b)| a * b).collect();
            let found = times(&result, &products);
            let errors = found.iter().zip([-9.0, 59.0, -5.0, -40.0]).map(|(found, wanted)| (found - wanted).abs());
            assert!(found.len() == patch && errors.fold(0.0, f64::max) < 1e-12, "{found:?}");
        }
    }
}
