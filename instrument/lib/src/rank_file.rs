//! Appends records to the rank file.
//!
//! The whole of the greatest size is mapped at once, so that records never move, and the file behind the
//! mapping grows as they come.

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpuacct_format::EventKind;
use gpuacct_format::layout::rank::{
    self as layout, group, open_event, problem, statistic, tally, thread, timer,
};
use gpuacct_format::layout::{NONE, WORD_BYTES, header};

use crate::header::Header;
use crate::lock;
use crate::names::TimerId;
use crate::system::{self, OwnFile};
use crate::words::{Mapped, Words, shortened};

const MAX_WORDS: usize = layout::MAX_BYTES / WORD_BYTES;
const FIRST_WORDS: usize = 4096 / WORD_BYTES;
/// Records fill whole cache lines, so that threads do not share any.
const LINE_WORDS: usize = 8;

pub struct RankFile {
    pub header: Header,
    words: Mapped,
    /// `None` when the process only traces, and this is plain memory.
    file: Option<OwnFile>,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    reserved: usize,
    /// Set by a failure to grow, so that no later call waits for another.
    is_stuck: bool,
    named: HashSet<TimerId>,
    threads: usize,
    open_events: usize,
    groups: usize,
    problems: Vec<String>,
}

/// A place that shows an event for as long as it is open.
#[derive(Clone, Copy)]
pub struct Notice(&'static [AtomicU64; open_event::WORDS]);

impl RankFile {
    pub fn create(dir: &Path, is_forked: bool) -> io::Result<Self> {
        // Processes in different pid namespaces may share the directory.
        let path = dir.join(format!("{}-{}.{}", std::process::id(), system::now(), layout::EXTENSION));
        let (file, (words, header)) = OwnFile::create(path, 0o600, |file| {
            file.lock()?;
            file.reserve(0..FIRST_WORDS)?;
            let words = file.map(0, MAX_WORDS)?;
            Ok((words, Header::begin(words, layout::MAGIC, is_forked)))
        })?;
        let contents = Contents { reserved: FIRST_WORDS, ..Contents::default() }.into();
        Ok(Self { header, words, file: Some(file), contents })
    }

    pub fn in_memory(is_forked: bool) -> io::Result<Self> {
        let words = system::map_memory(MAX_WORDS)?;
        let contents = Contents { reserved: MAX_WORDS, ..Contents::default() }.into();
        Ok(Self { header: Header::begin(words, layout::MAGIC, is_forked), words, file: None, contents })
    }

    pub fn mapping(&self) -> Mapped {
        self.words
    }

    /// The bytes in use.
    pub fn snapshot(&self) -> Vec<u8> {
        let used = self.words.value(header::USED) as usize;
        (0..used).flat_map(|at| self.words.value(at).to_le_bytes()).collect()
    }

    fn make_room(&self, contents: &mut Contents, end: usize) -> Option<()> {
        if end > contents.reserved {
            let file = self.file.as_ref().filter(|_| !contents.is_stuck && end <= MAX_WORDS)?;
            let size = end.max(contents.reserved * 5 / 4).next_multiple_of(FIRST_WORDS).min(MAX_WORDS);
            contents.is_stuck = file.with(|file| file.reserve(contents.reserved..size)).is_err();
            contents.reserved = (!contents.is_stuck).then_some(size)?;
        }
        Some(())
    }

    /// The text follows the fields. What is left of `least_words` is zero.
    fn append(
        &self,
        contents: &mut Contents,
        kind: u32,
        fields: &[u64],
        text: &[u8],
        least_words: usize,
    ) -> Option<Mapped> {
        let words = (1 + fields.len() + text.len().div_ceil(WORD_BYTES)).max(least_words);
        let start = self.words.value(header::USED) as usize;
        let end = start + words.next_multiple_of(LINE_WORDS);
        self.make_room(contents, end)?;
        let record = &self.words[start..end];
        record.set(0, layout::tag(kind, record.len()));
        fields.iter().enumerate().for_each(|(at, field)| record.set(1 + at, *field));
        record.set_text(1 + fields.len(), text);
        self.words.set(header::USED, end as u64);
        Some(record)
    }

    pub fn add_thread(&self) -> Option<&'static [AtomicU64; thread::WORDS]> {
        let contents = &mut *lock(&self.contents);
        (contents.threads < layout::MAX_THREADS).then(|| contents.threads += 1)?;
        self.append(contents, thread::KIND, &[], b"", thread::WORDS)?.first_chunk()
    }

    pub fn add_tally(&self, id: TimerId) -> Option<&'static [AtomicU64; tally::WORDS]> {
        let contents = &mut *lock(&self.contents);
        if !contents.named.contains(&id) {
            let name = id.name()?;
            self.append(contents, timer::KIND, &[id.0.into(), name.kind as u64], name.text.as_bytes(), 0)?;
            contents.named.insert(id);
        }
        self.append(contents, tally::KIND, &[id.0.into()], b"", tally::WORDS)?.first_chunk()
    }

    pub fn add_notice(&self) -> Option<Notice> {
        let contents = &mut *lock(&self.contents);
        (contents.open_events < layout::MAX_OPEN_EVENTS).then(|| contents.open_events += 1)?;
        self.append(contents, open_event::KIND, &[], b"", open_event::WORDS)?.first_chunk().map(Notice)
    }

    /// Returns the places of the values, all missing, for as many statistics as there is room for.
    pub fn add_group(
        &self,
        heading: &[u8],
        is_additive: bool,
        rows: &[(&[u8], u16)],
    ) -> Option<Vec<&'static AtomicU64>> {
        let contents = &mut *lock(&self.contents);
        let has_room = contents.groups < layout::MAX_GROUPS;
        let group = has_room
            .then(|| self.append(contents, group::KIND, &[is_additive.into()], shortened(heading), 0));
        let values = group.flatten().map(|_| {
            contents.groups += 1;
            let records = rows.iter().take(layout::MAX_STATISTICS).map_while(|(name, flags)| {
                self.append(contents, statistic::KIND, &[(*flags).into(), NONE], shortened(name), 0)
            });
            records.map(|record| &record[statistic::VALUE]).collect::<Vec<_>>()
        });
        if values.as_ref().is_none_or(|values| values.len() < rows.len()) {
            self.header.count_dropped(header::DROPPED_NAMES);
        }
        values
    }

    pub fn add_problem(&self, text: &str) {
        let contents = &mut *lock(&self.contents);
        let text = &text[..text.floor_char_boundary(layout::MAX_PROBLEM_BYTES)];
        if contents.problems.len() < layout::MAX_PROBLEMS
            && !contents.problems.iter().any(|known| known == text)
        {
            self.append(contents, problem::KIND, &[], text.as_bytes(), 0);
            contents.problems.push(text.to_owned());
        }
    }

    pub fn add_trace_dir(&self, dir: &Path) {
        self.append(&mut lock(&self.contents), layout::trace_dir::KIND, &[], dir.as_os_str().as_bytes(), 0);
    }
}

impl Notice {
    pub fn show(self, kind: EventKind, field: &[u8], tid: u32, start: u64) {
        self.0.set_text(open_event::FIELD, field);
        self.show_words(kind, &[], tid, start);
    }

    /// For a field that is in words already, with its NUL.
    #[inline(always)]
    pub fn show_words(self, kind: EventKind, field: &[AtomicU64], tid: u32, start: u64) {
        for (place, word) in self.0[open_event::FIELD..].iter().zip(field) {
            place.store(word.load(Relaxed), Relaxed);
        }
        self.0.set(open_event::TID, tid.into());
        self.0.set(open_event::START, start);
        self.0.set(open_event::EVENT_KIND, kind as u64);
    }

    #[inline]
    pub fn clear(self) {
        self.0.set(open_event::EVENT_KIND, 0);
    }
}
