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
use super::role::Role;
use super::systemd;
use crate::ipc::control_socket::{self, Answer, ControlRequest};
use crate::ipc::hook_event::HookEvent;
use crate::ipc::runtime_dir::RuntimeDir;

/// The exit status with which an on-demand sampler asks to be started again.
pub const RESTART_STATUS: u8 = 75;
const START_AGAIN_AFTER: Duration = Duration::from_millis(250);
const POLL_EVERY: Duration = Duration::from_millis(2);
/// After this many samplers in a row have died early, trying again is left to the next hook.
const MAX_FAILURES: u32 = 5;
const SHORT_LIFE: Duration = Duration::from_secs(10);

/// Tells the sampler of a hook event and waits for its answer, starting a sampler if none runs.
/// `unposted` is the event, if it could not be put in the inbox.
pub fn notify_or_start(
    runtime: &RuntimeDir,
    unposted: Option<&HookEvent>,
    config: &Config,
    until: Instant,
) -> io::Result<Answer> {
    let mut started: Option<Instant> = None;
    let mut pause = POLL_EVERY;
    loop {
        let answer = match unposted {
            Some(event) => control_socket::send_event(runtime, event, until),
            None => control_socket::request(runtime, ControlRequest::ReadInbox, until),
        };
        if answer.is_ok() || Instant::now() >= until {
            return answer;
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
            let mut command = Role::Supervisor.command(detach::command, path);
            command.stdin(lock).current_dir("/").env_clear();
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

/// Runs samplers until one exits of its own accord. Standard input is the supervisor's lock.
pub fn supervise(config: Option<&Path>, log: &Log) {
    let mut failures = 0;
    // Once the lock's file is gone, so is the runtime directory.
    while nix::sys::stat::fstat(io::stdin()).is_ok_and(|lock| lock.st_nlink > 0) {
        let began = Instant::now();
        let mut command = Role::OnDemand.command(|path| Command::new(path), config);
        match command.stdin(Stdio::null()).status() {
            Ok(status) if status.success() => return,
            Ok(status) if status.code() == Some(RESTART_STATUS.into()) => continue,
            Ok(status) => {
                log.warn(format!("the sampler ended with {status}"));
                if status.signal() == Some(Signal::SIGKILL as i32) {
                    continue;
                }
            }
            // An installer may be writing it.
            Err(error) => log.warn(format!("cannot start {}: {error}", command.get_program().display())),
        }
        failures = if began.elapsed() < SHORT_LIFE { failures + 1 } else { 1 };
        if failures == MAX_FAILURES {
            log.warn("the sampler keeps failing; the next hook will try again");
            return;
        }
        sleep(START_AGAIN_AFTER * failures);
    }
}
