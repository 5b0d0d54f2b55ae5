//! NVTX's injection interface. Every library that was built with NVTX loads `NVTX_INJECTION64_PATH` and
//! lets it fill in that library's own table of functions.

use std::borrow::Cow;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gpuacct_format::TimerKind;
use gpuacct_format::layout::MAX_NAME_BYTES;

use crate::current::{recorder, with_existing_thread, with_thread};
use crate::names::TimerId;
use crate::system::{CText, guarded};
use crate::thread::Thread;
use crate::words::truncate_name;

const CALLBACKS_TABLE: u32 = 1;
const CORE_MODULE: c_int = 1;
const DOMAIN_MODULE: c_int = 5;
const ASCII: i32 = 1;
const UNICODE: i32 = 2;
const REGISTERED: i32 = 3;
/// PyTorch follows an operator's name with these, and with numbers that differ in every call.
const SUFFIXES: [&[u8]; 3] = [b", seq = ", b", op_id = ", b", sizes = "];

/// The domains' names. A handle is an index plus one. Like timer names, they survive a fork and need no lock.
static DOMAINS: [OnceLock<Box<[u8]>>; 256] = [const { OnceLock::new() }; 256];
static DOMAIN_COUNT: AtomicUsize = AtomicUsize::new(0);

/// `NvtxExportTableCallbacks`
#[repr(C)]
struct Callbacks {
    size: usize,
    get_table: extern "C" fn(c_int, &mut *const *mut *const c_void, &mut c_uint) -> c_int,
}

/// `nvtxEventAttributes_t`
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    colour_and_payload: [u32; 7],
    message_type: i32,
    message: *const c_void,
}

/// A C string of `wchar_t`, or null.
#[repr(transparent)]
struct WideCText(*const u32);

impl WideCText {
    fn to_bytes(&self) -> Vec<u8> {
        // SAFETY: the caller guarantees a string, and nothing after its end is read.
        let units = (0..MAX_NAME_BYTES).map_while(|at| unsafe { self.0.as_ref().map(|_| *self.0.add(at)) });
        let characters =
            units.take_while(|unit| *unit != 0).map(|unit| char::from_u32(unit).unwrap_or('\u{fffd}'));
        characters.collect::<String>().into_bytes()
    }
}

/// Makes a timer's name from a range's message: `DOMAIN:MESSAGE`, without PyTorch's suffixes.
pub(super) fn full_name(domain: usize, message: &[u8]) -> Cow<'_, [u8]> {
    let message = truncate_name(message);
    let has_suffix =
        |at: &usize| message[*at] == b',' && SUFFIXES.iter().any(|suffix| message[*at..].starts_with(suffix));
    let message = &message[..(0..message.len()).find(has_suffix).unwrap_or(message.len())];
    let message = if message.is_empty() { b"(unnamed)" } else { message };
    match DOMAINS.get(domain.wrapping_sub(1)).and_then(OnceLock::get) {
        Some(domain) if !domain.is_empty() => [domain, &b":"[..], message].concat().into(),
        _ => message.into(),
    }
}

fn timer(thread: &mut Thread, domain: usize, message: &[u8]) -> TimerId {
    thread.timer(TimerKind::Nvtx, &full_name(domain, message))
}

fn timer_of(thread: &mut Thread, domain: usize, attributes: Option<&Attributes>) -> TimerId {
    let whole = attributes.filter(|attributes| usize::from(attributes.size) >= size_of::<Attributes>());
    match whole.map(|attributes| (attributes.message_type, attributes.message)) {
        // SAFETY: the caller guarantees a message of the type that it names.
        Some((ASCII, text)) => timer(thread, domain, unsafe { CText::from_ptr(text.cast()) }.bytes()),
        Some((UNICODE, text)) => timer(thread, domain, &WideCText(text.cast()).to_bytes()),
        Some((REGISTERED, handle)) => TimerId(handle.addr() as u32),
        _ => timer(thread, domain, b""),
    }
}

fn push(domain: usize, timer: impl FnOnce(&mut Thread) -> TimerId) -> c_int {
    with_thread(|thread| {
        let timer = timer(thread);
        thread.push(domain, timer) as c_int
    })
}

