//! Where Slurm puts a job's cgroups, in every layout that it has used.
//!
//! - v1: `CONTROLLER/slurm[_NODE]/uid_U/job_J/step_S/...`
//! - v2: `SLICE/[NODE_]slurmstepd.scope/{job_J or SLUID}/step_S/...`

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sys::dirs::{is_protected, name_of, subdirectories};

const SCOPE: &str = "slurmstepd.scope";
/// Users can make cgroups of any name below this slice, so nothing in it is believed.
const USER_SLICE: &str = "user.slice";

/// What is needed to find one job's cgroups on a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobLocator {
    pub job_id: String,
    pub sluid: Option<String>,
    pub uid: Option<u32>,
    pub node: String,
}

impl JobLocator {
    /// Whether a job's cgroup is named after this job.
    pub fn is_this_job(&self, cgroup: &Path) -> bool {
        let name = name_of(cgroup);
        name.strip_prefix("job_") == Some(&self.job_id) || self.sluid.as_deref() == Some(&name)
    }

    /// Whether a job's cgroup certainly belongs to another job. For a cgroup that is named by a
    /// SLUID, that is certain only if this job's SLUID is known.
    pub fn is_other_job(&self, cgroup: &Path) -> bool {
        !self.is_this_job(cgroup) && (name_of(cgroup).starts_with("job_") || self.sluid.is_some())
    }

    /// Finds the job's cgroup in one controller's hierarchy of cgroup v1.
    pub fn find_v1(&self, hierarchy: &Path) -> Option<PathBuf> {
        let roots = subdirectories(hierarchy).filter(|dir| is_v1_root(&name_of(dir)) && is_protected(dir));
        of_this_node(roots.collect(), &format!("slurm_{}", self.node)).find_map(|root| match self.uid {
            Some(uid) => self.job_dir_in(&root.join(format!("uid_{uid}"))),
            None => subdirectories(&root).find_map(|user| self.job_dir_in(&user)),
        })
    }

    /// Finds the job's cgroup in the tree of cgroup v2, in `dir` or in any slice below it.
    pub fn find_v2(&self, dir: &Path) -> Option<PathBuf> {
        let (scopes, others): (Vec<_>, Vec<_>) =
            subdirectories(dir).partition(|dir| name_of(dir).ends_with(SCOPE));
        let is_system_slice = |dir: &PathBuf| {
            name_of(dir).ends_with(".slice") && name_of(dir) != USER_SLICE && is_protected(dir)
        };
        of_this_node(scopes, &format!("{}_{SCOPE}", self.node))
            .find_map(|scope| self.job_dir_in(&scope))
            .or_else(|| others.into_iter().filter(is_system_slice).find_map(|slice| self.find_v2(&slice)))
    }

    fn job_dir_in(&self, parent: &Path) -> Option<PathBuf> {
        let names = std::iter::once(format!("job_{}", self.job_id)).chain(self.sluid.clone());
        names.map(|name| parent.join(name)).find(|dir| dir.is_dir() && is_protected(parent))
    }
}

/// Keeps only the directory with this node's name, if there is one. Where several slurmds share a
/// host, each has its own.
fn of_this_node(mut dirs: Vec<PathBuf>, own_name: &str) -> impl Iterator<Item = PathBuf> + use<> {
    if dirs.iter().any(|dir| name_of(dir) == own_name) {
        dirs.retain(|dir| name_of(dir) == own_name);
    }
    dirs.into_iter()
}

fn is_v1_root(name: &str) -> bool {
    name == "slurm" || name.starts_with("slurm_")
}

/// A job's cgroup, as a line of `/proc/PID/cgroup` names it.
#[derive(Debug, PartialEq)]
pub struct JobPath<'a> {
    /// Separated by commas. Empty under v2.
    pub controllers: &'a str,
    /// From the root of the hierarchy down to the job.
    pub path: PathBuf,
}

