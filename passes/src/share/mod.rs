//! Stores equal tensors once, also where one is the other's transpose, as with tied embeddings.
//!
//! Afterwards, weights that are made alike from equal data compare equal, in every variant of the model. Tensors are
//! told apart by a few samples, so only those that almost surely are equal get read in full.

#[cfg(test)]
mod tests;

use std::collections::HashMap;

use onrush_ir::{Graph, Model, Op, Scalar, Weight};

const SAMPLES: usize = 32;

pub fn share(model: &Model) -> Model {
    let (mut pool, mut model) = (Pool::default(), model.clone());
    for variant in &mut model.variants {
        variant.graph = variant.graph.rewrite_nested(&mut |old: &Graph| {
            old.rebuild(|graph, value, _| {
                let Op::Constant(weight) = &old[value].op else { return None };
                Some(graph.constant(pool.share(weight)))
            })
        });
    }
    for default in model.inputs.iter_mut().filter_map(|input| input.default.as_mut()) {
        *default = pool.share(default);
    }
    model
}

#[derive(Default)]
struct Pool {
    /// The distinct tensors so far, by length and samples.
    distinct: HashMap<(usize, Vec<Scalar>), Vec<Weight>>,
    replacements: HashMap<Weight, Weight>,
}

impl Pool {
    fn share(&mut self, weight: &Weight) -> Weight {
        weight.map_stored(&mut |stored| {
            if stored.is_known_by_contents() {
                return stored.clone();
            }
            if !self.replacements.contains_key(stored) {
                let replacement = self.first_equal(stored);
                self.replacements.insert(stored.clone(), replacement);
            }
            self.replacements[stored].clone()
        })
    }

    fn first_equal(&mut self, stored: &Weight) -> Weight {
        let candidates = |weight: &Weight| self.distinct.get(&key(weight)).into_iter().flatten();
        if let Some(same) = candidates(stored).find(|other| has_same_elements(other, stored)) {
            return same.reshape(stored.shape());
        }
        if let &[rows, columns] = stored.shape() {
            let mut flipped = candidates(&stored.transposed()).map(|other| other.reshape(&[columns, rows]));
            // Short rows make a transposition cheap, since each chunk of it then uses whole cache lines.
            let is_transpose = |other: &Weight| match rows < columns {
                true => has_same_elements(other, &stored.transposed()),
                false => has_same_elements(&other.transposed(), stored),
            };
            if let Some(other) = flipped.find(is_transpose) {
                return other.transposed();
            }
        }
        self.distinct.entry(key(stored)).or_default().push(stored.clone());
        stored.clone()
    }
}

fn key(weight: &Weight) -> (usize, Vec<Scalar>) {
    // Steps of the golden ratio spread the samples without following any row or column.
    let position = |sample: usize| (sample as f64 * 0.618_033_988_749_895).fract() * weight.len() as f64;
    (weight.len(), (0..SAMPLES).map(|sample| weight.get(position(sample) as usize)).collect())
}

fn has_same_elements(a: &Weight, b: &Weight) -> bool {
    a.chunks().eq(b.chunks())
}
