//! Appends records to the rank file.
//!
//! The file's maximum size is mapped at once, so that records never move. The file behind the mapping grows
//! as records are added.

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
use crate::names::TimerId;
use crate::system::{self, OutputFile, lock};
use crate::words::{Mapped, Words, truncate_name};

const MAX_WORDS: usize = layout::MAX_BYTES / WORD_BYTES;
const PAGE_WORDS: usize = 4096 / WORD_BYTES;
/// Records fill whole cache lines, so that threads do not share any.
const CACHE_LINE_WORDS: usize = 8;

pub struct RankFile {
    pub header: Header,
    words: Mapped,
    /// `None` if the records are only in memory, as for a process that traces outside a job.
    file: Option<OutputFile>,
    state: Mutex<AppendState>,
}

#[derive(Default)]
struct AppendState {
    reserved: usize,
    /// Set once the file has failed to grow, so that later calls do not wait for another attempt.
    write_failed: bool,
    named: HashSet<TimerId>,
    threads: usize,
    open_events: usize,
    groups: usize,
    problems: Vec<String>,
}

pub struct StatisticLabel<'a> {
    pub name: &'a [u8],
    pub flags: u16,
}

/// A reusable record that tells the sampler of an event while it is open.
#[derive(Clone, Copy)]
pub struct OpenEventRecord(&'static [AtomicU64; open_event::WORDS]);

impl RankFile {
    pub fn create(dir: &Path, is_forked: bool) -> io::Result<Self> {
        // Processes in different pid namespaces may share the directory.
        let path = dir.join(format!("{}-{}.{}", std::process::id(), system::now(), layout::EXTENSION));
        let (file, (words, header)) = OutputFile::create(path, 0o600, |file| {
            file.lock()?;
            file.reserve(0..PAGE_WORDS)?;
            let words = file.map(0, MAX_WORDS)?;
            Ok((words, Header::write(words, layout::MAGIC, is_forked)))
        })?;
        let state = AppendState { reserved: PAGE_WORDS, ..AppendState::default() }.into();
        Ok(Self { header, words, file: Some(file), state })
    }

    pub fn in_memory(is_forked: bool) -> io::Result<Self> {
        let words = system::map_memory(MAX_WORDS)?;
        let state = AppendState { reserved: MAX_WORDS, ..AppendState::default() }.into();
        Ok(Self { header: Header::write(words, layout::MAGIC, is_forked), words, file: None, state })
    }

    pub fn mapping(&self) -> Mapped {
        self.words
    }

    /// Copies the part of the file that is in use.
    pub fn snapshot(&self) -> Vec<u8> {
        let used = self.words.value(header::USED) as usize;
        (0..used).flat_map(|at| self.words.value(at).to_le_bytes()).collect()
    }

    fn make_room(&self, state: &mut AppendState, end: usize) -> Option<()> {
        if end > state.reserved {
            let file = self.file.as_ref().filter(|_| !state.write_failed && end <= MAX_WORDS)?;
            let size = end.max(state.reserved * 5 / 4).next_multiple_of(PAGE_WORDS).min(MAX_WORDS);
            state.write_failed = file.with(|file| file.reserve(state.reserved..size)).is_err();
            state.reserved = (!state.write_failed).then_some(size)?;
        }
        Some(())
    }

    /// Appends a record of a tag, the fields and the text, padded with zeroes to at least `min_words`.
    fn append(
        &self,
        state: &mut AppendState,
        kind: u32,
        fields: &[u64],
        text: &[u8],
        min_words: usize,
    ) -> Option<Mapped> {
        let words = (1 + fields.len() + text.len().div_ceil(WORD_BYTES)).max(min_words);
        let start = self.words.value(header::USED) as usize;
        let end = start + words.next_multiple_of(CACHE_LINE_WORDS);
        self.make_room(state, end)?;
        let record = &self.words[start..end];
        record.set(0, layout::tag(kind, record.len()));
        fields.iter().enumerate().for_each(|(at, field)| record.set(1 + at, *field));
        record.set_text(1 + fields.len(), text);
        self.words.set(header::USED, end as u64);
        Some(record)
    }

    pub fn add_thread(&self) -> Option<&'static [AtomicU64; thread::WORDS]> {
        let state = &mut *lock(&self.state);
        (state.threads < layout::MAX_THREADS).then(|| state.threads += 1)?;
        self.append(state, thread::KIND, &[], b"", thread::WORDS)?.first_chunk()
    }

    /// Appends one thread's totals for a timer, after the timer's name if the file lacks it.
    pub fn add_tally(&self, id: TimerId) -> Option<&'static [AtomicU64; tally::WORDS]> {
        let state = &mut *lock(&self.state);
        if !state.named.contains(&id) {
            let name = id.name()?;
            self.append(state, timer::KIND, &[id.0.into(), name.kind as u64], name.text.as_bytes(), 0)?;
            state.named.insert(id);
        }
        self.append(state, tally::KIND, &[id.0.into()], b"", tally::WORDS)?.first_chunk()
    }

    pub fn add_open_event(&self) -> Option<OpenEventRecord> {
        let state = &mut *lock(&self.state);
        (state.open_events < layout::MAX_OPEN_EVENTS).then(|| state.open_events += 1)?;
        self.append(state, open_event::KIND, &[], b"", open_event::WORDS)?.first_chunk().map(OpenEventRecord)
    }

    /// Appends a statistics group with as many rows as fit, and returns the words that hold their values.
    /// Every value starts as missing.
    pub fn add_group(
        &self,
        heading: &[u8],
        is_additive: bool,
        rows: &[StatisticLabel],
    ) -> Option<Vec<&'static AtomicU64>> {
        let state = &mut *lock(&self.state);
        let has_room = state.groups < layout::MAX_GROUPS;
        let group = has_room
            .then(|| self.append(state, group::KIND, &[is_additive.into()], truncate_name(heading), 0));
        let values = group.flatten().map(|_| {
            state.groups += 1;
            let records = rows.iter().take(layout::MAX_STATISTICS).map_while(|row| {
                self.append(state, statistic::KIND, &[row.flags.into(), NONE], truncate_name(row.name), 0)
            });
            records.map(|record| &record[statistic::VALUE]).collect::<Vec<_>>()
        });
        if values.as_ref().is_none_or(|values| values.len() < rows.len()) {
            self.header.count_dropped(header::DROPPED_NAMES);
        }
        values
    }

    /// Appends a sentence for the job's report, unless the file already has it.
    pub fn add_problem(&self, text: &str) {
        let state = &mut *lock(&self.state);
        let text = &text[..text.floor_char_boundary(layout::MAX_PROBLEM_BYTES)];
        if state.problems.len() < layout::MAX_PROBLEMS && !state.problems.iter().any(|known| known == text) {
            self.append(state, problem::KIND, &[], text.as_bytes(), 0);
            state.problems.push(text.to_owned());
        }
    }

    pub fn add_trace_dir(&self, dir: &Path) {
        self.append(&mut lock(&self.state), layout::trace_dir::KIND, &[], dir.as_os_str().as_bytes(), 0);
    }
}

impl OpenEventRecord {
    pub fn write(self, kind: EventKind, field: &[u8], tid: u32, start: u64) {
        self.0.set_text(open_event::FIELD, field);
        self.write_words(kind, &[], tid, start);
    }

    /// Does the same as [`Self::write`], for a field that is already stored as words, with its NUL.
    #[inline(always)]
    pub fn write_words(self, kind: EventKind, field: &[AtomicU64], tid: u32, start: u64) {
        for (target, word) in self.0[open_event::FIELD..].iter().zip(field) {
            target.store(word.load(Relaxed), Relaxed);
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
