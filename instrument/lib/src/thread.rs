//! One thread's timers.
//!
//! Exclusive time goes to the open timer that was started last. That one rule covers nesting, recursion, and
//! timers that stop in a different order than they started.

use std::sync::atomic::AtomicU64;

use gpuacct_format::layout::header::DROPPED_CALLS;
use gpuacct_format::layout::rank::{MAX_DEPTH, tally, thread as record};
use gpuacct_format::{EventKind, TimerKind};

use crate::names::TimerId;
use crate::ranges::OpenRange;
use crate::rank_file::RankFile;
use crate::recorder::Recorder;
use crate::system::{self, CText};
use crate::trace::{EventDetails, EventId, TraceWriter};
use crate::words::{CACHE_SLOTS, Words, cache_slot, truncate_name};

/// The most open push/pop ranges. Beyond it the oldest are forgotten, so that they cannot fill the memory.
const MAX_PUSHED: usize = 4096;

type TallyWords = &'static [AtomicU64; tally::WORDS];

pub struct Thread {
    pub recorder: &'static Recorder,
    pub file: &'static RankFile,
    pub tid: u32,
    pub trace: TraceWriter,
    /// The time at which this thread's statistics groups are next refreshed.
    pub refresh_due: u64,
    record: &'static [AtomicU64; record::WORDS],
    clock: system::FastClock,
    /// Indexed by timer ID.
    tallies: Vec<Option<TimerTally>>,
    /// The open timers, outermost first. It is allocated once, for the maximum depth.
    stack: Vec<Frame>,
    /// The sum of `too_deep` over all timers.
    too_deep: u64,
    /// The open push/pop ranges of the frameworks. A pop does not name its timer, so it is looked up here.
    pushed: Vec<PushedRange>,
    recent_names: [TimerId; CACHE_SLOTS],
}

#[derive(Clone, Copy)]
struct TimerTally {
    words: TallyWords,
    /// The number of open calls that are not timed because the stack was full.
    too_deep: u64,
}

#[derive(Clone, Copy)]
struct Frame {
    timer: TimerId,
    tally: TallyWords,
    start: u64,
    event: EventId,
}

struct PushedRange {
    /// An NVTX domain, ROCTx or Kokkos. Each scope has its own nesting.
    scope: usize,
    timer: TimerId,
}

impl Thread {
    pub fn new(recorder: &'static Recorder, file: &'static RankFile) -> Option<Self> {
        Some(Self {
            recorder,
            file,
            tid: 0,
            trace: TraceWriter::new(&recorder.tracer, &recorder.settings.trace, file),
            refresh_due: u64::MAX,
            record: file.add_thread()?,
            clock: system::FastClock::default(),
            tallies: Vec::new(),
            stack: Vec::with_capacity(MAX_DEPTH),
            too_deep: 0,
            pushed: Vec::new(),
            recent_names: [TimerId::default(); CACHE_SLOTS],
        })
    }

    pub fn begin(&mut self) {
        self.tid = system::tid();
        self.record.set(record::TID, self.tid.into());
    }

    /// Stops the timers that the thread left open, and resets the state for reuse.
    pub fn end(&mut self) {
        self.refresh_due = u64::MAX;
        self.tallies.iter_mut().flatten().for_each(|tally| tally.too_deep = 0);
        self.too_deep = 0;
        while let Some(frame) = self.stack.last() {
            self.stop(frame.timer);
        }
        self.pushed.clear();
        self.record.set(record::TID, 0);
    }

    /// Looks up a timer by name. A cache of recent names avoids the recorder's lock.
    #[inline]
    pub fn timer(&mut self, kind: TimerKind, name: &[u8]) -> TimerId {
        let name = truncate_name(name);
        let recent = &mut self.recent_names[cache_slot(name_key(name))];
        if !recent.name().is_some_and(|known| known.kind == kind && known.text.as_bytes() == name) {
            *recent = self.recorder.timer(kind, name);
        }
        *recent
    }

    #[inline(always)]
    fn tally(&mut self, timer: TimerId) -> Option<&mut TimerTally> {
        if !matches!(self.tallies.get(timer.0 as usize), Some(Some(_))) {
            self.add_tally(timer);
        }
        self.tallies.get_mut(timer.0 as usize)?.as_mut()
    }

