//! Which attempts are announced, and when.

use config::Config;
use model::{Job, Origin, Status};
use storage::DatabaseError;
use sys::clock::age;

use crate::JobRepository;

/// Loads the attempts of each cluster's newest job with this raw ID, which is the only one that the
/// scheduler's commands can reach.
pub(super) fn reachable_attempts(jobs: &JobRepository, id: &str) -> Result<Vec<Job>, DatabaseError> {
    let mut lineages = jobs.lineages(id)?;
    lineages.retain(|lineage| lineage[0].info.origin == Origin::Hooks);
    lineages.reverse();
    lineages.sort_by(|a, b| a[0].info.cluster.cmp(&b[0].info.cluster));
    lineages.dedup_by(|older, newest| older[0].info.cluster == newest[0].info.cluster);
    Ok(lineages.into_iter().flatten().collect())
}

/// Whether the attempt is over, and all its records have arrived or been waited for long enough.
pub(super) fn is_due(job: &Job, config: &Config) -> bool {
    let silence = age(job.end);
    let wait = config.announce.wait;
    let ended = job.nodes.iter().filter(|node| node.status != Status::Running).count();
    let is_whole = ended >= job.info.nodes_expected as usize;
    match job.accounting.as_ref().map(|facts| facts.is_over()) {
        Some(true) => is_whole || silence >= wait,
        // Either the scheduler is about to learn of the end, or the job goes on with fewer nodes.
        Some(false) => is_whole && silence >= wait,
        None if ended == job.nodes.len() => is_whole || silence >= wait,
        // A node that has not ended counts as dead once its provisional records stop.
        None => ended > 0 && silence >= wait.saturating_add(config.cluster.provisional_every),
    }
}
