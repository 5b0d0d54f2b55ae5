//! The hidden command with which the sampler delivers to PostgreSQL and writes reports.

use std::io;
use std::os::unix::fs::chown;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use config::{Config, Per};
use model::Record;
use node::Task;
use report::Detail;
use storage::archive::reader_group;
use sys::files;

pub fn run() -> Result<()> {
    match serde_json::from_str(&io::read_to_string(io::stdin())?)? {
        Task::Deliver { to, cluster, records } => {
            let cannot_deliver = |error| anyhow!("cannot deliver to {error}");
            let archive = cluster::open_archive(&to, &cluster).map_err(cannot_deliver)?;
            let archive = archive.with_context(|| {
                format!("cannot deliver to {to}: `gpuacct collect` has not made its tables")
            })?;
            archive.put(&records).map_err(cannot_deliver)
        }
        Task::WriteReports { dir, config, records } => {
            // One report that fails does not hold back the rest.
            records.into_iter().map(|record| write_reports(&dir, record, &config)).fold(Ok(()), Result::and)
        }
    }
}

fn write_reports(dir: &Path, record: Record, config: &Config) -> Result<()> {
    // The time keeps a reused job ID from overwriting the older job's report.
    let time = record.start.strftime("%Y%m%dT%H%M%SZ");
    let name =
        format!("{}.{}-{}-{time}", record.job.job_id, record.job.attempt, record.node.replace('/', "_"));
    let job = cluster::job_from_records(vec![record], config);
    let has_no_rows = config.reports.per == Per::Gpu && job.gpus.is_empty();
    let per = if has_no_rows { Per::Job } else { config.reports.per };
    let detail = Detail { per, full: false, colour: false, labels: &config.prometheus.labels };
    for format in &config.reports.formats {
        let path = dir.join(format!("{name}.{}", format.extension()));
        let text = report::report(std::slice::from_ref(&job), *format, &detail);
        files::replace(&path, text.as_bytes(), config.archive.mode)
            .with_context(|| format!("cannot write {}", path.display()))?;
        reader_group(&config.archive)
            .and_then(|gid| chown(&path, None, gid))
            .with_context(|| format!("cannot give {} to its readers", path.display()))?;
    }
    Ok(())
}
