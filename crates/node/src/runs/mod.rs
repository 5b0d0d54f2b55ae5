//! The runs that are being recorded, and what opens and closes them.

pub mod live;
pub mod table;
