//! Traced events.

use std::ffi::{CStr, c_char, c_int};

use gpuacct_format::EventKind;
use gpuacct_format::layout::trace::event::TEXTS;

use crate::system::{self, Text, guarded, recorder, with_thread};
use crate::trace::{Details, EventId};

/// `gpuacct_details_t`
#[repr(C)]
struct GivenDetails<'a> {
    texts: [Text<'a>; TEXTS],
    put_index: c_int,
}

#[inline(always)]
fn details<'a>(kind: EventKind, given: Option<&'a GivenDetails>) -> Details<'a> {
    // C leaves a member that is not named at zero, which only a put can mean.
    let index = |given: &GivenDetails| {
        if given.put_index == 0 && kind != EventKind::Put { -1 } else { given.put_index }
    };
    Details {
        texts: given.map_or(&[Text::EMPTY; TEXTS], |given| &given.texts),
        put_index: given.map_or(-1, index),
        timer: None,
    }
}

/// Asked before the thread is touched, so that a program which traces nothing leaves no file.
#[inline(always)]
fn traced(kind: c_int) -> Option<EventKind> {
    let recorder = system::recorder_if_any().or_else(|| guarded(|| Some(recorder())))?;
    EventKind::from_number(kind as u64).filter(|kind| recorder.tracer.traces(*kind))
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_event_start(kind: c_int, given: Option<&GivenDetails>) -> EventId {
    let Some(kind) = traced(kind) else { return EventId::default() };
    with_thread(|thread| {
        let mut now = 0;
        let clock = || {
            now = system::now();
            now
        };
        let event = thread.pen.start(kind, &details(kind, given), thread.tid, clock);
        thread.refresh_if_due(now);
        event
    })
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_event_stop(event: EventId) {
    if event != EventId::default() {
        with_thread(|thread| thread.pen.stop(event, system::now));
    }
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_event_record(kind: c_int, given: Option<&GivenDetails>, start: u64, end: u64) {
    if let Some(kind) = traced(kind) {
        with_thread(|thread| thread.pen.record(kind, &details(kind, given), thread.tid, start, end));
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
        .then(|| with_thread(|thread| thread.pen.path()))
        .flatten()
        .map_or(std::ptr::null(), CStr::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_trace_flush() -> c_int {
    let has_file = system::recorder_if_any().is_some_and(|recorder| recorder.tracer.header().is_some());
    if !has_file || with_thread(|thread| thread.recorder.tracer.flush()) { 0 } else { -1 }
}
