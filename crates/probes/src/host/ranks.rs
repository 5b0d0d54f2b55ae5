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
use scheduler::processes::{STEP_DAEMON, TASK_LAUNCHER};

use super::counters::{MonotonicTotal, ProcessSum};
use super::environ::{Environ, EnvironReader, Launcher, RankLabel, TaskFacts};
use super::launches::Launches;
use super::membership::{Members, Membership};
use super::memory::resident_bytes;
use super::processes::{EndedTicks, Process, Processes, is_step_daemon};
use super::stat::{Stat, Ticks, ticks_to_ms};
use crate::gpu::GpuProcess;

/// Process names, as the kernel cuts them, of programs that only start others.
const LAUNCHERS: [&str; 9] =
    [TASK_LAUNCHER, "mpirun", "mpiexec", "orterun", "orted", "prte", "hydra_", "torchrun", "pt_elastic"];

fn is_launcher(stat: &Stat) -> bool {
    let name = stat.name();
    LAUNCHERS.iter().any(|launcher| match name.strip_prefix(launcher) {
        Some(rest) => ["", "d", "run"].contains(&rest) || rest.starts_with('.') || launcher.ends_with('_'),
        None => false,
    })
}

#[derive(Default)]
struct RankCpu {
    ticks: ProcessSum,
    cpu_ms: MonotonicTotal,
}

pub struct Ranks {
    pub launches: Launches,
    /// One for each rank.
    cpu: Vec<RankCpu>,
    pub facts: TaskFacts,
}

impl Ranks {
    /// `earlier` holds the ranks that a previous sampler knew, with their CPU milliseconds.
    pub fn new(start_ms: i64, earlier: Vec<(RunRank, u64)>) -> Self {
        let resume = |(rank, cpu_ms)| {
            (rank, RankCpu { cpu_ms: MonotonicTotal::resuming(cpu_ms), ..RankCpu::default() })
        };
        let (ranks, cpu) = earlier.into_iter().map(resume).unzip();
        Self { launches: Launches::new(start_ms, ranks), cpu, facts: TaskFacts::default() }
    }

    /// Gives processes their ranks, and the ranks their CPU time. Returns false if some
    /// environments must wait for the next reading.
    pub fn update(
        &mut self,
        processes: &mut Processes,
        membership: &Membership,
        other_tasks: &BTreeMap<u32, Environ>,
        on_gpus: &BTreeSet<u32>,
    ) -> bool {
        for EndedTicks { rank, ticks } in processes.ended_ticks.drain(..) {
            self.cpu[rank].ticks.expect_from_parent(ticks);
        }
        let mut reader = EnvironReader::default();
        let mut is_complete = true;
        let task_numbers = LazyCell::new(|| membership.cgroup.task_numbers());
        for position in 0..processes.list.len() {
            let Process { stat, classified, .. } = processes.list[position];
            if classified != Some(stat.image) {
                let Some(environ) =
                    environ_of(&stat, processes, &membership.members, other_tasks, &mut reader)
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
            self.count_cpu(&mut processes.list[position]);
        }
        is_complete
    }

    /// Adds a process's new CPU time to its rank's.
    fn count_cpu(&mut self, process: &mut Process) {
        let counted = std::mem::replace(&mut process.counted, process.stat.ticks);
        self.cpu.resize_with(self.launches.ranks.len(), RankCpu::default);
        if let Some(rank) = process.rank {
            let cpu = &mut self.cpu[rank].ticks;
            // A process that has just become a rank brings all of its earlier CPU time.
            let used = process.stat.ticks.since(if cpu.total == 0 { Ticks::default() } else { counted });
            cpu.add(used.own, used.reaped);
        }
    }

    /// Works out the step, labels and rank of a process that is new or has run exec.
    fn classify(
        &mut self,
        processes: &mut Processes,
        position: usize,
        environ: &Environ,
        task_number: impl FnOnce() -> Option<u32>,
    ) {
        environ.add_facts(&mut self.facts);
        let process = &processes.list[position];
        let stat = process.stat;
        let parent = processes.get(stat.parent);
        let step = process.step.clone().or(environ.step()).or(parent.and_then(|parent| parent.step.clone()));
        let mut own = environ.labels(step.as_deref());
        // What the process was before its exec, or else its parent.
        let previous = Some(process).filter(|process| process.classified.is_some()).or(parent);
        let inherited = previous.map_or(&[][..], |previous| &previous.labels);
        let outer_rank = previous.and_then(|previous| previous.rank);
        let is_unnumbered = own.iter().chain(inherited).all(|label| label.launcher != Launcher::Srun);
        if is_unnumbered && parent.is_none() && may_be_task(&stat) {
            own.extend(task_labels(step.as_deref(), task_number).into_iter().flatten());
        }
        // A child of the step daemon is the scheduler's task, whichever other launchers' variables
        // it has inherited.
        let root = &processes.proc_root;
        let is_task = parent.is_none()
            && Stat::of(root, stat.parent).is_some_and(|parent| is_step_daemon(root, &parent));
        let fresh = own
            .iter()
            .find(|label| !inherited.contains(label) && (!is_task || label.launcher == Launcher::Srun));
        let kept = inherited.iter().filter(|old| own.iter().all(|label| label.launcher != old.launcher));
        let labels = own.iter().chain(kept).cloned().collect();
        let parent = parent.map(|parent| parent.stat);

        let process = &mut processes.list[position];
        process.step = step;
        process.labels = labels;
        process.classified = Some(stat.image);
        process.rank = match fresh {
            _ if is_launcher(&stat) => None,
            Some(label) => self.launches.numbered(process, label, parent.as_ref()),
            None => outer_rank,
        };
        // A rank that starts other ranks and uses no GPU was only their launcher.
        if let Some(outer) = outer_rank.filter(|outer| Some(*outer) != process.rank) {
            let outer = &mut self.launches.ranks[outer];
            self.launches.changed |= !outer.is_launcher;
            outer.is_launcher = outer.identity.gpus.is_empty();
        }
    }

    /// Returns each living rank's values. `unread_gpus` are those whose processes are not known now.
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
                rank.is_launcher = false;
                *changed = true;
            }
        }
        let mut rows = Vec::new();
        for (position, ((rank, cpu), (members, on_gpus))) in
            (0..).zip(ranks.iter_mut().zip(&mut self.cpu).zip(members.into_iter().zip(on_gpus)))
        {
            let ended_ms = members.is_empty().then(|| rank.ended_ms.unwrap_or(at_ms));
            *changed |= std::mem::replace(&mut rank.ended_ms, ended_ms) != ended_ms;
            if !members.is_empty() {
                let mut values = Values::with_capacity(metrics::PER_RANK.len());
                let gpus = &rank.identity.gpus;
                if !gpus.is_empty() && !gpus.iter().any(|gpu| unread_gpus.contains(gpu)) {
                    add_gpu_use(&mut values, gpus, &on_gpus);
                }
                values.set(metrics::CPU_TIME, cpu.cpu_ms.update(ticks_to_ms(cpu.ticks.total)));
                values.set(metrics::MEMORY, resident_bytes(&members));
                rows.push((position, values));
            }
        }
        rows
    }
}

