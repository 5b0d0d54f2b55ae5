//! Traced events.

use std::ffi::{CStr, c_char, c_int};

use gpuacct_format::EventKind;
use gpuacct_format::layout::trace::event::TEXTS;

use crate::current::{existing_recorder, recorder, with_thread};
use crate::system::{self, CText, guarded};
use crate::trace::{EventDetails, EventId};

/// `gpuacct_details_t`
#[repr(C)]
struct CDetails<'a> {
    texts: [CText<'a>; TEXTS],
    put_index: c_int,
}

#[inline(always)]
fn details<'a>(kind: EventKind, given: Option<&'a CDetails>) -> EventDetails<'a> {
    // C sets an omitted member to zero, so zero is a real index only in a put.
    let index = |given: &CDetails| {
        if given.put_index == 0 && kind != EventKind::Put { -1 } else { given.put_index }
    };
    EventDetails {
        texts: given.map_or(&[CText::EMPTY; TEXTS], |given| &given.texts),
        put_index: given.map_or(-1, index),
        timer: None,
    }
}

/// Returns the kind if this rank traces it. It leaves the thread's state alone, so that a program which
/// traces nothing creates no file.
#[inline(always)]
fn traced(kind: c_int) -> Option<EventKind> {
    let recorder = existing_recorder().or_else(|| guarded(|| Some(recorder())))?;
    EventKind::from_number(kind as u64).filter(|kind| recorder.tracer.traces(*kind))
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_event_start(kind: c_int, given: Option<&CDetails>) -> EventId {
    let Some(kind) = traced(kind) else { return EventId::default() };
    with_thread(|thread| {
        let mut now = 0;
        let clock = || {
            now = system::now();
            now
        };
        let event = thread.trace.start(kind, &details(kind, given), thread.tid, clock);
        thread.refresh_if_due(now);
        event
    })
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_event_stop(event: EventId) {
    if event != EventId::default() {
        with_thread(|thread| thread.trace.stop(event, system::now));
    }
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_event_record(kind: c_int, given: Option<&CDetails>, start: u64, end: u64) {
    if let Some(kind) = traced(kind) {
        with_thread(|thread| thread.trace.record(kind, &details(kind, given), thread.tid, start, end));
    }
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_trace_enabled(kind: c_int) -> c_int {
    traced(kind).is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_trace_level() -> c_int {
    guarded(|| if recorder().tracer.is_on() { recorder().settings.trace.level as c_int } else { 0 })
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_trace_path() -> *const c_char {
    let is_tracing = guarded(|| recorder().tracer.is_on());
    is_tracing
        .then(|| with_thread(|thread| thread.trace.path()))
        .flatten()
        .map_or(std::ptr::null(), CStr::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_trace_flush() -> c_int {
    let has_file = existing_recorder().is_some_and(|recorder| recorder.tracer.header().is_some());
    if !has_file || with_thread(|thread| thread.recorder.tracer.flush()) { 0 } else { -1 }
}
