//! PAPI 5 to 7, opened at run time. Structures are read only at offsets that no version has moved.

#![allow(unsafe_code, reason = "the whole crate is a foreign interface")]

mod event_set;
mod info;

use std::ffi::{CStr, OsString, c_char, c_int, c_ulong, c_void};

pub use event_set::EventSet;
pub use info::{Event, Hardware};
use libloading::Library;

/// The environment variable that gives the library's path, if the loader would not find it.
pub const LIBRARY_VARIABLE: &str = "GPUACCT_PAPI_LIBRARY";
/// From version 6 on, the soname has the minor version too.
const SONAMES: [&str; 7] = [
    "libpapi.so",
    "libpapi.so.7.3",
    "libpapi.so.7.2",
    "libpapi.so.7.1",
    "libpapi.so.7.0",
    "libpapi.so.6.0",
    "libpapi.so.5",
];
const MAJOR_VERSIONS: std::ops::RangeInclusive<c_int> = 5..=7;
const EINVAL: c_int = -1;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("PAPI is not installed: no libpapi was found. Load its module, or name it in {LIBRARY_VARIABLE}")]
    Missing,
    /// The dynamic loader failed, with this message.
    #[error("cannot use PAPI: {0}")]
    Unusable(String),
    #[error("cannot use PAPI: its version is not between 5 and 7")]
    UnsupportedVersion,
    #[error("cannot use PAPI: it failed to start, with error {0}")]
    InitFailed(c_int),
    #[error("cannot use PAPI: it is not open")]
    NotOpen,
    #[error("PAPI knows no such event")]
    UnknownEvent,
    /// A PAPI call failed, with this message.
    #[error("{0}")]
    Refused(String),
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        struct Functions { $($name: unsafe extern "C" fn($($argument),*) -> $result,)* }

        impl Functions {
            fn find(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the signatures of papi.h in every supported version.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    PAPI_library_init(c_int) -> c_int;
    PAPI_is_initialized() -> c_int;
    PAPI_thread_init(unsafe extern "C" fn() -> c_ulong) -> c_int;
    PAPI_unregister_thread() -> c_int;
    PAPI_shutdown() -> ();
    PAPI_strerror(c_int) -> *const c_char;
    PAPI_get_hardware_info() -> *const c_void;
    PAPI_num_components() -> c_int;
    PAPI_get_component_info(c_int) -> *const c_char;
    PAPI_enum_cmp_event(*mut c_int, c_int, c_int) -> c_int;
    PAPI_event_name_to_code(*const c_char, *mut c_int) -> c_int;
    PAPI_get_event_info(c_int, *mut c_void) -> c_int;
    PAPI_create_eventset(*mut c_int) -> c_int;
    PAPI_assign_eventset_component(c_int, c_int) -> c_int;
    PAPI_attach(c_int, c_ulong) -> c_int;
    PAPI_add_event(c_int, c_int) -> c_int;
    PAPI_start(c_int) -> c_int;
    PAPI_read(c_int, *mut u64) -> c_int;
    PAPI_stop(c_int, *mut u64) -> c_int;
    PAPI_cleanup_eventset(c_int) -> c_int;
    PAPI_destroy_eventset(*mut c_int) -> c_int;
}

/// The initialised library. A process should have only one at a time.
pub struct Papi {
    functions: Functions,
    /// Major and minor.
    pub version: (u32, u32),
    /// Whether the program had already initialised PAPI, and so will shut it down itself.
    is_borrowed: bool,
    _library: Library,
}

impl Papi {
    pub fn open() -> Result<Self, Error> {
        // SAFETY: PAPI's initialisers have no preconditions.
        let load = |name: OsString| unsafe { Library::new(name) };
        let library = match std::env::var_os(LIBRARY_VARIABLE).filter(|path| !path.is_empty()) {
            Some(path) => load(path).map_err(unusable)?,
            None => SONAMES.iter().find_map(|name| load(name.into()).ok()).ok_or(Error::Missing)?,
        };
        let functions = Functions::find(&library).map_err(unusable)?;
        // SAFETY: it takes no arguments, and may be called before initialisation.
        let is_borrowed = unsafe { (functions.PAPI_is_initialized)() } != 0;
        // PAPI must be told its own version. It refuses a wrong one without side effects, so try each.
        let versions = MAJOR_VERSIONS.flat_map(|major| (0..16).map(move |minor| major << 24 | minor << 16));
        // SAFETY: it takes a number.
        let mut answers = versions.map(|version| unsafe { (functions.PAPI_library_init)(version) });
        let answer = answers.find(|answer| *answer != EINVAL);
        let answer = answer.ok_or(Error::UnsupportedVersion)?;
        if answer < 0 {
            return Err(Error::InitFailed(answer));
        }
        let version = (answer as u32 >> 24, answer as u32 >> 16 & 0xff);
        let papi = Self { functions, version, is_borrowed, _library: library };
        // SAFETY: pthread_self is the function that PAPI's manual asks for.
        papi.check(unsafe { (papi.functions.PAPI_thread_init)(libc::pthread_self) })?;
        Ok(papi)
    }

    /// Releases PAPI's state for the calling thread, which must have dropped its event sets.
    pub fn forget_thread(&self) {
        // SAFETY: it takes no arguments.
        unsafe { (self.functions.PAPI_unregister_thread)() };
    }

    fn check(&self, status: c_int) -> Result<(), Error> {
        if status >= 0 {
            return Ok(());
        }
        // SAFETY: it returns null or a string that PAPI keeps.
        let message =
            unsafe { (self.functions.PAPI_strerror)(status).as_ref().map(|text| CStr::from_ptr(text)) };
        Err(Error::Refused(
            message.map_or_else(|| format!("error {status}"), |text| text.to_string_lossy().into()),
        ))
    }
}

impl Drop for Papi {
    fn drop(&mut self) {
        if !self.is_borrowed {
            // SAFETY: event sets keep the library alive, so none is left.
            unsafe { (self.functions.PAPI_shutdown)() }
        }
    }
}

fn unusable(error: libloading::Error) -> Error {
    Error::Unusable(std::error::Error::source(&error).unwrap_or(&error).to_string())
}
