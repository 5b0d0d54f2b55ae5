//! The sampler's Unix socket. A caller sends a one-byte request, and the answer comes when the
//! sampler has done it.
//!
//! Hook events go through the inbox. The socket carries one only if that cannot be written, as on a
//! full disk.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::hook_event::HookEvent;
use super::runtime_dir::RuntimeDir;

const NAME: &str = "sampler.sock";
/// In place of a request, this says that a hook event follows, up to the end of the stream.
const EVENT_FOLLOWS: u8 = b'c';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum ControlRequest {
    /// Take the events in the inbox.
    ReadInbox = b'n',
    /// Take a reading now, then save and publish everything.
    Refresh = b'r',
    /// Exit, if a hook started you. A resident sampler wants to take over.
    Yield = b'y',
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    /// What went wrong while the caller waited.
    #[serde(rename = "troubles")]
    pub warnings: Vec<String>,
    pub stuck_driver_calls: usize,
    /// Whether a hook started this sampler.
    pub is_on_demand: bool,
}

/// Calls `act` with a path to the socket. Such a path may have 107 bytes at most, so it leads through
/// the open directory.
fn at_socket<T>(runtime: &RuntimeDir, act: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(runtime.path())?;
    act(format!("/proc/self/fd/{}/{NAME}", dir.as_raw_fd()))
}

/// Sends a request, and waits for the answer.
pub fn request(runtime: &RuntimeDir, request: ControlRequest, until: Instant) -> io::Result<Answer> {
    call(runtime, &[request as u8], until)
}

/// Sends a hook event that could not be posted, and waits for the answer.
pub fn send_event(runtime: &RuntimeDir, event: &HookEvent, until: Instant) -> io::Result<Answer> {
    call(runtime, &[vec![EVENT_FOLLOWS], serde_json::to_vec(event)?].concat(), until)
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
    // A sampler that exits without answering leaves the stream empty.
    serde_json::from_str(&text).map_err(|_| io::ErrorKind::ConnectionAborted.into())
}

/// A process that waits for the sampler's answer.
pub struct Caller {
    pub request: ControlRequest,
    /// The JSON of a hook event that could not be posted.
    pub event: Option<Vec<u8>>,
    stream: UnixStream,
}

impl Caller {
    /// Reads a request. A caller that is slow to send it is dropped, and tries again.
    fn read(mut stream: UnixStream) -> io::Result<Self> {
        let mut byte = [0];
        stream.set_read_timeout(Some(Duration::from_millis(500)))?;
        stream.read_exact(&mut byte)?;
        let mut event = (byte[0] == EVENT_FOLLOWS).then(Vec::new);
        event.as_mut().map(|json| stream.read_to_end(json)).transpose()?;
        // A request of a newer release is taken as one to read the inbox, which does no harm.
        let known =
            [ControlRequest::Refresh, ControlRequest::Yield].into_iter().find(|it| *it as u8 == byte[0]);
        Ok(Self { request: known.unwrap_or(ControlRequest::ReadInbox), event, stream })
    }

    pub fn answer(mut self, answer: &Answer) {
        // The caller may have given up, and must not block the sampler.
        let _ = self.stream.set_nonblocking(true);
        let _ = self.stream.write_all(serde_json::json!(answer).to_string().as_bytes());
    }
}

/// Listens on a thread of its own, and passes on each caller. Only the holder of the sampler's lock
/// may call this.
pub fn listen(runtime: &RuntimeDir, deliver: impl Fn(Caller) + Send + 'static) -> io::Result<()> {
    remove(runtime);
    let listener = at_socket(runtime, UnixListener::bind)?;
    fs::set_permissions(runtime.path().join(NAME), Permissions::from_mode(0o600))?;
    std::thread::Builder::new().name("control".into()).spawn(move || {
        for stream in listener.incoming() {
            match stream {
                Ok(stream) => Caller::read(stream).into_iter().for_each(&deliver),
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
