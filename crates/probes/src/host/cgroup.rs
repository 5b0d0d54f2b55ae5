//! Finding a job's cgroup and its processes, in every layout that Slurm has used.
//!
//! v1: `CONTROLLER/slurm[_NODE]/uid_U/job_J/step_S/...`
//! v2: `SLICE/[NODE_]slurmstepd.scope/{job_J or SLUID}/step_S/...`

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Listing, is_trusted, subdirectories};

const SCOPE: &str = "slurmstepd.scope";
/// Users may make any cgroup that they like somewhere below this.
const USER_SLICE: &str = "user.slice";
/// Containers nest their own cgroups under a task's, but not this deep.
const MAX_DEPTH: usize = 16;
/// Slurm makes one for each task. A job that may make its own can make any number.
const MAX_CGROUPS: usize = 2048;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobLocator {
    pub job_id: String,
    pub sluid: Option<String>,
    pub uid: Option<u32>,
    pub node: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Presence {
    #[default]
    Absent,
    /// Only numbered steps. Under v1 the job's cgroup goes away between two of them.
    Steps,
    /// With a step that lasts as long as the job.
    WholeJob,
}

/// The job's directory in each hierarchy, as far as they have been found.
#[derive(Debug, Default)]
pub struct JobCgroup {
    pub unified: Option<PathBuf>,
    pub freezer: Option<PathBuf>,
    pub memory: Option<PathBuf>,
    pub cpuacct: Option<PathBuf>,
}

impl JobLocator {
    fn is_job_dir(&self, name: &str) -> bool {
        name.strip_prefix("job_") == Some(&self.job_id) || self.sluid.as_deref() == Some(name)
    }

    /// Whether a job's cgroup is certainly not this job's. One that is named by a SLUID can be told
    /// only by a locator that has its own.
    pub(super) fn is_other_job(&self, cgroup: &Path) -> bool {
        let name = cgroup.file_name().unwrap_or_default().to_string_lossy();
        !self.is_job_dir(&name) && (name.starts_with("job_") || self.sluid.is_some())
    }

    fn job_dir_in(&self, parent: &Path) -> Option<PathBuf> {
        let names = std::iter::once(format!("job_{}", self.job_id)).chain(self.sluid.clone());
        names.map(|name| parent.join(name)).find(|dir| dir.is_dir() && is_closed(parent))
    }

    /// Where several slurmds share a host, each has its own directory and only ours counts.
    fn ours(mut dirs: Vec<(String, PathBuf)>, own_name: &str) -> impl Iterator<Item = PathBuf> + use<> {
        if dirs.iter().any(|(name, _)| name == own_name) {
            dirs.retain(|(name, _)| name == own_name);
        }
        dirs.into_iter().map(|(_, dir)| dir)
    }

    fn find_v1(&self, hierarchy: &Path) -> Option<PathBuf> {
        let roots = subdirectories(hierarchy, false)
            .filter(|(name, dir)| is_v1_root(name) && is_closed(dir))
            .collect();
        Self::ours(roots, &format!("slurm_{}", self.node)).find_map(|root| match self.uid {
            Some(uid) => self.job_dir_in(&root.join(format!("uid_{uid}"))),
            None => subdirectories(&root, false).find_map(|(_, user)| self.job_dir_in(&user)),
        })
    }

    fn find_v2(&self, dir: &Path) -> Option<PathBuf> {
        let (scopes, others): (Vec<_>, Vec<_>) =
            subdirectories(dir, false).partition(|(name, _)| name.ends_with(SCOPE));
        let here =
            Self::ours(scopes, &format!("{}_{SCOPE}", self.node)).find_map(|scope| self.job_dir_in(&scope));
        let mut slices = others
            .into_iter()
            .filter(|(name, dir)| name.ends_with(".slice") && name != USER_SLICE && is_closed(dir));
        here.or_else(|| slices.find_map(|(_, slice)| self.find_v2(&slice)))
    }
}

/// Whether no user could have made or renamed what is in this directory.
fn is_closed(dir: &Path) -> bool {
    dir.metadata().is_ok_and(|dir| is_trusted(dir.uid()) && dir.mode() & 0o002 == 0)
}

fn is_v1_root(name: &str) -> bool {
    name == "slurm" || name.starts_with("slurm_")
}

/// The text of `/proc/PID/cgroup`; empty if it cannot be read. `pid` may also be `self`.
pub fn cgroups_of(proc_root: &Path, pid: impl std::fmt::Display) -> String {
    let file = std::fs::read(proc_root.join(format!("{pid}/cgroup")));
    String::from_utf8_lossy(&file.unwrap_or_default()).into_owned()
}

/// The lines of `/proc/PID/cgroup` that lie in a Slurm job, as their controllers and the
/// path down to the job. Only the outermost job counts, since a job may name its own cgroups.
pub fn jobs_in(membership: &str) -> impl Iterator<Item = (&str, PathBuf)> {
    membership.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
        let job = (1..parts.len()).find(|&at| {
            (parts[at - 1].ends_with(SCOPE) && parts[at] != "system")
                || (at >= 2 && is_v1_root(parts[at - 2]) && parts[at - 1].starts_with("uid_"))
        })?;
        // In a cgroup namespace, a path may lead out of the tree that we see.
        let path = &parts[..=job];
        (!path.contains(&"..") && !path.contains(&USER_SLICE)).then(|| (controllers, path.iter().collect()))
    })
}

