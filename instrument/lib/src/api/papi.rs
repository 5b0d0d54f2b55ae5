//! PAPI for programs that do not link against it.

use std::ffi::{CString, c_char, c_int};

use gpuacct_papi::{Error, EventSet};

use crate::current::recorder;
use crate::papi_loader::PapiLoader;
use crate::system::{CText, guarded, lock, without_cancellation};

/// Runs `work`. If that fails, it saves the error for `gpuacct_papi_error` and returns `on_error`.
fn with_papi(on_error: c_int, work: impl FnOnce(&mut PapiLoader) -> Result<c_int, Error>) -> c_int {
    let result = guarded(|| {
        let loader = &mut *lock(&recorder().papi);
        let result = without_cancellation(|| work(loader));
        result.map_err(|error| loader.last_error = CString::new(error.to_string()).unwrap_or_default()).ok()
    });
    result.unwrap_or(on_error)
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_papi_open() -> c_int {
    with_papi(-1, |loader| Ok(loader.open()? as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_papi_close() -> c_int {
    with_papi(-1, |loader| Ok(loader.close().ok_or(Error::NotOpen)? as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_papi_can_count(name: CText) -> c_int {
    with_papi(0, |loader| {
        let papi = loader.current().ok_or(Error::NotOpen)?;
        let event = papi.event(&String::from_utf8_lossy(name.bytes()))?;
        if loader.is_counting() {
            // A thread can run only one set of a component, and the counters already run one.
            EventSet::new(&papi, event.component)?.add(&event)?;
        } else {
            EventSet::prove(&papi, &event)?;
        }
        Ok(1)
    })
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_papi_error() -> *const c_char {
    guarded(|| Some(lock(&recorder().papi).last_error.as_ptr())).unwrap_or(c"".as_ptr())
}
