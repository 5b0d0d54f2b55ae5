use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, ThreadId};

use model::GpuIdentity;
use parking_lot::{Condvar, Mutex};

use super::*;
use crate::gpu::nvidia::Xid;
use crate::gpu::{Board, Reading};

/// For calls that are expected to return.
const LONG: Duration = Duration::from_mins(1);
/// For batches with a call that hangs. The others are repeated until they have answered.
const SHORT: Duration = Duration::from_millis(20);

/// Three fake boards. Each reading has one event, whose code counts the readings of its board.
#[derive(Default)]
struct Hardware {
    hung: Mutex<BTreeSet<Target>>,
    released: Condvar,
    must_panic: Mutex<Option<Target>>,
    /// The threads that have called the driver.
    callers: Mutex<HashSet<ThreadId>>,
    open_drivers: AtomicUsize,
    catch_ups: AtomicUsize,
}

impl Hardware {
    fn call(&self, target: Target) {
        self.callers.lock().insert(thread::current().id());
        assert!(self.must_panic.lock().take_if(|doomed| *doomed == target).is_none(), "as asked");
        self.released.wait_while(&mut self.hung.lock(), |hung| hung.contains(&target));
    }

    fn hang(&self, target: Target) {
        self.hung.lock().insert(target);
    }

    fn release(&self) {
        self.hung.lock().clear();
        self.released.notify_all();
    }

    fn session(self: &Arc<Self>) -> Session {
        let hardware = self.clone();
        Session::new(Arc::new(move || {
            hardware.call(Target::Driver);
            hardware.open_drivers.fetch_add(1, SeqCst);
            Ok(Arc::new(FakeDriver(hardware.clone())))
        }))
    }
}

struct FakeDriver(Arc<Hardware>);

impl Driver for FakeDriver {
    fn board_count(&self) -> u32 {
        3
    }

    fn board(&self, index: u32) -> Result<Box<dyn Board + '_>, GpuError> {
        Ok(Box::new(FakeBoard { hardware: &self.0, index: index as usize, readings: 0 }))
    }
}

impl Drop for FakeDriver {
    fn drop(&mut self) {
        self.0.call(Target::Driver);
        self.0.open_drivers.fetch_sub(1, SeqCst);
    }
}

struct FakeBoard<'a> {
    hardware: &'a Hardware,
    index: usize,
    readings: u64,
}

impl Board for FakeBoard<'_> {
    fn inventory(&mut self) -> Result<Inventory, GpuError> {
        self.hardware.call(Target::Board(self.index));
        let board = GpuIdentity { uuid: Some(self.index.to_string()), ..GpuIdentity::default() };
        Ok(Inventory { board, ..Inventory::default() })
    }

    fn read(&mut self, _: Depth) -> Reading {
        self.hardware.call(Target::Board(self.index));
        self.readings += 1;
        let event = Xid { code: self.readings, ..Xid::default() }.classify(0);
        Reading { events: Some(vec![event]), ..Reading::default() }
    }

    fn catch_up(&mut self) {
        self.hardware.catch_ups.fetch_add(1, SeqCst);
    }
}

fn opened() -> (Arc<Hardware>, Session) {
    let hardware = Arc::new(Hardware::default());
    let mut session = hardware.session();
    session.open(LONG, true).unwrap();
    (hardware, session)
}

/// Reads the boards, and returns which of them answered.
fn answers(session: &mut Session, timeout: Duration) -> Vec<bool> {
    session.read(timeout, |_| Depth::Gauges).iter().map(Option::is_some).collect()
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < LONG);
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn healthy_boards_are_read_on_one_thread() {
    let (hardware, mut session) = opened();
    hardware.callers.lock().clear();
    for _ in 0..3 {
        session.ask_boards(LONG, LONG, |_, _| Some(Request::Read(Depth::Gauges)));
    }
    assert!(session.slots.iter().all(|slot| slot.reading.is_some()));
    assert_eq!(hardware.callers.lock().len(), 1);
}

