//! PAPI for programs that do not link against it.

use std::ffi::{CString, c_char, c_int};

use gpuacct_papi::{Error, EventSet};

use crate::lock;
use crate::papi_users::PapiUsers;
use crate::system::{Text, guarded, recorder, uncancelled};

/// Keeps an error for `gpuacct_papi_error`, and returns `on_error` for it.
fn with_papi(on_error: c_int, work: impl FnOnce(&mut PapiUsers) -> Result<c_int, Error>) -> c_int {
    let result = guarded(|| {
        let users = &mut *lock(&recorder().papi);
        let result = uncancelled(|| work(users));
        result.map_err(|error| users.last_error = CString::new(error.to_string()).unwrap_or_default()).ok()
    });
    result.unwrap_or(on_error)
}

fn not_open() -> Error {
    Error::Unusable("it is not open".into())
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_papi_open() -> c_int {
    with_papi(-1, |users| Ok(users.open()? as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_papi_close() -> c_int {
    with_papi(-1, |users| Ok(users.close().ok_or_else(not_open)? as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn gpuacct_papi_can_count(name: Text) -> c_int {
    with_papi(0, |users| {
        let papi = users.current().ok_or_else(not_open)?;
        let event = papi.event(&String::from_utf8_lossy(name.bytes()))?;
        if users.is_counting() {
            // A thread can run only one set of a component, and this one's is taken.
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
