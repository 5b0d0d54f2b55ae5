//! What the figures mean: the findings of one job, and the usage and health of many. It does no I/O.

mod aggregate;
pub mod errors;
pub mod findings;
pub mod health;
mod interval;
mod period;
mod slowdown;
pub mod usage;

pub use period::{Period, Span};
