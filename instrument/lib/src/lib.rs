//! libgpuacct, the library that runs inside users' programs. `include/gpuacct.h` is its interface, and
//! the crate `gpuacct-format` describes what it writes.
//!
//! A process has one [`recorder::Recorder`], made at the first call and again after a fork. Each thread
//! has a [`thread::Thread`], through which timers are written straight into the mapped file without a
//! lock. `unsafe` is confined to `api` and `system`.
#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod api;
mod counters;
mod header;
mod launcher;
mod names;
mod papi_users;
mod ranges;
mod rank_file;
mod recorder;
mod settings;
mod slots;
mod stats;
#[allow(unsafe_code)]
mod system;
mod table;
mod thread;
mod trace;
mod words;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic is caught at the interface, and must not disable everything that shares a lock with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
