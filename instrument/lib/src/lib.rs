//! libgpuacct, the library that runs inside users' programs. `include/gpuacct.h` is its interface, and
//! the crate `gpuacct-format` describes the files that it writes.
//!
//! Modules depend one way: each may use only those listed before it.
//!
//! 1. `words`, `system`: access to mapped memory, and safe wrappers of libc.
//! 2. `settings`, `launcher`, `names`, `papi_loader`: the environment, timer names and PAPI.
//! 3. `header`, `rank_file`, `slots`: the rank file, which the sampler reads.
//! 4. `stats`, `trace`, `ranges`: statistics groups, the trace file and NVTX's start/end ranges.
//! 5. `recorder`: all of the above for one process, shared by its threads.
//! 6. `thread`, `counters`, `table`: one thread's timers, PAPI's counters and the printed table.
//! 7. `process`, `current`: the owner of all this state, and how a call finds it.
//! 8. `api`: the exported functions.
//!
//! Timers write straight into the mapped rank file and take no lock. `unsafe` is confined to `system`,
//! `current` and `api`.

#[allow(unsafe_code)]
mod api;
mod counters;
#[allow(unsafe_code)]
mod current;
mod header;
mod launcher;
mod names;
mod papi_loader;
mod process;
mod ranges;
mod rank_file;
mod recorder;
mod settings;
mod slots;
mod stats;
#[allow(unsafe_code)]
mod system;
mod table;
mod thread;
mod trace;
mod words;
