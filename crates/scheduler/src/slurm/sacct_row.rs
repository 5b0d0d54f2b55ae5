//! sacct's columns, and their conversion to [`JobFacts`].

use std::collections::BTreeMap;
use std::str::FromStr;

use jiff::Timestamp;
use model::{ExitStatus, JobFacts, JobState, NO_TIME_LIMIT_SECONDS, Printed, PrintedAtStart};
use serde::{Deserialize, Serialize};

/// One row of `sacct -X -D`: its texts by column name, with times in Unix seconds.
///
/// Archives store its JSON, which every release that shares the archive must be able to read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccountingRow(pub(super) BTreeMap<String, String>);

impl AccountingRow {
    pub fn facts(&self) -> JobFacts {
        let owned = |column| self.text(column).map(str::to_owned);
        let id_parts = |separator| self.text("JobID")?.split_once(separator);
        let (array_job_id, array_task_id) = id_parts('_')
            .and_then(|(array, task)| Some((array.to_owned(), task.parse::<u32>().ok()?)))
            .unzip();
        let time_limit = self.number::<u64>("TimelimitRaw").and_then(|minutes| minutes.checked_mul(60));
        JobFacts {
            job_id: owned("JobIDRaw").unwrap_or_default(),
            array_job_id,
            array_task_id,
            het_job_id: id_parts('+').map(|(leader, _)| leader.to_owned()),
            name: owned("JobName"),
            user: owned("User"),
            uid: self.number("UID"),
            account: owned("Account"),
            partition: owned("Partition"),
            qos: owned("QOS"),
            admin_comment: owned("AdminComment"),
            state: JobState::from_first_word(self.text("State").unwrap_or_default()),
            exit_code: owned("ExitCode").map(ExitStatus::from),
            worst_step_exit_code: owned("DerivedExitCode").map(ExitStatus::from),
            submit: self.time("Submit"),
            eligible: self.time("Eligible"),
            start: self.time("Start"),
            end: self.time("End"),
            elapsed_seconds: self.number("ElapsedRaw"),
            time_limit_seconds: time_limit.filter(|seconds| *seconds != NO_TIME_LIMIT_SECONDS),
            cpus: self.number("AllocCPUS"),
            gpus: gpus_in_tres(self.text("AllocTRES").unwrap_or_default()),
            printed: self.printed(),
        }
    }

    fn printed(&self) -> Printed {
        let printed = |column: &str| self.0.get(column).cloned();
        Printed {
            id: printed("JobID"),
            uid: printed("UID"),
            group: printed("Group"),
            gid: printed("GID"),
            account: printed("Account"),
            partition: printed("Partition"),
            qos: printed("QOS"),
            priority: printed("Priority"),
            constraints: printed("Constraints"),
            reservation: printed("Reservation"),
            workload_key: printed("WCKey"),
            state: printed("State"),
            exit_code: printed("ExitCode"),
            time_limit: printed("Timelimit"),
            time_limit_minutes: printed("TimelimitRaw"),
            at_start: PrintedAtStart {
                submit: printed("Submit"),
                eligible: printed("Eligible"),
                node_list: printed("NodeList"),
                nodes: printed("NNodes"),
                resources: printed("AllocTRES"),
                requested_nodes: printed("ReqNodes"),
                requested_cpus: printed("ReqCPUS"),
                requested_memory: printed("ReqMem"),
                requested_resources: printed("ReqTRES"),
            },
        }
    }

    /// Removes the time that the job spent at its earlier sizes.
    ///
    /// The row that follows a resize is submitted at the resize. Slurm can give it the whole job's
    /// start all the same, which would count the earlier rows twice.
    pub(super) fn without_earlier_sizes(mut self) -> Self {
        let times = self.time("Start").zip(self.time("Submit"));
        if let Some((start, resize)) = times.filter(|(start, submit)| start < submit) {
            let earlier = resize.duration_since(start).as_secs().unsigned_abs();
            self.0.insert("Start".to_owned(), resize.as_second().to_string());
            if let Some(elapsed) = self.number::<u64>("ElapsedRaw") {
                self.0.insert("ElapsedRaw".to_owned(), elapsed.saturating_sub(earlier).to_string());
            }
        }
        self
    }

    /// Whether this is the row, without name, limits or array, that stands in for some seconds
    /// when a job ends before slurmdbd has been told of its start.
    pub(crate) fn is_placeholder(&self) -> bool {
        self.text("JobName") == Some("allocation") && self.text("QOS") == Some("Unknown")
    }

    fn text(&self, column: &str) -> Option<&str> {
        self.0.get(column).map(String::as_str).filter(|text| !text.is_empty())
    }

    fn number<T: FromStr>(&self, column: &str) -> Option<T> {
        self.text(column)?.parse().ok()
    }

    fn time(&self, column: &str) -> Option<Timestamp> {
        Timestamp::from_second(self.number(column)?).ok()
    }
}

