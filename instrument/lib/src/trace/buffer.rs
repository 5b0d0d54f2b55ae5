//! One thread's events. An event is written when it starts, and gets its end in place.

use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpuacct_format::EventKind;
use gpuacct_format::layout::trace::{chunk, entry_words, event, text};
use gpuacct_format::layout::{MAX_NAME_BYTES, WORD_BYTES};

use super::Details;
use super::file::TraceFile;
use crate::slots::Slots;
use crate::system::{self, Text, bytes_of};
use crate::words::{CACHE_PLACES, Mapped, Words, cache_place, shortened};

/// The most that one event can take, if all its texts are new.
const LARGEST_EVENT: usize = event::WORDS + event::TEXTS * (1 + (MAX_NAME_BYTES + 1).div_ceil(WORD_BYTES));
/// A buffer has this much room for texts with each event, and some more to begin with.
const TEXT_WORDS_PER_EVENT: usize = 4;
const FIRST_TEXT_WORDS: usize = 512;
/// Each of an event's texts has numbers of its own, and zero is for none.
const NUMBERS: usize = 1 + event::TEXTS * CACHE_PLACES;

pub struct Buffer {
    file: &'static TraceFile,
    words: Mapped,
    used: usize,
    /// How many more events fit.
    room: usize,
    /// The events that a flush would take away.
    finished: usize,
    /// A flush has failed, and only the program may ask for another.
    is_stuck: bool,
    /// The positions of the unfinished events; zero for one that a flush could not put back.
    open: Slots<usize>,
    /// By number, the position of the text that has it, or zero.
    texts: [u32; NUMBERS],
}

impl Buffer {
    pub fn new(file: &'static TraceFile, number: u64) -> Option<Self> {
        let for_events = file.settings.capacity * (event::WORDS + TEXT_WORDS_PER_EVENT);
        Some(Self {
            file,
            words: file.add_buffer(number, chunk::ENTRIES + for_events + FIRST_TEXT_WORDS + LARGEST_EVENT)?,
            used: chunk::ENTRIES,
            room: file.settings.capacity,
            finished: 0,
            is_stuck: false,
            open: Slots::default(),
            texts: [0; NUMBERS],
        })
    }

