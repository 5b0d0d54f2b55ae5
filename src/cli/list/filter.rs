//! Which jobs `list`, `summary` and `top` are about: sacct's options, with its defaults.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use cluster::JobRepository;
use config::Per;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use model::{Code, Job, JobSelector, JobState, hostlist};
use report::list::Row;
use scheduler::client::{Client, CommandError, GpuSupply, InvalidTime, JobFilter, parse_state, parse_time};
use storage::archive::{Query, allows, is_among};
use sys::log::Log;

/// How long before Slurm's end of a job our last reading of it may lie.
const END_SLACK: SignedDuration = SignedDuration::from_mins(10);

/// Jobs, each with the step that was named.
pub type JobList = Vec<(JobSelector, Option<String>)>;
/// An alias, since clap takes a `Vec` for one value each.
type NodeList = Vec<String>;

#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Args {
    /// These jobs, whoever owns them: 42, 10_2, 13+1, 42.0; an array's ID means all its tasks
    #[arg(short, long, value_name = "JOBS", value_parser = JobSelector::list)]
    jobs: Vec<JobList>,
    /// Jobs of these users, by name or number [default: yours; for root, everyone's]
    #[arg(short, long, alias = "uid", value_delimiter = ',', value_name = "USERS")]
    user: Vec<String>,
    /// Everyone's jobs
    #[arg(short, long, overrides_with = "user")]
    allusers: bool,
    /// Jobs of these groups, by name or number
    #[arg(short, long, alias = "gid", value_delimiter = ',', value_name = "GROUPS")]
    group: Vec<String>,
    /// Jobs of these accounts
    #[arg(short = 'A', long, value_delimiter = ',', value_name = "ACCOUNTS")]
    accounts: Vec<String>,
    /// Jobs in these partitions
    #[arg(short = 'r', long, value_delimiter = ',', value_name = "PARTITIONS")]
    partition: Vec<String>,
    /// Jobs with these qualities of service
    #[arg(short, long, value_delimiter = ',', value_name = "NAMES")]
    qos: Vec<String>,
    /// Jobs with these names
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    name: Vec<String>,
    /// Jobs on any of these nodes, such as gpu[01-04]
    #[arg(short = 'N', long, value_name = "NODES", value_parser = hostlist::expand)]
    nodelist: Vec<NodeList>,
    /// Jobs that were in these states between -S and -E, such as CD,F or RUNNING
    #[arg(short, long, value_delimiter = ',', value_name = "STATES", value_parser = parse_state)]
    state: Vec<JobState>,
    /// Jobs of these clusters [default: all]
    #[arg(short = 'M', long, alias = "cluster", value_delimiter = ',', value_name = "CLUSTERS")]
    clusters: Vec<String>,
    /// Jobs of all clusters
    #[arg(short = 'L', long, overrides_with = "clusters")]
    allclusters: bool,
    /// Jobs since then: 2026-03-10T09:00, 03/10, 09:00, now-2days [default: midnight; with -j, any
    /// time; with -s alone, now]
    #[arg(short = 'S', long, value_name = "TIME", value_parser = moment)]
    starttime: Option<String>,
    /// Jobs until then [default: now; with -s, the time of -S]
    #[arg(short = 'E', long, value_name = "TIME", value_parser = moment)]
    endtime: Option<String>,
    /// Jobs with any of these findings, such as idle-gpu
    #[arg(long, value_delimiter = ',', value_name = "CODES", value_parser = finding)]
    finding: Vec<Code>,
    /// Every attempt of a requeued job, and every job that had a reused ID
    #[arg(short = 'D', long)]
    duplicates: bool,
}

impl Args {
    /// Chooses the array with this ID that a task belongs to. Another cluster, another user or an older array
    /// may have had the ID too. A task's first attempt was submitted together with all the others.
    pub fn of_array(id: &str, task: &Job) -> Self {
        let submit =
            task.accounting.as_ref().and_then(|facts| facts.submit).filter(|_| task.info.attempt == 0);
        Self {
            jobs: vec![vec![(JobSelector::Id(id.to_owned()), None)]],
            user: Vec::from_iter(task.info.uid.map(|uid| uid.to_string())),
            clusters: vec![task.info.cluster.clone()],
            starttime: submit.map(|submit| format!("uts{}", submit.as_second())),
            ..Self::default()
        }
    }
}

