//! The model's arithmetic on cases that can be worked out by hand. Its choices are tested in `tests/e2e/cluster.rs`.

mod file;
mod timeline;
mod walk;

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 1e-6 * expected.abs(), "{found} is not {expected}");
}
