//! What the jobs of a period saw of one board.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use model::metrics::{self, Metric};
use model::{Advice, Cause, Code, EventKind, GpuIdentity, Job, JobGpu, Owner, Snapshot};
use serde::Serialize;

use super::incidents::{Rise, Sighting};
use crate::aggregate::{add, user_of};
use crate::errors::{Burst, ERRORS};
use crate::findings::AFTERMATH_XIDS;
use crate::period::{Claimed, Period, Span};
use crate::slowdown;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slowdown {
    Thermal,
    Brake,
    Cap,
}

impl Slowdown {
    pub const ALL: [Self; 3] = [Self::Thermal, Self::Brake, Self::Cap];

    /// The seconds of it in a part of the run, and the seconds in which it would have been seen.
    fn within(self, &Hold { job, gpu, run, .. }: &Hold, part: Span, advice: &Advice) -> Option<(f64, f64)> {
        let of = |reason| {
            let (seconds, seen) = reason_within(gpu, reason, run, part)?;
            let is_real = seconds > 0.0 && slowdown::is_real(job, gpu, reason, advice);
            Some((if is_real { seconds } else { 0.0 }, seen))
        };
        let reasons = match self {
            Self::Thermal => [of(metrics::SW_THERMAL), of(metrics::HW_THERMAL)],
            Self::Cap => [of(metrics::POWER_CAP), None],
            Self::Brake => {
                // The driver counts heat among the hardware's slowdowns too.
                let heat =
                    reason_within(gpu, metrics::HW_THERMAL, run, part).map_or(0.0, |(seconds, _)| seconds);
                let rest = of(metrics::HW_SLOWDOWN).map(|(seconds, seen)| ((seconds - heat).max(0.0), seen));
                [of(metrics::POWER_BRAKE), rest]
            }
        };
        // Reasons overlap, so the longest stands for all.
        reasons.into_iter().flatten().max_by(|a, b| a.0.total_cmp(&b.0))
    }
}

/// The timeline says when in the run it was. Without one, it is spread evenly.
fn reason_within(gpu: &JobGpu, reason: &Metric, run: Span, part: Span) -> Option<(f64, f64)> {
    let figure = gpu.figures().get(reason)?;
    let integral = |span: Span| {
        let [from, to] = [span.from, span.to].map(|time| time.as_duration().as_secs_f64());
        let buckets = figure.timeline.iter().flat_map(|series| series.buckets());
        buckets.fold(0.0, |sum, (begin, end, rate)| sum + rate * (end.min(to) - begin.max(from)).max(0.0))
    };
    let share = match integral(run) {
        whole if whole > 0.0 => integral(part) / whole,
        _ => part.seconds() / run.seconds(),
    };
    let seconds = (figure.total? * share).min(part.seconds());
    Some((seconds, (part.seconds() * figure.coverage).max(seconds)))
}

/// What can be held against a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Lost,
    HardwareXid(u64),
    /// A position in [`ERRORS`].
    Errors(usize),
    Slowed(Slowdown),
    /// Capped unlike the other GPUs of the same job.
    CappedAlone,
    UnclearXid,
    Unresponsive,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct JobRef {
    /// Of the attempt. It comes first so that jobs sort by it.
    pub start: Timestamp,
    pub cluster: String,
    pub job_id: String,
    pub user: Option<String>,
}

/// A sum over some seconds.
#[derive(Clone, Copy, Default)]
pub struct Rate {
    pub sum: Option<f64>,
    pub seconds: f64,
}

impl Rate {
    fn add(&mut self, amount: Option<(f64, f64)>) {
        add(&mut self.sum, amount.map(|(sum, _)| sum));
        self.seconds += amount.map_or(0.0, |(_, seconds)| seconds);
    }

    pub fn value(self) -> Option<f64> {
        self.sum.filter(|_| self.seconds > 0.0).map(|sum| sum / self.seconds)
    }
}

/// One job's hold on a board, or on a slice of it.
pub struct Hold<'a> {
    pub job: &'a Job,
    pub gpu: &'a JobGpu,
    pub run: Span,
    /// The part of the run within the period.
    pub span: Span,
    /// Running numbers of the attempt, and of this hold.
    pub attempt: u64,
    pub serial: u64,
}

#[derive(Default)]
pub struct History {
    /// Where and how the card was when it was last seen.
    pub last_seen: Timestamp,
    pub cluster: String,
    pub node: String,
    pub identity: GpuIdentity,
    pub snapshot: Option<Snapshot>,

    claimed: Claimed,
    last_attempt: u64,
    pub attempts: u64,
    pub held_seconds: f64,
    pub slowed: [Rate; 3],
    /// While it had work, since an idle card is cool whatever its fan does.
    pub temperature: Rate,
    pub power: Rate,
    pub peak_temperature: Option<f64>,
    /// `None` for a counter that was never read.
    pub rises: [Option<Vec<Rise>>; ERRORS.len()],
    /// The worst that any one job saw of each link.
    pub bursts: [Option<Burst>; ERRORS.len()],
    pub has_xid_readings: bool,
    pub events: BTreeMap<Trouble, Vec<Sighting>>,
    pub affected: BTreeMap<Trouble, BTreeSet<JobRef>>,
    /// When the newest job that gave it real work ended, and what slowed that one.
    pub newest_work: (Timestamp, Vec<Trouble>),
}

