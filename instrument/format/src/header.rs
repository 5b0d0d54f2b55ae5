//! Reads the header of a rank or trace file, which describes the process that wrote it.

use crate::layout::{self, WORD_BYTES, header};
use crate::source::{Word, Words, read_words};
use crate::{Error, Source};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub host: String,
    /// In the process's own pid namespace.
    pub pid: u32,
    /// The rank that the program set, which may count within its component, else `launcher_rank`.
    pub rank: Option<u32>,
    /// How many ranks there are in the numbering of `rank`.
    pub size: Option<u32>,
    /// The innermost launcher's rank.
    pub launcher_rank: Option<u32>,
    /// The numbered Slurm step.
    pub step: Option<u32>,
    pub component: Option<String>,
    /// Whether it was forked, without exec, from a process that had the library. Such a child shares its
    /// parent's rank and starts from zero. It commonly ends through `_exit`, which leaves no `exit_ns`.
    pub is_forked: bool,
    /// When recording began, on `CLOCK_MONOTONIC`.
    pub start_ns: u64,
    /// The same moment, since the epoch.
    pub start_wall_ns: u64,
    /// When it exited normally, on `CLOCK_MONOTONIC`.
    pub exit_ns: Option<u64>,
    pub dropped: Dropped,
}

/// Counts of what the library had no room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dropped {
    /// Traced events.
    pub events: u64,
    /// Attempts to name a timer or a group.
    pub names: u64,
    pub threads: u64,
    /// Timer calls that were nested too deeply, or found the file full.
    pub calls: u64,
}

/// Checks the magic number and the version, and decodes the header. It also returns the header's raw words.
pub(crate) fn read(
    source: &(impl Source + ?Sized),
    magic: u64,
    kind: &'static str,
) -> Result<(Process, Vec<Word>), Error> {
    let words = read_words(source, 0, header::WORDS)?;
    match (words.number(header::MAGIC) == magic, words.number(header::VERSION)) {
        (false, _) | (_, 0) => return Err(Error::Foreign(kind)),
        (_, version) if version > layout::VERSION => return Err(Error::Newer(version)),
        _ => {}
    }
    let as_u32 = |at| u32::try_from(words.number(at)).ok();
    let text = |range: std::ops::Range<usize>| words.text(range.start, range.len() * WORD_BYTES);
    let process = Process {
        host: text(header::HOST),
        pid: as_u32(header::PID).unwrap_or_default(),
        rank: as_u32(header::RANK),
        size: as_u32(header::SIZE),
        launcher_rank: as_u32(header::LAUNCHER_RANK),
        step: as_u32(header::STEP),
        component: Some(text(header::COMPONENT)).filter(|name| !name.is_empty()),
        is_forked: words.number(header::IS_FORKED) != 0,
        start_ns: words.number(header::START),
        start_wall_ns: words.number(header::START_WALL),
        exit_ns: Some(words.number(header::EXIT)).filter(|time| *time != 0),
        dropped: Dropped {
            events: words.number(header::DROPPED_EVENTS),
            names: words.number(header::DROPPED_NAMES),
            threads: words.number(header::DROPPED_THREADS),
            calls: words.number(header::DROPPED_CALLS),
        },
    };
    Ok((process, words))
}