fn start(timer: impl FnOnce(&mut Thread) -> TimerId) -> u64 {
    with_thread(|thread| {
        let timer = timer(thread);
        thread.start_range(timer, 0)
    })
}

/// Registers a string. Its handle is the timer's ID, with a high bit set so that it is never null.
fn register(domain: usize, message: &[u8]) -> usize {
    1 << 32 | guarded(|| recorder().timer(TimerKind::Nvtx, &full_name(domain, message))).0 as usize
}

fn create_domain(name: &[u8]) -> usize {
    let name = truncate_name(name);
    let known = DOMAINS.iter().position(|domain| domain.get().is_some_and(|known| **known == *name));
    let index = known.unwrap_or_else(|| DOMAIN_COUNT.fetch_add(1, Relaxed));
    DOMAINS.get(index).inspect(|domain| drop(domain.set(name.into())));
    index + 1
}

struct TableEntry {
    id: usize,
    function: *const c_void,
}

/// Makes a module's table out of callback IDs, and the signatures and bodies of their functions.
macro_rules! table {
    ($($id:literal ($($name:ident: $type:ty),*) -> $result:ty $body:block)*) => {
        [$({
            extern "C" fn callback($($name: $type),*) -> $result $body
            TableEntry { id: $id, function: callback as *const c_void }
        }),*]
    };
}

fn core_functions() -> [TableEntry; 8] {
    table! {
        4 (attributes: Option<&Attributes>) -> u64 { start(|thread| timer_of(thread, 0, attributes)) }
        5 (message: CText) -> u64 { start(|thread| timer(thread, 0, message.bytes())) }
        6 (message: WideCText) -> u64 { start(|thread| timer(thread, 0, &message.to_bytes())) }
        7 (range: u64) -> () { with_thread(|thread| thread.end_range(range)); }
        8 (attributes: Option<&Attributes>) -> c_int { push(0, |thread| timer_of(thread, 0, attributes)) }
        9 (message: CText) -> c_int { push(0, |thread| timer(thread, 0, message.bytes())) }
        10 (message: WideCText) -> c_int { push(0, |thread| timer(thread, 0, &message.to_bytes())) }
        11 () -> c_int { pop(0) }
    }
}

fn domain_functions() -> [TableEntry; 8] {
    table! {
        2 (domain: usize, attributes: Option<&Attributes>) -> u64 { start(|thread| timer_of(thread, domain, attributes)) }
        3 (_domain: usize, range: u64) -> () { with_thread(|thread| thread.end_range(range)); }
        4 (domain: usize, attributes: Option<&Attributes>) -> c_int {
            push(domain, |thread| timer_of(thread, domain, attributes))
        }
        5 (domain: usize) -> c_int { pop(domain) }
        10 (domain: usize, message: CText) -> usize { register(domain, message.bytes()) }
        11 (domain: usize, message: WideCText) -> usize { register(domain, &message.to_bytes()) }
        12 (name: CText) -> usize { create_domain(name.bytes()) }
        13 (name: WideCText) -> usize { create_domain(&name.to_bytes()) }
    }
}

fn pop(domain: usize) -> c_int {
    with_existing_thread(|thread| thread.pop(domain)).map_or(-1, |level| level as c_int)
}

/// Installs the callbacks in the calling library's tables. Returning zero makes NVTX's calls do nothing.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtx2(
    get_export_table: Option<extern "C" fn(u32) -> Option<&'static Callbacks>>,
) -> c_int {
    let get_export_table = get_export_table.filter(|_| guarded(|| recorder().settings.is_recording()));
    let Some(callbacks) = get_export_table.and_then(|get| get(CALLBACKS_TABLE)) else { return 0 };
    for (module, functions) in [(CORE_MODULE, core_functions()), (DOMAIN_MODULE, domain_functions())] {
        let mut table = std::ptr::null();
        let mut size = 0;
        if (callbacks.get_table)(module, &mut table, &mut size) == 0 || table.is_null() {
            continue;
        }
        for TableEntry { id, function } in functions.into_iter().filter(|entry| entry.id < size as usize) {
            // SAFETY: the table has `size` entries, each null or the address of a function pointer.
            if let Some(entry) = unsafe { (*table.add(id)).as_mut() } {
                *entry = function;
            }
        }
    }
    1
}
