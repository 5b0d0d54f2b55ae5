//! Every exported symbol. `gpuacct.h` states the rules for callers' pointers. Null is always allowed.

mod kokkos;
mod lifecycle;
mod nvtx;
mod papi;
mod roctx;
mod stats;
mod timers;
mod trace;
