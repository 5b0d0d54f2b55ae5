//! Clocks, in nanoseconds.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use super::guard::without_cancellation;

type GetTime = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int;

static GET_TIME: AtomicPtr<c_void> = AtomicPtr::new(libc::clock_gettime as *mut c_void);
static HAS_STABLE_TSC: AtomicBool = AtomicBool::new(false);
const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
const VDSO_SYMBOL: &CStr =
    if cfg!(target_arch = "aarch64") { c"__kernel_clock_gettime" } else { c"__vdso_clock_gettime" };

/// Bypasses libc's wrapper and calls the vDSO directly from now on, unless the program has replaced
/// `clock_gettime`. It also finds out whether the CPU's cycle counter (TSC) can be trusted.
pub fn use_vdso() {
    // SAFETY: the names are strings, and nothing new is loaded.
    let find = |library: &CStr, name: &CStr| unsafe {
        let library = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        (!library.is_null()).then(|| libc::dlsym(library, name.as_ptr())).filter(|found| !found.is_null())
    };
    // PowerPC's vDSO has a calling convention of its own.
    if cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))
        && find(c"libc.so.6", c"clock_gettime") == Some(GET_TIME.load(Relaxed))
        && let Some(direct) = find(c"linux-vdso.so.1", VDSO_SYMBOL)
    {
        GET_TIME.store(direct, Relaxed);
        // The kernel uses the TSC only while it runs at a constant rate and agrees on all CPUs.
        let is_tsc =
            || without_cancellation(|| std::fs::read(CLOCK_SOURCE).is_ok_and(|name| name == b"tsc\n"));
        HAS_STABLE_TSC.store(cfg!(target_arch = "x86_64") && is_tsc(), Relaxed);
    }
}

pub(super) fn has_stable_tsc() -> bool {
    HAS_STABLE_TSC.load(Relaxed)
}

/// Reads the CPU's cycle counter. The result is meaningful only if [`has_stable_tsc`].
#[inline(always)]
pub(super) fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the kernel's own clock executes the same instruction in this process.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

#[inline(always)]
fn read(clock: libc::clockid_t) -> u64 {
    let mut time = MaybeUninit::zeroed();
    // SAFETY: the function has this signature and writes one timespec. Zeroes are a valid timespec too.
    let time = unsafe {
        std::mem::transmute::<*mut c_void, GetTime>(GET_TIME.load(Relaxed))(clock, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[inline(always)]
pub fn now() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

pub fn wall_time() -> u64 {
    read(libc::CLOCK_REALTIME)
}

pub fn cpu_time() -> u64 {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}
