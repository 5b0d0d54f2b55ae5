//! Finding a job's trace files, and which of its processes wrote each.

use std::collections::HashMap;
use std::path::PathBuf;

use gpuacct_format::Process;
use model::Job;
use model::instrumentation::{JobProfile, TracedProcess, nanoseconds};
use sys::log::Log;

use super::traces::{self, TraceFile, wall_ns};

/// A process that began this long before the job belongs to an earlier job with the same ID.
const EARLIER_JOB_NS: i64 = 3_600_000_000_000;
/// A process's rank file and its trace file give its start within this.
const SAME_START_NS: i64 = 5_000_000_000;

/// A trace file, and what a first pass has found in it.
pub struct SurveyedFile {
    file: TraceFile,
    process: Process,
    /// From its first event to its last.
    pub span_ns: (i64, i64),
}

/// Finds the trace files that hold any event. An unreadable file is logged and skipped.
pub fn survey(dirs: &[PathBuf], job_start_ns: Option<i64>, log: &Log) -> Vec<SurveyedFile> {
    let mut found = Vec::new();
    let mut dropped = 0u64;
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
            let is_of_job = |(process, _): &(Process, _)| {
                Some(wall_ns(process, process.start_ns).saturating_add(EARLIER_JOB_NS)) >= job_start_ns
            };
            if let Some((process, _)) = read.ok().filter(is_of_job) {
                dropped = dropped.saturating_add(process.dropped.events);
                found.extend(span_ns.map(|span_ns| SurveyedFile { file, process, span_ns }));
            }
        }
    }
    if dropped > 0 {
        log.warn(format!("the ranks' buffers had no room for {dropped} events, which are missing"));
    }
    found
}

/// Describes each file's process, in order of launch and rank. The job's record supplies the scheduler's
/// name for the node, the launch, and when the process was last seen alive.
pub fn identify<'a>(found: &'a [SurveyedFile], jobs: &[Job]) -> Vec<(TracedProcess, &'a TraceFile)> {
    let mut by_pid: HashMap<u32, Vec<&JobProfile>> = HashMap::new();
    jobs.iter()
        .flat_map(|job| &job.profiles)
        .for_each(|one| by_pid.entry(one.profile.pid).or_default().push(one));
    let last_event_ns = found.iter().map(|found| found.span_ns.1).max().unwrap_or_default();
    let describe = |SurveyedFile { file, process, span_ns }: &'a SurveyedFile| {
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
