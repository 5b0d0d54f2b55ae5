//! Decides when runs are read, and which rounds include the slow counters.

use std::time::Duration;

use sys::clock::millis;

/// A run is read at least once a second for this long, so that short jobs have figures too.
const YOUNG_FOR: Duration = Duration::from_mins(1);
const YOUNG_INTERVAL: Duration = Duration::from_secs(1);
/// The first pause. Each later one is as long as the run's age, until that reaches the interval.
const FIRST_INTERVAL: Duration = Duration::from_millis(200);
/// Slow counters lose nothing by waiting, so only a run younger than this has them read in every
/// round. Their pause then grows by a fifth of the run's further age, up to the same limit.
const SLOW_COUNTERS_AFTER: Duration = Duration::from_secs(10);

/// What a group of runs needs from its schedule.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// The start of the youngest open run, since boot. `None` if none is open.
    pub newest_start_ms: Option<i64>,
    /// Whether a run has just started, ended or been resumed, and needs a full round at once.
    pub is_urgent: bool,
}

/// The rounds of one group of runs. Times are milliseconds since boot.
pub struct Schedule {
    /// The configured interval, which applies once no run is young.
    interval: Duration,
    last_round_ms: i64,
    last_full_round_ms: i64,
}

impl Schedule {
    pub fn new(interval: Duration) -> Self {
        Self { interval, last_round_ms: 0, last_full_round_ms: 0 }
    }

    pub fn record_round(&mut self, now_ms: i64, is_full: bool) {
        self.last_round_ms = now_ms;
        if is_full {
            self.last_full_round_ms = now_ms;
        }
    }

    /// How long until the next round. `None` while no run needs one.
    pub fn due_in(&self, demand: Demand, now_ms: i64) -> Option<Duration> {
        if demand.is_urgent {
            return Some(Duration::ZERO);
        }
        let pause = self.interval(demand).min(self.youngest_age(demand)?.max(FIRST_INTERVAL));
        Some(duration(self.last_round_ms + millis(pause) - now_ms))
    }

    /// Whether a round that is taken now should include the slow counters.
    pub fn is_full_round_due(&self, demand: Demand, now_ms: i64) -> bool {
        let pause = self.youngest_age(demand).unwrap_or_default().saturating_sub(SLOW_COUNTERS_AFTER) / 5;
        // The round nearest to the end of the pause reads them, even if it comes a little before.
        let halfway_to_next_ms = now_ms + millis(self.interval(demand)) / 2;
        demand.is_urgent
            || duration(halfway_to_next_ms - self.last_full_round_ms) >= pause.min(SLOW_COUNTERS_AFTER)
    }

    /// The time between rounds, apart from a run's first few.
    pub fn interval(&self, demand: Demand) -> Duration {
        let is_young = self.youngest_age(demand).is_some_and(|age| age < YOUNG_FOR);
        if is_young { self.interval.min(YOUNG_INTERVAL) } else { self.interval }
    }

    /// The age of the youngest run at the last round.
    fn youngest_age(&self, demand: Demand) -> Option<Duration> {
        Some(duration(self.last_round_ms - demand.newest_start_ms?))
    }
}

fn duration(ms: i64) -> Duration {
    Duration::from_millis(ms.max(0) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times of the rounds, or of only the full ones, in two minutes of a run that starts at zero.
    fn rounds(interval_seconds: u64, only_full: bool) -> Vec<i64> {
        let mut schedule = Schedule::new(Duration::from_secs(interval_seconds));
        let demand = Demand { newest_start_ms: Some(0), is_urgent: false };
        let mut times = Vec::new();
        let mut now_ms = 0;
        while now_ms < 120_000 {
            now_ms += millis(schedule.due_in(demand, now_ms).unwrap());
            let is_full = schedule.is_full_round_due(demand, now_ms);
            schedule.record_round(now_ms, is_full);
            times.extend((is_full || !only_full).then_some(now_ms));
        }
        times
    }

    /// The pauses between the rounds, without repeats.
    fn pauses(times: &[i64]) -> Vec<i64> {
        let mut pauses: Vec<i64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        pauses.dedup();
        pauses
    }

    #[test]
    fn pauses_double_up_to_a_second_and_reach_the_interval_after_a_minute() {
        let times = rounds(5, false);
        assert_eq!(pauses(&times), [200, 400, 800, 1000, 5000]);
        assert!(times.contains(&60_600) && !times.contains(&61_600));
    }

    #[test]
    fn slow_counters_are_read_in_every_round_at_first_and_then_every_ten_seconds() {
        assert_eq!(rounds(1, true)[..13], rounds(1, false)[..13]);
        let pauses = pauses(&rounds(1, true));
        assert!(pauses.is_sorted());
        assert_eq!(pauses.last(), Some(&10_000));
    }

    #[test]
    fn an_urgent_round_is_due_at_once_and_full_and_none_is_due_without_runs() {
        let mut schedule = Schedule::new(Duration::from_secs(5));
        schedule.record_round(100_000, true);
        let urgent = Demand { newest_start_ms: Some(0), is_urgent: true };
        assert_eq!(schedule.due_in(urgent, 100_001), Some(Duration::ZERO));
        assert!(schedule.is_full_round_due(urgent, 100_001));
        assert_eq!(schedule.due_in(Demand::default(), 100_001), None);
    }
}
