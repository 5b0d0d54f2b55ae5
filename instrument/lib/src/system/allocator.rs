//! Rust aborts when an allocation fails. Here the work in hand is finished from a reserve instead, and
//! nothing new is begun.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Address space only, until it is needed. No single piece of work takes as much.
const RESERVE_BYTES: usize = 8 << 20;
static mut RESERVE: [u8; RESERVE_BYTES] = [0; RESERVE_BYTES];
static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// True for good, once malloc has failed.
#[inline]
pub fn is_short_of_memory() -> bool {
    TAKEN.load(Relaxed) != 0
}

struct WithReserve;

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve;

// SAFETY: a block is either the system's, or a part of the reserve that is handed out only once.
unsafe impl GlobalAlloc for WithReserve {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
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
            // SAFETY: it is not of the reserve, so the system gave it.
            unsafe { System.dealloc(block, layout) }
        }
    }
}
