//! One use of the driver, from the first reading to the last, that no hang can stop.
//!
//! One thread opens the driver, holds it and closes it. The [`Readers`] make all other calls.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use model::device_status::{BoardStatus, System};
use sys::worker::Worker;

use super::readers::{Answer, Engagement, Readers, Request};
use super::{Depth, GpuError, Inventory, Opener, Reading};

/// A second thread may succeed where the first is stuck; a third would only pile up.
const MAX_STRAYS_EACH: usize = 2;
const REOPEN_AFTER: Duration = Duration::from_secs(30);
/// Without persistence mode, the driver takes 1.5 s to start each GPU, and over 25 s on some nodes.
pub const LONGEST_START: Duration = Duration::from_secs(40);
/// How long one thread has for all boards. Eight healthy ones take half of this.
const ROUTINE_IN_TURN: Duration = Duration::from_millis(100);
/// The same, while a hook or a person waits.
const URGENT_IN_TURN: Duration = Duration::from_millis(5);

type Opened = Result<(System, u32, Engagement), GpuError>;

struct Slot {
    inventory: Result<Inventory, GpuError>,
    /// Too many threads of earlier sessions are stuck on it.
    is_hopeless: bool,
}

/// The holder of an earlier session, which could not be closed.
struct Stray {
    thread: JoinHandle<()>,
    readers: Option<Arc<Readers>>,
}

impl Stray {
    /// What it is stuck on: boards, or with `None` the driver as a whole.
    fn obstacles(&self) -> Vec<Option<usize>> {
        if self.thread.is_finished() {
            return Vec::new();
        }
        let boards: Vec<_> =
            self.readers.iter().flat_map(|readers| readers.stuck_boards()).map(Some).collect();
        if boards.is_empty() { vec![None] } else { boards }
    }
}

pub struct Session {
    opener: Opener,
    holder: Option<Worker<(), Opened>>,
    readers: Option<Engagement>,
    outcome: Result<System, GpuError>,
    started_at: Option<Instant>,
    failed_at: Option<Instant>,
    slots: Vec<Slot>,
    strays: Vec<Stray>,
}

impl Session {
    pub fn new(opener: Opener) -> Self {
        let (outcome, slots, strays) = (Err(GpuError::Unresponsive), Vec::new(), Vec::new());
        Self {
            opener,
            holder: None,
            readers: None,
            outcome,
            started_at: None,
            failed_at: None,
            slots,
            strays,
        }
    }

    /// Opens the driver unless it is open, and takes stock of boards not yet known, or of
    /// all with `afresh`. Each of the two steps waits for at most `timeout`.
    pub fn open(&mut self, timeout: Duration, afresh: bool) -> Result<&System, GpuError> {
        self.open_within(timeout, timeout, afresh)
    }

    /// The same, with a separate timeout for the driver's start, which can be slow.
    pub fn open_within(
        &mut self,
        start_timeout: Duration,
        timeout: Duration,
        afresh: bool,
    ) -> Result<&System, GpuError> {
        if self.holder.is_none() && (afresh || self.failed_at.is_none_or(|at| at.elapsed() > REOPEN_AFTER)) {
            self.start_holder();
        }
        match self.holder.as_mut().and_then(|holder| holder.answer(Instant::now() + start_timeout)) {
            Some(Ok((system, board_count, readers))) => {
                let unknown = |index| Slot {
                    inventory: Err(GpuError::Unresponsive),
                    is_hopeless: self.is_hopeless(Some(index)),
                };
                self.slots = (0..board_count as usize).map(unknown).collect();
                (self.outcome, self.readers) = (Ok(system), Some(readers));
            }
            Some(Err(error)) => {
                (self.holder, self.failed_at) = (None, Some(Instant::now()));
                self.outcome = Err(error);
            }
            None => {}
        }
        if afresh || self.slots.iter().any(|slot| slot.inventory.is_err()) {
            // A board that stays lost is asked again in every round.
            let in_turn = if afresh { URGENT_IN_TURN } else { ROUTINE_IN_TURN };
            let wanted = |_, slot: &Slot| (afresh || slot.inventory.is_err()).then_some(Request::Inventory);
            self.exchange(in_turn, timeout, wanted);
        }
        self.outcome.as_ref().map_err(Clone::clone)
    }

    /// Whether the driver may still be starting GPUs. Any board's call can wait behind that, so
    /// silence is no board's fault.
    pub fn is_starting(&self) -> bool {
        let is_awaited = matches!(self.outcome, Err(GpuError::Unresponsive))
            || self.slots.iter().any(|slot| slot.inventory == Err(GpuError::Unresponsive));
        is_awaited && self.started_at.is_some_and(|at| at.elapsed() < LONGEST_START)
    }

    fn is_hopeless(&self, obstacle: Option<usize>) -> bool {
        self.strays.iter().filter(|stray| stray.obstacles().contains(&obstacle)).count() >= MAX_STRAYS_EACH
    }

