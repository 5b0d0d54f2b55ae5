//! Several tasks of one step on one node, each under `gpuacct run`, with one recorder.
//!
//! The first to bind the step's socket leads. The others name their GPUs, wait for the
//! start snapshot, run their commands, and say what those used. The socket is in the
//! abstract namespace, so it needs no directory and is gone with its process.

use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use model::GpuIdentity;
use nix::sys::socket::{getsockopt, sockopt};
use probes::gpu::Opener;
use probes::gpu::remote::{self, Line};
use probes::host::{Companions, Environ, Reaped};
use serde::{Deserialize, Serialize};

/// Tasks start together, so one that has not knocked by then does not run gpuacct.
const KNOCKING: Duration = Duration::from_secs(5);
/// After its knock, a task waits for its driver.
const GATHERING: Duration = Duration::from_secs(30);
/// While a task whose command has ended waits for the others.
pub const GROUP_POLL: Duration = Duration::from_millis(50);
const POLL_EVERY: Duration = Duration::from_millis(5);
/// The kernel gives this for a peer in another PID namespace, as when each task has its own container.
const HIDDEN_PID: u32 = 0;

#[derive(Serialize, Deserialize)]
enum Greeting {
    /// The task is on its way.
    Knock,
    /// This connection will answer for the board with this UUID.
    Board(String),
    /// Sent last: the UUIDs of the task's GPUs, and its environment. This connection stays for its farewell.
    Task(Vec<String>, Box<Environ>),
}

#[derive(Serialize, Deserialize)]
struct Farewell {
    reaped: Reaped,
    exit_code: (i32, i32),
}

pub enum Role {
    Leader(UnixListener),
    Follower(SocketAddr),
}

impl Role {
    /// `step` names the step and the node. `None` where no socket is to be had.
    pub fn elect(step: &str) -> Option<Self> {
        let name = format!("gpuacct/{}/{step}", nix::unistd::getuid());
        let address = SocketAddr::from_abstract_name(&name.as_bytes()[..name.len().min(100)]).ok()?;
        match UnixListener::bind_addr(&address) {
            Ok(listener) => Some(Self::Leader(listener)),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                let _ = greet(&address, &Greeting::Knock);
                Some(Self::Follower(address))
            }
            Err(_) => None,
        }
    }
}

/// The other end's pid, if it is a process of our own user. Anyone can reach an abstract socket.
fn own_peer(stream: &UnixStream) -> Option<u32> {
    let peer = getsockopt(stream, sockopt::PeerCredentials).ok()?;
    (peer.uid() == nix::unistd::geteuid().as_raw()).then_some(peer.pid() as u32)
}

fn greet(leader: &SocketAddr, greeting: &Greeting) -> io::Result<Line> {
    let stream = UnixStream::connect_addr(leader)?;
    own_peer(&stream).ok_or(io::ErrorKind::PermissionDenied)?;
    let line = Line::new(stream);
    line.send(greeting).map(|()| line)
}

/// The leader's view of the other tasks.
#[derive(Default)]
pub struct TaskGroup {
    /// The UUIDs of their GPUs.
    pub gpus: Vec<String>,
    /// A way to each of their boards, by its UUID.
    pub boards: Vec<(String, Line)>,
    pub companions: Arc<Mutex<Companions>>,
    /// The worst exit among them.
    exit_code: Arc<Mutex<(i32, i32)>>,
    waiting: Vec<(u32, Line)>,
    /// Each follower stays until its line here is dropped.
    started: Vec<UnixStream>,
}

