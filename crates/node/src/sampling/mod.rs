//! Takes rounds of readings: the GPUs, the node and each run's processes, as one frame for each run.
//!
//! Runs with GPUs and runs without have a schedule each. A round that is due for the first kind
//! reads all runs. One that is due only for the second leaves the driver and the other runs alone.

pub(crate) mod attribution;
mod gpu_events;
mod gpu_lookup;
pub mod instrumentation;
mod node_counters;
mod schedule;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use attribution::{GpuRound, Holder};
use config::Config;
use model::metrics::{self, Values};
use model::{EventKind, Frame, GpuIdentity, NoteCode, Origin, Subject};
use node_counters::NodeCounters;
use probes::gpu::{Depth, GpuProcess, LONGEST_START, Monitor, Opener, Session};
use probes::host::{HostReading, HostRequest};
use probes::instrumentation::RankDirs;
use schedule::{Demand, Schedule};
use sys::log::Log;
use sys::{clock, heap};

use crate::runs::live::{LiveRun, timeout};

pub struct Recorder {
    config: Config,
    log: Log,
    pub session: Session,
    monitor: Monitor,
    /// `None` while no run is open.
    node_counters: Option<NodeCounters>,
    rank_dirs: RankDirs,
    /// Set while an admin wants the driver left alone.
    pub is_released: bool,
    with_gpus: Schedule,
    without_gpus: Schedule,
    /// The processes on all GPUs, when the driver was last read.
    gpu_processes: Vec<GpuProcess>,
    /// When a GPU last answered.
    pub last_gpu_reading: Option<jiff::Timestamp>,
}

/// What the recorder does next.
#[derive(Clone, Copy, PartialEq)]
enum Task {
    ReadAllRuns,
    ReadRunsWithoutGpus,
    /// Empty the driver's buffers, because the next round is too far off.
    CatchUp,
}

impl Recorder {
    pub fn new(config: &Config, log: &Log, opener: Opener) -> Self {
        heap::share_between_threads();
        Self {
            config: config.clone(),
            log: log.clone(),
            session: Session::new(opener),
            monitor: Monitor::new(&config.gpu, log),
            node_counters: None,
            rank_dirs: RankDirs::new(&config.runtime_dir),
            is_released: false,
            with_gpus: Schedule::new(config.interval),
            without_gpus: Schedule::new(config.interval),
            gpu_processes: Vec::new(),
            last_gpu_reading: None,
        }
    }

    /// How long until [`Self::routine_round`] should be called. `None` while no run needs it.
    pub fn due_in(&self, runs: &[LiveRun]) -> Option<Duration> {
        self.next_task(runs).map(|(_, due_in)| due_in)
    }

    fn next_task(&self, runs: &[LiveRun]) -> Option<(Task, Duration)> {
        let now_ms = clock::boot_ms();
        let all_runs = self.with_gpus.due_in(demand(runs, true), now_ms);
        let tasks = [
            (Task::ReadAllRuns, all_runs),
            (Task::ReadRunsWithoutGpus, self.without_gpus.due_in(demand(runs, false), now_ms)),
            (Task::CatchUp, all_runs.and(self.session.catch_up_in())),
        ];
        tasks.into_iter().filter_map(|(task, due_in)| Some((task, due_in?))).min_by_key(|(_, due_in)| *due_in)
    }

    /// Takes the round that is due first. It may leave the slow counters to a later one.
    pub fn routine_round(&mut self, runs: &mut [LiveRun]) {
        let now_ms = clock::boot_ms();
        let without_gpus = demand(runs, false);
        match self.next_task(runs) {
            Some((Task::ReadAllRuns, _)) => {
                let is_due = self.with_gpus.is_full_round_due(demand(runs, true), now_ms);
                self.read(runs, true, is_due || without_gpus.is_urgent);
            }
            Some((Task::ReadRunsWithoutGpus, _)) => {
                self.read(runs, false, self.without_gpus.is_full_round_due(without_gpus, now_ms));
            }
            Some((Task::CatchUp, _)) => self.session.catch_up(timeout(&self.config)),
            None => {}
        }
    }

