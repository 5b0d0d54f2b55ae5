//! Every exported symbol. `gpuacct.h` states what callers promise of their pointers; null is always allowed.

mod kokkos;
mod lifecycle;
mod nvtx;
mod papi;
mod stats;
mod timers;
mod trace;

use std::ffi::{CStr, c_char};

/// A C string, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Text(*const c_char);

impl Text {
    /// Null reads as empty.
    #[inline]
    fn bytes(&self) -> &[u8] {
        // SAFETY: a `Text` only ever comes from C, whose caller promises a string that lasts for the call.
        if self.0.is_null() { b"" } else { unsafe { CStr::from_ptr(self.0) }.to_bytes() }
    }
}
