//! The owner of all the library's state in one process.

use std::sync::Mutex;

use gpuacct_format::layout::header::DROPPED_THREADS;

use crate::counters::Counters;
use crate::recorder::Recorder;
use crate::system::{self, lock};
use crate::thread::Thread;

pub struct ProcessState {
    pub recorder: Recorder,
    pub counters: Counters,
    /// The state of threads that have ended. New threads reuse it, along with its records in the files.
    #[allow(clippy::vec_box, reason = "each comes from, and goes back to, a thread-local pointer")]
    spare_threads: Mutex<Vec<Box<Thread>>>,
}

impl ProcessState {
    pub fn new(is_forked: bool) -> Self {
        Self {
            recorder: Recorder::new(is_forked),
            counters: Counters::default(),
            spare_threads: Mutex::default(),
        }
    }

    /// Provides the calling thread's state. Returns `None` if nothing is recorded, or there is no room.
    pub fn begin_thread(&'static self) -> Option<Box<Thread>> {
        let file = self.recorder.file()?;
        let spare = lock(&self.spare_threads).pop();
        let new =
            || (!system::is_short_of_memory()).then(|| Thread::new(&self.recorder, file))?.map(Box::new);
        let Some(mut thread) = spare.or_else(new) else {
            file.header.count_dropped(DROPPED_THREADS);
            return None;
        };
        thread.begin();
        Some(thread)
    }

    pub fn end_thread(&self, mut thread: Box<Thread>) {
        thread.end();
        lock(&self.spare_threads).push(thread);
    }

    pub fn exit(&self) {
        self.counters.finish(&self.recorder);
        self.recorder.record_exit();
    }
}
