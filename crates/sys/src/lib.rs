//! The operating system's services: clocks, files, the log, threads and child processes.

pub mod clock;
#[allow(unsafe_code)]
pub mod detach;
pub mod dirs;
pub mod files;
#[allow(unsafe_code)]
pub mod heap;
pub mod log;
pub mod privileges;
pub mod programs;
pub mod subprocess;
pub mod worker;
