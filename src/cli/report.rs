use anyhow::{Result, ensure};
use config::Config;
use model::{Job, JobSelector, Lineage, Status};
use storage::archive::Query;

use super::site::{self, Archives};
use super::style::{Destination, Style};

/// Show what a job's GPUs and ranks did; `gpuacct JOB` is short for this
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  gpuacct report 481516\n  gpuacct report 481516 --format csv --per rank")]
pub struct Args {
    /// A job's ID or SLUID, an array task (10_2) or a component (13+1) [default: your latest]
    job: Option<JobSelector>,
    /// Also show older jobs that had this ID
    #[arg(long)]
    all: bool,
    /// Only jobs of these clusters, where the archive has several
    #[arg(short = 'M', long, value_delimiter = ',', value_name = "NAMES")]
    clusters: Vec<String>,
    #[command(flatten)]
    style: Style,
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let attempts = find(config, args.job.as_ref(), &args.clusters, args.all)?;
    Ok(args.style.print(attempts, config, Destination::stream(std::io::stdout()))?)
}

/// Every attempt of the newest job with the ID, or of all such jobs.
pub fn find(
    config: &Config,
    wanted: Option<&JobSelector>,
    clusters: &[String],
    all: bool,
) -> Result<Lineage> {
    let own = Query { owners: vec![site::caller()], ..Query::default() };
    let look = || -> Result<Lineage> {
        let archives = Archives::open(config)?;
        let mut attempts = Vec::new();
        for id in archives.meant(wanted, clusters)? {
            let mut lineages = archives.jobs(&id)?;
            // Another job may have had the same raw ID: elsewhere, earlier, or as somebody else's.
            let keeps = |job: &Job| match wanted {
                Some(selector) => selector.names(&job.info),
                None => own.admits(job),
            };
            lineages.retain(|job| clusters.is_empty() || clusters.contains(&job[0].info.cluster));
            ensure!(!lineages.is_empty(), "no record of job {id} can be read");
            if wanted.is_some() || lineages.iter().flatten().any(keeps) {
                lineages.retain(|attempts| attempts.iter().any(keeps));
            }
            // A requeue gives the job another SLUID.
            if let Some(sluid @ JobSelector::Sluid { .. }) = wanted {
                lineages.iter_mut().for_each(|attempts| attempts.retain(|job| sluid.names(&job.info)));
            }
            let first = if all { 0 } else { lineages.len().saturating_sub(1) };
            attempts.extend(lineages.drain(first..).flatten());
        }
        ensure!(
            !attempts.is_empty(),
            "no job is known for certain to be {}; `gpuacct collect` asks sacct, and a task's own ID always works",
            wanted.map(ToString::to_string).unwrap_or_default()
        );
        Ok(attempts)
    };
    let mut attempts = look()?;
    if attempts.iter().any(|job| job.status == Status::Running) {
        site::refresh(config);
        attempts = look()?;
    }
    Ok(attempts)
}
