//! Seeded properties of every encoding in this crate.

mod arbitrary;
mod codec;
mod fuzz;
mod golden;
mod lossy;
mod malformed;
mod round_trip;
mod sizes;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestCaseResult, TestRunner};

/// Tries the same `cases` values on every run, so that a failure repeats without a saved file.
#[track_caller]
fn check<S: Strategy>(cases: u32, values: S, property: impl Fn(S::Value) -> TestCaseResult) {
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(0xa2a),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    if let Err(failure) = TestRunner::new(config).run(&values, property) {
        panic!("{failure}");
    }
}
