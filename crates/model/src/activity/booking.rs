//! Books a GPU's readings, one after another, into its [`Activity`].

use serde::{Deserialize, Serialize};

use super::rests::add_pause;
use super::{Activity, HostUse, Rest};
use crate::metrics::{self, Metric, Values};
use crate::{Figures, Series};

/// A rest this long is a pause. Shorter ones are gaps between kernels.
pub const PAUSE_SECONDS: f64 = 10.0;
/// A rest begins under the first utilisation and ends at the second. They differ so that a display or a
/// monitor, which keeps a GPU at 1 or 2%, does not cut one long rest into many.
pub const RESTING_BUSY: f64 = 0.005;
pub const WORKING_BUSY: f64 = 0.025;
/// A rest is a pause only with this much kernel time before it, and as much after. Loading a model takes
/// a little, and so does a program's exit.
const LEAST_WORK_SECONDS: f64 = 2.0;
/// After a long rest, it takes this share of the rest's length.
const LEAST_WORK_SHARE: f64 = 0.001;
/// Kernel time up to this does not end the start-up. An H200 shows tens of milliseconds when a program
/// opens it, and just after the previous job's program has exited.
const STRAY_SECONDS: f64 = 0.1;
/// With this much memory in use, a program has a context on the GPU.
const CONTEXT_BYTES: f64 = (64 << 20) as f64;
/// The reasons for a lower clock that are always the node's doing. A power cap is routine.
const FORCED: [&Metric; 4] =
    [metrics::HW_SLOWDOWN, metrics::SW_THERMAL, metrics::HW_THERMAL, metrics::POWER_BRAKE];

/// What the booking needs of one reading, in base units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub(super) busy: f64,
    /// Where `busy` is the mean since the previous reading, the highest value in that time.
    pub(super) peak: Option<f64>,
    sm_active: Option<f64>,
    watts: Option<f64>,
    hertz: Option<f64>,
    is_forced: bool,
    has_context: bool,
}

impl Reading {
    /// `None` if the row does not say how busy the GPU was.
    pub fn of(values: &Values) -> Option<Self> {
        let (busy, peak) = match values.in_base(metrics::UTILIZATION) {
            Some(busy) => (busy, values.in_base(metrics::UTILIZATION_PEAK)),
            None => values.in_base(metrics::GRAPHICS_ACTIVE).map(|busy| (busy, Some(busy)))?,
        };
        let mask = values.get(metrics::CLOCK_REASONS).unwrap_or(0);
        let mut reasons = (0..).zip(metrics::REASONS);
        Some(Self {
            busy: busy.clamp(0.0, 1.0),
            peak,
            sm_active: values.in_base(metrics::SM_ACTIVE),
            watts: values.in_base(metrics::POWER),
            hertz: values.in_base(metrics::SM_CLOCK),
            is_forced: reasons.any(|(bit, reason)| mask >> bit & 1 == 1 && FORCED.contains(&reason)),
            has_context: values.in_base(metrics::GPU_MEMORY) >= Some(CONTEXT_BYTES),
        })
    }

    /// The same from timelines, for the stretch between two Unix times.
    fn from_timelines(figures: &Figures, busy: &Series, from: f64, to: f64) -> Option<Self> {
        let mean = |metric| figures.timeline(metric)?.mean_between(from, to);
        Some(Self {
            busy: busy.mean_between(from, to)?.clamp(0.0, 1.0),
            peak: busy.max_between(from, to),
            sm_active: mean(metrics::SM_ACTIVE),
            watts: mean(metrics::POWER),
            hertz: mean(metrics::SM_CLOCK),
            is_forced: FORCED.into_iter().any(|reason| mean(reason) >= Some(0.5)),
            has_context: mean(metrics::GPU_MEMORY) >= Some(CONTEXT_BYTES),
        })
    }
}

/// One reading's stretch of time within a spell of work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Stretch {
    seconds: f64,
    busy: f64,
    peak: Option<f64>,
    /// The time that it has given to the rest before it.
    given: Option<f64>,
}