/// Checked here but read later, so that `now` is one moment in both options.
fn moment(text: &str) -> Result<String, InvalidTime> {
    parse_time(text, &ZonedDateTime::now()).map(|_| text.to_owned())
}

fn finding(text: &str) -> Result<Code, serde_json::Error> {
    serde_json::from_value(text.to_lowercase().into())
}

#[derive(Clone)]
pub struct Filter<'a> {
    args: &'a Args,
    /// The part that an archive can answer, but for times.
    query: Query,
    nodes: HashSet<&'a str>,
    since: Option<Timestamp>,
    /// Left open for "now", lest a node's fast clock hide its jobs.
    until: Option<Timestamp>,
}

impl<'a> Filter<'a> {
    pub fn new(args: &'a Args, jobs: &JobRepository, now: &ZonedDateTime) -> Result<Self> {
        let read = |text: &Option<String>| text.as_ref().map(|text| parse_time(text, now)).transpose();
        let (start, end) = (read(&args.starttime)?, read(&args.endtime)?);
        let since = match start {
            None if !args.jobs.is_empty() => None,
            None if !args.state.is_empty() => Some(now.timestamp()),
            None => Some(now.start_of_day()?.timestamp()),
            given => given,
        };
        let instant = start.filter(|_| !args.state.is_empty());
        let until = end.or(instant.and_then(|start| start.checked_add(SignedDuration::from_secs(1)).ok()));
        let (from, to) = (since.unwrap_or(Timestamp::MIN), until.unwrap_or(now.timestamp()));
        let local =
            |time: Timestamp| time.to_zoned_datetime(now.time_zone().clone()).strftime("%FT%T").to_string();
        ensure!(from <= to, "the start time ({}) is after the end time ({})", local(from), local(to));

        let is_all = is_among(&args.clusters, Some("all")) || is_among(&args.clusters, Some("-1"));
        // Slurm keeps a cluster's name in small letters; other schedulers need not.
        let clusters =
            args.clusters.iter().filter(|_| !is_all).flat_map(|name| [name.clone(), name.to_lowercase()]);
        let query = Query {
            jobs: args.jobs.iter().flatten().map(|(job, _)| job.clone()).collect(),
            owners: jobs.owners(&args.user, args.allusers || !args.jobs.is_empty())?,
            clusters: clusters.collect(),
            nodes: args.nodelist.concat(),
            ..Query::default()
        };
        let nodes = args.nodelist.iter().flatten().map(String::as_str).collect();
        Ok(Self { args, query, nodes, since, until })
    }

    /// Finds at least the wanted jobs.
    pub fn query(&self) -> Query {
        let since = self.since.and_then(|since| since.checked_sub(END_SLACK).ok());
        Query {
            since,
            until: self.until.and_then(|until| until.checked_add(END_SLACK).ok()),
            ..self.query.clone()
        }
    }

    /// Counts the GPUs of the wanted clusters, partitions and nodes.
    pub fn gpu_supply(&self, scheduler: &Client) -> Result<GpuSupply, CommandError> {
        let mut clusters = Vec::from_iter(self.query.clusters.iter().map(|name| name.to_lowercase()));
        clusters.dedup();
        let filter = JobFilter { clusters: &clusters, accounts: &[], partitions: &self.args.partition };
        scheduler.gpu_supply(&filter, |node| self.nodes.is_empty() || self.nodes.contains(node))
    }

    /// The same filter with `-a`, if it is about the caller only by default.
    pub fn for_all_users(&self) -> Option<Self> {
        let query = Query { owners: Vec::new(), ..self.query.clone() };
        (self.args.user.is_empty() && !self.query.owners.is_empty()).then(|| Self { query, ..self.clone() })
    }

    pub fn may_have_several_users(&self) -> bool {
        self.query.owners.len() != 1
    }