    #[cold]
    fn add_tally(&mut self, timer: TimerId) {
        if timer.name().is_none() {
            return;
        }
        let Some(words) = (!system::is_short_of_memory()).then(|| self.file.add_tally(timer)).flatten()
        else {
            return self.file.header.count_dropped(DROPPED_CALLS);
        };
        words.set(tally::PARENT, self.stack.last().map_or(0, |outer| u64::from(outer.timer.0) + 1));
        self.tallies.resize(self.tallies.len().max(timer.0 as usize + 1), None);
        self.tallies[timer.0 as usize] = Some(TimerTally { words, too_deep: 0 });
    }

    /// Adds to one of a timer's totals, outside the nesting. `field` is a position in its tally.
    pub fn add(&mut self, timer: TimerId, field: usize, more: u64) {
        self.tally(timer).inspect(|tally| tally.words.add(field, more));
    }

    /// Adds the time since the last start or stop to the innermost timer's exclusive time.
    #[inline(always)]
    fn charge_innermost(&self, now: u64) {
        if let Some(innermost) = self.stack.last() {
            innermost
                .tally
                .add(tally::EXCLUSIVE, now.wrapping_sub(self.record.value(record::INNERMOST_SINCE)));
        }
        self.record.set(record::INNERMOST_SINCE, now);
    }

    #[inline(always)]
    fn write_frame(&self, depth: usize, timer: TimerId, start: u64) {
        self.record.set(record::FRAMES + 2 * depth, timer.0.into());
        self.record.set(record::FRAMES + 2 * depth + 1, start);
    }

    #[inline(always)]
    pub fn start(&mut self, timer: TimerId) {
        let depth = self.stack.len();
        let Some(tally) = self.tally(timer) else { return };
        let words = tally.words;
        words.add(tally::CALLS, 1);
        if depth >= MAX_DEPTH {
            tally.too_deep += 1;
            self.too_deep += 1;
            // A timer that only recurses into itself loses no time.
            if self.stack.last().is_some_and(|innermost| innermost.timer != timer) {
                self.file.header.count_dropped(DROPPED_CALLS);
            }
            return;
        }
        words.add(tally::OPEN, 1);
        let now = self.clock.now();
        self.charge_innermost(now);
        self.write_frame(depth, timer, now);
        self.record.set(record::DEPTH, depth as u64 + 1);
        let event =
            if self.trace.may_trace_regions { self.trace_region(timer, now) } else { EventId::default() };
        self.stack.push(Frame { timer, tally: words, start: now, event });
        self.refresh_if_due(now);
    }

    /// Stops a timer. It does nothing if the timer is not open on this thread.
    #[inline(always)]
    pub fn stop(&mut self, timer: TimerId) {
        if self.too_deep > 0 || self.stack.last().is_none_or(|innermost| innermost.timer != timer) {
            return self.stop_out_of_order(timer);
        }
        let now = self.clock.now();
        self.charge_innermost(now);
        if let Some(frame) = self.stack.pop() {
            self.close(frame, now);
        }
    }

    /// Stops a call that is not the innermost on the stack, or that was too deep to be on it.
    #[cold]
    fn stop_out_of_order(&mut self, timer: TimerId) {
        if let Some(Some(tally @ TimerTally { too_deep: 1.., .. })) = self.tallies.get_mut(timer.0 as usize) {
            tally.too_deep -= 1;
            self.too_deep -= 1;
        } else if let Some(depth) = self.stack.iter().rposition(|frame| frame.timer == timer) {
            let now = self.clock.now();
            self.charge_innermost(now);
            let frame = self.stack.remove(depth);
            for (depth, frame) in self.stack.iter().enumerate().skip(depth) {
                self.write_frame(depth, frame.timer, frame.start);
            }
            self.close(frame, now);
        }
    }

    /// Finishes a call whose frame has left the stack. Only a recursion's outermost call adds time.
    #[inline(always)]
    fn close(&mut self, frame: Frame, now: u64) {
        self.record.set(record::DEPTH, self.stack.len() as u64);
        let open = frame.tally.value(tally::OPEN).wrapping_sub(1);
        frame.tally.set(tally::OPEN, open);
        if open == 0 {
            frame.tally.add(tally::INCLUSIVE, now.wrapping_sub(frame.start));
        }
        if frame.event != EventId::default() {
            self.end_traced_region(frame.event, now);
        }
        self.refresh_if_due(now);
    }

