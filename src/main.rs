//! gpuacct: sacct for GPUs. `docs/architecture.md` is the map of these modules.

mod archive;
mod child;
mod cli;
mod clock;
mod cluster;
mod config;
mod database;
mod detach;
mod doctor;
mod files;
mod hook;
mod hostlist;
mod identity;
mod log;
mod manual;
mod metrics;
mod output;
mod probe;
mod sampler;
mod slurm;
mod store;
mod summary;
mod worker;

fn main() -> std::process::ExitCode {
    cli::main()
}

/// The same few hundred cases on every run of a property test.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
