//! The report at the end of a batch job's output file.

use config::Config;
use model::Job;
use scheduler::client::{Client, JobError};

use super::{Channel, Delivery, Miss, append, shelf};

pub struct OutputFile<'a> {
    config: &'a Config,
    scheduler: Client<'a>,
}

impl<'a> OutputFile<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, scheduler: Client::new(config.cluster.slurm_bin_dir.as_deref()) }
    }
}

impl Channel for OutputFile<'_> {
    fn prepare<'a>(&'a mut self, job: &'a Job) -> Result<Delivery<'a>, Miss> {
        let candidates = self.scheduler.output_paths(job)?.ok_or(Miss::NotApplicable)?;
        let uid = job.info.uid.ok_or(JobError::OtherOwner)?;
        Ok(Box::new(move || {
            let report = format!("\n{}", shelf::text(job));
            append::as_user(self.config, uid, &candidates, &report).map_err(|error| error.to_string())
        }))
    }
}
