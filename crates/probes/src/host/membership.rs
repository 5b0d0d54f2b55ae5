//! Which processes are a run's. Where a cgroup can say, nothing that a process controls has a say.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use config::HostConfig;
use serde::{Deserialize, Serialize};

use super::Listing;
use super::cgroup::{self, JobCgroup, JobLocator, Presence, cgroups_of};
use super::environ::Allowance;
use super::job::Request;
use super::processes::Processes;
use super::stat::Stat;
use super::tree::Family;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Members {
    Job(JobLocator),
    /// All that this process has started.
    OwnDescendants,
}

pub struct Membership {
    pub members: Members,
    /// Under `run`, that of the job around the command, which says nothing of membership.
    pub cgroup: JobCgroup,
    proc_root: PathBuf,
    cgroup_root: PathBuf,
    family: Family,
}

impl Membership {
    pub fn new(config: &HostConfig, members: Members) -> Self {
        let (proc_root, cgroup_root) = (config.proc_root.clone(), config.cgroup_root.clone());
        let mut cgroup = JobCgroup::default();
        if members == Members::OwnDescendants {
            cgroup.adopt(&cgroup_root, None, &cgroups_of(&proc_root, std::process::id()));
        }
        Self { members, cgroup, proc_root, cgroup_root, family: Family::default() }
    }

    /// `known` must be fresh, so that it holds no pid that has been reused.
    pub fn search(
        &mut self,
        request: &Request,
        known: &Processes,
        companions: &[u32],
    ) -> (Listing, Presence) {
        let unlisted = request.gpu_processes.iter().filter(|process| known.get(process.pid).is_none());
        let cgroups_of = |pid: u32| cgroups_of(&self.proc_root, pid);
        let mut listing = Listing::default();
        let mut roots: Vec<u32> = known.list.iter().map(|process| process.stat.pid).collect();
        if let Members::Job(job) = &self.members {
            self.cgroup.locate(&self.cgroup_root, job);
            let mut allowance = Allowance::default();
            for process in unlisted.clone() {
                if self.cgroup.tracking_dir().is_none() {
                    let cgroups = cgroups_of(process.pid);
                    self.cgroup.adopt(&self.cgroup_root, Some(job), &cgroups);
                    if cgroup::jobs_in(&cgroups).next().is_none() {
                        let is_exclusive = request.exclusive_gpus.contains(&process.gpu_uuid);
                        roots.extend(self.top_without_cgroup(job, process.pid, is_exclusive, &mut allowance));
                    }
                }
            }
            if self.cgroup.tracking_dir().is_some() {
                let presence = self.cgroup.list_processes(&mut listing);
                // A GPU's other jobs would pay for a process that could hide in a crowd.
                let is_hidden =
                    |pid: &u32| listing.is_cut && self.cgroup.holds(&self.cgroup_root, &cgroups_of(*pid));
                for pid in unlisted.map(|process| process.pid).filter(is_hidden).collect::<Vec<_>>() {
                    listing.steps.entry(pid).or_default();
                }
                return (listing, presence);
            }
            listing.steps.extend(roots.iter().map(|pid| (*pid, None)));
        } else {
            listing.steps.extend(roots.iter().map(|pid| (*pid, None)));
            roots.extend([std::process::id()].iter().chain(companions));
        }
        let threads = known.list.iter().map(|process| process.stat.threads).sum();
        self.family.list_descendants(&self.proc_root, &roots, threads, &mut listing);
        (listing, Presence::Absent)
    }

    /// For a scheduler that makes no cgroups. A GPU process of the job's owner is the job's
    /// if it says so, or is on a GPU that only this job holds. Returns its topmost ancestor
    /// that still belongs to a rank.
    fn top_without_cgroup(
        &self,
        job: &JobLocator,
        pid: u32,
        is_exclusive: bool,
        allowance: &mut Allowance,
    ) -> Option<u32> {
        let dir = |pid: u32| self.proc_root.join(pid.to_string());
        let is_owners =
            |pid: &u32| dir(*pid).metadata().is_ok_and(|dir| job.uid.is_none_or(|uid| uid == dir.uid()));
        let lineage = Stat::lineage(&self.proc_root, pid).take_while(is_owners);
        let lineage =
            lineage.map(|pid| Some((pid, allowance.read(&dir(pid))?))).collect::<Option<Vec<_>>>()?;
        let named_job = lineage.iter().find_map(|(_, environ)| environ.job_id());
        let top = lineage.iter().rfind(|(_, environ)| !environ.marks(environ.step().as_deref()).is_empty());
        let is_ours = named_job.map_or(is_exclusive, |id| id == job.job_id);
        top.or(lineage.first()).map(|(pid, _)| *pid).filter(|_| is_ours)
    }
}
