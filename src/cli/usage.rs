use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use nix::unistd::Uid;

use super::site::{self, Archives};
use crate::archive::{Owner, Query};
use crate::cluster::SACCT_PATIENCE;
use crate::config::Config;
use crate::log::Log;
use crate::output::{Format, fleet};
use crate::slurm::sacct::SlurmError;
use crate::slurm::{self, sacct};
use crate::summary::Accounting;
use crate::summary::fleet::usage::{Hooked, Key, Tally};
use crate::summary::fleet::{Period, Recorded, allocated_gpu_seconds};

/// Total the GPU-hours allocated, used and idle, and the energy, over a period
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gpuacct usage -a --by account,month -S 2026-01-01
  gpuacct usage -A physics -a --by user --format html > physics.html")]
pub struct Args {
    /// What a row stands for
    #[arg(long, value_delimiter = ',', value_name = "KEYS", default_value = "user", ignore_case = true)]
    by: Vec<Key>,
    #[command(flatten)]
    period: PeriodArgs,
    /// Jobs of these users, by name or number [default: yours; for root, everyone's]
    #[arg(short, long, alias = "uid", value_delimiter = ',', value_name = "USERS")]
    user: Vec<String>,
    /// Everyone's jobs
    #[arg(short, long)]
    allusers: bool,
    /// Jobs of these accounts
    #[arg(short = 'A', long, alias = "account", value_delimiter = ',')]
    accounts: Vec<String>,
    /// Jobs in these partitions
    #[arg(short = 'r', long, value_delimiter = ',', value_name = "PARTITIONS")]
    partition: Vec<String>,
    /// Jobs of these clusters [default: all]
    #[arg(short = 'M', long, alias = "cluster", value_delimiter = ',')]
    clusters: Vec<String>,
    /// How many of the jobs with the most idle time to name
    #[arg(long, default_value = "5", value_name = "COUNT")]
    worst: usize,
    /// Do not ask sacct how much Slurm allocated
    #[arg(long)]
    no_sacct: bool,
    /// How to print it; CSV, JSON and Prometheus have GPU-seconds and joules
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(clap::Args)]
pub struct PeriodArgs {
    /// Count from this time, written as for sacct [default: the first record]
    #[arg(short = 'S', long, value_name = "TIME", value_parser = time)]
    starttime: Option<Timestamp>,
    /// Count up to this time [default: the last record]
    #[arg(short = 'E', long, value_name = "TIME", value_parser = time)]
    endtime: Option<Timestamp>,
}

fn time(text: &str) -> Result<Timestamp, String> {
    slurm::time::parse(text, &ZonedDateTime::now())
}

impl PeriodArgs {
    /// Exits, as for any wrong usage, if it ends before it starts.
    pub fn period(&self) -> Period {
        if self.starttime.zip(self.endtime).is_some_and(|(start, end)| end < start) {
            clap::Error::raw(ErrorKind::ValueValidation, "--endtime is before --starttime\n").exit();
        }
        Period { since: self.starttime, until: self.endtime }
    }
}

pub fn wants_colour() -> bool {
    anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never
}

pub fn run(args: &Args, config: &Config) -> Result<ExitCode> {
    let period = args.period.period();
    let archives = Archives::open(config)?;
    let is_all = args.clusters.iter().any(|name| name == "all" || name == "-1");
    let query = Query {
        owners: owners(args, &archives)?,
        clusters: if is_all { Vec::new() } else { args.clusters.clone() },
        since: period.since,
        until: period.until,
        ..Query::default()
    };
    let keys = args.by.iter().enumerate().filter(|(at, key)| !args.by[..*at].contains(key));
    let mut tally = Tally::new(keys.map(|(_, key)| *key).collect(), period, TimeZone::system(), args.worst);
    archives.each_attempt(&query, |job, is_last| {
        if args.admits(job.info.account.as_deref(), job.info.partition.as_deref()) {
            tally.add(&job, is_last);
        }
        Ok(())
    })?;
    let (mut usage, hooked) = tally.finish();
    if !args.no_sacct {
        let allocated = slurm_gpu_seconds(args, &query, &hooked, config);
        usage.slurm = allocated.and_then(|allocated| Recorded::new(hooked.gpu_seconds, allocated));
    }
    let text = fleet::usage::render(&usage, &selection(args, &query), args.format, wants_colour());
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn admits(&self, account: Option<&str>, partition: Option<&str>) -> bool {
        // Slurm keeps accounts in lower case, and takes them in any.
        let is_account = |name: &String| account.is_some_and(|account| name.eq_ignore_ascii_case(account));
        (self.accounts.is_empty() || self.accounts.iter().any(is_account))
            && (self.partition.is_empty()
                || self.partition.iter().any(|name| Some(name.as_str()) == partition))
    }
}

