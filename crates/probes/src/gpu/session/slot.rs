//! One board of a session, and the calls to it.
//!
//! The board's handle goes to a worker with each request and comes back with the answer. A board
//! therefore has one call at a time, and the caller's thread never touches the driver.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};

use model::device_status::BoardStatus;
use sys::clock;

use super::calls::{Calls, Target};
use crate::gpu::{Board, BoardReading, Depth, Driver, GpuError, Inventory, Reading};

type BoxedBoard<'a> = Box<dyn Board + 'a>;

self_cell::self_cell!(
    /// A board together with the driver that it borrows, which stays open as long as this lives.
    struct Handle {
        owner: Arc<dyn Driver>,
        #[not_covariant]
        dependent: BoxedBoard,
    }
);

#[derive(Clone, Copy)]
pub enum Request {
    Inventory,
    Read(Depth),
    Status,
    CatchUp,
}

enum Answer {
    Inventory(Result<Inventory, GpuError>),
    Reading { reading: Reading, boot_ms: i64 },
    Status(BoardStatus),
    CaughtUp,
}

struct Reply {
    /// `None` if the board could not be opened.
    handle: Option<Handle>,
    answer: Answer,
}

#[derive(Default)]
pub struct Slot {
    /// `None` before the board is opened, and during a call.
    handle: Option<Handle>,
    pending: Option<Receiver<Reply>>,
    /// The newest answers that have not been taken.
    pub reading: Option<BoardReading>,
    pub status: Option<BoardStatus>,
}

impl Slot {
    /// Adds a call to the batch, unless the board is still in an earlier one.
    pub fn ask(&mut self, request: Request, driver: &Arc<dyn Driver>, index: usize, calls: &mut Calls) {
        if self.pending.is_none() && !calls.is_blocked(Target::Board(index)) {
            let handle = self.handle.take();
            let driver = driver.clone();
            self.pending = Some(calls.add(Target::Board(index), move || match handle {
                Some(handle) => call(handle, request),
                None => open(driver, index),
            }));
        }
    }

    /// Takes in the answer to the last call, if it has come. `inventory` is this board's.
    pub fn collect(&mut self, inventory: &mut Result<Inventory, GpuError>) {
        let reply = match self.pending.as_ref().map(Receiver::try_recv) {
            None | Some(Err(TryRecvError::Empty)) => return,
            Some(reply) => reply,
        };
        self.pending = None;
        // A call that panicked has taken the handle with it, and the next one opens the board again.
        let Ok(Reply { handle, answer }) = reply else {
            return;
        };
        self.handle = handle;
        match answer {
            // A board that fails later is still the board that it was.
            Answer::Inventory(Err(_)) if inventory.is_ok() => {}
            Answer::Inventory(outcome) => *inventory = outcome,
            Answer::Reading { mut reading, boot_ms } => {
                // Newer values replace older ones, but the driver announces an event only once.
                let earlier_events = self.reading.take().and_then(|earlier| earlier.reading.events);
                if let (Some(earlier), Some(events)) = (earlier_events, &mut reading.events) {
                    events.splice(0..0, earlier);
                }
                let uuid = inventory.as_ref().ok().and_then(|inventory| inventory.board.uuid.clone());
                self.reading = uuid.map(|uuid| BoardReading { uuid, boot_ms, reading });
            }
            Answer::Status(status) => self.status = Some(status),
            Answer::CaughtUp => {}
        }
    }
}

fn open(driver: Arc<dyn Driver>, index: usize) -> Reply {
    match Handle::try_new(driver, |driver| driver.board(index as u32)) {
        Ok(handle) => call(handle, Request::Inventory),
        Err(error) => Reply { handle: None, answer: Answer::Inventory(Err(error)) },
    }
}

fn call(mut handle: Handle, request: Request) -> Reply {
    let answer = handle.with_dependent_mut(|_, board| match request {
        Request::Inventory => Answer::Inventory(board.inventory()),
        Request::Read(depth) => Answer::Reading { boot_ms: clock::boot_ms(), reading: board.read(depth) },
        Request::Status => Answer::Status(board.status()),
        Request::CatchUp => {
            board.catch_up();
            Answer::CaughtUp
        }
    });
    Reply { handle: Some(handle), answer }
}
