//! The calling process's recorder and the calling thread's state, through forks and the ends of threads.
//!
//! A fork may happen while another thread holds any of our locks. The child therefore touches nothing of
//! the parent's recorder, and makes its own when it first needs one.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering, compiler_fence};

use crate::recorder::Recorder;
use crate::thread::Thread;

static RECORDER: AtomicPtr<Recorder> = AtomicPtr::new(null_mut());
static IS_SET_UP: AtomicBool = AtomicBool::new(false);
static IS_FORKED: AtomicBool = AtomicBool::new(false);
static THREAD_END: ThreadEnd = ThreadEnd::new(end_thread);

/// The thread is inside the library already, as in a signal handler or a callback, or cannot record.
const UNAVAILABLE: *mut Thread = ptr::without_provenance_mut(1);

struct Local {
    /// Null until the thread first records.
    thread: Cell<*mut Thread>,
    /// Set along with `thread`, to spare each timer call one into libc.
    errno: Cell<*mut c_int>,
}

thread_local! {
    static LOCAL: Local = const { Local { thread: Cell::new(null_mut()), errno: Cell::new(null_mut()) } };
}

fn errno() -> *mut c_int {
    // SAFETY: it has no preconditions.
    unsafe { libc::__errno_location() }
}

/// Keeps panics and changes of `errno` from the program.
#[inline(always)]
pub fn guarded<T: Default>(work: impl FnOnce() -> T) -> T {
    // SAFETY: it is this thread's.
    unsafe { guarding(errno(), work) }
}

/// # Safety
///
/// `errno` must be the calling thread's.
#[inline(always)]
unsafe fn guarding<T: Default>(errno: *mut c_int, work: impl FnOnce() -> T) -> T {
    // SAFETY: the caller promises it.
    let before = unsafe { *errno };
    let result = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_default();
    // SAFETY: as above.
    unsafe { *errno = before };
    result
}

pub fn recorder_if_any() -> Option<&'static Recorder> {
    // SAFETY: it is null, or a recorder that is never freed.
    unsafe { RECORDER.load(Acquire).as_ref() }
}

/// At loading, or at a call from another library's constructor if that comes first.
pub fn set_up() {
    if !IS_SET_UP.swap(true, Relaxed) {
        // The hook belongs to this library's own copy of the standard library.
        panic::set_hook(Box::new(|_| {}));
        // SAFETY: the handler only stores pointers and calls mmap.
        unsafe { libc::pthread_atfork(None, None, Some(forget_parent)) };
        super::clock::take_short_cut();
    }
}

pub fn recorder() -> &'static Recorder {
    recorder_if_any().unwrap_or_else(|| {
        set_up();
        let new = Box::into_raw(Box::new(Recorder::new(IS_FORKED.load(Relaxed))));
        // SAFETY: both are recorders from a box. Only one that nobody else has seen is freed.
        unsafe {
            &*RECORDER.compare_exchange(null_mut(), new, AcqRel, Acquire).map_or_else(
                |earlier| {
                    drop(Box::from_raw(new));
                    earlier
                },
                |_| new,
            )
        }
    })
}

extern "C" fn forget_parent() {
    if let Some(mapping) = recorder_if_any().and_then(Recorder::locked_mapping) {
        super::file::disown(mapping);
    }
    RECORDER.store(null_mut(), Relaxed);
    IS_FORKED.store(true, Relaxed);
    LOCAL.with(|local| local.thread.set(null_mut()));
}

/// Does nothing, and returns the default, when the thread cannot record.
#[inline(always)]
pub fn with_thread<T: Default>(work: impl FnOnce(&mut Thread) -> T) -> T {
    enter(true, work)
}

/// The same, but a thread that has recorded nothing so far does not begin to.
#[inline(always)]
pub fn with_known_thread<T: Default>(work: impl FnOnce(&mut Thread) -> T) -> T {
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
    let result = unsafe { guarding(local.errno.get(), || work(&mut *thread)) };
    compiler_fence(Ordering::SeqCst);
    // After a fork from within a callback, the state is the parent's.
    if slot.get() == UNAVAILABLE {
        slot.set(thread);
    }
    result
}

#[cold]
fn begin_thread() -> Option<Box<Thread>> {
    let thread = recorder().begin_thread()?;
    THREAD_END.arm();
    Some(thread)
}

extern "C" fn end_thread(_: *mut c_void) {
    let thread = LOCAL.with(|local| local.thread.replace(UNAVAILABLE));
    if !thread.is_null() && thread != UNAVAILABLE {
        // SAFETY: it came from a box, and the slot no longer has it.
        guarded(|| recorder().end_thread(unsafe { Box::from_raw(thread) }));
    }
}

/// A function to run when a thread ends. Unlike the destructor of a `thread_local`, it runs after the
/// program's own, and not at `exit`, where the program's handlers may still use timers.
pub struct ThreadEnd {
    handler: unsafe extern "C" fn(*mut c_void),
    /// One more than the key, once there is one.
    key: AtomicU64,
}

impl ThreadEnd {
    pub const fn new(handler: extern "C" fn(*mut c_void)) -> Self {
        Self { handler, key: AtomicU64::new(0) }
    }

    /// For the calling thread.
    pub fn arm(&self) {
        let mut new = 0;
        // SAFETY: the library is never unloaded, and the value is only a mark.
        unsafe {
            if self.key.load(Acquire) == 0
                && libc::pthread_key_create(&mut new, Some(self.handler)) == 0
                && self.key.compare_exchange(0, u64::from(new) + 1, AcqRel, Acquire).is_err()
            {
                libc::pthread_key_delete(new);
            }
            if let Some(key) = self.key.load(Acquire).checked_sub(1) {
                libc::pthread_setspecific(key as libc::pthread_key_t, ptr::dangling());
            }
        }
    }
}
