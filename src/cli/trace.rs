use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpuacct_format::Process;
use gpuacct_format::trace::DEFAULT_DIR;
use nix::unistd::{self, Gid, Uid, User};

use crate::config::Config;
use crate::log::Log;
use crate::output::trace::{self, TraceFormat, nanoseconds};
use crate::probe::inside::traces::{self, TraceFile, wall_ns};
use crate::slurm::JobSelector;
use crate::summary::Job;
use crate::summary::inside::{JobProfile, TracedProcess};

/// A process that began this long before the job belongs to an earlier job with the same ID.
const EARLIER_JOB_NS: i64 = 3_600_000_000_000;
/// A process's rank file and its trace file give its start within this.
const SAME_START_NS: i64 = 5_000_000_000;
const NOBODY: u32 = 65_534;

/// Merge a job's traced events and GPU timelines, for Perfetto or as CSV
#[derive(clap::Args)]
#[command(after_help = "Programs trace under `gpuacct exec --trace`, or with GPUACCT_TRACE set.

Examples:\n  gpuacct trace 481516 --output trace.json\n  gpuacct trace 481516 --format csv")]
pub struct Args {
    /// A job, an array task (10_2) or a component (13+1) [default: your latest]
    job: Option<JobSelector>,
    /// What to write
    #[arg(long, default_value = "json")]
    format: TraceFormat,
    /// Write here, not to standard output
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Where the job's events are, if they have been moved [default: where they were written]
    #[arg(long)]
    dir: Option<PathBuf>,
}

/// A trace file, and what a first pass has found in it.
struct Found {
    file: TraceFile,
    process: Process,
    span_ns: (i64, i64),
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let log = Log::default();
    let (jobs, unknown) = match recorded(args, config) {
        Ok(jobs) => (jobs, None),
        Err(error) => (Vec::new(), Some(error)),
    };
    let dirs = directories(args, &jobs);
    if let Some(error) = unknown {
        ensure!(!dirs.is_empty(), error);
        log.warn(format!("{error:#}, so the trace has no GPU timelines"));
    }
    let out: Box<dyn Write> = match &args.output {
        Some(path) => {
            Box::new(File::create(path).with_context(|| format!("cannot write {}", path.display()))?)
        }
        None => Box::new(std::io::stdout().lock()),
    };
    if let (Some(job), None, true) = (jobs.first(), &args.dir, Uid::effective().is_root()) {
        become_user(job.info.uid.unwrap_or(NOBODY)).context("cannot take the rights of the job's user")?;
    }

    let job_start_ns = jobs.iter().map(|job| nanoseconds(job.start)).min();
    let mut found = survey(&dirs, &log);
    found.retain(|found| {
        Some(wall_ns(&found.process, found.process.start_ns) + EARLIER_JOB_NS) >= job_start_ns
    });
    if found.is_empty() {
        ensure!(!jobs.is_empty(), "there are no traced events in {}", dirs[0].display());
        log.warn("no traced events were found, so the trace has only timelines; see `gpuacct exec --trace`");
    }
    let origin_ns = found.iter().map(|found| found.span_ns.0).chain(job_start_ns).min().unwrap_or_default();
    let mut writer = trace::writer(args.format, origin_ns, BufWriter::new(out))?;
    jobs.iter().flat_map(trace::devices).try_for_each(|device| writer.device(&device))?;
    for (process, file) in identify(&found, &jobs) {
        let mut events = Vec::new();
        // The survey has named any damage. A running rank may have added events since.
        if file.read(|event| events.extend((event.start_ns >= origin_ns).then_some(event))).is_ok() {
            writer.process(&process, events)?;
        }
    }
    Ok(writer.finish()?)
}

/// Every attempt of the newest job with the ID.
fn recorded(args: &Args, config: &Config) -> Result<Vec<Job>> {
    super::report::find(config, args.job.as_ref(), &[], false)
}

