//! Which rank each of a job's processes belongs to, and what the ranks have used.
//!
//! A process starts a rank when its environment holds a launcher's numbering that its
//! parent's did not. Any other process belongs to its parent's rank, which covers children,
//! shells and containers that clean the environment.
//!
//! A program that sets its process title overwrites its environment. If it has no parent in the
//! run, its number comes from the `gpuacct run` that started it, or else from its cgroup.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use model::RunRank;
use model::metrics::{self, Values};

use super::accrual::{Accrual, Ledger};
use super::environ::{Allowance, Environ, Launcher, Mark, TaskFacts};
use super::launches::Launches;
use super::membership::{Members, Membership};
use super::memory::resident_bytes;
use super::processes::{Process, Processes, STEP_DAEMON, is_step_daemon};
use super::stat::{Stat, Ticks, ticks_to_ms};
use crate::gpu::GpuProcess;

/// Process names, as the kernel cuts them, of programs that only start others.
const LAUNCHERS: [&str; 9] =
    ["srun", "mpirun", "mpiexec", "orterun", "orted", "prte", "hydra_", "torchrun", "pt_elastic"];

fn is_launcher(stat: &Stat) -> bool {
    let name = stat.name();
    LAUNCHERS.iter().any(|launcher| match name.strip_prefix(launcher) {
        Some(rest) => ["", "d", "run"].contains(&rest) || rest.starts_with('.') || launcher.ends_with('_'),
        None => false,
    })
}

#[derive(Default)]
struct Account {
    ticks: Ledger,
    cpu_ms: Accrual,
}

pub struct Ranks {
    pub launches: Launches,
    /// One for each rank.
    accounts: Vec<Account>,
    pub facts: TaskFacts,
}

impl Ranks {
    /// `earlier` holds the ranks that a previous sampler knew, with their CPU milliseconds.
    pub fn new(start_ms: i64, earlier: Vec<(RunRank, u64)>) -> Self {
        let resume =
            |(rank, cpu_ms)| (rank, Account { cpu_ms: Accrual::resuming(cpu_ms), ..Account::default() });
        let (ranks, accounts) = earlier.into_iter().map(resume).unzip();
        Self { launches: Launches::new(start_ms, ranks), accounts, facts: TaskFacts::default() }
    }

    /// Gives processes their ranks, and the ranks their CPU time. Returns false if some
    /// environments must wait for the next reading.
    pub fn update(
        &mut self,
        processes: &mut Processes,
        membership: &Membership,
        companions: &BTreeMap<u32, Environ>,
        on_gpus: &BTreeSet<u32>,
    ) -> bool {
        for (rank, ticks) in processes.bequests.drain(..) {
            self.accounts[rank].ticks.expect_from_parent(ticks);
        }
        let (mut allowance, mut is_complete) = (Allowance::default(), true);
        let task_numbers = LazyCell::new(|| membership.cgroup.task_numbers());
        for position in 0..processes.list.len() {
            let Process { stat, classified, .. } = processes.list[position];
            if classified != Some(stat.image) {
                let Some(environ) =
                    environ_of(&stat, processes, &membership.members, companions, &mut allowance)
                else {
                    is_complete = false;
                    continue;
                };
                self.classify(processes, position, &environ, || task_numbers.get(&stat.pid).copied());
            }
            let process = &processes.list[position];
            let rank = process.rank.or_else(|| {
                let parents = processes.get(stat.parent).and_then(|parent| parent.rank);
                if on_gpus.contains(&stat.pid) && is_settled(processes, &stat) {
                    parents.or_else(|| self.launches.unnumbered(process))
                } else {
                    parents.filter(|_| !is_launcher(&stat))
                }
            });
            processes.list[position].rank = rank;
            self.charge(&mut processes.list[position]);
        }
        is_complete
    }

    fn charge(&mut self, process: &mut Process) {
        let charged = std::mem::replace(&mut process.charged, process.stat.ticks);
        self.accounts.resize_with(self.launches.ranks.len(), Account::default);
        if let Some(rank) = process.rank {
            let account = &mut self.accounts[rank].ticks;
            // A process that has just become a rank brings its past with it.
            let used = process.stat.ticks.since(if account.total == 0 { Ticks::default() } else { charged });
            account.credit(used.own, used.reaped);
        }
    }

    fn classify(
        &mut self,
        processes: &mut Processes,
        position: usize,
        environ: &Environ,
        task_number: impl FnOnce() -> Option<u32>,
    ) {
        environ.add_facts(&mut self.facts);
        let process = &processes.list[position];
        let (stat, parent) = (process.stat, processes.get(process.stat.parent));
        let step = process.step.clone().or(environ.step()).or(parent.and_then(|parent| parent.step.clone()));
        let mut own = environ.marks(step.as_deref());
        let elder = Some(process).filter(|process| process.classified.is_some()).or(parent);
        let inherited = elder.map_or(&[][..], |elder| &elder.marks);
        let outer_rank = elder.and_then(|elder| elder.rank);
        let is_unnumbered = own.iter().chain(inherited).all(|mark| mark.launcher != Launcher::Srun);
        if is_unnumbered && parent.is_none() && may_be_task(&stat) {
            own.extend(task_marks(step.as_deref(), task_number).into_iter().flatten());
        }
        // Whatever else a task inherited from the shell that called srun, srun started it.
        let root = &processes.proc_root;
        let is_task = parent.is_none()
            && Stat::of(root, stat.parent).is_some_and(|parent| is_step_daemon(root, &parent));
        let fresh = own
            .iter()
            .find(|mark| !inherited.contains(mark) && (!is_task || mark.launcher == Launcher::Srun));
        let kept = inherited.iter().filter(|old| own.iter().all(|mark| mark.launcher != old.launcher));
        let marks = own.iter().chain(kept).cloned().collect();
        let parent = parent.map(|parent| parent.stat);

        let process = &mut processes.list[position];
        (process.step, process.marks, process.classified) = (step, marks, Some(stat.image));
        process.rank = match fresh {
            _ if is_launcher(&stat) => None,
            Some(mark) => self.launches.numbered(process, mark, parent.as_ref()),
            None => outer_rank,
        };
        if let Some(outer) = outer_rank.filter(|outer| Some(*outer) != process.rank) {
            let outer = &mut self.launches.ranks[outer];
            self.launches.changed |= !outer.is_launcher;
            outer.is_launcher = outer.identity.gpus.is_empty();
        }
    }

