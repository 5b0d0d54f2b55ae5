//! One thread's trace buffer. An event is written when it starts, and its end time is filled in later.
//!
//! Events refer to their texts by number. A text is written once, and again only if another text has taken
//! its number.

use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpuacct_format::layout::trace::{chunk, entry_words, event, text};
use gpuacct_format::layout::{MAX_NAME_BYTES, WORD_BYTES};
use gpuacct_format::{EventKind, TimerKind};

use super::file::TraceFile;
use crate::slots::Slots;
use crate::system::{self, CText, bytes_of};
use crate::words::{CACHE_SLOTS, Mapped, Words, cache_slot, truncate_name};

/// The most words that one event can take, if all its texts are new.
const MAX_EVENT_WORDS: usize = event::WORDS + event::TEXTS * (1 + (MAX_NAME_BYTES + 1).div_ceil(WORD_BYTES));
/// A buffer has room for this many words of text per event, plus `FIRST_TEXT_WORDS`.
const TEXT_WORDS_PER_EVENT: usize = 4;
const FIRST_TEXT_WORDS: usize = 512;
/// How many text numbers there are. Each of an event's texts has its own range, and zero means no text.
const NUMBERS: usize = 1 + event::TEXTS * CACHE_SLOTS;

pub struct EventDetails<'a> {
    /// Field, component, grid, date and action.
    pub texts: &'a [CText<'a>; event::TEXTS],
    pub put_index: i32,
    pub timer: Option<TimerKind>,
}

/// Where an event and the text of its field were written.
struct Positions {
    event: usize,
    field: u32,
}

/// An unfinished event, copied out while a flush empties the buffer.
struct SavedEvent {
    tag: u64,
    start: u64,
    texts: [CString; event::TEXTS],
}

pub struct Buffer {
    file: &'static TraceFile,
    words: Mapped,
    used: usize,
    /// How many more events fit.
    room: usize,
    /// How many events have finished, and would be removed by a flush.
    finished: usize,
    /// Set when a flush fails. It turns off automatic flushes until one that the program asks for succeeds.
    write_failed: bool,
    /// The positions of the unfinished events; zero for one that a flush could not put back.
    open: Slots<usize>,
    /// The position of the text that holds each number, or zero.
    texts: [u32; NUMBERS],
}

impl Buffer {
    pub fn new(file: &'static TraceFile, number: u64) -> Option<Self> {
        let for_events = file.settings.capacity * (event::WORDS + TEXT_WORDS_PER_EVENT);
        Some(Self {
            file,
            words: file
                .add_buffer(number, chunk::ENTRIES + for_events + FIRST_TEXT_WORDS + MAX_EVENT_WORDS)?,
            used: chunk::ENTRIES,
            room: file.settings.capacity,
            finished: 0,
            write_failed: false,
            open: Slots::default(),
            texts: [0; NUMBERS],
        })
    }

    #[inline(always)]
    pub fn start(
        &mut self,
        kind: EventKind,
        details: &EventDetails,
        tid: u32,
        clock: impl FnOnce() -> u64,
    ) -> Option<u64> {
        if !(self.open.has_room() && self.make_room()) {
            self.file.count_dropped();
            return None;
        }
        let now = clock();
        let at = self.write(tag(kind, details, tid), details.texts, now, 0);
        let (handle, slot) = self.open.insert(at.event)?;
        // A timer needs no record here, because the rank file already has it on its thread's stack.
        if details.timer.is_none()
            && let Some(record) = slot.record(self.file.rank_file)
        {
            record.write_words(kind, text_at(self.words, at.field), tid, now);
        }
        Some(handle)
    }

    #[inline(always)]
    pub fn stop(&mut self, handle: u64, clock: impl FnOnce() -> u64) {
        let now = clock();
        if let Some(at @ 1..) = self.open.remove(handle) {
            self.words.set(at + event::END, now);
            self.finished += 1;
        }
    }

    pub fn record(&mut self, kind: EventKind, details: &EventDetails, tid: u32, start: u64, end: u64) {
        if !self.make_room() {
            return self.file.count_dropped();
        }
        self.write(tag(kind, details, tid), details.texts, start, end.max(start).max(1));
        self.finished += 1;
    }

    /// Whether another event fits. The last word always stays zero, so that it terminates any text.
    #[inline(always)]
    fn has_room(&self) -> bool {
        self.room > 0 && self.used + MAX_EVENT_WORDS < self.words.len()
    }

    #[inline(always)]
    fn make_room(&mut self) -> bool {
        self.has_room()
            || (self.file.settings.flushes_when_full && !self.write_failed && self.flush() && self.has_room())
    }

