//! A round of readings: every GPU, the node, and each run's processes, into one frame a run.

pub mod attribution;
pub mod gpu_lookup;
pub mod instrumentation;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use attribution::{GpuRound, Holder};
use config::Config;
use model::metrics::{self, Values};
use model::{EventKind, Frame, GpuIdentity, NoteCode, Origin, Subject};
use probes::gpu::nvidia::dcgm::Profiler;
use probes::gpu::nvidia::xids::XidWatch;
use probes::gpu::{Depth, GpuProcess, LONGEST_START, Opener, Session};
use probes::host::{HostReading, NodeProbe, Request};
use probes::instrumentation::RankDirs;
use sys::clock;
use sys::log::Log;
use sys::worker::{self, Worker};

use crate::runs::live::{LiveRun, timeout};

/// A run is read at least once a second for this long, so that short jobs have figures too.
const YOUTH: Duration = Duration::from_mins(1);
const YOUNG_INTERVAL: Duration = Duration::from_secs(1);
/// The first pauses are shorter still, and grow from this.
const FIRST_INTERVAL: Duration = Duration::from_millis(200);
/// Slow counters lose nothing by waiting, so they are read in every round only this long. Then
/// they wait for a fifth of the run's further age, and at most this long.
const SLOW_COUNTERS_AFTER: Duration = Duration::from_secs(10);

pub struct Recorder {
    config: Config,
    log: Log,
    pub session: Session,
    profiler: Profiler,
    xids: XidWatch,
    node: Option<Worker<(), Values>>,
    rank_dirs: RankDirs,
    /// Set while an admin wants the driver left alone.
    pub is_released: bool,
    /// Since boot.
    last_round_ms: i64,
    last_full_round_ms: i64,
    /// When a GPU last answered.
    pub last_gpu_reading: Option<jiff::Timestamp>,
}

impl Recorder {
    pub fn new(config: &Config, log: &Log, opener: Opener) -> Self {
        worker::share_one_heap();
        Self {
            config: config.clone(),
            log: log.clone(),
            session: Session::new(opener),
            profiler: Profiler::new(config.gpu.dcgm_library.clone(), config.gpu.dcgm_address.clone()),
            xids: XidWatch::new(config.gpu.kernel_log.clone()),
            node: None,
            rank_dirs: RankDirs::new(&config.runtime_dir),
            is_released: false,
            last_round_ms: 0,
            last_full_round_ms: 0,
            last_gpu_reading: None,
        }
    }

    /// The age of the youngest run at the latest round.
    fn youngest(&self, runs: &[LiveRun]) -> Option<Duration> {
        let open = runs.iter().filter(|live| live.ending.is_none());
        open.map(|live| Duration::from_millis((self.last_round_ms - live.plan.start_boot_ms).max(0) as u64))
            .min()
    }

    fn steady_interval(&self, runs: &[LiveRun]) -> Duration {
        let is_young = self.youngest(runs).is_some_and(|age| age < YOUTH);
        if is_young { self.config.interval.min(YOUNG_INTERVAL) } else { self.config.interval }
    }

    /// How long until the next round. `None` while no run needs one.
    pub fn due_in(&self, runs: &[LiveRun]) -> Option<Duration> {
        if runs.iter().any(|live| live.wants_snapshot() || (live.is_resumed && live.ending.is_none())) {
            return Some(Duration::ZERO);
        }
        let interval = self.steady_interval(runs).min(self.youngest(runs)?.max(FIRST_INTERVAL));
        Some(Duration::from_millis(
            (self.last_round_ms + clock::millis(interval) - clock::boot_ms()).max(0) as u64
        ))
    }

    /// A round that is only due. It may leave the slow counters to a later one.
    pub fn routine_round(&mut self, runs: &mut [LiveRun]) {
        let pause = self.youngest(runs).unwrap_or_default().saturating_sub(SLOW_COUNTERS_AFTER) / 5;
        // Rather now than a whole interval after the pause is over.
        let next_ms = clock::boot_ms() + clock::millis(self.steady_interval(runs)) / 2;
        let is_due = next_ms - self.last_full_round_ms >= clock::millis(pause.min(SLOW_COUNTERS_AFTER));
        self.read(runs, is_due || runs.iter().any(|live| live.wants_snapshot() || live.is_resumed));
    }