    /// A reading of each living rank. `unread_gpus` are those whose processes are not known now.
    pub fn read(
        &mut self,
        processes: &Processes,
        at_ms: i64,
        gpu_processes: &[GpuProcess],
        unread_gpus: &[String],
    ) -> Vec<(u32, Values)> {
        let Launches { ranks, changed, .. } = &mut self.launches;
        let mut members = processes.by_rank();
        members.resize_with(ranks.len(), Vec::new);
        let mut on_gpus: Vec<Vec<&GpuProcess>> = vec![Vec::new(); ranks.len()];
        for on_gpu in gpu_processes {
            let Some((process, position)) =
                processes.get(on_gpu.pid).and_then(|process| Some((process, process.rank?)))
            else {
                continue;
            };
            on_gpus[position].push(on_gpu);
            let rank = &mut ranks[position];
            if !rank.identity.gpus.contains(&on_gpu.gpu_uuid) {
                rank.identity.gpus.push(on_gpu.gpu_uuid.clone());
                rank.identity.gpus.sort();
                rank.identity.process = process.stat.name().into_owned();
                (rank.is_launcher, *changed) = (false, true);
            }
        }
        let mut rows = Vec::new();
        for (position, ((rank, account), (members, on_gpus))) in
            (0..).zip(ranks.iter_mut().zip(&mut self.accounts).zip(members.into_iter().zip(on_gpus)))
        {
            let ended_ms = members.is_empty().then(|| rank.ended_ms.unwrap_or(at_ms));
            *changed |= std::mem::replace(&mut rank.ended_ms, ended_ms) != ended_ms;
            if !members.is_empty() {
                let mut values = Values::with_capacity(metrics::PER_RANK.len());
                let gpus = &rank.identity.gpus;
                if !gpus.is_empty() && !gpus.iter().any(|gpu| unread_gpus.contains(gpu)) {
                    add_gpu_use(&mut values, gpus, &on_gpus);
                }
                values.set(metrics::CPU_TIME, account.cpu_ms.feed(ticks_to_ms(account.ticks.total)));
                values.set(metrics::MEMORY, resident_bytes(&members));
                rows.push((position, values));
            }
        }
        rows
    }
}

/// `None` once the allowance is spent. Under `run`, the command's environment began as that of the
/// `gpuacct run` above it, which is still whole.
fn environ_of(
    stat: &Stat,
    processes: &Processes,
    members: &Members,
    companions: &BTreeMap<u32, Environ>,
    allowance: &mut Allowance,
) -> Option<Environ> {
    let mut read = |pid: u32| allowance.read(&processes.proc_root.join(pid.to_string()));
    let mut environ = read(stat.pid)?;
    if *members == Members::OwnDescendants && processes.get(stat.parent).is_none() {
        environ.fill_from(companions.get(&stat.parent).cloned().or_else(|| read(stat.parent))?);
    }
    Some(environ)
}

/// Leaves out launchers, and a child of slurmstepd that has yet to finish its exec.
fn may_be_task(stat: &Stat) -> bool {
    !is_launcher(stat) && stat.name() != STEP_DAEMON && stat.image.code_address != 0
}

/// The marks of one of srun's tasks, if the step is a numbered one. Under `--mpi`, srun sets PMI's
/// rank too, and a child that shows it must not pass for a new launch.
fn task_marks(step: Option<&str>, number: impl FnOnce() -> Option<u32>) -> Option<[Mark; 2]> {
    let step = step.filter(|step| step.parse::<u32>().is_ok())?;
    let rank = number()?;
    Some([
        Mark { launcher: Launcher::Srun, rank, launch_id: Some(step.to_owned()) },
        Mark { launcher: Launcher::Pmi, rank, launch_id: None },
    ])
}

/// Whether the environment that we read was this program's, and no exec was under way.
fn is_settled(processes: &Processes, stat: &Stat) -> bool {
    stat.image.code_address != 0
        && Stat::of(&processes.proc_root, stat.pid).is_some_and(|now| now.image == stat.image)
}

/// A rank's use is measured only while it is on a GPU.
fn add_gpu_use(values: &mut Values, gpus: &[String], processes: &[&GpuProcess]) {
    let on =
        |uuid: &String| GpuProcess::total(processes.iter().copied().filter(|each| each.gpu_uuid == *uuid));
    let busy = gpus.iter().map(|uuid| on(uuid).1).sum::<Option<i64>>().filter(|_| !processes.is_empty());
    values.put(metrics::UTILIZATION, busy.map(|sum| sum / gpus.len() as i64));
    values.put(metrics::GPU_MEMORY, gpus.iter().map(|uuid| on(uuid).0).sum());
}
