//! Where hooks and the sampler say what went wrong: standard error, syslog and a file.
//!
//! Slurm drops the output of a hook that exits 0, so standard error alone would reach nobody.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use model::metrics::human;
use model::text::plain;
use parking_lot::Mutex;

use crate::files;

/// Names another socket than `/dev/log`.
pub const SYSLOG_VARIABLE: &str = "GPUACCT_SYSLOG";
/// Facility daemon, severity warning.
const SYSLOG_PRIORITY: u8 = 28;
const FILE_NAME: &str = "gpuacct.log";
const MAX_FILE_BYTES: u64 = 1 << 20;
const REPEAT_AFTER: Duration = Duration::from_mins(10);

#[derive(Clone, Default)]
pub struct Log {
    /// Set for the unattended roles, whose messages also go to syslog.
    role: Option<&'static str>,
    file: Option<PathBuf>,
    history: Arc<Mutex<History>>,
}

impl Log {
    pub fn unattended(role: &'static str) -> Self {
        Self { role: Some(role), ..Self::default() }
    }

    pub fn with_file_in(self, state_dir: &Path) -> Self {
        Self { file: Some(state_dir.join(FILE_NAME)), ..self }
    }

    /// Logs a problem. A hook that is waiting for the sampler prints it too.
    ///
    /// Logging never fails. A message is written once in ten minutes, and its repeats are counted.
    pub fn warn(&self, message: impl Display) {
        self.add(message, true);
    }

    /// Logs an event that is no concern of a waiting hook, such as a recovery.
    pub fn note(&self, message: impl Display) {
        self.add(message, false);
    }

    /// Logs the result of something that is tried again until it works: each failure, and then the
    /// first success. `subject` names it, as in "delivery".
    pub fn outcome<T>(&self, subject: &str, result: Result<T, impl Display>) -> Option<T> {
        match &result {
            Ok(_) => {
                let failures = self.history.lock().failures.remove(subject);
                if let Some(count) = failures {
                    self.note(format!("{subject} works again, after {}", human::count(count, "failure")));
                }
            }
            Err(error) => {
                *self.history.lock().failures.entry(subject.to_owned()).or_default() += 1;
                self.warn(error);
            }
        }
        result.ok()
    }

    /// Writes the counts of repeats that are due. A process that is about to exit asks for `all`.
    pub fn flush_repeats(&self, all: bool) {
        let now = Instant::now();
        let lines = self.history.lock().expire(if all { now + REPEAT_AFTER } else { now });
        lines.iter().for_each(|line| self.write(line));
    }

    /// The warnings that have come up since then, including those that were only counted.
    pub fn warnings_since(&self, since: Instant) -> Vec<String> {
        let history = self.history.lock();
        let recent = history.recent.iter().filter(|(_, seen)| seen.warned_at >= Some(since));
        recent.map(|(message, _)| message.clone()).collect()
    }

    fn add(&self, message: impl Display, is_warning: bool) {
        let message = plain(&message.to_string().replace('\n', " "));
        self.flush_repeats(false);
        if self.history.lock().add(&message, is_warning, Instant::now()) {
            self.write(&message);
        }
    }

    fn write(&self, message: &str) {
        let Some(role) = self.role else {
            let _ = writeln!(io::stderr(), "gpuacct: {message}");
            return;
        };
        let _ = writeln!(io::stderr(), "gpuacct {role}: {message}");
        let _ = to_syslog(role, message);
        if let Some(file) = &self.file {
            let _ = to_file(file, role, message);
        }
    }
}

#[derive(Default)]
struct History {
    /// The messages that were written in the last ten minutes.
    recent: HashMap<String, Seen>,
    /// How often each subject of [`Log::outcome`] has failed since it last worked.
    failures: HashMap<String, usize>,
}

struct Seen {
    written_at: Instant,
    /// When it last came up as a warning.
    warned_at: Option<Instant>,
    count: usize,
}

impl History {
    /// Counts a message. Returns whether it is new, and so must be written.
    fn add(&mut self, message: &str, is_warning: bool, now: Instant) -> bool {
        let first = Seen { written_at: now, warned_at: None, count: 0 };
        let seen = self.recent.entry(message.to_owned()).or_insert(first);
        seen.count += 1;
        seen.warned_at = is_warning.then_some(now);
        seen.count == 1
    }

    /// Forgets the messages that are ten minutes old. Returns a line for each that was repeated.
    fn expire(&mut self, now: Instant) -> Vec<String> {
        let expired = self.recent.extract_if(|_, seen| now >= seen.written_at + REPEAT_AFTER);
        let repeated = expired.filter(|(_, seen)| seen.count > 1);
        repeated
            .map(|(message, seen)| format!("repeated {}: {message}", human::count(seen.count - 1, "time")))
            .collect()
    }
}

/// Sends a line to syslog. Unlike syslog(3), this cannot block on a stalled log daemon.
fn to_syslog(role: &str, message: &str) -> io::Result<usize> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    let line = format!("<{SYSLOG_PRIORITY}>gpuacct[{}]: {role}: {message}", std::process::id());
    socket.send_to(line.as_bytes(), std::env::var_os(SYSLOG_VARIABLE).unwrap_or("/dev/log".into()))
}

fn to_file(path: &Path, role: &str, message: &str) -> io::Result<()> {
    files::create_dirs(path.parent().unwrap_or(path))?;
    if path.metadata().is_ok_and(|file| file.len() > MAX_FILE_BYTES) {
        fs::rename(path, path.with_extension("log.1"))?;
    }
    let line = format!("{:.0} {role}: {message}\n", Timestamp::now());
    let mut file = OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
    file.write_all(line.as_bytes())
}

/// The log file's lines from a time on, oldest first, each as its time and `role: message`.
pub fn written_since(state_dir: &Path, since: Timestamp) -> io::Result<Vec<(Timestamp, String)>> {
    let bytes = match fs::read(state_dir.join(FILE_NAME)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read?,
    };
    let entry = |line: &str| {
        let (time, message) = line.split_once(' ')?;
        Some((time.parse().ok().filter(|time| *time >= since)?, message.to_owned()))
    };
    Ok(String::from_utf8_lossy(&bytes).lines().filter_map(entry).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_counted_for_ten_minutes() {
        let mut history = History::default();
        let start = Instant::now();
        let written = ["full", "full", "locked", "full"].map(|message| history.add(message, true, start));
        assert_eq!(written, [true, false, true, false]);
        assert_eq!(history.expire(start + REPEAT_AFTER / 2), Vec::<String>::new());
        assert_eq!(history.expire(start + REPEAT_AFTER), ["repeated 2 times: full"]);
        assert!(history.add("full", true, start + REPEAT_AFTER));
    }

    #[test]
    fn a_recovery_is_logged_once_and_is_no_warning() {
        let log = Log::default();
        let start = Instant::now();
        for result in [Ok(()), Err("away"), Err("away"), Ok(()), Ok(())] {
            assert_eq!(log.outcome("delivery", result), result.ok());
        }
        assert_eq!(log.warnings_since(start), ["away"]);
        let history = log.history.lock();
        assert_eq!(history.recent.len(), 2);
        assert_eq!(history.recent["delivery works again, after 2 failures"].count, 1);
    }
}
