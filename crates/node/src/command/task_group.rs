//! Several tasks of one step on one node, each under `gpuacct run`, with one recorder.
//!
//! The first task to bind the step's socket is the leader, which records. The others, its followers, name
//! their GPUs, wait for the start snapshot, run their commands, and report what those used. The socket is
//! in the abstract namespace, so it needs no directory and disappears with its process.

use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use model::GpuIdentity;
use nix::sys::socket::{getsockopt, sockopt};
use parking_lot::Mutex;
use probes::gpu::Opener;
use probes::gpu::remote::{self, Connection};
use probes::host::{Environ, OtherTasks, Reaped};
use serde::{Deserialize, Serialize};

/// Tasks start together, so one that has not announced itself by then does not run gpuacct.
const ANNOUNCE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a task that has announced itself may take to open its driver.
const READY_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a task whose command has ended checks on the others.
pub const GROUP_POLL: Duration = Duration::from_millis(50);
const POLL_EVERY: Duration = Duration::from_millis(5);
/// The kernel gives this for a peer in another PID namespace, as when each task has its own container.
const HIDDEN_PID: u32 = 0;

/// The first message on each connection from a follower to the leader.
#[derive(Serialize, Deserialize)]
enum Hello {
    /// The task has started, and is opening its driver.
    Starting,
    /// This connection will serve the board with this UUID.
    Board(String),
    /// Sent last: the UUIDs of the task's GPUs, and its environment. The connection stays open for the result.
    Ready { gpus: Vec<String>, environ: Environ },
}

/// What a follower sends when its command has ended.
#[derive(Serialize, Deserialize)]
struct TaskResult {
    reaped: Reaped,
    exit_code: (i32, i32),
}

pub enum Role {
    Leader(UnixListener),
    Follower(SocketAddr),
}

impl Role {
    /// Becomes the leader unless another task is. `step` names the step and the node. `None` if no socket
    /// can be made.
    pub fn elect(step: &str) -> Option<Self> {
        let name = format!("gpuacct/{}/{step}", nix::unistd::getuid());
        let address = SocketAddr::from_abstract_name(&name.as_bytes()[..name.len().min(100)]).ok()?;
        match UnixListener::bind_addr(&address) {
            Ok(listener) => Some(Self::Leader(listener)),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                let _ = connect(&address, &Hello::Starting);
                Some(Self::Follower(address))
            }
            Err(_) => None,
        }
    }
}

/// Returns the other end's pid, if it is a process of our own user. Anyone can reach an abstract socket.
fn peer_pid(stream: &UnixStream) -> Option<u32> {
    let peer = getsockopt(stream, sockopt::PeerCredentials).ok()?;
    (peer.uid() == nix::unistd::geteuid().as_raw()).then_some(peer.pid() as u32)
}

fn connect(leader: &SocketAddr, hello: &Hello) -> io::Result<Connection> {
    let stream = UnixStream::connect_addr(leader)?;
    peer_pid(&stream).ok_or(io::ErrorKind::PermissionDenied)?;
    let connection = Connection::new(stream);
    connection.send(hello).map(|()| connection)
}

/// A follower that has yet to start its command.
struct WaitingTask {
    pid: u32,
    connection: Connection,
}

/// The leader's view of the other tasks.
#[derive(Default)]
pub struct TaskGroup {
    /// The UUIDs of their GPUs.
    pub gpus: Vec<String>,
    /// A connection for each of their boards, with the board's UUID.
    pub boards: Vec<(String, Connection)>,
    pub other_tasks: Arc<Mutex<OtherTasks>>,
    /// The worst exit among them.
    exit_code: Arc<Mutex<(i32, i32)>>,
    waiting: Vec<WaitingTask>,
    /// A follower that has succeeded keeps running until its connection here is dropped.
    started: Vec<UnixStream>,
}