impl TaskGroup {
    /// Waits for this many followers. One that comes later finds no leader, and records itself.
    pub fn gather(listener: &UnixListener, followers: usize) -> io::Result<Self> {
        let (mut group, mut knocks, began) = (Self::default(), 0, Instant::now());
        listener.set_nonblocking(true)?;
        while group.waiting.len() < followers
            && began.elapsed() < if knocks > group.waiting.len() { GATHERING } else { KNOCKING }
        {
            let Ok((stream, _)) = listener.accept() else {
                thread::sleep(POLL_EVERY);
                continue;
            };
            let Some(pid) = own_peer(&stream) else {
                continue;
            };
            let mut line = Line::new(stream);
            match line.receive() {
                Ok(Greeting::Board(uuid)) if group.boards.iter().all(|(known, _)| *known != uuid) => {
                    group.boards.push((uuid, line))
                }
                Ok(Greeting::Knock) => knocks += 1,
                Ok(Greeting::Task(gpus, environ)) => {
                    group.gpus.extend(gpus);
                    let mut companions = group.companions.lock().unwrap_or_else(PoisonError::into_inner);
                    companions.has_hidden |= pid == HIDDEN_PID;
                    Arc::make_mut(&mut companions.environs).insert(pid, *environ);
                    group.waiting.push((pid, line));
                }
                _ => {}
            }
        }
        Ok(group)
    }

    /// Lets the followers start their commands, with these variables added to their environment.
    pub fn start(&mut self, variables: &[(String, String)]) {
        for (pid, mut line) in self.waiting.drain(..) {
            self.started.extend(line.stream().try_clone());
            self.companions.lock().unwrap_or_else(PoisonError::into_inner).pids.push(pid);
            let (companions, exit_code) = (self.companions.clone(), self.exit_code.clone());
            let variables = variables.to_vec();
            thread::spawn(move || {
                let farewell = line.send(&variables).and_then(|()| line.receive::<Farewell>()).ok();
                let mut companions = companions.lock().unwrap_or_else(PoisonError::into_inner);
                if let Some(farewell) = farewell {
                    companions.reaped.push(farewell.reaped);
                    let mut worst = exit_code.lock().unwrap_or_else(PoisonError::into_inner);
                    *worst = farewell.exit_code.max(*worst);
                }
                // Hidden tasks all have the same pid.
                if let Some(position) = companions.pids.iter().position(|other| *other == pid) {
                    companions.pids.swap_remove(position);
                }
            });
        }
    }

    pub fn has_followers(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn has_hidden_tasks(&self) -> bool {
        self.companions.lock().unwrap_or_else(PoisonError::into_inner).has_hidden
    }

    pub fn is_at_work(&self) -> bool {
        !self.companions.lock().unwrap_or_else(PoisonError::into_inner).pids.is_empty()
    }

    pub fn worst_exit(&self) -> (i32, i32) {
        *self.exit_code.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Follower {
    line: Line,
    /// For the command's environment.
    pub variables: Vec<(String, String)>,
}

impl Follower {
    /// Returns once the leader has its start snapshot. An error means that nobody will record us.
    pub fn join(address: &SocketAddr, opener: &Opener, gpus: &[GpuIdentity]) -> io::Result<Self> {
        let greet = |greeting| greet(address, &greeting);
        for gpu in gpus {
            if let (Some(board), Some(index)) = (gpu.board_uuid(), gpu.index) {
                let (line, opener) = (greet(Greeting::Board(board.clone()))?, opener.clone());
                let shares_pids = own_peer(line.stream()) != Some(HIDDEN_PID);
                thread::spawn(move || remote::lend(&opener, index, shares_pids, line));
            }
        }
        let uuids = gpus.iter().filter_map(|gpu| gpu.uuid.clone()).collect();
        let mut line = greet(Greeting::Task(uuids, Box::new(Environ::of_this_process())))?;
        Ok(Self { variables: line.receive()?, line })
    }

    /// After a success, stays to lend its GPUs until the leader has finished. A failure
    /// leaves at once, because Slurm or MPI may have to end the other tasks.
    pub fn leave(self, exit_code: (i32, i32), must_stop: impl Fn() -> bool) {
        let _ = self.line.send(&Farewell { reaped: Reaped::by_this_process(), exit_code });
        let mut stream = self.line.stream();
        if exit_code == (0, 0) && stream.set_read_timeout(Some(GROUP_POLL)).is_ok() {
            let is_waiting = |error: io::Error| matches!(error.kind(), WouldBlock | Interrupted);
            while !must_stop() && stream.read(&mut [0]).is_err_and(is_waiting) {}
        }
    }
}
