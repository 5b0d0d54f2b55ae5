//! NVTX's and ROCTx's start/end ranges. They belong to the process: they overlap freely, and any thread may end one.

use std::sync::Mutex;

use gpuacct_format::EventKind;
use gpuacct_format::layout::header::DROPPED_CALLS;

use crate::names::TimerId;
use crate::rank_file::RankFile;
use crate::slots::Slots;
use crate::system::lock;
use crate::trace::EventId;

#[derive(Default)]
pub struct OpenRanges(Mutex<Slots<OpenRange>>);

#[derive(Clone, Copy)]
pub struct OpenRange {
    pub timer: TimerId,
    pub start: u64,
    pub event: EventId,
    /// What another library that was told of the range calls it.
    pub other_id: u64,
}

impl OpenRanges {
    /// Adds a range and lists it in the rank file. Returns its handle, or zero if there is no room.
    pub fn insert(&self, range: OpenRange, name: &[u8], tid: u32, file: &RankFile) -> u64 {
        let slots = &mut *lock(&self.0);
        let Some((handle, slot)) = slots.insert(range) else {
            file.header.count_dropped(DROPPED_CALLS);
            return 0;
        };
        slot.record(file).inspect(|record| record.write(EventKind::Region, name, tid, range.start));
        handle
    }

    pub fn remove(&self, handle: u64) -> Option<OpenRange> {
        lock(&self.0).remove(handle)
    }
}
