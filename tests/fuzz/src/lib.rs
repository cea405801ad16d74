//! Runs a fuzz target: a test that gives a parser any bytes, and fails if it panics.
//!
//! An input is one of the target's valid samples with some edits, since random bytes alone would
//! get no further than the first check. `cargo test` tries seeded edits. `cargo bolero test` lets
//! libFuzzer choose them.

#[cfg(fuzzing)]
pub use bolero;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const SEEDED_CASES: u64 = 500;

/// Where it is, how many bytes it removes, and what it puts there.
type Edit = (u16, u8, Vec<u8>);
/// The number of a sample, and the edits to it. One number stands for no sample at all.
pub type Input = (u8, Vec<Edit>);

/// The whole body of a `#[test]`. `$check` is a closure that takes `&[u8]`.
#[macro_export]
macro_rules! target {
    ($samples:expr, $check:expr) => {
        let samples: Vec<Vec<u8>> = $samples.into_iter().map(Into::into).collect();
        let check: &(dyn Fn(&[u8]) + std::panic::RefUnwindSafe) = &$check;
        #[cfg(fuzzing)]
        $crate::bolero::check!()
            .with_type()
            .for_each(|input| check(&$crate::bytes(&samples, input)));
        #[cfg(not(fuzzing))]
        $crate::try_seeded(&samples, check);
    };
}

pub fn bytes(samples: &[Vec<u8>], (sample, edits): &Input) -> Vec<u8> {
    let sample = samples.get(usize::from(*sample) % (samples.len() + 1));
    let mut bytes = sample.cloned().unwrap_or_default();
    for (at, removed, inserted) in edits {
        let start = usize::from(*at) % (bytes.len() + 1);
        let end = bytes.len().min(start + usize::from(*removed));
        bytes.splice(start..end, inserted.iter().copied());
    }
    bytes
}

pub fn try_seeded(samples: &[Vec<u8>], check: &dyn Fn(&[u8])) {
    samples.iter().for_each(|sample| check(sample));
    // Pieces of the samples make more plausible insertions than random bytes do.
    let pieces = samples.concat();
    for seed in 0..SEEDED_CASES {
        let dice = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let edits = (0..dice.random_range(1..4)).map(|_| {
            let length = dice.random_range(0..8);
            let inserted = match dice.random_bool(0.7) {
                true => pieces
                    .iter()
                    .skip(dice.random_range(0..=pieces.len()))
                    .take(length)
                    .copied()
                    .collect(),
                false => (0..length).map(|_| dice.random()).collect(),
            };
            (dice.random(), dice.random_range(0..8), inserted)
        });
        let input = bytes(samples, &(seed as u8, edits.collect()));
        // Shown only if the test fails.
        println!("{}", input.escape_ascii());
        check(&input);
    }
}
