//! The resident memory of several processes together, with shared pages counted once.
//!
//! `smaps_rollup` gives a process's proportional share of its pages (PSS). To compute it, the kernel
//! visits every page, so it is read rarely, and only where sharing could matter. Until the next
//! time, a process's share follows its anonymous memory, because new anonymous pages are private.
//! This errs low on purpose, because one estimate that is too high would stay as the peak.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::time::ClockId;

use super::processes::{Process, Processes};
use super::stat::Stat;

/// Reading `smaps_rollup` may take one part in this many of a core.
const CPU_SHARE_DIVISOR: u32 = 500;
/// The CPU time after which one reading leaves the remaining processes to later ones.
const MAX_CPU_PER_READING: Duration = Duration::from_millis(40);
/// For a larger process, one read could outlast the wait for a reading.
const MAX_MEASURED_BYTES: u64 = 32 << 30;
/// Sharing is ignored where it could be no more than one part in this many.
const NEGLIGIBLE_DIVISOR: u64 = 20;

/// What is known of one process's memory besides its resident size. All sizes are in pages.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryShare {
    /// Its proportional share when that was last read; zero before.
    share: u64,
    /// Its anonymous memory at that time. For a fork that has not been read, what it inherited.
    anonymous_then: u64,
    anonymous: u64,
    /// The resident size at which `anonymous` was read.
    resident: Option<u64>,
}

impl MemoryShare {
    fn estimated_share(&self, resident: u64) -> u64 {
        (self.share + self.anonymous).saturating_sub(self.anonymous_then).min(resident)
    }
}

/// Returns the sum and the largest of the resident sizes.
fn resident_sizes(group: &[&Process]) -> (u64, u64) {
    let sizes = || group.iter().map(|process| process.stat.resident_pages);
    (sizes().sum(), sizes().max().unwrap_or(0))
}

/// Whether sharing could change the group's sum much. It cannot for one process, even with a few small
/// shells around it.
fn may_share(group: &[&Process]) -> bool {
    let (sum, largest) = resident_sizes(group);
    sum - largest > largest / NEGLIGIBLE_DIVISOR
}

/// Returns a group's resident bytes. [`SharedPages::update`] must have seen the group.
pub fn resident_bytes(group: &[&Process]) -> i64 {
    let (sum, largest) = resident_sizes(group);
    if !may_share(group) {
        return (sum * procfs::page_size()) as i64;
    }
    // When forks end, the others' shares are too low until they are read again. So a program with
    // its forks counts no less than the anonymous memory of any one of them.
    let mut programs: HashMap<_, (u64, u64)> = HashMap::new();
    for Process { stat, memory, .. } in group {
        let (shares, least) = programs.entry(stat.image.layout()).or_default();
        *shares += memory.estimated_share(stat.resident_pages);
        *least = memory.anonymous.max(*least);
    }
    let pages: u64 = programs.into_values().map(|(shares, least)| shares.max(least)).sum();
    (pages.clamp(largest, sum) * procfs::page_size()) as i64
}

/// A process in a pass, as it was when the pass began.
struct Sharer {
    stat: Stat,
    memory: MemoryShare,
}

/// Keeps the processes' memory shares up to date, within a budget of CPU time.
///
/// Shares add up only if they are of one moment. A pass may take many readings, so each share is
/// corrected to the start of the pass, and all take effect together at its end.
pub struct SharedPages {
    /// The processes that the present pass has yet to read.
    unread: Vec<Sharer>,
    /// Those that it has read, with their new shares.
    read: Vec<Sharer>,
    paused_until: Instant,
}

impl SharedPages {
    pub fn new() -> Self {
        Self { unread: Vec::new(), read: Vec::new(), paused_until: Instant::now() }
    }