impl TaskGroup {
    /// Waits for this many followers. One that comes later finds no leader, and records itself.
    pub fn gather(listener: &UnixListener, followers: usize) -> io::Result<Self> {
        let mut group = Self::default();
        let mut announced = 0;
        let began = Instant::now();
        listener.set_nonblocking(true)?;
        while group.waiting.len() < followers
            && began.elapsed()
                < if announced > group.waiting.len() { READY_TIMEOUT } else { ANNOUNCE_TIMEOUT }
        {
            let Ok((stream, _)) = listener.accept() else {
                thread::sleep(POLL_EVERY);
                continue;
            };
            let Some(pid) = peer_pid(&stream) else {
                continue;
            };
            let mut connection = Connection::new(stream);
            match connection.receive() {
                Ok(Hello::Board(uuid)) if group.boards.iter().all(|(known, _)| *known != uuid) => {
                    group.boards.push((uuid, connection))
                }
                Ok(Hello::Starting) => announced += 1,
                Ok(Hello::Ready { gpus, environ }) => {
                    group.gpus.extend(gpus);
                    let mut other_tasks = group.other_tasks.lock();
                    other_tasks.has_hidden |= pid == HIDDEN_PID;
                    Arc::make_mut(&mut other_tasks.environs).insert(pid, environ);
                    group.waiting.push(WaitingTask { pid, connection });
                }
                _ => {}
            }
        }
        Ok(group)
    }

    /// Lets the followers start their commands, with these variables added to their environment.
    pub fn start(&mut self, variables: &[(String, String)]) {
        for WaitingTask { pid, mut connection } in self.waiting.drain(..) {
            self.started.extend(connection.stream().try_clone());
            self.other_tasks.lock().pids.push(pid);
            let other_tasks = self.other_tasks.clone();
            let exit_code = self.exit_code.clone();
            let variables = variables.to_vec();
            thread::spawn(move || {
                let result =
                    connection.send(&variables).and_then(|()| connection.receive::<TaskResult>()).ok();
                let mut other_tasks = other_tasks.lock();
                if let Some(result) = result {
                    other_tasks.reaped.push(result.reaped);
                    let mut worst = exit_code.lock();
                    *worst = result.exit_code.max(*worst);
                }
                // Hidden tasks all have the same pid.
                if let Some(position) = other_tasks.pids.iter().position(|other| *other == pid) {
                    other_tasks.pids.swap_remove(position);
                }
            });
        }
    }

    pub fn has_followers(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn has_hidden_tasks(&self) -> bool {
        self.other_tasks.lock().has_hidden
    }

    pub fn has_running_tasks(&self) -> bool {
        !self.other_tasks.lock().pids.is_empty()
    }

    pub fn worst_exit(&self) -> (i32, i32) {
        *self.exit_code.lock()
    }
}

pub struct Follower {
    connection: Connection,
    /// The variables to add to the command's environment.
    pub variables: Vec<(String, String)>,
}

impl Follower {
    /// Joins the leader, and returns once that has its start snapshot. An error means that nobody will record us.
    pub fn join(address: &SocketAddr, opener: &Opener, gpus: &[GpuIdentity]) -> io::Result<Self> {
        let connect = |hello| connect(address, &hello);
        for gpu in gpus {
            if let (Some(board), Some(index)) = (gpu.board_uuid(), gpu.index) {
                let connection = connect(Hello::Board(board.clone()))?;
                let opener = opener.clone();
                let shares_pids = peer_pid(connection.stream()) != Some(HIDDEN_PID);
                thread::spawn(move || remote::serve(&opener, index, shares_pids, connection));
            }
        }
        let gpus = gpus.iter().filter_map(|gpu| gpu.uuid.clone()).collect();
        let mut connection = connect(Hello::Ready { gpus, environ: Environ::of_this_process() })?;
        Ok(Self { variables: connection.receive()?, connection })
    }

    /// Reports the command's result. After a success it goes on serving its GPUs until the leader has
    /// finished. After a failure it returns at once, because Slurm or MPI may have to end the others.
    pub fn leave(self, exit_code: (i32, i32), must_stop: impl Fn() -> bool) {
        let _ = self.connection.send(&TaskResult { reaped: Reaped::by_this_process(), exit_code });
        let mut stream = self.connection.stream();
        if exit_code == (0, 0) && stream.set_read_timeout(Some(GROUP_POLL)).is_ok() {
            let is_waiting = |error: io::Error| matches!(error.kind(), WouldBlock | Interrupted);
            while !must_stop() && stream.read(&mut [0]).is_err_and(is_waiting) {}
        }
    }
}