#[test]
fn boards_catch_up_during_a_pause_that_is_longer_than_their_buffers() {
    let (hardware, mut session) = opened();
    assert!(session.catch_up_in().is_some_and(|pause| pause <= CATCH_UP_AFTER));
    session.catch_up_after = Duration::from_millis(4);
    for (pause_ms, catch_ups) in [(3, 0), (5, 1), (13, 3)] {
        session.sleep(Duration::from_millis(pause_ms), LONG);
        assert_eq!(hardware.catch_ups.swap(0, SeqCst), 3 * catch_ups);
    }
    session.close(LONG);
    assert_eq!(session.catch_up_in(), None);
}

#[test]
fn a_hung_board_is_waited_for_once_and_the_others_are_read() {
    let (hardware, mut session) = opened();
    hardware.hang(Target::Board(0));
    answers(&mut session, SHORT);
    wait_until(|| session.stuck_calls() == 1);
    let began = Instant::now();
    assert_eq!(answers(&mut session, LONG), [false, true, true]);
    assert!(began.elapsed() < LONG);
}

#[test]
fn the_events_of_a_late_reading_come_with_the_next() {
    let (hardware, mut session) = opened();
    hardware.hang(Target::Board(1));
    answers(&mut session, SHORT);
    hardware.release();
    wait_until(|| session.stuck_calls() == 0);
    session.open(LONG, true).unwrap();
    let events = session.read(LONG, |_| Depth::Gauges).remove(1).unwrap().reading.events.unwrap();
    assert_eq!(Vec::from_iter(events.iter().filter_map(|event| event.code)), [1, 2]);
}

#[test]
fn at_most_two_threads_get_stuck_on_a_board_or_on_the_driver() {
    for target in [Target::Board(0), Target::Driver] {
        let hardware = Arc::new(Hardware::default());
        let mut session = hardware.session();
        hardware.hang(target);
        for stuck in [1, 2, 2, 2] {
            let start_timeout = if target == Target::Driver { SHORT } else { LONG };
            let _ = session.open_within(start_timeout, SHORT, true);
            session.close(LONG);
            wait_until(|| session.stuck_calls() == stuck);
        }
        hardware.release();
        wait_until(|| session.stuck_calls() == 0);
        assert_eq!(hardware.open_drivers.load(SeqCst), 0);
        session.open(LONG, true).unwrap();
        assert_eq!(answers(&mut session, LONG), [true; 3]);
    }
}

#[test]
fn the_driver_is_closed_on_a_worker_even_by_a_session_that_is_dropped() {
    let (hardware, mut session) = opened();
    session.close(LONG);
    assert_eq!(hardware.open_drivers.load(SeqCst), 0);
    session.open(LONG, true).unwrap();
    drop(session);
    wait_until(|| hardware.open_drivers.load(SeqCst) == 0);
    assert!(!hardware.callers.lock().contains(&thread::current().id()));
}

#[test]
fn a_board_whose_call_panics_is_opened_again() {
    let (hardware, mut session) = opened();
    *hardware.must_panic.lock() = Some(Target::Board(0));
    assert_eq!(answers(&mut session, LONG), [false, true, true]);
    answers(&mut session, LONG);
    assert_eq!(answers(&mut session, LONG), [true; 3]);
    assert_eq!(session.stuck_calls(), 0);
}

#[test]
fn silence_passes_for_a_slow_start_only_while_no_persistent_board_has_answered() {
    let hardware = Arc::new(Hardware::default());
    let mut session = hardware.session();
    hardware.hang(Target::Driver);
    assert_eq!(session.open(SHORT, true).err(), Some(GpuError::Unresponsive));
    assert!(session.is_starting());

    hardware.hang(Target::Board(0));
    hardware.hung.lock().remove(&Target::Driver);
    hardware.released.notify_all();
    wait_until(|| session.open(SHORT, false).is_ok() && session.boards().iter().flatten().count() == 2);
    assert!(!session.is_starting());
    session.inventories.iter_mut().flatten().for_each(|inventory| inventory.is_persistent = Some(false));
    assert!(session.is_starting());
}
