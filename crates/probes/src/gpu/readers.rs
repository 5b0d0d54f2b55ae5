//! The threads that call into boards: one while all is well, and one for each when it is not.
//!
//! Waking a thread costs more than reading a healthy board, so one reader takes the boards in
//! turn. When that takes too long, every board that still waits gets a reader of its own. A
//! board has one call at a time, so a hang costs one thread and one wait.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use model::device_status::BoardStatus;
use sys::clock;

use super::{Board, Depth, Driver, GpuError, Inventory, Reading};

/// The driver's utilisation buffer holds about twelve seconds.
const CATCH_UP_AFTER: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    Inventory,
    Read(Depth),
    Status,
    Close,
    /// Has no answer.
    CatchUp,
}

pub enum Answer {
    Inventory(Box<Result<Inventory, GpuError>>),
    /// With the time since boot at which it was taken.
    Reading(Box<Reading>, i64),
    Status(BoardStatus),
    Closed,
}

/// What passes between the session and the readers about one board.
#[derive(Default)]
struct Berth {
    request: Option<Request>,
    is_in_call: bool,
    answer: Option<Answer>,
    is_awaited: bool,
    /// Its answer has been waited for in vain.
    is_overdue: bool,
}

impl Berth {
    fn needs_reader(&self) -> bool {
        self.request.is_some() && !self.is_in_call
    }

    fn take_answer(&mut self) -> Option<Answer> {
        self.is_overdue = (self.is_overdue || self.is_awaited) && self.answer.is_none();
        self.is_awaited = false;
        self.answer.take()
    }
}

struct State {
    berths: Vec<Berth>,
    /// Readers that are in no call, including those not started yet.
    free: usize,
    to_start: usize,
    asked_at: Instant,
    is_dismissed: bool,
}

impl State {
    fn is_awaiting(&self) -> bool {
        self.berths.iter().any(|berth| berth.is_awaited && berth.answer.is_none())
    }

    fn waiting_boards(&self) -> usize {
        self.berths.iter().filter(|berth| berth.needs_reader()).count()
    }

    /// Returns whether any must be started.
    fn want_free(&mut self, count: usize) -> bool {
        self.to_start += count.saturating_sub(self.free);
        self.free = self.free.max(count);
        self.to_start > 0
    }
}

pub struct Readers {
    state: Mutex<State>,
    wake_reader: Condvar,
    wake_tender: Condvar,
    wake_asker: Condvar,
}

/// The session's hold on the readers, which end when it is dropped.
pub struct Engagement(pub Arc<Readers>);

