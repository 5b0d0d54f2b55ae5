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
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use model::text::plain;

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
    /// When each message was last written, and when it last came up.
    recent: Arc<Mutex<HashMap<String, (Instant, Instant)>>>,
}

impl Log {
    pub fn unattended(role: &'static str) -> Self {
        Self { role: Some(role), ..Self::default() }
    }

    pub fn with_file_in(self, state_dir: &Path) -> Self {
        Self { file: Some(state_dir.join(FILE_NAME)), ..self }
    }

    /// Never fails, and says the same thing at most once in ten minutes.
    pub fn warn(&self, message: impl Display) {
        let message = plain(&message.to_string().replace('\n', " "));
        if self.is_repeat(&message) {
            return;
        }
        let Some(role) = self.role else {
            let _ = writeln!(io::stderr(), "gpuacct: {message}");
            return;
        };
        let _ = writeln!(io::stderr(), "gpuacct {role}: {message}");
        let _ = to_syslog(role, &message);
        if let Some(file) = &self.file {
            let _ = to_file(file, role, &message);
        }
    }

    fn is_repeat(&self, message: &str) -> bool {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.retain(|_, (written, _)| written.elapsed() < REPEAT_AFTER);
        let now = Instant::now();
        let is_repeat = recent.contains_key(message);
        recent.entry(message.to_owned()).or_insert((now, now)).1 = now;
        is_repeat
    }

    /// All that came up since then, repeats included.
    pub fn raised_since(&self, since: Instant) -> Vec<String> {
        let recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent
            .iter()
            .filter(|(_, (_, raised))| *raised >= since)
            .map(|(message, _)| message.clone())
            .collect()
    }
}

/// Unlike syslog(3), this cannot block on a stalled log daemon.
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
