//! ROCTx's ranges. ROCTx loads no tool by itself, so these functions take the place of its own when
//! this library is preloaded. Each call is passed on, so that a profiler sees it too.

use std::ffi::c_int;

use gpuacct_format::TimerKind;
use gpuacct_symbol::Symbol;

use super::nvtx::full_name;
use crate::current::{with_existing_thread, with_thread};
use crate::names::TimerId;
use crate::system::{CText, guarded};
use crate::thread::Thread;

/// The push/pop scope of ROCTx's ranges. Neither Kokkos nor an NVTX domain has this handle.
const SCOPE: usize = usize::MAX - 1;
/// Set in the IDs of the ranges that are recorded. ROCTx counts its own from 1.
const OWN_ID: u64 = 1 << 63;

/// Calls the next library's function of this name and type. `None` if no library has one.
macro_rules! pass_on {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {{
        static NEXT: Symbol = Symbol::new(concat!(stringify!($name), "\0"));
        // SAFETY: this is the function's type in ROCTx's header.
        guarded(|| unsafe { NEXT.get::<extern "C" fn($($type),*) -> $result>() }).map(|next| next($($argument),*))
    }};
}

fn timer(thread: &mut Thread, message: &CText) -> TimerId {
    thread.timer(TimerKind::Roctx, &full_name(0, message.bytes()))
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangePushA(message: CText) -> c_int {
    let level = with_thread(|thread| {
        let timer = timer(thread, &message);
        thread.push(SCOPE, timer) as c_int
    });
    pass_on!(roctxRangePushA(message: CText) -> c_int).unwrap_or(level)
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangePop() -> c_int {
    let level = with_existing_thread(|thread| thread.pop(SCOPE)).map_or(-1, |level| level as c_int);
    pass_on!(roctxRangePop() -> c_int).unwrap_or(level)
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangeStartA(message: CText) -> u64 {
    let timer = with_thread(|thread| Some(timer(thread, &message)));
    let next_id = pass_on!(roctxRangeStartA(message: CText) -> u64).unwrap_or(0);
    match with_thread(|thread| timer.map_or(0, |timer| thread.start_range(timer, next_id))) {
        0 => next_id,
        handle => OWN_ID | handle,
    }
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangeStop(id: u64) {
    let next_id =
        if id & OWN_ID == 0 { Some(id) } else { with_thread(|thread| thread.end_range(id & !OWN_ID)) };
    if let Some(id) = next_id {
        pass_on!(roctxRangeStop(id: u64) -> ());
    }
}
