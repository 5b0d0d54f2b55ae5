//! What the batch scheduler says of jobs and nodes.

pub mod client;
pub mod hook;
pub mod processes;
pub mod slurm;