/// Reads a process's environment. `None` once the budget is spent. Under `run`, the command may have
/// overwritten its own, so missing variables are taken from the `gpuacct run` that started it.
fn environ_of(
    stat: &Stat,
    processes: &Processes,
    members: &Members,
    other_tasks: &BTreeMap<u32, Environ>,
    reader: &mut EnvironReader,
) -> Option<Environ> {
    let mut read = |pid: u32| reader.read(&processes.proc_root, pid);
    let mut environ = read(stat.pid)?;
    if *members == Members::OwnDescendants && processes.get(stat.parent).is_none() {
        environ.fill_from(other_tasks.get(&stat.parent).cloned().or_else(|| read(stat.parent))?);
    }
    Some(environ)
}

/// Whether a process can be a task. Launchers cannot, nor a child of the step daemon before its exec ends.
fn may_be_task(stat: &Stat) -> bool {
    !is_launcher(stat) && stat.name() != STEP_DAEMON && stat.image.code_address != 0
}

/// Makes the labels of a task in a numbered step from its cgroup's number. The scheduler may set PMI's
/// rank too, and a child that shows that variable must not look like a new launch.
fn task_labels(step: Option<&str>, number: impl FnOnce() -> Option<u32>) -> Option<[RankLabel; 2]> {
    let step = step.filter(|step| step.parse::<u32>().is_ok())?;
    let rank = number()?;
    Some([
        RankLabel { launcher: Launcher::Srun, rank, launch_id: Some(step.to_owned()) },
        RankLabel { launcher: Launcher::Pmi, rank, launch_id: None },
    ])
}

/// Whether the environment that we read was this program's, and no exec was under way.
fn is_settled(processes: &Processes, stat: &Stat) -> bool {
    stat.image.code_address != 0
        && Stat::of(&processes.proc_root, stat.pid).is_some_and(|now| now.image == stat.image)
}

/// Adds a rank's GPU utilisation and memory. Utilisation is measured only while it is on a GPU.
fn add_gpu_use(values: &mut Values, gpus: &[String], processes: &[&GpuProcess]) {
    let on =
        |uuid: &String| GpuProcess::total(processes.iter().copied().filter(|each| each.gpu_uuid == *uuid));
    let busy =
        gpus.iter().map(|uuid| on(uuid).utilization).sum::<Option<i64>>().filter(|_| !processes.is_empty());
    values.put(metrics::UTILIZATION, busy.map(|sum| sum / gpus.len() as i64));
    values.put(metrics::GPU_MEMORY, gpus.iter().map(|uuid| on(uuid).memory_bytes).sum());
}
