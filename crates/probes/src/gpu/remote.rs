//! Remote boards, which another process reads for us.
//!
//! Slurm may confine each task to its own GPU, and then no one task can read them all.
//! A request and its answer are a line of JSON each.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::joined::Joined;
use super::{Board, Depth, Driver, GpuError, Inventory, Opener, Reading};

/// One end of a socket that carries lines of JSON.
pub struct Connection(BufReader<UnixStream>);

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub fn stream(&self) -> &UnixStream {
        self.0.get_ref()
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.stream().write_all((serde_json::to_string(message)? + "\n").as_bytes())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut json = String::new();
        self.0.read_line(&mut json)?;
        Ok(serde_json::from_str(&json)?)
    }
}

#[derive(Serialize, Deserialize)]
enum Request {
    Inventory,
    Read(Depth),
}

/// Answers requests for one of our boards until the other end hangs up. The board's processes are left out
/// unless the other end `shares_pids` with us, since it would take them for other processes.
pub fn serve(opener: &Opener, index: u32, shares_pids: bool, mut connection: Connection) -> Option<()> {
    let mut request = connection.receive().ok()?;
    let driver = opener().ok()?;
    let mut board = driver.board(index).ok()?;
    loop {
        match request {
            Request::Inventory => connection.send(&board.inventory().ok()?).ok()?,
            Request::Read(depth) => {
                let mut reading = board.read(depth);
                reading.processes.take_if(|_| !shares_pids);
                connection.send(&reading).ok()?
            }
        }
        request = connection.receive().ok()?;
    }
}

/// Returns a driver with the local boards, if their driver opens, followed by a remote board for each
/// connection.
pub fn with_remote_boards(local: Opener, connections: Vec<Connection>) -> Opener {
    let connections: Arc<[Mutex<Connection>]> = connections.into_iter().map(Mutex::new).collect();
    Arc::new(move || {
        let local = local().ok();
        let first_index = local.as_ref().map_or(0, |local| local.board_count());
        let remote: Arc<dyn Driver> = Arc::new(Remote { connections: connections.clone(), first_index });
        Ok(Arc::new(Joined(local.into_iter().chain([remote]).collect())))
    })
}

struct Remote {
    connections: Arc<[Mutex<Connection>]>,
    first_index: u32,
}

impl Driver for Remote {
    fn board_count(&self) -> u32 {
        self.connections.len() as u32
    }

    fn board(&self, index: u32) -> Result<Box<dyn Board + '_>, GpuError> {
        Ok(Box::new(RemoteBoard {
            connection: &self.connections[index as usize],
            index: self.first_index + index,
        }))
    }
}

struct RemoteBoard<'a> {
    connection: &'a Mutex<Connection>,
    index: u32,
}

impl RemoteBoard<'_> {
    fn ask<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        let mut connection = self.connection.lock();
        connection.send(request).and_then(|()| connection.receive())
    }
}

impl Board for RemoteBoard<'_> {
    fn inventory(&mut self) -> Result<Inventory, GpuError> {
        let mut inventory: Inventory = self.ask(&Request::Inventory).map_err(|_| GpuError::Unresponsive)?;
        // To a task that sees one GPU, it is GPU 0, whichever it is.
        let devices = std::iter::once(&mut inventory.board).chain(&mut inventory.slices);
        devices.for_each(|device| device.index = Some(self.index));
        Ok(inventory)
    }

    fn read(&mut self, depth: Depth) -> Reading {
        self.ask(&Request::Read(depth)).unwrap_or_default()
    }
}
