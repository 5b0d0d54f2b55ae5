//! Reads a rank file: one process's timers, open regions and statistics.
//!
//! A file that is read while its process runs may be slightly inconsistent, by a few instructions' worth of
//! updates. Every figure is a total, so the next read corrects it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub use crate::layout::rank::EXTENSION;
use crate::layout::rank::{self as limits, group, open_event, problem, statistic, tally, thread, timer};
use crate::layout::{self, MAX_NAME_BYTES, NONE, WORD_BYTES};
use crate::source::{Word, Words, read_words};
use crate::{Error, EventKind, Process, Source, TimerKind, header};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RankFile {
    pub process: Process,
    /// Summed over threads, without the time of what is still open: see [`RankFile::timers_at`].
    pub timers: Vec<Timer>,
    /// The threads that have used a timer and not ended.
    pub threads: Vec<Thread>,
    /// Oldest first. NVTX's start/end ranges are among them, as regions.
    pub open_events: Vec<OpenEvent>,
    pub groups: Vec<Group>,
    /// Sentences for the report.
    pub problems: Vec<String>,
    /// The directory that holds the job's trace files.
    pub trace_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Timer {
    pub name: String,
    pub kind: TimerKind,
    /// The number of calls, including open ones.
    pub calls: u64,
    pub inclusive_ns: u64,
    pub exclusive_ns: u64,
    pub bytes: u64,
    /// The name of the timer within which it was first started.
    pub parent: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Thread {
    /// The thread's ID. The main thread's equals the process's pid.
    pub tid: u32,
    /// Outermost first.
    pub stack: Vec<OpenRegion>,
    /// When the last region of `stack` most recently became the innermost.
    pub innermost_since_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OpenRegion {
    /// Always a valid index of [`RankFile::timers`].
    pub timer: usize,
    pub start_ns: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OpenEvent {
    pub kind: EventKind,
    /// The field, or a region's name; may be empty.
    pub field: String,
    pub tid: u32,
    pub start_ns: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub heading: String,
    /// Whether a rank's value is the sum over its processes, as for PAPI's counts.
    pub is_additive: bool,
    pub statistics: Vec<Statistic>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Statistic {
    pub name: String,
    /// A combination of [`flags`].
    pub flags: u16,
    pub value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Integer(u64),
    /// Always finite.
    Double(f64),
    Missing,
}

/// The flags of PSM2's mpspawn interface.
pub mod flags {
    pub const DOUBLE: u16 = 0x1;
    /// A row with a name and no value.
    pub const HEADER: u16 = 0x2;
    pub const MAX: u16 = 0x1000;
    pub const MIN: u16 = 0x2000;
    pub const MEDIAN: u16 = 0x4000;
    pub const SKIP_IF_ZERO: u16 = 0x8000;
}

impl Value {
    fn new(bits: u64, flags: u16) -> Self {
        match f64::from_bits(bits) {
            _ if bits == NONE || flags & flags::HEADER != 0 => Self::Missing,
            _ if flags & flags::DOUBLE == 0 => Self::Integer(bits),
            double if double.is_finite() => Self::Double(double),
            _ => Self::Missing,
        }
    }
}

/// Whether the file's writer is still running. The writer holds an exclusive `flock` from before the file has
/// its name until it dies or execs, and forked children do not share it. This never blocks.
pub fn is_alive(file: &File) -> io::Result<bool> {
    match file.try_lock_shared() {
        Ok(()) => file.unlock().map(|()| false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Reads a rank file, in two reads: the header, and then the part that is in use.
pub fn read(source: &(impl Source + ?Sized)) -> Result<RankFile, Error> {
    let (process, head) = header::read(source, limits::MAGIC, "rank")?;
    let used = usize::try_from(head.number(layout::header::USED)).ok();
    let used = used.filter(|used| (head.len()..=limits::MAX_BYTES / WORD_BYTES).contains(used));
    let used = used.ok_or(Error::Damaged("its length is impossible"))?;
    let records = read_words(source, head.len() as u64, used - head.len())?;

    let mut parser = Parser { file: RankFile { process, ..RankFile::default() }, index_of: HashMap::new() };
    let mut rest = records.as_slice();
    while !rest.is_empty() {
        let tag = rest.number(0);
        let split = rest.split_at_checked((tag >> 32) as usize).filter(|(record, _)| !record.is_empty());
        let (record, after) = split.ok_or(Error::Damaged("a record's length is impossible"))?;
        parser.add_record(tag as u32, record);
        rest = after;
    }
    Ok(parser.finish())
}

struct Parser {
    file: RankFile,
    /// Maps a timer's ID to its index in `file.timers`.
    index_of: HashMap<u64, usize>,
}

impl Parser {
    /// Adds one record to the file. It skips a record that is unknown, invalid or beyond the limits.
    fn add_record(&mut self, kind: u32, record: &[Word]) -> Option<()> {
        let file = &mut self.file;
        match kind {
            timer::KIND if file.timers.len() < limits::MAX_TIMERS => {
                let kind = TimerKind::from_number(record.number(timer::TIMER_KIND))?;
                let name = record.text(timer::NAME, MAX_NAME_BYTES);
                self.index_of.insert(record.number(timer::ID), file.timers.len());
                file.timers.push(Timer {
                    name,
                    kind,
                    calls: 0,
                    inclusive_ns: 0,
                    exclusive_ns: 0,
                    bytes: 0,
                    parent: None,
                });
            }
            tally::KIND => {
                let parent =
                    record.number(tally::PARENT).checked_sub(1).and_then(|id| self.index_of.get(&id));
                let parent = parent.map(|index| file.timers[*index].name.clone());
                let timer = &mut file.timers[*self.index_of.get(&record.number(tally::TIMER))?];
                timer.parent = timer.parent.take().or(parent);
                add(&mut timer.calls, record.number(tally::CALLS));
                add(&mut timer.inclusive_ns, record.number(tally::INCLUSIVE));
                add(&mut timer.exclusive_ns, record.number(tally::EXCLUSIVE));
                add(&mut timer.bytes, record.number(tally::BYTES));
            }
            thread::KIND if file.threads.len() < limits::MAX_THREADS => {
                let tid = u32::try_from(record.number(thread::TID)).ok().filter(|tid| *tid != 0)?;
                let depth = record.number(thread::DEPTH).min(limits::MAX_DEPTH as u64) as usize;
                file.threads.push(Thread {
                    tid,
                    stack: (record.get(thread::FRAMES..)?.chunks_exact(2).take(depth))
                        .map(|frame| OpenRegion {
                            timer: frame.number(0) as usize,
                            start_ns: frame.number(1),
                        })
                        .collect(),
                    innermost_since_ns: record.number(thread::INNERMOST_SINCE),
                });
            }
            open_event::KIND if file.open_events.len() < limits::MAX_OPEN_EVENTS => {
                file.open_events.push(OpenEvent {
                    kind: EventKind::from_number(record.number(open_event::EVENT_KIND))?,
                    field: record.text(open_event::FIELD, MAX_NAME_BYTES),
                    tid: record.number(open_event::TID) as u32,
                    start_ns: record.number(open_event::START),
                });
            }
            group::KIND if file.groups.len() < limits::MAX_GROUPS => file.groups.push(Group {
                heading: record.text(group::HEADING, MAX_NAME_BYTES),
                is_additive: record.number(group::IS_ADDITIVE) != 0,
                statistics: Vec::new(),
            }),
            statistic::KIND => {
                let group =
                    file.groups.last_mut().filter(|last| last.statistics.len() < limits::MAX_STATISTICS)?;
                let flags = record.number(statistic::FLAGS) as u16;
                group.statistics.push(Statistic {
                    name: record.text(statistic::NAME, MAX_NAME_BYTES),
                    flags,
                    value: Value::new(record.number(statistic::VALUE), flags),
                });
            }
            problem::KIND if file.problems.len() < limits::MAX_PROBLEMS => {
                file.problems.push(record.text(problem::TEXT, limits::MAX_PROBLEM_BYTES));
            }
            limits::trace_dir::KIND => {
                let path = record.bytes(limits::trace_dir::PATH, limits::MAX_PATH_BYTES);
                file.trace_dir =
                    Some(PathBuf::from(OsStr::from_bytes(path))).filter(|path| path.is_absolute());
            }
            _ => {}
        }
        Some(())
    }

    /// Replaces the timer IDs in the stacks with indices. That has to come last, since a thread's record may
    /// precede the timers that it refers to.
    fn finish(mut self) -> RankFile {
        for thread in &mut self.file.threads {
            thread.stack.retain_mut(|region| {
                self.index_of.get(&(region.timer as u64)).map(|index| region.timer = *index).is_some()
            });
        }
        self.file.open_events.sort_by_key(|event| event.start_ns);
        self.file
    }
}

fn add(total: &mut u64, more: u64) {
    *total = total.saturating_add(more);
}

impl RankFile {
    /// Returns the timers as if every open region stopped at `now_ns`, or at the exit if there was one.
    pub fn timers_at<'a>(&'a self, now_ns: u64) -> Vec<Timer> {
        let end = self.process.exit_ns.unwrap_or(now_ns);
        let since = |start: u64| end.saturating_sub(start.max(self.process.start_ns));
        let mut timers = self.timers.clone();
        for thread in &self.threads {
            for (depth, region) in thread.stack.iter().enumerate() {
                let is_recursive = thread.stack[..depth].iter().any(|outer| outer.timer == region.timer);
                if !is_recursive {
                    add(&mut timers[region.timer].inclusive_ns, since(region.start_ns));
                }
            }
            if let Some(innermost) = thread.stack.last() {
                add(&mut timers[innermost.timer].exclusive_ns, since(thread.innermost_since_ns));
            }
        }
        // A start/end range is on no stack. Its record holds only the start of its name, so match on that.
        let key = |name: &'a str| &name.as_bytes()[..name.len().min(open_event::SURE_BYTES)];
        let ranged = (0..).zip(&self.timers).filter(|(_, timer)| timer.kind.is_framework());
        let ranged: HashMap<&[u8], usize> = ranged.map(|(index, timer)| (key(&timer.name), index)).collect();
        for event in self.open_events.iter().filter(|event| event.kind == EventKind::Region) {
            if let Some(timer) = ranged.get(key(&event.field)).map(|index| &mut timers[*index]) {
                add(&mut timer.inclusive_ns, since(event.start_ns));
                add(&mut timer.exclusive_ns, since(event.start_ns));
            }
        }
        for timer in &mut timers {
            timer.exclusive_ns = timer.exclusive_ns.min(timer.inclusive_ns);
        }
        timers
    }
}