/// An activity while it is being folded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Booking {
    activity: Activity,
    /// The newest long rest and the kernel time before it, until enough has followed to make it a pause.
    unconfirmed: Option<(Rest, f64)>,
    /// The newest reading, and its time in seconds from the run's start.
    last: Option<(f64, Reading)>,
    /// The newest stretch, unless the GPU is at rest.
    working: Option<Stretch>,
    /// The utilisation of the newest stretch that had work on both sides.
    level: Option<f64>,
}

impl Booking {
    /// The activity of a GPU whose record has only timelines. The run lasted between two Unix times.
    pub fn from_timelines(figures: &Figures, start: f64, end: f64) -> Activity {
        let mut booking = Self::default();
        let Some(busy) = figures.busy().and_then(|busy| busy.timeline.as_ref()) else {
            // A record need not have timelines. Its mean then stands for the whole run.
            if let Some(busy) = figures.busy().and_then(|busy| busy.mean) {
                let reading = Reading { busy: busy.clamp(0.0, 1.0), ..Reading::default() };
                booking.book(0.0, end - start, &reading, HostUse::default(), 0.0);
            }
            return booking.activity;
        };
        for (from, to, _) in busy.buckets() {
            let (from, to) = (from.max(start), to.min(end));
            if let Some(reading) = Reading::from_timelines(figures, busy, from, to) {
                booking.book(from - start, to - from, &reading, HostUse::default(), 0.0);
            }
        }
        booking.activity()
    }

    /// The activity so far.
    pub fn activity(&self) -> Activity {
        let mut activity = self.activity.clone();
        if let Some((mut tail, _)) = self.unconfirmed {
            activity.last_rest.inspect(|rest| tail.extend(rest.seconds, rest.host));
            activity.last_rest = Some(tail);
        }
        activity
    }

    /// Folds a reading. Times are seconds from the run's start: `previous` is that of the GPU's previous
    /// row, and nothing is assumed of what came before `earliest`. `host` is the job's use per second, and
    /// `suspended` the share of the time since the previous row for which the job was suspended.
    pub fn add(
        &mut self,
        reading: Reading,
        [earliest, previous, at]: [f64; 3],
        host: HostUse,
        suspended: f64,
    ) {
        let last = self.last.replace((at, reading));
        if reading.peak.is_some() {
            if previous >= earliest {
                self.book(previous, at - previous, &reading, host, suspended);
            }
        } else if let Some((from, last)) = last.filter(|(from, _)| *from >= earliest) {
            // Each instant's value stands for the half of the stretch that is nearer to it.
            let half = (at - from) / 2.0;
            self.book(from, half, &Reading { peak: None, ..last }, host, suspended);
            self.book(from + half, half, &reading, host, suspended);
        }
    }

    fn book(&mut self, from: f64, seconds: f64, reading: &Reading, host: HostUse, suspended: f64) {
        if seconds <= 0.0 {
            return;
        }
        let busy_seconds = seconds * reading.busy;
        let activity = &mut self.activity;
        if suspended > 0.0 {
            // Kernels may spin on while their job is stopped. Where it ran for part of the stretch,
            // that part is the one with kernels.
            let running = if suspended > 0.75 { 0.0 } else { busy_seconds };
            activity.suspended_seconds += seconds - running;
            activity.busy_seconds += running;
        } else if reading.busy < if activity.last_rest.is_some() { WORKING_BUSY } else { RESTING_BUSY } {
            self.rest(from, seconds, reading, host);
        } else {
            self.work(seconds, reading, host);
        }
    }

    fn rest(&mut self, from: f64, seconds: f64, reading: &Reading, host: HostUse) {
        let spare = self.working.take().map_or(0.0, |edge| self.take_spare(&edge));
        let activity = &mut self.activity;
        activity.stray_seconds += seconds * reading.busy;
        let rest = activity.last_rest.get_or_insert(Rest { start: from - spare, ..Rest::default() });
        rest.extend(spare + seconds * (1.0 - reading.busy), host.times(seconds));
        if let Some(watts) = reading.watts.filter(|_| reading.has_context) {
            activity.loaded_rest_watts.add(watts, seconds);
        }
    }

