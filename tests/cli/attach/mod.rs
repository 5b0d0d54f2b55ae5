//! The instrumentation library and `exec`, with C programs. What needs MPI, PAPI or a framework is among the
//! system tests.

mod events;
mod exec;
#[path = "../../support/recording.rs"]
mod recording;
mod rough;
mod statistics;
mod timers;

use recording::Recording;

fn with_program(name: &str) -> Recording {
    let recording = Recording::new();
    recording.build("cc", &format!("tests/cli/attach/programs/{name}.c"));
    recording
}
