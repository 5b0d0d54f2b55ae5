//! Writing a period's digests, and sending each at most once.

use analysis::Period;
use analysis::digest::Digest;
use analysis::health::Survey;
use config::Config;
use jiff::Timestamp;
use report::Letter;
use storage::archive::Query;

use crate::JobRepository;
use crate::announce::Result;
use crate::announce::mail::Mail;

pub struct DigestMail {
    /// A login name, or for an admin whatever the configuration says.
    pub to: String,
    pub letter: Letter,
    /// Its recipient's name in the archive. An admin may get a user's digest as well.
    key: String,
}

pub struct Digests<'a> {
    /// Of the collector's archive alone.
    pub jobs: &'a JobRepository<'a>,
    pub config: &'a Config,
    pub period: [Timestamp; 2],
}

impl Digests<'_> {
    /// The mails to the users who are over the floor, and then those to the admins.
    pub fn write(&self) -> Result<Vec<DigestMail>> {
        let Self { config, period: [since, until], .. } = *self;
        let period = Period { since: Some(since), until: Some(until) };
        let (mut digest, mut survey) = (Digest::new(period), Survey::new(period, &config.advice));
        let query = Query { since: period.since, until: period.until, ..Query::default() };
        self.jobs.each_attempt(&query, |job| {
            digest.add(&job);
            survey.add(&job);
        })?;
        let floor = config.digest.min_lost_gpu_hours * 3600.0;
        let over_floor = digest.users.iter().filter(|(_, losses)| losses.has_name && losses.lost > floor);
        let mut mails = Vec::from_iter(over_floor.map(|(user, losses)| DigestMail {
            to: user.clone(),
            letter: report::digest::to_user(&digest, user, losses, config),
            key: user.clone(),
        }));
        let letter = report::digest::to_admins(&digest, &survey.finish(), mails.len(), config);
        let to_admin =
            |to: &String| DigestMail { to: to.clone(), letter: letter.clone(), key: format!("admin {to}") };
        mails.extend(config.digest.admins.iter().map(to_admin));
        Ok(mails)
    }

    pub fn was_sent(&self, mail: &DigestMail) -> Result<bool> {
        Ok(self.jobs.archives()[0].has_digest(&mail.key, self.period)?)
    }

    /// Returns false if its recipient has had one for this period. After a mail that certainly failed,
    /// the next run tries again.
    pub fn send(&self, mail: &DigestMail) -> Result<bool> {
        let archive = &self.jobs.archives()[0];
        if !archive.claim_digest(&mail.key, self.period)? {
            return Ok(false);
        }
        let sent = Mail::send_letter(&mail.letter, &mail.to, self.config);
        if sent.as_ref().is_err_and(|error| !error.may_have_sent()) {
            archive.release_digest(&mail.key, self.period)?;
        }
        sent.map(|()| true)
    }
}
