//! The node's sampler: one loop that takes notices, reads, saves, publishes and answers.

pub mod instance;
pub mod placement;
pub mod supervisor;
pub mod systemd;
pub mod upgrade_watch;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use config::Config;
use instance::{Instance, Lifetime};
use model::{NoteCode, Origin, Record, Status};
use probes::gpu::nvidia::nvml;
use probes::host::Presence;
use storage::{StorageLocation, store};
use sys::clock;
use sys::log::Log;
use upgrade_watch::{Change, Executable};

use crate::ipc::control_socket::{self, Answer, Caller, ControlRequest};
use crate::ipc::inbox::Inbox;
use crate::persistence::Persistence;
use crate::persistence::spill::Spill;
use crate::publish::textfile::SamplerStatus;
use crate::publish::uploader::Uploader;
use crate::publish::{Publisher, is_outdated};
use crate::runs::live::{LiveRun, timeout};
use crate::runs::table::Lifecycle;
use crate::sampling::Recorder;

/// How soon a sampler that waits for something looks again.
const RECHECK_AFTER: Duration = Duration::from_secs(1);
/// How soon an idle sampler notices that its directory or its executable has gone.
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// The same for one that a hook started, which nobody else will stop.
const LONGEST_PAUSE_ON_DEMAND: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Done,
    /// A signal stopped it with runs open, which a supervisor must not leave unread.
    Interrupted,
    /// The executable has been replaced, and the new one should carry on.
    Upgraded,
    /// Its supervisor has died, and another should be started.
    Unsupervised,
}

pub fn serve(config: &Config, lifetime: Lifetime, log: &Log) -> io::Result<Exit> {
    if lifetime == Lifetime::Last && !config.runtime_dir.exists() && !store::path(&config.state_dir).exists()
    {
        let mut publisher = Publisher::new(config, log);
        publisher.is_withdrawn = true;
        publisher.flush(&[], SamplerStatus::default(), None);
        return Ok(Exit::Done);
    }
    let executable = Executable::of_this_process();
    let Some(instance) = Instance::take(config, lifetime, log)? else {
        return Ok(Exit::Done);
    };
    let opener = nvml::opener(config.gpu.nvml_library.clone(), config.gpu.gpm);
    let home = StorageLocation::of_site(config);
    let mut daemon = Daemon {
        config,
        log,
        boot_id: clock::boot_id(&config.host.proc_root),
        off_switch: Config::off_switch(config.path.as_deref()),
        inbox: Inbox::new(&instance.runtime, log),
        runs: Vec::new(),
        recorder: Recorder::new(config, log, opener),
        persistence: Persistence::new(&home, log),
        uploader: home.destination.map(|to| Uploader::new(to, config.cluster.provisional_every, None, log)),
        publisher: Publisher::new(config, log),
        instance,
        executable,
        is_recovered: false,
        tidied_nodes: HashSet::new(),
        settled_at: None,
    };
    let spilled = daemon.persistence.use_spill(Spill::new(daemon.instance.runtime.spill(), log));
    daemon.resume(spilled);
    daemon.run()
}

struct Daemon<'a> {
    config: &'a Config,
    log: &'a Log,
    boot_id: String,
    off_switch: PathBuf,
    instance: Instance,
    executable: Executable,
    inbox: Inbox,
    runs: Vec<LiveRun>,
    recorder: Recorder,
    persistence: Persistence,
    uploader: Option<Uploader>,
    publisher: Publisher,
    is_recovered: bool,
    /// The names under which the archive has been searched for runs that the store has lost.
    tidied_nodes: HashSet<String>,
    settled_at: Option<Instant>,
}