    /// Updates the shares. `sums_all` says that the sum over all processes is wanted, besides each rank's.
    /// A new pass over `smaps_rollup` starts only with `may_start_pass`.
    pub fn update(&mut self, processes: &mut Processes, sums_all: bool, may_start_pass: bool) {
        let mut groups = processes.by_rank();
        if sums_all {
            groups.push(processes.list.iter().collect());
        }
        groups.retain(|group| may_share(group));
        let mut sharers: Vec<_> =
            groups.iter().flatten().map(|process| (process.stat.started, process.stat.pid)).collect();
        sharers.sort_unstable();
        sharers.dedup();
        let pids = sharers.into_iter().map(|(_, pid)| pid);
        follow_anonymous(processes, pids.clone());
        if Instant::now() < self.paused_until {
            return;
        }
        if self.unread.is_empty() && may_start_pass {
            let sharers = pids.filter_map(|pid| processes.get(pid));
            self.unread.extend(sharers.map(|process| Sharer { stat: process.stat, memory: process.memory }));
        }
        if !self.unread.is_empty() {
            self.read_shares(&processes.proc_root);
            if self.unread.is_empty() {
                self.end_pass(processes);
            }
        }
    }

    fn read_shares(&mut self, proc_root: &Path) {
        let cpu_time = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from);
        let began = cpu_time();
        let spent = || cpu_time().saturating_sub(began);
        while spent() < MAX_CPU_PER_READING
            && let Some(Sharer { stat, memory }) = self.unread.pop()
        {
            let share = read_share(proc_root, &stat);
            self.read.extend(share.map(|share| Sharer { stat, memory: MemoryShare { share, ..memory } }));
        }
        self.paused_until = Instant::now() + spent() * CPU_SHARE_DIVISOR;
    }

    fn end_pass(&mut self, processes: &mut Processes) {
        for Sharer { stat, memory: at_start } in self.read.drain(..) {
            if let Some(process) = processes.get_mut(stat.pid)
                && process.stat.image.layout() == stat.image.layout()
            {
                process.memory.share = at_start.share;
                process.memory.anonymous_then = at_start.anonymous;
            }
        }
    }
}

/// Reads the anonymous memory of each process whose size has changed. `pids` are oldest first.
fn follow_anonymous(processes: &mut Processes, pids: impl Iterator<Item = u32>) {
    let proc_root = processes.proc_root.clone();
    // The most anonymous memory that an older process of each program has.
    let mut inheritable: HashMap<_, u64> = HashMap::new();
    for pid in pids {
        let Some(Process { stat, memory, .. }) = processes.get_mut(pid) else {
            continue;
        };
        let inheritable = inheritable.entry(stat.image.layout()).or_default();
        let earlier = memory.resident.replace(stat.resident_pages);
        if earlier != memory.resident {
            memory.anonymous = read_anonymous(&proc_root, pid).unwrap_or(0);
        }
        if earlier.is_none() {
            memory.anonymous_then = memory.anonymous.min(*inheritable);
        }
        *inheritable = memory.anonymous.max(*inheritable);
    }
}

/// Reads a process's anonymous pages from `statm`: the second number (resident) less the third (shared).
fn read_anonymous(proc_root: &Path, pid: u32) -> Option<u64> {
    let statm = fs::read_to_string(proc_root.join(format!("{pid}/statm"))).ok()?;
    let mut numbers = statm.split_ascii_whitespace().skip(1).map(|number| number.parse::<u64>().ok());
    numbers.next()??.checked_sub(numbers.next()??)
}

/// Reads the process's proportional share, less any pages that it has gained since `earlier`.
fn read_share(proc_root: &Path, earlier: &Stat) -> Option<u64> {
    if earlier.resident_pages * procfs::page_size() > MAX_MEASURED_BYTES {
        return None;
    }
    let rollup = fs::read_to_string(proc_root.join(format!("{}/smaps_rollup", earlier.pid))).ok()?;
    let pages = |key: &str| {
        let kib = rollup.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"))?;
        Some(kib.trim().parse::<u64>().ok()? * 1024 / procfs::page_size())
    };
    let gained = pages("Rss:")?.saturating_sub(earlier.resident_pages);
    Some(pages("Pss:")?.saturating_sub(gained))
}
