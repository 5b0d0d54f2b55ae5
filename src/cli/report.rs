use std::path::PathBuf;

use analysis::summary::Summary;
use anyhow::Result;
use cluster::{JobRepository, LookupError};
use config::{Config, Format};
use jiff::ZonedDateTime;
use model::{Job, JobSelector, Status};

use super::list::filter::{self, Filter};
use super::style::{Output, Style};
use super::{import, site, summary};

/// Show a job's report; `gpuacct JOB` is short for this
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  gpuacct report 481516\n  gpuacct report 481516 --format csv --per rank\n  gpuacct report 481516 --per time --output timelines.csv"
)]
pub struct Args {
    /// A job's ID or SLUID, an array, one of its tasks (10_2) or a component (13+1) [default: your latest]
    job: Option<JobSelector>,
    /// Also show older jobs that had this ID
    #[arg(long)]
    all: bool,
    /// Only jobs of these clusters, where the archive has several
    #[arg(short = 'M', long, value_delimiter = ',', value_name = "NAMES")]
    clusters: Vec<String>,
    /// Write the report to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    style: Style,
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let mut attempts = find(config, args.job.as_ref(), &args.clusters, args.all)?;
    let mut output = Output::file_or(args.output.as_deref(), std::io::stdout())?;
    if args.style.format == Format::Text
        && let Some(JobSelector::Id(id)) = &args.job
        && let Some(summary) = array_summary(config, id, &attempts)?
    {
        // The task that starts last has the array's ID as its own. Its report follows.
        attempts.retain(|job| job.info.job_id == *id || args.style.full);
        let is_followed = !attempts.is_empty();
        output.write(&report::summary::before_reports(
            &summary,
            is_followed,
            args.style.full,
            output.colour,
        ))?;
    }
    Ok(args.style.print(attempts, config, output)?)
}

/// Sums up the array with this ID, if the newest of the attempts belongs to it and is not its only task.
fn array_summary(config: &Config, id: &str, attempts: &[Job]) -> Result<Option<Summary>> {
    let Some(task) = attempts.last().filter(|job| job.info.array_job_id.as_deref() == Some(id)) else {
        return Ok(None);
    };
    let (repository, args) = (JobRepository::open(config)?, filter::Args::of_array(id, task));
    let summary = summary::of(&repository, &Filter::new(&args, &repository, &ZonedDateTime::now())?, config)?;
    Ok((summary.members.len() > 1).then_some(summary))
}

/// Does [`JobRepository::find`]. For a running job it first has the sampler publish its newest figures.
pub fn find(
    config: &Config,
    wanted: Option<&JobSelector>,
    clusters: &[String],
    all: bool,
) -> Result<Vec<Job>> {
    let load = || anyhow::Ok(JobRepository::open(config)?.find(wanted, clusters, all)?);
    let is_log = wanted.is_some_and(|job| job.to_string().starts_with(import::ID_PREFIX));
    let attempts = load().map_err(|error| match error.downcast_ref() {
        Some(LookupError::UnknownJob { .. }) if is_log => {
            error.context("`import` keeps a log only with --save")
        }
        _ => error,
    })?;
    if attempts.iter().all(|job| job.status != Status::Running) {
        return Ok(attempts);
    }
    site::refresh(config);
    load()
}
