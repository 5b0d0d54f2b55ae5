//! What the unit tests of several crates share.

use proptest::test_runner::{Config, RngSeed};

/// Makes a property test try the same few hundred cases on every run.
pub fn seeded_cases() -> Config {
    Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
