//! Makes a batch of driver calls on workers, so that one that hangs does not hold up the others.
//!
//! Waking a thread costs more than reading a healthy board, so one worker makes the calls in turn.
//! If it is slow, each call that is still waiting gets a worker of its own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sys::worker::Worker;

/// A second thread may succeed where the first is stuck, but a third would only pile up.
const MAX_STUCK_CALLS_EACH: usize = 2;

/// What a call is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Driver,
    Board(usize),
}

type Call = Box<dyn FnOnce() + Send>;
type Queue = Arc<Mutex<VecDeque<Call>>>;

pub struct Calls {
    waiting: VecDeque<Call>,
    worker: Worker<Queue, ()>,
    /// Each call holds a reference to its target's token until it has returned.
    tokens: BTreeMap<Target, Arc<()>>,
}

impl Calls {
    pub fn new() -> Self {
        Self { waiting: VecDeque::new(), worker: new_worker(), tokens: BTreeMap::new() }
    }

    /// Adds a call to the next batch. Its result arrives on the channel, whenever it returns.
    /// If the receiver is gone by then, the result is dropped on the worker's thread.
    pub fn add<T: Send + 'static>(
        &mut self,
        target: Target,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Receiver<T> {
        let (sender, receiver) = sync_channel(1);
        let token = self.tokens.entry(target).or_default().clone();
        self.waiting.push_back(Box::new(move || {
            let _ = sender.send(call());
            drop(token);
        }));
        receiver
    }

    /// Makes the batch's calls, and waits up to `timeout` for them. One worker has them to itself
    /// for the first `in_turn` of that time.
    pub fn run(&mut self, in_turn: Duration, timeout: Duration) {
        if self.waiting.is_empty() {
            return;
        }
        let began = Instant::now();
        let queue = Arc::new(Mutex::new(std::mem::take(&mut self.waiting)));
        if !self.worker.ask(queue.clone()) {
            // No thread could be started, so the calls wait for the next batch.
            self.waiting = std::mem::take(&mut queue.lock());
            return;
        }
        if self.worker.answer(began + in_turn.min(timeout / 4)).is_some() {
            return;
        }
        let left = queue.lock().len();
        let mut extra_workers: Vec<_> = (0..left).map(|_| new_worker()).collect();
        for worker in &mut extra_workers {
            worker.ask(queue.clone());
        }
        for worker in &mut extra_workers {
            worker.answer(began + timeout);
        }
        if self.worker.wait(began + timeout).is_none() {
            self.end_thread();
        }
    }

    /// Lets the worker's thread end, which a stuck one does once its call returns.
    pub fn end_thread(&mut self) {
        self.worker = new_worker();
    }

    /// Whether so many calls about this target are stuck that no other should be tried.
    pub fn is_blocked(&self, target: Target) -> bool {
        self.tokens.get(&target).is_some_and(|token| calls_holding(token) >= MAX_STUCK_CALLS_EACH)
    }

    /// How many calls have not returned.
    pub fn unfinished(&self) -> usize {
        self.tokens.values().map(calls_holding).sum()
    }
}

fn calls_holding(token: &Arc<()>) -> usize {
    Arc::strong_count(token) - 1
}

fn new_worker() -> Worker<Queue, ()> {
    Worker::spawn("gpu-reader", |worker| {
        worker.serve(|queue: Queue| std::iter::from_fn(|| queue.lock().pop_front()).for_each(|call| call()))
    })
}
