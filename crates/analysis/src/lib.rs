//! What the figures mean: the findings and the ongoing waste of one job, and the summary,
//! comparison, usage, capacity, losses and health of many. It does no I/O.

mod aggregate;
pub mod calendar;
pub mod capacity;
pub mod compare;
pub mod digest;
pub mod errors;
pub mod findings;
pub mod health;
mod interval;
pub mod measure;
mod period;
mod slowdown;
pub mod summary;
pub mod sums;
pub mod usage;
pub mod waste;

pub use period::{Period, Span};
