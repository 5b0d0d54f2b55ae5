//! How much GPU time Slurm says it allocated, for comparison with what was recorded.

use analysis::Period;
use analysis::usage::{Hooked, allocated_gpu_seconds};
use config::Config;
use jiff::{SignedDuration, Timestamp};
use model::JobFacts;
use scheduler::client::{Client, CommandError, JobFilter};
use storage::archive::Query;
use sys::log::Log;

/// The GPU seconds that sacct reports for the same period and filters. `None` if it cannot be asked.
///
/// Its answer is held in memory, so it is asked for a window at a time. The windows go back from
/// the present and widen while they hold few jobs, so the years before the cluster cost little.
pub fn slurm_gpu_seconds(query: &Query, hooked: &Hooked, config: &Config) -> Option<f64> {
    const FEW_ROWS: usize = 20_000;
    const DAY: SignedDuration = SignedDuration::from_hours(24);

    let now = Timestamp::now();
    let since = query.since.or(hooked.first_start)?.max(Timestamp::UNIX_EPOCH + DAY);
    let recorded = hooked.clusters.iter().filter(|name| !name.is_empty()).cloned().collect();
    let clusters = if query.clusters.is_empty() { &recorded } else { &query.clusters };
    let filter = JobFilter { clusters, accounts: &query.accounts, partitions: &query.partitions };
    let is_wanted = |row: &&JobFacts| {
        query.admits_owner(row.uid, row.user.as_deref())
            && query.admits_place(row.account.as_deref(), row.partition.as_deref())
    };

    let scheduler = Client::new(config.cluster.slurm_bin_dir.as_deref());
    if let Err(error) = scheduler.check_accounting() {
        if let CommandError::Failed(..) = error {
            Log::default().warn(format!("{error}; leaving out how much Slurm allocated"));
        }
        return None;
    }
    let (mut total, mut width, mut to) = (0.0, DAY, query.until.map_or(now, |until| until.min(now)));
    while to > since {
        let from = to - width.min(to.duration_since(since));
        let rows = scheduler.allocations(&filter, from, to).ok()?;
        let window = Period { since: Some(from), until: Some(to) };
        total +=
            rows.iter().filter(is_wanted).map(|row| allocated_gpu_seconds(row, window, now)).sum::<f64>();
        (to, width) = (from, if rows.len() < FEW_ROWS { width * 2 } else { (width / 2).max(DAY) });
    }
    Some(total)
}
