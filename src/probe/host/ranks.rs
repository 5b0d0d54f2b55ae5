//! Which rank each of a job's processes belongs to, and what the ranks have used.
//!
//! A process starts a rank when its environment holds a launcher's numbering that its
//! parent's did not. Any other process belongs to its parent's rank, which covers children,
//! shells and containers that clean the environment.

use std::collections::BTreeSet;

use super::accrual::{Accrual, Ledger};
use super::environ::{Allowance, Environ, Launcher, TaskFacts};
use super::launches::Launches;
use super::processes::{Process, Processes, is_step_daemon};
use super::stat::{Stat, Ticks, ticks_to_ms};
use crate::metrics::{self, Values};
use crate::probe::gpu::GpuProcess;
use crate::summary::RunRank;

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
    pub fn update(&mut self, processes: &mut Processes, on_gpus: &BTreeSet<u32>) -> bool {
        for (rank, ticks) in processes.bequests.drain(..) {
            self.accounts[rank].ticks.expect_from_parent(ticks);
        }
        let (mut allowance, mut is_complete) = (Allowance::default(), true);
        for position in 0..processes.list.len() {
            let Process { stat, classified, .. } = processes.list[position];
            if classified != Some(stat.image) {
                let Some(environ) = allowance.read(&processes.proc_root.join(stat.pid.to_string())) else {
                    is_complete = false;
                    continue;
                };
                self.classify(processes, position, &environ);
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

    fn classify(&mut self, processes: &mut Processes, position: usize, environ: &Environ) {
        environ.add_facts(&mut self.facts);
        let process = &processes.list[position];
        let (stat, parent) = (process.stat, processes.get(process.stat.parent));
        let step = process.step.clone().or(environ.step()).or(parent.and_then(|parent| parent.step.clone()));
        let own = environ.marks(step.as_deref());
        let elder = Some(process).filter(|process| process.classified.is_some()).or(parent);
        let inherited = elder.map_or(&[][..], |elder| &elder.marks);
        let outer_rank = elder.and_then(|elder| elder.rank);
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
        let mut members: Vec<Option<(u64, Vec<&GpuProcess>)>> = vec![None; ranks.len()];
        for (process, rank) in processes.list.iter().filter_map(|process| Some((process, process.rank?))) {
            members[rank].get_or_insert_default().0 += process.stat.resident_pages;
        }
        for on_gpu in gpu_processes {
            let Some((process, position)) =
                processes.get(on_gpu.pid).and_then(|process| Some((process, process.rank?)))
            else {
                continue;
            };
            members[position].get_or_insert_default().1.push(on_gpu);
            let rank = &mut ranks[position];
            if !rank.identity.gpus.contains(&on_gpu.gpu_uuid) {
                rank.identity.gpus.push(on_gpu.gpu_uuid.clone());
                rank.identity.gpus.sort();
                rank.identity.process = process.stat.name().into_owned();
                (rank.is_launcher, *changed) = (false, true);
            }
        }
        let (mut rows, page_bytes) = (Vec::new(), procfs::page_size());
        for (position, ((rank, account), member)) in
            (0..).zip(ranks.iter_mut().zip(&mut self.accounts).zip(members))
        {
            let ended_ms = member.is_none().then(|| rank.ended_ms.unwrap_or(at_ms));
            *changed |= std::mem::replace(&mut rank.ended_ms, ended_ms) != ended_ms;
            if let Some((resident_pages, on_gpus)) = member {
                let mut values = Values::with_capacity(metrics::PER_RANK.len());
                let gpus = &rank.identity.gpus;
                if !gpus.is_empty() && !gpus.iter().any(|gpu| unread_gpus.contains(gpu)) {
                    add_gpu_use(&mut values, gpus, &on_gpus);
                }
                values.set(metrics::CPU_TIME, account.cpu_ms.feed(ticks_to_ms(account.ticks.total)));
                values.set(metrics::MEMORY, (resident_pages * page_bytes) as i64);
                rows.push((position, values));
            }
        }
        rows
    }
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
