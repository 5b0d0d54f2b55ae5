use std::fs;
use std::process::Command;

use gpuacct_format::trace::Event;
use gpuacct_format::{EventKind, TimerKind};

use super::recording::{Recording, Waiting, quietly};
use super::with_program;
use crate::support::assert_has;

/// Runs a scenario with tracing. `settings` are variables; `_NAME` is short for `GPUACCT_TRACE_NAME`.
fn tracing(recording: &Recording, scenario: &str, level: &str, settings: &[(&str, &str)]) -> Command {
    let mut command = recording.command("./events", &[scenario]);
    let whole =
        |name: &str| if name.starts_with('_') { format!("GPUACCT_TRACE{name}") } else { name.to_owned() };
    command.env("GPUACCT_TRACE", level).envs(settings.iter().map(|(name, value)| (whole(name), value)));
    command
}

fn puts(events: &[Event]) -> Vec<u32> {
    let puts = events.iter().filter(|event| event.kind == EventKind::Put).inspect(|put| {
        assert_eq!((&*put.field, &put.date), ("sst", &format!("step {}", put.put_index.unwrap())));
        assert!(put.end_ns.is_some());
    });
    puts.filter_map(|put| put.put_index).collect()
}

#[test]
fn the_level_the_setup_switch_and_the_stride_choose_the_events() {
    let setup = "init define_component sync_definitions end_definitions finalize";
    let coupling = "get async_get put update wait";
    let recording = with_program("events");
    for (level, settings, number, expected) in [
        ("off", &[][..], 0, String::new()),
        ("off", &[("_SETUP", "on")], 0, setup.to_owned()),
        ("1", &[], 1, format!("{setup} {coupling}")),
        ("Coupling", &[("_SETUP", "0")], 1, coupling.to_owned()),
        ("regions", &[("_SETUP", "off")], 2, "get async_get put region update wait region".to_owned()),
        ("1", &[("_STRIDE", "4"), ("PMI_RANK", "6")], 0, String::new()),
        ("1", &[("_STRIDE", "4"), ("PMI_RANK", "4"), ("COMPONENT_RANK", "1")], 0, String::new()),
        (
            "1",
            &[("_STRIDE", "4"), ("PMI_RANK", "6"), ("COMPONENT_RANK", "4")],
            1,
            format!("{setup} {coupling}"),
        ),
    ] {
        let output = quietly(&mut tracing(&recording, "every_kind", level, settings));
        if expected.is_empty() {
            assert_eq!(
                (&*output, recording.path("gpuacct-trace").exists()),
                ("0 none\n", false),
                "{settings:?}"
            );
            continue;
        }
        let (process, events) = recording.trace();
        assert_eq!(events.iter().map(|event| event.kind.name()).collect::<Vec<_>>().join(" "), expected);
        assert_eq!((process.component.as_deref(), process.exit_ns.is_some()), (Some("ocean"), true));
        assert_eq!(output, format!("{number} {}\n", recording.files_in("gpuacct-trace/no-job")[0].display()));
        fs::remove_dir_all(recording.path("gpuacct-trace")).unwrap();
    }
}

#[test]
fn events_overlap_outlast_flushes_and_stop_once_from_any_thread() {
    let recording = with_program("events");
    quietly(&mut tracing(&recording, "overlapping", "coupling", &[]));
    let (process, events) = recording.trace();
    let outline = |event: &Event| (event.kind, event.start_ns, event.end_ns.unwrap(), event.put_index);
    let expected = [
        (EventKind::Update, 20, 70, Some(3)),
        (EventKind::AsyncGet, 1001, 1111, None),
        (EventKind::Put, 1011, 2112, Some(0)),
        (EventKind::Wait, 2112, 2117, None),
    ];
    assert_eq!(events.iter().map(outline).collect::<Vec<_>>(), expected);
    let Event { field, component, grid, date, action, tid, .. } = &events[2];
    assert_eq!([field, component, grid, date, action], ["sst", "ice", "icon", "2026-01-01T06:00", "restart"]);
    assert_eq!((*tid, recording.rank().open_events), (process.pid, vec![]));
}

