//! What the batch scheduler says of jobs and nodes.

pub mod client;
pub mod processes;
pub mod slurm;
