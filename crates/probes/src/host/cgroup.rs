//! Finding a job's cgroups and listing their processes. The scheduler knows the layout.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use scheduler::processes::{JobLocator, JobPath, has_lasting_step, jobs_in, step_of, task_of};
use serde::{Deserialize, Serialize};
use sys::dirs::{is_protected, subdirectories};

use super::Listing;

/// Containers nest their own cgroups under a task's, but not this deep.
const MAX_DEPTH: usize = 16;
/// The scheduler makes one cgroup for each task, but a job with delegated cgroups can make any number.
const MAX_CGROUPS: usize = 2048;

/// How much of a job's cgroup exists on this node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Presence {
    #[default]
    Absent,
    /// It has only numbered steps. Under v1 the job's cgroup goes away between two of them.
    Steps,
    /// It has a step that lasts as long as the job.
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

/// Returns the text of `/proc/PID/cgroup`, or nothing if it cannot be read. `pid` may also be `self`.
pub fn cgroups_of(proc_root: &Path, pid: impl std::fmt::Display) -> String {
    let file = std::fs::read(proc_root.join(format!("{pid}/cgroup")));
    String::from_utf8_lossy(&file.unwrap_or_default()).into_owned()
}

impl JobCgroup {
    /// Looks for the directories that are still missing. The scheduler makes them one by one.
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

    /// Takes the directories from the `/proc/PID/cgroup` of one of the job's processes. This finds
    /// cgroups below an unusual prefix, but none that a user could have made. Without a locator, it
    /// takes whichever job the process is in.
    pub fn locate_by_process(&mut self, root: &Path, locator: Option<&JobLocator>, cgroups: &str) {
        for JobPath { controllers, path } in jobs_in(cgroups) {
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
                    && locator.is_none_or(|locator| locator.is_this_job(&path))
                    && above.all(|dir| is_protected(&hierarchy.join(dir)))
                {
                    slot.get_or_insert(hierarchy.join(&path));
                }
            }
        }
    }

    /// Returns the directory whose process lists say which processes are the job's.
    pub fn tracking_dir(&self) -> Option<&Path> {
        [&self.unified, &self.freezer, &self.memory, &self.cpuacct].into_iter().find_map(|dir| dir.as_deref())
    }

    /// Whether a process with this `/proc/PID/cgroup` is in the job, however deep.
    pub fn holds(&self, root: &Path, cgroups: &str) -> bool {
        jobs_in(cgroups).any(|JobPath { controllers, path }| {
            let mut dirs = controllers.split(',').map(|controller| root.join(controller).join(&path));
            dirs.any(|dir| Some(&*dir) == self.tracking_dir())
        })
    }

    /// Adds each of the job's processes to the listing, with its step.
    pub fn list_processes(&self, listing: &mut Listing) -> Presence {
        let Some(job) = self.tracking_dir().filter(|dir| dir.is_dir()) else {
            return Presence::Absent;
        };
        let mut walk = Walk::new(job);
        for dir in &mut walk {
            let step = step_of(job, &dir).map(Rc::from);
            for pid in pids_in(&dir) {
                if !listing.add(pid, &step) && listing.is_truncated {
                    break;
                }
            }
        }
        listing.is_truncated |= walk.is_truncated;
        if has_lasting_step(job) { Presence::WholeJob } else { Presence::Steps }
    }

    /// Returns each process's task number, by pid. Under v1, only `cpuacct` numbers tasks across nodes.
    pub fn task_numbers(&self) -> HashMap<u32, u32> {
        let Some(job) = self.unified.as_ref().or(self.cpuacct.as_ref()) else {
            return HashMap::new();
        };
        let tasks = Walk::new(job).filter_map(|dir| Some((task_of(job, &dir)?, dir)));
        let pids = tasks.flat_map(|(number, dir)| pids_in(&dir).map(move |pid| (pid, number)));
        pids.take(Listing::MAX_PIDS).collect()
    }
}

fn pids_in(cgroup: &Path) -> impl Iterator<Item = u32> + use<> {
    let list = File::open(cgroup.join("cgroup.procs")).into_iter();
    let lines = list.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    lines.filter_map(|line| line.parse().ok())
}

/// Visits a cgroup and those below it, breadth first, within the limits. It follows no link.
pub struct Walk {
    /// Each with its depth.
    pending: VecDeque<(PathBuf, usize)>,
    remaining: usize,
    is_truncated: bool,
}

impl Walk {
    pub fn new(top: &Path) -> Self {
        Self { pending: [(top.to_owned(), 0)].into(), remaining: MAX_CGROUPS, is_truncated: false }
    }
}

impl Iterator for Walk {
    type Item = PathBuf;

    fn next(&mut self) -> Option<PathBuf> {
        let (dir, depth) = self.pending.pop_front()?;
        // A directory with two links has no subdirectory, which saves listing its many files.
        if dir.metadata().is_ok_and(|dir| dir.nlink() != 2) {
            for child in subdirectories(&dir) {
                if depth == MAX_DEPTH || self.remaining == 0 {
                    self.is_truncated = true;
                    break;
                }
                self.remaining -= 1;
                self.pending.push_back((child, depth + 1));
            }
        }
        Some(dir)
    }
}
