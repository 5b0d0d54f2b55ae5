//! A job's figures in its AdminComment, in Slurm's database.

use config::Config;
use model::Job;
use scheduler::client::{self, Client};

use super::{Channel, FinalStep, Result, js1};

pub struct AdminComment<'a>(Client<'a>);

impl<'a> AdminComment<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self(Client::new(config.cluster.slurm_bin_dir.as_deref()))
    }
}

impl Channel for AdminComment<'_> {
    /// Sets the comment at once. That is safe to repeat, since a second try finds the first one's
    /// comment and leaves it alone.
    fn prepare<'a>(&'a mut self, job: &'a Job) -> Result<Option<FinalStep<'a>>> {
        if !client::is_job_id(&job.info.job_id) {
            return Ok(None);
        }
        self.0.check_admin_comments()?;
        match js1::encode(job)? {
            Some(comment) if self.0.set_admin_comment(job, &comment)? => Ok(Some(Box::new(|| Ok(())))),
            _ => Ok(None),
        }
    }
}
