//! Finds functions in the libraries that the program has loaded.

#![allow(unsafe_code, reason = "the whole crate calls the loader")]

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

const UNRESOLVED: *mut c_void = std::ptr::without_provenance_mut(1);

/// A function in another library, looked up on first use.
pub struct Symbol {
    name: &'static CStr,
    /// Null if no library has it.
    address: AtomicPtr<c_void>,
}

pub const fn c_string(with_nul: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(with_nul.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("a name must end in a NUL"),
    }
}

impl Symbol {
    pub const fn new(name: &'static str) -> Self {
        Self { name: c_string(name), address: AtomicPtr::new(UNRESOLVED) }
    }

    /// # Safety
    ///
    /// `F` must be the type of a pointer to this function.
    #[inline]
    pub unsafe fn get<F: Copy>(&self) -> Option<F> {
        let known = self.address.load(Relaxed);
        let address = if known == UNRESOLVED { self.find() } else { known };
        // SAFETY: the caller guarantees the type.
        (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
    }

    #[cold]
    fn find(&self) -> *mut c_void {
        // SAFETY: the name is a string.
        let mut address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) };
        if address.is_null() {
            // Python loads an extension, and the MPI beneath it, outside the global scope.
            address = loaded_libraries().iter().find_map(|path| self.find_in(path)).unwrap_or(address);
        }
        self.address.store(address, Relaxed);
        address
    }

    /// Looks in one loaded library, and ignores this library's own wrappers. A library that has the function
    /// stays open, since the address is kept.
    fn find_in(&self, path: &CStr) -> Option<*mut c_void> {
        // SAFETY: both names are strings, and nothing new is loaded.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let address =
                if library.is_null() { return None } else { libc::dlsym(library, self.name.as_ptr()) };
            if !address.is_null() && library_of(address) != library_of(library_of as *const c_void) {
                return Some(address);
            }
            libc::dlclose(library);
            None
        }
    }
}

fn library_of(address: *const c_void) -> *mut c_void {
    // SAFETY: zeroes are a valid Dl_info, and dladdr accepts any address.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(address, &mut info);
        info.dli_fbase
    }
}

fn loaded_libraries() -> Vec<CString> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader gives a valid entry, and `paths` is the vector below.
        unsafe {
            let path = (*info).dlpi_name.as_ref().map(|path| CStr::from_ptr(path));
            (*paths.cast::<Vec<CString>>()).extend(path.filter(|path| !path.is_empty()).map(CString::from));
        }
        0
    }
    let mut paths: Vec<CString> = Vec::new();
    // SAFETY: the callback takes this vector.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast()) };
    paths
}
