//! Which records belong to one attempt, and which attempts to one job.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};

use super::Job;
use crate::JobState;
use crate::record::{Record, Status};
use crate::run::NoteCode;

/// Nodes' clocks differ, and a node that ran no step is heard from only at the job's end.
const OVERLAP_SLACK: SignedDuration = SignedDuration::from_secs(120);

/// The attempts of one job, oldest first.
pub type Lineage = Vec<Job>;

/// Merges records into jobs. The input's order is of no account.
pub fn merge(mut records: Vec<Record>) -> Vec<Lineage> {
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
        .map(|attempt| Job::from_records(attempt.records))
        .partition(|job| job.info.step.is_none());
    // What hooks recorded holds all that a `run` inside the job saw.
    jobs.retain(|step| {
        !hooked.iter().any(|job| {
            job.info.job_id == step.info.job_id
                && job.start <= step.start
                && (step.start <= job.end || job.status == Status::Running)
        })
    });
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

/// An epilog may see a raised restart count, so without a prolog the attempt is a guess.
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
        (self.number, self.uid) = (self.number.or(known_number(&record)), self.uid.or(record.job.uid));
        self.end = self.end.max(record.end);
        self.records.push(record);
    }
}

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
    use crate::{JobInfo, Run, Summary};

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

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn whatever_their_order_and_repeats_each_run_is_in_one_attempt_of_its_owner(
            (records, shuffled) in records().prop_flat_map(|records| {
                (Just(records.clone()), Just([records.clone(), records].concat()).prop_shuffle())
            }),
        ) {
            let jobs = merge(shuffled);
            prop_assert_eq!(jobs.iter().flatten().map(|job| job.nodes.len()).sum::<usize>(), records.len());
            for job in jobs.iter().flatten() {
                prop_assert!(job.nodes.is_sorted_by(|a, b| a.name < b.name));
                // Each run carries its owner in `cpus`, which the merge leaves alone.
                prop_assert!(job.nodes.iter().all(|node| node.cpus.is_none() || node.cpus == job.info.uid));
            }
            prop_assert_eq!(jobs, merge(records));
        }
    }
}
