//! What the scheduler's accounting knows of a job, and node hooks never learn.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};

use crate::{ExitStatus, Job, JobState};

/// How far a hook's time may lie from the scheduler's: nodes boot, prologs wait and clocks differ.
const SLACK: SignedDuration = SignedDuration::from_mins(5);
/// The time limit that Slurm makes up for a job without one: 365 days.
pub const NO_TIME_LIMIT_SECONDS: u64 = 365 * 86_400;

/// The scheduler's account of one attempt of a job, or of the time that it spent at one size.
/// A fact is `None` if the scheduler was not asked for it or left it empty.
#[derive(Clone, Debug, PartialEq)]
pub struct JobFacts {
    /// The scheduler's own ID: for an array task, its raw ID.
    pub job_id: String,
    pub array_job_id: Option<String>,
    pub array_task_id: Option<u32>,
    pub het_job_id: Option<String>,
    pub name: Option<String>,
    pub user: Option<String>,
    pub uid: Option<u32>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub admin_comment: Option<String>,
    pub state: JobState,
    pub exit_code: Option<ExitStatus>,
    pub worst_step_exit_code: Option<ExitStatus>,
    pub submit: Option<Timestamp>,
    /// When the job could first have started, given its dependencies and holds.
    pub eligible: Option<Timestamp>,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    /// Leaves out the time for which the job was suspended.
    pub elapsed_seconds: Option<u64>,
    /// `None` also for a job without a limit.
    pub time_limit_seconds: Option<u64>,
    pub cpus: Option<u32>,
    /// As the scheduler counts them: a MIG slice is a whole GPU, and a shard is none.
    pub gpus: u32,
    pub printed: Printed,
}

/// Facts in the scheduler's own wording, which `list` repeats: `UNLIMITED`, `1.50G`, `CANCELLED by 7`.
/// Here an empty text is known to be empty, and `None` was never asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct Printed {
    /// The ID as users know it, such as `10_2`.
    pub id: Option<String>,
    pub uid: Option<String>,
    pub group: Option<String>,
    pub gid: Option<String>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub priority: Option<String>,
    pub constraints: Option<String>,
    pub reservation: Option<String>,
    pub workload_key: Option<String>,
    pub state: Option<String>,
    pub exit_code: Option<String>,
    pub time_limit: Option<String>,
    pub time_limit_minutes: Option<String>,
    pub at_start: PrintedAtStart,
}

/// The part of [`Printed`] that tells how the job was submitted and started.
#[derive(Clone, Debug, PartialEq)]
pub struct PrintedAtStart {
    pub submit: Option<String>,
    pub eligible: Option<String>,
    pub node_list: Option<String>,
    pub nodes: Option<String>,
    pub resources: Option<String>,
    pub requested_nodes: Option<String>,
    pub requested_cpus: Option<String>,
    pub requested_memory: Option<String>,
    pub requested_resources: Option<String>,
}

impl JobFacts {
    pub fn is_over(&self) -> bool {
        self.state.is_over()
    }

    /// The times at which a node's run of this attempt may have started.
    pub fn span(&self) -> RangeInclusive<Timestamp> {
        let from = self.start.and_then(|start| start.checked_sub(SLACK).ok());
        let to = self.end.filter(|_| self.is_over()).and_then(|end| end.checked_add(SLACK).ok());
        from.unwrap_or(Timestamp::MAX)..=to.unwrap_or(Timestamp::MAX)
    }
}

/// One attempt in the scheduler's accounting. When a job gives nodes back or loses one, the
/// scheduler ends its row as [`JobState::Resizing`] and starts another.
#[derive(Clone, Debug, PartialEq)]
pub struct AccountedAttempt {
    /// The attempt from its first start to its last end, at the size with which it started.
    pub whole: JobFacts,
    /// The scheduler's own rows, one for each size that the job had.
    pub sizes: Vec<JobFacts>,
}

impl AccountedAttempt {
    /// Groups the rows of one cluster's job ID into attempts, oldest first.
    pub fn all<'a>(rows: impl IntoIterator<Item = &'a JobFacts>) -> Vec<Self> {
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|row| (row.start.unwrap_or(Timestamp::MAX), row.state != JobState::Resizing));
        // Two archives may hold the same row.
        rows.dedup();
        let attempts = rows.chunk_by(|row, next| row.state == JobState::Resizing && next.start.is_some());
        attempts.map(Self::join).collect()
    }

    fn join(rows: &[&JobFacts]) -> Self {
        let mut whole = rows[rows.len() - 1].clone();
        if let [first, _, ..] = rows {
            let JobFacts { submit, eligible, start, cpus, gpus, .. } = **first;
            let seconds = rows.iter().filter_map(|row| row.elapsed_seconds).fold(0, u64::saturating_add);
            whole = JobFacts { submit, eligible, start, cpus, gpus, elapsed_seconds: Some(seconds), ..whole };
            whole.printed.at_start = first.printed.at_start.clone();
        }
        Self { whole, sizes: rows.iter().copied().cloned().collect() }
    }
}

impl Job {
    /// Finds this attempt among the rows of its cluster and ID, and takes the scheduler's word on it.
    pub fn account<'a>(&mut self, rows: impl Iterator<Item = &'a JobFacts>, now: Timestamp) {
        // The scheduler's times are whole seconds, and it starts an attempt before any prolog.
        let distance = |attempt: &AccountedAttempt| {
            let offset = attempt.whole.start.map(|start| self.start.duration_since(start));
            offset.map(|offset| if offset.as_secs() < -1 { offset.abs() * 10 } else { offset.abs() })
        };
        let holds_start = |attempt: &AccountedAttempt| attempt.whole.span().contains(&self.start);
        let nearest = AccountedAttempt::all(rows).into_iter().filter(holds_start).min_by_key(distance);
        let Some(AccountedAttempt { whole: facts, sizes }) = nearest else {
            return;
        };
        let info = &mut self.info;
        info.name = facts.name.clone().or(info.name.take());
        info.user = info.user.take().or(facts.user.clone());
        info.account = info.account.take().or(facts.account.clone());
        info.array_job_id = facts.array_job_id.clone();
        info.array_task_id = facts.array_task_id;
        info.array_claimed = false;
        info.het_job_id = facts.het_job_id.clone();
        self.qos = facts.qos.clone();
        self.time_limit_seconds = facts.time_limit_seconds;
        if facts.is_over() {
            info.state = Some(facts.state.clone());
            info.exit_code = facts.exit_code.clone();
            // A node that died with the job never sends its final record.
            if *facts.span().end() < now {
                self.give_up_waiting();
            }
        }
        self.accounting = Some(facts);
        self.accounted_sizes = sizes;
    }
}