    /// Takes a round that reads everything, for all runs.
    pub fn round(&mut self, runs: &mut [LiveRun]) {
        self.read(runs, true, true);
    }

    /// Takes a round. `with_gpus` includes the runs that have GPUs, and `is_full` the slow counters.
    fn read(&mut self, runs: &mut [LiveRun], with_gpus: bool, is_full: bool) {
        let timeout = timeout(&self.config);
        self.set_up_rank_dirs(runs);
        if with_gpus {
            self.find_gpus(runs, timeout);
        }
        let boot_ms = clock::boot_ms();
        self.without_gpus.record_round(boot_ms, is_full);
        if with_gpus {
            self.with_gpus.record_round(boot_ms, is_full);
        }
        let profile_period = self.with_gpus.interval(demand(runs, true));
        let mut active: Vec<&mut LiveRun> =
            runs.iter_mut().filter(|live| live.takes_reading_at(boot_ms)).collect();
        if active.len() > 1 {
            for live in &mut active {
                live.saving.header_changed |= !std::mem::replace(&mut live.run.node_shared, true);
            }
        }
        let is_partial = !with_gpus && active.iter().any(|live| has_gpus(live));
        active.retain(|live| with_gpus || !has_gpus(live));

        // The node and the rank files are read on their own threads meanwhile.
        if is_full {
            self.node_counters.get_or_insert_with(|| NodeCounters::new(&self.config.host.sys_root)).ask();
        }
        active.iter_mut().for_each(|live| live.ask_rank_files(timeout));
        let rank_files_until = Instant::now() + timeout;
        let mut gpus = GpuRound { boot_ms, ..GpuRound::default() };
        if with_gpus {
            self.read_gpus(&mut gpus, &active, is_full, timeout);
        }
        let hosts = self.read_hosts(&mut active, &gpus, is_full, timeout);
        let node_counters = self.node_counters.as_mut().filter(|_| is_full);
        let increases = node_counters.map(|node| node.answer(Instant::now() + timeout / 4, is_partial));
        if with_gpus {
            gpus.profiles = self.read_profiles(&mut active, profile_period, timeout);
        }

        let holders: Vec<Vec<Holder>> = (active.iter().zip(&hosts))
            .map(|(live, host)| {
                let own = host.as_ref().map(|host| &host.gpu_processes[..]);
                live.run.gpus.iter().map(|gpu| gpus.holder(live, gpu, own)).collect()
            })
            .collect();
        let all_holders: Vec<&Holder> = holders.iter().flatten().collect();
        for ((live, host), own) in active.into_iter().zip(hosts).zip(&holders) {
            let mut frame = Frame { at_ms: live.frame_time(boot_ms), ..Frame::default() };
            let mut values = Values::default();
            if let Some(host) = host {
                self.note_use_of_other_gpus(live, &host.gpu_processes);
                values = host.values;
                frame.rows =
                    host.rank_values.into_iter().map(|(rank, row)| (Subject::Rank(rank), row)).collect();
            }
            match &increases {
                Some(increases) if has_gpus(live) => values.extend(increases.since_last_round_of_all.iter()),
                Some(increases) => values.extend(increases.since_last_round.iter()),
                None => values.set(metrics::COUNTERS_DEFERRED, 1),
            }
            frame.rows.insert(Subject::Node, values);
            gpus.add_rows(live, own, &all_holders, &mut frame, &self.log);
            live.collect_rank_files(Some(&frame), rank_files_until);
            live.add_frame(frame);
        }
    }

