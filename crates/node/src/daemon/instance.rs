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

use super::role::Role;
use crate::ipc::control_socket::{self, Caller, ControlRequest};
use crate::ipc::runtime_dir::RuntimeDir;
use crate::settings;

enum Wake {
    Caller(Caller),
    Stop,
}

/// What has come since the sampler last looked.
#[derive(Default)]
pub struct Wakeup {
    pub callers: Vec<Caller>,
    pub has_stop_signal: bool,
}

impl Wakeup {
    pub fn has_request(&self, request: ControlRequest) -> bool {
        self.callers.iter().any(|caller| caller.request == request)
    }
}

pub struct Instance {
    pub role: Role,
    /// Whether the previous sampler was killed or crashed, and so left its pid file.
    pub follows_a_crash: bool,
    pub runtime: RuntimeDir,
    lock: File,
    parent: Pid,
    wakes: Receiver<Wake>,
}

impl Instance {
    /// Takes the sampler's lock and starts listening. `None` if another sampler makes this one needless.
    pub fn take(config: &Config, role: Role, log: &Log) -> io::Result<Option<Self>> {
        let parent = getppid();
        umask(Mode::from_bits_truncate(0o022));
        // Every waiting hook holds a descriptor.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        // This comes before any thread is started, because threads inherit it.
        if let Err(error) = pin_to_cpus(&config.sampler_cpus) {
            log.warn(format!("cannot keep to `sampler_cpus` {:?}: {error}", config.sampler_cpus));
        }
        let runtime = RuntimeDir::new(&config.runtime_dir);
        let Some(lock) = lock(&runtime, role)? else {
            return Ok(None);
        };
        let (sender, wakes) = mpsc::channel();
        let (mut signals, stop) = (Signals::new([SIGTERM, SIGINT, SIGHUP])?, sender.clone());
        std::thread::Builder::new()
            .name("signals".into())
            .spawn(move || signals.forever().try_for_each(|_| stop.send(Wake::Stop)))?;
        // On a full disk, jobs can be recorded without these, but a dead sampler's pid must not stay.
        let follows_a_crash = fs::remove_file(runtime.pid_file()).is_ok();
        let pid = format!("{}\n", std::process::id());
        if let Err(error) = settings::remember(&runtime, config).and(files::replace(
            &runtime.pid_file(),
            pid.as_bytes(),
            0o644,
        )) {
            log.warn(format!("cannot write to {}: {error}", runtime.path().display()));
        }
        control_socket::listen(&runtime, move |caller| drop(sender.send(Wake::Caller(caller))))?;
        Ok(Some(Self { role, follows_a_crash, runtime, lock, parent, wakes }))
    }

    /// Sleeps until a caller or a signal comes, for at most `pause`.
    pub fn wait(&self, pause: Duration) -> Wakeup {
        let mut wakeup = Wakeup::default();
        for wake in self.wakes.recv_timeout(pause).into_iter().chain(self.wakes.try_iter()) {
            match wake {
                Wake::Caller(caller) => wakeup.callers.push(caller),
                Wake::Stop => wakeup.has_stop_signal = true,
            }
        }
        wakeup
    }

    pub fn has_lost_its_directory(&self) -> io::Result<bool> {
        Ok(self.lock.metadata()?.nlink() == 0)
    }

    pub fn has_lost_its_supervisor(&self) -> bool {
        self.role == Role::OnDemand && getppid() != self.parent
    }
}

fn pin_to_cpus(cpus: &[usize]) -> nix::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|cpu| set.set(*cpu))?;
    if cpus.is_empty() { Ok(()) } else { sched_setaffinity(Pid::from_raw(0), &set) }
}

fn lock(runtime: &RuntimeDir, role: Role) -> io::Result<Option<File>> {
    const NAME: &str = "sampler.lock";
    if role == Role::OnDemand {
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
        // An on-demand sampler exits without an answer. One that answers is resident.
        if control_socket::request(runtime, ControlRequest::Yield, until).is_ok() {
            let Some(pid) = runtime.sampler_pid().filter(|_| role == Role::Retire) else {
                break;
            };
            kill(pid, Signal::SIGTERM)?;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let pid = runtime.sampler_pid().map(|pid| format!(", with pid {pid}")).unwrap_or_default();
    Err(io::Error::other(format!("another sampler is running{pid}")))
}