    fn start_holder(&mut self) {
        self.outcome = Err(GpuError::Unresponsive);
        self.strays.retain(|stray| !stray.thread.is_finished());
        if self.is_hopeless(None) {
            // Those of earlier jobs may only be waiting for a slow start.
            self.started_at.get_or_insert_with(Instant::now);
            return;
        }
        let opener = self.opener.clone();
        let mut holder = Worker::spawn("driver", move |worker| match opener() {
            Ok(driver) => {
                let readers = Arc::new(Readers::new(driver.board_count()));
                worker
                    .answer_one(|()| Ok((driver.system(), driver.board_count(), Engagement(readers.clone()))))
                    .inspect(|()| readers.tend(&*driver));
            }
            Err(error) => worker.serve(|()| Err(error.clone())),
        });
        holder.ask(());
        self.holder = Some(holder);
        self.started_at = Some(Instant::now());
    }

    /// In NVML's order.
    pub fn boards(&self) -> Vec<&Result<Inventory, GpuError>> {
        self.slots.iter().map(|slot| &slot.inventory).collect()
    }

    /// Reads all known boards. Each reading comes with the time since boot at which it was
    /// taken, which for a slow board may be a round ago.
    pub fn read(&mut self, timeout: Duration, depth: impl Fn(usize) -> Depth) -> Vec<Option<(Reading, i64)>> {
        let is_urgent = (0..self.slots.len()).any(|index| depth(index) == Depth::Snapshot);
        let in_turn = if is_urgent { URGENT_IN_TURN } else { ROUTINE_IN_TURN };
        let wanted = |index, slot: &Slot| slot.inventory.is_ok().then(|| Request::Read(depth(index)));
        let answers = self.exchange(in_turn, timeout, wanted).into_iter();
        answers
            .map(|answer| match answer {
                Some(Answer::Reading(reading, boot_ms)) => Some((*reading, boot_ms)),
                _ => None,
            })
            .collect()
    }

    pub fn status(&mut self, timeout: Duration) -> Vec<Option<BoardStatus>> {
        let wanted = |_, slot: &Slot| slot.inventory.is_ok().then_some(Request::Status);
        let status = |answer| if let Some(Answer::Status(status)) = answer { Some(status) } else { None };
        self.exchange(URGENT_IN_TURN, timeout, wanted).into_iter().map(status).collect()
    }

    /// Asks, then waits. Inventories are filed; the other answers are returned by board.
    fn exchange(
        &mut self,
        in_turn: Duration,
        timeout: Duration,
        request: impl Fn(usize, &Slot) -> Option<Request>,
    ) -> Vec<Option<Answer>> {
        let Some(Engagement(readers)) = &self.readers else {
            return Vec::new();
        };
        let request = |(index, slot): (usize, &Slot)| request(index, slot).filter(|_| !slot.is_hopeless);
        let requests: Vec<_> = self.slots.iter().enumerate().map(request).collect();
        let settle = |(slot, answers): (&mut Slot, [Option<Answer>; 2])| {
            match answers.map(|answer| slot.file(answer)) {
                // The newer values will do, but an XID is announced only once.
                [Some(Answer::Reading(late, _)), Some(Answer::Reading(mut fresh, boot_ms))] => {
                    if let (Some(late), Some(fresh)) = (late.xids, &mut fresh.xids) {
                        fresh.splice(0..0, late);
                    }
                    Some(Answer::Reading(fresh, boot_ms))
                }
                [late, fresh] => fresh.or(late),
            }
        };
        self.slots.iter_mut().zip(readers.exchange(&requests, in_turn, timeout)).map(settle).collect()
    }

    fn stuck_boards(&self) -> usize {
        self.readers.as_ref().map_or(0, |Engagement(readers)| readers.stuck_boards().len())
    }

    /// How many driver calls have not returned in time.
    pub fn stuck_calls(&self) -> usize {
        self.stuck_boards()
            + usize::from(self.holder.as_ref().is_some_and(Worker::is_overdue))
            + self.strays.iter().map(|stray| stray.obstacles().len()).sum::<usize>()
    }

    /// Lets go of the driver. A stuck call keeps it open until that call returns.
    pub fn close(&mut self, timeout: Duration) {
        let until = Instant::now() + timeout;
        self.exchange(URGENT_IN_TURN, timeout, |_, _| Some(Request::Close));
        let until = if self.stuck_boards() > 0 { Instant::now() } else { until };
        let readers = self.readers.take().map(|engagement| engagement.0.clone());
        let thread = self.holder.take().and_then(|holder| holder.retire(until));
        self.strays.extend(thread.map(|thread| Stray { thread, readers }));
        self.slots.clear();
        self.started_at = None;
        (self.outcome, self.failed_at) = (Err(GpuError::Unresponsive), None);
    }
}

impl Slot {
    fn file(&mut self, answer: Option<Answer>) -> Option<Answer> {
        let Some(Answer::Inventory(inventory)) = answer else {
            return answer;
        };
        // A board that fails later is still the board that it was.
        if inventory.is_ok() || self.inventory.is_err() {
            self.inventory = *inventory;
        }
        None
    }
}
