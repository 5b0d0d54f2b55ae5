//! This process's step and rank.

use gpuacct_format::launcher;
pub use gpuacct_format::launcher::Place;

use crate::settings::variable;

fn number(name: &str) -> Option<u32> {
    variable(name)?.parse().ok()
}

pub fn step() -> Option<u32> {
    launcher::step(number)
}

/// Returns the rank and size that the innermost launcher gave this process.
pub fn place() -> Option<Place> {
    let is_torchrun = variable("TORCHELASTIC_RUN_ID").is_some();
    launcher::places(number, is_torchrun, step().is_some()).next().map(|(_, place)| place)
}
