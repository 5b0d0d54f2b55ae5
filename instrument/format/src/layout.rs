//! The layout of rank and trace files.
//!
//! Files are sequences of little-endian 64-bit words. Positions and sizes are in words unless they say
//! otherwise. Text is UTF-8, and ends at a NUL or at the end of its space. Times are nanoseconds of
//! `CLOCK_MONOTONIC`.

pub const VERSION: u64 = 1;
pub const WORD_BYTES: usize = 8;
/// Marks an unknown number in a header, or a missing statistic.
pub const NONE: u64 = u64::MAX;
/// Longer names are cut.
pub const MAX_NAME_BYTES: usize = 255;

/// The header that both kinds of file begin with.
pub mod header {
    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 1;
    /// Rank files only: the words in use, including the header. All records within them are complete.
    pub const USED: usize = 2;
    pub const PID: usize = 3;
    pub const RANK: usize = 4;
    pub const SIZE: usize = 5;
    pub const LAUNCHER_RANK: usize = 6;
    pub const STEP: usize = 7;
    pub const START: usize = 8;
    /// `CLOCK_REALTIME` at `START`.
    pub const START_WALL: usize = 9;
    /// The time of the exit, or zero until the process exits normally.
    pub const EXIT: usize = 10;
    pub const IS_FORKED: usize = 11;
    pub const DROPPED_EVENTS: usize = 12;
    pub const DROPPED_NAMES: usize = 13;
    pub const DROPPED_THREADS: usize = 14;
    pub const DROPPED_CALLS: usize = 15;
    pub const HOST: std::ops::Range<usize> = 16..24;
    pub const COMPONENT: std::ops::Range<usize> = 24..56;
    pub const WORDS: usize = 64;
}

/// A rank file. After the header come records, which are appended and never move. A record is a tag (its kind
/// in the low half, its length in the high half), the fields of its kind, and text to its end.
pub mod rank {
    pub const MAGIC: u64 = u64::from_le_bytes(*b"gpuacctR");
    pub const EXTENSION: &str = "rank";
    pub const MAX_BYTES: usize = 4 << 20;
    pub const MAX_TIMERS: usize = 4096;
    pub const MAX_THREADS: usize = 512;
    pub const MAX_DEPTH: usize = 126;
    pub const MAX_OPEN_EVENTS: usize = 4096;
    pub const MAX_GROUPS: usize = 64;
    /// The most statistics in one group.
    pub const MAX_STATISTICS: usize = 512;
    pub const MAX_PROBLEMS: usize = 16;
    pub const MAX_PROBLEM_BYTES: usize = 1024;
    pub const MAX_PATH_BYTES: usize = 4096;

    pub const fn tag(kind: u32, words: usize) -> u64 {
        kind as u64 | (words as u64) << 32
    }

    /// Gives a timer's name. It precedes the timer's tallies.
    pub mod timer {
        pub const KIND: u32 = 1;
        pub const ID: usize = 1;
        pub const TIMER_KIND: usize = 2;
        pub const NAME: usize = 3;
    }

    /// One thread's totals for one timer. A call is counted at its start, inclusive time at the outermost
    /// stop, and exclusive time whenever the timer stops being the innermost.
    pub mod tally {
        pub const KIND: u32 = 2;
        pub const TIMER: usize = 1;
        pub const CALLS: usize = 2;
        pub const INCLUSIVE: usize = 3;
        pub const EXCLUSIVE: usize = 4;
        pub const BYTES: usize = 5;
        /// How many of the timer's calls are on the thread's stack.
        pub const OPEN: usize = 6;
        /// One more than the ID of the timer within which the thread first started this one, or 0.
        pub const PARENT: usize = 7;
        pub const WORDS: usize = 8;
    }

    /// A thread's open regions. A new thread takes over the record of one that has ended.
    pub mod thread {
        pub const KIND: u32 = 3;
        /// Zero once the thread has ended.
        pub const TID: usize = 1;
        pub const DEPTH: usize = 2;
        pub const INNERMOST_SINCE: usize = 3;
        /// Pairs of a timer's ID and its start, outermost first.
        pub const FRAMES: usize = 4;
        pub const WORDS: usize = FRAMES + 2 * super::MAX_DEPTH;
    }

