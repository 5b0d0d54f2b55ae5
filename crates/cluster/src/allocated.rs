//! How much GPU time Slurm says it allocated, to hold the records against.

use analysis::fleet::usage::Hooked;
use analysis::fleet::{Period, allocated_gpu_seconds};
use config::Config;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use model::Accounting;
use scheduler::slurm::sacct::{self, SlurmError};
use storage::archive::{Owner, Query};
use sys::log::Log;

use crate::SACCT_TIMEOUT;

/// The choice of jobs that an archive has no columns for. An empty list admits all.
pub struct Scope {
    pub accounts: Vec<String>,
    pub partitions: Vec<String>,
}

impl Scope {
    pub fn admits(&self, account: Option<&str>, partition: Option<&str>) -> bool {
        // Slurm keeps accounts in lower case, and takes them in any.
        let is_account = |name: &String| account.is_some_and(|account| name.eq_ignore_ascii_case(account));
        (self.accounts.is_empty() || self.accounts.iter().any(is_account))
            && (self.partitions.is_empty()
                || self.partitions.iter().any(|name| Some(name.as_str()) == partition))
    }
}

/// What sacct has for the same period and filters, or nothing if it cannot say.
///
/// Its answer is held in memory, so it is asked for a window at a time. The windows go back from
/// the present and widen while they hold few jobs, so the years before the cluster cost little.
pub fn slurm_gpu_seconds(scope: &Scope, query: &Query, hooked: &Hooked, config: &Config) -> Option<f64> {
    const FIELDS: [&str; 8] = ["Submit", "Start", "End", "AllocTRES", "UID", "User", "Account", "Partition"];
    const FEW_ROWS: usize = 20_000;
    const DAY: SignedDuration = SignedDuration::from_hours(24);
    // sacct takes local times, which are ambiguous when clocks go back.
    const MARGIN: SignedDuration = SignedDuration::from_hours(1);

    let now = Timestamp::now();
    let since = query.since.or(hooked.first_start)?.max(Timestamp::UNIX_EPOCH + DAY);
    let recorded = hooked.clusters.iter().filter(|name| !name.is_empty()).cloned().collect();
    let clusters = if query.clusters.is_empty() { &recorded } else { &query.clusters };
    let filters = [("clusters", clusters), ("accounts", &scope.accounts), ("partition", &scope.partitions)];
    let filters = filters.into_iter().filter(|(_, names)| !names.is_empty());
    let filters: Vec<_> = filters.map(|(option, names)| format!("--{option}={}", names.join(","))).collect();
    let is_wanted = |row: &&Accounting| {
        let owns = |owner: &Owner| {
            owner.uid.is_some_and(|uid| row.text("UID") == Some(&uid.to_string()))
                || owner.name.as_deref().is_some_and(|name| row.text("User") == Some(name))
        };
        (query.owners.is_empty() || query.owners.iter().any(owns))
            && scope.admits(row.text("Account"), row.text("Partition"))
    };
    let option = |name: &str, time: Timestamp| {
        format!("--{name}={}", TimeZone::system().to_datetime(time).strftime("%Y-%m-%dT%H:%M:%S"))
    };

    // A window may rightly take long, so a question about one job first tells whether slurmdbd is there.
    let slurm_dir = config.cluster.slurm_bin_dir.as_deref();
    if let Err(error) = sacct::ask_within(SACCT_TIMEOUT, slurm_dir, &sacct::jobs("", &["1"]), &FIELDS) {
        if let SlurmError::Failed(..) = error {
            Log::default().warn(format!("{error}; leaving out how much Slurm allocated"));
        }
        return None;
    }
    let (mut total, mut width, mut to) = (0.0, DAY, query.until.map_or(now, |until| until.min(now)));
    while to > since {
        let from = to - width.min(to.duration_since(since));
        let window = [option("starttime", from - MARGIN), option("endtime", to + MARGIN)];
        let selection = [&filters[..], &window].concat();
        let rows = sacct::ask(slurm_dir, &selection, &FIELDS).ok()?;
        let window = Period { since: Some(from), until: Some(to) };
        total +=
            rows.iter().filter(is_wanted).map(|row| allocated_gpu_seconds(row, window, now)).sum::<f64>();
        (to, width) = (from, if rows.len() < FEW_ROWS { width * 2 } else { (width / 2).max(DAY) });
    }
    Some(total)
}
