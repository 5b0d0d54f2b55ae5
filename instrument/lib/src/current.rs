//! Finds the state of the calling process and thread, and handles forks and the end of threads.
//!
//! A fork may happen while another thread holds any of the library's locks. The child therefore abandons the
//! parent's state, and creates its own when it first needs it.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering, compiler_fence};

use crate::process::ProcessState;
use crate::recorder::Recorder;
use crate::system::{self, ThreadExitHook, errno, guarded, guarded_with};
use crate::thread::Thread;

static PROCESS: AtomicPtr<ProcessState> = AtomicPtr::new(null_mut());
static IS_SET_UP: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);
static THREAD_EXIT: ThreadExitHook = ThreadExitHook::new(end_thread);

/// Marks a thread that cannot record, or is already inside the library (in a signal handler or callback).
const UNAVAILABLE: *mut Thread = ptr::without_provenance_mut(1);

struct Local {
    /// Null until the thread first records.
    thread: Cell<*mut Thread>,
    /// The address of the thread's `errno`, cached to save each timer call a call into libc.
    errno: Cell<*mut c_int>,
}

thread_local! {
    static LOCAL: Local = const { Local { thread: Cell::new(null_mut()), errno: Cell::new(null_mut()) } };
}

#[inline]
pub fn existing_process() -> Option<&'static ProcessState> {
    // SAFETY: it is null, or points to state that is never freed.
    unsafe { PROCESS.load(Acquire).as_ref() }
}

#[inline]
pub fn existing_recorder() -> Option<&'static Recorder> {
    Some(&existing_process()?.recorder)
}

pub fn recorder() -> &'static Recorder {
    &process().recorder
}

/// Installs the panic and fork handlers, once. It runs when the library is loaded, or earlier if another
/// library's constructor calls in.
pub fn set_up() {
    if !IS_SET_UP.swap(true, Relaxed) {
        // The hook belongs to this library's own copy of the standard library.
        std::panic::set_hook(Box::new(|_| {}));
        // SAFETY: the handler only stores pointers and calls mmap.
        unsafe { libc::pthread_atfork(None, None, Some(reset_after_fork)) };
        system::use_vdso();
    }
}

/// Returns the process's state, and creates it on first use.
pub fn process() -> &'static ProcessState {
    existing_process().unwrap_or_else(|| {
        set_up();
        let new = Box::into_raw(Box::new(ProcessState::new(IS_FORKED.load(Relaxed))));
        // SAFETY: both pointers come from a box. Only one that no other thread has seen is freed.
        unsafe {
            match PROCESS.compare_exchange(null_mut(), new, AcqRel, Acquire) {
                Ok(_) => &*new,
                Err(earlier) => {
                    drop(Box::from_raw(new));
                    &*earlier
                }
            }
        }
    })
}

extern "C" fn reset_after_fork() {
    // The mapping holds the rank file's lock, which must show only that the parent is alive.
    if let Some(file) = existing_recorder().and_then(Recorder::existing_file) {
        system::detach_mapping(file.mapping());
    }
    PROCESS.store(null_mut(), Relaxed);
    IS_FORKED.store(true, Relaxed);
    LOCAL.with(|local| local.thread.set(null_mut()));
}

/// Runs `work` on the calling thread's state, which it creates on first use. If the thread cannot record, it
/// returns the default value.
#[inline(always)]
pub fn with_thread<T: Default>(work: impl FnOnce(&mut Thread) -> T) -> T {
    enter(true, work)
}

/// Does the same as [`with_thread`], but nothing for a thread that has not recorded yet.
#[inline(always)]
pub fn with_existing_thread<T: Default>(work: impl FnOnce(&mut Thread) -> T) -> T {
    enter(false, work)
}

#[inline(always)]
fn enter<T: Default>(may_begin: bool, work: impl FnOnce(&mut Thread) -> T) -> T {
    // SAFETY: it has no destructor, and lasts as long as this thread.
    let local = unsafe { &*LOCAL.with(ptr::from_ref) };
    let slot = &local.thread;
    let mut thread = slot.get();
    if thread == UNAVAILABLE || (thread.is_null() && !may_begin) {
        return T::default();
    }
    slot.set(UNAVAILABLE);
    compiler_fence(Ordering::SeqCst);
    if thread.is_null() {
        let Some(new) = guarded(begin_thread) else { return T::default() };
        thread = Box::into_raw(new);
        local.errno.set(errno());
    }
    // SAFETY: both are this thread's own, and the slot keeps nested calls away from the state.
    let result = unsafe { guarded_with(local.errno.get(), || work(&mut *thread)) };
    compiler_fence(Ordering::SeqCst);
    // After a fork from within a callback, the state belongs to the parent and must not be put back.
    if slot.get() == UNAVAILABLE {
        slot.set(thread);
    }
    result
}

#[cold]
fn begin_thread() -> Option<Box<Thread>> {
    let thread = process().begin_thread()?;
    THREAD_EXIT.arm();
    Some(thread)
}

extern "C" fn end_thread(_: *mut c_void) {
    let thread = LOCAL.with(|local| local.thread.replace(UNAVAILABLE));
    if !thread.is_null() && thread != UNAVAILABLE {
        // SAFETY: it came from a box, and the slot no longer has it.
        guarded(|| process().end_thread(unsafe { Box::from_raw(thread) }));
    }
}
