//! One thread's events. An event is written when it starts, and gets its end in place.

use gpuacct_format::EventKind;
use gpuacct_format::layout::trace::{chunk, event, text};
use gpuacct_format::layout::{MAX_NAME_BYTES, WORD_BYTES};

use super::Details;
use super::file::TraceFile;
use crate::slots::Slots;
use crate::system::{self, bytes_of};
use crate::words::{Mapped, Words, cache_place, shortened};

/// The most that one event can take, if all its texts are new.
const LARGEST_EVENT: usize = event::WORDS + event::TEXTS * (1 + MAX_NAME_BYTES.div_ceil(WORD_BYTES));
/// A buffer has this much room for texts with each event, and some more to begin with.
const TEXT_WORDS_PER_EVENT: usize = 2;
const FIRST_TEXT_WORDS: usize = 512;

pub struct Buffer {
    file: &'static TraceFile,
    words: Mapped,
    used: usize,
    events: usize,
    /// Of `events`, those that a flush would take away.
    finished: usize,
    /// A flush has failed, and only the program may ask for another.
    is_stuck: bool,
    /// The positions of the unfinished events; zero for one that a flush could not put back.
    open: Slots<usize>,
    /// The positions of texts that may be wanted again.
    recent_texts: [u32; 256],
}

impl Buffer {
    pub fn new(file: &'static TraceFile, number: u64) -> Option<Self> {
        let for_events = file.settings.capacity * (event::WORDS + TEXT_WORDS_PER_EVENT);
        Some(Self {
            file,
            words: file.add_buffer(number, chunk::ENTRIES + for_events + FIRST_TEXT_WORDS + LARGEST_EVENT)?,
            used: chunk::ENTRIES,
            events: 0,
            finished: 0,
            is_stuck: false,
            open: Slots::default(),
            recent_texts: [0; 256],
        })
    }

    #[inline]
    pub fn start(&mut self, kind: EventKind, details: &Details, tid: u32, now: u64) -> Option<u64> {
        if !(self.open.has_room() && self.make_room()) {
            self.file.count_dropped();
            return None;
        }
        let at = self.write(tag(kind, details, tid), &details.texts, details.put_index, now, 0);
        let (handle, slot) = self.open.insert(at)?;
        // The rank file shows a timer already.
        if details.timer.is_none() {
            slot.notice(self.file.rank_file).inspect(|notice| notice.show(kind, details.texts[0], tid, now));
        }
        Some(handle)
    }

    #[inline]
    pub fn stop(&mut self, handle: u64, now: u64) {
        if let Some(at @ 1..) = self.open.remove(handle) {
            self.words.set(at + event::END, now);
            self.finished += 1;
        }
    }

    pub fn record(&mut self, kind: EventKind, details: &Details, tid: u32, start: u64, end: u64) {
        if !self.make_room() {
            return self.file.count_dropped();
        }
        self.write(tag(kind, details, tid), &details.texts, details.put_index, start, end.max(start).max(1));
        self.finished += 1;
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.events < self.file.settings.capacity && self.used + LARGEST_EVENT <= self.words.len()
    }

    #[inline]
    fn make_room(&mut self) -> bool {
        self.has_room()
            || (self.file.settings.flushes_when_full && !self.is_stuck && self.flush() && self.has_room())
    }

    /// Returns the event's position.
    #[inline]
    fn write(
        &mut self,
        tag: u64,
        texts: &[&[u8]; event::TEXTS],
        put_index: i32,
        start: u64,
        end: u64,
    ) -> usize {
        let mut halves = [u64::from(put_index as u32); event::TEXTS + 1];
        for (half, text) in halves.iter_mut().zip(texts) {
            *half = if text.is_empty() { 0 } else { self.place_text(shortened(text)).into() };
        }
        let [field, component, grid, date, action, put_index] = halves;
        let entry = [tag, start, end, field | component << 32, grid | date << 32, action | put_index << 32];
        let at = self.used;
        self.used += event::WORDS;
        let place = &self.words[at..self.used];
        entry.into_iter().enumerate().for_each(|(at, word)| place.set(at, word));
        self.words.set(chunk::USED, self.used as u64);
        self.events += 1;
        at
    }

    #[inline]
    fn text_at(&self, at: usize) -> &[u8] {
        if at == 0 {
            b""
        } else {
            &bytes_of(self, &self.words[at + 1..])[..(self.words.value(at) >> 32) as usize]
        }
    }

    #[inline]
    fn place_text(&mut self, text: &[u8]) -> u32 {
        let place = cache_place(text);
        if self.text_at(self.recent_texts[place] as usize) != text {
            let entry = &self.words[self.used..][..1 + text.len().div_ceil(WORD_BYTES)];
            entry.set(0, text::tag(text.len()));
            entry.set_text(1, text);
            self.recent_texts[place] = self.used as u32;
            self.used += entry.len();
        }
        self.recent_texts[place]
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

    fn keep_only_open(&mut self) {
        let mut open = std::mem::take(&mut self.open);
        let read = |at: usize| {
            let half =
                |index: usize| (self.words.value(at + event::DETAILS + index / 2) >> (index % 2 * 32)) as u32;
            let texts: [_; event::TEXTS] =
                std::array::from_fn(|index| self.text_at(half(index) as usize).to_vec());
            (
                self.words.value(at + event::TAG),
                texts,
                half(event::TEXTS) as i32,
                self.words.value(at + event::START),
            )
        };
        let kept: Vec<_> = open.values_mut().filter(|at| **at != 0).map(|at| (read(*at), at)).collect();
        (self.used, self.events, self.finished, self.recent_texts) = (chunk::ENTRIES, 0, 0, [0; 256]);
        self.words.set(chunk::USED, self.used as u64);
        self.words.add(chunk::SEQUENCE, 1);
        for ((tag, texts, put_index, start), at) in kept {
            if self.has_room() {
                *at = self.write(tag, &texts.each_ref().map(Vec::as_slice), put_index, start, 0);
            } else {
                *at = 0;
                self.file.count_dropped();
            }
        }
        self.open = open;
    }
}

#[inline]
fn tag(kind: EventKind, details: &Details, tid: u32) -> u64 {
    kind as u64 | details.timer.map_or(0, |timer| timer as u64) << 8 | u64::from(tid) << 32
}
