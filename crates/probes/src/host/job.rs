//! The probe of one run: its processes, ranks, CPU time, memory and I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use config::HostConfig;
use model::RunRank;
use model::metrics::{self, Metric, Values};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::cgroup::Presence;
use super::cgroup_usage::{CgroupReader, CgroupUsage};
use super::counters::MonotonicTotal;
use super::environ::{Environ, TaskFacts};
use super::foreign::ForeignProcesses;
use super::membership::{Members, Membership};
use super::memory::SharedPages;
use super::processes::Processes;
use super::ranks::Ranks;
use crate::gpu::GpuProcess;

const COUNTERS: [&Metric; 4] = [metrics::CPU_TIME, metrics::IO_READ, metrics::IO_WRITE, metrics::OOM_KILLS];

/// One change tends to bring others, so this many further readings also search for new processes.
const SEARCHES_AFTER_CHANGE: u32 = 2;

/// The resources that a process's reaped children used.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Reaped {
    /// CPU milliseconds, bytes read and bytes written.
    counts: [u64; 3],
    /// The peak resident memory of the largest child.
    peak_bytes: i64,
}

impl Reaped {
    pub fn by_this_process() -> Self {
        const BLOCK_BYTES: i64 = 512;
        getrusage(UsageWho::RUSAGE_CHILDREN).map_or(Self::default(), |usage| {
            let cpu_ms = (usage.user_time() + usage.system_time()).num_milliseconds();
            let counts = [cpu_ms, usage.block_reads() * BLOCK_BYTES, usage.block_writes() * BLOCK_BYTES];
            Self { counts: counts.map(|count| count as u64), peak_bytes: usage.max_rss() * 1024 }
        })
    }
}

/// The step's other `gpuacct run` processes on this node. Their descendants count with our own.
#[derive(Clone, Default)]
pub struct OtherTasks {
    /// Those whose commands are still running.
    pub pids: Vec<u32>,
    /// Their environments, by pid. Each sends its own, because `/proc` hides it across user namespaces.
    pub environs: Arc<BTreeMap<u32, Environ>>,
    /// What each of the ended commands used.
    pub reaped: Vec<Reaped>,
    /// Whether any is in another PID namespace, where its processes cannot be seen.
    pub has_hidden: bool,
}

/// What an earlier sampler had counted of the same run.
#[derive(Default)]
pub struct EarlierCounts {
    pub counts: Values,
    /// Each rank with its CPU milliseconds.
    pub ranks: Vec<(RunRank, u64)>,
}

/// What the probe must know of the GPUs to take one reading.
pub struct HostRequest {
    /// Milliseconds since the run's start.
    pub at_ms: i64,
    /// Whether to search for new processes even if nothing hints at any.
    pub is_full: bool,
    /// The processes on all of the node's GPUs.
    pub gpu_processes: Vec<GpuProcess>,
    /// The UUIDs of the run's GPUs.
    pub gpus: Vec<String>,
    /// The run's GPUs that no other run holds.
    pub exclusive_gpus: Vec<String>,
    /// GPUs whose processes the driver did not list this time.
    pub unread_gpus: Vec<String>,
}

pub struct HostReading {
    pub values: Values,
    /// Each living rank's values, with its position in the list of ranks.
    pub rank_values: Vec<(u32, Values)>,
    /// All ranks so far, when that list has changed.
    pub ranks: Option<Vec<RunRank>>,
    /// The run's own processes among those of the request.
    pub gpu_processes: Vec<GpuProcess>,
    /// The processes on the run's GPUs that are certainly somebody else's.
    pub foreign_processes: Vec<GpuProcess>,
    pub scan: Option<ProcessScan>,
}

/// What a reading learns when it searches for the run's processes.
pub struct ProcessScan {
    pub memory_limit_bytes: Option<u64>,
    pub presence: Presence,
    pub facts: TaskFacts,
    pub has_too_many_ranks: bool,
    pub has_too_many_processes: bool,
    /// Whether the scheduler's task launcher has been among the processes.
    pub has_srun: bool,
    /// Whether its GPUs have a process that is neither the run's nor certainly foreign.
    pub has_unknown_on_gpus: bool,
}

