//! How to recognise a job's processes on a node: by their cgroups, their names and their variables.
//!
//! This is all that the host probe knows of the scheduler.

pub use crate::slurm::cgroup::{
    JobLocator, JobPath, daemon_cgroup, freezer_files, has_lasting_step, jobs_in, step_of, task_of,
};

/// The process name of the daemon that starts a step's tasks. It runs in the job's cgroup.
pub const STEP_DAEMON: &str = "slurmstepd";
/// The process name of the command that asks the step daemons to start tasks.
pub const TASK_LAUNCHER: &str = "srun";

/// Whether a cgroup's name is that of the systemd unit of the node's daemon or of its step daemons.
pub fn is_daemon_unit(name: &str) -> bool {
    (name.contains("slurmd") && name.ends_with(".service")) || name.ends_with("slurmstepd.scope")
}

pub const JOB_ID: &str = "SLURM_JOB_ID";
pub const JOB_NAME: &str = "SLURM_JOB_NAME";
pub const ARRAY_JOB_ID: &str = "SLURM_ARRAY_JOB_ID";
pub const ARRAY_TASK_ID: &str = "SLURM_ARRAY_TASK_ID";

/// The variables to keep of a task's environment: the four above, and those from which
/// `gpuacct_format::launcher` works out the step and the rank.
pub const VARIABLES: &[&str] = &[
    JOB_ID,
    JOB_NAME,
    ARRAY_JOB_ID,
    ARRAY_TASK_ID,
    "SLURM_NTASKS",
    "SLURM_PROCID",
    "SLURM_STEPID",
    "SLURM_STEP_ID",
    "SLURM_STEP_NUM_TASKS",
];
