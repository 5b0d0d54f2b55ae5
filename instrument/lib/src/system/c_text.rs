//! Strings as C passes them.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A C string whose length has not been measured, or null, which reads as empty. The C API requires a string
/// to stay valid for the duration of the call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct CText<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> CText<'a> {
    pub const EMPTY: Self = Self(std::ptr::null(), PhantomData);

    pub fn new(text: &'a CStr) -> Self {
        Self(text.as_ptr(), PhantomData)
    }

    /// # Safety
    ///
    /// `text` must be null, or a string that lasts for `'a`.
    pub unsafe fn from_ptr(text: *const c_char) -> Self {
        Self(text, PhantomData)
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        // SAFETY: it is a string that lasts for 'a.
        if self.0.is_null() { b"" } else { unsafe { CStr::from_ptr(self.0) }.to_bytes() }
    }

    /// Returns a key that repeats when a program passes the same string again. An empty string has none.
    #[inline(always)]
    pub fn cache_key(self) -> Option<u64> {
        // SAFETY: a string has at least one byte.
        let first = *unsafe { self.0.as_ref() }? as u64;
        // Fortran and Python pass many strings through one address.
        (first != 0).then(|| self.0.addr() as u64 ^ first)
    }

    /// Whether the words begin with this string and its NUL. It is false unless the last word is zero.
    #[inline(always)]
    pub fn equals(self, words: &[AtomicU64]) -> bool {
        let is_terminated = words.last().is_some_and(|last| last.load(Relaxed) == 0);
        // SAFETY: both end in a NUL.
        is_terminated && !self.0.is_null() && unsafe { libc::strcmp(self.0, words.as_ptr().cast()) } == 0
    }
}