    /// Appends an event, after those of its texts that are new.
    #[inline(always)]
    fn write(&mut self, tag: u64, texts: &[CText; event::TEXTS], start: u64, end: u64) -> Positions {
        // Spelt out, because the compiler would not unroll a loop.
        let field = self.intern(0, texts[0]);
        let numbers = field
            | self.intern(1, texts[1]) << text::NUMBER_BITS
            | self.intern(2, texts[2]) << (2 * text::NUMBER_BITS)
            | self.intern(3, texts[3]) << (3 * text::NUMBER_BITS)
            | self.intern(4, texts[4]) << (4 * text::NUMBER_BITS);
        let entry = [tag, start, end, numbers as u64];
        let at = self.used;
        self.words[at..at + event::WORDS]
            .iter()
            .zip(entry)
            .for_each(|(target, word)| target.store(word, Relaxed));
        self.used += event::WORDS;
        self.words.set(chunk::USED, self.used as u64);
        self.room -= 1;
        Positions { event: at, field: self.texts[field] }
    }

    /// Returns the text's number, and writes the text if the buffer does not have it under that number.
    #[inline(always)]
    fn intern(&mut self, which: usize, text: CText) -> usize {
        let Some(cache_key) = text.cache_key() else { return 0 };
        let number = 1 + which * CACHE_SLOTS + cache_slot(cache_key);
        let at = self.texts[number] as usize;
        if at == 0 || !text.equals(&self.words[at + 1..]) {
            self.add_text(number, text);
        }
        number
    }

    #[cold]
    fn add_text(&mut self, number: usize, text: CText) {
        let text = truncate_name(text.bytes());
        let tag = text::tag(number, text.len() + 1);
        let entry = &self.words[self.used..][..entry_words(tag)];
        entry.set(0, tag);
        entry.set_text(1, text);
        self.texts[number] = self.used as u32;
        self.used += entry.len();
    }

    /// Moves the finished events to the end of the file. On failure it keeps them and returns false.
    #[cold]
    pub fn flush(&mut self) -> bool {
        if self.finished == 0 {
            return true;
        }
        let number = self.words.value(chunk::NUMBER);
        let sequence = self.words.value(chunk::SEQUENCE);
        let entries = bytes_of(self, &self.words[chunk::ENTRIES..self.used]);
        self.write_failed =
            system::is_short_of_memory() || self.file.add_copy(number, sequence, entries).is_none();
        if !self.write_failed {
            self.keep_only_open();
        }
        !self.write_failed
    }

    /// Copies the texts of the event at `until`. Their numbers may have been reused since, so this replays
    /// the text entries from `from` into `self.texts`, and advances `from`.
    fn replay(&mut self, from: &mut usize, until: usize) -> [CString; event::TEXTS] {
        while *from < until {
            let tag = self.words.value(*from);
            if tag as u8 == 0 {
                self.texts[text::number(tag >> 8)] = *from as u32;
            }
            *from += entry_words(tag);
        }
        let numbers = self.words.value(until + event::NUMBERS);
        std::array::from_fn(|which| {
            let at = self.texts[text::number(numbers >> (which * text::NUMBER_BITS))];
            CStr::from_bytes_until_nul(bytes_of(self, text_at(self.words, at))).unwrap_or_default().into()
        })
    }

    /// Empties the buffer, and writes the unfinished events back under the same handles.
    fn keep_only_open(&mut self) {
        let mut open = std::mem::take(&mut self.open);
        let mut positions: Vec<_> = open.values_mut().filter(|at| **at != 0).collect();
        positions.sort_unstable();
        let mut from = chunk::ENTRIES;
        let save = |at: &&mut usize| SavedEvent {
            tag: self.words.value(**at + event::TAG),
            start: self.words.value(**at + event::START),
            texts: self.replay(&mut from, **at),
        };
        let saved: Vec<_> = positions.iter().map(save).collect();
        self.used = chunk::ENTRIES;
        self.room = self.file.settings.capacity;
        self.finished = 0;
        self.texts.fill(0);
        self.words.set(chunk::USED, self.used as u64);
        self.words.add(chunk::SEQUENCE, 1);
        for (at, SavedEvent { tag, start, texts }) in positions.into_iter().zip(saved) {
            *at = 0;
            if self.has_room() {
                *at = self.write(tag, &texts.each_ref().map(|text| CText::new(text)), start, 0).event;
            } else {
                self.file.count_dropped();
            }
        }
        self.open = open;
    }
}

/// Returns the words of the text at a position, including its NUL.
#[inline(always)]
fn text_at(words: Mapped, at: u32) -> Mapped {
    static NO_TEXT: [AtomicU64; 1] = [AtomicU64::new(0)];
    let at = at as usize;
    if at == 0 { &NO_TEXT } else { &words[at + 1..at + entry_words(words.value(at))] }
}

#[inline(always)]
fn tag(kind: EventKind, details: &EventDetails, tid: u32) -> u64 {
    event::tag(kind as u64, details.timer.map_or(0, |timer| timer as u64), tid, details.put_index)
}