fn owners(args: &Args, archives: &Archives) -> Result<Vec<Owner>> {
    if args.user.is_empty() {
        return Ok(Vec::from_iter((!args.allusers && !Uid::current().is_root()).then(site::caller)));
    }
    args.user.iter().map(|user| archives.owner(user)).collect()
}

/// `user alice, account physics`
fn selection(args: &Args, query: &Query) -> String {
    let name = |owner: &Owner| owner.name.clone().or(owner.uid.map(|uid| uid.to_string()));
    let users: Vec<String> = query.owners.iter().filter_map(name).collect();
    let sides = [
        ("user", &users),
        ("account", &args.accounts),
        ("partition", &args.partition),
        ("cluster", &query.clusters),
    ];
    let given = sides.into_iter().filter(|(_, names)| !names.is_empty());
    given.map(|(noun, names)| format!("{noun} {}", names.join(" or "))).collect::<Vec<_>>().join(", ")
}

/// What sacct has for the same period and filters, or nothing if it cannot say.
///
/// Its answer is held in memory, so it is asked for a window at a time. The windows go back from
/// the present and widen while they hold few jobs, so the years before the cluster cost little.
fn slurm_gpu_seconds(args: &Args, query: &Query, hooked: &Hooked, config: &Config) -> Option<f64> {
    const FIELDS: [&str; 7] = ["Start", "End", "AllocTRES", "UID", "User", "Account", "Partition"];
    const FEW_ROWS: usize = 20_000;
    const DAY: SignedDuration = SignedDuration::from_hours(24);
    // sacct takes local times, which are ambiguous when clocks go back.
    const MARGIN: SignedDuration = SignedDuration::from_hours(1);

    let now = Timestamp::now();
    let since = query.since.or(hooked.first_start)?.max(Timestamp::UNIX_EPOCH + DAY);
    let recorded = hooked.clusters.iter().filter(|name| !name.is_empty()).cloned().collect();
    let clusters = if query.clusters.is_empty() { &recorded } else { &query.clusters };
    let filters = [("clusters", clusters), ("accounts", &args.accounts), ("partition", &args.partition)];
    let filters = filters.into_iter().filter(|(_, names)| !names.is_empty());
    let filters: Vec<_> = filters.map(|(option, names)| format!("--{option}={}", names.join(","))).collect();
    let is_wanted = |row: &&Accounting| {
        let owns = |owner: &Owner| {
            owner.uid.is_some_and(|uid| row.text("UID") == Some(&uid.to_string()))
                || owner.name.as_deref().is_some_and(|name| row.text("User") == Some(name))
        };
        (query.owners.is_empty() || query.owners.iter().any(owns))
            && args.admits(row.text("Account"), row.text("Partition"))
    };
    let option = |name: &str, time: Timestamp| {
        format!("--{name}={}", TimeZone::system().to_datetime(time).strftime("%Y-%m-%dT%H:%M:%S"))
    };

    // A window may rightly take long, so a question about one job first tells whether slurmdbd is there.
    let slurm_dir = config.cluster.slurm_bin_dir.as_deref();
    if let Err(error) = sacct::ask_within(SACCT_PATIENCE, slurm_dir, &sacct::jobs("", &["1"]), &FIELDS) {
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