    /// Says on standard error where the period starts, if the user did not choose that.
    pub fn mention_default_window(&self) {
        let window =
            if self.args.state.is_empty() { "the time since midnight" } else { "the present moment" };
        if self.args.starttime.is_none() && self.since.is_some() {
            Log::default().warn(format!("only {window} was searched; -S and -E choose another period"));
        }
    }

    /// Whether it may admit some tasks of an array and not others.
    pub fn may_split_arrays(&self) -> bool {
        let Args { state, finding, .. } = self.args;
        self.since.or(self.until).is_some()
            || !(state.is_empty() && finding.is_empty() && self.nodes.is_empty())
    }

    pub fn wants_duplicates(&self) -> bool {
        self.args.duplicates
    }

    /// All but the findings, which cost more to know.
    pub fn admits(&self, job: &Job) -> bool {
        let (args, info) = (self.args, &job.info);
        let facts = job.accounting.as_ref();
        let account = facts.and_then(|facts| facts.account.as_deref());
        let partition = facts.and_then(|facts| facts.partition.as_deref());
        let group = facts.and_then(|facts| facts.printed.group.as_deref());
        let gid = facts.and_then(|facts| facts.printed.gid.as_deref());
        let is_on_nodes = || {
            let recorded = job.nodes.iter().map(|node| &node.name);
            recorded.chain(&job.nodes_missing).any(|name| self.nodes.contains(name.as_str()))
        };
        self.query.admits(job)
            && allows(&args.accounts, account.or(info.account.as_deref()))
            && allows(&args.partition, partition.or(info.partition.as_deref()))
            && allows(&args.qos, job.qos.as_deref())
            && allows(&args.name, info.name.as_deref())
            && (allows(&args.group, group) || allows(&args.group, gid))
            && (self.nodes.is_empty() || is_on_nodes())
            && self.is_in_window(&Row { job, per: Per::Job, position: 0 })
    }

    pub fn admits_findings(&self, job: &Job) -> bool {
        let wanted = &self.args.finding;
        wanted.is_empty() || job.findings.iter().any(|finding| wanted.contains(&finding.code))
    }

    /// To sacct a job exists from when it is eligible, and has its final state only at its end.
    fn is_in_window(&self, row: &Row) -> bool {
        let (start, end, since) = (row.start(), row.end(), self.since.unwrap_or(Timestamp::MIN));
        let eligible = row.accounting().and_then(|row| row.eligible);
        let state = row.state();
        // Slurm's times are whole seconds, so it matters which edges belong to the window.
        let began = |from: Timestamp| self.until.is_none_or(|until| from < until);
        let reaches_window = end.is_none_or(|end| end.as_second() >= since.as_second());
        let was = |wanted: &JobState| match wanted {
            JobState::Pending => eligible.is_some_and(began) && start > since,
            JobState::Running => began(start) && end.is_none_or(|end| end > since),
            _ => {
                *wanted == state
                    && reaches_window
                    && self.until.is_none_or(|until| end.unwrap_or(start) <= until)
            }
        };
        match &self.args.state[..] {
            [] => began(eligible.unwrap_or(start)) && reaches_window,
            states => states.iter().any(was),
        }
    }

    /// Below the job, `-N` picks the rows of its nodes, and a step in `-j` its ranks.
    pub fn shows(&self, row: &Row) -> bool {
        let holds_rank = |(job, step): &(JobSelector, Option<String>)| {
            job.names(&row.job.info)
                && (step.is_none() || row.rank().is_some_and(|rank| rank.identity().step == *step))
        };
        row.node().is_none_or(|node| self.nodes.is_empty() || self.nodes.contains(node))
            && (row.rank().is_none()
                || self.args.jobs.is_empty()
                || self.args.jobs.iter().flatten().any(holds_rank))
    }

    /// Drops the nodes and ranks that [`Self::shows`] does not, for a format without rows.
    pub fn narrow(&self, job: &mut Job, per: Per) {
        if per == Per::Job {
            return;
        }
        let [nodes, ranks] =
            [Per::Node, Per::Rank].map(|per| Row::all(job, per).map(|row| self.shows(&row)).collect());
        job.retain(nodes, ranks);
    }
}
