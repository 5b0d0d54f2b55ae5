//! Times MPI's functions, when preloaded with libgpuacct.
//!
//! It is built without `mpi.h` and knows none of its constants. Every argument is passed on as a machine
//! word, so one build serves Open MPI, MPICH and their relatives. A call goes on to the next library that
//! has the same name, which may be another profiler.

#![allow(unsafe_code, reason = "the whole crate is a foreign interface")]

#[macro_use]
mod wrap;

mod bytes;
mod functions;

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use gpuacct_symbol::Symbol;

/// Returned where no MPI library has the function. It is an error class in every implementation.
const NO_SUCH_FUNCTION: c_int = 13;

static NAME_TIMER: Symbol = Symbol::new("gpuacct_mpi_timer\0");
static START: Symbol = Symbol::new("gpuacct_timer_start\0");
static STOP: Symbol = Symbol::new("gpuacct_timer_stop\0");
static ADD_BYTES: Symbol = Symbol::new("gpuacct_timer_add_bytes\0");

thread_local! {
    /// Set during a timed call, so that only the outermost counts. MPICH's Fortran functions call its C
    /// functions, and MPI-IO calls collectives.
    static IS_IN_MPI_CALL: Cell<bool> = const { Cell::new(false) };
}

/// The timer of one MPI function, shared by its wrappers for all languages.
struct Timer {
    name: &'static CStr,
    /// `u32::MAX` until it is looked up.
    id: AtomicU32,
}

/// A running timer. Dropping it stops the timer, so that happens even if an error handler throws.
struct TimerGuard(u32);

impl Timer {
    const fn new(name: &'static str) -> Self {
        Self { name: gpuacct_symbol::c_string(name), id: AtomicU32::new(u32::MAX) }
    }

    fn id(&self) -> u32 {
        if self.id.load(Relaxed) == u32::MAX {
            // SAFETY: this is its signature, and the name is a string.
            let name = unsafe { NAME_TIMER.get::<extern "C" fn(*const c_char) -> u32>() };
            self.id.store(name.map_or(0, |name| name(self.name.as_ptr())), Relaxed);
        }
        self.id.load(Relaxed)
    }

    /// Runs and times `call`. It runs `bytes` only after a success, which proves that the handles are valid.
    #[inline]
    fn time(&self, call: impl FnOnce() -> c_int, bytes: impl FnOnce() -> Option<u64>) -> c_int {
        let id = self.id();
        if id == 0 || IS_IN_MPI_CALL.replace(true) {
            return call();
        }
        let guard = TimerGuard::start(id);
        let status = call();
        if status == 0
            && let Some(bytes) = bytes()
            // SAFETY: this is its signature.
            && let Some(add) = unsafe { ADD_BYTES.get::<extern "C" fn(u32, u64)>() }
        {
            add(id, bytes);
        }
        drop(guard);
        status
    }
}

impl TimerGuard {
    fn start(id: u32) -> Self {
        // SAFETY: this is its signature.
        unsafe { START.get::<extern "C" fn(u32)>() }.inspect(|start| start(id));
        Self(id)
    }
}

impl Drop for TimerGuard {
    fn drop(&mut self) {
        // SAFETY: this is its signature.
        unsafe { STOP.get::<extern "C" fn(u32)>() }.inspect(|stop| stop(self.0));
        IS_IN_MPI_CALL.set(false);
    }
}
