//! Why an archive does not have a job.

use config::Config;
use jiff::{SignedDuration, Timestamp};
use model::{JobSelector, JobState};
use scheduler::client::Client;
use storage::Destination;
use storage::archive::{Archive, Mark};

/// A record that is not here this long after its job's end and a collector's pass is not coming.
const UNDER_WAY: SignedDuration = SignedDuration::from_mins(10);

/// Completes "job 42 ...", as far as the spool, the archives' marks and sacct can tell.
pub fn why_unknown(job: &JobSelector, archives: &[Archive], config: &Config) -> Option<String> {
    let mark = |mark| archives.iter().filter_map(|archive| archive.mark(mark).ok().flatten()).max();
    let destination = Destination::of(config);
    let spool = destination.as_ref().and_then(Destination::spool);
    let spool_name = spool.map(|spool| spool.root().to_string_lossy()).unwrap_or_default();
    let (id, pruned_before) = (job.to_string(), mark(Mark::PrunedBefore));
    let unread_since =
        mark(Mark::Collected(&spool_name)).unwrap_or_default().max(pruned_before.unwrap_or_default());
    if spool.is_some_and(|spool| spool.holds(&id, unread_since).unwrap_or(false)) {
        return Some("has been delivered but not yet collected; `gpuacct collect` does that".to_owned());
    }
    let perhaps_pruned = || {
        pruned_before
            .map(|time| format!("is unknown, or was pruned with the jobs that ended before {time:.0}"))
    };
    // Only a site that collects has said that Slurm's commands may be asked.
    let is_collecting = destination.is_some() || config.cluster.archive.is_some();
    let ask = || Client::new(config.cluster.slurm_bin_dir.as_deref()).status(&id).ok()?;
    let Some(row) = is_collecting.then(ask).flatten() else {
        return perhaps_pruned();
    };
    // A resize gives the job a new SLUID, and the first release recorded none.
    let raw_id = &row.job_id;
    let is_recorded = |archive: &Archive| archive.records_of(raw_id).is_ok_and(|all| !all.is_empty());
    if matches!(job, JobSelector::Sluid { .. }) && archives.iter().any(is_recorded) {
        return Some(format!("is not in any record, but sacct knows it as job {raw_id}; try that ID"));
    }
    // Records reach PostgreSQL without a collector.
    let heard_until = if spool.is_some() { mark(Mark::LastPass) } else { Some(Timestamp::now()) };
    let end = row.end.filter(|_| row.is_over());
    Some(match end {
        None if row.state == JobState::Pending => "is pending, so there is nothing to report yet".to_owned(),
        None => {
            let every = humantime::format_duration(config.cluster.provisional_every);
            format!("is running but not yet collected; its nodes send their figures every {every}")
        }
        Some(end) if row.start.is_none_or(|start| start == end && row.state == JobState::Cancelled) => {
            "was never recorded: it was cancelled before it started".to_owned()
        }
        Some(end) if pruned_before.is_some_and(|time| end < time) => {
            format!("ended at {end} and has been pruned")
        }
        Some(end) if heard_until.is_none_or(|time| time.duration_since(end) < UNDER_WAY) => {
            "has ended but is not yet collected".to_owned()
        }
        Some(end) => format!("ended at {end} but was never recorded, or its nodes cannot deliver"),
    })
}
