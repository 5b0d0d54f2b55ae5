//! The report at the end of a batch job's output file.

use std::path::{Path, PathBuf};

use config::Config;
use model::Job;
use scheduler::slurm::sacct::{self, SlurmError};

use super::pattern::Subject;
use super::{Channel, Delivery, Miss, append, shelf};

pub struct OutputFile<'a> {
    config: &'a Config,
    local_cluster: Option<String>,
}

impl<'a> OutputFile<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, local_cluster: None }
    }

    /// Names only another cluster, because `--clusters` needs slurmdbd.
    fn show_job(&mut self, cluster: &str, id: &str) -> Result<String, SlurmError> {
        let scontrol = || sacct::command(self.config.cluster.slurm_bin_dir.as_deref(), "scontrol");
        if self.local_cluster.is_none() {
            let settings = sacct::output(scontrol().args(["show", "config"]))?;
            let name = settings.lines().find_map(|line| line.strip_prefix("ClusterName")?.split_once('='));
            self.local_cluster = Some(name.unwrap_or_default().1.trim().to_owned());
        }
        let is_local = cluster.is_empty() || self.local_cluster.as_deref() == Some(cluster);
        let elsewhere = (!is_local).then(|| format!("--clusters={cluster}"));
        sacct::output(scontrol().args(elsewhere).args(["--all", "show", "job", id]))
    }
}

impl Channel for OutputFile<'_> {
    fn prepare<'a>(&'a mut self, job: &'a Job) -> Result<Delivery<'a>, Miss> {
        // A heterogeneous job has one script, which is its leader's.
        let id = job.info.het_job_id.as_ref().unwrap_or(&job.info.job_id);
        let id: u32 = id.parse().map_err(|_| Miss::NotApplicable)?;
        let forgotten = || Miss::Declined("Slurm has forgotten it; see MinJobAge".to_owned());
        let text = self.show_job(&job.info.cluster, &id.to_string()).map_err(|error| match error {
            SlurmError::Failed(_, why) if why.contains("Invalid job id") => forgotten(),
            error => error.into(),
        })?;
        let shown = Shown::find(&text, id).ok_or_else(forgotten)?;
        // A job's name can imitate any line of scontrol's. So the uid is the prolog's, and
        // scontrol's serves only to notice a reused ID.
        let uid = job.info.uid.filter(|uid| shown.owner().is_some_and(|(_, theirs)| theirs == *uid));
        let uid = uid.ok_or(Miss::Declined("Slurm's job of that ID has another owner".to_owned()))?;
        let candidates = shown.output_files(job).ok_or(Miss::NotApplicable)?;
        Ok(Box::new(move || {
            let report = format!("\n{}", shelf::text(job));
            append::as_user(self.config, uid, &candidates, &report).map_err(|error| error.to_string())
        }))
    }
}

/// One job's part of `scontrol show job`, which for an array's ID lists every task.
struct Shown<'a> {
    id: u32,
    /// The first line, up to the name.
    ids: &'a str,
    name: &'a str,
    lines: Vec<&'a str>,
}

impl<'a> Shown<'a> {
    fn find(text: &'a str, id: u32) -> Option<Self> {
        let heading = format!("JobId={id} ");
        let mut lines = text.lines().skip_while(|line| !line.starts_with(&heading));
        let (ids, name) = lines.next()?.split_once(" JobName=")?;
        Some(Self { id, ids, name, lines: lines.take_while(|line| !line.starts_with("JobId=")).collect() })
    }

    /// A value without blanks.
    fn word(&self, key: &str) -> Option<&'a str> {
        let mut words = [&self.ids].into_iter().chain(&self.lines).flat_map(|line| line.split(' '));
        words.find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    fn number(&self, key: &str) -> Option<u32> {
        self.word(key)?.parse().ok()
    }

    /// A value that has its line to itself. Free texts come earlier, so the last is the real one.
    fn line(&self, key: &str) -> Option<&'a str> {
        self.lines.iter().rev().find_map(|line| line.trim_start().strip_prefix(key)?.strip_prefix('='))
    }

    /// From `alice(61001)`.
    fn owner(&self) -> Option<(&'a str, u32)> {
        let (name, uid) = self.word("UserId")?.strip_suffix(')')?.rsplit_once('(')?;
        Some((name, uid.parse().ok()?))
    }

    /// Which symbols scontrol has replaced depends on its version, and a `%` that is left may be
    /// a literal one. So there are two candidates. None for a job without an output file.
    fn output_files(&self, job: &Job) -> Option<Vec<PathBuf>> {
        let shown = self.line("StdOut").filter(|path| !["", "/dev/null"].contains(path));
        let shown = shown.filter(|_| self.number("BatchFlag").is_some_and(|flag| flag > 0))?;
        // After a requeue, scontrol describes the next attempt.
        let is_ours = self.number("Restarts").is_none_or(|restarts| restarts == job.info.attempt);
        let subject = Subject {
            job_id: self.id,
            array: self.number("ArrayJobId").zip(self.number("ArrayTaskId")),
            restarts: job.info.attempt,
            name: self.name,
            user: self.owner()?.0,
            batch_host: self.word("BatchHost").filter(|_| is_ours).unwrap_or(&job.nodes.first()?.name),
        };
        let dir = Path::new(self.line("WorkDir").unwrap_or("/"));
        Some(vec![dir.join(subject.expand(shown)), dir.join(shown)])
    }
}