struct Counter {
    total: MonotonicTotal,
    /// Once the cgroup has given a value, the sum over processes is no longer used.
    is_from_cgroup: bool,
}

pub struct HostProbe {
    membership: Membership,
    cgroup: CgroupReader,
    processes: Processes,
    ranks: Ranks,
    shared_pages: SharedPages,
    foreign: ForeignProcesses,
    /// The pids on all of the node's GPUs at the last reading.
    on_gpus: BTreeSet<u32>,
    extra_searches: u32,
    /// One for each of [`COUNTERS`].
    counters: [Counter; 4],
    /// Under `run`, the job's out-of-memory kills before the command began.
    earlier_kills: Option<i64>,
    other_tasks: Arc<Mutex<OtherTasks>>,
    /// The time of the last reading, and whether the job was suspended then.
    last_reading: Option<(i64, bool)>,
}

impl HostProbe {
    /// `start_ms` is the run's start in milliseconds since boot.
    pub fn new(
        config: &HostConfig,
        members: Members,
        start_ms: i64,
        earlier: EarlierCounts,
        other_tasks: Arc<Mutex<OtherTasks>>,
    ) -> Self {
        Self {
            other_tasks,
            membership: Membership::new(config, members),
            cgroup: CgroupReader::default(),
            processes: Processes::new(config.proc_root.clone()),
            shared_pages: SharedPages::new(),
            foreign: ForeignProcesses::default(),
            on_gpus: BTreeSet::new(),
            extra_searches: 0,
            last_reading: None,
            earlier_kills: None,
            counters: COUNTERS.map(|metric| Counter {
                total: MonotonicTotal::resuming(earlier.counts.get(metric).unwrap_or(0) as u64),
                is_from_cgroup: false,
            }),
            ranks: Ranks::new(start_ms, earlier.ranks),
        }
    }

    pub fn read(&mut self, request: HostRequest) -> HostReading {
        // Taken once, so that no command counts both as living and as reaped.
        let other_tasks = self.other_tasks.lock().clone();
        let presence = self.follow_processes(&request, &other_tasks.pids);
        let usage = self.read_cgroup(presence.is_some());
        if usage.values.get(metrics::IO_READ).is_none() {
            self.processes.read_io();
        }
        if !self.ranks.update(&mut self.processes, &self.membership, &other_tasks.environs, &self.on_gpus) {
            self.extra_searches = SEARCHES_AFTER_CHANGE;
        }
        let sums_memory = usage.values.get(metrics::MEMORY).is_none() && !self.processes.is_partial;
        self.shared_pages.update(&mut self.processes, sums_memory, presence.is_some());
        let foreign_processes =
            self.foreign.update(&request, &self.membership, &self.processes, presence.is_some());
        let mut gpu_processes = request.gpu_processes;
        gpu_processes.retain(|process| self.processes.get(process.pid).is_some());
        let rank_values =
            self.ranks.read(&self.processes, request.at_ms, &gpu_processes, &request.unread_gpus);
        let mut values = self.node_values(&usage, &other_tasks.reaped);
        let is_suspended = usage.is_frozen || self.processes.are_stopped();
        values.put(metrics::SUSPENDED, self.suspended_ms(request.at_ms, is_suspended));
        if other_tasks.has_hidden {
            // A sum over only the visible tasks would pass for the node's.
            values.put(metrics::MEMORY, None);
            values.put(metrics::MEMORY_PEAK, None);
        }
        let launches = &mut self.ranks.launches;
        HostReading {
            values,
            rank_values,
            ranks: std::mem::take(&mut launches.changed).then(|| launches.ranks.clone()),
            gpu_processes,
            foreign_processes,
            scan: presence.map(|presence| ProcessScan {
                memory_limit_bytes: usage.memory_limit_bytes,
                presence,
                facts: self.ranks.facts.clone(),
                has_too_many_ranks: launches.overflowed,
                has_too_many_processes: self.processes.is_partial,
                has_srun: self.processes.clients.task_launcher,
                has_unknown_on_gpus: self.foreign.has_unknown(request.at_ms),
            }),
        }
    }