impl JobCgroup {
    /// Looks for the directories that are still missing. Slurm makes them one by one.
    pub fn locate(&mut self, root: &Path, locator: &JobLocator) {
        if self.unified.is_some() {
            return;
        }
        let v1 =
            [("freezer", &mut self.freezer), ("memory", &mut self.memory), ("cpuacct", &mut self.cpuacct)];
        for (controller, dir) in v1.into_iter().filter(|(_, dir)| dir.is_none()) {
            *dir = locator.find_v1(&root.join(controller));
        }
        if self.tracking_dir().is_none() {
            self.unified = locator.find_v2(root);
        }
    }

    /// Takes the directories from one of the job's processes, for a Slurm whose cgroups lie
    /// below an unusual prefix. A tree that a user could have made is not believed. Without a
    /// locator, the job is whichever the process is in.
    pub fn adopt(&mut self, root: &Path, locator: Option<&JobLocator>, membership: &str) {
        for (controllers, path) in jobs_in(membership) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let slots = [
                ("", &mut self.unified),
                ("freezer", &mut self.freezer),
                ("memory", &mut self.memory),
                ("cpuacct", &mut self.cpuacct),
            ];
            for (controller, slot) in slots {
                let hierarchy = root.join(controller);
                let mut above = path.ancestors().skip(1).filter(|dir| dir.file_name().is_some());
                if controllers.split(',').any(|name| name == controller)
                    && locator.is_none_or(|locator| locator.is_job_dir(&name))
                    && above.all(|dir| is_closed(&hierarchy.join(dir)))
                {
                    slot.get_or_insert(hierarchy.join(&path));
                }
            }
        }
    }

    pub fn tracking_dir(&self) -> Option<&Path> {
        [&self.unified, &self.freezer, &self.memory, &self.cpuacct].into_iter().find_map(|dir| dir.as_deref())
    }

    /// Whether a process with this `/proc/PID/cgroup` is in the job, however deep.
    pub fn holds(&self, root: &Path, membership: &str) -> bool {
        jobs_in(membership).any(|(controllers, path)| {
            let mut dirs = controllers.split(',').map(|controller| root.join(controller).join(&path));
            dirs.any(|dir| Some(&*dir) == self.tracking_dir())
        })
    }

    /// Adds each process with its step, and returns how much of the job is here.
    pub fn list_processes(&self, listing: &mut Listing) -> Presence {
        let Some(job) = self.tracking_dir().filter(|dir| dir.is_dir()) else {
            return Presence::Absent;
        };
        let mut walk = Walk::new(job);
        for dir in &mut walk {
            let top = dir.strip_prefix(job).ok().and_then(|below| below.iter().next()?.to_str());
            let step = top.and_then(|name| name.strip_prefix("step_")).map(Rc::from);
            for pid in pids_in(&dir) {
                if !listing.add(pid, &step) && listing.is_cut {
                    break;
                }
            }
        }
        listing.is_cut |= walk.is_cut;
        let lasts = ["step_batch", "step_extern"].iter().any(|step| job.join(step).is_dir());
        if lasts { Presence::WholeJob } else { Presence::Steps }
    }

    /// The N of each process's `task_N`, by pid. That is its task's number in the step under v2 and
    /// in v1's `cpuacct`. The other hierarchies of v1 count each node's tasks from zero.
    pub fn task_numbers(&self) -> HashMap<u32, u32> {
        let Some(job) = self.unified.as_ref().or(self.cpuacct.as_ref()) else {
            return HashMap::new();
        };
        let number = |dir: &Path| {
            let mut names = dir.strip_prefix(job).ok()?.iter();
            names.find_map(|name| name.to_str()?.strip_prefix("task_"))?.parse::<u32>().ok()
        };
        let tasks = Walk::new(job).filter_map(|dir| Some((number(&dir)?, dir)));
        let pids = tasks.flat_map(|(number, dir)| pids_in(&dir).map(move |pid| (pid, number)));
        pids.take(Listing::MAX_PIDS).collect()
    }
}

fn pids_in(cgroup: &Path) -> impl Iterator<Item = u32> + use<> {
    let list = File::open(cgroup.join("cgroup.procs")).into_iter();
    let lines = list.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines.filter_map(|line| line.parse().ok())
}

/// A cgroup and those below it, the nearest first, as far as the limits allow. No link is followed.
pub struct Walk {
    pending: VecDeque<(PathBuf, usize)>,
    room: usize,
    is_cut: bool,
}

impl Walk {
    pub fn new(top: &Path) -> Self {
        Self { pending: [(top.to_owned(), 0)].into(), room: MAX_CGROUPS, is_cut: false }
    }
}

impl Iterator for Walk {
    type Item = PathBuf;

    fn next(&mut self) -> Option<PathBuf> {
        let (dir, depth) = self.pending.pop_front()?;
        // A directory with two links has no subdirectory, which saves listing its many files.
        if dir.metadata().is_ok_and(|dir| dir.nlink() != 2) {
            for (_, child) in subdirectories(&dir, false) {
                if depth == MAX_DEPTH || self.room == 0 {
                    self.is_cut = true;
                    break;
                }
                self.room -= 1;
                self.pending.push_back((child, depth + 1));
            }
        }
        Some(dir)
    }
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
            prop_assert_eq!(Vec::from_iter(jobs_in(&line)), [(&*controllers, PathBuf::from(job))]);
        }

        #[test]
        fn nothing_in_a_users_slice_is_a_job(below in own_names()) {
            prop_assert_eq!(jobs_in(&format!("0::/user.slice/{}\n", below.join("/"))).count(), 0);
        }

        #[test]
        fn no_text_leads_out_of_the_tree(start in "[0-9:/]{0,5}", names in own_names()) {
            for (_, path) in jobs_in(&format!("{start}0::/{}/slurmstepd.scope/job_1", names.join("/"))) {
                prop_assert!(path.is_relative() && path.iter().all(|name| name != ".."), "{path:?}");
            }
        }
    }
}
