//! Statistics groups, whose values come from the program's callbacks.
//!
//! It is not safe to run a callback from a signal handler or a background thread. So that a killed job still
//! has recent values, the thread that added a group refreshes it periodically, within its own library calls.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use gpuacct_format::layout::NONE;

use crate::system::{self, lock};

const MIN_PERIOD_NS: u64 = 10_000_000;
const MAX_PERIOD_NS: u64 = 60_000_000_000;
/// The period as a multiple of a refresh's duration, so that callbacks use about 0.1% of a thread.
const PERIODS_PER_COST: u64 = 1000;

/// Fills in the values.
type Callback = Box<dyn FnMut(&mut [u64]) + Send>;

pub struct StatsGroup {
    pub callback: Callback,
    /// How many values the callback expects, which may be more than the rank file has room for.
    pub count: usize,
    pub cells: Vec<&'static AtomicU64>,
    pub tid: u32,
    /// Whether the callback's data is still valid when the process exits.
    pub lasts_until_exit: bool,
}

#[derive(Default)]
pub struct StatsGroups(Mutex<Vec<StatsGroup>>);

/// Whether a list, in PSM2's syntax, has `all`, the heading, or a word of the heading.
pub fn is_selected(selection: &str, heading: &str) -> bool {
    let words = heading.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let names: Vec<&str> = ["all", heading.trim()].into_iter().chain(words).collect();
    let mut items = selection.split([',', '+', '.', '|', ':']).map(str::trim);
    items.any(|item| names.iter().any(|name| name.eq_ignore_ascii_case(item)))
}

fn refresh(groups: &mut MutexGuard<Vec<StatsGroup>>, is_wanted: impl Fn(&StatsGroup) -> bool) {
    for group in groups.iter_mut().filter(|group| is_wanted(group) && !system::is_short_of_memory()) {
        let mut values = vec![NONE; group.count];
        system::without_cancellation(|| (group.callback)(&mut values));
        group.cells.iter().zip(values).for_each(|(cell, value)| cell.store(value, Relaxed));
    }
}

impl StatsGroups {
    pub fn add(&self, group: StatsGroup) {
        lock(&self.0).push(group);
    }

    /// Refreshes the groups that thread `tid` added, and returns the time when the next refresh is due.
    #[cold]
    pub fn refresh_own(&self, tid: u32) -> u64 {
        let start = system::now();
        if let Ok(mut groups) = self.0.try_lock() {
            refresh(&mut groups, |group| group.tid == tid);
        }
        let end = system::now();
        end + (end - start).saturating_mul(PERIODS_PER_COST).clamp(MIN_PERIOD_NS, MAX_PERIOD_NS)
    }

    pub fn refresh_all(&self) {
        refresh(&mut lock(&self.0), |_| true);
    }

    /// Takes the final values and removes the groups. No callback runs after this returns.
    pub fn close(&self) {
        let mut groups = lock(&self.0);
        refresh(&mut groups, |_| true);
        groups.clear();
    }

    /// Closes the groups unless they are locked. It must not wait, since a callback may have called `exit`.
    pub fn close_at_exit(&self) {
        if let Ok(mut groups) = self.0.try_lock() {
            refresh(&mut groups, |group| group.lasts_until_exit);
            groups.clear();
        }
    }
}
