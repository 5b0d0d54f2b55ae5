//! What Slurm's own accounting knows of an attempt, and node hooks never learn.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Job;

/// How far a hook's time may lie from Slurm's: nodes boot, prologs wait and clocks differ.
const SLACK: SignedDuration = SignedDuration::from_mins(5);
const RESIZING: &str = "RESIZING";
const NOT_OVER: [&str; 7] =
    ["PENDING", "RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", RESIZING, "STAGE_OUT"];
/// The time limit that Slurm makes up for a job without one: 365 days.
pub const NO_TIME_LIMIT_SECONDS: u64 = 365 * 86_400;
/// What a resized attempt takes from its first row: how it was submitted and started.
const FIELDS_AT_START: [&str; 11] = [
    "Submit",
    "Eligible",
    "Start",
    "NodeList",
    "NNodes",
    "AllocCPUS",
    "AllocTRES",
    "ReqMem",
    "ReqCPUS",
    "ReqNodes",
    "ReqTRES",
];

/// One row of `sacct -X -D`: its texts as printed, by field name, with times in Unix seconds.
/// A resized job's rows are the exception: see [`Self::without_earlier_sizes`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Accounting(pub BTreeMap<String, String>);

impl Accounting {
    pub fn text(&self, field: &str) -> Option<&str> {
        self.0.get(field).map(String::as_str).filter(|text| !text.is_empty())
    }

    pub fn time(&self, field: &str) -> Option<Timestamp> {
        Timestamp::from_second(self.text(field)?.parse().ok()?).ok()
    }

    pub fn start(&self) -> Option<Timestamp> {
        self.time("Start")
    }

    /// This row without the time that the job had at its earlier sizes.
    ///
    /// The row that follows a resize is submitted at the resize. Slurm can give it the whole job's
    /// start all the same, which would count the earlier rows twice.
    pub fn without_earlier_sizes(mut self) -> Self {
        let times = self.start().zip(self.time("Submit"));
        if let Some((start, resize)) = times.filter(|(start, submit)| start < submit) {
            let earlier = resize.duration_since(start).as_secs().unsigned_abs();
            self.0.insert("Start".to_owned(), resize.as_second().to_string());
            if let Some(elapsed) = self.text("ElapsedRaw").and_then(|text| text.parse::<u64>().ok()) {
                self.0.insert("ElapsedRaw".to_owned(), elapsed.saturating_sub(earlier).to_string());
            }
        }
        self
    }

    /// `CANCELLED` of `CANCELLED by 61001`.
    pub fn state(&self) -> &str {
        self.text("State").and_then(|state| state.split(' ').next()).unwrap_or_default()
    }

    pub fn is_over(&self) -> bool {
        !NOT_OVER.contains(&self.state())
    }

    /// When a job ends before slurmdbd has been told of its start, a row without its name,
    /// limits and array stands in for some seconds.
    pub fn is_placeholder(&self) -> bool {
        self.text("JobName") == Some("allocation") && self.text("QOS") == Some("Unknown")
    }

    /// `None` for a job without a limit.
    fn time_limit_seconds(&self) -> Option<u64> {
        let minutes: u64 = self.text("TimelimitRaw")?.parse().ok()?;
        minutes.checked_mul(60).filter(|seconds| *seconds != NO_TIME_LIMIT_SECONDS)
    }

    pub fn array_task(&self) -> Option<(String, u32)> {
        let (array, task) = self.text("JobID")?.split_once('_')?;
        Some((array.to_owned(), task.parse().ok()?))
    }

    /// When a node's run of this attempt may have started.
    pub fn span(&self) -> (Timestamp, Timestamp) {
        let from = self.start().and_then(|start| start.checked_sub(SLACK).ok());
        let to = self.time("End").filter(|_| self.is_over()).and_then(|end| end.checked_add(SLACK).ok());
        (from.unwrap_or(Timestamp::MAX), to.unwrap_or(Timestamp::MAX))
    }
}

/// One attempt in Slurm's accounting. When a job gives nodes back or loses one, Slurm ends its row
/// as RESIZING and starts another.
#[derive(Clone, Debug, PartialEq)]
pub struct AccountedAttempt {
    /// The attempt as one row, from its first start to its last end.
    pub whole: Accounting,
    /// Slurm's own rows, one for each size that the job had.
    pub sizes: Vec<Accounting>,
}

impl AccountedAttempt {
    /// The attempts in the rows of one cluster's job ID, oldest first.
    pub fn all<'a>(rows: impl IntoIterator<Item = &'a Accounting>) -> Vec<Self> {
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|row| (row.start().unwrap_or(Timestamp::MAX), row.state() != RESIZING));
        // Two archives may hold the same row.
        rows.dedup();
        rows.chunk_by(|row, next| row.state() == RESIZING && next.start().is_some()).map(Self::join).collect()
    }

    fn join(rows: &[&Accounting]) -> Self {
        let mut whole = rows[rows.len() - 1].clone();
        if let [first, _, ..] = rows {
            let at_start = first.0.iter().filter(|(field, _)| FIELDS_AT_START.contains(&field.as_str()));
            whole.0.extend(at_start.map(|(field, text)| (field.clone(), text.clone())));
            let seconds = rows.iter().filter_map(|row| row.text("ElapsedRaw")?.parse::<u64>().ok());
            whole.0.insert("ElapsedRaw".to_owned(), seconds.fold(0, u64::saturating_add).to_string());
        }
        Self { whole, sizes: rows.iter().copied().cloned().collect() }
    }
}

impl Job {
    /// Takes Slurm's word from the rows of this attempt, if it is among those of its cluster and ID.
    pub fn account<'a>(&mut self, rows: impl Iterator<Item = &'a Accounting>, now: Timestamp) {
        // Slurm's times are whole seconds, and it starts an attempt before any prolog.
        let distance = |row: &Accounting| {
            let offset = row.start().map(|start| self.start.duration_since(start));
            offset.map(|offset| if offset.as_secs() < -1 { offset.abs() * 10 } else { offset.abs() })
        };
        let holds_start = |row: &Accounting| (row.span().0..=row.span().1).contains(&self.start);
        let attempts = AccountedAttempt::all(rows).into_iter().filter(|attempt| holds_start(&attempt.whole));
        let Some(AccountedAttempt { whole: row, sizes }) =
            attempts.min_by_key(|attempt| distance(&attempt.whole))
        else {
            return;
        };
        let (info, owned) = (&mut self.info, |field| row.text(field).map(str::to_owned));
        info.name = owned("JobName").or(info.name.take());
        info.user = info.user.take().or(owned("User"));
        info.account = info.account.take().or(owned("Account"));
        (info.array_job_id, info.array_task_id) = row.array_task().unzip();
        info.array_claimed = false;
        info.het_job_id = row.text("JobID").and_then(|id| Some(id.split_once('+')?.0.to_owned()));
        self.qos = owned("QOS");
        self.time_limit_seconds = row.time_limit_seconds();
        if row.is_over() {
            (info.state, info.exit_code) = (Some(row.state().to_owned()), owned("ExitCode"));
            // A node that died with the job never sends its final record.
            if row.span().1 < now {
                self.give_up_waiting();
            }
        }
        self.accounting = Some(row);
        self.accounted_sizes = sizes;
    }
}