#[test]
fn a_killed_rank_keeps_its_flushed_buffered_and_unfinished_events() {
    let recording = with_program("events");
    Waiting::start(&mut tracing(&recording, "hangs", "regions", &[("_CAPACITY", "64")])).kill();
    let (process, events) = recording.trace();
    assert_eq!(puts(&events), Vec::from_iter(0..1000));
    let unfinished = events.iter().filter(|event| event.end_ns.is_none());
    let unfinished: Vec<_> = unfinished.map(|event| (&*event.field, event.timer)).collect();
    assert_eq!(unfinished, [("step", Some(TimerKind::User)), ("never comes", None)]);
    assert_eq!((&*events[1].date, &events[1].grid), ("step -1", &"g".repeat(255)));
    assert_eq!((process.exit_ns, process.dropped.events), (None, 0));

    let file = recording.rank();
    let open: Vec<_> =
        file.open_events.iter().map(|event| (event.kind, &*event.field, event.start_ns)).collect();
    assert_eq!(open, [(EventKind::Get, "never comes", 1001)]);
    assert_eq!(file.trace_dir, Some(recording.path("gpuacct-trace/no-job")));
}

#[test]
fn a_full_buffer_counts_what_it_drops_until_it_is_flushed() {
    let recording = with_program("events");
    let settings = [("_CAPACITY", "100"), ("_AUTOFLUSH", "off")];
    assert_eq!(quietly(&mut tracing(&recording, "overflows", "1", &settings)), "0\n");
    let (process, events) = recording.trace();
    assert_eq!((puts(&events), &*events[100].field), (Vec::from_iter(0..100), "after the flush"));
    assert_eq!((process.dropped.events, recording.rank().process.dropped.events), (900, 900));
}

#[test]
fn threads_that_flush_each_others_buffers_lose_nothing() {
    let recording = with_program("events");
    quietly(&mut tracing(&recording, "threads", "1", &[("_CAPACITY", "16")]));
    let mut indices = puts(&recording.trace().1);
    indices.sort_unstable();
    assert_eq!(indices, Vec::from_iter((0..1000).flat_map(|index| [index; 6])));
}

#[test]
fn a_trace_stops_at_its_greatest_size() {
    let recording = with_program("events");
    assert_eq!(quietly(&mut tracing(&recording, "floods", "1", &[("_MAX_MIB", "1")])), "-1\n");
    let (process, events) = recording.trace();
    assert!(fs::metadata(&recording.files_in("gpuacct-trace/no-job")[0]).unwrap().len() <= 1 << 20);
    assert_eq!(puts(&events).len() as u64 + process.dropped.events, 40_000);
    assert_has(&recording.rank().problems.concat(), "is incomplete: a file reached GPUACCT_TRACE_MAX_MIB=1");
}

#[test]
fn traces_go_to_the_jobs_directory_even_without_a_sampler() {
    let recording = with_program("events");
    let job = [("SLURM_JOB_ID", "42"), ("SLURM_SUBMIT_DIR", "submit")];
    for (settings, dir) in [
        (&[][..], "submit/gpuacct-trace/42"),
        (&[("SLURM_JOB_WORK_DIR", "work"), ("GPUACCT_JOB_ID", "run-1")], "work/gpuacct-trace/run-1"),
        (&[("_DIR", "mine/deep")], "mine/deep/42"),
    ] {
        quietly(tracing(&recording, "every_kind", "1", settings).envs(job).env("GPUACCT_RANK_DIR", "absent"));
        assert_eq!(recording.files_in(dir).len(), 1);
    }
}

#[test]
fn wrong_settings_are_noted_in_the_rank_file() {
    let recording = with_program("events");
    let settings = [("_STRIDE", "0"), ("_DIR", "gpuacct.toml")];
    let output = tracing(&recording, "overflows", "1", &settings).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
    let dir = recording.path("gpuacct.toml/no-job");
    let expected = [
        "GPUACCT_TRACE_STRIDE=0 was ignored: it must be a number from 1 to 1000000000".to_owned(),
        format!("cannot trace to {}: Not a directory (os error 20)", dir.display()),
    ];
    assert_eq!((recording.rank().problems, recording.rank().trace_dir), (expected.to_vec(), None));
}
