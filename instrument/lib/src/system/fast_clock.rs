//! A cheaper `CLOCK_MONOTONIC` for one thread.
//!
//! Calls in quick succession read the CPU's cycle counter and extrapolate from two recent readings of the
//! real clock. It never extrapolates for more than a fraction of a millisecond, which keeps the error within
//! some tens of nanoseconds. Time never goes back.

use super::clock::{cycles, has_stable_tsc, now};

/// The most cycles to extrapolate over, and the fewest between the two readings that give the slope.
const MAX_EXTRAPOLATION: u64 = 1 << 19;
/// The most cycles between the two readings that give the slope.
const MAX_CALIBRATION: u64 = 1 << 26;
/// A reading that took more cycles than this was interrupted, and is too inexact to calibrate with.
const MAX_READING: u64 = 400;

#[derive(Clone, Copy, Default)]
struct ClockReading {
    cycles: u64,
    nanoseconds: u64,
}

#[derive(Default)]
pub struct FastClock {
    anchor: ClockReading,
    /// Nanoseconds per cycle, in units of 2⁻³².
    slope: u64,
    /// [`MAX_EXTRAPOLATION`] while the slope is valid, else zero.
    valid_for: u64,
    latest: u64,
}

impl FastClock {
    #[inline(always)]
    pub fn now(&mut self) -> u64 {
        let passed = if self.valid_for > 0 { cycles().wrapping_sub(self.anchor.cycles) } else { 0 };
        let time = if passed < self.valid_for {
            self.anchor.nanoseconds + (passed.wrapping_mul(self.slope) >> 32)
        } else {
            self.read_system_clock()
        };
        self.latest = self.latest.max(time);
        self.latest
    }

    #[inline(never)]
    fn read_system_clock(&mut self) -> u64 {
        if !has_stable_tsc() {
            return now();
        }
        let before = cycles();
        let nanoseconds = now();
        let after = cycles();
        let base = after.wrapping_sub(self.anchor.cycles);
        self.valid_for = 0;
        if after.wrapping_sub(before) <= MAX_READING && base >= MAX_EXTRAPOLATION {
            if base <= MAX_CALIBRATION {
                self.slope = (nanoseconds.wrapping_sub(self.anchor.nanoseconds) << 32) / base;
                self.valid_for = MAX_EXTRAPOLATION;
            }
            self.anchor = ClockReading { cycles: after, nanoseconds };
        }
        nanoseconds
    }
}
