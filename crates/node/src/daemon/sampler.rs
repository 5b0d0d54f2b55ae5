//! One pass of the sampler: apply hook events, read, end runs, save and publish.

mod recovery;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use config::Config;
use model::{NoteCode, Record};
use storage::StorageLocation;
use sys::clock;
use sys::log::Log;

use super::instance::Wakeup;
use crate::ipc::control_socket::ControlRequest;
use crate::ipc::hook_event::Hook;
use crate::ipc::inbox::Inbox;
use crate::ipc::runtime_dir::RuntimeDir;
use crate::persistence::Persistence;
use crate::persistence::spill::Spill;
use crate::publish::Publisher;
use crate::publish::renewal::{Published, is_archive_due};
use crate::publish::textfile::SamplerStatus;
use crate::publish::uploader::Uploader;
use crate::runs::live::timeout;
use crate::runs::table::{ClosedRuns, RunTable};
use crate::sampling::Recorder;

/// How soon a sampler that waits for something looks again.
pub const RECHECK_AFTER: Duration = Duration::from_secs(1);

pub struct Sampler<'a> {
    config: &'a Config,
    log: &'a Log,
    runtime: RuntimeDir,
    inbox: Inbox,
    table: RunTable<'a>,
    recorder: Recorder,
    persistence: Persistence,
    /// Whether the table holds the earlier sampler's runs yet.
    has_recovered: bool,
    /// The node names under which the archive has been searched for lost runs.
    searched_nodes: HashSet<String>,
    uploader: Option<Uploader>,
    pub publisher: Publisher,
    synced_at: Option<Instant>,
}

impl<'a> Sampler<'a> {
    pub fn new(config: &'a Config, runtime: &RuntimeDir, log: &'a Log) -> Self {
        let recorder = Recorder::new(config, log, probes::gpu::opener(config));
        let location = StorageLocation::of_site(config);
        let mut persistence = Persistence::new(&location, log);
        let mut table = RunTable::new(config, clock::boot_id(&config.host.proc_root));
        table.resume(persistence.use_spill(Spill::new(runtime.spill(), log)));
        Self {
            config,
            log,
            runtime: runtime.clone(),
            inbox: Inbox::new(runtime, log),
            table,
            recorder,
            persistence,
            has_recovered: false,
            searched_nodes: HashSet::new(),
            uploader: location
                .destination
                .map(|to| Uploader::new(to, config.cluster.provisional_every, None, log)),
            publisher: Publisher::new(config, log),
            synced_at: None,
        }
    }

    /// Does all that is due. While the hooks are switched off, it also ends every run. Returns false
    /// if a run's start or end is not yet stored, so that a successor would not know of it.
    pub fn pass(&mut self, wakeup: &Wakeup, is_off: bool) -> bool {
        let refresh = wakeup.has_request(ControlRequest::Refresh);
        if !self.has_recovered {
            self.recover();
        }
        self.apply_events(wakeup, is_off);
        self.table.close_stale_runs(clock::boot_ms());
        if is_off {
            self.table.close_all("the hooks were switched off");
        }
        self.read(refresh);
        self.table.close_stale_runs(clock::boot_ms());
        self.recorder.release_unused(&mut self.table.runs);
        self.finish_ended_runs();

        let next_in = self.recorder.due_in(&self.table.runs).filter(|_| !refresh);
        let is_stored = self.persistence.save(&mut self.table.runs, next_in);
        self.publish(refresh);
        if is_stored && self.inbox.remove_applied() && self.has_recovered {
            self.recorder.remove_old_rank_dirs(&self.table.runs);
        }
        is_stored
    }

    fn apply_events(&mut self, wakeup: &Wakeup, is_off: bool) {
        wakeup.callers.iter().flat_map(|caller| &caller.event).for_each(|json| self.inbox.add(json));
        self.inbox.read_files(is_off || !wakeup.callers.is_empty());
        for node in self.inbox.waiting_nodes() {
            self.close_lost_runs(&node);
        }
        self.inbox.drain(|event| {
            if let (Hook::Prolog, Some(problem)) = (event.hook, &event.allocation.gpus.mapping_problem) {
                self.log.warn(format!("job {}: {problem}", event.job().job_id));
            }
            if self.table.needs_reading_before(event) {
                self.recorder.round(&mut self.table.runs);
            }
            self.table.apply(event, || {
                let (runs, is_readable) = self.persistence.closed_runs(&event.job().job_id);
                ClosedRuns { runs, is_complete: is_readable && self.has_recovered }
            })
        });
    }

    fn read(&mut self, refresh: bool) {
        // When an admin asks for the driver, one last reading keeps the energy that a reset would wipe.
        let is_released = self.runtime.is_driver_released();
        let needs_last_reading = !self.recorder.is_released && !self.recorder.session.boards().is_empty();
        self.recorder.is_released = is_released && !needs_last_reading;
        let runs = &mut self.table.runs;
        match self.recorder.due_in(runs) {
            Some(pause) if refresh || (is_released && pause.is_zero()) => self.recorder.round(runs),
            Some(Duration::ZERO) => self.recorder.routine_round(runs),
            _ => {}
        }
        self.recorder.is_released = is_released;
    }

