//! The one way to read jobs: it loads their records from the archives, merges them, adds the
//! scheduler's facts and judges them. Every job that it returns has its findings and its cost.

mod absence;
mod lookup;
mod previous;
mod summing;
mod totals;

use std::time::Duration;

use analysis::findings;
use config::{Config, Place};
use jiff::Timestamp;
pub use lookup::LookupError;
use model::{Job, JobFacts, Lineage, Origin, Record};
use nix::unistd::Uid;
use storage::DatabaseError;
use storage::archive::{self, Archive, JobCursor, Query};
pub use summing::Summing;
use sys::log::Log;

use crate::collect::CollectError;
use crate::threads::Threads;
use crate::{central_place, open_archive, personal};

/// Allows for the time between two saves of a `run`, and for clocks that differ.
const SILENCE_MARGIN: Duration = Duration::from_mins(1);

pub struct JobRepository<'a> {
    config: &'a Config,
    archives: Vec<Archive>,
    /// Where the site's archives were looked for, for messages.
    places: Vec<Place>,
}

/// Merges and judges the records, at least one, of an attempt that comes from no archive.
pub fn job_from_records(records: Vec<Record>, config: &Config) -> Job {
    judged(Job::from_records_with(records, &Threads), config)
}

fn judged(mut job: Job, config: &Config) -> Job {
    findings::judge(&mut job, &config.advice, &config.energy);
    job
}

/// Merges the records of one raw ID into jobs, oldest first, and adds the facts of their clusters' schedulers.
fn merged(records: Vec<Record>, accounting: &[(String, JobFacts)], config: &Config) -> Vec<Lineage> {
    let now = Timestamp::now();
    let silence = 2 * (config.cluster.provisional_every + config.interval) + SILENCE_MARGIN;
    let mut lineages = model::merge(records, &Threads);
    for job in lineages.iter_mut().flatten() {
        if job.info.origin == Origin::Hooks {
            let cluster = job.info.cluster.clone();
            job.account(accounting.iter().filter(|(name, _)| *name == cluster).map(|(_, row)| row), now);
        } else if job.end + silence < now {
            // No hook closes the record of a `run` that was killed.
            job.give_up_waiting();
        }
        job.set_present(now, config.stale_after());
    }
    lineages.sort_by_key(|lineage| lineage[0].start);
    lineages
}

impl<'a> JobRepository<'a> {
    /// Opens this node's archive, the cluster's and the caller's own. An archive that cannot be
    /// read is only a warning as long as another can. Opening the caller's own collects into it.
    pub fn open(config: &'a Config) -> Result<Self, CollectError> {
        let mut places = vec![Place::Path(archive::path(&config.state_dir))];
        // A node's database role may deliver but not read, so only a host without an archive of its
        // own tries to read from `deliver_to`.
        let is_central_wanted =
            config.cluster.archive.is_some() || !archive::path(&config.state_dir).exists();
        places.extend(Some(central_place(config)).filter(|place| is_central_wanted && *place != places[0]));
        let shared = places.iter().map(|place| Ok(open_archive(place, &config.cluster)?));
        let mut archives = Vec::new();
        let mut failures = Vec::new();
        for archive in shared.chain([personal::archive(config)]) {
            match archive {
                Ok(archive) => archives.extend(archive),
                Err(error) => failures.push(error),
            }
        }
        if archives.is_empty() && !failures.is_empty() {
            return Err(failures.remove(0));
        }
        failures.iter().for_each(|error| Log::default().warn(error));
        Ok(Self { config, archives, places })
    }

    /// Reads only the archive that a collector has open.
    pub fn of_central(archive: Archive, config: &'a Config) -> Self {
        Self { config, archives: vec![archive], places: vec![central_place(config)] }
    }

    pub fn archives(&self) -> &[Archive] {
        &self.archives
    }

    /// Loads the jobs that have had this raw ID, oldest first.
    pub fn lineages(&self, id: &str) -> Result<Vec<Lineage>, DatabaseError> {
        Ok(self.load(id)?.into_iter().map(|attempts| self.judge_all(attempts)).collect())
    }

    /// Loads the wanted attempts of all jobs that have had this raw ID, oldest job first.
    /// `is_wanted` sees an attempt before it has findings, which saves judging the others.
    pub fn attempts(&self, id: &str, is_wanted: impl Fn(&Job) -> bool) -> Result<Vec<Job>, DatabaseError> {
        Ok(self.judge_all(self.load(id)?.into_iter().flatten().filter(is_wanted)))
    }

    /// Visits the matching attempts in order of raw ID, with only one ID's in memory at a time.
    pub fn each_attempt(&self, query: &Query, mut visit: impl FnMut(Job)) -> Result<(), DatabaseError> {
        JobCursor::by_id(&self.archives, query)?.each_id(|id| {
            self.attempts(id, |job| query.admits(job))?.into_iter().for_each(&mut visit);
            Ok(())
        })
    }

    /// Takes the nodes that have not reported the attempt's end for lost, and judges it anew.
    pub(crate) fn conclude(&self, mut job: Job) -> Job {
        job.give_up_waiting();
        self.add_acts_to_show(&mut job);
        judged(job, self.config)
    }

    /// Loads what `enforce` has done about an attempt. Queries over many jobs skip this, for speed.
    pub(crate) fn add_acts(&self, job: &mut Job) -> Result<(), DatabaseError> {
        let each: Result<Vec<_>, _> = self.archives.iter().map(|archive| archive.acts_of(job)).collect();
        job.acts = each?.concat();
        Ok(())
    }

    /// The same for a reader, to whom the job matters more than its acts. An error is only a warning.
    pub fn add_acts_to_show(&self, job: &mut Job) {
        self.add_acts(job).unwrap_or_else(|error| Log::default().warn(error));
    }

    fn judge_all(&self, attempts: impl IntoIterator<Item = Job>) -> Vec<Job> {
        attempts.into_iter().map(|job| judged(job, self.config)).collect()
    }

    /// Loads the jobs that have had this raw ID, oldest first, without judging them.
    fn load(&self, id: &str) -> Result<Vec<Lineage>, DatabaseError> {
        let mut records = Vec::new();
        let mut accounting = Vec::new();
        for archive in &self.archives {
            for record in archive.records_of(id, &Threads)? {
                records.extend(record.inspect_err(|error| Log::default().warn(error)).ok());
            }
            accounting.extend(archive.accounting_of(id)?);
        }
        let mut lineages = merged(records, &accounting, self.config);
        lineages.iter_mut().flatten().try_for_each(|job| self.verify_array(job))?;
        Ok(lineages)
    }

    /// Removes an array ID that the scheduler has not confirmed and that may be forged.
    ///
    /// Such an ID comes from the job's environment, which its user controls. It is kept if the job
    /// whose raw ID is the array's has the same owner. That task starts last, so until it has, the
    /// ID is kept only when the owner is the one who asks.
    fn verify_array(&self, job: &mut Job) -> Result<(), DatabaseError> {
        if !job.info.array_claimed || job.info.origin != Origin::Hooks {
            return Ok(());
        }
        let owners =
            self.archives.iter().map(|archive| archive.array_owner(job)).collect::<Result<Vec<_>, _>>()?;
        let owner = owners.into_iter().flatten().next().unwrap_or(Uid::current().as_raw());
        if job.info.uid != Some(owner) {
            job.info.array_job_id = None;
            job.info.array_task_id = None;
        }
        job.info.array_claimed = false;
        Ok(())
    }
}
