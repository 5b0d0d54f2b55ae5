//! How much GPU time Slurm says it allocated, for comparison with what was recorded.

use analysis::Period;
use analysis::usage::{Hooked, allocated_gpu_seconds};
use config::Config;
use jiff::{SignedDuration, Timestamp};
use model::JobFacts;
use scheduler::client::{Client, CommandError, JobFilter};
use storage::archive::{Owner, Query};
use sys::log::Log;

/// The choice of jobs that an archive has no columns for. An empty list admits all.
pub struct JobChoice {
    pub accounts: Vec<String>,
    pub partitions: Vec<String>,
}

impl JobChoice {
    pub fn admits(&self, account: Option<&str>, partition: Option<&str>) -> bool {
        // Slurm keeps accounts in lower case, and takes them in any.
        let is_account = |name: &String| account.is_some_and(|account| name.eq_ignore_ascii_case(account));
        (self.accounts.is_empty() || self.accounts.iter().any(is_account))
            && (self.partitions.is_empty()
                || self.partitions.iter().any(|name| Some(name.as_str()) == partition))
    }
}

/// The GPU seconds that sacct reports for the same period and filters. `None` if it cannot be asked.
///
/// Its answer is held in memory, so it is asked for a window at a time. The windows go back from
/// the present and widen while they hold few jobs, so the years before the cluster cost little.
pub fn slurm_gpu_seconds(scope: &JobChoice, query: &Query, hooked: &Hooked, config: &Config) -> Option<f64> {
    const FEW_ROWS: usize = 20_000;
    const DAY: SignedDuration = SignedDuration::from_hours(24);

    let now = Timestamp::now();
    let since = query.since.or(hooked.first_start)?.max(Timestamp::UNIX_EPOCH + DAY);
    let recorded = hooked.clusters.iter().filter(|name| !name.is_empty()).cloned().collect();
    let clusters = if query.clusters.is_empty() { &recorded } else { &query.clusters };
    let filter = JobFilter { clusters, accounts: &scope.accounts, partitions: &scope.partitions };
    let is_wanted = |row: &&JobFacts| {
        let owns = |owner: &Owner| {
            owner.uid.is_some_and(|uid| row.uid == Some(uid))
                || owner.name.as_deref().is_some_and(|name| row.user.as_deref() == Some(name))
        };
        (query.owners.is_empty() || query.owners.iter().any(owns))
            && scope.admits(row.account.as_deref(), row.partition.as_deref())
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
