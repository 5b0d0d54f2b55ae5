//! Slurm's conventions: the hooks' environment, its files and commands, and job IDs.

mod conf;
pub mod gres;
pub mod hook_env;
mod job_id;
pub mod sacct;
mod slurm_conf;
pub mod step_env;
pub mod time;

pub use conf::ConfError;
pub use job_id::{JobSelector, check_job_id, parse_sluid};
pub use slurm_conf::SlurmConf;
