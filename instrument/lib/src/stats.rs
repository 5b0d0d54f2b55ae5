//! Statistics groups, whose values come from the program's callbacks.
//!
//! A callback can be run neither from a signal handler nor from a thread of ours. So that a killed job has
//! recent values all the same, the thread that added a group asks for them now and then, within its calls.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use gpuacct_format::layout::NONE;

use crate::{lock, system};

const LEAST_PERIOD_NS: u64 = 10_000_000;
const LONGEST_PERIOD_NS: u64 = 60_000_000_000;
/// Callbacks take about a thousandth of their thread's time.
const PERIODS_PER_COST: u64 = 1000;

/// Fills in the values.
type Callback = Box<dyn FnMut(&mut [u64]) + Send>;

pub struct Group {
    pub callback: Callback,
    /// How many values the callback expects, which may be more than have a place.
    pub count: usize,
    pub places: Vec<&'static AtomicU64>,
    pub tid: u32,
    /// What the callback reads is still there when the process exits.
    pub lasts_until_exit: bool,
}

#[derive(Default)]
pub struct Groups(Mutex<Vec<Group>>);

/// Whether a list, in PSM2's syntax, has `all`, the heading, or a word of the heading.
pub fn is_selected(selection: &str, heading: &str) -> bool {
    let words = heading.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let names: Vec<&str> = ["all", heading.trim()].into_iter().chain(words).collect();
    let mut items = selection.split([',', '+', '.', '|', ':']).map(str::trim);
    items.any(|item| names.iter().any(|name| name.eq_ignore_ascii_case(item)))
}

fn refresh(groups: &mut MutexGuard<Vec<Group>>, is_wanted: impl Fn(&Group) -> bool) {
    for group in groups.iter_mut().filter(|group| is_wanted(group) && !system::is_short_of_memory()) {
        let mut values = vec![NONE; group.count];
        system::uncancelled(|| (group.callback)(&mut values));
        group.places.iter().zip(values).for_each(|(place, value)| place.store(value, Relaxed));
    }
}

impl Groups {
    pub fn add(&self, group: Group) {
        lock(&self.0).push(group);
    }

    /// Returns when to do it again.
    #[cold]
    pub fn refresh_own(&self, tid: u32) -> u64 {
        let start = system::now();
        if let Ok(mut groups) = self.0.try_lock() {
            refresh(&mut groups, |group| group.tid == tid);
        }
        let end = system::now();
        end + (end - start).saturating_mul(PERIODS_PER_COST).clamp(LEAST_PERIOD_NS, LONGEST_PERIOD_NS)
    }

    pub fn refresh_all(&self) {
        refresh(&mut lock(&self.0), |_| true);
    }

    /// Takes the last values. No callback runs after this returns.
    pub fn close(&self) {
        let mut groups = lock(&self.0);
        refresh(&mut groups, |_| true);
        groups.clear();
    }

    /// Never waits, since the exit may come from within a callback.
    pub fn close_at_exit(&self) {
        if let Ok(mut groups) = self.0.try_lock() {
            refresh(&mut groups, |group| group.lasts_until_exit);
            groups.clear();
        }
    }
}
