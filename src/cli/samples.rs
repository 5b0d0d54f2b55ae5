use std::io::{BufWriter, Write};

use anyhow::{Result, bail};
use config::Config;
use model::{JobSelector, Run};
use report::csv;
use serde::de::IgnoredAny;
use storage::store::{Chunks, Store, StoredRun};

use super::site::{self, Archives};

/// Print this node's raw readings of a job, as CSV
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuacct samples 481516 > readings.csv")]
pub struct Args {
    /// A job's ID or SLUID, an array task (10_2) or a component (13+1)
    job: JobSelector,
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    site::refresh(config);
    let archives = Archives::open(config)?;
    let mut out = BufWriter::new(std::io::stdout().lock());
    let (mut header, mut failure) = (Some(csv::samples_header()), None);
    for id in archives.meant(Some(&args.job), &[])? {
        // The archive also finds a job that only claims to be this array task.
        let lineages = archives.jobs(&id)?;
        let named = lineages.iter().rfind(|attempts| attempts.iter().any(|job| args.job.names(&job.info)));
        if named.is_none() && !lineages.is_empty() {
            continue;
        }
        // A requeue gives the job another SLUID, so its other attempts are not meant.
        let is_meant = |run: &Run| !matches!(args.job, JobSelector::Sluid { .. }) || args.job.names(&run.job);
        let since = named.map(|attempts| attempts[0].start);
        for dir in site::state_dirs(config) {
            let Some(store) = Store::read(&dir).map_err(|error| failure = Some(error)).ok().flatten() else {
                continue;
            };
            let runs: Vec<StoredRun<IgnoredAny>> = store.runs_of(&id)?;
            for StoredRun { run, end_ms, .. } in
                runs.iter().filter(|stored| Some(stored.run.start) >= since && is_meant(&stored.run))
            {
                let mut written = out.write_all(header.take().unwrap_or_default().as_bytes());
                store.frames(&run.id, Chunks::All, |frame| {
                    if written.is_ok() && end_ms.is_none_or(|end_ms| frame.at_ms <= end_ms) {
                        written = out.write_all(csv::sample_rows(run, &frame).as_bytes());
                    }
                })?;
                written?;
            }
        }
    }
    match (header, failure) {
        (None, _) => Ok(out.flush()?),
        (Some(_), Some(error)) => bail!("{error}; a node's raw readings are for root alone"),
        (Some(_), None) => bail!(
            "this node has no raw readings of job {}; `retention.samples` says how long they are kept",
            args.job
        ),
    }
}
