//! Timers, regions and the process's identity.

use std::ffi::c_int;

use gpuacct_format::TimerKind;
use gpuacct_format::layout::rank::tally;

use crate::current::{recorder, with_existing_thread, with_thread};
use crate::launcher::Place;
use crate::names::TimerId;
use crate::system::{self, CText, guarded};
use crate::table;

#[unsafe(no_mangle)]
extern "C" fn gpuacct_is_recording() -> c_int {
    guarded(|| recorder().settings.is_recording().into())
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_set_component(name: CText, rank: c_int, size: c_int) {
    let place = u32::try_from(rank)
        .ok()
        .map(|rank| Place { rank, size: u32::try_from(size).ok().filter(|size| *size > 0) });
    guarded(|| recorder().set_component(name.bytes(), place));
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_now() -> u64 {
    system::now()
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_timer(name: CText) -> TimerId {
    guarded(|| recorder().timer(TimerKind::User, name.bytes()))
}

/// Names a timer for an MPI function. Only libgpuacct_mpi calls it, so it is not in `gpuacct.h`.
#[unsafe(no_mangle)]
extern "C" fn gpuacct_mpi_timer(name: CText) -> TimerId {
    guarded(|| recorder().timer(TimerKind::Mpi, name.bytes()))
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_timer_start(timer: TimerId) {
    with_thread(|thread| thread.start(timer));
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_timer_stop(timer: TimerId) {
    with_existing_thread(|thread| thread.stop(timer));
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_timer_add_bytes(timer: TimerId, bytes: u64) {
    with_thread(|thread| thread.add(timer, tally::BYTES, bytes));
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_region_begin(name: CText) {
    with_thread(|thread| {
        let timer = thread.timer(TimerKind::User, name.bytes());
        thread.start(timer);
    });
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_region_end(name: CText) {
    with_existing_thread(|thread| thread.stop_named(name.bytes()));
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_print_timers(stream: *mut libc::FILE) {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    guarded(|| {
        let text = (!system::is_short_of_memory()).then(|| table::render(recorder()))?;
        // SAFETY: the caller guarantees an open stream, and the text has this length.
        system::without_cancellation(|| unsafe {
            let stream = if stream.is_null() { stdout } else { stream };
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream);
            Some(libc::fflush(stream))
        })
    });
}
