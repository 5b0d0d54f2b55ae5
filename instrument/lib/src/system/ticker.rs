//! `CLOCK_MONOTONIC` for one thread, at less than its price.
//!
//! Calls that come in quick succession are timed by the CPU's cycle counter, on a line through
//! two recent readings of the real clock. The line is never followed for more than a fraction of a
//! millisecond, which keeps it within some tens of nanoseconds. Time never goes back.

use super::clock::{cycles, has_steady_cycles, now};

/// In cycles: how far a line is followed, and the least and the most that it is drawn across.
const REACH: u64 = 1 << 19;
const LONGEST_BASE: u64 = 1 << 26;
/// A reading that took longer than this was interrupted, and says nothing exact.
const SLOWEST_READING: u64 = 400;

#[derive(Clone, Copy, Default)]
struct Reading {
    cycles: u64,
    nanoseconds: u64,
}

#[derive(Default)]
pub struct Ticker {
    anchor: Reading,
    /// Nanoseconds a cycle, in units of 2⁻³².
    slope: u64,
    /// [`REACH`] while there is a line, else zero.
    reach: u64,
    latest: u64,
}

impl Ticker {
    #[inline(always)]
    pub fn now(&mut self) -> u64 {
        let passed = if self.reach > 0 { cycles().wrapping_sub(self.anchor.cycles) } else { 0 };
        let time = if passed < self.reach {
            self.anchor.nanoseconds + (passed.wrapping_mul(self.slope) >> 32)
        } else {
            self.ask_the_clock()
        };
        self.latest = self.latest.max(time);
        self.latest
    }

    #[inline(never)]
    fn ask_the_clock(&mut self) -> u64 {
        if !has_steady_cycles() {
            return now();
        }
        let (before, nanoseconds, after) = (cycles(), now(), cycles());
        let (took, base) = (after.wrapping_sub(before), after.wrapping_sub(self.anchor.cycles));
        self.reach = 0;
        if took <= SLOWEST_READING && base >= REACH {
            if base <= LONGEST_BASE {
                self.slope = (nanoseconds.wrapping_sub(self.anchor.nanoseconds) << 32) / base;
                self.reach = REACH;
            }
            self.anchor = Reading { cycles: after, nanoseconds };
        }
        nanoseconds
    }
}
