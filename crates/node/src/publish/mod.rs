//! The files that the sampler keeps for others: the textfile, reports and dcgm-exporter's map.
//!
//! Their directories may be on a file system that hangs, so threads of their own write them.

pub mod delegate;
pub mod textfile;
pub mod uploader;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use config::Config;
use delegate::Task;
use model::Record;
use sys::files;
use sys::log::Log;
use sys::worker::Worker;
use textfile::{SamplerStatus, Textfile};

use crate::runs::live::{LiveRun, timeout};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(15);
/// A beat goes with a reading that is this near, to spare the sampler a wake-up.
const HEARTBEAT_SLACK: Duration = Duration::from_millis(400);
/// A record costs as much as some readings, so a running job's is renewed no oftener than this.
const MAX_ARCHIVED_AGE_MS: i64 = 60_000;
/// Reports held back while their directory hangs. The archive has them all.
const MAX_WAITING_REPORTS: usize = 1000;

/// Whether the archive's figures of a run are a minute old, or lack half of it.
pub fn is_outdated(live: &LiveRun) -> bool {
    let at_ms = live.summary.last_ms().unwrap_or(0);
    live.published_ms.is_none_or(|published_ms| at_ms - published_ms > published_ms.min(MAX_ARCHIVED_AGE_MS))
}

/// Returns what went wrong.
type Errand = Box<dyn FnOnce() -> Vec<String> + Send>;

struct Runner {
    worker: Option<Worker<Errand, Vec<String>>>,
    dir: PathBuf,
}

impl Runner {
    fn new(dir: &Option<PathBuf>) -> Option<Self> {
        Some(Self { worker: None, dir: dir.clone()? })
    }

    /// Runs an errand and waits a little. Returns whether it could be started: not while the
    /// one before is still stuck.
    fn run(
        &mut self,
        log: &Log,
        timeout: Duration,
        errand: impl FnOnce(&Path) -> Vec<String> + Send + 'static,
    ) -> bool {
        let worker = self
            .worker
            .get_or_insert_with(|| Worker::spawn("files", |worker| worker.serve(|errand: Errand| errand())));
        let mut problems = worker.late_answer().unwrap_or_default();
        let dir = self.dir.clone();
        let is_started = worker.ask(Box::new(move || errand(&dir)));
        let hangs = || vec![format!("{} does not answer", self.dir.display())];
        problems.extend(worker.answer(Instant::now() + timeout).unwrap_or_else(hangs));
        problems.iter().for_each(|problem| log.warn(problem));
        is_started
    }

    fn is_stuck(&self) -> bool {
        self.worker.as_ref().is_some_and(Worker::is_overdue)
    }
}

fn write(path: &Path, contents: &[u8], mode: u32) -> Option<String> {
    files::replace(path, contents, mode)
        .err()
        .map(|error| format!("cannot write {}: {error}", path.display()))
}

fn remove(path: &Path) -> Option<String> {
    let failure = fs::remove_file(path).err().filter(|error| error.kind() != io::ErrorKind::NotFound);
    failure.map(|error| format!("cannot remove {}: {error}", path.display()))
}

/// The job IDs on each GPU, by dcgm-exporter's name for it.
type JobMap = BTreeMap<String, BTreeSet<String>>;

pub struct Publisher {
    config: Config,
    log: Log,
    textfile: Option<(Runner, Textfile)>,
    /// Set while gpuacct is switched off or removed. Then it leaves no textfile to go stale.
    pub is_withdrawn: bool,
    /// The textfile's pulse, and whether it was removed instead; `None` when it is out of date.
    written: Option<(SamplerStatus, bool)>,
    beat_at: Instant,
    reports: Option<Runner>,
    waiting_reports: Vec<Record>,
    mapping: Option<Runner>,
    mapped: Option<JobMap>,
}

impl Publisher {
    pub fn new(config: &Config, log: &Log) -> Self {
        let prometheus = &config.prometheus;
        Self {
            config: config.clone(),
            log: log.clone(),
            textfile: Runner::new(&prometheus.textfile_dir).map(|runner| (runner, Textfile::new(prometheus))),
            is_withdrawn: false,
            written: None,
            beat_at: Instant::now(),
            reports: Runner::new(&config.reports.dir),
            waiting_reports: Vec::new(),
            mapping: Runner::new(&prometheus.dcgm_mapping_dir),
            mapped: None,
        }
    }

    pub fn has_textfile(&self) -> bool {
        self.textfile.is_some()
    }