    /// A round that reads everything.
    pub fn round(&mut self, runs: &mut [LiveRun]) {
        self.read(runs, true);
    }

    fn read(&mut self, runs: &mut [LiveRun], is_full: bool) {
        let timeout = timeout(&self.config);
        self.set_up_rank_dirs(runs);
        self.find_gpus(runs, timeout);
        let boot_ms = clock::boot_ms();
        self.last_round_ms = boot_ms;
        let period = self.steady_interval(runs);
        let mut readers: Vec<&mut LiveRun> =
            runs.iter_mut().filter(|live| live.takes_reading_at(boot_ms)).collect();
        if is_full {
            self.last_full_round_ms = boot_ms;
            self.ask_node();
        }
        readers.iter_mut().for_each(|live| live.ask_inside(timeout));
        let inside_until = Instant::now() + timeout;
        let mut gpus = self.read_gpus(&readers, boot_ms, is_full, timeout);
        let hosts = self.read_hosts(&mut readers, &gpus, is_full, timeout);
        let node_values = match self.node.as_mut().filter(|_| is_full) {
            Some(node) => node.answer(Instant::now() + timeout / 4).unwrap_or_default(),
            None => Values::from_iter([(metrics::COUNTERS_DEFERRED.id, 1)]),
        };
        gpus.profiles = self.read_profiles(&mut readers, period, timeout);

        let holders: Vec<Vec<Holder>> = (readers.iter().zip(&hosts))
            .map(|(live, host)| {
                let own = host.as_ref().map(|host| &host.gpu_processes[..]);
                live.run.gpus.iter().map(|gpu| gpus.holder(live, gpu, own)).collect()
            })
            .collect();
        let all: Vec<&Holder> = holders.iter().flatten().collect();
        let is_node_shared = readers.len() > 1;
        for ((live, host), own) in readers.into_iter().zip(hosts).zip(&holders) {
            let mut frame = Frame { at_ms: live.frame_time(boot_ms), ..Frame::default() };
            let mut values = Values::default();
            if let Some(host) = host {
                self.note_strays(live, &host.gpu_processes);
                values = host.values;
                frame.rows =
                    host.rank_values.into_iter().map(|(rank, row)| (Subject::Rank(rank), row)).collect();
            }
            values.extend(node_values.iter());
            frame.rows.insert(Subject::Node, values);
            gpus.add_rows(live, own, &all, &mut frame);
            live.saving.header_changed |= is_node_shared && !live.run.node_shared;
            live.run.node_shared |= is_node_shared;
            self.log_failed_gpus(live, frame.at_ms);
            live.look_inside(Some(&frame), inside_until);
            live.add_frame(frame);
        }
    }

    fn ask_node(&mut self) {
        let node = self.node.get_or_insert_with(|| {
            let sys_root = self.config.host.sys_root.clone();
            Worker::spawn("node", move |worker| {
                let mut probe = NodeProbe::new(&sys_root);
                worker.serve(|()| probe.read());
            })
        });
        node.late_answer();
        node.ask(());
    }

    fn set_up_rank_dirs(&mut self, runs: &mut [LiveRun]) {
        for live in runs.iter_mut().filter(|_| self.config.instrumentation) {
            if let Err(error) = live.set_up_inside(&self.rank_dirs) {
                self.log
                    .warn(format!("job {}: no directory for instrumentation: {error}", live.run.job.job_id));
            }
        }
    }

    /// Removes the rank files of the runs that are over. Their records must be stored by now.
    pub fn remove_old_rank_dirs(&mut self, runs: &[LiveRun]) {
        let dir = |live: &LiveRun| self.rank_dirs.path(&live.run.job.job_id, live.plan.start_boot_ms);
        self.rank_dirs.keep_only(&runs.iter().map(dir).collect::<Vec<_>>());
    }

