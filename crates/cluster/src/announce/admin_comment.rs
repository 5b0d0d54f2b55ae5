//! A job's figures in its AdminComment, in Slurm's database.

use std::path::Path;

use config::Config;
use model::{AccountedAttempt, Accounting, Job};
use scheduler::slurm::sacct;

use super::{Channel, Delivery, Miss, js1};

/// The first sacctmgr that does not lower-case the value.
const KEEPS_CASE: (u32, u32) = (23, 2);
/// Slurm's column cuts off a longer one without a word.
const MAX_BYTES: usize = 65_535;
const FIELDS: [&str; 7] = ["JobIDRaw", "JobID", "State", "Submit", "Start", "End", "AdminComment"];

pub struct AdminComment<'a> {
    slurm_dir: Option<&'a Path>,
    /// Such as `slurm-wlm 22.05.8`.
    version: Option<String>,
}

impl<'a> AdminComment<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { slurm_dir: config.cluster.slurm_bin_dir.as_deref(), version: None }
    }

    fn check_version(&mut self) -> Result<(), Miss> {
        if self.version.is_none() {
            self.version = Some(sacct::output(sacct::command(self.slurm_dir, "sacctmgr").arg("--version"))?);
        }
        let version = self.version.as_deref().unwrap_or_default().trim();
        let mut numbers =
            version.rsplit(' ').next().unwrap_or_default().split('.').map_while(|n| n.parse().ok());
        match numbers.next().zip(numbers.next()) {
            Some(release) if release >= KEEPS_CASE => Ok(()),
            Some(_) => Err(Miss::Declined(format!(
                "the sacctmgr of {version} lower-cases comments, which ruins base64; it takes 23.02 or newer"
            ))),
            None => Err(Miss::Declined(format!("cannot tell sacctmgr's version from {version:?}"))),
        }
    }

    /// The row that sacctmgr would change, which is the job's latest run, if that is this attempt.
    /// It is asked for anew, to leave another tool the least time to write unseen.
    fn row(&self, job: &Job) -> Result<Accounting, Miss> {
        let id = job.info.job_id.as_str();
        let rows = sacct::ask(self.slurm_dir, &sacct::jobs(&job.info.cluster, &[id]), &FIELDS)?;
        let runs = AccountedAttempt::all(rows.iter().filter(|row| row.text("JobIDRaw") == Some(id)));
        let runs = runs.into_iter().map(|attempt| attempt.whole);
        let unknown = || Miss::Postponed("sacct has yet to learn of a job's end".to_owned());
        let (latest, ours) =
            runs.max_by_key(|row| row.time("Submit")).zip(job.accounting.as_ref()).ok_or_else(unknown)?;
        if latest.start() != ours.start() || [latest.state(), job.state()].contains(&"REQUEUED") {
            return Err(Miss::NotApplicable);
        }
        if latest.is_over() { Ok(latest) } else { Err(unknown()) }
    }
}

impl Channel for AdminComment<'_> {
    /// Does the whole of it: a second try finds the first one's comment, and leaves it alone.
    fn prepare<'a>(&'a mut self, job: &'a Job) -> Result<Delivery<'a>, Miss> {
        let (cluster, id) = (&job.info.cluster, &job.info.job_id);
        id.parse::<u32>().map_err(|_| Miss::NotApplicable)?;
        self.check_version()?;
        let comment = js1::encode(job).map_err(|error| Miss::Declined(error.to_string()))?;
        let comment = comment.ok_or(Miss::NotApplicable)?;
        if comment.len() > MAX_BYTES {
            return Err(Miss::Declined(format!("its figures take more than Slurm's {MAX_BYTES} bytes")));
        }
        let row = self.row(job)?;
        if row.text("AdminComment").is_some() {
            return Err(Miss::Declined("it has an AdminComment already".to_owned()));
        }
        // The bare ID of an array or a heterogeneous job stands for all of its parts.
        let leads = |shown: &&str| shown.split_once(['_', '+']).is_some_and(|(leader, _)| leader == id);
        let target = row.text("JobID").filter(leads).unwrap_or(id);
        let mut sacctmgr = sacct::command(self.slurm_dir, "sacctmgr");
        sacctmgr.args(["--immediate", "modify", "job", "where", &format!("jobid={target}")]);
        sacctmgr.args((!cluster.is_empty()).then(|| format!("cluster={cluster}")));
        sacct::output(sacctmgr.args(["set", &format!("AdminComment={comment}")]))?;
        Ok(Box::new(|| Ok(())))
    }
}
