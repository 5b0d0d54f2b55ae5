//! Keeping our processes out of Slurm's cgroups.
//!
//! A child stays in its parent's cgroup, whatever session it is in. Slurm drains a node on which
//! a job's cgroup does not empty, and a process in slurmd's unit can stop slurmd from restarting.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use probes::host::{cgroups_of, jobs_in};
use scheduler::processes::is_daemon_unit;

/// Whose cgroup a process is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cgroup {
    /// A job's, as a hook is under `PrologFlags=RunInJob`.
    Job,
    /// That of the systemd unit of slurmd or of its slurmstepds.
    Slurmd,
    Other,
}

impl Cgroup {
    /// `process` is a pid, or `self`.
    pub fn of(proc_root: &Path, process: impl Display) -> Self {
        Self::parse(&cgroups_of(proc_root, process))
    }

    fn parse(membership: &str) -> Self {
        if jobs_in(membership).next().is_some() {
            Self::Job
        } else if membership.split(['/', '\n']).any(is_daemon_unit) {
            Self::Slurmd
        } else {
            Self::Other
        }
    }
}

pub fn has_systemd(proc_root: &Path) -> bool {
    fs::read(proc_root.join("1/comm")).is_ok_and(|name| name == b"systemd\n")
}

/// Who starts a sampler when this process needs one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Starter {
    /// This process, which may leave children behind where it is.
    Itself,
    Systemd,
    /// This process is in a job's cgroup, and there is no systemd to ask.
    Nobody,
}

impl Starter {
    pub fn for_this_process(proc_root: &Path) -> Self {
        match Cgroup::of(proc_root, "self") {
            Cgroup::Job | Cgroup::Slurmd if has_systemd(proc_root) => Self::Systemd,
            Cgroup::Job => Self::Nobody,
            Cgroup::Slurmd | Cgroup::Other => Self::Itself,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_cgroups_are_told_from_others() {
        for (membership, expected) in [
            ("0::/system.slice/slurmstepd.scope/job_7/step_extern/slurm", Cgroup::Job),
            ("0::/system.slice/n1_slurmstepd.scope/sEKNKTV3WPV500/step_extern/slurm", Cgroup::Job),
            ("7:freezer:/slurm/uid_9/job_7\n1:name=systemd:/system.slice/slurmd.service", Cgroup::Job),
            ("7:freezer:/\n1:name=systemd:/system.slice/slurmd.service\n0::/", Cgroup::Slurmd),
            ("0::/system.slice/slurmd.service/slurmd", Cgroup::Slurmd),
            ("0::/system.slice/system-slurmd.slice/slurmd@n1.service", Cgroup::Slurmd),
            ("0::/system.slice/slurmstepd.scope/system", Cgroup::Slurmd),
            ("0::/slurmd.slice/gpuacct-sampler.service", Cgroup::Other),
            ("0::/user.slice/user-0.slice/session-1.scope", Cgroup::Other),
            ("", Cgroup::Other),
        ] {
            assert_eq!(Cgroup::parse(membership), expected, "{membership}");
        }
    }
}
