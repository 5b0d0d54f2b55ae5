//! The global allocator. Rust aborts when an allocation fails, which would kill the user's program. This
//! allocator falls back on a static reserve, so the current call can finish. Later calls check
//! [`is_short_of_memory`] and allocate nothing more.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// No single call needs this much. The reserve uses only address space until it is touched.
const RESERVE_BYTES: usize = 8 << 20;
static mut RESERVE: [u8; RESERVE_BYTES] = [0; RESERVE_BYTES];
static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// Whether malloc has ever failed.
#[inline]
pub fn is_short_of_memory() -> bool {
    TAKEN.load(Relaxed) != 0
}

struct ReserveAllocator;

#[global_allocator]
static ALLOCATOR: ReserveAllocator = ReserveAllocator;

// SAFETY: a block is either the system's, or a part of the reserve that is handed out only once.
unsafe impl GlobalAlloc for ReserveAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees are passed on.
        let block = unsafe { System.alloc(layout) };
        if !block.is_null() {
            return block;
        }
        let padded = layout.size() + layout.align();
        let taken = TAKEN.fetch_add(padded, Relaxed);
        if taken.saturating_add(padded) > RESERVE_BYTES {
            return block;
        }
        let start = (&raw mut RESERVE).cast::<u8>().wrapping_add(taken);
        start.wrapping_add(start.align_offset(layout.align()))
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if block.addr().wrapping_sub((&raw const RESERVE).addr()) >= RESERVE_BYTES {
            // SAFETY: the block lies outside the reserve, so the system allocated it.
            unsafe { System.dealloc(block, layout) }
        }
    }
}