    fn set_up_rank_dirs(&mut self, runs: &mut [LiveRun]) {
        for live in runs.iter_mut().filter(|_| self.config.instrumentation) {
            if let Err(error) = live.set_up_rank_dir(&self.rank_dirs) {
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
        let now_ms = clock::boot_ms();
        if self.is_released || !runs.iter().any(|live| has_gpus(live) && live.takes_reading_at(now_ms)) {
            return;
        }
        let new_runs = runs.iter().filter(|live| has_gpus(live) && live.is_new());
        // While a prolog holds its job back, a slow driver gets most of the time that is left.
        let until_ms = new_runs.map(|live| live.plan.start_boot_ms + live.plan.start_window_ms * 2 / 3).min();
        let left_ms = until_ms.map_or(0, |until_ms| until_ms - now_ms).max(0);
        let start_timeout = Duration::from_millis(left_ms as u64).clamp(timeout, LONGEST_START);
        let failure = self.session.open_within(start_timeout, timeout, until_ms.is_some()).err();
        for live in runs {
            gpu_lookup::resolve(live, &self.session, failure.as_ref(), &self.log);
        }
    }

    /// Adds the boards' readings and events to the round.
    fn read_gpus(&mut self, round: &mut GpuRound, runs: &[&mut LiveRun], is_full: bool, timeout: Duration) {
        let boards = self.session.boards();
        let mut depths = vec![Depth::Processes; boards.len()];
        for live in runs {
            for (position, gpu) in live.run.gpus.iter().enumerate() {
                let uuid = gpu.identity.board_uuid();
                let index = boards.iter().position(|board| {
                    uuid.is_some() && board.as_ref().is_ok_and(|board| board.board.uuid.as_ref() == uuid)
                });
                if let Some(index) = index {
                    depths[index] = depths[index].max(depth_for(live, position, is_full));
                }
            }
        }
        round.boards = self.session.read(timeout, |index| depths[index]).into_iter().flatten().collect();
        round.is_released = self.is_released;
        round.is_starting = self.session.is_starting();
        if round.boards.iter().any(|board| !board.reading.values.is_empty()) {
            self.last_gpu_reading = Some(jiff::Timestamp::now());
        }
        self.gpu_processes.clear();
        self.gpu_processes.extend(round.processes().cloned());
        // This kernel's log says nothing of a replayed GPU.
        let real_runs = runs.iter().map(|live| &live.run).filter(|run| run.job.origin != Origin::Replay);
        let identities: Vec<_> = real_runs.flat_map(|run| &run.gpus).map(|gpu| &gpu.identity).collect();
        round.events = self.monitor.events(&identities, &round.boards);
    }

    /// Reads each run's processes, on a thread for each run. One that does not answer gives `None`.
    fn read_hosts(
        &self,
        runs: &mut [&mut LiveRun],
        gpus: &GpuRound,
        is_full: bool,
        timeout: Duration,
    ) -> Vec<Option<HostReading>> {
        for position in 0..runs.len() {
            let is_shared = |gpu: &GpuIdentity| {
                let mut others = runs[..position].iter().chain(&runs[position + 1..]);
                others.any(|other| gpu.uuid.as_ref().is_some_and(|uuid| other.holds(uuid)))
            };
            let at_ms = runs[position].frame_time(gpus.boot_ms);
            let request = HostRequest {
                at_ms,
                is_full,
                gpu_processes: self.gpu_processes.clone(),
                gpus: uuids(runs[position], |_| true),
                exclusive_gpus: uuids(runs[position], |gpu| !is_shared(gpu)),
                unread_gpus: uuids(runs[position], |gpu| !gpus.has_processes_of(gpu)),
            };
            let live = &mut runs[position];
            // A late answer's values are too old to use, but it may list new ranks.
            if let Some(mut late) = live.host(&self.config.host).late_answer() {
                live.apply_host_reading(&mut late, at_ms);
            }
            live.host(&self.config.host).ask(request);
        }
        let until = Instant::now() + timeout;
        let collect = |live: &mut &mut LiveRun| {
            let mut reading = live.host(&self.config.host).answer(until)?;
            live.apply_host_reading(&mut reading, live.frame_time(gpus.boot_ms));
            Some(reading)
        };
        runs.iter_mut().map(collect).collect()
    }

    /// Asks the monitor for the profiling metrics that the driver lacks. Its profiler locks others
    /// out of the whole node, so one job that refuses it switches it off for all.
    fn read_profiles(
        &mut self,
        runs: &mut [&mut LiveRun],
        period: Duration,
        timeout: Duration,
    ) -> HashMap<String, Values> {
        let Some(profiler) = self.monitor.profiler() else {
            return HashMap::new();
        };
        let unprofiled = || self.session.boards().iter().flatten().filter(|board| board.needs_profiler());
        let needs_profiler =
            |gpu: &&GpuIdentity| unprofiled().any(|board| board.board.uuid.as_ref() == gpu.board_uuid());
        let is_refused = runs.iter().any(|live| live.plan.refuses_dcgm);
        let mut devices = Vec::new();
        for live in runs {
            let mut own = live.run.gpus.iter().map(|gpu| &gpu.identity).filter(needs_profiler);
            if !is_refused {
                devices.extend(own.cloned());
            } else if own.next().is_some() {
                live.note(
                    NoteCode::ProfilingOff,
                    format!("profiling metrics were off while a job on the node had switched {profiler} off"),
                );
            }
        }
        self.monitor.profile(devices, period, timeout / 2)
    }

    /// Notes the run's processes on GPUs that it does not hold.
    fn note_use_of_other_gpus(&self, live: &mut LiveRun, own: &[GpuProcess]) {
        for GpuProcess { gpu_uuid, .. } in own {
            if !live.holds(gpu_uuid) {
                let problem = format!("the job's processes ran on {gpu_uuid}, which it does not hold");
                if live.note(NoteCode::GpuMapping, &problem) {
                    self.log.warn(format!("job {}: {problem}", live.run.job.job_id));
                }
            }
        }
    }

    /// Closes whatever no run needs any longer, so that an idle node's GPUs can be reset.
    pub fn release_unused(&mut self, runs: &mut [LiveRun]) {
        let timeout = timeout(&self.config);
        // Rank files are the job's own, so they count even when it is too late for a snapshot.
        self.set_up_rank_dirs(runs);
        let is_unread = |live: &&mut LiveRun| live.ending.is_some_and(|ending| !ending.has_snapshot);
        runs.iter_mut().filter(is_unread).for_each(|live| live.ask_rank_files(timeout));
        let until = Instant::now() + timeout;
        runs.iter_mut().filter(is_unread).for_each(|live| live.collect_rank_files(None, until));
        let open = || runs.iter().filter(|live| live.ending.is_none());
        if open().next().is_none() {
            self.node_counters = None;
        }
        let are_gpus_idle = !open().any(has_gpus);
        if are_gpus_idle {
            self.monitor.stop_events();
        }
        if self.is_released || are_gpus_idle {
            self.gpu_processes.clear();
            self.monitor.profile(Vec::new(), Duration::ZERO, timeout);
            self.session.close(timeout);
        }
    }
}

fn has_gpus(live: &LiveRun) -> bool {
    !live.run.gpus.is_empty()
}

/// What the runs with GPUs, or those without, need from their schedule.
fn demand(runs: &[LiveRun], with_gpus: bool) -> Demand {
    let group = || runs.iter().filter(|live| has_gpus(live) == with_gpus);
    let open = || group().filter(|live| live.ending.is_none());
    Demand {
        newest_start_ms: open().map(|live| live.plan.start_boot_ms).max(),
        is_urgent: group().any(LiveRun::wants_snapshot) || open().any(|live| live.is_resumed),
    }
}

/// How much a run needs of the board of its GPU at this position.
fn depth_for(live: &LiveRun, position: usize, is_full: bool) -> Depth {
    let gpu = &live.run.gpus[position];
    // A GPU that the driver found late still needs its start snapshot.
    let is_unread = gpu.start_snapshot.is_none()
        && live.summary.last_count(Subject::Gpu(position as u32), metrics::ENERGY).is_none()
        && !gpu.has_event(EventKind::Lost);
    // Energy is divided among a GPU's users, and credited to open regions, round by round.
    let needs_energy = gpu.shared || !live.foreign_processes.is_empty() || !live.run.profiles.is_empty();
    if live.wants_snapshot() || is_unread {
        Depth::Snapshot
    } else if is_full || needs_energy {
        Depth::Metrics
    } else {
        Depth::Gauges
    }
}

fn uuids(live: &LiveRun, keep: impl Fn(&GpuIdentity) -> bool) -> Vec<String> {
    let gpus = live.run.gpus.iter().map(|gpu| &gpu.identity);
    gpus.filter(|gpu| keep(gpu)).filter_map(|gpu| gpu.uuid.clone()).collect()
}
