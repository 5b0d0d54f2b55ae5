//! What the figures mean: the findings of one job, and the usage and health of many. It does no I/O.

pub mod errors;
pub mod findings;
pub mod fleet;
mod slowdown;