    fn work(&mut self, seconds: f64, reading: &Reading, host: HostUse) {
        let Reading { busy, peak, .. } = *reading;
        let mut stretch = Stretch { seconds, busy, peak, given: None };
        self.activity.starved_seconds += seconds * (1.0 - busy);
        if let Some(mut rest) = self.activity.last_rest.take() {
            let spare = self.take_spare(&stretch);
            // The host's use here also stands for that in the stretch where the rest began, which
            // was not yet known to be one. Its last writes show up late in any case.
            rest.extend(spare, host.times(seconds.min(2.0 * spare)));
            stretch.given = Some(spare);
            self.end_rest(rest);
        } else if let Some(before) = self.working.filter(|before| before.given.is_none()) {
            self.level = Some(before.busy);
        }
        self.working = Some(stretch);

        let (activity, busy_seconds) = (&mut self.activity, seconds * busy);
        activity.busy_seconds += busy_seconds;
        let is_confirmed = |(rest, before): &mut (Rest, f64)| {
            activity.busy_seconds - *before >= LEAST_WORK_SECONDS.max(LEAST_WORK_SHARE * rest.seconds)
        };
        if let Some((pause, _)) = self.unconfirmed.take_if(is_confirmed) {
            add_pause(&mut activity.pauses, pause);
        }
        if let Some(hertz) = reading.hertz {
            if reading.is_forced { &mut activity.forced_hertz } else { &mut activity.free_hertz }
                .add(hertz, busy_seconds);
        }
        // A GPU that is forced down draws little, but does not spin.
        if !reading.is_forced {
            activity.bands.add(busy, reading.sm_active, reading.watts, busy_seconds);
        }
    }

    /// Takes from the starved time the part of a stretch that belongs to the rest beside it. A mean
    /// over the edge of a rest is lower than the GPU's level at work, in proportion to that part.
    fn take_spare(&mut self, edge: &Stretch) -> f64 {
        let Some(peak) = edge.peak else { return 0.0 };
        let level = self.level.unwrap_or(peak).clamp(edge.busy, 1.0);
        let spare = edge.seconds * (1.0 - edge.busy / level) - edge.given.unwrap_or(0.0);
        let spare = spare.min(self.activity.starved_seconds).max(0.0);
        self.activity.starved_seconds -= spare;
        spare
    }

    fn end_rest(&mut self, rest: Rest) {
        let activity = &mut self.activity;
        // The margin is for rounding, in a rest of exactly this length.
        let is_long = rest.seconds >= PAUSE_SECONDS * 0.99;
        if activity.busy_seconds < if is_long { LEAST_WORK_SECONDS } else { STRAY_SECONDS } {
            activity.startup.extend(rest.seconds, rest.host);
        } else if is_long {
            if let Some((earlier, _)) = self.unconfirmed.replace((rest, activity.busy_seconds)) {
                add_pause(&mut activity.pauses, earlier);
            }
        } else {
            activity.starved_seconds += rest.seconds;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_trace_of_the_previous_job_does_not_end_the_startup() {
        // The first row is an H200's, just after a prolog. Each has its length and utilisation.
        let mut booking = Booking::default();
        let mut from = 0.0;
        for (seconds, busy) in [(0.2, 0.12), (7.0, 0.0), (10.0, 1.0), (3.0, 0.0), (10.0, 1.0)] {
            let reading = Reading { busy, peak: Some(busy), ..Reading::default() };
            booking.add(reading, [0.0, from, from + seconds], HostUse::default(), 0.0);
            from += seconds;
        }
        let activity = booking.activity();
        assert_eq!([activity.startup.seconds, activity.starved_seconds].map(f64::round), [7.0, 3.0]);
    }
}