    /// Opens the driver if any run has GPUs, and looks up those not found yet.
    fn find_gpus(&mut self, runs: &mut [LiveRun], timeout: Duration) {
        let mut with_gpus: Vec<_> = runs.iter_mut().filter(|live| !live.run.gpus.is_empty()).collect();
        if self.is_released || !with_gpus.iter().any(|live| live.takes_reading_at(clock::boot_ms())) {
            return;
        }
        let new_runs = with_gpus.iter().filter(|live| live.is_new());
        // While a prolog holds its job back, a slow driver gets most of the time that is left.
        let until_ms = new_runs.map(|live| live.plan.start_boot_ms + live.plan.start_window_ms * 2 / 3).min();
        let left_ms = until_ms.map_or(0, |until_ms| until_ms - clock::boot_ms()).max(0);
        let start_timeout = Duration::from_millis(left_ms as u64).clamp(timeout, LONGEST_START);
        let failure = self.session.open_within(start_timeout, timeout, until_ms.is_some()).err();
        for live in &mut with_gpus {
            gpu_lookup::resolve(live, &self.session, failure.as_ref(), &self.log);
        }
    }

    fn read_gpus(
        &mut self,
        readers: &[&mut LiveRun],
        boot_ms: i64,
        is_full: bool,
        timeout: Duration,
    ) -> GpuRound {
        let uuids: Vec<Option<String>> =
            self.session.boards().iter().map(|board| board.as_ref().ok()?.board.uuid.clone()).collect();
        let mut depths = vec![Depth::Processes; uuids.len()];
        let held = readers.iter().flat_map(|live| (0..).zip(&live.run.gpus).map(move |gpu| (live, gpu)));
        for (live, (position, gpu)) in held {
            // Each stretch's energy is divided among a GPU's users, and credited to open regions.
            let needs_counters =
                is_full || gpu.shared || !live.strangers.is_empty() || !live.run.profiles.is_empty();
            let routine = if needs_counters { Depth::Metrics } else { Depth::Gauges };
            // A GPU that the driver found late has its start snapshot still to come.
            let is_unread = gpu.start_snapshot.is_none()
                && live.summary.last_count(Subject::Gpu(position), metrics::ENERGY).is_none()
                && !gpu.has_event(EventKind::Lost);
            let depth = if live.wants_snapshot() || is_unread { Depth::Snapshot } else { routine };
            if let Some(index) =
                uuids.iter().position(|uuid| uuid.is_some() && uuid.as_ref() == gpu.identity.board_uuid())
            {
                depths[index] = depths[index].max(depth);
            }
        }
        let readings = self.session.read(timeout, |index| depths[index]);
        let boards: Vec<_> =
            uuids.into_iter().zip(readings).filter_map(|(uuid, reading)| uuid.zip(reading)).collect();
        if boards.iter().any(|(_, (reading, _))| !reading.values.is_empty()) {
            self.last_gpu_reading = Some(jiff::Timestamp::now());
        }
        let mut round = GpuRound {
            boot_ms,
            boards,
            xids: HashMap::new(),
            profiles: HashMap::new(),
            is_released: self.is_released,
            is_starting: self.session.is_starting(),
        };
        // A replayed GPU is not this kernel's.
        let runs = readers.iter().map(|live| &live.run).filter(|run| run.job.origin != Origin::Replay);
        let gpus = runs.flat_map(|run| &run.gpus).map(|gpu| &gpu.identity);
        round.xids = self.xids.read(gpus, |gpu| round.reading_of(gpu), boot_ms);
        round
    }

    fn read_hosts(
        &self,
        readers: &mut [&mut LiveRun],
        gpus: &GpuRound,
        is_full: bool,
        timeout: Duration,
    ) -> Vec<Option<HostReading>> {
        for position in 0..readers.len() {
            let is_shared = |gpu: &GpuIdentity| {
                let mut others = readers[..position].iter().chain(&readers[position + 1..]);
                others.any(|other| gpu.uuid.as_ref().is_some_and(|uuid| other.holds(uuid)))
            };
            let at_ms = readers[position].frame_time(gpus.boot_ms);
            let request = Request {
                at_ms,
                is_full,
                gpu_processes: gpus.processes().cloned().collect(),
                gpus: uuids(readers[position], |_| true),
                exclusive_gpus: uuids(readers[position], |gpu| !is_shared(gpu)),
                unread_gpus: uuids(readers[position], |gpu| !gpus.has_processes_of(gpu)),
            };
            let live = &mut readers[position];
            // Its values are too old to use, but it may tell of new ranks.
            if let Some(mut late) = live.host(&self.config.host).late_answer() {
                live.learn(&mut late, at_ms);
            }
            live.host(&self.config.host).ask(request);
        }
        let until = Instant::now() + timeout;
        let collect = |live: &mut &mut LiveRun| {
            let mut reading = live.host(&self.config.host).answer(until)?;
            live.learn(&mut reading, live.frame_time(gpus.boot_ms));
            Some(reading)
        };
        readers.iter_mut().map(collect).collect()
    }

