//! Loading, new threads and the exit.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use crate::counters;
use crate::system::{self, guarded, uncancelled};

/// `pthread_exit` and cancellation unwind through a thread's function.
type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;
type Create = unsafe extern "C" fn(*mut c_void, *const c_void, Routine, *mut c_void) -> c_int;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = on_exit;

extern "C" fn on_load() {
    guarded(system::set_up);
    guarded(|| uncancelled(counters::begin));
}

extern "C" fn on_exit() {
    guarded(|| uncancelled(|| system::recorder_if_any().map(|recorder| recorder.exit())));
}

/// Passes straight on to the next library's, unless events are being counted.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut c_void,
    attributes: *const c_void,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    if NEXT.load(Relaxed).is_null() {
        // SAFETY: the name is a string.
        NEXT.store(unsafe { libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr()) }, Relaxed);
    }
    // SAFETY: the function of that name has this signature.
    let next = unsafe { std::mem::transmute::<*mut c_void, Option<Create>>(NEXT.load(Relaxed)) };
    let Some(next) = next else { return libc::EAGAIN };
    // Other libraries' constructors may start threads before ours has run.
    on_load();
    // SAFETY: the caller's arguments are passed on. The box goes to the new thread, if there is one.
    unsafe {
        if !counters::are_running() || system::is_short_of_memory() {
            return next(thread, attributes, routine, argument);
        }
        let original = Box::into_raw(Box::new((routine, argument)));
        let status = next(thread, attributes, run_counted, original.cast());
        if status != 0 {
            drop(Box::from_raw(original));
        }
        status
    }
}

unsafe extern "C-unwind" fn run_counted(original: *mut c_void) -> *mut c_void {
    // SAFETY: it is the box from `pthread_create`.
    let (routine, argument) = *unsafe { Box::from_raw(original.cast::<(Routine, *mut c_void)>()) };
    guarded(|| uncancelled(counters::begin_thread));
    // SAFETY: it is what the program asked for. This frame has nothing left to drop.
    unsafe { routine(argument) }
}
