//! One thread's timers.
//!
//! Time is exclusive to whichever open timer was started last. That one rule covers nesting, recursion,
//! and timers that stop in another order than they started.

use std::sync::atomic::AtomicU64;

use gpuacct_format::layout::header::DROPPED_CALLS;
use gpuacct_format::layout::rank::{MAX_DEPTH, tally, thread as record};
use gpuacct_format::{EventKind, TimerKind};

use crate::names::TimerId;
use crate::rank_file::RankFile;
use crate::recorder::Recorder;
use crate::system::{self, Text};
use crate::trace::{Details, EventId, Pen};
use crate::words::{CACHE_PLACES, Words, cache_place, shortened};

/// A program that pushes and never pops must not fill the memory.
const MAX_PUSHED: usize = 4096;

type TallyWords = &'static [AtomicU64; tally::WORDS];

pub struct Thread {
    pub recorder: &'static Recorder,
    pub file: &'static RankFile,
    pub tid: u32,
    pub pen: Pen,
    /// When to ask this thread's statistics groups for their values.
    pub refresh_due: u64,
    record: &'static [AtomicU64; record::WORDS],
    ticker: system::Ticker,
    /// By timer.
    tallies: Vec<Option<Tally>>,
    /// It never grows beyond its first capacity.
    stack: Vec<Frame>,
    /// The sum of the tallies' own.
    untimed: u64,
    /// What NVTX and Kokkos will pop without naming it, each with the scope that it was pushed in.
    pushed: Vec<(usize, TimerId)>,
    recent_names: [TimerId; CACHE_PLACES],
}

#[derive(Clone, Copy)]
struct Tally {
    words: TallyWords,
    /// Its open calls that the stack had no room for.
    untimed: u64,
}

#[derive(Clone, Copy)]
struct Frame {
    timer: TimerId,
    tally: TallyWords,
    start: u64,
    event: EventId,
}

impl Thread {
    pub fn new(recorder: &'static Recorder, file: &'static RankFile) -> Option<Self> {
        Some(Self {
            recorder,
            file,
            tid: 0,
            pen: Pen::new(recorder, file),
            refresh_due: u64::MAX,
            record: file.add_thread()?,
            ticker: system::Ticker::default(),
            tallies: Vec::new(),
            stack: Vec::with_capacity(MAX_DEPTH),
            untimed: 0,
            pushed: Vec::new(),
            recent_names: [TimerId::default(); CACHE_PLACES],
        })
    }

    pub fn begin(&mut self) {
        self.tid = system::tid();
        self.record.set(record::TID, self.tid.into());
    }

    /// Stops what the thread left open.
    pub fn end(&mut self) {
        self.refresh_due = u64::MAX;
        self.tallies.iter_mut().flatten().for_each(|tally| tally.untimed = 0);
        self.untimed = 0;
        while let Some(frame) = self.stack.last() {
            self.stop(frame.timer);
        }
        self.pushed.clear();
        self.record.set(record::TID, 0);
    }

    #[inline]
    pub fn timer(&mut self, kind: TimerKind, name: &[u8]) -> TimerId {
        let name = shortened(name);
        let recent = &mut self.recent_names[cache_place(ends(name))];
        if !recent.name().is_some_and(|known| known.kind == kind && known.text.as_bytes() == name) {
            *recent = self.recorder.timer(kind, name);
        }
        *recent
    }

    #[inline(always)]
    fn tally(&mut self, timer: TimerId) -> Option<&mut Tally> {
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
        self.tallies.resize(self.tallies.len().max(timer.0 as usize + 1), None);
        self.tallies[timer.0 as usize] = Some(Tally { words, untimed: 0 });
    }

    /// Adds to one of a timer's totals, outside the nesting. `field` is a position in its tally.
    pub fn add(&mut self, timer: TimerId, field: usize, more: u64) {
        self.tally(timer).inspect(|tally| tally.words.add(field, more));
    }

    /// Gives the innermost timer its time up to now.
    #[inline(always)]
    fn settle(&self, now: u64) {
        if let Some(innermost) = self.stack.last() {
            innermost
                .tally
                .add(tally::EXCLUSIVE, now.wrapping_sub(self.record.value(record::INNERMOST_SINCE)));
        }
        self.record.set(record::INNERMOST_SINCE, now);
    }

