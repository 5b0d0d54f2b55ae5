//! Uses a driver from its opening to its closing, without ever waiting longer than a timeout.
//!
//! Every call into the driver is made on a worker. A board that hangs costs one thread and one
//! wait, and the other boards are still read.

mod calls;
mod slot;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use calls::{Calls, Target};
use model::device_status::{BoardStatus, System};
use slot::{Request, Slot};

use super::{BoardReading, Depth, Driver, GpuError, Inventory, Opener};

/// Without persistence mode, the driver takes 1.5 s to start each GPU, and over 25 s on some nodes.
pub const LONGEST_START: Duration = Duration::from_secs(40);
/// The longest pause after which boards have lost nothing. NVIDIA's buffer of utilisation
/// samples holds twelve to fourteen seconds.
const CATCH_UP_AFTER: Duration = Duration::from_secs(8);
const REOPEN_AFTER: Duration = Duration::from_secs(30);
/// How long one thread has to read all boards. Eight healthy ones take half of this.
const ROUTINE_IN_TURN: Duration = Duration::from_millis(100);
/// The same, while a hook or a person waits.
const URGENT_IN_TURN: Duration = Duration::from_millis(5);

enum DriverState {
    Closed,
    Opening(Receiver<Result<OpenDriver, GpuError>>),
    Open(OpenDriver),
    Failed { error: GpuError, at: Instant },
}

struct OpenDriver {
    driver: Arc<dyn Driver>,
    system: System,
    board_count: usize,
}

pub struct Session {
    opener: Opener,
    calls: Calls,
    state: DriverState,
    /// When the driver began to open.
    started_at: Option<Instant>,
    /// How many times this session has tried to open the driver.
    pub starts: u32,
    /// When the boards were last read, or caught up.
    read_at: Instant,
    catch_up_after: Duration,
    /// These two have an entry for each board.
    inventories: Vec<Result<Inventory, GpuError>>,
    slots: Vec<Slot>,
}

impl Session {
    pub fn new(opener: Opener) -> Self {
        Self {
            opener,
            calls: Calls::new(),
            state: DriverState::Closed,
            started_at: None,
            starts: 0,
            read_at: Instant::now(),
            catch_up_after: CATCH_UP_AFTER,
            inventories: Vec::new(),
            slots: Vec::new(),
        }
    }

    /// Opens the driver unless it is open, and takes the inventory of the boards that have none,
    /// or of all with `afresh`. Each of the two steps waits for at most `timeout`.
    pub fn open(&mut self, timeout: Duration, afresh: bool) -> Result<&System, GpuError> {
        self.open_within(timeout, timeout, afresh)
    }

    /// Like [`Self::open`], with a separate timeout for the driver's start, which can be slow.
    pub fn open_within(
        &mut self,
        start_timeout: Duration,
        timeout: Duration,
        afresh: bool,
    ) -> Result<&System, GpuError> {
        self.start_driver(afresh);
        self.wait_for_driver(start_timeout);
        // A board that stays lost is asked again in every round.
        let in_turn = if afresh { URGENT_IN_TURN } else { ROUTINE_IN_TURN };
        self.ask_boards(in_turn, timeout, |_, is_known| (afresh || !is_known).then_some(Request::Inventory));
        match &self.state {
            DriverState::Open(open) => Ok(&open.system),
            DriverState::Failed { error, .. } => Err(error.clone()),
            DriverState::Closed | DriverState::Opening(_) => Err(GpuError::Unresponsive),
        }
    }

    fn start_driver(&mut self, afresh: bool) {
        let is_due = match &self.state {
            DriverState::Closed => true,
            DriverState::Failed { at, .. } => afresh || at.elapsed() > REOPEN_AFTER,
            DriverState::Opening(_) | DriverState::Open(_) => false,
        };
        if is_due && self.calls.is_blocked(Target::Driver) {
            // The stuck calls of earlier jobs may only be waiting for a slow start.
            self.started_at.get_or_insert_with(Instant::now);
        } else if is_due {
            let opener = self.opener.clone();
            self.started_at = Some(Instant::now());
            self.starts += 1;
            self.state = DriverState::Opening(self.calls.add(Target::Driver, move || {
                let driver = opener()?;
                Ok(OpenDriver { system: driver.system(), board_count: driver.board_count() as usize, driver })
            }));
        }
    }

    fn wait_for_driver(&mut self, timeout: Duration) {
        let DriverState::Opening(pending) = &self.state else {
            return;
        };
        self.calls.run(timeout, timeout);
        let outcome = match pending.try_recv() {
            Ok(outcome) => outcome,
            Err(TryRecvError::Empty) => return,
            Err(TryRecvError::Disconnected) => Err(GpuError::Failed("opening it caused a panic".to_owned())),
        };
        self.state = match outcome {
            Ok(open) => {
                self.inventories = vec![Err(GpuError::Unresponsive); open.board_count];
                self.slots.resize_with(open.board_count, Slot::default);
                self.read_at = Instant::now();
                DriverState::Open(open)
            }
            Err(error) => DriverState::Failed { error, at: Instant::now() },
        };
    }

