//! The sums of finished jobs, which the archive keeps in plain columns so that totals need no records.

use jiff::Timestamp;

use crate::GpuTime;

/// What one attempt did on one node with the GPUs of one model. A database also adds up many such rows
/// that have the same labels, and returns them as one.
///
/// A row without GPUs stands for an attempt that held none, or carries the scheduler's count for one more
/// size that a resized job had.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sums {
    pub labels: Labels,
    /// How many jobs it stands for, and how many runs. Both are 1 for a row that was not added up.
    pub jobs: u64,
    pub runs: u64,
    /// Tells a job's attempts apart.
    pub attempt: u32,
    /// Times are in whole milliseconds.
    pub start: Timestamp,
    pub end: Timestamp,
    pub amounts: Amounts,
    pub scheduled: Option<Scheduled>,
    /// Only in an attempt's first row.
    pub waits: Waits,
}

/// What totals can be divided by. A label that a query did not ask for has its default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels {
    pub cluster: String,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub name: Option<String>,
    pub node: Option<String>,
    pub model: Option<String>,
    /// The code of the attempt's first fault or warning, or `none`. `None` if it was not judged.
    pub finding: Option<String>,
    pub has_gpus: bool,
    /// Whether hooks recorded it, and not `run` or `import`.
    pub is_hooked: bool,
    pub lacks_nodes: bool,
    /// An archive keeps no sums of running jobs.
    pub is_running: bool,
    /// Known only for an attempt that worked on whole GPUs, and whose memory was measured.
    pub demand: Option<Demand>,
}

/// How much of its GPUs an attempt needed. Gigabytes are of 10⁹ bytes, which is about what a card or a
/// slice that is sold as so many offers to a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Demand {
    /// The peak on its fullest GPU, with room to spare.
    pub needed_gigabytes: u32,
    pub card_gigabytes: u32,
    /// Whether it kept its GPUs so busy that a smaller one would slow it.
    pub is_busy: bool,
}

/// Times are in GPU-seconds. Used, idle and unmeasured add up to allocated.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts {
    pub allocated: f64,
    pub used: f64,
    pub idle: f64,
    pub unmeasured: f64,
    /// The same time by the classes of the budget, without its unmeasured class.
    pub time: GpuTime,
    pub joules: Option<f64>,
    /// The allocated time that `joules` covers.
    pub metered: f64,
    /// What the nodes that the job had to itself drew besides its GPUs, as far as that was measured.
    pub host_joules: f64,
}

impl Amounts {
    /// Whether a database can store these and add up any number of their like. A damaged record's may not be.
    pub fn is_sane(&self) -> bool {
        let Self { allocated, used, idle, unmeasured, time, joules, metered, host_joules } = *self;
        [allocated, used, idle, unmeasured, time.total(), joules.unwrap_or(0.0), metered, host_joules]
            .iter()
            .all(|it| it.abs() < 1e100)
    }

    /// Whether GPUs were held, and none of that time has a reading. Their use is then unknown, and not zero.
    pub fn is_unmeasured(&self) -> bool {
        self.allocated > 0.0 && self.used + self.idle == 0.0
    }

    /// Adds a share of other amounts.
    pub fn add(&mut self, other: &Self, share: f64) {
        self.allocated += share * other.allocated;
        self.used += share * other.used;
        self.idle += share * other.idle;
        self.unmeasured += share * other.unmeasured;
        self.time = [self.time, other.time.scaled(share)].into_iter().sum();
        self.joules = other.joules.map(|joules| self.joules.unwrap_or(0.0) + share * joules).or(self.joules);
        self.metered += share * other.metered;
        self.host_joules += share * other.host_joules;
    }

    /// The energy that cost and CO2 are of.
    pub fn priced_joules(&self) -> Option<f64> {
        (self.joules.is_some() || self.host_joules > 0.0)
            .then(|| self.joules.unwrap_or(0.0) + self.host_joules)
    }
}

/// Recorded GPU time as the scheduler counts it: a MIG slice is a whole GPU, and a shard is none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scheduled {
    pub start: Timestamp,
    pub end: Timestamp,
    pub gpu_seconds: f64,
}

/// The time from when attempts could have started until they did, for those that the scheduler reported.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Waits {
    pub attempts: u64,
    pub seconds: f64,
    pub longest_seconds: f64,
}

impl Waits {
    pub fn add(&mut self, other: Self) {
        self.attempts += other.attempts;
        self.seconds += other.seconds;
        self.longest_seconds = self.longest_seconds.max(other.longest_seconds);
    }

    pub fn mean_seconds(&self) -> Option<f64> {
        (self.attempts > 0).then(|| self.seconds / self.attempts as f64)
    }
}
