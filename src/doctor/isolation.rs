//! Running each check as a copy of this program.
//!
//! A thread would not do: one that is stuck in the kernel keeps its whole process from exiting,
//! and a driver that crashes takes the process with it.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use model::text::plain;
use nix::sys::prctl;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use sys::detach;
use wait_timeout::ChildExt;

use super::Check;
use super::finding::{Finding, Level, Message, reaching, tell};

/// Names a check, and so marks the process that has it as that check's.
pub(super) const CHECK_VARIABLE: &str = "GPUACCT_DOCTOR_CHECK";
const PROCESS_NAME: &std::ffi::CStr = c"gpuacct-doctor";
/// For killed processes to go, and the driver's files to be closed with them.
const TIME_TO_DIE: Duration = Duration::from_secs(2);

/// The check that this process was started for, if it was.
pub fn assigned_check() -> Option<Check> {
    let name = std::env::var(CHECK_VARIABLE).ok()?;
    Check::value_variants().iter().copied().chain([Check::Job]).find(|check| check.name() == name)
}

/// The whole life of a check's process.
pub fn work(check: impl FnOnce()) {
    let _ = prctl::set_name(PROCESS_NAME);
    let _ = detach::end_with_parent();
    check();
    tell(&Message::Done);
}

/// Waits while an earlier check has been killed and still cannot end, as happens in a hung driver.
/// A health check that runs every few minutes would otherwise leave one more each time.
pub(super) fn wait_for_stuck_checks(proc_root: &Path) {
    let is_stuck = |dir: &Path| {
        let read = |name| std::fs::read_to_string(dir.join(name)).ok();
        read("comm").filter(|name| name.trim_end().as_bytes() == PROCESS_NAME.to_bytes())?;
        let status = read("status")?;
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let is_ours = field("Uid:")?.split('\t').next()? == nix::unistd::getuid().to_string();
        let is_killed = u64::from_str_radix(field("ShdPnd:")?, 16).ok()? >> (libc::SIGKILL - 1) & 1 == 1;
        let has_ended = field("State:")?.starts_with('Z') && field("Threads:")? == "1";
        Some(is_ours && is_killed && !has_ended)
    };
    for process in std::fs::read_dir(proc_root).into_iter().flatten().flatten() {
        while is_stuck(&process.path()) == Some(true) {
            reaching(format!(
                "the driver, in which process {} is still stuck,",
                process.file_name().display()
            ));
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

struct Running {
    check: Check,
    process: io::Result<Child>,
    findings: Vec<Finding>,
    reaching: String,
    is_done: bool,
    /// Whether its output has ended, with or without [`Message::Done`].
    is_silent: bool,
}

/// Runs the checks at once, with this same command line, and returns soon after `timeout`.
pub fn run(checks: &[Check], timeout: Duration) -> Vec<(Check, Finding)> {
    let (began, (sender, messages)) = (Instant::now(), mpsc::channel());
    let start = |(position, check): (usize, &Check)| {
        let process = spawn(*check, position, sender.clone());
        let (is_silent, reaching) = (process.is_err(), "the check".to_owned());
        Running { check: *check, process, findings: Vec::new(), reaching, is_done: false, is_silent }
    };
    let mut all: Vec<Running> = checks.iter().enumerate().map(start).collect();
    while all.iter().any(|running| !running.is_done && !running.is_silent)
        && let Ok((position, message)) = messages.recv_timeout(timeout.saturating_sub(began.elapsed()))
    {
        let running = &mut all[position];
        match message {
            Some(Message::Reaching(subject)) => running.reaching = subject,
            Some(Message::Progress(news)) => drop(writeln!(io::stderr(), "{}", plain(&news))),
            Some(Message::Found(finding)) => running.findings.push(finding),
            Some(Message::Done) => running.is_done = true,
            None => running.is_silent = true,
        }
    }
    for process in all.iter().filter_map(|running| running.process.as_ref().ok()) {
        let _ = killpg(Pid::from_raw(process.id() as i32), Signal::SIGKILL);
    }
    let until = Instant::now() + TIME_TO_DIE;
    let mut findings: Vec<(Check, Finding)> = Vec::new();
    for mut running in all {
        let failure = running.conclude(timeout, until);
        for finding in running.findings.into_iter().chain(failure) {
            // A broken configuration stops every check in the same way.
            if findings.iter().all(|(_, earlier)| *earlier != finding) {
                findings.push((running.check, finding));
            }
        }
    }
    findings
}

/// Each message is sent with `position`, and then `None` at the end of the output.
fn spawn(check: Check, position: usize, sender: Sender<(usize, Option<Message>)>) -> io::Result<Child> {
    let mut command = detach::command(&sys::programs::runnable_main());
    command.args(std::env::args_os().skip(1)).env(CHECK_VARIABLE, check.name()).stdout(Stdio::piped());
    // The sampler has to find the driver without it.
    if check == Check::Gpus {
        command.env_remove("LD_LIBRARY_PATH");
    }
    let mut process = command.spawn()?;
    let output = BufReader::new(process.stdout.take().expect("it is piped"));
    std::thread::Builder::new().spawn(move || {
        let messages =
            output.split(b'\n').map_while(Result::ok).filter_map(|line| serde_json::from_slice(&line).ok());
        messages.map(Some).chain([None]).try_for_each(|message| sender.send((position, message)))
    })?;
    Ok(process)
}

impl Running {
    /// Reaps the process. Returns the fault of one that did not finish.
    fn conclude(&mut self, timeout: Duration, until: Instant) -> Option<Finding> {
        let (subject, left) = (&self.reaching, until.saturating_duration_since(Instant::now()));
        let ending = self.process.as_mut().map(|process| process.wait_timeout(left).ok().flatten());
        let (message, mend) = match ending {
            _ if self.is_done => return None,
            Err(error) => (
                format!("cannot start a check: {error}"),
                "See whether the host is out of memory or processes",
            ),
            Ok(Some(status)) if self.is_silent => (
                format!("the check ended with {status} while it asked {subject}"),
                "See `dmesg` for the cause",
            ),
            Ok(_) => (
                format!("{subject} did not answer within {}", humantime::format_duration(timeout)),
                "Look for a hung driver, mount or server in `dmesg`. If it is only slow, raise --timeout",
            ),
        };
        Some(Finding { level: Level::Fault, message, mend: Some(mend.to_owned()) })
    }
}
