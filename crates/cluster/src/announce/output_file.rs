//! The report at the end of a batch job's output file.

use config::Config;
use model::Job;
use scheduler::client::{Client, JobError};

use super::{Channel, FinalStep, Result, append, report_text};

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
    fn prepare<'a>(&'a mut self, job: &'a Job) -> Result<Option<FinalStep<'a>>> {
        let Some(candidates) = self.scheduler.output_paths(job)? else {
            return Ok(None);
        };
        let uid = job.info.uid.ok_or(JobError::OtherOwner)?;
        let report = format!("\n{}", report_text(job));
        Ok(Some(Box::new(move || append::as_user(self.config, uid, &candidates, &report))))
    }
}
