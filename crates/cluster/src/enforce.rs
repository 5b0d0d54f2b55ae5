//! One pass of warning and cancelling idle jobs. `analysis::waste` decides; this carries it out.
//!
//! An act is claimed in the archive before it is carried out, and marked as done afterwards. A
//! cancellation needs a warning that is marked so. A process that dies in between therefore costs a
//! warning, or a cancellation, but never repeats a mail and never cancels a job unwarned.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use analysis::waste::{self, Spared};
use config::Config;
use jiff::Timestamp;
use model::{Act, Action, Job, JobState, Origin, Outcome};
use report::enforce::Entry;
use scheduler::client::{Client, LiveJob};
use storage::archive::Query;
use sys::clock::age;
use sys::log::Log;

use crate::JobRepository;
use crate::announce::mail::Mail;
use crate::announce::{AnnounceError, Result, channel};

pub struct Enforcer<'a> {
    /// Of the collector's archive alone.
    pub jobs: &'a JobRepository<'a>,
    pub config: &'a Config,
    pub log: &'a Log,
    /// Decides everything, and does nothing.
    pub is_dry_run: bool,
    /// How long to leave a job alone after an act on it has failed. A mail program that fails may
    /// still have sent its mail.
    pub retry_after: Duration,
}

impl Enforcer<'_> {
    /// Tells `note` of each candidate, as soon as it has been acted on or spared.
    pub fn pass(&self, mut note: impl FnMut(Entry)) -> Result<()> {
        let mut due = self.candidates(&mut note)?;
        // Cancellations come first, while their readings are freshest, and then the longest waste.
        due.sort_by(|(_, a), (_, b)| {
            a.action.cmp(&b.action).then(b.waste.wasted_seconds.total_cmp(&a.waste.wasted_seconds))
        });
        let mut client = Client::new(self.config.cluster.slurm_bin_dir.as_deref());
        let mut cancels_left = self.config.enforce.max_cancels;
        // The clusters whose controller has failed to answer. They do not hold up the others.
        let mut unreachable = BTreeMap::new();
        let began = Instant::now();
        for (position, (first_seen, act)) in due.iter().enumerate() {
            if unreachable.contains_key(&first_seen.cluster) {
                continue;
            }
            if act.action == Action::Cancel && cancels_left == 0 {
                note(Entry { job: first_seen.clone(), result: Err(Spared::EnoughCancelled) });
                continue;
            }
            // Newer records may have arrived, and another process may have acted.
            let is_same = |job: &Job| job.info.cluster == first_seen.cluster && is_enforceable(job);
            let attempts = self.jobs.attempts(&first_seen.job_id, is_same)?;
            let Some(mut job) = attempts.into_iter().rfind(|job| job.info.attempt == first_seen.attempt)
            else {
                continue;
            };
            self.jobs.add_acts(&mut job)?;
            let live = match client.live_job(&job) {
                Ok(live) => live,
                Err(error) => {
                    unreachable.insert(job.info.cluster, error);
                    continue;
                }
            };
            let result = match self.confirm(&mut job, live) {
                Ok((act, _)) if act.action == Action::Cancel && cancels_left == 0 => {
                    Err(Spared::EnoughCancelled)
                }
                Ok((act, _)) if self.is_dry_run => Ok(act),
                Ok((act, live)) => self.carry_out(&job, act, &live, &mut client)?,
                Err(spared) => Err(spared),
            };
            let is_cancellation = |act: &Act| act.action == Action::Cancel && act.outcome != Outcome::Failed;
            cancels_left -= usize::from(result.as_ref().is_ok_and(is_cancellation));
            note(Entry { job: job.info, result });
            let left = due.len() - position - 1;
            if left > 0 && !self.is_dry_run && began.elapsed() > self.config.announce.budget {
                self.log
                    .warn(format!("`announce.budget` is spent, so {left} idle jobs wait for the next pass"));
                break;
            }
        }
        unreachable.into_values().next().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Finds the running jobs for which an act seems due, and tells `note` of the candidates for which none is.
    fn candidates(&self, note: &mut impl FnMut(Entry)) -> Result<Vec<(model::JobInfo, Act)>> {
        let (mut due, mut failure) = (Vec::new(), Ok(()));
        // A job that is younger than every limit matters only to a dry run, which explains it.
        let limit = self.config.enforce.earliest_warning().filter(|_| !self.is_dry_run);
        let query =
            Query { running: true, until: limit.map(|limit| Timestamp::now() - limit), ..Query::default() };
        self.jobs.each_attempt(&query, |mut job| {
            if failure.is_err() || !is_enforceable(&job) {
                return;
            }
            if self.is_dry_run || waste::is_candidate(&job) {
                failure = self.jobs.add_acts(&mut job);
            }
            let failed_lately =
                |act: &Act| act.outcome == Outcome::Failed && age(act.time) < self.retry_after;
            if job.acts.last().is_some_and(failed_lately) {
                note(Entry { job: job.info, result: Err(Spared::FailedLately) });
            } else if waste::is_candidate(&job) {
                match waste::decide(&job, &self.config.enforce, Timestamp::now()) {
                    Ok(act) => due.push((job.info, act)),
                    Err(spared) => note(Entry { job: job.info, result: Err(spared) }),
                }
            }
        })?;
        Ok(failure.map(|()| due)?)
    }

    /// Decides again with what the scheduler says of the job now. An admin may have moved it to an
    /// exempt QOS a moment ago.
    fn confirm(&self, job: &mut Job, live: Option<LiveJob>) -> Result<(Act, LiveJob), Spared> {
        let live = live.ok_or(Spared::OtherAttempt)?;
        if live.state != JobState::Running {
            return Err(Spared::NotRunning(live.state));
        }
        if live.nodes != Some(job.nodes.len()) {
            return Err(Spared::NodesMissing);
        }
        job.qos.clone_from(&live.qos);
        job.info.account.clone_from(&live.account);
        job.info.partition.clone_from(&live.partition);
        job.info.het_job_id.clone_from(&live.het_job_id);
        Ok((waste::decide(job, &self.config.enforce, Timestamp::now())?, live))
    }

    fn carry_out(
        &self,
        job: &Job,
        mut act: Act,
        live: &LiveJob,
        client: &mut Client,
    ) -> Result<Result<Act, Spared>> {
        let archive = &self.jobs.archives()[0];
        if !archive.claim_act(job, &act)? {
            return Ok(Err(Spared::Claimed));
        }
        let done = match act.action {
            Action::Warn => self.warn(job, &act),
            Action::Cancel => client.cancel(job, live).map_err(AnnounceError::from),
        };
        act.time = Timestamp::now();
        act.error = done.as_ref().err().map(ToString::to_string);
        act.outcome = match done {
            Ok(()) => Outcome::Done,
            Err(error) if error.may_have_sent() => Outcome::Unconfirmed,
            Err(_) => Outcome::Failed,
        };
        if !archive.conclude_act(job, &act)? {
            return Ok(Err(Spared::Claimed));
        }
        if act.outcome == Outcome::Done && self.config.announce.output_file {
            let line = report::enforce::output_line(job, &act);
            let prepared = channel::add_to_output(job, client, self.config, line);
            if let Err(error) = prepared.and_then(|step| step.map_or(Ok(()), |append| append())) {
                self.log.warn(format!("the output of job {} gets no line: {error}", job.info.display_id()));
            }
        }
        Ok(Ok(act))
    }

    fn warn(&self, job: &Job, act: &Act) -> Result<()> {
        let user = job.info.user.as_deref().ok_or(AnnounceError::NoUserName)?;
        Mail::send_letter(&report::enforce::warning(job, act, self.config), user, self.config)
    }
}

/// Whether the hooks are recording the job, and it holds GPUs. Any user can make other records.
fn is_enforceable(job: &Job) -> bool {
    job.info.origin == Origin::Hooks && job.is_running() && !job.gpus.is_empty()
}
