//! Software events count without a PMU.

use gpuacct_format::rank::{RankFile, Value};

use super::program;
use super::recording::{Recording, Waiting, quietly, statistic};
use crate::support::{GPUACCT, Run, assert_has, csv_rows, eventually, items, text};

const FAULTS: &str = "perf::PAGE-FAULTS";

fn with_papi() -> Recording {
    let recording = Recording::new();
    crate::conda::install_libpfm(&recording.path("lib"));
    recording
}

fn with_faults() -> Recording {
    let recording = with_papi();
    recording.command("cc", &["-pthread", &program("faults.c"), "-o", "faults"]).out();
    recording
}

/// Starting threads and forking take some more.
fn has_faults(file: &RankFile, planted: u64) -> bool {
    matches!(statistic(file, FAULTS), Value::Integer(faults) if (planted..planted + 300).contains(&faults))
}

#[test]
fn every_thread_of_a_rank_is_counted_and_no_shell() {
    let recording = with_faults();
    let events = format!("NO_SUCH_EVENT,{FAULTS},perf::TASK-CLOCK");
    let script = "for rank in 0 1; do ls; PMI_RANK=$rank ./faults; done";
    quietly(&mut recording.exec(&["--papi", &events, "bash", "-c", script]));
    let files = recording.ranks();
    assert_eq!(files.len(), 2);
    for (file, planted) in files.iter().zip([4000, 8000]) {
        assert!(has_faults(file, planted), "{file:#?}");
        assert!(matches!(statistic(file, "perf::TASK-CLOCK"), Value::Integer(1..)));
        assert_eq!(statistic(file, "NO_SUCH_EVENT"), Value::Missing);
        assert_eq!(file.problems, ["cannot count NO_SUCH_EVENT: PAPI knows no such event"]);
        assert_eq!((&*file.groups[0].heading, file.groups[0].is_additive), ("PAPI", true));
    }
}

#[test]
fn a_hung_rank_has_its_counts() {
    let recording = with_faults();
    let _program = Waiting::start(&mut recording.exec(&["--papi", FAULTS, "./faults", "hang"]));
    eventually("the faults", || has_faults(&recording.rank(), 4000).then_some(()));
}

#[test]
fn a_process_ends_with_its_last_own_thread() {
    let recording = with_faults();
    quietly(&mut recording.exec(&["--papi", FAULTS, "./faults", "leave"]));
    assert!(has_faults(&recording.rank(), 4000), "{:#?}", recording.rank());
}

#[test]
fn descriptors_that_the_program_took_over_are_not_read() {
    let recording = with_faults();
    quietly(&mut recording.exec(&["--papi", FAULTS, "./faults", "close"]));
    assert_eq!(
        recording.rank().problems,
        ["PAPI's counts stop early: the program closed their file descriptors"]
    );
}

#[test]
fn the_last_close_unloads_papi_unless_it_is_counting() {
    let recording = with_papi();
    recording.build("cc", &program("opens.c"));
    let error = "PAPI knows no such event\n";
    assert_eq!(
        quietly(&mut recording.command("./opens", &[])),
        format!("1/1 2/1 1/1 1/1 0/0 -1/0 1/1 0/1 {error}")
    );
    let counting = quietly(recording.command("./opens", &[]).env("GPUACCT_PAPI_EVENTS", FAULTS));
    assert_eq!(counting, format!("1/1 2/1 1/1 1/1 0/1 -1/1 1/1 0/1 {error}"));
    assert!(matches!(statistic(&recording.rank(), FAULTS), Value::Integer(1..)));
}

#[test]
fn papi_events_agrees_with_papis_own_tools() {
    let recording = with_papi();
    let gpuacct = |args: &[&str]| recording.command(GPUACCT, &[&["papi-events"], args].concat());
    let listing = gpuacct(&["--all", "--format", "json"]).json();
    let theirs = recording.command("papi_avail", &[]).out();
    let fact =
        |label: &str| theirs.lines().find_map(|line| line.strip_prefix(label)?.split_once(": ")).unwrap().1;
    assert!(fact("PAPI version").starts_with(listing["papi_version"].as_str().unwrap()));
    assert!(fact("Model string").starts_with(listing["hardware"]["model"].as_str().unwrap()));
    assert_eq!(fact("Total cores"), listing["hardware"]["cpus"].to_string());
    let presets = items(&listing["events"]).iter().filter(|event| event["kind"] == "preset");
    assert_eq!(presets.count(), theirs.lines().filter(|line| line.starts_with("PAPI_")).count());

    for name in [FAULTS, "PAPI_TOT_INS", "PAPI_L3_ICW"] {
        let is_countable = text(&recording.command("papi_command_line", &[name]).output().unwrap().stdout)
            .contains("Successfully added");
        let listed = items(&listing["events"]).iter().find(|event| event["name"] == name).unwrap();
        assert_eq!(listed["countable"], is_countable, "{name}");
        let verdict = if is_countable { "can be counted" } else { "cannot be counted here" };
        assert_has(
            &text(&gpuacct(&[name]).exits((!is_countable).into()).stdout),
            &format!("{name} {verdict}"),
        );
        assert_eq!(gpuacct(&[]).out().contains(&format!("\n{name} ")), is_countable);
    }
    let rows = csv_rows(&gpuacct(&["--search", "Task-Clock", "--format", "csv"]).out());
    assert_eq!((rows.len(), &*rows[0]["name"], &*rows[0]["countable"]), (1, "perf::TASK-CLOCK", "true"));
    let series = format!("gpuacct_papi_event_countable{{event=\"{FAULTS}\",component=\"perf_event\"}} 1\n");
    assert_has(&gpuacct(&["--format", "prometheus"]).out(), &series);
    assert_eq!(gpuacct(&["NOPE"]).complaint(), "gpuacct: NOPE: PAPI knows no such event\n");
}
