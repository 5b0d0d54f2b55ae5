//! What the jobs of a period saw of one board.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use model::evidence::Burst;
use model::metrics::{self, Metric};
use model::{Advice, Cause, Code, EventKind, GpuIdentity, Job, JobGpu, Owner, Snapshot};
use serde::Serialize;

use super::incidents::{Incident, Rise, Sighting};
use crate::aggregate::{add, user_of};
use crate::errors::{AFTERMATH_XIDS, ERRORS, worst_burst};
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

    /// The seconds of this slowdown in a part of the run, out of those that were measured.
    fn within(self, &Hold { job, gpu, run, .. }: &Hold, part: Span, advice: &Advice) -> Option<Measured> {
        let of = |reason| {
            let time = reason_within(gpu, reason, run, part)?;
            let is_real = time.amount > 0.0 && slowdown::is_real(job, gpu, reason, advice);
            Some(if is_real { time } else { Measured { amount: 0.0, ..time } })
        };
        let reasons = match self {
            Self::Thermal => [of(metrics::SW_THERMAL), of(metrics::HW_THERMAL)],
            Self::Cap => [of(metrics::POWER_CAP), None],
            Self::Brake => {
                // The driver counts heat among the hardware's slowdowns too.
                let heat = reason_within(gpu, metrics::HW_THERMAL, run, part).map_or(0.0, |heat| heat.amount);
                let rest = of(metrics::HW_SLOWDOWN)
                    .map(|all| Measured { amount: (all.amount - heat).max(0.0), ..all });
                [of(metrics::POWER_BRAKE), rest]
            }
        };
        // Reasons overlap, so the longest stands for all.
        reasons.into_iter().flatten().max_by(|a, b| a.amount.total_cmp(&b.amount))
    }
}

