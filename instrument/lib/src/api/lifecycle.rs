//! Hooks for the loading of the library, the start and end of threads, and the exit of the process.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::current::{self, existing_process, process};
use crate::settings::variable;
use crate::system::{self, ThreadExitHook, guarded, without_cancellation};

/// `pthread_exit` and cancellation unwind through a thread's function.
type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;
type Create = unsafe extern "C" fn(*mut c_void, *const c_void, Routine, *mut c_void) -> c_int;

/// The program's arguments to `pthread_create`.
struct ThreadStart {
    routine: Routine,
    argument: *mut c_void,
}

static COUNTED_THREAD_EXIT: ThreadExitHook = ThreadExitHook::new(end_counted_thread);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = on_exit;

extern "C" fn on_load() {
    guarded(current::set_up);
    guarded(|| without_cancellation(start_counters));
}

extern "C" fn on_exit() {
    guarded(|| without_cancellation(|| existing_process().map(|process| process.exit())));
}

/// Starts PAPI's counters, once, if the environment asks for them and the sampler can read them.
fn start_counters() {
    /// It stays set in a forked child, whose copy of PAPI holds the parent's counters.
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if !HAS_RUN.swap(true, Relaxed)
        && let Some(list) = variable("GPUACCT_PAPI_EVENTS")
        && process().recorder.settings.rank_dir.is_some()
    {
        process().counters.start(&process().recorder, &list);
        COUNTED_THREAD_EXIT.arm();
    }
}

extern "C" fn end_counted_thread(_: *mut c_void) {
    guarded(|| existing_process()?.counters.end_thread());
}

/// Wraps libc's function, so that each new thread starts its own counters if events are being counted.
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
        if !existing_process().is_some_and(|process| process.counters.are_running())
            || system::is_short_of_memory()
        {
            return next(thread, attributes, routine, argument);
        }
        let original = Box::into_raw(Box::new(ThreadStart { routine, argument }));
        let status = next(thread, attributes, run_counted, original.cast());
        if status != 0 {
            drop(Box::from_raw(original));
        }
        status
    }
}

unsafe extern "C-unwind" fn run_counted(original: *mut c_void) -> *mut c_void {
    // SAFETY: it is the box from `pthread_create`.
    let ThreadStart { routine, argument } = *unsafe { Box::from_raw(original.cast::<ThreadStart>()) };
    guarded(|| {
        without_cancellation(|| process().counters.begin_thread());
        COUNTED_THREAD_EXIT.arm();
    });
    // SAFETY: it is what the program asked for. This frame has nothing left to drop.
    unsafe { routine(argument) }
}
