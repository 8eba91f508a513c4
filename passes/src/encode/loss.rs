//! Measures what rounding or pruning does to weights.

use onrush_ir::{DType, Weight};

/// What has been done to a model's weights. An error is the norm of the change over the norm of what was there.
#[derive(Clone, Debug, Default)]
pub struct Loss {
    pub weights: usize,
    /// The name of the weight with the largest error, and that error.
    pub worst: Option<(String, f64)>,
    all: Change,
}

impl Loss {
    /// Over all the changed weights together.
    pub fn error(&self) -> f64 {
        self.all.error()
    }

    pub(crate) fn add(&mut self, name: &str, change: Change) {
        self.weights += 1;
        self.all.squared_change += change.squared_change;
        self.all.squared_norm += change.squared_norm;
        if self.worst.as_ref().is_none_or(|(_, worst)| change.error() > *worst) {
            self.worst = Some((name.into(), change.error()));
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Change {
    squared_change: f64,
    squared_norm: f64,
}

impl Change {
    pub fn between(before: &Weight, after: &Weight) -> Change {
        let mut change = Change::default();
        for (before, after) in before.cast(DType::F32).chunks().zip(after.cast(DType::F32).chunks()) {
            for (before, after) in before.floats().zip(after.floats()) {
                change.squared_change += f64::from(after - before).powi(2);
                change.squared_norm += f64::from(before).powi(2);
            }
        }
        change
    }

    pub fn error(&self) -> f64 {
        if self.squared_change == 0.0 { 0.0 } else { (self.squared_change / self.squared_norm).sqrt() }
    }
}
