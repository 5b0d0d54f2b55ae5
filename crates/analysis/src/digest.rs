//! Each user's lost GPU time over a period. The state grows with the number of users, and not of jobs.

use std::collections::BTreeMap;

use model::{Code, GpuTime, Job, JobGpu, JobInfo, Origin, Owner, Severity, TimeClass};

use crate::aggregate::{holds, user_of};
use crate::{Period, Span};

/// How many of a user's worst jobs are kept.
const WORST_JOBS: usize = 5;

/// Why a job lost time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Finding(Code),
    /// Its largest loss, where no finding explains any.
    Class(TimeClass),
}

/// Times are GPU-seconds within the period.
pub struct LossyJob {
    pub job: JobInfo,
    pub allocated: f64,
    pub lost: f64,
    pub cause: Cause,
}

/// The jobs of a user that have one cause.
pub struct CauseTotal {
    pub cause: Cause,
    pub jobs: u64,
    pub lost: f64,
    /// The one that lost most, and how much.
    pub example: Job,
    example_lost: f64,
}

#[derive(Default)]
pub struct UserLosses {
    /// A user who is known only by number cannot be mailed.
    pub has_name: bool,
    pub jobs: u64,
    pub allocated: f64,
    pub lost: f64,
    /// The worst first.
    pub worst: Vec<LossyJob>,
    pub causes: Vec<CauseTotal>,
}

impl UserLosses {
    /// The cause that most jobs have. Of two such, it is the one that cost more.
    pub fn commonest_cause(&self) -> Option<&CauseTotal> {
        self.causes.iter().max_by(|a, b| a.jobs.cmp(&b.jobs).then(a.lost.total_cmp(&b.lost)))
    }
}

pub struct Digest {
    pub period: Period,
    /// By name, or by number for a user without one.
    pub users: BTreeMap<String, UserLosses>,
    /// Of all those users' jobs, sound or not. Only the jobs that hooks recorded count.
    pub time: GpuTime,
}

impl Digest {
    pub fn new(period: Period) -> Self {
        Self { period, users: BTreeMap::new(), time: GpuTime::default() }
    }

    /// Adds what a judged attempt did within the period.
    pub fn add(&mut self, job: &Job) {
        let within = |(gpu, span)| Some(time_within(gpu, span, self.period.clip(span)?));
        let time: GpuTime = holds(job).filter_map(within).sum();
        let (allocated, user) = (time.total(), user_of(job));
        let Some(user) = user.filter(|_| allocated > 0.0 && job.info.origin == Origin::Hooks) else {
            return;
        };
        self.time = [self.time, time].into_iter().sum();
        let losses = self.users.entry(user).or_default();
        losses.has_name |= job.info.user.is_some();
        losses.jobs += 1;
        losses.allocated += allocated;
        let Some(cause) = cause(job) else { return };
        let lost: f64 = owners_losses().map(|class| time[class]).sum();
        losses.lost += lost;

        let place = losses.worst.partition_point(|other| other.lost >= lost);
        if place < WORST_JOBS {
            losses.worst.insert(place, LossyJob { job: job.info.clone(), allocated, lost, cause });
            losses.worst.truncate(WORST_JOBS);
        }
        match losses.causes.iter_mut().find(|total| total.cause == cause) {
            Some(total) => {
                total.jobs += 1;
                total.lost += lost;
                if lost > total.example_lost {
                    total.example = job.clone();
                    total.example_lost = lost;
                }
            }
            None => losses.causes.push(CauseTotal {
                cause,
                jobs: 1,
                lost,
                example: job.clone(),
                example_lost: lost,
            }),
        }
    }
}

/// The classes of lost time that are not the node's doing.
fn owners_losses() -> impl Iterator<Item = TimeClass> {
    TimeClass::ALL.into_iter().filter(|class| class.is_loss() && *class != TimeClass::Throttled)
}

/// The part of a GPU's budget that falls into a part of its run. Its timeline says how much of its busy
/// and of its idle time lies there. Without one, both are spread evenly.
fn time_within(gpu: &JobGpu, run: Span, part: Span) -> GpuTime {
    let even_share = part.seconds() / run.seconds();
    let mean_busy = |span: Span| {
        let [from, to] = [span.from, span.to].map(|time| time.as_duration().as_secs_f64());
        gpu.busy()?.timeline.as_ref()?.mean_between(from, to)
    };
    let (in_part, in_run) = mean_busy(part).zip(mean_busy(run)).unwrap_or_default();
    let share = |in_part: f64, in_run: f64| {
        if in_run > 0.0 { (even_share * in_part / in_run).min(1.0) } else { even_share }
    };
    let mut time = gpu.gpu_time;
    for class in TimeClass::ALL {
        time[class] *= match class {
            TimeClass::Working | TimeClass::Waiting | TimeClass::Throttled => share(in_part, in_run),
            TimeClass::Unmeasured => even_share,
            _ => share(1.0 - in_part, 1.0 - in_run),
        };
    }
    time
}

/// Why a job lost time. `None` if that is not held against its owner: the job is sound, or a node's
/// fault or other users' processes may be to blame.
fn cause(job: &Job) -> Option<Cause> {
    let serious = || job.findings.iter().filter(|finding| finding.severity != Severity::Note);
    if serious().any(|finding| {
        finding.owner == Owner::Node || matches!(finding.code, Code::GpuMapping | Code::ForeignProcess)
    }) {
        return None;
    }
    let explains_loss = |finding: &&model::Finding| finding.lost_gpu_seconds.is_some();
    let finding = serious().find(explains_loss);
    let finding = finding.or_else(|| job.findings.iter().find(explains_loss).filter(|_| job.worked_little));
    let by_class = owners_losses()
        .max_by(|a, b| job.gpu_time[*a].total_cmp(&job.gpu_time[*b]))
        .filter(|_| job.worked_little)
        .map(Cause::Class);
    finding.map(|finding| Cause::Finding(finding.verdict_code())).or(by_class)
}
