//! Totals over a period. The state grows with the number of rows, and not of jobs.

mod allocation;

use std::cmp::Ordering;
use std::collections::HashMap;

pub use allocation::{Recorded, allocated_gpu_seconds};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use model::{Code, GpuTime, Job, JobGpu, Origin, Severity, Status, metrics};

use crate::aggregate::{add, holds, user_of};
use crate::{Period, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    User,
    Account,
    Partition,
    Node,
    Model,
    Month,
    Cluster,
}

impl Key {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Account => "account",
            Self::Partition => "partition",
            Self::Node => "node",
            Self::Model => "model",
            Self::Month => "month",
            Self::Cluster => "cluster",
        }
    }

    fn value(self, job: &Job, gpu: &JobGpu, month: &str) -> Option<String> {
        let value = match self {
            Self::User => user_of(job),
            Self::Account => job.info.account.clone(),
            Self::Partition => job.info.partition.clone(),
            Self::Node => Some(gpu.node.clone()),
            Self::Model => gpu.identity().model.clone(),
            Self::Month => Some(month.to_owned()),
            Self::Cluster => Some(job.info.cluster.clone()),
        };
        value.filter(|value| !value.is_empty())
    }
}

/// Times are in GPU-seconds. Used, idle and unmeasured add up to allocated.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub jobs: u64,
    pub attempts: u64,
    pub allocated: f64,
    pub used: f64,
    pub idle: f64,
    pub unmeasured: f64,
    /// The same time by the classes of the budget.
    pub time: GpuTime,
    pub joules: Option<f64>,
    /// The allocated time that `joules` covers.
    metered: f64,
    /// The job and the attempt that were counted last.
    last: Serial,
}

/// Running numbers of a job and of an attempt, from 1.
type Serial = (u64, u64);

impl Totals {
    /// Used, as a share of what was measured.
    pub fn busy(&self) -> Option<f64> {
        let measured = self.used + self.idle;
        (measured > 0.0).then(|| self.used / measured)
    }

    pub fn energy_coverage(&self) -> Option<f64> {
        (self.allocated > 0.0).then(|| self.metered / self.allocated)
    }

    /// Adds so many seconds of a GPU's run, with the figures of the whole run spread evenly.
    fn add(&mut self, serial: Serial, gpu: &JobGpu, seconds: f64) {
        self.jobs += u64::from(self.last.0 != serial.0);
        self.attempts += u64::from(self.last.1 != serial.1);
        self.last = serial;

        let share = gpu.record.share;
        let (busy, coverage) =
            gpu.busy().and_then(|figure| Some((figure.mean?, figure.coverage))).unwrap_or_default();
        // A busy ratio is of the whole GPU or slice, even for a job that shares it. One that
        // took more than its share has used all of it.
        let used = (busy * gpu.identity().mig.as_ref().map_or(1.0, |slice| slice.fraction)).min(share);
        self.allocated += seconds * share;
        self.used += seconds * coverage * used;
        self.idle += seconds * coverage * (share - used);
        self.unmeasured += seconds * (1.0 - coverage) * share;
        self.time =
            [self.time, gpu.gpu_time.scaled(seconds / gpu.elapsed_seconds.max(1e-9))].into_iter().sum();
        if let Some(energy) = gpu.figures().get(metrics::ENERGY) {
            add(&mut self.joules, energy.total.map(|total| total * seconds / gpu.elapsed_seconds));
            self.metered += seconds * share * energy.coverage;
        }
    }
}

pub struct Row {
    /// A value for each key, where it is known.
    pub keys: Vec<Option<String>>,
    pub totals: Totals,
}

/// One job, with all its attempts.
pub struct JobUse {
    pub cluster: String,
    pub job_id: String,
    pub name: Option<String>,
    pub user: Option<String>,
    pub findings: Vec<Code>,
    pub totals: Totals,
}

pub struct Usage {
    pub keys: Vec<Key>,
    pub period: Period,
    /// Month by month where that is a key; otherwise, and within a month, the largest first.
    pub rows: Vec<Row>,
    pub total: Totals,
    /// Those with the most idle time first.
    pub worst: Vec<JobUse>,
    pub running_attempts: u64,
    pub attempts_missing_nodes: u64,
    /// GPU-seconds from `run` and `import`.
    pub outside_hooks: f64,
    pub slurm: Option<Recorded>,
}

/// What the hooks recorded, to be held against sacct.
#[derive(Default)]
pub struct Hooked {
    pub gpu_seconds: f64,
    pub first_start: Option<Timestamp>,
    pub clusters: std::collections::BTreeSet<String>,
}

