//! Timers' names and handles.
//!
//! Programs keep handles across a fork, so the table from handle to name is static and needs no lock.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gpuacct_format::TimerKind;
use gpuacct_format::layout::rank::MAX_TIMERS;

use crate::system;

/// Frameworks may generate any number of names. They get no new timer once this many exist, which leaves
/// room for the program's own timers and for MPI's.
const FRAMEWORK_LIMIT: usize = MAX_TIMERS * 3 / 4;

static NAMES: [OnceLock<&TimerName>; MAX_TIMERS] = [const { OnceLock::new() }; MAX_TIMERS];
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// A timer's handle, counted from 1. Zero is the timer that does nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct TimerId(pub u32);

pub struct TimerName {
    pub kind: TimerKind,
    pub text: CString,
}

impl TimerId {
    #[inline]
    pub fn name(self) -> Option<&'static TimerName> {
        NAMES.get((self.0 as usize).wrapping_sub(1))?.get().copied()
    }
}

/// Maps names to handles. A forked child builds its own index from `NAMES`.
#[derive(Default)]
pub struct NameIndex {
    ids: HashMap<(TimerKind, &'static [u8]), TimerId>,
    /// How many of `NAMES` are in `ids`.
    seen: usize,
}

impl NameIndex {
    /// Returns a name's handle, and registers the name if it is new. `None` means that there is no room.
    pub fn find_or_add(&mut self, kind: TimerKind, text: &[u8]) -> Option<TimerId> {
        if system::is_short_of_memory() {
            return None;
        }
        let count = COUNT.load(Relaxed);
        for id in (self.seen + 1..=count).map(|id| TimerId(id as u32)) {
            self.ids.extend(id.name().map(|name| ((name.kind, name.text.as_bytes()), id)));
        }
        self.seen = count;
        if let Some(id) = self.ids.get(&(kind, text)) {
            return Some(*id);
        }
        let is_framework = kind.is_framework();
        let entry = NAMES.get(count).filter(|_| !is_framework || count < FRAMEWORK_LIMIT)?;
        let text = CString::new(text).ok()?;
        COUNT.store(count + 1, Relaxed);
        entry.get_or_init(|| Box::leak(Box::new(TimerName { kind, text })));
        Some(TimerId(count as u32 + 1))
    }
}
