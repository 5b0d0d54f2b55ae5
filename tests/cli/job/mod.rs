//! A job from its prolog to its report.

mod configuration;
mod formats;
mod import;
mod lifecycle;
mod list;
pub mod run;
mod run_in_slurm;
mod sluid;
mod storage;
mod textfile;
