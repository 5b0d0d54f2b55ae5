//! Writes the header that both kinds of file begin with.

use std::sync::atomic::Ordering::Relaxed;

use gpuacct_format::layout::{self, NONE, header};

use crate::launcher::{self, Place};
use crate::system;
use crate::words::{Mapped, Words};

#[derive(Clone, Copy)]
pub struct Header(Mapped);

fn encode(number: Option<u32>) -> u64 {
    number.map_or(NONE, u64::from)
}

impl Header {
    /// Fills in a new file's header. The magic number marks it as valid, so it follows the fixed fields.
    pub fn write(words: Mapped, magic: u64, is_forked: bool) -> Self {
        let place = launcher::place();
        words.set(header::VERSION, layout::VERSION);
        words.set(header::USED, header::WORDS as u64);
        words.set(header::PID, u64::from(std::process::id()));
        words.set(header::LAUNCHER_RANK, encode(place.map(|place| place.rank)));
        words.set(header::STEP, encode(launcher::step()));
        words.set(header::START, system::now());
        words.set(header::START_WALL, system::wall_time());
        words.set(header::IS_FORKED, u64::from(is_forked));
        words[header::HOST].set_text(0, system::host_name().as_bytes());
        words.set(header::MAGIC, magic);
        Self(words).set_place(place);
        Self(words)
    }

    pub fn set_place(self, place: Option<Place>) {
        self.0.set(header::RANK, encode(place.map(|place| place.rank)));
        self.0.set(header::SIZE, encode(place.and_then(|place| place.size)));
    }

    pub fn set_component(self, name: &[u8]) {
        self.0[header::COMPONENT].set_text(0, name);
    }

    /// Copies the rank, the size and the component from another file's header.
    pub fn copy_identity(self, other: Self) {
        [header::RANK, header::SIZE]
            .into_iter()
            .chain(header::COMPONENT)
            .for_each(|at| self.0.set(at, other.0.value(at)));
    }

    /// Counts one thing that there was no room for. `which` is one of the header's `DROPPED_` positions.
    #[cold]
    pub fn count_dropped(self, which: usize) {
        self.0[which].fetch_add(1, Relaxed);
    }

    pub fn is_forked(self) -> bool {
        self.0.value(header::IS_FORKED) != 0
    }

    pub fn set_exit(self, time: u64) {
        self.0.set(header::EXIT, time);
    }
}
