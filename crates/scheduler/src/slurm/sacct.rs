//! Running sacct, and Slurm's other commands. Hooks and the sampler never do.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use sys::subprocess::{self, SubprocessError};

use super::sacct_row::AccountingRow;
use crate::client::JobFilter;

/// What the archive keeps of each attempt.
pub(crate) const FIELDS: [&str; 34] = [
    "JobIDRaw",
    "JobID",
    "JobName",
    "State",
    "ExitCode",
    "User",
    "UID",
    "Group",
    "GID",
    "Account",
    "Partition",
    "QOS",
    "Submit",
    "Start",
    "End",
    "Elapsed",
    "ElapsedRaw",
    "Timelimit",
    "TimelimitRaw",
    "NodeList",
    "NNodes",
    "AllocCPUS",
    "AllocTRES",
    "ReqMem",
    "Cluster",
    "Eligible",
    "ReqCPUS",
    "ReqNodes",
    "ReqTRES",
    "Priority",
    "Reservation",
    "Constraints",
    "WCKey",
    "DerivedExitCode",
];
pub(crate) const STATUS_FIELDS: [&str; 4] = ["JobIDRaw", "State", "Start", "End"];
pub(crate) const ALLOCATION_FIELDS: [&str; 8] =
    ["Submit", "Start", "End", "AllocTRES", "UID", "User", "Account", "Partition"];
pub(crate) const TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Debug, thiserror::Error)]
pub enum SlurmError {
    #[error("{0} is not installed here")]
    Absent(String),
    #[error("{0} failed: {1}")]
    Failed(String, String),
}

/// Prepares one of Slurm's commands, from `dir` or else from PATH.
pub fn command(dir: Option<&Path>, name: &str) -> Command {
    Command::new(dir.map_or(name.into(), |dir| dir.join(name)))
}

/// Runs a command and returns its standard output. Slurm's commands hang while their daemon is
/// down, hence the timeout.
pub(super) fn output(command: &mut Command) -> Result<String, SlurmError> {
    output_within(command, TIMEOUT)
}

pub fn output_within(command: &mut Command, timeout: Duration) -> Result<String, SlurmError> {
    let name = command.get_program().to_string_lossy().into_owned();
    subprocess::run(command, &[], timeout).map_err(|error| match error {
        SubprocessError::Io(cause) if cause.kind() == io::ErrorKind::NotFound => SlurmError::Absent(name),
        SubprocessError::Timeout(_) => SlurmError::Failed(name, "it did not answer".to_owned()),
        // Slurm's commands often say the same thing at several levels. The last line is the plainest.
        error => {
            SlurmError::Failed(name, error.to_string().lines().next_back().unwrap_or_default().to_owned())
        }
    })
}

/// Fetches every attempt of every user's jobs that `selection` picks, without their steps.
pub(crate) fn ask(
    dir: Option<&Path>,
    selection: &[String],
    fields: &[&str],
    timeout: Duration,
) -> Result<Vec<AccountingRow>, SlurmError> {
    // The delimiter is random because a job's name can hold any fixed one, and line breaks too.
    let delimiter = format!("<{:016x}>", RandomState::new().hash_one(0));
    let mut sacct = command(dir, "sacct");
    sacct.args(["--allusers", "--allocations", "--duplicates", "--noheader", "--parsable"]);
    sacct
        .arg(format!("--delimiter={delimiter}"))
        .arg(format!("--format={}", fields.join(",")))
        .args(selection);
    Ok(rows(&output_within(sacct.env("SLURM_TIME_FORMAT", "%s"), timeout)?, &delimiter, fields))
}

/// Parses sacct's output. Every cell ends in the delimiter, and every row then in a line break.
fn rows(text: &str, delimiter: &str, fields: &[&str]) -> Vec<AccountingRow> {
    let mut cells: Vec<&str> = text.split(delimiter).collect();
    cells.pop();
    let row = |cells: &[&str]| {
        let texts = std::iter::once(cells[0].trim_start_matches('\n')).chain(cells[1..].iter().copied());
        AccountingRow(
            fields.iter().zip(texts).map(|(field, text)| ((*field).to_owned(), text.to_owned())).collect(),
        )
        .without_earlier_sizes()
    };
    cells.chunks_exact(fields.len()).map(row).collect()
}

/// The options that select some jobs. An empty name stands for the local cluster.
pub(crate) fn jobs(cluster: &str, ids: &[&str]) -> Vec<String> {
    let cluster = (!cluster.is_empty()).then(|| format!("--clusters={cluster}"));
    cluster.into_iter().chain([format!("--jobs={}", ids.join(","))]).collect()
}

/// The options that select the jobs that ran between two times, with a margin on both sides.
pub(crate) fn window(filter: &JobFilter, from: Timestamp, to: Timestamp) -> Vec<String> {
    // sacct takes local times, which are ambiguous when clocks go back.
    const MARGIN: SignedDuration = SignedDuration::from_hours(1);
    let local = |time| TimeZone::system().to_datetime(time).strftime("%Y-%m-%dT%H:%M:%S");
    [("clusters", filter.clusters), ("accounts", filter.accounts), ("partition", filter.partitions)]
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(option, names)| format!("--{option}={}", names.join(",")))
        .chain([format!("--starttime={}", local(from - MARGIN)), format!("--endtime={}", local(to + MARGIN))])
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn no_name_adds_a_row_and_a_cut_costs_only_the_last(
            jobs in proptest::collection::vec(("[0-9]{1,5}", r"(.|[|\n<>]){0,12}"), 0..5),
            lost in 2..8usize,
        ) {
            let text: String = jobs.iter().map(|(id, name)| format!("{id}<0f0f0f>{name}<0f0f0f>\n")).collect();
            let read = |text: &str| -> Vec<_> {
                let rows = rows(text, "<0f0f0f>", &["JobID", "JobName"]).into_iter();
                rows.map(|row| (row.0["JobID"].clone(), row.0["JobName"].clone())).collect()
            };
            prop_assert_eq!(&read(&text), &jobs);
            prop_assert_eq!(read(&text[..text.len().saturating_sub(lost)]), &jobs[..jobs.len().saturating_sub(1)]);
        }
    }
}
