//! The 64-bit words of a mapped file. Each has one writer at a time, and a reader in another process.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use gpuacct_format::layout::{MAX_NAME_BYTES, WORD_BYTES};

const _: () = assert!(cfg!(target_endian = "little"), "the files are little-endian");

/// Part of a mapping. It is `'static` because the library never unmaps anything.
pub type Mapped = &'static [AtomicU64];

pub trait Words {
    fn value(&self, at: usize) -> u64;
    /// Stores a word with release ordering, so a reader that sees it also sees all earlier stores.
    fn set(&self, at: usize, value: u64);
    /// Writes as much of the text as fits from `at` on, and a NUL if there is room.
    fn set_text(&self, at: usize, text: &[u8]);

    #[inline]
    fn add(&self, at: usize, more: u64) {
        self.set(at, self.value(at).wrapping_add(more));
    }
}

impl Words for [AtomicU64] {
    #[inline]
    fn value(&self, at: usize) -> u64 {
        self[at].load(Relaxed)
    }

    #[inline]
    fn set(&self, at: usize, value: u64) {
        self[at].store(value, Release);
    }

    #[inline]
    fn set_text(&self, at: usize, text: &[u8]) {
        let (whole, rest) = text.as_chunks::<WORD_BYTES>();
        let mut targets = self[at..].iter();
        whole
            .iter()
            .zip(&mut targets)
            .for_each(|(word, target)| target.store(u64::from_le_bytes(*word), Relaxed));
        if let Some(target) = targets.next() {
            target.store(rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)), Relaxed);
        }
    }
}

/// Cuts a name to the length that the files hold, at a UTF-8 character boundary.
#[inline]
pub fn truncate_name(name: &[u8]) -> &[u8] {
    if name.len() <= MAX_NAME_BYTES {
        return name;
    }
    let starts_character = |at: &usize| name[*at] & 0xc0 != 0x80;
    &name[..(MAX_NAME_BYTES - 3..=MAX_NAME_BYTES).rev().find(starts_character).unwrap_or(MAX_NAME_BYTES)]
}

pub const CACHE_SLOTS: usize = 256;

/// Hashes a key to a slot of a direct-mapped cache. A collision costs only a cache miss.
#[inline(always)]
pub fn cache_slot(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - CACHE_SLOTS.ilog2())) as usize
}
