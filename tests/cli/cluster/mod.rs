//! Records on their way to a login node. The system tests put PostgreSQL through `site` too.

mod allocation;
mod newer;
pub mod site;
mod spool;
