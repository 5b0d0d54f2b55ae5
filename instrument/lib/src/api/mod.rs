//! Every exported symbol. `gpuacct.h` states what callers promise of their pointers; null is always allowed.

mod kokkos;
mod lifecycle;
mod nvtx;
mod papi;
mod stats;
mod timers;
mod trace;
