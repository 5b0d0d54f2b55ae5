//! Totals that never fall, made from counters that restart and processes that end.

/// The total of a counter that starts at zero and may start again, as a cgroup's does.
#[derive(Clone, Copy, Debug, Default)]
pub struct MonotonicTotal {
    total: u64,
    last: Option<u64>,
}

impl MonotonicTotal {
    /// Carries on from what an earlier sampler had counted of the same source.
    pub fn resuming(total: u64) -> Self {
        Self { total, last: None }
    }

    /// Takes the counter's present value and returns the total. A lower value means a restart.
    pub fn update(&mut self, count: u64) -> i64 {
        self.total = match self.last.replace(count) {
            None => self.total.max(count),
            Some(last) => self.total.saturating_add(count.checked_sub(last).unwrap_or(count)),
        };
        self.total.try_into().unwrap_or(i64::MAX)
    }

    /// Treats the next value as another count of the whole total, so that a lower one is no restart.
    pub fn change_source(&mut self) {
        self.last = None;
    }

    /// Treats the next value as that of a new counter, which adds to the total in full.
    pub fn restart(&mut self) {
        self.last = Some(0);
    }
}

/// The sum of what a changing set of processes has used.
///
/// When a parent reaps a child, the kernel adds all of the child's use to the parent's count of its
/// children. The part that was counted while the child lived must not be counted again.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessSum {
    pub total: u64,
    /// Use by ended processes that is in the total, and has yet to appear in an ancestor's count.
    already_counted: u64,
}

impl ProcessSum {
    /// Adds the growth of a process's own count, and of its count of reaped children.
    pub fn add(&mut self, own: u64, reaped: u64) {
        let duplicate = self.already_counted.min(reaped);
        self.already_counted -= duplicate;
        self.total += own + reaped - duplicate;
    }

    /// Notes that a process has ended, of whose use this much was counted.
    pub fn expect_from_parent(&mut self, counted: u64) {
        self.already_counted += counted;
    }
}