    /// Whether it is time to renew the textfile, and every running job's figures in it.
    pub fn take_beat(&mut self) -> bool {
        let is_due =
            self.next_beat().is_some() && self.beat_at.elapsed() + HEARTBEAT_SLACK >= HEARTBEAT_EVERY;
        if is_due {
            (self.beat_at, self.written) = (Instant::now(), None);
        }
        is_due
    }

    pub fn next_beat(&self) -> Option<Instant> {
        (self.has_textfile() && !self.is_withdrawn).then(|| self.beat_at + HEARTBEAT_EVERY + HEARTBEAT_SLACK)
    }

    /// Puts a run's figures in the textfile.
    pub fn show(&mut self, record: &Record) {
        self.update(record, Duration::ZERO);
    }

    /// The same for a job that ended under an earlier sampler. Only here does the wall clock count.
    pub fn show_again(&mut self, record: &Record) {
        self.update(record, jiff::Timestamp::now().duration_since(record.end).try_into().unwrap_or_default());
    }

    fn update(&mut self, record: &Record, shown_for: Duration) {
        if let Some((_, textfile)) = &mut self.textfile {
            textfile.update(record, shown_for);
            self.written = None;
        }
    }

    pub fn finished(&mut self, record: &Record) {
        self.show(record);
        if self.reports.is_some() && self.waiting_reports.len() < MAX_WAITING_REPORTS {
            self.waiting_reports.push(record.clone());
        }
    }

    /// Writes whatever is out of date.
    pub fn flush(
        &mut self,
        runs: &[LiveRun],
        pulse: SamplerStatus,
        last_gpu_reading: Option<jiff::Timestamp>,
    ) {
        let timeout = timeout(&self.config);
        if let Some((runner, textfile)) = &mut self.textfile {
            let wanted = (pulse, self.is_withdrawn);
            if textfile.expire() || self.written != Some(wanted) {
                let text = (!self.is_withdrawn).then(|| textfile.render(pulse, last_gpu_reading));
                let errand = move |dir: &Path| {
                    let path = dir.join("gpuacct.prom");
                    text.map_or_else(|| remove(&path), |text| write(&path, text.as_bytes(), 0o644))
                        .into_iter()
                        .collect()
                };
                self.written = runner.run(&self.log, timeout, errand).then_some(wanted);
            }
        }
        if let Some(runner) = &mut self.mapping {
            let map = job_map(runs);
            if self.mapped.as_ref() != Some(&map) {
                let wanted = map.clone();
                self.mapped =
                    runner.run(&self.log, timeout, move |dir| write_map(dir, &wanted)).then_some(map);
            }
        }
        if let Some(runner) =
            self.reports.as_mut().filter(|runner| runner.is_stuck() || !self.waiting_reports.is_empty())
        {
            let (records, config) = (self.waiting_reports.clone(), self.config.clone());
            let errand = move |dir: &Path| {
                let task = Task::WriteReports { dir: dir.to_owned(), config: Box::new(config), records };
                task.run().err().iter().map(ToString::to_string).collect()
            };
            if runner.run(&self.log, timeout, errand) {
                self.waiting_reports.clear();
            }
        }
    }

    /// When a finished job next leaves the textfile. Until the last has, the sampler must stay.
    pub fn next_expiry(&self) -> Option<Instant> {
        self.textfile.as_ref().filter(|_| !self.is_withdrawn).and_then(|(_, textfile)| textfile.next_expiry())
    }

    pub fn has_reports_to_write(&self) -> bool {
        !self.waiting_reports.is_empty() || self.reports.as_ref().is_some_and(Runner::is_stuck)
    }
}

fn job_map(runs: &[LiveRun]) -> JobMap {
    let mut map = JobMap::new();
    for live in runs.iter().filter(|live| live.ending.is_none()) {
        for identity in live.run.gpus.iter().map(|gpu| &gpu.identity) {
            let instance = identity.mig.as_ref().and_then(|slice| slice.gpu_instance);
            let name = identity
                .index
                .map(|index| instance.map_or(index.to_string(), |instance| format!("{index}.{instance}")));
            if let Some(name) = name {
                map.entry(name).or_default().insert(live.run.job.job_id.clone());
            }
        }
    }
    map
}

fn write_map(dir: &Path, map: &JobMap) -> Vec<String> {
    let lines = |jobs: &BTreeSet<String>| jobs.iter().map(|job| format!("{job}\n")).collect::<String>();
    let mut problems: Vec<_> =
        map.iter().filter_map(|(name, jobs)| write(&dir.join(name), lines(jobs).as_bytes(), 0o644)).collect();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_gpu = name.splitn(2, '.').all(|number| number.parse::<u32>().is_ok());
        if is_gpu && !map.contains_key(&name) {
            problems.extend(remove(&entry.path()));
        }
    }
    problems
}
