//! Foreign processes: those on a run's GPUs that belong to somebody else.
//!
//! A process is foreign only if `/proc` shows whose it is. It is not enough that it is missing from the
//! run's processes, because the driver also lists processes that have just ended, the MPS server that
//! works for the run, and, in a container, pids of another namespace.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use scheduler::processes::{JobLocator, jobs_in};

use super::cgroup::cgroups_of;
use super::environ::EnvironReader;
use super::job::HostRequest;
use super::membership::{Members, Membership};
use super::processes::Processes;
use super::stat::Stat;
use crate::gpu::GpuProcess;

/// `nvidia-cuda-mps-server`, as the kernel cuts the name.
const MPS_SERVER: &str = "nvidia-cuda-mps";
/// An idle process that holds less than this disturbs nobody. An X server holds a few MiB of every GPU.
const NEGLIGIBLE_BYTES: i64 = 64 << 20;
/// The driver may list a process for a moment after its end.
const LISTED_AFTER_END_MS: i64 = 2000;

#[derive(Clone, Copy, PartialEq)]
enum Ownership {
    /// The run's own, or a server that works for it.
    Run,
    Foreign,
    Unknown {
        since_ms: i64,
    },
}

#[derive(Default)]
pub struct ForeignProcesses {
    /// The owner of each pid on the run's GPUs.
    owners: BTreeMap<u32, Ownership>,
    /// The foreign processes at the previous reading.
    previous: Vec<GpuProcess>,
}

impl ForeignProcesses {
    /// Returns the foreign processes since the previous reading. One that has left meanwhile is
    /// included with its last figures, because the board's utilisation since then still counts it.
    ///
    /// `has_searched` says that `processes` is complete for this request.
    pub fn update(
        &mut self,
        request: &HostRequest,
        membership: &Membership,
        processes: &Processes,
        has_searched: bool,
    ) -> Vec<GpuProcess> {
        let listed =
            || request.gpu_processes.iter().filter(|process| request.gpus.contains(&process.gpu_uuid));
        let mut reader = EnvironReader::default();
        let owner_of = |&GpuProcess { pid, .. }: &GpuProcess| {
            let known =
                self.owners.get(&pid).copied().unwrap_or(Ownership::Unknown { since_ms: request.at_ms });
            let owner = match known {
                _ if processes.get(pid).is_some() => Some(Ownership::Run),
                Ownership::Unknown { .. } if has_searched => {
                    find_owner(pid, membership, processes, &mut reader)
                }
                _ => None,
            };
            (pid, owner.unwrap_or(known))
        };
        self.owners = listed().map(owner_of).collect();

        let is_foreign = |process: &&GpuProcess| {
            let is_negligible = process.utilization <= Some(0)
                && process.memory_bytes.is_some_and(|bytes| bytes < NEGLIGIBLE_BYTES);
            self.owners[&process.pid] == Ownership::Foreign && !is_negligible
        };
        let present: Vec<_> = listed().filter(is_foreign).cloned().collect();
        let mut absent = std::mem::replace(&mut self.previous, present.clone());
        absent.retain(|old| {
            !listed().any(|process| (process.pid, &process.gpu_uuid) == (old.pid, &old.gpu_uuid))
        });
        // Where the driver did not list a GPU's processes, they may all still be there.
        self.previous
            .extend(absent.iter().filter(|old| request.unread_gpus.contains(&old.gpu_uuid)).cloned());
        [present, absent].concat()
    }

    /// Whether a process of unknown owner has stayed on the run's GPUs.
    pub fn has_unknown(&self, at_ms: i64) -> bool {
        self.owners.values().any(|owner| match owner {
            Ownership::Unknown { since_ms } => at_ms - since_ms > LISTED_AFTER_END_MS,
            Ownership::Run | Ownership::Foreign => false,
        })
    }
}

/// Finds the owner of a process that is not among the run's. `None` if `/proc` does not show it.
fn find_owner(
    pid: u32,
    membership: &Membership,
    processes: &Processes,
    reader: &mut EnvironReader,
) -> Option<Ownership> {
    let proc_root = &processes.proc_root;
    // A process that is exiting has no code, and has left its cgroup's list.
    let is_alive = || Stat::of(proc_root, pid).filter(|stat| stat.image.code_address != 0);
    let stat = is_alive()?;
    if stat.name() == MPS_SERVER {
        return Some(Ownership::Run);
    }
    let job = job_cgroup(proc_root, pid);
    // A container is the child of Docker's daemon, so it is outside the job's cgroup and process tree.
    if job.is_none() && processes.clients.docker {
        return None;
    }
    let is_foreign = match &membership.members {
        Members::Job(locator) => match job {
            Some(job) => locator.is_other_job(&job),
            None => is_foreign_outside_jobs(&stat, locator, proc_root, reader)?,
        },
        Members::OwnDescendants => is_foreign_to_command(&stat, job, processes, reader)?,
    };
    (is_foreign && is_alive().is_some()).then_some(Ownership::Foreign)
}

fn job_cgroup(proc_root: &Path, pid: u32) -> Option<PathBuf> {
    jobs_in(&cgroups_of(proc_root, pid)).next().map(|job| job.path)
}

/// Decides for a process that is in no job's cgroup. If the job's owner runs it, it may still be the
/// job's: the scheduler may make no cgroups, or a launcher may have started it over SSH.
fn is_foreign_outside_jobs(
    stat: &Stat,
    job: &JobLocator,
    proc_root: &Path,
    reader: &mut EnvironReader,
) -> Option<bool> {
    let uid = proc_root.join(stat.pid.to_string()).metadata().ok()?.uid();
    if job.uid.is_some_and(|owner| owner != uid) {
        return Some(true);
    }
    let mut environ = reader.read(proc_root, stat.pid)?;
    if environ.is_blank() {
        environ = reader.read(proc_root, stat.parent)?;
    }
    Some(environ.job_id().map_or(!environ.is_from_ssh(), |id| id != job.job_id))
}

/// Decides under `gpuacct run`. A process is not foreign if it descends from the command, is part of the
/// job around the command, or may have been started by the scheduler's launcher at the command's request.
fn is_foreign_to_command(
    stat: &Stat,
    job: Option<PathBuf>,
    processes: &Processes,
    reader: &mut EnvironReader,
) -> Option<bool> {
    let proc_root = &processes.proc_root;
    let recorder = std::process::id();
    let is_descendant =
        Stat::ancestry(proc_root, stat.pid).any(|pid| pid == recorder || processes.get(pid).is_some());
    let its = reader.read(proc_root, stat.pid)?;
    let ours = reader.read(proc_root, recorder)?;
    let is_of_our_job = match job {
        Some(job) => Some(job) == job_cgroup(proc_root, recorder),
        None => its.job_id().is_some() && its.job_id() == ours.job_id(),
    };
    Some(!is_descendant && !is_of_our_job && !processes.clients.task_launcher)
}
