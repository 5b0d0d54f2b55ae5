//! The instrumentation library and `exec`, with C programs. What needs MPI, PAPI or a framework is among the
//! system tests.

mod events;
mod exec;
mod misuse;
#[path = "../../support/recording.rs"]
mod recording;
mod roctx;
mod statistics;
mod timers;

use recording::Recording;

use crate::support::instrument;

/// A scratch directory in which `./NAME` runs one of the C programs.
fn with_program(name: &str) -> Recording {
    let recording = Recording::new();
    let program = instrument::compiled_once(&format!("tests/cli/attach/programs/{name}.c"));
    std::os::unix::fs::symlink(program, recording.path(name)).unwrap();
    recording
}
