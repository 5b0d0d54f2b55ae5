//! Which GPUs, processes and ranks are a job's, and the figures of its host.

mod fake_proc;
mod figures;
mod foreign;
mod forgery;
mod gres;
mod limits;
mod membership;
mod memory;
mod node_wide;
mod processes;
mod ranks;
mod titles;