/// Finds the lines of `/proc/PID/cgroup` that lie in a job. Only the outermost job of a line counts,
/// because a job can give its own cgroups any name.
pub fn jobs_in(cgroups: &str) -> impl Iterator<Item = JobPath<'_>> {
    cgroups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
        let job = (1..parts.len()).find(|&at| {
            (parts[at - 1].ends_with(SCOPE) && parts[at] != "system")
                || (at >= 2 && is_v1_root(parts[at - 2]) && parts[at - 1].starts_with("uid_"))
        })?;
        // In a cgroup namespace, a path may lead out of the tree that we see.
        let path = &parts[..=job];
        (!path.contains(&"..") && !path.contains(&USER_SLICE))
            .then(|| JobPath { controllers, path: path.iter().collect() })
    })
}

/// Returns the step, such as `0` or `batch`, that a cgroup below the job's belongs to.
pub fn step_of<'a>(job: &Path, cgroup: &'a Path) -> Option<&'a str> {
    cgroup.strip_prefix(job).ok()?.iter().next()?.to_str()?.strip_prefix("step_")
}

/// Returns the number of the task that a cgroup below the job's belongs to. That is the task's rank
/// under v2 and in v1's `cpuacct`. The other hierarchies of v1 count each node's tasks from zero.
pub fn task_of(job: &Path, cgroup: &Path) -> Option<u32> {
    let mut names = cgroup.strip_prefix(job).ok()?.iter();
    names.find_map(|name| name.to_str()?.strip_prefix("task_"))?.parse().ok()
}

/// Whether the job has a step on this node that lasts as long as the job does.
pub fn has_lasting_step(job: &Path) -> bool {
    ["step_batch", "step_extern"].iter().any(|step| job.join(step).is_dir())
}

/// Returns the files that may say whether one of the job's steps is frozen, under v1 or v2. Slurm
/// suspends a job by freezing each step.
pub fn freezer_files(job: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let mut steps: Vec<PathBuf> = subdirectories(job).filter(|dir| step_of(job, dir).is_some()).collect();
    // The batch step lasts longest, and the extern step has none of the user's tasks.
    steps.sort_by_key(|step| (step.ends_with("step_extern"), !step.ends_with("step_batch")));
    steps.into_iter().flat_map(|step| [step.join("freezer.state"), step.join("user/cgroup.freeze")])
}

/// Returns the cgroup of a step's daemon under v2.
pub fn daemon_cgroup(step: &Path) -> PathBuf {
    step.join("slurm")
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// Names that a job might give its own cgroups.
    fn own_names() -> impl Strategy<Value = Vec<String>> {
        vec("slurmstepd\\.scope|slurm|uid_0|job_2|user\\.slice|system|\\.\\.|[^/\n]{1,8}", 0..7)
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn nothing_below_a_job_changes_whose_it_is(
            job in "(hpc\\.slice/)?(system\\.slice/(n1_)?slurmstepd\\.scope|slurm(_n1)?/uid_7)/job_1",
            controllers in "(cpu,cpuacct|freezer|name=systemd)?",
            below in own_names(),
        ) {
            let line = format!("3:{controllers}:/{job}/{}\n", below.join("/"));
            prop_assert_eq!(Vec::from_iter(jobs_in(&line)), [JobPath { controllers: &controllers, path: job.into() }]);
        }

        #[test]
        fn nothing_in_a_users_slice_is_a_job(below in own_names()) {
            prop_assert_eq!(jobs_in(&format!("0::/user.slice/{}\n", below.join("/"))).count(), 0);
        }

        #[test]
        fn no_text_leads_out_of_the_tree(start in "[0-9:/]{0,5}", names in own_names()) {
            for JobPath { path, .. } in jobs_in(&format!("{start}0::/{}/slurmstepd.scope/job_1", names.join("/"))) {
                prop_assert!(path.is_relative() && path.iter().all(|name| name != ".."), "{path:?}");
            }
        }
    }
}
