//! Starting the sampler from a hook, and keeping it running where systemd does not.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use config::Config;
use nix::sys::signal::Signal;
use sys::detach;
use sys::log::{Log, SYSLOG_VARIABLE};

use super::placement::Starter;
use super::systemd;
use crate::ipc::control_socket::{Answer, ControlRequest, carry, ring};
use crate::ipc::runtime_dir::RuntimeDir;

/// With this a sampler that was told to stop asks for a successor.
pub const RESTART_STATUS: u8 = 75;
const START_AGAIN_AFTER: Duration = Duration::from_millis(250);
const POLL_EVERY: Duration = Duration::from_millis(2);
/// After this many short lives in a row, trying again is left to the next hook.
const MAX_FAILURES: u32 = 5;
const SHORT_LIFE: Duration = Duration::from_secs(10);

/// Rings until a sampler answers, starting one where there is none. `unposted` is a notice
/// that could not be put in the inbox.
pub fn ring_or_start(
    runtime: &RuntimeDir,
    unposted: Option<&[u8]>,
    config: &Config,
    until: Instant,
) -> io::Result<Answer> {
    let mut started: Option<Instant> = None;
    let mut pause = POLL_EVERY;
    loop {
        match unposted.map_or_else(
            || ring(runtime, ControlRequest::HookEvent, until),
            |notice| carry(runtime, notice, until),
        ) {
            Err(_) if Instant::now() < until => {}
            outcome => return outcome,
        }
        if started.is_none_or(|at| at.elapsed() > START_AGAIN_AFTER) && start(runtime, config)? {
            started = Some(Instant::now());
        }
        sleep(pause);
        pause = (pause + pause / 4).min(50 * POLL_EVERY);
    }
}

/// Has an on-demand sampler started, by systemd or under a supervisor. Returns false if another
/// process is seeing to that.
pub fn start(runtime: &RuntimeDir, config: &Config) -> io::Result<bool> {
    // Of many hooks at once, only the holder of this lock acts. A supervisor inherits it.
    let Some(lock) = runtime.try_lock("supervisor.lock")? else {
        return Ok(false);
    };
    let path = config.path.as_deref();
    match Starter::for_this_process(&config.host.proc_root) {
        Starter::Systemd => systemd::start(runtime, path)?,
        Starter::Itself => {
            let mut command = detach::command(&detach::own_path());
            with_sampler_args(&mut command, "--supervise", path).stdin(lock).current_dir("/").env_clear();
            command
                .envs(std::env::var_os(SYSLOG_VARIABLE).map(|socket| (SYSLOG_VARIABLE, socket)))
                .spawn()?;
        }
        Starter::Nobody => {
            return Err(io::Error::other(
                "none runs, and none was started: this hook is inside a job's cgroup, where a sampler would \
                 keep the job from ending, and there is no systemd to ask. Start `gpuacct sampler` at boot",
            ));
        }
    }
    Ok(true)
}

pub(super) fn with_sampler_args<'a>(
    command: &'a mut Command,
    role: &str,
    config: Option<&Path>,
) -> &'a mut Command {
    command.args(["sampler", role]).args(config.into_iter().flat_map(|path| ["--config".as_ref(), path]))
}

/// Runs samplers until one exits of its own accord. Standard input is the supervisor's lock.
pub fn supervise(config: Option<&Path>) {
    let log = Log::unattended("sampler");
    let mut failures = 0;
    // Once the lock's file is gone, so is the runtime directory.
    while nix::sys::stat::fstat(io::stdin()).is_ok_and(|lock| lock.st_nlink > 0) {
        let began = Instant::now();
        let program = detach::own_path();
        let mut command = Command::new(&program);
        match with_sampler_args(&mut command, "--on-demand", config).stdin(Stdio::null()).status() {
            Ok(status) if status.success() => return,
            Ok(status) if status.code() == Some(RESTART_STATUS.into()) => continue,
            Ok(status) => {
                log.warn(format!("the sampler ended with {status}"));
                if status.signal() == Some(Signal::SIGKILL as i32) {
                    continue;
                }
            }
            // An installer may be writing it.
            Err(error) => log.warn(format!("cannot start {}: {error}", program.display())),
        }
        failures = if began.elapsed() < SHORT_LIFE { failures + 1 } else { 1 };
        if failures == MAX_FAILURES {
            return;
        }
        sleep(START_AGAIN_AFTER * failures);
    }
}
