//! Slurm's conventions: the hooks' environment, its files and its commands.

mod conf;
pub mod gres;
pub mod hook_env;
pub mod sacct;
mod slurm_conf;
pub mod step_env;
pub mod time;

pub use conf::ConfError;
pub use slurm_conf::SlurmConf;
