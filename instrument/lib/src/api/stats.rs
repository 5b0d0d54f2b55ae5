//! Statistics groups, and the launcher's side of PSM2's mpspawn interface. The structs have PSM2's layouts.

use std::ffi::{CString, c_char, c_int, c_void};

use gpuacct_format::layout::rank::MAX_STATISTICS;

use crate::current::{existing_recorder, recorder, with_thread};
use crate::rank_file::StatisticLabel;
use crate::stats::{StatsGroup, is_selected};
use crate::system::{self, CText, guarded};
use crate::thread::Thread;

const VERSION: c_int = 1;
/// A count beyond this is taken for a mistake.
const MAX_COUNT: usize = 1 << 18;

/// `gpuacct_stats_request_t`
#[repr(C)]
struct CValuesRequest {
    version: c_int,
    count: c_int,
    values: *mut u64,
    flags: *mut u16,
    context: usize,
}

/// `gpuacct_stats_group_t`
#[repr(C)]
struct CGroup<'a> {
    version: c_int,
    count: c_int,
    heading: CText<'a>,
    names: *const CText<'a>,
    flags: *const u16,
    callback: Option<unsafe extern "C" fn(&mut CValuesRequest)>,
    context: usize,
}

/// `gpuacct_stats_launch_t`
#[repr(C)]
struct CLaunch {
    version: c_int,
    queue: *mut c_void,
    endpoints: c_int,
    add: extern "C" fn(Option<&CGroup>),
    endpoint_of: *const c_void,
    selection: *const c_char,
}

type Register = unsafe extern "C" fn(&mut CLaunch) -> *mut c_void;

/// Validates a group and adds it. The reason for refusing one goes into the rank file.
fn add(thread: &mut Thread, given: &CGroup, lasts_until_exit: bool) -> Option<()> {
    let refuse = |reason: &str| {
        thread.file.add_problem(&format!("a statistics group was refused: {reason}"));
        None
    };
    if given.version != VERSION {
        return refuse(&format!("its version is {}, not {VERSION}", given.version));
    }
    let Some(count) = usize::try_from(given.count).ok().filter(|count| *count <= MAX_COUNT) else {
        return refuse(&format!("its count is {}", given.count));
    };
    let Some(callback) = given.callback.filter(|_| count == 0 || !given.names.is_null()) else {
        return refuse("it lacks names or a callback");
    };
    if system::is_short_of_memory() {
        return None;
    }
    // SAFETY: the caller guarantees `count` flags, unless the array is null.
    let flag = |at| unsafe { given.flags.as_ref().map_or(0, |_| *given.flags.add(at)) };
    let mut flags: Vec<u16> = (0..count).map(flag).collect();
    // SAFETY: the caller guarantees `count` names.
    let label = |at| StatisticLabel { name: unsafe { *given.names.add(at) }.bytes(), flags: flags[at] };
    // Passing one row more than fits makes the rank file count the loss.
    let rows: Vec<_> = (0..count.min(MAX_STATISTICS + 1)).map(label).collect();
    let cells = thread.file.add_group(given.heading.bytes(), false, &rows)?;
    let CGroup { context, count: given_count, .. } = *given;
    let callback = Box::new(move |values: &mut [u64]| {
        let values = values.as_mut_ptr();
        let flags = flags.as_mut_ptr();
        // SAFETY: both arrays have `count` items, and the caller guarantees that the callback is still valid.
        unsafe {
            callback(&mut CValuesRequest { version: VERSION, count: given_count, values, flags, context })
        }
    });
    thread.recorder.groups.add(StatsGroup { callback, count, cells, tid: thread.tid, lasts_until_exit });
    if thread.recorder.settings.refreshes_stats {
        thread.refresh_due = 0;
    }
    // Exit handlers run in reverse order. Registering one for every group makes it run before the destructors
    // of everything that the group's owner has created so far.
    system::at_exit(close_at_exit);
    Some(())
}

extern "C" fn close_at_exit() {
    with_groups(|thread| thread.recorder.groups.close_at_exit());
}

/// Runs `work` if there is a rank file. It holds the thread's state, so a callback's own timer and event
/// calls do nothing.
fn with_groups(work: impl FnOnce(&mut Thread)) {
    if existing_recorder().is_some_and(|recorder| recorder.existing_file().is_some()) {
        with_thread(work);
    }
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_stats_add(group: Option<&CGroup>) -> c_int {
    let Some(group) = group else { return -1 };
    // Nothing but the version can be read of a layout that we do not know.
    let is_wanted = group.version != VERSION || gpuacct_stats_selected(group.heading) != 0;
    match is_wanted.then(|| with_thread(|thread| add(thread, group, true))) {
        Some(Some(())) => 1,
        Some(None) if recorder().settings.is_recording() => -1,
        _ => 0,
    }
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_stats_selected(heading: CText) -> c_int {
    guarded(|| {
        let settings = &recorder().settings;
        let heading = String::from_utf8_lossy(heading.bytes());
        (settings.is_recording() && is_selected(&settings.stats_selection, &heading)).into()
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

/// Adds a PSM2 client's group. The client applies the selection itself, and frees its queue before the exit.
extern "C" fn add_for_client(group: Option<&CGroup>) {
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
        if !settings.is_recording() {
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
        // SAFETY: the caller guarantees that the queue is the client's, and the selection outlasts the call.
        unsafe {
            register(&mut CLaunch {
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