impl Daemon<'_> {
    fn run(&mut self) -> io::Result<Exit> {
        let is_on_demand = self.instance.lifetime == Lifetime::OnDemand;
        // The hook that started us rings at once; what goes wrong before then concerns it too.
        let (mut pause, mut unheard_since) = (Duration::ZERO, Instant::now());
        let mut has_been_rung = false;
        let started = unheard_since;
        loop {
            let (callers, must_stop) = self.instance.wait(pause);
            if self.instance.has_lost_its_directory()? {
                let gone = io::Error::other("the runtime directory has been removed");
                return if is_on_demand { Ok(Exit::Done) } else { Err(gone) };
            }
            let is_last = self.instance.lifetime == Lifetime::Last;
            let (is_off, change) = (is_last || self.off_switch.exists(), self.executable.look());
            let is_removed = change == Change::Removed && self.runs.is_empty();
            self.publisher.is_withdrawn = is_off || is_removed;
            if must_stop
                || is_last
                || (is_on_demand && callers.iter().any(|caller| caller.ring == ControlRequest::Yield))
            {
                if is_off {
                    self.pass(&callers, is_off);
                    self.persistence.settle(&self.config.retention);
                }
                let is_interrupted = must_stop && !self.runs.is_empty();
                return Ok(self.shut_down(if is_interrupted { Exit::Interrupted } else { Exit::Done }));
            }
            if has_been_rung {
                unheard_since = Instant::now();
            }
            // Judged before the pass, during which that hook may ring, however long it takes.
            has_been_rung |= !callers.is_empty() || started.elapsed() > RECHECK_AFTER;
            let is_safe = self.pass(&callers, is_off);
            let answer = Answer {
                troubles: self.log.warnings_since(unheard_since),
                stuck_driver_calls: self.pulse().stuck_driver_calls,
                is_on_demand,
            };
            callers.into_iter().for_each(|caller| caller.answer(&answer));
            // The first pass may be over before the hook that started us has got through.
            if has_been_rung {
                self.settle();
            }
            if (is_on_demand || is_removed) && has_been_rung && self.is_idle() {
                return Ok(self.shut_down(Exit::Done));
            } else if is_safe && self.instance.has_lost_its_supervisor() {
                return Ok(self.shut_down(Exit::Unsupervised));
            } else if is_safe && change == Change::Replaced {
                let exit = self.shut_down(Exit::Upgraded);
                // The new program would know nothing of a signal that has come meanwhile.
                return Ok(if self.instance.wait(Duration::ZERO).1 { Exit::Interrupted } else { exit });
            }
            pause = self.pause(change == Change::UnderWay || (is_on_demand && !has_been_rung));
        }
    }

    /// Returns whether a successor would know of every start and end.
    fn pass(&mut self, callers: &[Caller], is_off: bool) -> bool {
        let (is_rung, refresh) = (
            !callers.is_empty() || is_off,
            callers.iter().any(|caller| caller.ring == ControlRequest::Refresh),
        );
        callers.iter().flat_map(|caller| &caller.notice).for_each(|notice| self.inbox.hand_in(notice));
        self.recover();
        let (mut lifecycle, inbox) = self.lifecycle();
        inbox.offer(is_rung, |notice| lifecycle.take(notice));
        // A notice that outlived a reboot opens a run that no epilog will close.
        lifecycle.close_forsaken();
        if is_off {
            lifecycle.close_all("the hooks were switched off");
        }
        self.read(refresh);
        self.lifecycle().0.close_forsaken();
        self.recorder.let_go(&mut self.runs);
        self.finish_ended_runs();

        let next_in = self.recorder.due_in(&self.runs).filter(|_| !refresh);
        let is_safe = self.persistence.save(&mut self.runs, next_in);
        self.publish(refresh);
        if is_safe && self.inbox.remove_taken() && self.is_recovered {
            self.recorder.remove_old_rank_dirs(&self.runs);
        }
        is_safe
    }

    fn lifecycle(&mut self) -> (Lifecycle<'_>, &mut Inbox) {
        let Self { config, log, boot_id, runs, persistence, is_recovered, tidied_nodes, inbox, .. } = self;
        let is_recovered = *is_recovered;
        (Lifecycle { config, log, boot_id, runs, persistence, is_recovered, tidied_nodes }, inbox)
    }

    fn recover(&mut self) {
        let Some(runs) = (!self.is_recovered).then(|| self.persistence.recover()).flatten() else {
            return;
        };
        self.is_recovered = true;
        let is_finished_job =
            |record: &&Record| record.status != Status::Running && record.job.origin == Origin::Hooks;
        if self.publisher.has_textfile() {
            let since = jiff::Timestamp::now() - self.config.prometheus.keep_finished;
            let recent = self.persistence.archived(|archive| archive.ended_since(since)).unwrap_or_default();
            recent.iter().filter(is_finished_job).for_each(|record| self.publisher.show_again(record));
        }
        self.persistence
            .unsettled()
            .filter(is_finished_job)
            .for_each(|record| self.publisher.finished(record));
        self.resume(runs);
    }

    fn resume(&mut self, runs: Vec<LiveRun>) {
        for mut live in runs {
            if self.runs.iter().all(|known| known.run.id != live.run.id) {
                if live.plan.boot_id == self.boot_id {
                    live.note(NoteCode::SamplerRestarted, "the sampler was restarted during the run");
                }
                live.is_resumed = true;
                // If the next reading misses the cgroup, the job may have ended at any time since the last.
                live.cgroup_gone_ms =
                    live.summary.last_ms().filter(|_| live.plan.presence > Presence::Absent);
                self.runs.push(live);
            }
        }
        let (mut lifecycle, _) = self.lifecycle();
        lifecycle.close_forsaken();
        lifecycle.close_superseded();
    }

    fn read(&mut self, refresh: bool) {
        // The last reading before letting go keeps the energy that a reset would wipe.
        let is_released = self.instance.runtime.is_driver_released();
        self.recorder.is_released &= is_released;
        self.recorder.is_released |= is_released && self.recorder.session.boards().is_empty();
        match self.recorder.due_in(&self.runs) {
            Some(pause) if refresh || (is_released && pause.is_zero()) => self.recorder.round(&mut self.runs),
            Some(Duration::ZERO) => self.recorder.routine_round(&mut self.runs),
            _ => {}
        }
        self.recorder.is_released = is_released;
    }

    fn finish_ended_runs(&mut self) {
        for mut live in self.runs.extract_if(.., |live| live.ending.is_some()).collect::<Vec<_>>() {
            let Some(ending) = &mut live.ending else {
                continue;
            };
            let missed_snapshot = ending.snapshot_until_ms.take().is_some();
            let ending = *ending;
            if missed_snapshot {
                live.note(
                    NoteCode::LateSnapshot,
                    "the epilog was handled late, so the run's last moments are not measured",
                );
            }
            match self.persistence.finish(live, ending) {
                Ok(record) => self.publisher.finished(&record),
                Err(live) => self.runs.push(*live),
            }
        }
    }

    fn publish(&mut self, refresh: bool) {
        let is_beat = self.publisher.take_beat();
        let mut provisional = Vec::new();
        for live in self.runs.iter_mut().filter(|live| live.ending.is_none()) {
            let is_archived = refresh || is_outdated(live);
            if is_archived || is_beat {
                let record = Record::provisional(&live.run, &live.summary);
                self.publisher.show(&record);
                if is_archived {
                    live.published_ms = live.summary.last_ms();
                    provisional.push(record);
                }
            }
        }
        self.persistence.archive(&provisional);
        drop(provisional);
        if let Some(uploader) = &mut self.uploader {
            uploader.dispatch(&mut self.persistence, &self.runs, timeout(self.config) / 2);
        }
        self.publisher.flush(&self.runs, self.pulse(), self.recorder.last_gpu_reading);
    }

    /// Jobs that end in quick succession share one wait for the disk.
    fn settle(&mut self) {
        let is_leaving = self.instance.lifetime == Lifetime::OnDemand
            && self.runs.is_empty()
            && self.publisher.next_expiry().is_none();
        if !self.persistence.is_settled()
            && (is_leaving || self.settled_at.is_none_or(|at| at.elapsed() >= RECHECK_AFTER))
        {
            self.persistence.settle(&self.config.retention);
            self.settled_at = Some(Instant::now());
        }
    }

    fn pulse(&self) -> SamplerStatus {
        let open_runs = self.runs.iter().filter(|live| live.ending.is_none()).count();
        SamplerStatus { is_running: true, open_runs, stuck_driver_calls: self.recorder.session.stuck_calls() }
    }

    /// Whether something could not be read or written, and must be tried again.
    fn has_backlog(&self) -> bool {
        !self.is_recovered
            || !self.persistence.is_settled()
            || self.inbox.has_waiting()
            || self.uploader.as_ref().is_some_and(Uploader::is_busy)
            || self.publisher.has_reports_to_write()
            || self.runs.iter().any(|live| live.ending.is_some())
    }

    /// A process with a thread stuck in the kernel cannot end, and each successor would
    /// get stuck beside it. So it stays, and keeps count.
    fn is_idle(&self) -> bool {
        let is_pinned = || {
            let threads =
                procfs::process::Process::myself().and_then(|me| me.tasks()).into_iter().flatten().flatten();
            threads.filter_map(|thread| thread.stat().ok()).any(|thread| thread.state == 'D')
        };
        self.runs.is_empty()
            && !self.has_backlog()
            && self.publisher.next_expiry().is_none()
            && !(self.recorder.session.stuck_calls() > 0 && is_pinned())
    }

    fn pause(&self, is_waiting: bool) -> Duration {
        let is_lingering = self.instance.lifetime == Lifetime::OnDemand && self.runs.is_empty();
        let from_now = |at: Instant| at.saturating_duration_since(Instant::now());
        let pauses = [
            self.recorder.due_in(&self.runs),
            self.publisher.next_expiry().map(from_now),
            self.publisher.next_beat().map(from_now),
            (is_waiting || self.has_backlog()).then_some(RECHECK_AFTER),
            is_lingering.then_some(LONGEST_PAUSE_ON_DEMAND),
        ];
        pauses.into_iter().flatten().fold(LONGEST_PAUSE, Duration::min)
    }

    /// Open runs stay open in the store, for the next sampler.
    fn shut_down(&mut self, exit: Exit) -> Exit {
        control_socket::remove(&self.instance.runtime);
        let has_open_runs = !self.runs.is_empty();
        self.persistence.save(&mut self.runs, None);
        self.persistence.archive(&[]);
        let pulse = SamplerStatus { is_running: false, ..self.pulse() };
        self.publisher.flush(&self.runs, pulse, self.recorder.last_gpu_reading);
        self.recorder.is_released = true;
        self.recorder.let_go(&mut self.runs);
        if has_open_runs {
            self.persistence.sync_store();
        }
        let _ = fs::remove_file(self.instance.runtime.pid_file());
        exit
    }
}