impl History {
    pub fn add(&mut self, hold: &Hold, period: Period, advice: &Advice) {
        let Hold { job, gpu, span, .. } = *hold;
        let record = &gpu.record.gpu;
        if self.attempts == 0 || span.to >= self.last_seen {
            (self.last_seen, self.identity) = (span.to, gpu.identity().clone());
            (self.cluster, self.node) = (job.info.cluster.clone(), gpu.node.clone());
            let at_end = record.end_snapshot.as_ref().filter(|_| span.to == hold.run.to);
            self.snapshot = at_end.or(record.start_snapshot.as_ref()).cloned().or(self.snapshot.take());
        }
        self.attempts += u64::from(std::mem::replace(&mut self.last_attempt, hold.attempt) != hold.attempt);

        let is_working =
            gpu.busy().and_then(|busy| busy.mean).is_some_and(|busy| busy >= advice.low_gpu_busy);
        self.add_time(hold, is_working, advice);
        let mut troubles = slowdowns(hold, advice);
        let is_long = span.seconds() >= advice.min_runtime.as_secs_f64();
        if is_working && is_long && span.to >= self.newest_work.0 {
            self.newest_work = (span.to, troubles.clone());
        }
        troubles.extend(self.add_counters(hold, advice));
        troubles.extend(self.add_events(hold, period));
        for trouble in troubles {
            self.affected.entry(trouble).or_default().insert(JobRef {
                start: job.start,
                cluster: job.info.cluster.clone(),
                job_id: job.info.display_id(),
                user: user_of(job),
            });
        }
    }

    /// Time that another job on the board has accounted for is not counted again.
    fn add_time(&mut self, hold: &Hold, is_working: bool, advice: &Advice) {
        let Hold { gpu, span, .. } = *hold;
        for part in self.claimed.claim(span) {
            self.held_seconds += part.seconds();
            for slowdown in Slowdown::ALL {
                self.slowed[slowdown as usize].add(slowdown.within(hold, part, advice));
            }
            let integral = |metric| {
                let figure = gpu.figures().get(metric).filter(|_| is_working)?;
                let seconds = part.seconds() * figure.coverage;
                Some((figure.mean? * seconds, seconds))
            };
            self.temperature.add(integral(metrics::TEMPERATURE));
            // A part of a board has only a part of its power.
            self.power.add(integral(metrics::POWER).filter(|_| gpu.is_whole()));
        }
        let peaks = [self.peak_temperature, gpu.figures().max(metrics::TEMPERATURE)];
        self.peak_temperature = peaks.into_iter().flatten().reduce(f64::max);
    }

    /// A counter does not say when it rose, so a run that crosses the period's edge counts whole.
    fn add_counters(&mut self, &Hold { gpu, run, .. }: &Hold, advice: &Advice) -> Vec<Trouble> {
        let mut troubles = Vec::new();
        for (position, counter) in ERRORS.iter().enumerate() {
            let Some(by) = gpu.figures().total(counter.metric) else {
                continue;
            };
            let rises = self.rises[position].get_or_insert_default();
            if by > 0.0 {
                let start = gpu.record.gpu.start_snapshot.as_ref();
                let from = start.and_then(|snapshot| snapshot.counters.get(counter.metric.name).copied());
                rises.push(Rise { span: run, from, by });
                let burst = counter.burst(gpu, advice);
                // Errors at a rate that sound links have too did the job no harm.
                if burst.is_some() || counter.tolerated_rate(start).is_none() {
                    troubles.push(Trouble::Errors(position));
                }
                self.bursts[position] = Burst::worst(self.bursts[position].into_iter().chain(burst));
            }
        }
        troubles
    }

    fn add_events(&mut self, &Hold { gpu, serial, .. }: &Hold, period: Period) -> Vec<Trouble> {
        self.has_xid_readings |= gpu.figures().get(metrics::XID_ERRORS).is_some();
        let mut troubles = Vec::new();
        for event in gpu.record.gpu.events.iter().filter(|event| period.contains(event.time)) {
            let trouble = match (event.kind, event.xid_cause(), event.code) {
                (EventKind::Lost, ..) => Trouble::Lost,
                (EventKind::Unresponsive, ..) => Trouble::Unresponsive,
                (EventKind::Xid, Some(Cause::Hardware), Some(code)) => Trouble::HardwareXid(code),
                // On a shared board, one user's bug would seem to strike several.
                (EventKind::Xid, Some(Cause::Unclear), Some(code))
                    if gpu.is_whole() && !AFTERMATH_XIDS.contains(&code) =>
                {
                    Trouble::UnclearXid
                }
                _ => continue,
            };
            let sighting = Sighting { time: event.time, holder: serial, count: event.count };
            self.events.entry(trouble).or_default().push(sighting);
            troubles.push(trouble);
        }
        troubles
    }
}

/// Those that were long enough for the job to feel.
fn slowdowns(hold: &Hold, advice: &Advice) -> Vec<Trouble> {
    let Hold { job, gpu, span, .. } = *hold;
    let least = advice.least_slowdown(span.seconds());
    let matters = |slowdown: &Slowdown| {
        slowdown.within(hold, span, advice).is_some_and(|(seconds, _)| seconds >= least)
    };
    let mut troubles: Vec<Trouble> = Slowdown::ALL.into_iter().filter(matters).map(Trouble::Slowed).collect();
    // Only a job's other GPUs did the same work, so only its finding can call capping unfair.
    let is_blamed = job.findings.iter().any(|finding| {
        (finding.code, finding.owner) == (Code::PowerCapped, Owner::Node)
            && finding.gpus.iter().any(|position| std::ptr::eq(&job.gpus[*position], gpu))
    });
    if is_blamed && troubles == [Trouble::Slowed(Slowdown::Cap)] {
        troubles.push(Trouble::CappedAlone);
    }
    troubles
}
