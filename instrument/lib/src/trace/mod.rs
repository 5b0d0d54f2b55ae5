//! Event tracing. Each thread writes to a buffer of its own, which is a mapped part of the trace file, so
//! whatever was written outlives a killed process.

mod buffer;
mod file;

use std::ffi::CStr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use gpuacct_format::layout::trace::event::TEXTS;
use gpuacct_format::{EventKind, TimerKind};

use crate::header::Header;
use crate::launcher::{self, Place};
use crate::lock;
use crate::rank_file::RankFile;
use crate::recorder::Recorder;
use crate::settings::{Level, TraceSettings};
use crate::slots::HANDLE_BITS;
use crate::system::{Latch, Text};
use buffer::Buffer;
use file::TraceFile;

/// The buffer's number above a handle of its slots. Zero is the event that was not traced.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct EventId(u64);

pub struct Details<'a> {
    /// Field, component, grid, date and action.
    pub texts: &'a [Text<'a>; TEXTS],
    pub put_index: i32,
    pub timer: Option<TimerKind>,
}

/// A buffer's lock is contended only by a flush, or by stopping another thread's event.
type Shared = &'static Latch<Buffer>;

pub struct Tracer {
    /// As in `TraceSettings::kinds`; zero if the stride leaves this rank out, or there can be no file.
    kinds: AtomicU32,
    file: OnceLock<Option<TraceFile>>,
    buffers: Mutex<Vec<Shared>>,
}

impl Tracer {
    pub fn new(settings: &TraceSettings) -> Self {
        let tracer = Self { kinds: 0.into(), file: OnceLock::new(), buffers: Mutex::default() };
        tracer.choose(settings, launcher::place());
        tracer
    }

    pub fn choose(&self, settings: &TraceSettings, place: Option<Place>) {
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
    fn buffer(&self, number: u64) -> Option<Shared> {
        lock(&self.buffers).get(number as usize).copied()
    }

    /// Whether everything could be written.
    pub fn flush(&self) -> bool {
        let buffers = lock(&self.buffers).clone();
        buffers.iter().filter(|buffer| !buffer.take().value().flush()).count() == 0
    }
}

/// One thread's way into the trace.
pub struct Pen {
    recorder: &'static Recorder,
    rank_file: &'static RankFile,
    /// With its number. The outer `None` stands until the first event.
    buffer: Option<Option<(u64, Shared)>>,
    pub may_trace_regions: bool,
}

impl Pen {
    pub fn new(recorder: &'static Recorder, rank_file: &'static RankFile) -> Self {
        Self {
            recorder,
            rank_file,
            buffer: None,
            may_trace_regions: recorder.settings.trace.level == Level::Regions,
        }
    }

    fn file(&self) -> Option<&'static TraceFile> {
        let tracer = &self.recorder.tracer;
        let file = tracer.file.get_or_init(|| TraceFile::create(self.recorder, self.rank_file)).as_ref();
        if file.is_none() {
            tracer.kinds.store(0, Relaxed);
        }
        file
    }

    /// Makes the file if there is none.
    pub fn path(&self) -> Option<&'static CStr> {
        Some(&self.file()?.path)
    }

    #[cold]
    fn add_buffer(&self) -> Option<(u64, Shared)> {
        let file = self.file()?;
        let mut buffers = lock(&self.recorder.tracer.buffers);
        let number = buffers.len() as u64;
        let buffer = Box::leak(Box::new(Latch::new(Buffer::new(file, number)?)));
        buffers.push(buffer);
        Some((number, buffer))
    }

    /// Counts the event as dropped if there is no buffer for it.
    #[inline(always)]
    fn buffer(&mut self) -> Option<(u64, Shared)> {
        if self.buffer.is_none() {
            self.buffer = Some(self.add_buffer());
        }
        self.buffer?.or_else(|| {
            self.file()?.count_dropped();
            None
        })
    }

    /// The caller has found that this kind is traced. The clock is read once there is room, so that making
    /// it is no part of the event.
    #[inline(always)]
    pub fn start(
        &mut self,
        kind: EventKind,
        details: &Details,
        tid: u32,
        clock: impl FnOnce() -> u64,
    ) -> EventId {
        let Some((number, buffer)) = self.buffer() else { return EventId::default() };
        EventId(
            buffer
                .take()
                .value()
                .start(kind, details, tid, clock)
                .map_or(0, |handle| number << HANDLE_BITS | handle),
        )
    }

    pub fn record(&mut self, kind: EventKind, details: &Details, tid: u32, start: u64, end: u64) {
        self.buffer().inspect(|(_, buffer)| buffer.take().value().record(kind, details, tid, start, end));
    }

    /// The event may be another thread's.
    #[inline(always)]
    pub fn stop(&self, event: EventId, clock: impl FnOnce() -> u64) {
        let number = event.0 >> HANDLE_BITS;
        let buffer = match self.buffer {
            Some(Some((own, buffer))) if own == number => Some(buffer),
            _ => self.recorder.tracer.buffer(number),
        };
        if let Some(buffer) = buffer {
            buffer.take().value().stop(event.0, clock);
        }
    }
}
