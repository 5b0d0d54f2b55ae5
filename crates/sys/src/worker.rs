//! Threads for calls that may never return.
//!
//! A driver, a network file system or a stuck process's `/proc` entry can block for good.
//! A worker takes one request at a time, so a hang costs one thread and one wait.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub struct Worker<Request, Answer> {
    requests: Sender<Request>,
    answers: Receiver<Answer>,
    thread: Option<JoinHandle<()>>,
    busy: bool,
    /// Whether the request in hand has already been waited for in vain.
    overdue: bool,
}

/// The thread's end of a worker.
pub struct WorkerEnd<Request, Answer> {
    requests: Receiver<Request>,
    answers: Sender<Answer>,
}

impl<Request, Answer> WorkerEnd<Request, Answer> {
    /// Answers requests until the worker is dropped or retired.
    pub fn serve(&self, mut answer: impl FnMut(Request) -> Answer) {
        while self.answer_one(&mut answer).is_some() {}
    }

    /// `None` if the worker has been dropped or retired.
    pub fn answer_one(&self, answer: impl FnOnce(Request) -> Answer) -> Option<()> {
        self.answers.send(answer(self.requests.recv().ok()?)).ok()
    }
}

/// glibc gives each thread a heap of its own, and each heap keeps the most that it ever held.
/// Workers take turns, so they lose nothing by sharing one.
pub fn share_one_heap() {
    // SAFETY: this only sets a number in the allocator, under its own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

impl<Request: Send + 'static, Answer: Send + 'static> Worker<Request, Answer> {
    /// If no thread can be started, the worker never answers, like one that hangs.
    pub fn spawn(name: &str, work: impl FnOnce(&WorkerEnd<Request, Answer>) + Send + 'static) -> Self {
        let (requests, inbox) = channel();
        let (outbox, answers) = channel();
        let worker = WorkerEnd { requests: inbox, answers: outbox };
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || work(&worker)).ok();
        Self { requests, answers, thread, busy: false, overdue: false }
    }

    /// Hands over a request, unless the previous one's answer is still owed.
    pub fn ask(&mut self, request: Request) -> bool {
        let accepted = !self.busy && self.requests.send(request).is_ok();
        self.busy |= accepted;
        accepted
    }

    /// Waits for the answer that is owed. One that is overdue is only looked for.
    pub fn answer(&mut self, until: Instant) -> Option<Answer> {
        if !self.busy {
            return None;
        }
        let timeout =
            if self.overdue { Duration::ZERO } else { until.saturating_duration_since(Instant::now()) };
        let outcome = self.answers.recv_timeout(timeout);
        self.overdue = matches!(outcome, Err(RecvTimeoutError::Timeout));
        self.busy = self.overdue;
        outcome.ok()
    }

    /// The answer to an overdue request, if it has come by now.
    pub fn late_answer(&mut self) -> Option<Answer> {
        self.overdue.then(|| self.answer(Instant::now())).flatten()
    }

    pub fn is_overdue(&self) -> bool {
        self.overdue
    }

    /// Ends the thread and waits for it to clean up. Returns its handle if it is stuck.
    pub fn retire(mut self, until: Instant) -> Option<JoinHandle<()>> {
        self.answer(until);
        drop(self.requests);
        let timeout = until.saturating_duration_since(Instant::now());
        let ended = !self.overdue
            && matches!(self.answers.recv_timeout(timeout), Err(RecvTimeoutError::Disconnected));
        self.thread.filter(|_| !ended)
    }
}