fn directories(args: &Args, jobs: &[Job]) -> Vec<PathBuf> {
    let mut ids: BTreeSet<String> = jobs.iter().map(|job| job.info.job_id.clone()).collect();
    ids.extend(args.job.as_ref().filter(|_| jobs.is_empty()).map(JobSelector::to_string));
    let below =
        |root: &Path| ids.iter().map(|id| root.join(id)).filter(|dir| dir.is_dir()).collect::<Vec<_>>();
    if let Some(dir) = &args.dir {
        return Some(below(dir)).filter(|dirs| !dirs.is_empty()).unwrap_or(vec![dir.clone()]);
    }
    let of_one_user = jobs.iter().filter(|job| job.info.uid == jobs[0].info.uid);
    let named = of_one_user.flat_map(|job| &job.profiles).filter_map(|one| one.profile.trace_dir.as_ref());
    let named: BTreeSet<PathBuf> = named.map(PathBuf::from).collect();
    if named.is_empty() { below(Path::new(DEFAULT_DIR)) } else { Vec::from_iter(named) }
}

/// The job chose the path of its events, so root must not be the one to open it.
fn become_user(uid: u32) -> nix::Result<()> {
    let user = User::from_uid(Uid::from_raw(uid))?;
    let gid = user.as_ref().map_or(Gid::from_raw(NOBODY), |user| user.gid);
    match user.and_then(|user| std::ffi::CString::new(user.name).ok()) {
        Some(name) => unistd::initgroups(&name, gid)?,
        None => unistd::setgroups(&[])?,
    }
    unistd::setgid(gid)?;
    unistd::setuid(Uid::from_raw(uid))
}

/// The files that hold any event. Whatever cannot be read is named, and costs only itself.
fn survey(dirs: &[PathBuf], log: &Log) -> Vec<Found> {
    let (mut found, mut dropped) = (Vec::new(), 0u64);
    for dir in dirs {
        let files = traces::files_in(dir).inspect_err(|error| {
            log.warn(format!(
                "cannot read {}: {error}; if the events have moved, name them with --dir",
                dir.display()
            ));
        });
        for file in files.unwrap_or_default() {
            let mut span_ns: Option<(i64, i64)> = None;
            let read = file.read(|event| {
                let (first, last) = span_ns.unwrap_or((i64::MAX, 0));
                span_ns = Some((first.min(event.start_ns), last.max(event.end_ns.unwrap_or(event.start_ns))));
            });
            if let Ok((_, Some(error))) | Err(error) = &read {
                log.warn(format!("{}: {error}", file.path.display()));
            }
            if let Ok((process, _)) = read {
                dropped = dropped.saturating_add(process.dropped.events);
                found.extend(span_ns.map(|span_ns| Found { file, process, span_ns }));
            }
        }
    }
    if dropped > 0 {
        log.warn(format!("the ranks' buffers had no room for {dropped} events, which are missing"));
    }
    found
}

/// In order of rank. The record knows Slurm's name for a process's node, its launch, and
/// until when it was seen alive.
fn identify<'a>(found: &'a [Found], jobs: &[Job]) -> Vec<(TracedProcess, &'a TraceFile)> {
    let mut by_pid: HashMap<u32, Vec<&JobProfile>> = HashMap::new();
    jobs.iter()
        .flat_map(|job| &job.profiles)
        .for_each(|one| by_pid.entry(one.profile.pid).or_default().push(one));
    let last_event_ns = found.iter().map(|found| found.span_ns.1).max().unwrap_or_default();
    let describe = |Found { file, process, span_ns }: &'a Found| {
        let rank = process.launcher_rank.or(process.rank);
        let known = by_pid.get(&process.pid).into_iter().flatten().find(|one| {
            let apart_ns = nanoseconds(one.profile.start) - wall_ns(process, process.start_ns);
            apart_ns.abs() < SAME_START_NS && (rank.is_none() || one.profile.rank == rank)
        });
        let seen_until_ns = known.map_or(last_event_ns, |one| nanoseconds(one.profile.end));
        let traced = TracedProcess {
            node: known.map_or(&process.host, |one| &one.node).clone(),
            launch: known.map(|one| one.profile.launch.clone()).or(process.step.map(|step| step.to_string())),
            rank,
            pid: process.pid,
            component: process.component.clone().map(|name| (name, process.rank)),
            end_ns: process.exit_ns.map_or(seen_until_ns, |exit_ns| wall_ns(process, exit_ns)).max(span_ns.1),
        };
        (traced, file)
    };
    let mut processes: Vec<_> = found.iter().map(describe).collect();
    processes.sort_by_cached_key(|(process, _)| (process.launch.clone(), process.rank));
    processes
}
