//! The only place where this crate draws random numbers. State machines are given them instead.
#![expect(clippy::disallowed_methods)]

use std::cell::RefCell;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

thread_local! {
    static SEEDED: RefCell<Option<Xoshiro256PlusPlus>> = const { RefCell::new(None) };
}

/// Runs `work` on this thread with numbers that follow from `seed`, for a simulator.
pub fn seeded<T>(seed: u64, work: impl FnOnce() -> T) -> T {
    let outer = SEEDED.replace(Some(Xoshiro256PlusPlus::seed_from_u64(seed)));
    let result = work();
    SEEDED.set(outer);
    result
}

pub fn draw() -> u64 {
    SEEDED.with_borrow_mut(|seeded| seeded.as_mut().map_or_else(rand::random, Rng::next_u64))
}