impl Drop for Engagement {
    fn drop(&mut self) {
        self.0.lock().is_dismissed = true;
        self.0.wake_reader.notify_all();
        self.0.wake_tender.notify_one();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Readers {
    pub fn new(board_count: u32) -> Self {
        let berths = (0..board_count).map(|_| Berth::default()).collect();
        let state = State { berths, free: 0, to_start: 0, asked_at: Instant::now(), is_dismissed: false };
        let [wake_reader, wake_tender, wake_asker] = Default::default();
        Self { state: Mutex::new(state), wake_reader, wake_tender, wake_asker }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Asks the boards that have a request, and waits for `timeout`, with one reader for the
    /// first `in_turn` of it. For each board, returns an earlier request's late answer and this one's.
    pub fn exchange(
        &self,
        requests: &[Option<Request>],
        in_turn: Duration,
        timeout: Duration,
    ) -> Vec<[Option<Answer>; 2]> {
        let (mut state, began) = (self.lock(), Instant::now());
        let ask = |(berth, request): (&mut Berth, &Option<Request>)| {
            let late = request.and_then(|_| berth.take_answer());
            if request.is_some() && !berth.is_overdue {
                (berth.request, berth.is_awaited) = (*request, true);
            }
            [late, None]
        };
        let mut answers: Vec<_> = state.berths.iter_mut().zip(requests).map(ask).collect();
        for (limit, most_readers) in [(in_turn.min(timeout / 4), 1), (timeout, usize::MAX)] {
            if state.is_awaiting() {
                let readers = state.waiting_boards().min(most_readers);
                let must_start = state.want_free(readers);
                state.asked_at = began;
                drop(state);
                self.wake_reader.notify_one();
                if must_start {
                    self.wake_tender.notify_one();
                }
                let left = limit.saturating_sub(began.elapsed());
                let waited =
                    self.wake_asker.wait_timeout_while(self.lock(), left, |state| state.is_awaiting());
                state = waited.unwrap_or_else(PoisonError::into_inner).0;
            }
        }
        for ((berth, request), [_, fresh]) in state.berths.iter_mut().zip(requests).zip(&mut answers) {
            *fresh = request.and_then(|_| berth.take_answer());
        }
        answers
    }

    /// The boards whose calls have been given up on, and have not returned since.
    pub fn stuck_boards(&self) -> Vec<usize> {
        let is_stuck = |(_, berth): &(usize, &Berth)| berth.is_overdue && berth.answer.is_none();
        self.lock().berths.iter().enumerate().filter(is_stuck).map(|(index, _)| index).collect()
    }

    /// Starts readers as they are wanted, and has the boards catch up between requests that are far
    /// apart. Returns once the readers are dismissed and every call has returned.
    pub fn tend(&self, driver: &dyn Driver) {
        let boards: Vec<_> = self.lock().berths.iter().map(|_| Mutex::new(None)).collect();
        thread::scope(|scope| {
            let mut state = self.lock();
            while !state.is_dismissed {
                if state.asked_at.elapsed() >= CATCH_UP_AFTER {
                    state.asked_at = Instant::now();
                    for berth in state.berths.iter_mut().filter(|berth| !berth.is_in_call) {
                        berth.request.get_or_insert(Request::CatchUp);
                    }
                    let readers = state.waiting_boards();
                    state.want_free(readers);
                    self.wake_reader.notify_one();
                }
                for _ in 0..std::mem::take(&mut state.to_start) {
                    let reader = thread::Builder::new().name("gpu-reader".to_owned());
                    if reader.spawn_scoped(scope, || self.serve(driver, &boards)).is_err() {
                        state.free -= 1;
                    }
                }
                let pause = CATCH_UP_AFTER.saturating_sub(state.asked_at.elapsed());
                state = self.wake_tender.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner).0;
            }
        });
    }

    /// Of the readers that find nothing to do, the last one stays.
    fn serve<'a>(&self, driver: &'a dyn Driver, boards: &[Mutex<Option<Box<dyn Board + 'a>>>]) {
        let mut state = self.lock();
        while !state.is_dismissed {
            let next = state.berths.iter_mut().enumerate().find(|(_, berth)| berth.needs_reader());
            let Some((index, request)) = next.and_then(|(index, berth)| Some((index, berth.request.take()?)))
            else {
                if state.free > 1 {
                    break;
                }
                state = self.wake_reader.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            (state.berths[index].is_in_call, state.free) = (true, state.free - 1);
            drop(state);
            let answer = call(driver, index as u32, &mut lock(&boards[index]), request);
            state = self.lock();
            (state.berths[index].is_in_call, state.free) = (false, state.free + 1);
            if answer.is_some() {
                state.berths[index].answer = answer;
                if !state.is_awaiting() {
                    // Woken under the lock, the asker would only go to sleep on that.
                    drop(state);
                    self.wake_asker.notify_one();
                    state = self.lock();
                }
            }
        }
        state.free -= 1;
    }
}

fn call<'a>(
    driver: &'a dyn Driver,
    index: u32,
    slot: &mut Option<Box<dyn Board + 'a>>,
    request: Request,
) -> Option<Answer> {
    Some(match (request, slot.as_mut()) {
        (Request::Close, _) => {
            *slot = None;
            Answer::Closed
        }
        (Request::CatchUp, board) => {
            board?.catch_up();
            return None;
        }
        (_, None) => {
            let opened = driver.board(index);
            Answer::Inventory(Box::new(opened.and_then(|board| slot.insert(board).inventory())))
        }
        (Request::Inventory, Some(board)) => Answer::Inventory(Box::new(board.inventory())),
        (Request::Status, Some(board)) => Answer::Status(board.status()),
        (Request::Read(depth), Some(board)) => {
            let boot_ms = clock::boot_ms();
            Answer::Reading(Box::new(board.read(depth)), boot_ms)
        }
    })
}
