//! Picks a token from its logits. The passes over the whole vocabulary vectorise, and only likely tokens are sorted.

use fastrand::Rng;

use crate::Options;

/// How many partial results a pass keeps, so that it does not wait for its own last step.
const LANES: usize = 16;

pub(crate) struct Sampler {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    rng: Rng,
    /// Probabilities up to a factor: of each token, or of each candidate.
    weights: Vec<f32>,
    /// The logit and the id of each token that is still in the running.
    candidates: Vec<(f32, u32)>,
}

impl Sampler {
    pub fn new(&Options { temperature, top_k, top_p, seed, .. }: &Options) -> Self {
        let samples = top_k.is_some() || top_p.is_some() || seed.is_some();
        Self {
            temperature: temperature.unwrap_or(if samples { 1.0 } else { 0.0 }),
            top_k: top_k.filter(|&k| k > 0).unwrap_or(usize::MAX),
            top_p: top_p.unwrap_or(1.0),
            rng: seed.map_or_else(Rng::new, Rng::with_seed),
            weights: Vec::new(),
            candidates: Vec::new(),
        }
    }

    /// `None` if the logits describe no distribution: one is NaN, or the greatest is infinite.
    pub fn pick(&mut self, logits: &[f32]) -> Option<u32> {
        let greatest = fold(logits, f32::NEG_INFINITY, |a, b| if b > a { b } else { a });
        if !greatest.is_finite() || logits.iter().fold(false, |any, logit| any | logit.is_nan()) {
            return None;
        }
        let scale = self.temperature.recip();
        if scale.is_infinite() {
            return logits.iter().position(|&logit| logit == greatest).map(|id| id as u32);
        }
        let weigh = |logit: f32| exp_nonpositive((logit - greatest) * scale);

        self.weights.clear();
        self.candidates.clear();
        let total = if self.top_k < logits.len() {
            self.keep_top_k(logits);
            self.candidates.iter().map(|&(logit, _)| f64::from(weigh(logit))).sum()
        } else {
            self.weights.extend(logits.iter().map(|&logit| weigh(logit)));
            let total = sum(&self.weights);
            if self.top_p == 1.0 {
                return Some(draw(&self.weights, total * self.rng.f64()) as u32);
            }
            // Tokens below this weigh less than 1 - p together, so none of them is among the likeliest p.
            let least = (f64::from(1.0 - self.top_p) * total / logits.len() as f64).min(1.0) as f32;
            let likely = (0..).zip(&self.weights).filter(|(_, weight)| **weight >= least);
            self.candidates.extend(likely.map(|(id, _)| (logits[id as usize], id)));
            self.weights.clear();
            total
        };

        self.candidates.sort_unstable_by(likelier_first);
        let mut kept = 0.0;
        for &(logit, _) in &self.candidates {
            self.weights.push(weigh(logit));
            kept += f64::from(weigh(logit));
            if kept >= f64::from(self.top_p) * total {
                break;
            }
        }
        Some(self.candidates[draw(&self.weights, kept * self.rng.f64())].1)
    }

    /// Gathers what beats the k-th best so far, and weeds that out whenever it has doubled.
    fn keep_top_k(&mut self, logits: &[f32]) {
        let (k, mut bar) = (self.top_k, f32::NEG_INFINITY);
        let weed = |candidates: &mut Vec<(f32, u32)>| {
            let kth = candidates.select_nth_unstable_by(k - 1, likelier_first).1.0;
            candidates.truncate(k);
            kth
        };
        for (id, &logit) in (0..).zip(logits) {
            if logit > bar {
                self.candidates.push((logit, id));
                if self.candidates.len() == 2 * k {
                    bar = weed(&mut self.candidates);
                }
            }
        }
        if self.candidates.len() > k {
            weed(&mut self.candidates);
        }
    }
}

fn likelier_first(a: &(f32, u32), b: &(f32, u32)) -> std::cmp::Ordering {
    b.0.total_cmp(&a.0).then(a.1.cmp(&b.1))
}

/// The position at which the running sum of the weights passes `target`. It never has weight 0.
fn draw(weights: &[f32], mut target: f64) -> usize {
    let mut start = 0;
    for block in weights.chunks(LANES * LANES) {
        let mass = f64::from(fold(block, 0.0, |a, b| a + b));
        if target < mass {
            break;
        }
        (start, target) = (start + block.len(), target - mass);
    }
    let passes = |&weight: &f32| {
        target -= f64::from(weight);
        target < 0.0
    };
    let found = weights[start..].iter().position(passes).map(|position| start + position);
    // Rounding may leave the target just beyond the sum.
    found.or_else(|| weights.iter().rposition(|&weight| weight > 0.0)).unwrap_or(0)
}