pub struct UsageTotals {
    usage: Usage,
    zone: TimeZone,
    most_worst: usize,
    groups: HashMap<Vec<Option<String>>, Totals>,
    found: Option<Span>,
    hooked: Hooked,
    serial: Serial,
    /// The job whose attempts are arriving, by its raw ID.
    open: Option<(String, JobUse)>,
}

impl UsageTotals {
    pub fn new(keys: Vec<Key>, period: Period, zone: TimeZone, most_worst: usize) -> Self {
        let usage = Usage {
            keys,
            period,
            rows: Vec::new(),
            total: Totals::default(),
            worst: Vec::new(),
            running_attempts: 0,
            attempts_missing_nodes: 0,
            outside_hooks: 0.0,
            slurm: None,
        };
        let (groups, found, hooked, serial, open) = Default::default();
        Self { usage, zone, most_worst, groups, found, hooked, serial, open }
    }

    /// A job's attempts must come one after another. `is_last` says that no more will.
    pub fn add(&mut self, job: &Job, is_last: bool) {
        let info = &job.info;
        if self.open.as_ref().is_some_and(|(id, open)| (id, &open.cluster) != (&info.job_id, &info.cluster)) {
            self.close_job();
        }
        if info.origin == Origin::Hooks {
            let (gpu_seconds, start) = allocation::recorded_gpu_seconds(job, self.usage.period);
            self.hooked.gpu_seconds += gpu_seconds;
            self.hooked.first_start = Some(self.hooked.first_start.map_or(start, |first| first.min(start)));
            self.hooked.clusters.insert(info.cluster.clone());
        }
        self.add_gpus(job);
        if is_last {
            self.close_job();
        }
    }

    fn add_gpus(&mut self, job: &Job) {
        let (period, usage) = (self.usage.period, &mut self.usage);
        let held: Vec<_> = holds(job).filter_map(|(gpu, span)| Some((gpu, period.clip(span)?))).collect();
        if held.is_empty() {
            return;
        }
        self.serial = (self.serial.0 + u64::from(self.open.is_none()), self.serial.1 + 1);
        let (_, own) = self.open.get_or_insert_with(|| (job.info.job_id.clone(), JobUse::new(job)));
        let serious = job.findings.iter().filter(|finding| finding.severity != Severity::Note);
        for finding in serious {
            if !own.findings.contains(&finding.code) {
                own.findings.push(finding.code);
            }
        }
        usage.running_attempts += u64::from(job.status == Status::Running);
        usage.attempts_missing_nodes += u64::from(job.info.nodes_expected as usize > job.nodes.len());
        for (gpu, span) in held {
            self.found = Some(span.hull(self.found));
            usage.total.add(self.serial, gpu, span.seconds());
            own.totals.add(self.serial, gpu, span.seconds());
            if job.info.origin != Origin::Hooks {
                usage.outside_hooks += span.seconds() * gpu.record.share;
            }
            for (month, part) in span.months(&self.zone) {
                let keys = usage.keys.iter().map(|key| key.value(job, gpu, &month)).collect();
                self.groups.entry(keys).or_default().add(self.serial, gpu, part.seconds());
            }
        }
    }

    fn close_job(&mut self) {
        if let Some((_, job)) = self.open.take().filter(|(_, job)| job.totals.idle > 0.0) {
            let worst = &mut self.usage.worst;
            worst.insert(worst.partition_point(|other| other.totals.idle >= job.totals.idle), job);
            worst.truncate(self.most_worst);
        }
    }

    pub fn finish(mut self) -> (Usage, Hooked) {
        self.close_job();
        let mut rows: Vec<Row> = self.groups.into_iter().map(|(keys, totals)| Row { keys, totals }).collect();
        let month = self.usage.keys.iter().position(|key| *key == Key::Month);
        let name = |value: &Option<String>| value.clone().unwrap_or_default();
        let by_name = |a: &Row, b: &Row| {
            let pairs = a.keys.iter().zip(&b.keys);
            pairs.fold(Ordering::Equal, |order, (a, b)| {
                order.then_with(|| natord::compare(&name(a), &name(b)))
            })
        };
        rows.sort_by(|a, b| {
            let by_month = month.map_or(Ordering::Equal, |at| a.keys[at].cmp(&b.keys[at]));
            by_month.then(b.totals.allocated.total_cmp(&a.totals.allocated)).then_with(|| by_name(a, b))
        });
        (Usage { rows, period: self.usage.period.or(self.found), ..self.usage }, self.hooked)
    }
}

impl JobUse {
    fn new(job: &Job) -> Self {
        Self {
            cluster: job.info.cluster.clone(),
            job_id: job.info.display_id(),
            name: job.info.name.clone(),
            user: user_of(job),
            findings: Vec::new(),
            totals: Totals::default(),
        }
    }
}
