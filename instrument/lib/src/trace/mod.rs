//! Event tracing. Each thread writes to a buffer of its own, which is a mapped part of the trace file, so
//! whatever was written outlives a killed process.

mod buffer;
mod file;

use std::ffi::CStr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use gpuacct_format::EventKind;

use crate::header::Header;
use crate::launcher::{self, Place};
use crate::rank_file::RankFile;
use crate::settings::{Level, TraceSettings};
use crate::slots::HANDLE_BITS;
use crate::system::{PollingLock, lock};
use buffer::Buffer;
pub use buffer::EventDetails;
use file::TraceFile;

/// An event's handle: its buffer's number in the high bits, and its handle within that buffer in the low
/// bits. Zero is an event that was not traced.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct EventId(u64);

/// A buffer's lock is contended only by a flush, or by stopping another thread's event.
type SharedBuffer = &'static PollingLock<Buffer>;

#[derive(Clone, Copy)]
struct ThreadBuffer {
    number: u64,
    buffer: SharedBuffer,
}

/// The process's trace file and the buffers of all its threads.
pub struct Tracer {
    /// The mask from `TraceSettings::kinds`. It is zero if the stride skips this rank, or the file failed.
    kinds: AtomicU32,
    file: OnceLock<Option<TraceFile>>,
    buffers: Mutex<Vec<SharedBuffer>>,
}

impl Tracer {
    pub fn new(settings: &TraceSettings) -> Self {
        let tracer = Self { kinds: 0.into(), file: OnceLock::new(), buffers: Mutex::default() };
        tracer.select_rank(settings, launcher::place());
        tracer
    }

    /// Turns tracing on or off, by whether the stride selects this rank.
    pub fn select_rank(&self, settings: &TraceSettings, place: Option<Place>) {
        let is_chosen = place.is_none_or(|place| place.rank % settings.stride == 0);
        let has_failed = matches!(self.file.get(), Some(None));
        self.kinds.store(if is_chosen && !has_failed { settings.kinds() } else { 0 }, Relaxed);
    }

    pub fn is_on(&self) -> bool {
        self.kinds.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn traces(&self, kind: EventKind) -> bool {
        self.kinds.load(Relaxed) >> kind as u32 & 1 != 0
    }

    pub fn header(&self) -> Option<Header> {
        Some(self.file.get()?.as_ref()?.header)
    }

    #[cold]
    fn buffer(&self, number: u64) -> Option<SharedBuffer> {
        lock(&self.buffers).get(number as usize).copied()
    }

    /// Flushes every thread's buffer, and returns whether all succeeded.
    pub fn flush(&self) -> bool {
        let buffers = lock(&self.buffers).clone();
        buffers.iter().filter(|buffer| !buffer.lock().value().flush()).count() == 0
    }
}

/// Writes one thread's events to the trace.
pub struct TraceWriter {
    tracer: &'static Tracer,
    settings: &'static TraceSettings,
    rank_file: &'static RankFile,
    /// `None` until the first event, and `Some(None)` if the buffer could not be created.
    buffer: Option<Option<ThreadBuffer>>,
    pub may_trace_regions: bool,
}

impl TraceWriter {
    pub fn new(
        tracer: &'static Tracer,
        settings: &'static TraceSettings,
        rank_file: &'static RankFile,
    ) -> Self {
        Self {
            tracer,
            settings,
            rank_file,
            buffer: None,
            may_trace_regions: settings.level == Level::Regions,
        }
    }

    fn file(&self) -> Option<&'static TraceFile> {
        let file = self.tracer.file.get_or_init(|| TraceFile::create(self.settings, self.rank_file)).as_ref();
        if file.is_none() {
            self.tracer.kinds.store(0, Relaxed);
        }
        file
    }

    /// Returns the trace file's path, and creates the file if there is none yet.
    pub fn path(&self) -> Option<&'static CStr> {
        Some(&self.file()?.path)
    }

    #[cold]
    fn add_buffer(&self) -> Option<ThreadBuffer> {
        let file = self.file()?;
        let mut buffers = lock(&self.tracer.buffers);
        let number = buffers.len() as u64;
        let buffer = Box::leak(Box::new(PollingLock::new(Buffer::new(file, number)?)));
        buffers.push(buffer);
        Some(ThreadBuffer { number, buffer })
    }

    /// Returns the thread's buffer, and creates it on first use. Without one, it counts an event as dropped.
    #[inline(always)]
    fn buffer(&mut self) -> Option<ThreadBuffer> {
        if self.buffer.is_none() {
            self.buffer = Some(self.add_buffer());
        }
        self.buffer?.or_else(|| {
            self.file()?.count_dropped();
            None
        })
    }

    /// Starts an event of a kind that the caller has checked is traced. `clock` is read only once there is
    /// room, so that the time of a flush is not part of the event.
    #[inline(always)]
    pub fn start(
        &mut self,
        kind: EventKind,
        details: &EventDetails,
        tid: u32,
        clock: impl FnOnce() -> u64,
    ) -> EventId {
        let Some(ThreadBuffer { number, buffer }) = self.buffer() else { return EventId::default() };
        let handle = buffer.lock().value().start(kind, details, tid, clock);
        EventId(handle.map_or(0, |handle| number << HANDLE_BITS | handle))
    }

    pub fn record(&mut self, kind: EventKind, details: &EventDetails, tid: u32, start: u64, end: u64) {
        self.buffer().inspect(|own| own.buffer.lock().value().record(kind, details, tid, start, end));
    }

    /// Stops an event, which another thread may have started.
    #[inline(always)]
    pub fn stop(&self, event: EventId, clock: impl FnOnce() -> u64) {
        let number = event.0 >> HANDLE_BITS;
        let buffer = match self.buffer {
            Some(Some(own)) if own.number == number => Some(own.buffer),
            _ => self.tracer.buffer(number),
        };
        if let Some(buffer) = buffer {
            buffer.lock().value().stop(event.0, clock);
        }
    }
}