fn sum(weights: &[f32]) -> f64 {
    weights.chunks(LANES * LANES).map(|block| f64::from(fold(block, 0.0, |a, b| a + b))).sum()
}

fn fold(values: &[f32], identity: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let (vectors, rest) = values.as_chunks::<LANES>();
    let lanes = vectors.iter().fold([identity; LANES], |lanes, it| std::array::from_fn(|i| combine(lanes[i], it[i])));
    lanes.iter().chain(rest).fold(identity, |a, &b| combine(a, b))
}

/// `e^x` to five digits, without a call or a branch. It is 1 at 0, and 0 below -80.
fn exp_nonpositive(x: f32) -> f32 {
    // Adding this rounds to an integer, and leaves that integer in the low bits.
    const ROUND: f32 = 12_582_912.0;
    let shifted = x * std::f32::consts::LOG2_E + ROUND;
    let r = x - (shifted - ROUND) * std::f32::consts::LN_2;
    let series = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0)))));
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x > -80.0 { series * power } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(temperature: f32, top_k: usize, top_p: f32) -> Options {
        let (temperature, top_k, top_p) = (Some(temperature), Some(top_k), Some(top_p));
        Options { temperature, top_k, top_p, seed: Some(1), max_tokens: None }
    }

    /// The probabilities by their definition.
    fn expected(logits: &[f32], temperature: f32, top_k: usize, top_p: f32) -> Vec<f64> {
        let mut order: Vec<usize> = (0..logits.len()).collect();
        order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        order.truncate(if top_k == 0 { logits.len() } else { top_k });
        let weight = |id: usize| (f64::from(logits[id]) / f64::from(temperature)).exp();
        let (total, mut kept) = (order.iter().map(|&id| weight(id)).sum::<f64>(), 0.0);
        let mut weights = vec![0.0; logits.len()];
        for id in order {
            if kept < f64::from(top_p) * total {
                weights[id] = weight(id);
                kept += weight(id);
            }
        }
        weights.iter().map(|weight| weight / kept).collect()
    }

    #[test]
    fn samples_follow_their_distribution() {
        const DRAWS: usize = 20_000;
        let mut rng = Rng::with_seed(7);
        let mut logits: Vec<f32> = (0..300).map(|_| 4.0 * rng.f32() + 20.0).collect();
        logits[5] = f32::NEG_INFINITY;
        for (temperature, k, p) in [(1.0, 0, 1.0), (2.0, 0, 1.0), (0.7, 10, 1.0), (0.5, 0, 0.6), (1.0, 40, 0.5)] {
            let (mut sampler, mut counts) = (Sampler::new(&options(temperature, k, p)), vec![0.0; logits.len()]);
            (0..DRAWS).for_each(|_| counts[sampler.pick(&logits).unwrap() as usize] += 1.0);
            let (mut chi_squared, mut freedom) = (0.0, -1.0_f64);
            for (count, probability) in counts.into_iter().zip(expected(&logits, temperature, k, p)) {
                let mean = probability * DRAWS as f64;
                assert!(mean > 0.0 || count == 0.0, "an excluded token was drawn at {temperature}, {k}, {p}");
                if mean > 0.0 {
                    (chi_squared, freedom) = (chi_squared + (count - mean).powi(2) / mean, freedom + 1.0);
                }
            }
            let limit = freedom + 4.0 * (2.0 * freedom).sqrt();
            assert!(chi_squared < limit, "{chi_squared} exceeds {limit} at {temperature}, {k}, {p}");
        }
    }

    #[test]
    fn the_narrowest_choices_are_greedy() {
        let logits = [1.0, 3.0, f32::NEG_INFINITY, 2.9, -1e30];
        for narrow in [Options::default(), options(1.0, 1, 1.0), options(1.0, 0, 0.0), options(1e-30, 0, 1.0)] {
            let mut sampler = Sampler::new(&narrow);
            assert!((0..50).all(|_| sampler.pick(&logits) == Some(1)), "{narrow:?}");
        }
        assert_eq!(Sampler::new(&Options::default()).pick(&[0.0, 2.0, 2.0]), Some(1));
    }

    #[test]
    fn logits_without_a_distribution_give_no_token() {
        for logits in [&[][..], &[1.0, f32::NAN], &[f32::INFINITY, 0.0], &[f32::NEG_INFINITY]] {
            assert_eq!(Sampler::new(&Options::default()).pick(logits), None);
        }
    }

    #[test]
    fn the_exponential_has_five_digits() {
        for x in (0..8000).map(|step| step as f32 * -0.01) {
            assert!((exp_nonpositive(x) / x.exp() - 1.0).abs() < 1e-5, "{x}");
        }
    }
}