/// Counts the GPUs in a list of trackable resources. `gres/gpu=2,gres/gpu:a100=2` is two GPUs:
/// a site may track either form, or both.
fn gpus_in_tres(list: &str) -> u32 {
    let pairs = list.split(',').filter_map(|tres| tres.split_once('='));
    let mut counts = pairs.filter_map(|(name, count)| Some((name, count.parse::<u32>().ok()?)));
    let typed = counts.clone().filter(|(name, _)| name.starts_with("gres/gpu:"));
    let typed = typed.map(|(_, count)| count).fold(0, u32::saturating_add);
    counts.find(|(name, _)| *name == "gres/gpu").map_or(typed, |(_, count)| count)
}

#[cfg(test)]
mod tests {
    use model::AccountedAttempt;

    use super::*;

    /// Builds a row from `Column=text;Column=text`.
    fn row(cells: &str) -> AccountingRow {
        let cells = cells.split(';').map(|cell| cell.split_once('=').unwrap());
        AccountingRow(cells.map(|(column, text)| (column.to_owned(), text.to_owned())).collect())
    }

    fn at(second: i64) -> Option<Timestamp> {
        Timestamp::from_second(second).ok()
    }

    #[test]
    fn columns_become_typed_facts() {
        let facts =
            row("JobIDRaw=12;JobID=10_2;UID=7;State=CANCELLED by 7;ExitCode=0:15;DerivedExitCode=0:125;\
                         Submit=1;Eligible=2;Start=3;End=9;ElapsedRaw=6;TimelimitRaw=2;AllocCPUS=4")
            .facts();
        assert_eq!(facts.job_id, "12");
        assert_eq!((facts.array_job_id.as_deref(), facts.array_task_id), (Some("10"), Some(2)));
        assert_eq!((facts.uid, facts.cpus), (Some(7), Some(4)));
        assert_eq!(facts.state, JobState::Cancelled);
        assert_eq!(facts.printed.state.as_deref(), Some("CANCELLED by 7"));
        assert_eq!(facts.exit_code, Some(ExitStatus::Known { code: 0, signal: 15 }));
        assert_eq!(facts.worst_step_exit_code, Some(ExitStatus::OUT_OF_MEMORY));
        assert_eq!([facts.submit, facts.eligible, facts.start, facts.end], [1, 2, 3, 9].map(at));
        assert_eq!((facts.elapsed_seconds, facts.time_limit_seconds), (Some(6), Some(120)));
        assert_eq!(row("JobID=13+1").facts().het_job_id.as_deref(), Some("13"));
    }

    #[test]
    fn what_is_no_value_is_kept_only_as_printed() {
        let facts = row("JobID=10_[3-5];Account=;Eligible=Unknown;TimelimitRaw=UNLIMITED").facts();
        assert_eq!((facts.array_job_id, facts.account), (None, None));
        assert_eq!((facts.eligible, facts.time_limit_seconds), (None, None));
        assert_eq!(facts.printed.account.as_deref(), Some(""));
        assert_eq!(facts.printed.at_start.eligible.as_deref(), Some("Unknown"));
        assert_eq!(facts.printed.partition, None);
        assert_eq!(row("TimelimitRaw=525600").facts().time_limit_seconds, None);
    }

    #[test]
    fn gpus_count_once_however_they_are_tracked() {
        assert_eq!(gpus_in_tres("cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=1G"), 2);
        assert_eq!(gpus_in_tres("gres/gpu:a100=2,gres/gpu:1g.5gb=1"), 3);
        assert_eq!(gpus_in_tres("gres/shard=4,gres/gpumem=8,gres/gpu=x"), 0);
    }

    #[test]
    fn a_resized_job_is_one_attempt_that_counts_its_time_once() {
        let rows = [
            "State=COMPLETED;Submit=130;Start=100;End=200;ElapsedRaw=100;NNodes=1;AllocTRES=gres/gpu=1",
            "State=RESIZING;Submit=90;Start=100;End=130;ElapsedRaw=30;NNodes=2;AllocTRES=gres/gpu=2",
        ];
        let attempts = AccountedAttempt::all(&rows.map(|cells| row(cells).without_earlier_sizes().facts()));
        let [AccountedAttempt { whole, sizes }] = &attempts[..] else { panic!("{attempts:?}") };
        assert_eq!([whole.submit, whole.start, whole.end], [90, 100, 200].map(at));
        assert_eq!((&whole.state, whole.elapsed_seconds, whole.gpus), (&JobState::Completed, Some(100), 2));
        assert_eq!(whole.printed.at_start.nodes.as_deref(), Some("2"));
        assert_eq!((sizes[1].start, sizes[1].elapsed_seconds, sizes[1].gpus), (at(130), Some(70), 1));
    }

    #[test]
    fn a_row_is_stored_as_an_object_of_its_columns() {
        let stored = r#"{"Account":"","Novel":"x","State":"CANCELLED by 7"}"#;
        let row = row("State=CANCELLED by 7;Novel=x;Account=");
        assert_eq!(serde_json::to_string(&row).unwrap(), stored);
        assert_eq!(serde_json::from_str::<AccountingRow>(stored).unwrap(), row);
    }
}