/// The seconds under a clock reason in a part of the run, by its timeline, or else spread evenly.
fn reason_within(gpu: &JobGpu, reason: &Metric, run: Span, part: Span) -> Option<Measured> {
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
    let amount = (figure.total? * share).min(part.seconds());
    Some(Measured { amount, seconds: (part.seconds() * figure.coverage).max(amount) })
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
    /// An XID or a reset that either code or hardware can cause.
    Unclear,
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

/// A sum, and the seconds that it is over.
#[derive(Clone, Copy, Default)]
pub struct Rate {
    pub sum: Option<f64>,
    pub seconds: f64,
}

/// An amount, and the seconds in which it was measured.
#[derive(Clone, Copy)]
struct Measured {
    amount: f64,
    seconds: f64,
}

impl Rate {
    fn add(&mut self, measured: Option<Measured>) {
        add(&mut self.sum, measured.map(|measured| measured.amount));
        self.seconds += measured.map_or(0.0, |measured| measured.seconds);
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

/// All that jobs saw of one card.
#[derive(Default)]
pub struct History {
    pub first_seen: Timestamp,
    /// This and the next four are from the last job that held the card.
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
    /// Taken only while it had work, since an idle card is cool whatever its fan does.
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
    /// From the first sign of each trouble to the last.
    pub troubled: BTreeMap<Trouble, Span>,
    pub newest_work: Work,
}

/// A job that kept a card busy for a while.
#[derive(Default)]
pub struct Work {
    end: Timestamp,
    pub slowdowns: Vec<Trouble>,
}

impl History {
    pub fn add(&mut self, hold: &Hold, period: Period, advice: &Advice) {
        let Hold { job, gpu, span, .. } = *hold;
        let record = &gpu.record.gpu;
        if self.attempts == 0 || span.from < self.first_seen {
            self.first_seen = span.from;
        }
        if self.attempts == 0 || span.to >= self.last_seen {
            self.last_seen = span.to;
            self.identity = gpu.identity().clone();
            self.cluster = job.info.cluster.clone();
            self.node = gpu.node.clone();
            let at_end = record.end_snapshot.as_ref().filter(|_| span.to == hold.run.to);
            self.snapshot = at_end.or(record.start_snapshot.as_ref()).cloned().or(self.snapshot.take());
        }
        self.attempts += u64::from(std::mem::replace(&mut self.last_attempt, hold.attempt) != hold.attempt);

        let is_working =
            gpu.busy().and_then(|busy| busy.mean).is_some_and(|busy| busy >= advice.low_gpu_busy);
        self.add_time(hold, is_working, advice);
        let mut troubles = slowdowns(hold, advice);
        let is_long = span.seconds() >= advice.min_runtime.as_secs_f64();
        if is_working && is_long && span.to >= self.newest_work.end {
            self.newest_work = Work { end: span.to, slowdowns: troubles.clone() };
        }
        troubles.iter().for_each(|trouble| self.note(*trouble, span));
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

    fn note(&mut self, trouble: Trouble, span: Span) {
        self.troubled.insert(trouble, span.hull(self.troubled.get(&trouble).copied()));
    }

    /// Whether this card was already in the place where a GPU later did not answer.
    pub fn may_be(&self, silent: &Self) -> bool {
        let agree = |own: Option<u32>, named: Option<u32>| named.is_some() && own == named;
        self.first_seen <= silent.last_seen
            && self.cluster == silent.cluster
            && self.node == silent.node
            && (agree(self.identity.index, silent.identity.index)
                || agree(self.identity.minor, silent.identity.minor))
    }

    /// Adds the history of a GPU that did not answer, which has events but no figures.
    pub fn absorb(&mut self, silent: Self) {
        self.attempts += silent.attempts;
        self.held_seconds += silent.held_seconds;
        for (trouble, jobs) in silent.affected {
            self.affected.entry(trouble).or_default().extend(jobs);
        }
        silent.troubled.into_iter().for_each(|(trouble, span)| self.note(trouble, span));
        for (trouble, sightings) in silent.events {
            self.events.entry(trouble).or_default().extend(sightings);
        }
    }

    /// Adds the hold's time and gauges, except where another job on the board has covered that time.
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
                Some(Measured { amount: figure.mean? * seconds, seconds })
            };
            self.temperature.add(integral(metrics::TEMPERATURE));
            // A part of a board has only a part of its power.
            self.power.add(integral(metrics::POWER).filter(|_| gpu.is_whole()));
        }
        let peaks = [self.peak_temperature, gpu.figures().max(metrics::TEMPERATURE)];
        self.peak_temperature = peaks.into_iter().flatten().reduce(f64::max);
    }

    /// Adds the rises of the error counters. They have no times, so a run across the period's edge counts whole.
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
                // A rate of errors that is normal for a sound link has not affected the job.
                if burst.is_some() || counter.tolerated_rate(start).is_none() {
                    troubles.push(Trouble::Errors(position));
                    self.note(Trouble::Errors(position), run);
                }
                self.bursts[position] = worst_burst(self.bursts[position].into_iter().chain(burst));
            }
        }
        troubles
    }

    fn add_events(&mut self, &Hold { gpu, serial, .. }: &Hold, period: Period) -> Vec<Trouble> {
        self.has_xid_readings |= gpu.figures().get(metrics::XID_ERRORS).is_some();
        let mut troubles = Vec::new();
        for event in gpu.record.gpu.events.iter().filter(|event| period.contains(event.time)) {
            let trouble = match (event.kind, event.announced_cause(), event.code) {
                (EventKind::Lost, ..) => Trouble::Lost,
                (EventKind::Unresponsive, ..) => Trouble::Unresponsive,
                (EventKind::Xid, Some(Cause::Hardware), Some(code)) => Trouble::HardwareXid(code),
                // On a shared board, one user's bug would seem to strike several.
                (_, Some(Cause::Unclear), code)
                    if gpu.is_whole() && code.is_none_or(|xid| !AFTERMATH_XIDS.contains(&xid)) =>
                {
                    Trouble::Unclear
                }
                _ => continue,
            };
            let incident = Incident {
                time: event.time,
                xid: event.code,
                meaning: event.meaning.clone(),
                count: event.count,
                driver_version: gpu.identity().driver_version.clone(),
            };
            self.events.entry(trouble).or_default().push(Sighting { holder: serial, incident });
            self.note(trouble, Span { from: event.time, to: event.time });
            troubles.push(trouble);
        }
        troubles
    }
}

/// The slowdowns that were long enough to affect the job.
fn slowdowns(hold: &Hold, advice: &Advice) -> Vec<Trouble> {
    let Hold { job, gpu, span, .. } = *hold;
    let least = advice.least_slowdown(span.seconds());
    let matters =
        |slowdown: &Slowdown| slowdown.within(hold, span, advice).is_some_and(|time| time.amount >= least);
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