    #[inline(always)]
    pub fn start(
        &mut self,
        kind: EventKind,
        details: &Details,
        tid: u32,
        clock: impl FnOnce() -> u64,
    ) -> Option<u64> {
        if !(self.open.has_room() && self.make_room()) {
            self.file.count_dropped();
            return None;
        }
        let now = clock();
        let (at, field) = self.write(tag(kind, details, tid), details.texts, now, 0);
        let (handle, slot) = self.open.insert(at)?;
        // The rank file shows a timer already.
        if details.timer.is_none()
            && let Some(notice) = slot.notice(self.file.rank_file)
        {
            notice.show_words(kind, text_at(self.words, field), tid, now);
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

    pub fn record(&mut self, kind: EventKind, details: &Details, tid: u32, start: u64, end: u64) {
        if !self.make_room() {
            return self.file.count_dropped();
        }
        self.write(tag(kind, details, tid), details.texts, start, end.max(start).max(1));
        self.finished += 1;
    }

    /// The last word stays zero, and so ends any text.
    #[inline(always)]
    fn has_room(&self) -> bool {
        self.room > 0 && self.used + LARGEST_EVENT < self.words.len()
    }

    #[inline(always)]
    fn make_room(&mut self) -> bool {
        self.has_room()
            || (self.file.settings.flushes_when_full && !self.is_stuck && self.flush() && self.has_room())
    }

    /// Returns the positions of the event and of its field.
    #[inline(always)]
    fn write(&mut self, tag: u64, texts: &[Text; event::TEXTS], start: u64, end: u64) -> (usize, u32) {
        // Spelt out, because the compiler would not unroll a loop.
        let field = self.number(0, texts[0]);
        let numbers = field
            | self.number(1, texts[1]) << text::NUMBER_BITS
            | self.number(2, texts[2]) << (2 * text::NUMBER_BITS)
            | self.number(3, texts[3]) << (3 * text::NUMBER_BITS)
            | self.number(4, texts[4]) << (4 * text::NUMBER_BITS);
        let entry = [tag, start, end, numbers as u64];
        let at = self.used;
        self.words[at..at + event::WORDS]
            .iter()
            .zip(entry)
            .for_each(|(place, word)| place.store(word, Relaxed));
        self.used += event::WORDS;
        self.words.set(chunk::USED, self.used as u64);
        self.room -= 1;
        (at, self.texts[field])
    }

    /// Writes the text unless it has a number already.
    #[inline(always)]
    fn number(&mut self, which: usize, text: Text) -> usize {
        let Some(hint) = text.hint() else { return 0 };
        let number = 1 + which * CACHE_PLACES + cache_place(hint);
        let at = self.texts[number] as usize;
        if at == 0 || !text.is_at(&self.words[at + 1..]) {
            self.add_text(number, text);
        }
        number
    }

    #[cold]
    fn add_text(&mut self, number: usize, text: Text) {
        let text = shortened(text.bytes());
        let tag = text::tag(number, text.len() + 1);
        let entry = &self.words[self.used..][..entry_words(tag)];
        entry.set(0, tag);
        entry.set_text(1, text);
        self.texts[number] = self.used as u32;
        self.used += entry.len();
    }

    /// Whether it succeeded. If not, the buffer keeps its events.
    #[cold]
    pub fn flush(&mut self) -> bool {
        if self.finished == 0 {
            return true;
        }
        let (number, sequence) = (self.words.value(chunk::NUMBER), self.words.value(chunk::SEQUENCE));
        let entries = bytes_of(self, &self.words[chunk::ENTRIES..self.used]);
        self.is_stuck =
            system::is_short_of_memory() || self.file.add_copy(number, sequence, entries).is_none();
        if !self.is_stuck {
            self.keep_only_open();
        }
        !self.is_stuck
    }

    /// The texts of the event at `until`, whose numbers may have passed to others since. `texts` holds the
    /// numbers as they were at `from`, and both move on.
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

    fn keep_only_open(&mut self) {
        let mut open = std::mem::take(&mut self.open);
        let mut positions: Vec<_> = open.values_mut().filter(|at| **at != 0).collect();
        positions.sort_unstable();
        let mut from = chunk::ENTRIES;
        let read = |at: &&mut usize| {
            (
                self.words.value(**at + event::TAG),
                self.words.value(**at + event::START),
                self.replay(&mut from, **at),
            )
        };
        let kept: Vec<_> = positions.iter().map(read).collect();
        (self.used, self.room, self.finished) = (chunk::ENTRIES, self.file.settings.capacity, 0);
        self.texts.fill(0);
        self.words.set(chunk::USED, self.used as u64);
        self.words.add(chunk::SEQUENCE, 1);
        for (at, (tag, start, texts)) in positions.into_iter().zip(kept) {
            *at = 0;
            if self.has_room() {
                (*at, _) = self.write(tag, &texts.each_ref().map(|text| Text::new(text)), start, 0);
            } else {
                self.file.count_dropped();
            }
        }
        self.open = open;
    }
}

/// With its NUL, and in whole words.
#[inline(always)]
fn text_at(words: Mapped, at: u32) -> Mapped {
    static NO_TEXT: [AtomicU64; 1] = [AtomicU64::new(0)];
    let at = at as usize;
    if at == 0 { &NO_TEXT } else { &words[at + 1..at + entry_words(words.value(at))] }
}

#[inline(always)]
fn tag(kind: EventKind, details: &Details, tid: u32) -> u64 {
    event::tag(kind as u64, details.timer.map_or(0, |timer| timer as u64), tid, details.put_index)
}
