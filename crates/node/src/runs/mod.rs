//! The runs that are being recorded, and what opens and closes them.

pub mod live;
pub mod plan;
pub mod table;
#[cfg(test)]
mod tests;