    /// How long the job was suspended since the last reading, if at all. A change is taken to have come halfway.
    fn suspended_ms(&mut self, at_ms: i64, is_suspended: bool) -> Option<i64> {
        let (last_ms, was_suspended) = self.last_reading.replace((at_ms, is_suspended))?;
        let halves = i64::from(was_suspended) + i64::from(is_suspended);
        (halves > 0).then(|| (at_ms - last_ms) * halves / 2)
    }

    /// Reads the known processes, and searches for new ones if something has changed, since a search
    /// costs far more. Returns how much of the job's cgroup the search found, or `None` without a search.
    fn follow_processes(&mut self, request: &HostRequest, other_tasks: &[u32]) -> Option<Presence> {
        let pids = || request.gpu_processes.iter().map(|process| process.pid);
        let has_new_on_gpus = pids().any(|pid| !self.on_gpus.contains(&pid));
        if has_new_on_gpus || request.gpu_processes.len() != self.on_gpus.len() {
            self.on_gpus = pids().collect();
        }
        let has_changed = self.processes.refresh(&self.on_gpus) || has_new_on_gpus;
        if !(has_changed || request.is_full || self.extra_searches > 0 || self.processes.list.is_empty()) {
            return None;
        }
        let (listing, presence) = self.membership.search(request, &self.processes, other_tasks);
        let has_changed = self.processes.follow(&listing, &self.on_gpus) || has_changed;
        self.extra_searches =
            if has_changed { SEARCHES_AFTER_CHANGE } else { self.extra_searches.saturating_sub(1) };
        Some(presence)
    }

    /// Reads the cgroup's counters. Under `run`, the job's cgroup holds more than the command, so only
    /// its memory limit and the kills at that limit are taken.
    fn read_cgroup(&mut self, reopen: bool) -> CgroupUsage {
        let mut usage = self.cgroup.read(&self.membership.cgroup, reopen);
        if self.membership.members == Members::OwnDescendants {
            let kills = std::mem::take(&mut usage.values).get(metrics::OOM_KILLS);
            let since_start = kills.map(|kills| kills - *self.earlier_kills.get_or_insert(kills));
            usage.values.put(metrics::OOM_KILLS, since_start);
        }
        usage
    }

    /// Returns the run's figures: the cgroup's where it has them, and otherwise sums over the processes.
    fn node_values(&mut self, usage: &CgroupUsage, by_other_tasks: &[Reaped]) -> Values {
        let mut values = self.processes.totals(usage.values.get(metrics::MEMORY).is_none());
        values.extend(usage.values.iter());
        if self.membership.members == Members::OwnDescendants {
            self.add_reaped(&mut values, &[&[Reaped::by_this_process()], by_other_tasks].concat());
            return values;
        }
        for (metric, Counter { total, is_from_cgroup }) in COUNTERS.into_iter().zip(&mut self.counters) {
            let counted = usage.values.get(metric);
            if counted.is_some() && !std::mem::replace(is_from_cgroup, true) {
                total.change_source();
            }
            if usage.is_new_cgroup && metric == metrics::CPU_TIME {
                total.restart();
            }
            let count = if *is_from_cgroup { counted } else { values.get(metric) };
            values.put(metric, count.map(|count| total.update(count as u64)));
        }
        values
    }

    /// Sets the counters under `run`. Every descendant is alive or has been reaped by a `gpuacct run`,
    /// so the sums are exact.
    fn add_reaped(&mut self, values: &mut Values, reaped: &[Reaped]) {
        let reaped_counts =
            [0, 1, 2].map(|kind| reaped.iter().map(|reaped| reaped.counts[kind]).sum::<u64>());
        let counts = self.processes.living_totals().into_iter().zip(reaped_counts);
        for ((metric, Counter { total, .. }), (living, reaped)) in
            COUNTERS.into_iter().zip(&mut self.counters).zip(counts)
        {
            // A process that ends while we look is missed for one reading; that is no reset.
            total.change_source();
            values.set(metric, total.update(living + reaped));
        }
        values.put(
            metrics::MEMORY_PEAK,
            reaped.iter().map(|reaped| reaped.peak_bytes).max().filter(|peak| *peak > 0),
        );
    }
}
