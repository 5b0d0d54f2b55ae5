//! The node's sampler: one loop that takes notices, reads, saves, publishes and answers.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::courier::Courier;
use super::doorbell::{self, Answer, Caller, Ring};
use super::keeper::{Home, Keeper};
use super::lifecycle::Lifecycle;
use super::live::patience;
use super::publisher::{HEARTBEAT_EVERY, Publisher};
use super::recorder::Recorder;
use super::runtime::RuntimeDir;
use super::textfile::Pulse;

use crate::config::Config;
use crate::log::Log;
use crate::probe::gpu::nvml;
use crate::summary::{NoteCode, Origin, Record, Status};
use crate::{clock, files};

/// How soon a sampler that waits for something looks again.
const RECHECK_AFTER: Duration = Duration::from_secs(1);
/// A running job's published figures are at most this old, and no older than a fifth of the job.
const MAX_PUBLISHED_AGE_MS: i64 = 15_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    UntilStopped,
    /// Started by a hook; it exits when it has nothing left to do.
    OnDemand,
}

enum Wake {
    Caller(Caller),
    Stop,
}

/// Returns whether it was stopped with runs open, which a supervisor must not leave unread.
pub fn serve(config: &Config, lifetime: Lifetime, log: &Log) -> io::Result<bool> {
    umask(Mode::from_bits_truncate(0o022));
    // Every waiting hook holds a descriptor.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let runtime = RuntimeDir::new(&config.runtime_dir);
    let Some(lock) = take_office(&runtime, lifetime)? else {
        return Ok(false);
    };
    let (sender, wakes) = mpsc::channel();
    let (mut signals, stop) = (Signals::new([SIGTERM, SIGINT, SIGHUP])?, sender.clone());
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(move || signals.forever().try_for_each(|_| stop.send(Wake::Stop)))?;
    files::replace(&runtime.pid_file(), format!("{}\n", std::process::id()).as_bytes(), 0o644)?;
    doorbell::listen(&runtime, move |caller| drop(sender.send(Wake::Caller(caller))))?;

    let opener = nvml::opener(config.gpu.nvml_library.clone(), config.gpu.gpm);
    let home = Home::of_site(config);
    let mut daemon = Daemon {
        config,
        log,
        lifetime,
        boot_id: clock::boot_id(&config.host.proc_root),
        recorder: Recorder::new(config, log, opener),
        keeper: Keeper::new(&home, log),
        courier: home.destination.map(|to| Courier::new(to, config.cluster.provisional_every, None, log)),
        publisher: Publisher::new(config, log),
        runtime,
        is_recovered: false,
        taken: HashSet::new(),
        has_waiting_notices: false,
    };
    daemon.run(&wakes, &lock)
}

