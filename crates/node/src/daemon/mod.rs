//! The sampler's process: its loop, and when it exits.

mod instance;
pub mod placement;
pub mod role;
mod sampler;
pub mod supervisor;
mod systemd;
mod upgrade_watch;

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use config::Config;
use instance::{Instance, Wakeup};
use role::Role;
use sampler::{RECHECK_AFTER, Sampler};
use storage::store;
use sys::log::Log;
use upgrade_watch::{Installation, UpgradeWatch};

use crate::ipc::control_socket::{self, Answer, ControlRequest};
use crate::publish::Publisher;
use crate::publish::textfile::SamplerStatus;

/// How soon an idle sampler notices that its directory or its executable has gone.
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// The same for one that a hook started, which nobody else will stop.
const LONGEST_PAUSE_ON_DEMAND: Duration = Duration::from_secs(5);
/// NVIDIA's driver 580 leaks a file descriptor each time that it is loaded. After this many times, the
/// sampler starts again as soon as it is idle.
const MOST_DRIVER_STARTS: u32 = 100;

/// Why the loop has ended.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done,
    /// Its runtime directory has been removed. Another sampler may be running, so it writes no more.
    Abandoned,
    /// A signal stopped it with runs open, which a supervisor must not leave unread.
    Interrupted,
    /// It should start again from the installed executable, which may have been replaced.
    Restart,
    /// Its supervisor has died, and another should be started.
    Unsupervised,
}

/// Runs the node's sampler until it has a reason to exit.
fn serve(config: &Config, role: Role, log: &Log) -> io::Result<Exit> {
    if role == Role::Retire && !config.runtime_dir.exists() && !store::path(&config.state_dir).exists() {
        let mut publisher = Publisher::new(config, log);
        publisher.withdraw_textfile(true);
        publisher.flush(&[], SamplerStatus::default(), None);
        return Ok(Exit::Done);
    }
    let upgrades = UpgradeWatch::start();
    let Some(instance) = Instance::take(config, role, log)? else {
        return Ok(Exit::Done);
    };
    if instance.follows_a_crash {
        log.note("the previous sampler was killed or crashed; a new one carries on with its runs");
    }
    let mut daemon = Daemon {
        log,
        off_switch: Config::off_switch(config.path.as_deref()),
        sampler: Sampler::new(config, &instance.runtime, log),
        instance,
        upgrades,
        starting_since: Some(Instant::now()),
    };
    let exit = daemon.run()?;
    Ok(daemon.shut_down(exit))
}

struct Daemon<'a> {
    log: &'a Log,
    off_switch: PathBuf,
    instance: Instance,
    upgrades: UpgradeWatch,
    sampler: Sampler<'a>,
    /// Set until the hook that started this sampler has called, or has had the time to. Until then the
    /// sampler does not exit for want of work, and it keeps its warnings for that hook.
    starting_since: Option<Instant>,
}

impl Daemon<'_> {
    fn run(&mut self) -> io::Result<Exit> {
        let mut pause = Duration::ZERO;
        loop {
            let wakeup = self.instance.wait(pause);
            if self.instance.has_lost_its_directory()? {
                return match self.instance.role {
                    Role::OnDemand => Ok(Exit::Abandoned),
                    _ => Err(io::Error::other("the runtime directory has been removed")),
                };
            }
            let installation = self.upgrades.check();
            let is_off = self.instance.role == Role::Retire || self.off_switch.exists();
            let is_uninstalled = installation == Installation::Removed && !self.sampler.has_runs();
            self.sampler.publisher.withdraw_textfile(is_off || is_uninstalled);
            if let Some(exit) = self.ordered_exit(&wakeup) {
                if is_off {
                    self.sampler.pass(&wakeup, is_off);
                    self.sampler.sync();
                }
                return Ok(if self.sampler.has_runs() { exit } else { Exit::Done });
            }
            let is_stored = self.pass_and_answer(wakeup, is_off);
            if let Some(exit) = self.voluntary_exit(installation, is_stored) {
                return Ok(exit);
            }
            pause = self.pause(installation);
        }
    }

    /// The exit that a signal, another sampler or the role asks for.
    fn ordered_exit(&self, wakeup: &Wakeup) -> Option<Exit> {
        match self.instance.role {
            _ if wakeup.has_stop_signal => Some(Exit::Interrupted),
            Role::Retire => Some(Exit::Done),
            Role::OnDemand if wakeup.has_request(ControlRequest::Yield) => Some(Exit::Done),
            _ => None,
        }
    }

    /// Makes one pass and answers the callers. Returns false if a run's start or end is not yet stored.
    fn pass_and_answer(&mut self, wakeup: Wakeup, is_off: bool) -> bool {
        let warnings_from = self.starting_since.unwrap_or_else(Instant::now);
        // This is decided before the pass, because the hook may call during a long one.
        self.starting_since.take_if(|since| !wakeup.callers.is_empty() || since.elapsed() > RECHECK_AFTER);
        let is_stored = self.sampler.pass(&wakeup, is_off);
        for caller in wakeup.callers {
            caller.answer(&Answer {
                warnings: self.log.warnings_since(warnings_from),
                stuck_driver_calls: self.sampler.status().stuck_driver_calls,
                is_on_demand: self.is_on_demand(),
            });
        }
        if self.starting_since.is_none() {
            self.sampler.sync_when_due(self.is_on_demand());
        }
        self.log.flush_repeats(false);
        is_stored
    }

    /// The exit of a sampler that has nothing left to do, or that should make way for a new process.
    fn voluntary_exit(&self, installation: Installation, is_stored: bool) -> Option<Exit> {
        let exits_when_idle = self.is_on_demand() || installation == Installation::Removed;
        if exits_when_idle && self.starting_since.is_none() && self.sampler.is_idle() {
            Some(Exit::Done)
        } else if is_stored && self.instance.has_lost_its_supervisor() {
            Some(Exit::Unsupervised)
        } else {
            let has_leaked = self.sampler.driver_starts() >= MOST_DRIVER_STARTS
                && installation == Installation::Unchanged
                && self.sampler.is_idle();
            (is_stored && (installation == Installation::Replaced || has_leaked)).then_some(Exit::Restart)
        }
    }

    fn pause(&self, installation: Installation) -> Duration {
        let longest = match self.instance.role {
            _ if installation == Installation::Changing => RECHECK_AFTER,
            Role::OnDemand if self.starting_since.is_some() => RECHECK_AFTER,
            Role::OnDemand if !self.sampler.has_runs() => LONGEST_PAUSE_ON_DEMAND,
            _ => LONGEST_PAUSE,
        };
        self.sampler.next_pass_in().map_or(longest, |pause| pause.min(longest))
    }

    fn is_on_demand(&self) -> bool {
        self.instance.role == Role::OnDemand
    }

    /// Saves everything. Open runs stay open in the store, for the next sampler.
    fn shut_down(&mut self, exit: Exit) -> Exit {
        if exit == Exit::Abandoned {
            return exit;
        }
        control_socket::remove(&self.instance.runtime);
        self.sampler.stop();
        let _ = fs::remove_file(self.instance.runtime.pid_file());
        // The new program would know nothing of a signal that has come meanwhile.
        let is_signalled = || self.instance.wait(Duration::ZERO).has_stop_signal;
        if exit == Exit::Restart && is_signalled() { Exit::Interrupted } else { exit }
    }
}
