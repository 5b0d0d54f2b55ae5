use std::path::PathBuf;

use anyhow::Result;
use cluster::JobRepository;
use config::Config;
use model::{Job, JobSelector, Status};

use super::site;
use super::style::{Output, Style};

/// Show what a job's GPUs and ranks did; `gpuacct JOB` is short for this
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  gpuacct report 481516\n  gpuacct report 481516 --format csv --per rank\n  gpuacct report 481516 --per time --output timelines.csv"
)]
pub struct Args {
    /// A job's ID or SLUID, an array task (10_2) or a component (13+1) [default: your latest]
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
    let attempts = find(config, args.job.as_ref(), &args.clusters, args.all)?;
    Ok(args.style.print(attempts, config, Output::file_or(args.output.as_deref(), std::io::stdout())?)?)
}

/// Does [`JobRepository::find`]. For a running job it first has the sampler publish its newest figures.
pub fn find(
    config: &Config,
    wanted: Option<&JobSelector>,
    clusters: &[String],
    all: bool,
) -> Result<Vec<Job>> {
    let load = || anyhow::Ok(JobRepository::open(config)?.find(wanted, clusters, all)?);
    let attempts = load()?;
    if attempts.iter().all(|job| job.status != Status::Running) {
        return Ok(attempts);
    }
    site::refresh(config);
    load()
}
