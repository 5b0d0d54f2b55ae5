//! Threads for calls that may never return.
//!
//! A driver, a network file system or a stuck process's `/proc` entry can block for good.
//! A worker takes one request at a time, so a hang costs one thread and one wait.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Returns the pause before the next try of something that has failed again. It is a second after a
/// pause of zero, and then doubles up to a minute.
pub fn next_retry_pause(last: Duration) -> Duration {
    (2 * last).clamp(Duration::from_secs(1), Duration::from_mins(1))
}

type Work<Request, Answer> = dyn FnMut(&WorkerEnd<Request, Answer>) + Send;

/// Answers requests on a thread of its own, which the caller waits for only until a deadline.
///
/// The thread starts at the first request. One that could not start, has panicked or was stopped
/// is replaced at the next request. Dropping the worker ends the thread without waiting for it.
pub struct Worker<Request, Answer> {
    name: String,
    /// Declared before the channels and so dropped before them. A running thread then holds the
    /// last reference, and cleans up what the work owns.
    work: Arc<Mutex<Work<Request, Answer>>>,
    /// `None` while there is no thread, or it has been told to stop.
    requests: Option<Sender<Request>>,
    /// `None` while there is no thread.
    answers: Option<Receiver<Answer>>,
    state: State,
    restart_at: Instant,
    /// Zero for the first thread that fails. It grows while the replacements fail too.
    restart_pause: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    Busy,
    /// Busy, and a wait for it has timed out.
    Overdue,
}

/// The thread's end of a worker.
pub struct WorkerEnd<Request, Answer> {
    requests: Receiver<Request>,
    answers: Sender<Answer>,
}

impl<Request, Answer> WorkerEnd<Request, Answer> {
    /// Answers requests until the worker is dropped or stopped.
    pub fn serve(&self, mut answer: impl FnMut(Request) -> Answer) {
        while let Ok(request) = self.requests.recv()
            && self.answers.send(answer(request)).is_ok()
        {}
    }
}

impl<Request: Send + 'static, Answer: Send + 'static> Worker<Request, Answer> {
    /// Makes a worker whose thread runs `work`, which should call [`WorkerEnd::serve`].
    ///
    /// Each replacement thread calls `work` again. What the closure has captured therefore outlives
    /// a panic, and what it sets up itself is made anew.
    pub fn spawn(name: &str, work: impl FnMut(&WorkerEnd<Request, Answer>) + Send + 'static) -> Self {
        Self {
            name: name.to_owned(),
            work: Arc::new(Mutex::new(work)),
            requests: None,
            answers: None,
            state: State::Idle,
            restart_at: Instant::now(),
            restart_pause: Duration::ZERO,
        }
    }

    /// Hands over a request. Returns false if the previous one's answer has not been taken yet,
    /// or if there is no thread to take it.
    pub fn ask(&mut self, request: Request) -> bool {
        if self.state != State::Idle || (self.requests.is_none() && !self.start()) {
            return false;
        }
        let is_sent = self.requests.as_ref().is_some_and(|requests| requests.send(request).is_ok());
        if is_sent {
            self.state = State::Busy;
        } else {
            self.note_failure();
        }
        is_sent
    }

    /// Waits for the answer to the last request. A request that is already overdue is not waited
    /// for again, so that a hang delays the caller only once.
    pub fn answer(&mut self, until: Instant) -> Option<Answer> {
        self.wait(if self.is_overdue() { Instant::now() } else { until })
    }

    /// Takes the answer to an overdue request, if it has come by now.
    pub fn late_answer(&mut self) -> Option<Answer> {
        self.is_overdue().then(|| self.wait(Instant::now())).flatten()
    }

    /// Waits for the answer to the last request, even if that is overdue.
    pub fn wait(&mut self, until: Instant) -> Option<Answer> {
        while self.state != State::Idle {
            let is_stopping = self.requests.is_none();
            match self.answers.as_ref()?.recv_timeout(until.saturating_duration_since(Instant::now())) {
                Ok(_) if is_stopping => {}
                Ok(answer) => {
                    self.state = State::Idle;
                    self.restart_pause = Duration::ZERO;
                    return Some(answer);
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.state = State::Overdue;
                    break;
                }
                Err(RecvTimeoutError::Disconnected) if is_stopping => self.forget_thread(),
                Err(RecvTimeoutError::Disconnected) => self.note_failure(),
            }
        }
        None
    }

    /// Whether a wait has timed out, and the thread has not been heard from since.
    pub fn is_overdue(&self) -> bool {
        self.state == State::Overdue
    }