    /// DCGM's lock is node-wide, so one job that refuses it switches it off for all.
    fn read_profiles(
        &mut self,
        readers: &mut [&mut LiveRun],
        period: Duration,
        timeout: Duration,
    ) -> HashMap<String, Values> {
        if !self.config.gpu.dcgm {
            return HashMap::new();
        }
        let boards = self.session.boards();
        let unprofiled =
            boards.iter().filter_map(|board| board.as_ref().ok()).filter(|board| !board.is_profiled);
        let unprofiled: Vec<_> = unprofiled.filter_map(|inventory| inventory.board.uuid.as_ref()).collect();
        let needs_dcgm = |gpu: &&GpuIdentity| gpu.board_uuid().is_some_and(|uuid| unprofiled.contains(&uuid));
        let is_refused = readers.iter().any(|live| live.plan.refuses_dcgm);
        let mut devices = Vec::new();
        for live in readers {
            let own: Vec<_> =
                live.run.gpus.iter().map(|gpu| &gpu.identity).filter(needs_dcgm).cloned().collect();
            if !is_refused {
                devices.extend(own);
            } else if !own.is_empty() {
                live.note(
                    NoteCode::ProfilingOff,
                    "profiling metrics were off while a job on the node had switched DCGM off",
                );
            }
        }
        let profile = self.profiler.read(devices, period, timeout / 2);
        profile.errors.iter().for_each(|error| self.log.warn(error));
        profile.by_uuid
    }

    /// Notes the run's processes on others' GPUs.
    fn note_strays(&self, live: &mut LiveRun, own: &[GpuProcess]) {
        let strays: Vec<_> = own.iter().filter(|process| !live.holds(&process.gpu_uuid)).collect();
        for process in strays {
            let problem = format!("the job's processes ran on {}, which it does not hold", process.gpu_uuid);
            if live.note(NoteCode::GpuMapping, &problem) {
                self.log.warn(format!("job {}: {problem}", live.run.job.job_id));
            }
        }
    }

    fn log_failed_gpus(&self, live: &LiveRun, at_ms: i64) {
        let now = live.run.time_at(at_ms);
        for gpu in &live.run.gpus {
            let failures = gpu
                .events
                .iter()
                .filter(|event| matches!(event.kind, EventKind::Lost | EventKind::Unresponsive));
            for event in failures.filter(|event| event.time == now) {
                self.log.warn(format!(
                    "job {}: GPU {}: {}",
                    live.run.job.job_id,
                    gpu.identity.label(),
                    event.meaning
                ));
            }
        }
    }

    /// Closes whatever no run needs any longer, so that an idle node's GPUs can be reset.
    pub fn let_go(&mut self, runs: &mut [LiveRun]) {
        let timeout = timeout(&self.config);
        // Rank files are the job's own, so they count even when it is too late for a snapshot.
        self.set_up_rank_dirs(runs);
        let is_unread = |live: &&mut LiveRun| live.ending.is_some_and(|ending| !ending.has_snapshot);
        runs.iter_mut().filter(is_unread).for_each(|live| live.ask_inside(timeout));
        let until = Instant::now() + timeout;
        runs.iter_mut().filter(is_unread).for_each(|live| live.look_inside(None, until));
        let mut open = runs.iter().filter(|live| live.ending.is_none()).peekable();
        if open.peek().is_none() {
            self.node = None;
        }
        let is_idle = open.all(|live| live.run.gpus.is_empty());
        if is_idle {
            self.xids.close();
        }
        if self.is_released || is_idle {
            self.profiler.read(Vec::new(), Duration::ZERO, timeout);
            self.session.close(timeout);
        }
    }
}

fn uuids(live: &LiveRun, keep: impl Fn(&GpuIdentity) -> bool) -> Vec<String> {
    let gpus = live.run.gpus.iter().map(|gpu| &gpu.identity);
    gpus.filter(|gpu| keep(gpu)).filter_map(|gpu| gpu.uuid.clone()).collect()
}