    #[inline(always)]
    fn show_frame(&self, depth: usize, timer: TimerId, start: u64) {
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
            tally.untimed += 1;
            self.untimed += 1;
            // A timer that only recurses into itself loses no time.
            if self.stack.last().is_some_and(|innermost| innermost.timer != timer) {
                self.file.header.count_dropped(DROPPED_CALLS);
            }
            return;
        }
        words.add(tally::OPEN, 1);
        let now = self.ticker.now();
        self.settle(now);
        self.show_frame(depth, timer, now);
        self.record.set(record::DEPTH, depth as u64 + 1);
        let event =
            if self.pen.may_trace_regions { self.trace_region(timer, now) } else { EventId::default() };
        self.stack.push(Frame { timer, tally: words, start: now, event });
        self.refresh_if_due(now);
    }

    /// Ignores a timer that is not open on this thread.
    #[inline(always)]
    pub fn stop(&mut self, timer: TimerId) {
        if self.untimed > 0 || self.stack.last().is_none_or(|innermost| innermost.timer != timer) {
            return self.stop_irregular(timer);
        }
        let now = self.ticker.now();
        self.settle(now);
        if let Some(frame) = self.stack.pop() {
            self.close(frame, now);
        }
    }

    #[cold]
    fn stop_irregular(&mut self, timer: TimerId) {
        if let Some(Some(tally @ Tally { untimed: 1.., .. })) = self.tallies.get_mut(timer.0 as usize) {
            tally.untimed -= 1;
            self.untimed -= 1;
        } else if let Some(depth) = self.stack.iter().rposition(|frame| frame.timer == timer) {
            let now = self.ticker.now();
            self.settle(now);
            let frame = self.stack.remove(depth);
            for (depth, frame) in self.stack.iter().enumerate().skip(depth) {
                self.show_frame(depth, frame.timer, frame.start);
            }
            self.close(frame, now);
        }
    }

    /// For a frame that has just left the stack.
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
        self.pen.stop(event, || now);
    }

    /// Looks only among the open timers, so that a mistyped name is not registered.
    pub fn stop_named(&mut self, name: &[u8]) {
        let is_it = |timer: &TimerId| {
            timer.name().is_some_and(|known| {
                known.kind == TimerKind::User && known.text.as_bytes() == shortened(name)
            })
        };
        let on_stack = self.stack.iter().rev().map(|frame| frame.timer).find(is_it);
        let untimed = || {
            let ids = (0..).map(TimerId).zip(&self.tallies);
            ids.filter(|(_, tally)| tally.is_some_and(|tally| tally.untimed > 0))
                .map(|(id, _)| id)
                .find(is_it)
        };
        if let Some(timer) = on_stack.or_else(untimed) {
            self.stop(timer);
        }
    }

    #[inline(never)]
    pub fn trace_region(&mut self, timer: TimerId, now: u64) -> EventId {
        let name = timer.name().filter(|_| self.recorder.tracer.traces(EventKind::Region));
        let Some(name) = name else { return EventId::default() };
        let texts = &[Text::new(&name.text), Text::EMPTY, Text::EMPTY, Text::EMPTY, Text::EMPTY];
        let details = Details { texts, put_index: -1, timer: Some(name.kind) };
        self.pen.start(EventKind::Region, &details, self.tid, || now)
    }

    #[inline(always)]
    pub fn refresh_if_due(&mut self, now: u64) {
        if now >= self.refresh_due {
            self.refresh_due = self.recorder.groups.refresh_own(self.tid);
        }
    }

    /// Returns how many ranges of the scope were open.
    pub fn push(&mut self, scope: usize, timer: TimerId) -> usize {
        if self.pushed.len() == MAX_PUSHED {
            self.pushed.drain(..MAX_PUSHED / 2);
        }
        let level = self.level(scope);
        self.pushed.push((scope, timer));
        self.start(timer);
        level
    }

    /// Returns how many ranges of the scope are still open, if there was one to end.
    pub fn pop(&mut self, scope: usize) -> Option<usize> {
        let at = self.pushed.iter().rposition(|(own, _)| *own == scope)?;
        let (_, timer) = self.pushed.remove(at);
        self.stop(timer);
        Some(self.level(scope))
    }

    fn level(&self, scope: usize) -> usize {
        self.pushed.iter().filter(|(own, _)| *own == scope).count()
    }
}

/// Enough of a name to tell most names apart.
#[inline]
fn ends(name: &[u8]) -> u64 {
    match (name.first_chunk(), name.last_chunk()) {
        (Some(first), Some(last)) => u64::from_le_bytes(*first) ^ u64::from_le_bytes(*last).rotate_right(29),
        _ => name.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    }
}
