//! A job's figures in its AdminComment, in Slurm's database.

use config::Config;
use model::Job;
use scheduler::client::{self, Client};

use super::{Channel, Delivery, Miss, js1};

pub struct AdminComment<'a>(Client<'a>);

impl<'a> AdminComment<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self(Client::new(config.cluster.slurm_bin_dir.as_deref()))
    }
}

impl Channel for AdminComment<'_> {
    /// Does the whole of it: a second try finds the first one's comment, and leaves it alone.
    fn prepare<'a>(&'a mut self, job: &'a Job) -> Result<Delivery<'a>, Miss> {
        if !client::is_job_id(&job.info.job_id) {
            return Err(Miss::NotApplicable);
        }
        self.0.check_admin_comments()?;
        let comment = js1::encode(job).map_err(|error| Miss::Declined(error.to_string()))?;
        let is_set = self.0.set_admin_comment(job, &comment.ok_or(Miss::NotApplicable)?)?;
        if is_set { Ok(Box::new(|| Ok(()))) } else { Err(Miss::NotApplicable) }
    }
}
