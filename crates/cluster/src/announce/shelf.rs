//! The archive's jobs as every channel sees them: when one is due, and what its report says.

use analysis::findings;
use config::{Config, Format, Per};
use model::{Job, Lineage, Origin, Status};
use report::Detail;
use storage::archive::Archive;
use storage::sqlite::DatabaseError;

use super::age;
use super::error::Result;

pub struct Shelf<'a> {
    pub config: &'a Config,
    pub archive: &'a Archive,
    /// The jobs that have had a raw ID, oldest first, with what sacct said of them.
    pub jobs: &'a dyn Fn(&str) -> Result<Vec<Lineage>, DatabaseError>,
}

impl Shelf<'_> {
    /// The attempts of each cluster's newest job with this raw ID. Slurm's commands reach no older.
    pub(super) fn attempts(&self, id: &str) -> Result<Vec<Job>> {
        let mut lineages = (self.jobs)(id)?;
        lineages.retain(|lineage| lineage[0].info.origin == Origin::Hooks);
        lineages.reverse();
        lineages.sort_by(|a, b| a[0].info.cluster.cmp(&b[0].info.cluster));
        lineages.dedup_by(|older, newest| older[0].info.cluster == newest[0].info.cluster);
        Ok(lineages.into_iter().flatten().collect())
    }

    /// Whether the attempt is over, and all of it has arrived or been waited for.
    pub(super) fn is_due(&self, job: &Job) -> bool {
        let (silence, wait) = (age(job.end), self.config.announce.wait);
        let ended = job.nodes.iter().filter(|node| node.status != Status::Running).count();
        let is_whole = ended >= job.info.nodes_expected as usize;
        match job.accounting.as_ref().map(|row| row.is_over()) {
            Some(true) => is_whole || silence >= wait,
            // Slurm's verdict is a moment away, or else the job goes on with fewer nodes.
            Some(false) => is_whole && silence >= wait,
            None if ended == job.nodes.len() => is_whole || silence >= wait,
            // Only the lack of provisional records tells a dead node from one that works on.
            None => ended > 0 && silence >= wait.saturating_add(self.config.cluster.provisional_every),
        }
    }

    /// The attempt with its findings, taking the nodes that have not ended for lost.
    pub(super) fn conclude(&self, mut job: Job) -> Job {
        for status in job.nodes.iter_mut().map(|node| &mut node.status).chain([&mut job.status]) {
            *status = Status::Partial.min(*status);
        }
        findings::judge(&mut job, &self.config.advice, &self.config.energy);
        job
    }
}

pub fn text(job: &Job) -> String {
    let detail = Detail { per: Per::Job, full: false, colour: false, labels: &[] };
    report::report(std::slice::from_ref(job), Format::Text, &detail)
}
