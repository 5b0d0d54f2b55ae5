//! Which records belong to one attempt, and which attempts to one job.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};

use super::Job;
use crate::record::{Record, Status};
use crate::run::NoteCode;
use crate::{JobState, Mapper};

/// Nodes' clocks differ, and a node that ran no step is heard from only at the job's end.
const OVERLAP_SLACK: SignedDuration = SignedDuration::from_secs(120);

/// The attempts of one job, oldest first.
pub type Lineage = Vec<Job>;

/// Merges records into jobs. The order of the records does not matter.
pub fn merge(mut records: Vec<Record>, mapper: &impl Mapper) -> Vec<Lineage> {
    records.sort_by(|a, b| (&a.run_id, b.revision).cmp(&(&b.run_id, a.revision)));
    records.dedup_by(|later, kept| later.run_id == kept.run_id);
    records.sort_by(|a, b| (job_key(a), a.start).cmp(&(job_key(b), b.start)));

    let mut attempts: Vec<Attempt> = Vec::new();
    for record in records {
        let mut same_id =
            attempts.iter_mut().rev().take_while(|a| job_key(&a.records[0]) == job_key(&record));
        match same_id.find(|attempt| attempt.admits(&record)) {
            Some(attempt) => attempt.add(record),
            None => attempts.push(Attempt::of(record)),
        }
    }

    let (hooked, mut jobs): (Vec<Job>, Vec<Job>) = attempts
        .into_iter()
        .map(|attempt| Job::from_records_with(attempt.records, mapper))
        .partition(|job| job.info.step.is_none());
    // What hooks recorded holds all that a `run` inside the job saw.
    jobs.retain(|step| !hooked.iter().any(|attempt| contains(attempt, step)));
    let mut lineages: Vec<Lineage> = Vec::new();
    for job in hooked.into_iter().chain(jobs) {
        let earlier = lineages.last_mut();
        match earlier.filter(|lineage| lineage.last().is_some_and(|last| continues(last, &job))) {
            Some(lineage) => lineage.push(job),
            None => lineages.push(vec![job]),
        }
    }
    for lineage in &mut lineages {
        if let [requeued @ .., _] = &mut lineage[..] {
            let requeued = requeued.iter_mut().filter(|job| job.info.step.is_none());
            requeued.for_each(|job| job.info.state = Some(JobState::Requeued));
        }
    }
    lineages
}

fn job_key(record: &Record) -> (&str, &str) {
    (&record.job.cluster, &record.job.job_id)
}

/// The records of one attempt so far, with what they agree on.
#[derive(Default)]
struct Attempt {
    records: Vec<Record>,
    nodes: HashSet<String>,
    number: Option<u32>,
    uid: Option<u32>,
    end: Timestamp,
}

/// The attempt's number, if a prolog gave it. An epilog may already see the next attempt's.
fn known_number(record: &Record) -> Option<u32> {
    Some(record.job.attempt).filter(|_| !record.has_note(NoteCode::NoBaseline))
}

impl Attempt {
    fn of(record: Record) -> Self {
        let mut attempt = Self::default();
        attempt.add(record);
        attempt
    }

    fn admits(&self, record: &Record) -> bool {
        let agree = |ours: Option<u32>, its: Option<u32>| ours.zip(its).is_none_or(|(ours, its)| ours == its);
        record.start.duration_since(self.end) <= OVERLAP_SLACK
            && record.job.step == self.records[0].job.step
            && agree(self.number, known_number(record))
            && agree(self.uid, record.job.uid)
            && !self.nodes.contains(&record.node)
    }

    fn add(&mut self, record: Record) {
        self.nodes.insert(record.node.clone());
        self.number = self.number.or(known_number(&record));
        self.uid = self.uid.or(record.job.uid);
        self.end = self.end.max(record.end);
        self.records.push(record);
    }
}

