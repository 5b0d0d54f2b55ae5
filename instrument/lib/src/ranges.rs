//! Timed ranges that belong to the process: they overlap freely, and any thread may end one.
//! They take no part in nesting, so all their time is exclusive.

use gpuacct_format::EventKind;
use gpuacct_format::layout::header::DROPPED_CALLS;
use gpuacct_format::layout::rank::tally;

use crate::names::TimerId;
use crate::slots::Slots;
use crate::thread::Thread;
use crate::trace::EventId;
use crate::{lock, system};

#[derive(Default)]
pub struct Ranges(Slots<Range>);

#[derive(Clone, Copy)]
struct Range {
    timer: TimerId,
    start: u64,
    event: EventId,
}

/// Returns the range's handle, or zero.
pub fn start(thread: &mut Thread, timer: TimerId) -> u64 {
    let Some(name) = timer.name() else { return 0 };
    thread.add(timer, tally::CALLS, 1);
    let start = system::now();
    let event = thread.trace_region(timer, start);
    let ranges = &mut lock(&thread.recorder.ranges).0;
    let Some((handle, slot)) = ranges.insert(Range { timer, start, event }) else {
        thread.file.header.count_dropped(DROPPED_CALLS);
        return 0;
    };
    slot.notice(thread.file)
        .inspect(|notice| notice.show(EventKind::Region, name.text.as_bytes(), thread.tid, start));
    handle
}

pub fn end(thread: &mut Thread, handle: u64) {
    let Some(range) = lock(&thread.recorder.ranges).0.remove(handle) else { return };
    let now = system::now();
    thread.add(range.timer, tally::INCLUSIVE, now - range.start);
    thread.add(range.timer, tally::EXCLUSIVE, now - range.start);
    thread.pen.stop(range.event, || now);
}
