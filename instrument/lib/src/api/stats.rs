//! Statistics groups, and the launcher's half of PSM2's mpspawn interface, whose layouts these are.

use std::ffi::{CString, c_char, c_int, c_void};

use gpuacct_format::layout::rank::MAX_STATISTICS;

use crate::stats::{Group, is_selected};
use crate::system::{self, Text, guarded, recorder, with_thread};
use crate::thread::Thread;

const VERSION: c_int = 1;
/// A count beyond this is taken for a mistake.
const MAX_COUNT: usize = 1 << 18;

/// `gpuacct_stats_request_t`
#[repr(C)]
struct Request {
    version: c_int,
    count: c_int,
    values: *mut u64,
    flags: *mut u16,
    context: usize,
}

/// `gpuacct_stats_group_t`
#[repr(C)]
struct GivenGroup<'a> {
    version: c_int,
    count: c_int,
    heading: Text<'a>,
    names: *const Text<'a>,
    flags: *const u16,
    callback: Option<unsafe extern "C" fn(&mut Request)>,
    context: usize,
}

/// `gpuacct_stats_launch_t`
#[repr(C)]
struct Launch {
    version: c_int,
    queue: *mut c_void,
    endpoints: c_int,
    add: extern "C" fn(Option<&GivenGroup>),
    endpoint_of: *const c_void,
    selection: *const c_char,
}

type Register = unsafe extern "C" fn(&mut Launch) -> *mut c_void;

fn add(thread: &mut Thread, given: &GivenGroup, lasts_until_exit: bool) -> Option<()> {
    let refuse = |reason: String| {
        thread.file.add_problem(&format!("a statistics group was refused: {reason}"));
        None
    };
    if given.version != VERSION {
        return refuse(format!("its version is {}, not {VERSION}", given.version));
    }
    let Some(count) = usize::try_from(given.count).ok().filter(|count| *count <= MAX_COUNT) else {
        return refuse(format!("its count is {}", given.count));
    };
    let (Some(callback), false) = (given.callback, count > 0 && given.names.is_null()) else {
        return refuse("it lacks names or a callback".into());
    };
    if system::is_short_of_memory() {
        return None;
    }
    // SAFETY: the caller promises `count` names, and as many flags unless those are null.
    let (flag, name) = (
        |at| unsafe { given.flags.as_ref().map_or(0, |_| *given.flags.add(at)) },
        |at| unsafe { &*given.names.add(at) },
    );
    let mut flags: Vec<u16> = (0..count).map(flag).collect();
    // One more than fits, so that the loss is counted.
    let rows: Vec<_> = (0..count.min(MAX_STATISTICS + 1)).map(|at| (name(at).bytes(), flags[at])).collect();
    let places = thread.file.add_group(given.heading.bytes(), false, &rows)?;
    let (context, given_count) = (given.context, given.count);
    let callback = Box::new(move |values: &mut [u64]| {
        let (values, flags) = (values.as_mut_ptr(), flags.as_mut_ptr());
        // SAFETY: both arrays have `count` items, and the caller promises that the callback may still be run.
        unsafe { callback(&mut Request { version: VERSION, count: given_count, values, flags, context }) }
    });
    thread.recorder.groups.add(Group { callback, count, places, tid: thread.tid, lasts_until_exit });
    if thread.recorder.settings.refreshes_stats {
        thread.refresh_due = 0;
    }
    // Each time, so that it runs before the destructors of whatever the group's owner has made so far.
    system::at_exit(close_at_exit);
    Some(())
}

extern "C" fn close_at_exit() {
    with_groups(|thread| thread.recorder.groups.close_at_exit());
}

/// Callbacks run while the thread is taken, so that their own calls into the library do nothing.
fn with_groups(work: impl FnOnce(&mut Thread)) {
    if system::recorder_if_any().is_some_and(|recorder| recorder.file_if_any().is_some()) {
        with_thread(work);
    }
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_stats_add(group: Option<&GivenGroup>) -> c_int {
    let Some(group) = group else { return -1 };
    // Nothing but the version can be read of a layout that we do not know.
    let is_wanted = group.version != VERSION || gpuacct_stats_selected(group.heading) != 0;
    match is_wanted.then(|| with_thread(|thread| add(thread, group, true))) {
        Some(Some(())) => 1,
        Some(None) if recorder().settings.has_somewhere_to_record() => -1,
        _ => 0,
    }
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_stats_selected(heading: Text) -> c_int {
    guarded(|| {
        let (settings, heading) = (&recorder().settings, String::from_utf8_lossy(heading.bytes()));
        (settings.has_somewhere_to_record() && is_selected(&settings.stats_selection, &heading)).into()
    })
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_stats_update() {
    with_groups(|thread| thread.recorder.groups.refresh_all());
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_stats_close() {
    with_groups(|thread| thread.recorder.groups.close());
}

/// The client has applied the selection itself, and frees its queue before the process exits.
extern "C" fn add_for_client(group: Option<&GivenGroup>) {
    with_thread(|thread| add(thread, group?, false));
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_stats_launch(
    register: Option<Register>,
    queue: *mut c_void,
    endpoints: c_int,
    endpoint_of: *const c_void,
) -> c_int {
    let launched = guarded(|| {
        let settings = &recorder().settings;
        if !settings.has_somewhere_to_record() {
            return Some(0);
        }
        // SAFETY: the name is a string, and the function of that name has this signature.
        let exported = || unsafe {
            std::mem::transmute::<*mut c_void, Option<Register>>(libc::dlsym(
                libc::RTLD_DEFAULT,
                c"psmi_stats_register".as_ptr(),
            ))
        };
        let Some(register) = register.or_else(exported).filter(|_| !queue.is_null()) else {
            let lack = if queue.is_null() { "gave no queue" } else { "does not export psmi_stats_register" };
            recorder().file()?.add_problem(&format!("there are no PSM2 statistics: the program {lack}"));
            return None;
        };
        let selection = CString::new(settings.stats_selection.as_str()).ok()?;
        let endpoints = if endpoint_of.is_null() { 0 } else { endpoints.max(0) };
        let selection = selection.as_ptr();
        // SAFETY: the caller promises a queue of the client's, and the selection outlasts the call.
        unsafe {
            register(&mut Launch {
                version: VERSION,
                queue,
                endpoints,
                add: add_for_client,
                endpoint_of,
                selection,
            })
        };
        Some(1)
    });
    launched.unwrap_or(-1)
}
