//! Whatever a program does to the library, the program does not crash and the library prints nothing.

use std::fs::{self, File};
use std::process::Command;

use gpuacct_format::rank;

use super::recording::{Recording, Waiting, calls, quietly};
use super::with_program;
use crate::support::assert_has;

fn misuse(recording: &Recording, scenario: &str) -> Command {
    let mut command = recording.command("./misuse", &[scenario]);
    command.env("GPUACCT_TRACE", "regions");
    command
}

fn survives(scenario: &str) -> Recording {
    let recording = with_program("misuse");
    assert_eq!(quietly(&mut misuse(&recording, scenario)), "");
    recording
}

#[test]
fn null_pointers_and_made_up_handles_do_nothing() {
    let recording = survives("bad_arguments");
    assert_eq!(recording.rank().timers, []);
    assert_eq!(recording.trace().1.iter().map(|event| event.end_ns).collect::<Vec<_>>(), [Some(9), None]);
    quietly(recording.command("./misuse", &["bad_arguments"]).env_remove("GPUACCT_RANK_DIR"));
}

#[test]
fn files_that_cannot_grow_keep_what_fits() {
    let file = survives("limits_files").rank();
    assert!(file.timers.len() > 30);
    assert_eq!(file.timers.iter().map(|timer| timer.calls).sum::<u64>() + file.process.dropped.calls, 500);
    assert_has(&file.problems.concat(), "is incomplete: File too large");
}

#[test]
fn closing_every_descriptor_loses_no_data_and_damages_no_file() {
    let recording = with_program("misuse");
    let _program = Waiting::start(&mut misuse(&recording, "closes_descriptors"));
    assert_eq!((recording.rank().timers.len(), recording.trace().1.len()), (500, 501));
    assert!(rank::is_alive(&File::open(&recording.files_in("ranks")[0]).unwrap()).unwrap());
    assert_eq!(fs::read(recording.path("own")).unwrap(), b"");
}

#[test]
fn removed_directories_stay_removed() {
    let recording = survives("loses_directories");
    assert!(!recording.path("ranks").exists() && !recording.path("gpuacct-trace").exists());
}

#[test]
fn without_memory_nothing_new_is_begun() {
    let file = survives("runs_out_of_memory").rank();
    assert_eq!(calls(&file), [("name0", 2)]);
    assert!(file.process.dropped.names >= 498);
}

#[test]
fn a_signal_handler_may_use_timers() {
    let recording = with_program("misuse");
    quietly(misuse(&recording, "takes_signals").env("GPUACCT_TRACE_MAX_MIB", "8"));
    let file = recording.rank();
    assert_eq!((file.threads[0].stack.len(), file.timers[0].inclusive_ns), (0, file.timers[0].exclusive_ns));
}

#[test]
fn busy_threads_may_be_forked_from_and_cancelled() {
    let files = survives("forks_and_cancels").ranks();
    let children: Vec<_> = files.iter().filter(|file| file.process.is_forked).collect();
    assert_eq!((files.len(), children.len()), (31, 30));
    assert!(children.iter().all(|child| child.timers.len() == 400 && child.process.exit_ns.is_some()));
}

#[test]
fn threads_beyond_the_limit_are_counted() {
    let recording = with_program("misuse");
    quietly(&mut recording.command("./misuse", &["many_threads"]));
    let file = recording.rank();
    assert_eq!((calls(&file), file.process.dropped.threads), (vec![("name0", 512)], 8));
}
