//! Bringing a finished job's report to its owner: in its output file, by mail, in AdminComment.

mod admin_comment;
pub mod append;
mod error;
mod js1;
pub mod mail;
pub mod mail_queue;
mod output_file;
mod program;
mod shelf;

use std::time::{Duration, Instant};

use admin_comment::AdminComment;
use config::Config;
use error::Result;
use jiff::Timestamp;
use model::Job;
use output_file::OutputFile;
use scheduler::client::JobError;
pub use shelf::Shelf;
use storage::archive::Archive;
use sys::clock::age;
use sys::log::Log;

/// Older news is not worth telling, nor a failure worth trying again.
const GIVE_UP_AFTER: Duration = Duration::from_hours(24);

/// Why a channel did not deliver.
enum Miss {
    /// It has no business with this attempt.
    NotApplicable,
    /// It never will, and the admin should know why.
    Declined(String),
    /// It may on a later pass.
    Postponed(String),
}

impl From<JobError> for Miss {
    fn from(error: JobError) -> Self {
        if error.is_temporary() {
            Self::Postponed(error.to_string())
        } else {
            Self::Declined(error.to_string())
        }
    }
}

/// A step that must not be repeated, and so is tried once at most. An error says why it failed.
type Delivery<'a> = Box<dyn FnOnce() -> Result<(), String> + 'a>;

/// A way to the owner that starts from a job's records. Mail starts from its own queue.
trait Channel {
    /// Does all that is safe to repeat, and returns the rest.
    fn prepare<'a>(&'a mut self, job: &'a Job) -> Result<Delivery<'a>, Miss>;
}

/// A channel that is switched on, during one pass.
struct Open<'a> {
    /// Its key in the configuration, and its name in the archive.
    name: &'static str,
    channel: Box<dyn Channel + 'a>,
    /// Jobs that had ended by then are not its business.
    since: Timestamp,
    spent: Duration,
}

pub struct Announcer<'a> {
    pub config: &'a Config,
    /// This collector's name.
    pub name: &'a str,
    pub log: &'a Log,
}

impl Announcer<'_> {
    fn is_designated(&self) -> bool {
        self.config.announce.collector.as_deref() == Some(self.name)
    }

    /// Sends the queued mails that are due, and returns their number. Mail must go out even while
    /// there is no archive to be had.
    pub fn send_mail(&self, shelf: Option<&Shelf>) -> usize {
        let Some(queue) = self.config.announce.mail_queue.as_ref().filter(|_| self.is_designated()) else {
            return 0;
        };
        mail_queue::drain(queue, self.config, shelf, self.log)
    }

    /// Serves the other channels. Returns how many reports they delivered.
    pub fn announce(&self, shelf: &Shelf) -> Result<usize> {
        let mut channels = self.open_channels(shelf.archive)?;
        let Some(earliest) = channels.iter().map(|open| open.since).min() else {
            return Ok(0);
        };
        shelf.archive.settle_before(earliest)?;
        let mut delivered = 0;
        for id in shelf.archive.unannounced()? {
            if channels.iter().all(|open| open.spent > self.config.announce.budget) {
                break;
            }
            for job in shelf.attempts(&id)?.into_iter().filter(|job| shelf.is_due(job)) {
                delivered += self.tell(shelf.archive, &shelf.conclude(job), &mut channels)?;
            }
        }
        Ok(delivered)
    }

    fn open_channels(&self, archive: &Archive) -> Result<Vec<Open<'_>>> {
        let (config, settings) = (self.config, &self.config.announce);
        let all: [(_, _, Box<dyn Channel>); 2] = [
            ("output_file", settings.output_file, Box::new(OutputFile::new(config))),
            ("admin_comment", settings.admin_comment, Box::new(AdminComment::new(config))),
        ];
        let is_wanted = settings.mail_queue.is_some() || all.iter().any(|(_, is_on, _)| *is_on);
        if is_wanted && settings.collector.is_none() {
            self.log.warn(format!(
                "nothing is announced until `announce.collector` names a collector; this one is `{}`",
                self.name
            ));
        }
        let (horizon, mut channels) = (Timestamp::now() - GIVE_UP_AFTER, Vec::new());
        for (name, is_on, channel) in all {
            if let Some(since) = archive.switch_channel(self.name, name, is_on && self.is_designated())? {
                channels.push(Open { name, channel, since: since.max(horizon), spent: Duration::ZERO });
            }
        }
        Ok(channels)
    }

    fn tell(&self, archive: &Archive, job: &Job, channels: &mut [Open]) -> Result<usize> {
        let used = archive.channels_used(job)?;
        let is_owed = |open: &&mut Open| job.end >= open.since && !used.iter().any(|name| name == open.name);
        let (mut delivered, mut is_settled) = (0, true);
        for open in channels.iter_mut().filter(is_owed) {
            if open.spent > self.config.announce.budget {
                is_settled = false;
                continue;
            }
            let (began, name, id) = (Instant::now(), open.name, job.info.display_id());
            let outcome = match open.channel.prepare(job) {
                Err(postponed @ Miss::Postponed(_)) => Err(postponed),
                // Noted first: a crash may cost a report, but never repeats one.
                prepared if archive.use_channel(job, name)? => {
                    prepared.and_then(|deliver| deliver().map_err(Miss::Declined))
                }
                _ => Err(Miss::NotApplicable),
            };
            open.spent += began.elapsed();
            match outcome {
                Ok(()) => delivered += 1,
                Err(Miss::NotApplicable) => {}
                Err(Miss::Declined(why)) => self.log.warn(format!("announce.{name} skips job {id}: {why}")),
                Err(Miss::Postponed(why)) => {
                    is_settled = false;
                    self.log.warn(format!("announce.{name} will try again: {why}"));
                }
            }
        }
        if is_settled {
            archive.settle(job)?;
        }
        Ok(delivered)
    }
}
