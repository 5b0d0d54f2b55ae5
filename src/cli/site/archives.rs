//! Finding jobs in all the archives that the caller can read.

use std::time::Duration;

use analysis::findings;
use anyhow::{Result, anyhow, ensure};
use cluster::collect::Collector;
use config::{Config, Place};
use indicatif::ProgressBar;
use model::{Job, JobSelector, Lineage, Origin};
use nix::unistd::{Uid, User};
use storage::Destination;
use storage::archive::{self, Archive, JobCursor, Owner, Query};
use storage::sqlite::DatabaseError;
use sys::log::Log;

use super::{caller, central_place, personal_location};

/// For the time between a `run`'s own saves, and for clocks that differ.
const SILENCE_MARGIN: Duration = Duration::from_mins(1);

/// The caller's own archive on this host, with what their runs on other hosts have delivered.
fn personal_archive(config: &Config) -> Result<Option<Archive>> {
    let Some(home) = personal_location() else {
        return Ok(None);
    };
    let Some(spool) =
        home.destination.as_ref().and_then(Destination::spool).filter(|spool| spool.root().exists())
    else {
        return Ok(Archive::read(&home.state_dir)?);
    };
    let archive = Archive::create(&home.state_dir, &home.access, Duration::from_secs(10))?;
    let collector =
        Collector { spool, archive: &archive, log: &Log::default(), rescan: config.cluster.rescan };
    let (_, watermark) = collector.pass(false, &ProgressBar::hidden())?;
    // Without it `prune` only keeps more.
    let _ = spool.publish_watermark(&nix::unistd::gethostname()?.to_string_lossy(), watermark);
    Ok(Some(archive))
}

/// This node's archive, the cluster's, and the caller's own.
pub struct Archives<'a> {
    config: &'a Config,
    open: Vec<Archive>,
    places: Vec<Place>,
}

impl<'a> Archives<'a> {
    /// One that cannot be read is an error, unless another can.
    pub fn open(config: &'a Config) -> Result<Self> {
        let mut places = vec![Place::Path(archive::path(&config.state_dir))];
        // A node's role for delivering cannot read, so only a host without records tries that URL.
        let is_central_wanted =
            config.cluster.archive.is_some() || !archive::path(&config.state_dir).exists();
        places.extend(Some(central_place(config)).filter(|place| is_central_wanted && *place != places[0]));
        let shared = places.iter().map(|place| Ok(cluster::open_archive(place, &config.cluster)?));
        let (mut open, mut failures) = (Vec::new(), Vec::new());
        for archive in shared.chain([personal_archive(config)]) {
            match archive {
                Ok(archive) => open.extend(archive),
                Err(error) => failures.push(error),
            }
        }
        if open.is_empty() && !failures.is_empty() {
            return Err(failures.remove(0));
        }
        failures.iter().for_each(|error| Log::default().warn(error));
        Ok(Self { config, open, places })
    }

    /// Just the one that a collector has open.
    pub fn only(archive: Archive, config: &'a Config) -> Self {
        Self { config, open: vec![archive], places: vec![central_place(config)] }
    }

    pub fn all(&self) -> &[Archive] {
        &self.open
    }

    /// The user with this name or number. One who has left is unknown to the system, but not to the archive.
    pub fn owner(&self, user: &str) -> Result<Owner> {
        let uid = user.parse().ok().or_else(|| Some(User::from_name(user).ok()??.uid.as_raw()));
        let owner = Owner { uid, name: Some(user.to_owned()) };
        let query = Query { owners: vec![owner.clone()], ..Query::default() };
        ensure!(uid.is_some() || self.newest(&query)?.is_some(), "there is no user {user:?}");
        Ok(owner)
    }

    pub fn first(&self) -> Option<&Archive> {
        self.open.first()
    }

    /// Raw IDs, numbers in their own order and before the others.
    fn each_id(&self, query: &Query, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let (cursor, mut last) = (JobCursor::by_id(&self.open, query)?, None);
        while let Some(turn) = cursor.after(last.as_ref())? {
            visit(&turn.job_id)?;
            last = Some(turn);
        }
        Ok(())
    }

