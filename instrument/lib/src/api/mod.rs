//! Every exported symbol. `gpuacct.h` states what callers must guarantee of their pointers. Null is always
//! allowed.

mod kokkos;
mod lifecycle;
mod nvtx;
mod papi;
mod stats;
mod timers;
mod trace;
