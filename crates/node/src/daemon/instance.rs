//! Becoming the node's one sampler: its lock, its limits, and what wakes it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use config::Config;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, getppid};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use sys::files;
use sys::log::Log;

use crate::ipc::control_socket::{self, Caller, ControlRequest};
use crate::ipc::runtime_dir::RuntimeDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    UntilStopped,
    /// Started by a hook; it exits when it has nothing left to do.
    OnDemand,
    /// It stops any other, ends the open runs, removes what was published, and exits.
    Last,
}

enum Wake {
    Caller(Caller),
    Stop,
}

pub struct Instance {
    pub lifetime: Lifetime,
    pub runtime: RuntimeDir,
    lock: File,
    parent: Pid,
    wakes: Receiver<Wake>,
}

impl Instance {
    /// `None` where another sampler makes this one needless.
    pub fn take(config: &Config, lifetime: Lifetime, log: &Log) -> io::Result<Option<Self>> {
        let parent = getppid();
        umask(Mode::from_bits_truncate(0o022));
        // Every waiting hook holds a descriptor.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        // Before there are threads, which inherit it.
        if let Err(error) = keep_to(&config.sampler_cpus) {
            log.warn(format!("cannot keep to `sampler_cpus` {:?}: {error}", config.sampler_cpus));
        }
        let runtime = RuntimeDir::new(&config.runtime_dir);
        let Some(lock) = lock(&runtime, lifetime)? else {
            return Ok(None);
        };
        let (sender, wakes) = mpsc::channel();
        let (mut signals, stop) = (Signals::new([SIGTERM, SIGINT, SIGHUP])?, sender.clone());
        std::thread::Builder::new()
            .name("signals".into())
            .spawn(move || signals.forever().try_for_each(|_| stop.send(Wake::Stop)))?;
        // On a full disk, jobs can be recorded without these, but a dead sampler's pid must not stay.
        let _ = fs::remove_file(runtime.pid_file());
        let pid = format!("{}\n", std::process::id());
        if let Err(error) =
            runtime.remember(config).and(files::replace(&runtime.pid_file(), pid.as_bytes(), 0o644))
        {
            log.warn(format!("cannot write to {}: {error}", runtime.path().display()));
        }
        control_socket::listen(&runtime, move |caller| drop(sender.send(Wake::Caller(caller))))?;
        Ok(Some(Self { lifetime, runtime, lock, parent, wakes }))
    }

    /// Sleeps for at most this long. Returns who rang, and whether a signal said to stop.
    pub fn wait(&self, pause: Duration) -> (Vec<Caller>, bool) {
        let (mut callers, mut must_stop) = (Vec::new(), false);
        for wake in self.wakes.recv_timeout(pause).into_iter().chain(self.wakes.try_iter()) {
            match wake {
                Wake::Caller(caller) => callers.push(caller),
                Wake::Stop => must_stop = true,
            }
        }
        (callers, must_stop)
    }

    pub fn has_lost_its_directory(&self) -> io::Result<bool> {
        Ok(self.lock.metadata()?.nlink() == 0)
    }

    pub fn has_lost_its_supervisor(&self) -> bool {
        self.lifetime == Lifetime::OnDemand && getppid() != self.parent
    }
}

fn keep_to(cpus: &[usize]) -> nix::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|cpu| set.set(*cpu))?;
    if cpus.is_empty() { Ok(()) } else { sched_setaffinity(Pid::from_raw(0), &set) }
}

fn lock(runtime: &RuntimeDir, lifetime: Lifetime) -> io::Result<Option<File>> {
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
        if control_socket::ring(runtime, ControlRequest::Yield, until).is_ok() {
            let Some(pid) = runtime.sampler_pid().filter(|_| lifetime == Lifetime::Last) else {
                break;
            };
            kill(pid, Signal::SIGTERM)?;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let pid = runtime.sampler_pid().map(|pid| format!(", with pid {pid}")).unwrap_or_default();
    Err(io::Error::other(format!("another sampler is running{pid}")))
}