    /// An event that has started and not stopped. The record is reused for later events.
    pub mod open_event {
        pub const KIND: u32 = 4;
        /// Zero while the record is free.
        pub const EVENT_KIND: usize = 1;
        pub const TID: usize = 2;
        pub const START: usize = 3;
        pub const FIELD: usize = 4;
        pub const WORDS: usize = 16;
        /// This many bytes of a field are always kept, even if the cut falls within a character.
        pub const SURE_BYTES: usize = (WORDS - FIELD - 1) * crate::layout::WORD_BYTES;
    }

    /// Begins a group, to which the statistics that follow belong.
    pub mod group {
        pub const KIND: u32 = 5;
        pub const IS_ADDITIVE: usize = 1;
        pub const HEADING: usize = 2;
    }

    pub mod statistic {
        pub const KIND: u32 = 6;
        pub const FLAGS: usize = 1;
        pub const VALUE: usize = 2;
        pub const NAME: usize = 3;
    }

    pub mod problem {
        pub const KIND: u32 = 7;
        pub const TEXT: usize = 1;
    }

    pub mod trace_dir {
        pub const KIND: u32 = 8;
        pub const PATH: usize = 1;
    }
}

/// A trace file. After the header come chunks. Each thread has one mapped chunk, its buffer. A flush appends
/// a copy of the buffer, empties it, increments its sequence number and puts the unfinished events back.
pub mod trace {
    pub const MAGIC: u64 = u64::from_le_bytes(*b"gpuacctT");
    pub const EXTENSION: &str = "trace";
    /// The default trace directory, under the job's working directory. Each job has a subdirectory.
    pub const DEFAULT_DIR: &str = "gpuacct-trace";
    pub const MAX_CHUNK_BYTES: usize = 65 << 20;
    pub const MAX_BUFFERS: usize = super::rank::MAX_THREADS;

    pub mod chunk {
        pub const BUFFER: u64 = u64::from_le_bytes(*b"buffer..");
        pub const COPY: u64 = u64::from_le_bytes(*b"flushed.");

        pub const KIND: usize = 0;
        /// The distance to the next chunk.
        pub const WORDS: usize = 1;
        /// The number of words in use, including the chunk's head.
        pub const USED: usize = 2;
        /// The number of the buffer that this is, or is a copy of. Buffers count from zero in file order.
        pub const NUMBER: usize = 3;
        pub const SEQUENCE: usize = 4;
        pub const ENTRIES: usize = 5;
    }

    /// The size of the entry that begins with this word.
    pub const fn entry_words(tag: u64) -> usize {
        if tag as u8 == 0 { 1 + ((tag >> 32) as usize).div_ceil(super::WORD_BYTES) } else { event::WORDS }
    }

    /// An entry whose low byte is zero. It gives a number to the text that follows it, until a later entry of
    /// the chunk takes that number.
    pub mod text {
        pub const NUMBER_BITS: usize = 12;

        /// Extracts a text's number from the low bits.
        pub const fn number(bits: u64) -> usize {
            bits as usize % (1 << NUMBER_BITS)
        }

        pub const fn tag(number: usize, bytes: usize) -> u64 {
            (number as u64) << 8 | (bytes as u64) << 32
        }
    }

    /// An entry whose low byte is not zero.
    pub mod event {
        pub const TAG: usize = 0;
        pub const START: usize = 1;
        /// Zero while the event lasts.
        pub const END: usize = 2;
        /// The numbers of its texts, or zeroes, from the low bits up: field, component, grid, date and action.
        pub const NUMBERS: usize = 3;
        pub const TEXTS: usize = 5;
        pub const WORDS: usize = 4;

        /// Packs an event's first word. `timer_kind` is zero and `put_index` negative if there is none.
        /// Linux's thread IDs have 22 bits.
        pub const fn tag(kind: u64, timer_kind: u64, tid: u32, put_index: i32) -> u64 {
            kind | timer_kind << 4 | ((tid << 8) as u64) | (put_index as u64) << 32
        }
    }
}
