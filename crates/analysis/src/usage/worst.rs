//! The jobs with the most idle time.

use std::cmp::Reverse;

use model::sums::Sums;
use model::{Advice, Code, Job, Rates, Severity};

use super::Totals;
use crate::Period;
use crate::aggregate::user_of;
use crate::sums::{self, held_in, share_of};

/// The bits of a job's idle seconds, and the length and text of its ID.
type Rank = (Reverse<u64>, usize, String);

/// Keeps what belongs to the jobs with the most idle time. Of two with as much, the lower ID comes first.
pub struct Idlest<T> {
    most: usize,
    kept: Vec<(Rank, T)>,
}

impl<T> Idlest<T> {
    pub fn new(most: usize) -> Self {
        Self { most, kept: Vec::new() }
    }

    /// Offers a job by its raw ID and its rows. `item` is called only if it is among the idlest so far.
    pub fn offer(&mut self, job_id: &str, rows: &[Sums], period: Period, item: impl FnOnce() -> T) {
        let within = held_in(rows, period);
        let idle: f64 = within.map(|(row, span)| row.amounts.idle * share_of(row, span)).sum();
        // The bits of positive numbers are in the order of the numbers.
        let rank = (Reverse(idle.to_bits()), job_id.len(), job_id.to_owned());
        let place = self.kept.partition_point(|(other, _)| *other <= rank);
        if idle > 0.0 && place < self.most {
            self.kept.insert(place, (rank, item()));
            self.kept.truncate(self.most);
        }
    }

    pub fn into_items(self) -> impl Iterator<Item = T> {
        self.kept.into_iter().map(|(_, item)| item)
    }
}

/// One job, with all its attempts in a period.
pub struct JobUse {
    pub user: Option<String>,
    /// The faults and warnings of those attempts.
    pub findings: Vec<Code>,
    pub totals: Totals,
    /// The attempt with the most idle time.
    pub attempt: Job,
}

impl JobUse {
    /// `attempts` are those of one job, and at least one.
    pub fn new(attempts: &[Job], period: Period, advice: &Advice, rates: &Rates) -> Self {
        let (mut totals, mut findings) = (Totals::default(), Vec::new());
        let (mut idlest, mut most_idle) = (&attempts[0], 0.0);
        for (serial, job) in (1..).zip(attempts) {
            let (rows, earlier) = (sums::of_job(std::slice::from_ref(job), advice), totals.amounts.idle);
            for (row, span) in held_in(&rows, period) {
                totals.count((1, serial), 1);
                totals.add(row, span, rates);
            }
            let serious = job.findings.iter().filter(|finding| finding.severity != Severity::Note);
            for finding in serious.filter(|_| totals.last.1 == serial) {
                findings.extend(Some(finding.code).filter(|code| !findings.contains(code)));
            }
            if totals.amounts.idle - earlier > most_idle {
                (idlest, most_idle) = (job, totals.amounts.idle - earlier);
            }
        }
        Self { user: user_of(idlest), findings, totals, attempt: idlest.clone() }
    }
}
