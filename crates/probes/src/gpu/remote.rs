//! Boards that another process reads for us.
//!
//! Slurm may confine each task to its own GPU, and then no one task can read them all.
//! A request and its answer are a line of JSON each.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Board, Depth, Driver, GpuError, Inventory, Opener, Reading};

/// One end of a socket that carries lines of JSON.
pub struct Line(BufReader<UnixStream>);

impl Line {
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
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}

#[derive(Serialize, Deserialize)]
enum Request {
    Inventory,
    Read(Depth),
}

/// Answers for one of our boards until the other end hangs up. The board's processes are left out
/// unless the other end `shares_pids` with us, since it would take them for other processes.
pub fn lend(opener: &Opener, index: u32, shares_pids: bool, mut line: Line) -> Option<()> {
    let mut request = line.receive().ok()?;
    let driver = opener().ok()?;
    let mut board = driver.board(index).ok()?;
    loop {
        match request {
            Request::Inventory => line.send(&board.inventory().ok()?).ok()?,
            Request::Read(depth) => {
                let mut reading = board.read(depth);
                reading.processes.take_if(|_| !shares_pids);
                line.send(&reading).ok()?
            }
        }
        request = line.receive().ok()?;
    }
}

/// Our own driver, if it opens, with borrowed boards after its own.
pub fn with_borrowed(own: Opener, lines: Vec<Line>) -> Opener {
    let lines: Arc<[Mutex<Line>]> = lines.into_iter().map(Mutex::new).collect();
    Arc::new(move || Ok(Arc::new(Joint { own: own().ok(), lines: lines.clone() })))
}

struct Joint {
    own: Option<Arc<dyn Driver>>,
    lines: Arc<[Mutex<Line>]>,
}

impl Joint {
    fn own_count(&self) -> u32 {
        self.own.as_ref().map_or(0, |own| own.board_count())
    }
}

impl Driver for Joint {
    fn board_count(&self) -> u32 {
        self.own_count() + self.lines.len() as u32
    }

    fn board(&self, index: u32) -> Result<Box<dyn Board + '_>, GpuError> {
        match (index.checked_sub(self.own_count()), &self.own) {
            (None, Some(own)) => own.board(index),
            (borrowed, _) => {
                Ok(Box::new(Borrowed { line: &self.lines[borrowed.unwrap_or(0) as usize], index }))
            }
        }
    }
}

struct Borrowed<'a> {
    line: &'a Mutex<Line>,
    index: u32,
}

impl Borrowed<'_> {
    fn ask<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        let mut line = self.line.lock().unwrap_or_else(PoisonError::into_inner);
        line.send(request).and_then(|()| line.receive())
    }
}

impl Board for Borrowed<'_> {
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
