//! Deciding which processes belong to a run. If the job has a cgroup, that alone decides.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use config::HostConfig;
use scheduler::processes::{JobLocator, jobs_in};
use serde::{Deserialize, Serialize};

use super::Listing;
use super::cgroup::{JobCgroup, Presence, cgroups_of};
use super::descendants::DescendantFinder;
use super::environ::EnvironReader;
use super::job::HostRequest;
use super::processes::Processes;
use super::stat::Stat;

/// The rule for which processes belong to a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Members {
    /// The processes of the scheduler's job.
    Job(JobLocator),
    /// The descendants of this process, under `gpuacct run`.
    OwnDescendants,
}

pub struct Membership {
    pub members: Members,
    /// The job's cgroup. Under `run` it belongs to the job around the command, and decides nothing.
    pub cgroup: JobCgroup,
    proc_root: PathBuf,
    cgroup_root: PathBuf,
    descendants: DescendantFinder,
}

impl Membership {
    pub fn new(config: &HostConfig, members: Members) -> Self {
        let proc_root = config.proc_root.clone();
        let cgroup_root = config.cgroup_root.clone();
        let mut cgroup = JobCgroup::default();
        if members == Members::OwnDescendants {
            cgroup.locate_by_process(&cgroup_root, None, &cgroups_of(&proc_root, std::process::id()));
        }
        Self { members, cgroup, proc_root, cgroup_root, descendants: DescendantFinder::default() }
    }

    /// Lists the run's processes. `known` must just have been refreshed, so that it holds no reused pid.
    pub fn search(
        &mut self,
        request: &HostRequest,
        known: &Processes,
        other_tasks: &[u32],
    ) -> (Listing, Presence) {
        let unlisted = request.gpu_processes.iter().filter(|process| known.get(process.pid).is_none());
        let cgroups_of = |pid: u32| cgroups_of(&self.proc_root, pid);
        let mut listing = Listing::default();
        let mut roots: Vec<u32> = known.list.iter().map(|process| process.stat.pid).collect();
        if let Members::Job(job) = &self.members {
            self.cgroup.locate(&self.cgroup_root, job);
            let mut reader = EnvironReader::default();
            for process in unlisted.clone() {
                if self.cgroup.tracking_dir().is_none() {
                    let cgroups = cgroups_of(process.pid);
                    self.cgroup.locate_by_process(&self.cgroup_root, Some(job), &cgroups);
                    if jobs_in(&cgroups).next().is_none() {
                        let is_exclusive = request.exclusive_gpus.contains(&process.gpu_uuid);
                        roots.extend(self.top_without_cgroup(job, process.pid, is_exclusive, &mut reader));
                    }
                }
            }
            if self.cgroup.tracking_dir().is_some() {
                let presence = self.cgroup.list_processes(&mut listing);
                // A truncated listing must still have the job's GPU processes, or the other jobs on a
                // shared GPU would be charged for their use.
                let is_hidden = |pid: &u32| {
                    listing.is_truncated && self.cgroup.holds(&self.cgroup_root, &cgroups_of(*pid))
                };
                for pid in unlisted.map(|process| process.pid).filter(is_hidden).collect::<Vec<_>>() {
                    listing.steps.entry(pid).or_default();
                }
                return (listing, presence);
            }
            listing.steps.extend(roots.iter().map(|pid| (*pid, None)));
        } else {
            listing.steps.extend(roots.iter().map(|pid| (*pid, None)));
            roots.extend([std::process::id()].iter().chain(other_tasks));
        }
        let threads = known.list.iter().map(|process| process.stat.threads).sum();
        self.descendants.list_descendants(&self.proc_root, &roots, threads, &mut listing);
        (listing, Presence::Absent)
    }

    /// Decides whether a GPU process is the job's where the scheduler makes no cgroups, and returns its
    /// topmost ancestor that still belongs to a rank. The job's owner must run it, and it must name the
    /// job in its environment, or name none and be on a GPU that only this job holds.
    fn top_without_cgroup(
        &self,
        job: &JobLocator,
        pid: u32,
        is_exclusive: bool,
        reader: &mut EnvironReader,
    ) -> Option<u32> {
        let dir = |pid: u32| self.proc_root.join(pid.to_string());
        let is_owners =
            |pid: &u32| dir(*pid).metadata().is_ok_and(|dir| job.uid.is_none_or(|uid| uid == dir.uid()));
        let ancestry = Stat::ancestry(&self.proc_root, pid).take_while(is_owners);
        let ancestry = ancestry
            .map(|pid| Some((pid, reader.read(&self.proc_root, pid)?)))
            .collect::<Option<Vec<_>>>()?;
        let named_job = ancestry.iter().find_map(|(_, environ)| environ.job_id());
        let top = ancestry.iter().rfind(|(_, environ)| !environ.labels(environ.step().as_deref()).is_empty());
        let is_ours = named_job.map_or(is_exclusive, |id| id == job.job_id);
        top.or(ancestry.first()).map(|(pid, _)| *pid).filter(|_| is_ours)
    }
}