    /// Ends the thread and waits for it to clean up. A thread that is stuck ends when its call
    /// returns. Until then the worker is overdue, and starts no other.
    pub fn stop(&mut self, until: Instant) {
        if self.requests.take().is_some() && self.state == State::Idle {
            self.state = State::Busy;
        }
        self.answer(until);
    }

    /// Starts a thread, unless the last one failed too recently. Returns whether there is one now.
    fn start(&mut self) -> bool {
        if Instant::now() < self.restart_at {
            return false;
        }
        let (requests, inbox) = channel();
        let (outbox, answers) = channel();
        let work = self.work.clone();
        let run = move || work.lock()(&WorkerEnd { requests: inbox, answers: outbox });
        if thread::Builder::new().name(self.name.clone()).spawn(run).is_err() {
            self.note_failure();
            return false;
        }
        self.requests = Some(requests);
        self.answers = Some(answers);
        true
    }

    fn note_failure(&mut self) {
        self.forget_thread();
        self.restart_at = Instant::now() + self.restart_pause;
        self.restart_pause = next_retry_pause(self.restart_pause);
    }

    fn forget_thread(&mut self) {
        self.requests = None;
        self.answers = None;
        self.state = State::Idle;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A deadline that only a broken test reaches.
    fn in_a_minute() -> Instant {
        Instant::now() + Duration::from_mins(1)
    }

    /// A worker that answers with the number of threads that it has had, or panics if asked to.
    fn counting_threads() -> Worker<bool, u32> {
        let mut threads = 0;
        Worker::spawn("test", move |worker| {
            threads += 1;
            worker.serve(|must_panic| if must_panic { panic!("as asked") } else { threads });
        })
    }

    /// A worker that echoes each request once the gate has been sent a message, or dropped.
    fn gated() -> (Worker<u32, u32>, Sender<()>) {
        let (gate, opened) = channel();
        let echo = move |request| {
            let _ = opened.recv();
            request
        };
        (Worker::spawn("test", move |worker| worker.serve(&echo)), gate)
    }

    fn exchange<Request: Send + 'static>(worker: &mut Worker<Request, u32>, request: Request) -> Option<u32> {
        assert!(worker.ask(request));
        worker.answer(in_a_minute())
    }

    #[test]
    fn a_hung_request_is_waited_for_once_and_blocks_further_requests() {
        let (mut worker, gate) = gated();
        assert!(worker.ask(1));
        assert_eq!(worker.answer(Instant::now()), None);
        assert!(worker.is_overdue() && !worker.ask(2));
        let until = in_a_minute();
        assert_eq!(worker.answer(until), None);
        assert!(Instant::now() < until);

        drop(gate);
        assert_eq!(worker.wait(in_a_minute()), Some(1));
        assert_eq!(exchange(&mut worker, 3), Some(3));
    }

    #[test]
    fn a_thread_that_has_panicked_is_replaced_at_the_next_request() {
        let mut worker = counting_threads();
        for thread in 1..=3 {
            assert_eq!(exchange(&mut worker, false), Some(thread));
            assert_eq!(exchange(&mut worker, true), None);
            assert!(!worker.is_overdue());
        }
    }

    #[test]
    fn threads_that_keep_failing_are_replaced_after_growing_pauses() {
        let mut worker = counting_threads();
        exchange(&mut worker, true);
        for seconds in [1, 2, 4] {
            let before = Instant::now();
            assert_eq!(exchange(&mut worker, true), None);
            assert!(worker.restart_at >= before + Duration::from_secs(seconds));
            worker.restart_at = in_a_minute();
            assert!(!worker.ask(false));
            worker.restart_at = Instant::now();
        }
        assert_eq!(exchange(&mut worker, false), Some(5));
    }

    #[test]
    fn a_stopped_worker_starts_a_new_thread_for_the_next_request() {
        let mut worker = counting_threads();
        for thread in 1..=3 {
            assert_eq!(exchange(&mut worker, false), Some(thread));
            worker.stop(in_a_minute());
        }
    }

    #[test]
    fn a_stuck_thread_that_was_stopped_is_not_replaced_until_it_ends() {
        let (mut worker, gate) = gated();
        worker.ask(1);
        worker.stop(Instant::now());
        assert!(worker.is_overdue() && !worker.ask(2));

        drop(gate);
        assert_eq!(worker.wait(in_a_minute()), None);
        assert_eq!(exchange(&mut worker, 3), Some(3));
    }
}