    fn finish_ended_runs(&mut self) {
        for (live, ending) in self.table.take_ended() {
            match self.persistence.finish(live, ending) {
                Ok(record) => {
                    self.log_missed_hooks(&record);
                    self.publisher.finished(&record);
                }
                Err(live) => self.table.runs.push(*live),
            }
        }
    }

    fn log_missed_hooks(&self, record: &Record) {
        for note in &record.notes {
            if matches!(note.code, NoteCode::NoBaseline | NoteCode::NoEpilog | NoteCode::LateSnapshot) {
                self.log.note(format!("job {}: {}", record.job.job_id, note.message));
            }
        }
    }

    /// Renews the running jobs' records where that is due, and writes or sends whatever is new.
    fn publish(&mut self, refresh: bool) {
        let is_heartbeat = self.publisher.take_heartbeat();
        let mut provisional = Vec::new();
        for live in self.table.runs.iter_mut().filter(|live| live.is_open()) {
            let is_archived = refresh || is_archive_due(live, self.config.cluster.provisional_every);
            if is_archived || is_heartbeat {
                let record = Record::provisional(&live.run, &live.summary);
                self.publisher.show(&record, Duration::ZERO);
                if is_archived {
                    live.archived = Some(Published::of(live));
                    provisional.push(record);
                }
            }
        }
        self.persistence.archive(&provisional);
        drop(provisional);
        if let Some(uploader) = &mut self.uploader {
            uploader.dispatch(&mut self.persistence, &self.table.runs, timeout(self.config) / 2);
        }
        self.publisher.flush(&self.table.runs, self.status(), self.recorder.last_gpu_reading);
    }

    /// Syncs at most once a second, so that jobs that end in quick succession share one wait for the
    /// disk. A sampler that is about to exit does not wait for that.
    pub fn sync_when_due(&mut self, exits_when_idle: bool) {
        let is_leaving = exits_when_idle && !self.has_runs() && self.publisher.next_expiry().is_none();
        if !self.persistence.is_settled()
            && (is_leaving || self.synced_at.is_none_or(|at| at.elapsed() >= RECHECK_AFTER))
        {
            self.sync();
        }
    }

    /// Waits until the finished records are on the disk, and prunes what is old.
    pub fn sync(&mut self) {
        self.persistence.settle(&self.config.retention);
        self.synced_at = Some(Instant::now());
    }

    pub fn has_runs(&self) -> bool {
        !self.table.runs.is_empty()
    }

    pub fn driver_starts(&self) -> u32 {
        self.recorder.session.starts
    }

    pub fn status(&self) -> SamplerStatus {
        SamplerStatus {
            is_running: true,
            open_runs: self.table.runs.iter().filter(|live| live.is_open()).count(),
            stuck_driver_calls: self.recorder.session.stuck_calls(),
        }
    }

    /// Whether something could not be read or written, and must be tried again.
    fn has_backlog(&self) -> bool {
        !self.has_recovered
            || !self.persistence.is_settled()
            || self.inbox.has_waiting()
            || self.uploader.as_ref().is_some_and(Uploader::is_busy)
            || self.publisher.has_backlog()
            || self.table.runs.iter().any(|live| !live.is_open())
    }

    /// Whether the process may exit. One with a thread stuck in the kernel cannot, and each successor
    /// would get stuck beside it. So it stays, and goes on reporting the stuck calls.
    pub fn is_idle(&self) -> bool {
        let has_unkillable_thread = || {
            let threads =
                procfs::process::Process::myself().and_then(|me| me.tasks()).into_iter().flatten().flatten();
            threads.filter_map(|thread| thread.stat().ok()).any(|thread| thread.state == 'D')
        };
        let has_work = self.has_runs() || self.has_backlog() || self.publisher.next_expiry().is_some();
        !has_work && (self.recorder.session.stuck_calls() == 0 || !has_unkillable_thread())
    }

    /// How long until something is due. `None` if only a caller could bring work.
    pub fn next_pass_in(&self) -> Option<Duration> {
        let from_now = |at: Instant| at.saturating_duration_since(Instant::now());
        let pauses = [
            self.recorder.due_in(&self.table.runs),
            self.publisher.next_expiry().map(from_now),
            self.publisher.next_heartbeat().map(from_now),
            self.has_backlog().then_some(RECHECK_AFTER),
        ];
        pauses.into_iter().flatten().min()
    }

    /// Saves the runs as they are, marks the textfile as stopped, and closes the driver.
    pub fn stop(&mut self) {
        self.persistence.save(&mut self.table.runs, None);
        self.persistence.archive(&[]);
        let status = SamplerStatus { is_running: false, ..self.status() };
        self.publisher.flush(&self.table.runs, status, self.recorder.last_gpu_reading);
        self.recorder.is_released = true;
        self.recorder.release_unused(&mut self.table.runs);
        if self.has_runs() {
            self.persistence.sync_store();
        }
    }
}