    /// Whether the driver may still be starting GPUs. Any board's call can wait behind that, so
    /// silence is then no board's fault. Once a board has answered, a slow start is possible only
    /// if persistence mode is off.
    pub fn is_starting(&self) -> bool {
        let is_awaited = matches!(self.state, DriverState::Closed | DriverState::Opening(_))
            || self.inventories.contains(&Err(GpuError::Unresponsive));
        is_awaited
            && self.inventories.iter().flatten().all(|inventory| inventory.is_persistent == Some(false))
            && self.started_at.is_some_and(|at| at.elapsed() < LONGEST_START)
    }

    /// Each board's inventory, or why it has none, in the driver's order.
    pub fn boards(&self) -> &[Result<Inventory, GpuError>] {
        &self.inventories
    }

    /// Reads the boards that have an inventory. A board that does not answer in time gives `None`,
    /// or else the reading that it owed from an earlier round.
    pub fn read(&mut self, timeout: Duration, depth: impl Fn(usize) -> Depth) -> Vec<Option<BoardReading>> {
        let is_urgent = (0..self.slots.len()).any(|index| depth(index) == Depth::Snapshot);
        let in_turn = if is_urgent { URGENT_IN_TURN } else { ROUTINE_IN_TURN };
        self.read_at = Instant::now();
        self.ask_boards(in_turn, timeout, |index, is_known| is_known.then(|| Request::Read(depth(index))));
        self.slots.iter_mut().map(|slot| slot.reading.take()).collect()
    }

    /// How long until [`Self::catch_up`] is needed, if no reading comes first.
    pub fn catch_up_in(&self) -> Option<Duration> {
        (!self.slots.is_empty()).then(|| self.catch_up_after.saturating_sub(self.read_at.elapsed()))
    }

    /// Has the boards save what the driver's buffers would drop before the next reading.
    pub fn catch_up(&mut self, timeout: Duration) {
        self.read_at = Instant::now();
        self.ask_boards(ROUTINE_IN_TURN, timeout, |_, is_known| is_known.then_some(Request::CatchUp));
    }

    /// Sleeps. A long pause is cut into equal parts, and the boards catch up between them.
    pub(super) fn sleep(&mut self, pause: Duration, timeout: Duration) {
        let parts = pause.div_duration_f64(self.catch_up_after).ceil().max(1.0) as u32;
        for part in 0..parts {
            if part > 0 {
                self.catch_up(timeout);
            }
            std::thread::sleep(pause / parts);
        }
    }

    pub(super) fn status(&mut self, timeout: Duration) -> Vec<Option<BoardStatus>> {
        self.ask_boards(URGENT_IN_TURN, timeout, |_, is_known| is_known.then_some(Request::Status));
        self.slots.iter_mut().map(|slot| slot.status.take()).collect()
    }

    /// Sends requests to the boards and collects their answers. `request` is given a board's index,
    /// and whether it has an inventory.
    fn ask_boards(
        &mut self,
        in_turn: Duration,
        timeout: Duration,
        request: impl Fn(usize, bool) -> Option<Request>,
    ) {
        let DriverState::Open(open) = &self.state else {
            return;
        };
        for (index, (slot, inventory)) in self.slots.iter_mut().zip(&mut self.inventories).enumerate() {
            slot.collect(inventory);
            if let Some(request) = request(index, inventory.is_ok()) {
                slot.ask(request, &open.driver, index, &mut self.calls);
            }
        }
        self.calls.run(in_turn, timeout);
        for (slot, inventory) in self.slots.iter_mut().zip(&mut self.inventories) {
            slot.collect(inventory);
        }
    }

    /// How many driver calls have not returned in time, including those from before a closing.
    pub fn stuck_calls(&self) -> usize {
        self.calls.unfinished()
    }

    /// Closes the driver. A stuck call keeps it open until that call returns.
    pub fn close(&mut self, timeout: Duration) {
        // Dropping a handle calls the driver, so that too is left to the workers.
        for (index, slot) in self.slots.drain(..).enumerate() {
            self.calls.add(Target::Board(index), move || drop(slot));
        }
        let state = std::mem::replace(&mut self.state, DriverState::Closed);
        if matches!(state, DriverState::Opening(_) | DriverState::Open(_)) {
            self.calls.add(Target::Driver, move || drop(state));
        }
        self.calls.run(URGENT_IN_TURN, timeout);
        self.calls.end_thread();
        self.inventories.clear();
        self.started_at = None;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close(Duration::ZERO);
    }
}
