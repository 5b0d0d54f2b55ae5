//! Others' processes on a run's GPUs.
//!
//! A process is a stranger only if `/proc` shows that it is somebody else's. Not being among the
//! run's processes is too little: the driver also lists processes that have just ended, the MPS
//! server that works for the run, and, in a container, pids of another namespace.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::cgroup::{JobLocator, cgroups_of, jobs_in};
use super::environ::Allowance;
use super::job::Request;
use super::membership::{Members, Membership};
use super::processes::Processes;
use super::stat::Stat;
use crate::gpu::GpuProcess;

/// `nvidia-cuda-mps-server`, as the kernel cuts the name.
const MPS_SERVER: &str = "nvidia-cuda-mps";
/// An idle process that holds less than this disturbs nobody. An X server holds a few MiB of every GPU.
const BYSTANDER_BYTES: i64 = 64 << 20;
/// The driver may list a process for a moment after its end.
const LISTED_AFTER_END_MS: i64 = 2000;

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// The run's own, or a server that works for it.
    Run,
    Stranger,
    Unknown {
        since_ms: i64,
    },
}

#[derive(Default)]
pub struct Strangers {
    /// Of each pid on the run's GPUs.
    owners: BTreeMap<u32, Owner>,
    /// The strangers at the previous reading.
    previous: Vec<GpuProcess>,
}

impl Strangers {
    /// The strangers since the previous reading. One that has left meanwhile is among them with its
    /// last figures, because the board's utilisation since then still includes it.
    ///
    /// `has_searched` says that `processes` is complete for this request.
    pub fn update(
        &mut self,
        request: &Request,
        membership: &Membership,
        processes: &Processes,
        has_searched: bool,
    ) -> Vec<GpuProcess> {
        let listed =
            || request.gpu_processes.iter().filter(|process| request.gpus.contains(&process.gpu_uuid));
        let mut allowance = Allowance::default();
        let owner_of = |&GpuProcess { pid, .. }: &GpuProcess| {
            let known = self.owners.get(&pid).copied().unwrap_or(Owner::Unknown { since_ms: request.at_ms });
            let owner = match known {
                _ if processes.get(pid).is_some() => Some(Owner::Run),
                Owner::Unknown { .. } if has_searched => {
                    find_owner(pid, membership, processes, &mut allowance)
                }
                _ => None,
            };
            (pid, owner.unwrap_or(known))
        };
        self.owners = listed().map(owner_of).collect();

        let is_stranger = |process: &&GpuProcess| {
            let is_bystander = process.utilization <= Some(0)
                && process.memory_bytes.is_some_and(|bytes| bytes < BYSTANDER_BYTES);
            self.owners[&process.pid] == Owner::Stranger && !is_bystander
        };
        let present: Vec<_> = listed().filter(is_stranger).cloned().collect();
        let mut absent = std::mem::replace(&mut self.previous, present.clone());
        absent.retain(|old| {
            !listed().any(|process| (process.pid, &process.gpu_uuid) == (old.pid, &old.gpu_uuid))
        });
        // Nothing is known to have left a GPU whose processes were not listed.
        self.previous
            .extend(absent.iter().filter(|old| request.unread_gpus.contains(&old.gpu_uuid)).cloned());
        [present, absent].concat()
    }

    /// Whether a process of unknown owner has stayed on the run's GPUs.
    pub fn has_unknown(&self, at_ms: i64) -> bool {
        self.owners.values().any(|owner| match owner {
            Owner::Unknown { since_ms } => at_ms - since_ms > LISTED_AFTER_END_MS,
            Owner::Run | Owner::Stranger => false,
        })
    }
}

/// For a process that is not among the run's. `None` where its owner cannot be told.
fn find_owner(
    pid: u32,
    membership: &Membership,
    processes: &Processes,
    allowance: &mut Allowance,
) -> Option<Owner> {
    let proc_root = &processes.proc_root;
    // A process that is exiting has no code, and has left its cgroup's list.
    let is_alive = || Stat::of(proc_root, pid).filter(|stat| stat.image.code_address != 0);
    let stat = is_alive()?;
    if stat.name() == MPS_SERVER {
        return Some(Owner::Run);
    }
    let job = job_cgroup(proc_root, pid);
    // A container is the child of Docker's daemon, outside both the job's cgroup and its family.
    if job.is_none() && processes.clients.docker {
        return None;
    }
    let is_stranger = match &membership.members {
        Members::Job(locator) => match job {
            Some(job) => locator.is_other_job(&job),
            None => is_stranger_without_job(&stat, locator, proc_root, allowance)?,
        },
        Members::OwnDescendants => is_stranger_to_command(&stat, job, processes, allowance)?,
    };
    (is_stranger && is_alive().is_some()).then_some(Owner::Stranger)
}

fn job_cgroup(proc_root: &Path, pid: u32) -> Option<PathBuf> {
    jobs_in(&cgroups_of(proc_root, pid)).next().map(|(_, job)| job)
}

/// For a process in no job's cgroup. One of the job's owner may be the job's all the same: where
/// Slurm makes no cgroups, or where a launcher started it over SSH.
fn is_stranger_without_job(
    stat: &Stat,
    job: &JobLocator,
    proc_root: &Path,
    allowance: &mut Allowance,
) -> Option<bool> {
    let dir = |pid: u32| proc_root.join(pid.to_string());
    let uid = dir(stat.pid).metadata().ok()?.uid();
    if job.uid.is_some_and(|owner| owner != uid) {
        return Some(true);
    }
    let mut environ = allowance.read(&dir(stat.pid))?;
    if environ.is_blank() {
        environ = allowance.read(&dir(stat.parent))?;
    }
    Some(environ.job_id().map_or(!environ.is_from_ssh(), |id| id != job.job_id))
}

/// For `run`. Its command's relatives are no strangers, nor is the rest of the Slurm job around it,
/// nor what `srun` may have started.
fn is_stranger_to_command(
    stat: &Stat,
    job: Option<PathBuf>,
    processes: &Processes,
    allowance: &mut Allowance,
) -> Option<bool> {
    let (proc_root, recorder) = (&processes.proc_root, std::process::id());
    let dir = |pid: u32| proc_root.join(pid.to_string());
    let is_descendant =
        Stat::lineage(proc_root, stat.pid).any(|pid| pid == recorder || processes.get(pid).is_some());
    let (its, ours) = (allowance.read(&dir(stat.pid))?, allowance.read(&dir(recorder))?);
    let is_of_our_job = match job {
        Some(job) => Some(job) == job_cgroup(proc_root, recorder),
        None => its.job_id().is_some() && its.job_id() == ours.job_id(),
    };
    Some(!is_descendant && !is_of_our_job && !processes.clients.srun)
}