/// Whether `step` is a `gpuacct run` inside an attempt that the hooks recorded.
fn contains(attempt: &Job, step: &Job) -> bool {
    // Hooks that are called with `--job-id` may not know their cluster, and a job can unset its name.
    let is_unnamed = attempt.info.cluster.is_empty() || step.info.cluster.is_empty();
    let shares_node = || step.nodes.iter().any(|node| attempt.node(&node.name).is_some());
    attempt.info.job_id == step.info.job_id
        && (attempt.info.cluster == step.info.cluster || is_unnamed && shares_node())
        && attempt.start <= step.start
        && (step.start <= attempt.end || attempt.status == Status::Running)
}

/// Whether `later` belongs to the same job as `earlier`.
///
/// A reused ID starts counting attempts afresh. The steps that `run` recorded follow one another.
fn continues(earlier: &Job, later: &Job) -> bool {
    let (earlier, later) = (&earlier.info, &later.info);
    (&earlier.cluster, &earlier.job_id, earlier.uid) == (&later.cluster, &later.job_id, later.uid)
        && match (&earlier.step, &later.step) {
            (None, None) => earlier.attempt < later.attempt,
            (earlier, later) => earlier.is_some() && later.is_some(),
        }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::{JobInfo, Run, Sequential, Summary};

    /// Runs under a few names and close in time, so that they meet in every way.
    fn records() -> impl Strategy<Value = Vec<Record>> {
        let job = ("[ab]", "[12]", 0..2u32, proptest::option::of(0..2u32));
        vec((job, "n[123]", 0..6i64, 0..300_000i64, any::<bool>()), 1..14).prop_map(|runs| {
            let record = |(id, ((cluster, job_id, attempt, uid), node, start, length_ms, is_late)): (
                usize,
                (_, _, i64, _, _),
            )| {
                let job = JobInfo { cluster, job_id, attempt, uid, ..JobInfo::default() };
                let start = Timestamp::from_second(100 * start).unwrap();
                let mut run = Run { id: id.to_string(), job, node, start, cpus: uid, ..Run::default() };
                if is_late {
                    run.note(NoteCode::NoBaseline, "");
                }
                Record::finished(&run, &Summary::new(0, 1000), length_ms)
            };
            runs.into_iter().enumerate().map(record).collect()
        })
    }

    #[test]
    fn hooks_replace_only_a_run_of_their_own_cluster() {
        let record = |cluster: &str, node: &str, step: Option<&str>| {
            let job = JobInfo {
                cluster: cluster.to_owned(),
                job_id: "42".to_owned(),
                step: step.map(str::to_owned),
                ..JobInfo::default()
            };
            let run = Run { id: format!("{step:?}"), job, node: node.to_owned(), ..Run::default() };
            Record::finished(&run, &Summary::new(0, 1000), 60_000)
        };
        for (cluster, node, jobs) in
            [("a", "n1", 1), ("a", "n2", 1), ("b", "n1", 2), ("", "n1", 1), ("", "n2", 2)]
        {
            let merged = merge(vec![record("a", "n1", None), record(cluster, node, Some("0"))], &Sequential);
            assert_eq!(merged.len(), jobs, "a run on {node} of cluster {cluster:?}");
            assert_eq!(merged[0][0].info.step, None);
        }
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn whatever_their_order_and_repeats_each_run_is_in_one_attempt_of_its_owner(
            (records, shuffled) in records().prop_flat_map(|records| {
                (Just(records.clone()), Just([records.clone(), records].concat()).prop_shuffle())
            }),
        ) {
            let jobs = merge(shuffled, &Sequential);
            prop_assert_eq!(jobs.iter().flatten().map(|job| job.nodes.len()).sum::<usize>(), records.len());
            for job in jobs.iter().flatten() {
                prop_assert!(job.nodes.is_sorted_by(|a, b| a.name < b.name));
                // Each run carries its owner in `cpus`, which the merge leaves alone.
                prop_assert!(job.nodes.iter().all(|node| node.cpus.is_none() || node.cpus == job.info.uid));
            }
            prop_assert_eq!(jobs, merge(records, &Sequential));
        }
    }
}
