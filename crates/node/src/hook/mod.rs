//! The prolog and the epilog.
//!
//! The process that Slurm starts only stamps the time, starts a detached worker and waits
//! for it. It touches no file of ours, so nothing can hold it past the deadline. Inside a cgroup
//! of Slurm's the worker ends with it; elsewhere the worker may finish late.

mod worker;

use std::io::{self, BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use config::DEFAULT_HOOK_DEADLINE;
use serde::{Deserialize, Serialize};
use sys::clock::{self, Stamp};
use sys::log::Log;
use sys::{detach, programs};
pub use worker::work;

/// Carries the hook's stamp, and so marks the process that has it as the worker.
const STAMP_VARIABLE: &str = "GPUACCT_HOOK_STAMP";
/// Left for starting up and exiting.
const MARGIN_MS: i64 = 40;
const MAX_WORKERS: usize = 3;

/// A line from the worker to the waiting hook.
#[derive(Serialize, Deserialize)]
enum Message {
    Started,
    DeadlineMs(i64),
    /// During an upgrade, a hook may have a worker of another release, so the name is fixed.
    #[serde(rename = "Trouble")]
    Warning(String),
    Done,
}

/// The hook's stamp, if this process is its worker.
pub fn stamp_of_worker() -> Option<Stamp> {
    serde_json::from_str(&std::env::var(STAMP_VARIABLE).ok()?).ok()
}

/// Runs this same command line as a worker, and returns by the deadline.
pub fn wait_for_worker(role: &'static str) {
    let stamp = Stamp::now();
    let log = Log::unattended(role);
    let mut deadline_ms = clock::millis(DEFAULT_HOOK_DEADLINE);
    // With the same stamp a second worker posts the same event, which counts once.
    for _ in 0..MAX_WORKERS {
        let messages = match start_worker(stamp) {
            Ok(messages) => messages,
            Err(error) => return log.warn(format!("cannot start a worker: {error}")),
        };
        loop {
            let left_ms = stamp.boot_ms + deadline_ms - MARGIN_MS - clock::boot_ms();
            match messages.recv_timeout(Duration::from_millis(left_ms.max(0) as u64)) {
                Ok(Message::Started) => {}
                Ok(Message::DeadlineMs(configured)) => deadline_ms = configured,
                Ok(Message::Warning(text)) => {
                    drop(io::stderr().write_all(format!("gpuacct {role}: {text}\n").as_bytes()))
                }
                Ok(Message::Done) => return,
                Err(RecvTimeoutError::Timeout) => {
                    return log.warn(format!("gave up waiting at the deadline of {deadline_ms} ms"));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    break log.warn("a worker died before it had finished");
                }
            }
        }
    }
}

fn start_worker(stamp: Stamp) -> io::Result<Receiver<Message>> {
    let mut command = detach::command(&programs::runnable_main());
    command.args(std::env::args_os().skip(1)).env(STAMP_VARIABLE, serde_json::json!(stamp).to_string());
    let output = command.stdout(Stdio::piped()).spawn()?.stdout.take();
    let (sender, messages) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let lines =
            output.into_iter().flat_map(|output| BufReader::new(output).lines()).map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_str(&line).ok()).try_for_each(|message| sender.send(message))
    })?;
    Ok(messages)
}