    #[inline(never)]
    fn end_traced_region(&self, event: EventId, now: u64) {
        self.trace.stop(event, || now);
    }

    /// Stops a timer by name. It searches only the open timers, so that a mistyped name is not registered.
    pub fn stop_named(&mut self, name: &[u8]) {
        let matches = |timer: &TimerId| {
            timer.name().is_some_and(|known| {
                known.kind == TimerKind::User && known.text.as_bytes() == truncate_name(name)
            })
        };
        let on_stack = self.stack.iter().rev().map(|frame| frame.timer).find(matches);
        let too_deep = || {
            let ids = (0..).map(TimerId).zip(&self.tallies);
            ids.filter(|(_, tally)| tally.is_some_and(|tally| tally.too_deep > 0))
                .map(|(id, _)| id)
                .find(matches)
        };
        if let Some(timer) = on_stack.or_else(too_deep) {
            self.stop(timer);
        }
    }

    #[inline(never)]
    fn trace_region(&mut self, timer: TimerId, now: u64) -> EventId {
        let name = timer.name().filter(|_| self.recorder.tracer.traces(EventKind::Region));
        let Some(name) = name else { return EventId::default() };
        let texts = &[CText::new(&name.text), CText::EMPTY, CText::EMPTY, CText::EMPTY, CText::EMPTY];
        let details = EventDetails { texts, put_index: -1, timer: Some(name.kind) };
        self.trace.start(EventKind::Region, &details, self.tid, || now)
    }

    #[inline(always)]
    pub fn refresh_if_due(&mut self, now: u64) {
        if now >= self.refresh_due {
            self.refresh_due = self.recorder.groups.refresh_own(self.tid);
        }
    }

    /// Starts a push/pop range, and returns how many ranges of its scope were already open.
    pub fn push(&mut self, scope: usize, timer: TimerId) -> usize {
        if self.pushed.len() == MAX_PUSHED {
            self.pushed.drain(..MAX_PUSHED / 2);
        }
        let level = self.level(scope);
        self.pushed.push(PushedRange { scope, timer });
        self.start(timer);
        level
    }

    /// Stops the scope's innermost range, if there is one, and returns how many are still open.
    pub fn pop(&mut self, scope: usize) -> Option<usize> {
        let at = self.pushed.iter().rposition(|range| range.scope == scope)?;
        let timer = self.pushed.remove(at).timer;
        self.stop(timer);
        Some(self.level(scope))
    }

    /// Starts a start/end range, and returns its handle or zero.
    pub fn start_range(&mut self, timer: TimerId, other_id: u64) -> u64 {
        let Some(name) = timer.name() else { return 0 };
        self.add(timer, tally::CALLS, 1);
        let start = system::now();
        let range = OpenRange { timer, start, event: self.trace_region(timer, start), other_id };
        self.recorder.ranges.insert(range, name.text.as_bytes(), self.tid, self.file)
    }

    /// Ends a range that any thread started. Such a range does not nest, so all its time is exclusive.
    /// Returns the `other_id` that it was started with.
    pub fn end_range(&mut self, handle: u64) -> Option<u64> {
        let range = self.recorder.ranges.remove(handle)?;
        let now = system::now();
        self.add(range.timer, tally::INCLUSIVE, now - range.start);
        self.add(range.timer, tally::EXCLUSIVE, now - range.start);
        self.trace.stop(range.event, || now);
        Some(range.other_id)
    }

    fn level(&self, scope: usize) -> usize {
        self.pushed.iter().filter(|range| range.scope == scope).count()
    }
}

/// Makes a cache key from a name's first and last eight bytes, which tell most names apart.
#[inline]
fn name_key(name: &[u8]) -> u64 {
    match (name.first_chunk(), name.last_chunk()) {
        (Some(first), Some(last)) => u64::from_le_bytes(*first) ^ u64::from_le_bytes(*last).rotate_right(29),
        _ => name.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}
