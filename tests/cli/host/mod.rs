//! Which GPUs, processes and ranks are a job's, and the figures of its host.

mod figures;
mod gres;
mod imagined;
mod impostors;
mod limits;
mod membership;
mod memory;
mod node_wide;
mod processes;
mod ranks;
mod strangers;
mod titles;
