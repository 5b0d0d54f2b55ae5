//! Clocks. Runs are timed since boot, because that clock is never set and counts through a suspend.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Milliseconds since boot, the same in every process.
pub fn boot_ms() -> i64 {
    let now = clock_gettime(ClockId::CLOCK_BOOTTIME).expect("Linux has CLOCK_BOOTTIME");
    millis(now.into())
}

/// The clock of instrumented programs. Unlike [`boot_ms`], it stops while the node is suspended.
pub fn monotonic_ns() -> u64 {
    let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has CLOCK_MONOTONIC");
    Duration::from(now).as_nanos() as u64
}

/// Tells one boot from the next. Empty where the kernel does not say.
pub fn boot_id(proc_root: &Path) -> String {
    let id = std::fs::read_to_string(proc_root.join("sys/kernel/random/boot_id"));
    id.unwrap_or_default().trim().to_owned()
}

/// How long ago a time was. It is zero for one that another host's clock has put in the future.
pub fn age(time: Timestamp) -> Duration {
    Timestamp::now().duration_since(time).try_into().unwrap_or_default()
}

pub fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub boot_ms: i64,
    pub unix_ms: i64,
}

impl Stamp {
    pub fn now() -> Self {
        Self { boot_ms: boot_ms(), unix_ms: Timestamp::now().as_millisecond() }
    }

    pub fn time(self) -> Timestamp {
        Timestamp::from_millisecond(self.unix_ms).unwrap_or_default()
    }
}
