//! Totals that only ever grow, from sources that come and go.

/// Follows a counter that starts at zero and may start again, as a cgroup's does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Accrual {
    total: u64,
    last: Option<u64>,
}

impl Accrual {
    /// Carries on from what an earlier sampler had counted of the same source.
    pub fn resuming(total: u64) -> Self {
        Self { total, last: None }
    }

    pub fn feed(&mut self, count: u64) -> i64 {
        self.total = match self.last.replace(count) {
            None => self.total.max(count),
            Some(last) => self.total.saturating_add(count.checked_sub(last).unwrap_or(count)),
        };
        self.total.try_into().unwrap_or(i64::MAX)
    }

    /// The next count is of the same thing from its start, but need not follow on from the last.
    pub fn change_source(&mut self) {
        self.last = None;
    }

    /// The source is a new one, so all that it shows next is new too.
    pub fn restart(&mut self) {
        self.last = Some(0);
    }
}

/// Adds up what a changing set of processes used.
///
/// When a parent reaps a child, the kernel adds all of the child's use to the parent's count
/// of its children. What we saw of the child is then owed, so that it is not counted twice.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ledger {
    pub total: u64,
    owed: u64,
}

impl Ledger {
    pub fn credit(&mut self, own: u64, reaped: u64) {
        let repaid = self.owed.min(reaped);
        self.owed -= repaid;
        self.total += own + reaped - repaid;
    }

    pub fn expect_from_parent(&mut self, seen: u64) {
        self.owed += seen;
    }
}