/// Takes the sampler's lock. `None` where another sampler makes this one needless.
fn take_office(runtime: &RuntimeDir, lifetime: Lifetime) -> io::Result<Option<File>> {
    const NAME: &str = "sampler.lock";
    if lifetime == Lifetime::OnDemand {
        return runtime
            .try_lock(NAME)
            .or_else(|error| if runtime.path().exists() { Err(error) } else { Ok(None) });
    }
    runtime.create()?;
    let until = Instant::now() + Duration::from_secs(10);
    while Instant::now() < until {
        if let Some(lock) = runtime.try_lock(NAME)? {
            return Ok(Some(lock));
        }
        // One that gives way exits without an answer.
        if doorbell::ring(runtime, Ring::Yield, until).is_ok() {
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let pid = fs::read_to_string(runtime.pid_file()).unwrap_or_default();
    Err(io::Error::other(format!("another sampler is running, with pid {}", pid.trim())))
}

struct Daemon<'a> {
    config: &'a Config,
    log: &'a Log,
    lifetime: Lifetime,
    boot_id: String,
    runtime: RuntimeDir,
    recorder: Recorder,
    keeper: Keeper,
    courier: Option<Courier>,
    publisher: Publisher,
    is_recovered: bool,
    /// Notices that have had their effect in memory. Their files stay until the store has it too.
    taken: HashSet<PathBuf>,
    has_waiting_notices: bool,
}

impl Daemon<'_> {
    fn run(&mut self, wakes: &Receiver<Wake>, lock: &File) -> io::Result<bool> {
        // The hook that started us rings at once; what goes wrong before then concerns it too.
        let (mut pause, mut unheard_since) = (Duration::ZERO, Instant::now());
        let mut has_been_rung = false;
        let started = unheard_since;
        loop {
            let (mut callers, mut must_stop) = (Vec::new(), false);
            for wake in wakes.recv_timeout(pause).into_iter().chain(wakes.try_iter()) {
                match wake {
                    Wake::Caller(caller) => callers.push(caller),
                    Wake::Stop => must_stop = true,
                }
            }
            let is_on_demand = self.lifetime == Lifetime::OnDemand;
            if lock.metadata()?.nlink() == 0 {
                let gone = io::Error::other("the runtime directory has been removed");
                return if is_on_demand { Ok(false) } else { Err(gone) };
            }
            if must_stop || (is_on_demand && callers.iter().any(|caller| caller.ring == Ring::Yield)) {
                self.shut_down();
                return Ok(must_stop && !self.recorder.runs.is_empty());
            }
            if has_been_rung {
                unheard_since = Instant::now();
            }
            self.pass(callers.iter().any(|caller| caller.ring == Ring::Refresh));
            let answer = Answer {
                troubles: self.log.raised_since(unheard_since),
                stuck_driver_calls: self.pulse().stuck_driver_calls,
            };
            has_been_rung |= !callers.is_empty() || started.elapsed() > RECHECK_AFTER;
            callers.into_iter().for_each(|caller| caller.answer(&answer));
            self.keeper.settle(&self.config.retention);
            if is_on_demand && has_been_rung && self.is_idle() {
                self.shut_down();
                return Ok(false);
            }
            pause = self.pause();
        }
    }

    fn pass(&mut self, refresh: bool) {
        self.recover();
        self.take_notices();
        // The last reading before letting go keeps the energy that a reset would wipe.
        let is_released = self.runtime.is_driver_released();
        self.recorder.is_released &= is_released;
        self.recorder.is_released |= is_released && self.recorder.session.boards().is_empty();
        if self.recorder.due_in().is_some_and(|pause| refresh || pause.is_zero()) {
            self.recorder.round();
        }
        self.recorder.is_released = is_released;
        self.lifecycle_step(|lifecycle, boot_id| lifecycle.close_forsaken(boot_id));
        self.recorder.let_go();
        self.finish_ended_runs();

        let mut is_stored = true;
        let mut provisional = Vec::new();
        for live in &mut self.recorder.runs {
            is_stored &= self.keeper.save(live, refresh) && live.ending.is_none();
            let at_ms = live.summary.last_ms().unwrap_or(0);
            let is_old = |published_ms: i64| at_ms - published_ms > (at_ms / 5).min(MAX_PUBLISHED_AGE_MS);
            if live.ending.is_none() && (refresh || live.published_ms.is_none_or(is_old)) {
                live.published_ms = Some(at_ms);
                provisional.push(Record::provisional(&live.run, &live.summary));
            }
        }
        if self.keeper.deliver(&provisional) && is_stored {
            if self.is_recovered && !self.taken.is_empty() {
                self.recorder.remove_old_rank_dirs();
            }
            self.taken.retain(|path| fs::remove_file(path).is_err() && path.exists());
        }
        if let Some(courier) = &mut self.courier {
            courier.dispatch(&mut self.keeper, &self.recorder.runs, patience(self.config) / 2);
        }
        provisional.iter().for_each(|record| self.publisher.show(record));
        self.publisher.flush(&self.recorder.runs, self.pulse(), self.recorder.last_gpu_reading);
    }

    fn lifecycle_step<T>(&mut self, step: impl FnOnce(&mut Lifecycle, &str) -> T) -> T {
        let Self { config, log, recorder, keeper, is_recovered, boot_id, .. } = self;
        step(
            &mut Lifecycle { config, log, runs: &mut recorder.runs, keeper, is_recovered: *is_recovered },
            boot_id,
        )
    }

    fn recover(&mut self) {
        if self.is_recovered {
            return;
        }
        let Some((runs, undelivered)) = self.keeper.recover() else {
            return;
        };
        self.is_recovered = true;
        if self.publisher.has_textfile() {
            let since = jiff::Timestamp::now() - self.config.prometheus.keep_finished;
            let is_finished_job =
                |record: &&Record| record.status != Status::Running && record.job.origin == Origin::Hooks;
            self.keeper
                .ended_since(since)
                .iter()
                .filter(is_finished_job)
                .for_each(|record| self.publisher.show(record));
        }
        undelivered
            .iter()
            .filter(|record| record.job.origin == Origin::Hooks)
            .for_each(|record| self.publisher.finished(record));
        for mut live in runs {
            if self.recorder.runs.iter().all(|known| known.run.id != live.run.id) {
                if live.plan.boot_id == self.boot_id {
                    live.note(NoteCode::SamplerRestarted, "the sampler was restarted during the run");
                }
                self.recorder.runs.push(live);
            }
        }
        self.lifecycle_step(|lifecycle, boot_id| {
            lifecycle.close_forsaken(boot_id);
            lifecycle.close_superseded();
        });
    }

    fn take_notices(&mut self) {
        self.has_waiting_notices = false;
        for path in self.runtime.notices() {
            if self.taken.contains(&path) {
                continue;
            }
            let notice = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
            match notice {
                Ok(notice) if self.lifecycle_step(|lifecycle, _| lifecycle.take(&notice)) => {
                    self.taken.insert(path);
                }
                Ok(_) => self.has_waiting_notices = true,
                Err(error) => {
                    let aside = path.with_extension("unreadable");
                    let _ = fs::rename(&path, &aside);
                    self.log.warn(format!("cannot read a hook's notice, now {}: {error}", aside.display()));
                }
            }
        }
        // A notice that outlived a reboot opens a run that no epilog will close.
        self.lifecycle_step(|lifecycle, boot_id| lifecycle.close_forsaken(boot_id));
    }

    fn finish_ended_runs(&mut self) {
        for mut live in std::mem::take(&mut self.recorder.runs) {
            let Some(ending) = &mut live.ending else {
                self.recorder.runs.push(live);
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
            match self.keeper.finish(live, ending) {
                Ok(record) => self.publisher.finished(&record),
                Err(live) => self.recorder.runs.push(*live),
            }
        }
    }

    fn pulse(&self) -> Pulse {
        let open_runs = self.recorder.runs.iter().filter(|live| live.ending.is_none()).count();
        Pulse { is_running: true, open_runs, stuck_driver_calls: self.recorder.session.stuck_calls() }
    }

    /// Whether something could not be written, and must be tried again.
    fn has_backlog(&self) -> bool {
        !self.keeper.is_settled()
            || self.has_waiting_notices
            || self.courier.as_ref().is_some_and(Courier::is_busy)
            || self.publisher.has_reports_to_write()
            || self.recorder.runs.iter().any(|live| live.ending.is_some())
    }

    /// A process with a thread stuck in the kernel cannot end, and each successor would
    /// get stuck beside it. So it stays, and keeps count.
    fn is_idle(&self) -> bool {
        let is_pinned = || {
            let threads =
                procfs::process::Process::myself().and_then(|me| me.tasks()).into_iter().flatten().flatten();
            threads.filter_map(|thread| thread.stat().ok()).any(|thread| thread.state == 'D')
        };
        self.recorder.runs.is_empty()
            && !self.has_backlog()
            && self.publisher.next_expiry().is_none()
            && !(self.recorder.session.stuck_calls() > 0 && is_pinned())
    }

    fn pause(&self) -> Duration {
        let is_waiting =
            self.has_backlog() || (self.lifetime == Lifetime::OnDemand && self.recorder.runs.is_empty());
        let pauses = [
            self.recorder.due_in(),
            self.publisher.next_expiry().map(|at| at.saturating_duration_since(Instant::now())),
            is_waiting.then_some(RECHECK_AFTER),
        ];
        pauses.into_iter().flatten().fold(HEARTBEAT_EVERY, Duration::min)
    }

    /// Open runs stay open in the store, for the next sampler.
    fn shut_down(&mut self) {
        doorbell::remove(&self.runtime);
        for live in &mut self.recorder.runs {
            self.keeper.save(live, true);
        }
        self.keeper.deliver(&[]);
        let pulse = Pulse { is_running: false, ..self.pulse() };
        self.publisher.flush(&self.recorder.runs, pulse, self.recorder.last_gpu_reading);
        self.recorder.is_released = true;
        self.recorder.let_go();
        self.keeper.sync_store();
        let _ = fs::remove_file(self.runtime.pid_file());
    }
}
