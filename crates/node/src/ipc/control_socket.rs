//! The sampler's Unix socket. A ring says "look", and the answer "done".
//!
//! It carries data only for a hook that cannot post its notice, as on a full disk.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::runtime_dir::RuntimeDir;

const NAME: &str = "sampler.sock";
/// In place of a ring: a notice follows, up to the end of the stream.
const CARRYING: u8 = b'c';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum ControlRequest {
    /// There is a notice in the inbox.
    HookEvent = b'n',
    /// Take a reading now, then save and publish everything.
    Refresh = b'r',
    /// A sampler that is there to stay wants to take over from one that a hook started.
    Yield = b'y',
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    /// What went wrong while the caller waited.
    pub troubles: Vec<String>,
    pub stuck_driver_calls: usize,
    /// Whether a hook started this sampler.
    pub is_on_demand: bool,
}

/// A socket's path may have 107 bytes at most, so it is reached through its open directory.
fn at_socket<T>(runtime: &RuntimeDir, act: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(runtime.path())?;
    act(format!("/proc/self/fd/{}/{NAME}", dir.as_raw_fd()))
}

pub fn ring(runtime: &RuntimeDir, ring: ControlRequest, until: Instant) -> io::Result<Answer> {
    call(runtime, &[ring as u8], until)
}

pub fn carry(runtime: &RuntimeDir, notice: &[u8], until: Instant) -> io::Result<Answer> {
    call(runtime, &[&[CARRYING], notice].concat(), until)
}

fn call(runtime: &RuntimeDir, message: &[u8], until: Instant) -> io::Result<Answer> {
    let mut stream = at_socket(runtime, UnixStream::connect)?;
    stream.write_all(message)?;
    stream.shutdown(Shutdown::Write)?;
    stream.set_read_timeout(Some(
        until.saturating_duration_since(Instant::now()).max(Duration::from_millis(1)),
    ))?;
    let text = io::read_to_string(stream).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => io::ErrorKind::TimedOut.into(),
        _ => error,
    })?;
    // A sampler that exits with the ring unanswered leaves the stream empty.
    serde_json::from_str(&text).map_err(|_| io::ErrorKind::ConnectionAborted.into())
}

pub struct Caller {
    pub ring: ControlRequest,
    pub notice: Option<Vec<u8>>,
    stream: UnixStream,
}

impl Caller {
    pub fn answer(mut self, answer: &Answer) {
        // A caller that has given up is none of our concern.
        let _ = self.stream.set_nonblocking(true);
        let _ = self.stream.write_all(serde_json::json!(answer).to_string().as_bytes());
    }
}

/// Passes on each ring from a thread of its own. Only the holder of the sampler's lock may call this.
pub fn listen(runtime: &RuntimeDir, deliver: impl Fn(Caller) + Send + 'static) -> io::Result<()> {
    remove(runtime);
    let listener = at_socket(runtime, UnixListener::bind)?;
    fs::set_permissions(runtime.path().join(NAME), Permissions::from_mode(0o600))?;
    let greet = |mut stream: UnixStream| {
        let mut byte = [0];
        stream.set_read_timeout(Some(Duration::from_millis(500))).ok()?;
        // A slow caller is dropped, and rings again; it may not have said what it carries.
        stream.read_exact(&mut byte).ok()?;
        let mut notice = (byte[0] == CARRYING).then(Vec::new);
        notice.as_mut().map(|notice| stream.read_to_end(notice)).transpose().ok()?;
        // Whoever rang in a way that we do not know has at least posted a notice.
        let ring =
            [ControlRequest::Refresh, ControlRequest::Yield].into_iter().find(|ring| *ring as u8 == byte[0]);
        Some(Caller { ring: ring.unwrap_or(ControlRequest::HookEvent), notice, stream })
    };
    std::thread::Builder::new().name("doorbell".into()).spawn(move || {
        for stream in listener.incoming() {
            match stream {
                Ok(stream) => greet(stream).into_iter().for_each(&deliver),
                // Out of descriptors, until some callers have had their answer.
                Err(_) => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    })?;
    Ok(())
}

pub fn remove(runtime: &RuntimeDir) {
    let _ = fs::remove_file(runtime.path().join(NAME));
}
