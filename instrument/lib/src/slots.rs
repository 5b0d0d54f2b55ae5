//! A table of open events or ranges, addressed by handle. A stale or invalid handle finds nothing.

use gpuacct_format::layout::rank::MAX_OPEN_EVENTS;

use crate::rank_file::{OpenEventRecord, RankFile};
use crate::system;

/// A handle has the slot's index in its low 16 bits and its generation in the next 32. It is never zero.
pub const HANDLE_BITS: u32 = 48;

pub struct Slots<T> {
    slots: Vec<Slot<T>>,
    free: Vec<u16>,
}

pub struct Slot<T> {
    value: Option<T>,
    generation: u32,
    record: Option<OpenEventRecord>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: Vec::new() }
    }
}

impl<T> Slots<T> {
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        !self.free.is_empty() || (self.slots.len() < MAX_OPEN_EVENTS && !system::is_short_of_memory())
    }

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> Option<(u64, &mut Slot<T>)> {
        let index = self.free.pop().or_else(|| self.grow())?;
        let slot = &mut self.slots[usize::from(index)];
        slot.value = Some(value);
        slot.generation = slot.generation.wrapping_add(1).max(1);
        Some((u64::from(slot.generation) << 16 | u64::from(index), slot))
    }

    #[cold]
    fn grow(&mut self) -> Option<u16> {
        self.has_room().then(|| {
            self.slots.push(Slot { value: None, generation: 0, record: None });
            (self.slots.len() - 1) as u16
        })
    }

    #[inline(always)]
    pub fn remove(&mut self, handle: u64) -> Option<T> {
        let slot = self.slots.get_mut(usize::from(handle as u16))?;
        let value = slot.value.take_if(|_| slot.generation == (handle >> 16) as u32)?;
        slot.record.inspect(|record| record.clear());
        self.free.push(handle as u16);
        Some(value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().filter_map(|slot| slot.value.as_mut())
    }
}

impl<T> Slot<T> {
    /// Returns the slot's record in the rank file, and appends it on first use. Removing the value clears it.
    #[inline(always)]
    pub fn record(&mut self, file: &RankFile) -> Option<OpenEventRecord> {
        if self.record.is_none() {
            self.record = file.add_open_event();
        }
        self.record
    }
}
