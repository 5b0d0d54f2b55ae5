//! Reads a trace file: one process's events, whether or not it flushed or finished them.

use crate::layout::trace::{self as limits, chunk, event, text};
pub use crate::layout::trace::{DEFAULT_DIR, EXTENSION};
use crate::layout::{MAX_NAME_BYTES, WORD_BYTES};
use crate::source::{Word, Words, read_words};
use crate::{Error, EventKind, Process, Source, TimerKind, header};

/// A traced event. Texts that the program did not give are empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub kind: EventKind,
    /// Set for a region that is a timer's call.
    pub timer: Option<TimerKind>,
    /// The field, or a region's name.
    pub field: String,
    pub component: String,
    pub grid: String,
    /// The model's date, as the program wrote it.
    pub date: String,
    pub action: String,
    pub put_index: Option<u32>,
    /// The thread's ID. The main thread's equals the process's pid.
    pub tid: u32,
    /// On `CLOCK_MONOTONIC`. It may precede the process's `start_ns`.
    pub start_ns: u64,
    /// `None` if the event had not stopped. It is never before the start.
    pub end_ns: Option<u64>,
}

pub fn read<S: Source + ?Sized>(source: &S) -> Result<(Process, Events<'_, S>), Error> {
    let (process, head) = header::read(source, limits::MAGIC, "trace")?;
    let events = Events {
        source,
        next_chunk: Some(head.len() as u64),
        buffers: Vec::new(),
        damage: None,
        entries: Vec::new(),
        at: 0,
        texts: vec![0; 1 << text::NUMBER_BITS],
        wants_finished: false,
        wants_open: false,
    };
    Ok((process, events))
}

/// Iterates over the events in no particular order, with one chunk in memory at a time. If the file is
/// damaged, it yields all that can be read, and then one error.
pub struct Events<'a, S: ?Sized> {
    source: &'a S,
    next_chunk: Option<u64>,
    /// Buffers are read last, since the copies show whether the writer died in the middle of a flush.
    buffers: Vec<Buffer>,
    damage: Option<Error>,
    entries: Vec<Word>,
    at: usize,
    /// The position in `entries` of the text that holds each number.
    texts: Vec<usize>,
    wants_finished: bool,
    wants_open: bool,
}

struct Buffer {
    position: u64,
    /// The sequence number of its latest copy. If the buffer still has that number, it was never emptied.
    last_copied: Option<u64>,
}

impl<S: Source + ?Sized> Events<'_, S> {
    fn load(&mut self, position: u64, head: &[Word]) -> Result<(), Error> {
        let used = head.number(chunk::USED);
        if used > head.number(chunk::WORDS).min((limits::MAX_CHUNK_BYTES / WORD_BYTES) as u64) {
            return Err(Error::Damaged("a chunk's length is impossible"));
        }
        self.entries = read_words(self.source, position, used as usize)?;
        self.at = chunk::ENTRIES;
        Ok(())
    }

    fn visit_chunk(&mut self, position: u64) -> Result<(), Error> {
        let head = match read_words(self.source, position, chunk::ENTRIES) {
            Err(Error::Truncated) => return Ok(()),
            head => head?,
        };
        let words = head.number(chunk::WORDS);
        match head.number(chunk::KIND) {
            // The writer reserved this chunk, but never wrote its head.
            0 => return Ok(()),
            _ if !(chunk::ENTRIES as u64..=u64::from(u32::MAX)).contains(&words) => {
                return Err(Error::Damaged("a chunk's length is impossible"));
            }
            chunk::BUFFER if self.buffers.len() < limits::MAX_BUFFERS => {
                self.buffers.push(Buffer { position, last_copied: None });
            }
            chunk::COPY => {
                self.load(position, &head)?;
                self.wants_finished = true;
                self.wants_open = false;
                if let Some(buffer) = self.buffers.get_mut(head.number(chunk::NUMBER) as usize) {
                    buffer.last_copied = Some(head.number(chunk::SEQUENCE));
                }
            }
            _ => return Err(Error::Damaged("a chunk is of no known kind")),
        }
        self.next_chunk = position.checked_add(words);
        Ok(())
    }

    fn visit_buffer(&mut self, buffer: &Buffer) -> Result<(), Error> {
        let head = read_words(self.source, buffer.position, chunk::ENTRIES)?;
        self.load(buffer.position, &head)?;
        let sequence = head.number(chunk::SEQUENCE);
        self.wants_finished = buffer.last_copied != Some(sequence);
        self.wants_open = true;
        // A running writer may have emptied and refilled it meanwhile.
        if read_words(self.source, buffer.position, chunk::ENTRIES)?.number(chunk::SEQUENCE) != sequence {
            self.entries.clear();
        }
        Ok(())
    }

    fn next_in_chunk(&mut self) -> Option<Event> {
        while let Some(entry) = self.entries.get(self.at..).filter(|rest| rest.len() >= event::WORDS) {
            let tag = entry.number(event::TAG);
            let at = self.at;
            self.at += limits::entry_words(tag);
            if tag as u8 == 0 {
                self.texts[text::number(tag >> 8)] = at;
                continue;
            }
            let is_wanted = if entry.number(event::END) == 0 { self.wants_open } else { self.wants_finished };
            if let Some(event) = is_wanted.then(|| decode(&self.entries, &self.texts, entry)).flatten() {
                return Some(event);
            }
        }
        None
    }
}

fn decode(entries: &[Word], texts: &[usize], entry: &[Word]) -> Option<Event> {
    let text = |index: usize| match texts
        [text::number(entry.number(event::NUMBERS) >> (index * text::NUMBER_BITS))]
    {
        0 => String::new(),
        at => entries.text(at + 1, MAX_NAME_BYTES.min((entries.number(at) >> 32) as usize)),
    };
    let tag = entry.number(event::TAG);
    let start_ns = entry.number(event::START);
    Some(Event {
        kind: EventKind::from_number(tag & 0xf)?,
        timer: TimerKind::from_number(tag >> 4 & 0xf),
        field: text(0),
        component: text(1),
        grid: text(2),
        date: text(3),
        action: text(4),
        put_index: u32::try_from((tag >> 32) as i32).ok(),
        tid: tag as u32 >> 8,
        start_ns,
        end_ns: Some(entry.number(event::END)).filter(|end| *end != 0).map(|end| end.max(start_ns)),
    })
}

impl<S: Source + ?Sized> Iterator for Events<'_, S> {
    type Item = Result<Event, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(event) = self.next_in_chunk() {
                return Some(Ok(event));
            }
            let visit = if let Some(position) = self.next_chunk.take() {
                self.visit_chunk(position)
            } else if let Some(buffer) = self.buffers.pop() {
                self.visit_buffer(&buffer)
            } else {
                return self.damage.take().map(Err);
            };
            if let Err(error) = visit {
                self.entries.clear();
                self.damage.get_or_insert(error);
            }
        }
    }
}
