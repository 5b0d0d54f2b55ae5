//! What the batch scheduler says of jobs and nodes.

pub mod slurm;