    /// The jobs that have had this raw ID, oldest first, with what sacct said of them.
    pub fn jobs(&self, job_id: &str) -> Result<Vec<Lineage>, DatabaseError> {
        let (mut records, mut accounting) = (Vec::new(), Vec::new());
        for archive in &self.open {
            let read = archive.records_of(job_id)?.into_iter();
            records.extend(
                read.filter_map(|record| record.inspect_err(|error| Log::default().warn(error)).ok()),
            );
            accounting.extend(archive.accounting_of(job_id)?);
        }
        let mut lineages = model::merge(records);
        for job in lineages.iter_mut().flatten().filter(|job| job.info.origin == Origin::Hooks) {
            let cluster = job.info.cluster.clone();
            let rows = accounting.iter().filter(|(name, _)| *name == cluster).map(|(_, row)| row);
            job.account(rows, jiff::Timestamp::now());
            if job.info.array_claimed {
                self.test_array_claim(job)?;
            }
        }
        // Nothing closes the record of a `run` that was killed.
        let silence = 2 * (self.config.cluster.provisional_every + self.config.interval) + SILENCE_MARGIN;
        let is_silent =
            |job: &&mut Job| job.info.origin != Origin::Hooks && job.end + silence < jiff::Timestamp::now();
        lineages.iter_mut().flatten().filter(is_silent).for_each(Job::give_up_waiting);
        lineages.sort_by_key(|lineage| lineage[0].start);
        Ok(lineages)
    }

    /// Until sacct has spoken, an array is known only from an environment that the user controls.
    /// It is believed if the array's own ID is that user's too. That task starts last, so until
    /// then it is believed where it can mislead only the one who made it.
    fn test_array_claim(&self, job: &mut Job) -> Result<(), DatabaseError> {
        let owners =
            self.open.iter().map(|archive| archive.array_owner(job)).collect::<Result<Vec<_>, _>>()?;
        let owner = owners.into_iter().flatten().next().unwrap_or(Uid::current().as_raw());
        if job.info.uid != Some(owner) {
            (job.info.array_job_id, job.info.array_task_id) = (None, None);
        }
        job.info.array_claimed = false;
        Ok(())
    }

    /// Visits the matching attempts with their findings, in order of ID, holding one ID's in
    /// memory at a time. Each comes with whether no requeue has replaced it.
    pub fn each_attempt(&self, query: &Query, mut visit: impl FnMut(Job, bool) -> Result<()>) -> Result<()> {
        self.each_id(query, |id| {
            for attempts in self.jobs(id)? {
                let last = attempts.len() - 1;
                for (position, mut job) in
                    attempts.into_iter().enumerate().filter(|(_, job)| query.admits(job))
                {
                    findings::judge(&mut job, &self.config.advice, &self.config.energy);
                    let is_last = position == last || job.info.step.is_some();
                    visit(job, is_last)?;
                }
            }
            Ok(())
        })
    }

    /// The raw IDs that a user means: the one given, else an array's tasks; with none given,
    /// the caller's latest.
    pub fn meant(&self, wanted: Option<&JobSelector>, clusters: &[String]) -> Result<Vec<String>> {
        let query = Query {
            jobs: wanted.into_iter().cloned().collect(),
            clusters: clusters.to_vec(),
            ..Query::default()
        };
        let mut ids = Vec::new();
        if wanted.is_some() {
            self.each_id(&query, |id| {
                ids.push(id.to_owned());
                Ok(())
            })?;
        } else {
            ids.extend(self.latest(query)?);
        }
        let places = self.places.iter().map(Place::to_string).collect::<Vec<_>>().join(" or ");
        match wanted {
            Some(JobSelector::Id(id)) if ids.contains(id) => Ok(vec![id.clone()]),
            _ if !ids.is_empty() => Ok(ids),
            None => Err(anyhow!("no job of yours is recorded in {places}")),
            Some(job) => Err(match cluster::why_unknown(job, &self.open, self.config) {
                Some(why) => anyhow!("job {job} {why}"),
                None => anyhow!("no job {job} is recorded in {places}"),
            }),
        }
    }

    /// Root, having few jobs of its own, gets anybody's if it has none.
    fn latest(&self, mut query: Query) -> Result<Option<String>> {
        let anybody = Uid::current().is_root().then(Vec::new);
        for owners in std::iter::once(vec![caller()]).chain(anybody) {
            query.owners = owners;
            if let Some(id) = self.newest(&query)? {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// The raw ID of the matching job that started last.
    fn newest(&self, query: &Query) -> Result<Option<String>> {
        let each = self.open.iter().map(|archive| archive.latest(query)).collect::<Result<Vec<_>, _>>()?;
        Ok(each.into_iter().flatten().max().map(|(_, id)| id))
    }
}
