//! What a newcomer is told: bare `gpuacct`, why there is nothing to show, and options that do nothing.

use crate::archived::{command, node_without_slurm};
use crate::manual::Reader;
use crate::support::*;

#[test]
fn bare_gpuacct_shows_the_caller_s_ten_newest_jobs_however_old() {
    let shown = Reader::of("cluster").run("gpuacct");
    let ids = shown.lines().filter_map(|line| line.split(' ').next()?.parse::<u32>().ok());
    assert_eq!(Vec::from_iter(ids), [1160, 1170, 1180, 1190, 1210, 1220, 1230, 1240, 1250, 1260]);
    assert_has(&Reader::of("cases").run("gpuacct"), "RUNNING");
}

#[test]
fn a_host_without_an_archive_says_why_and_how_to_begin() {
    let node = node_without_slurm(0);
    for (setting, cause) in
        [("", "`cluster.deliver_to`"), ("cluster.archive = 'all.db'", "`gpuacct collect`")]
    {
        node.configure(setting);
        let bare = node.gpuacct(&[]).out();
        [cause, "gpuacct run -- COMMAND"].iter().for_each(|part| assert_has(&unwrapped(&bare), part));
        assert_has(&node.gpuacct(&["top"]).out(), cause);
        for line in ["list", "summary", "usage --no-sacct", "capacity", "health"] {
            let said = text(&command(&node, line).exits(0).stderr);
            assert!(said.contains(cause) && !said.contains("midnight"), "{line}: {said}");
        }
        for line in ["report", "7", "watch 7", "compare 7", "samples 7"] {
            assert_has(&command(&node, line).complaint(), cause);
        }
    }
}

#[test]
fn an_empty_answer_or_a_shared_fault_gets_a_hint() {
    let reader = Reader::of("cluster");
    assert_has(&reader.run("gpuacct top"), "-a shows everyone's");
    assert!(!reader.run("gpuacct top -a").contains("everyone's"));
    assert_has(&reader.shell("gpuacct log-t38rw9").complaint(), "only with --save");
    let compared = reader.run("gpuacct compare 1251");
    for id in [1251, 1241] {
        assert_has(&compared, &format!("A node's fault affected {id}: see its report. [thermal-throttled]"));
    }
}

#[test]
fn samples_says_where_the_readings_are() {
    let said = Reader::of("cluster").shell("gpuacct samples 1250").complaint();
    assert_has(&said, "stay where it ran, on gpu01 and gpu02; here, `gpuacct report 1250 --per time`");

    let node = node_without_slurm(0);
    let log = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/simulated-4gpu.csv");
    let job = node.gpuacct(&["import", "--save", "--format", "json", log]).json()[0].take();
    assert_has(&node.gpuacct(&["samples", job["job_id"].as_str().unwrap()]).complaint(), "only in its log");
}

#[test]
fn a_log_in_a_damaged_archive_is_not_said_to_be_unsaved() {
    let node = node_without_slurm(0);
    node.configure("cluster.archive = \"damaged.db\"");
    node.write("damaged.db", "no database".repeat(100));
    let said = command(&node, "report log-t38rw9").complaint();
    assert_has(&said, "damaged.db");
    assert!(!said.contains("--save"), "{said}");
}

#[test]
fn an_option_is_said_to_have_no_effect_exactly_where_it_changes_nothing() {
    let reader = Reader::of("cluster");
    let (all, data) = ("text csv json prometheus html", "text csv json prometheus");
    let list = "list -j 1250 -o JobID,GPUMem";
    let cases = [
        ("report 1250", "--per gpu", all),
        ("report 1250", "--full", all),
        ("usage -a", "--worst 1", all),
        ("list -j 1250", "--noheader", data),
        ("list -j 1250", "--parsable", data),
        ("list -j 1250", "--parsable2", data),
        (list, "--units K", "text csv json"),
        (list, "--noconvert", "text csv json"),
        (list, "--delimiter ,", "csv json"),
        ("summary -j 2000", "--full", "csv json"),
        ("compare 1250", "--full", "csv json html"),
        ("health --fail-on never", "--full", "csv json prometheus html"),
        ("doctor --only config", "--quiet", data),
    ];
    for (line, option, formats) in cases {
        for format in formats.split(' ') {
            let line = format!("gpuacct {line} --format {format}");
            let output = reader.shell(&format!("{line} {option}")).exits(0);
            let warning =
                format!("{} has no effect with --format {format};", option.split(' ').next().unwrap());
            let is_same = text(&output.stdout) == reader.run(&line);
            assert_eq!(text(&output.stderr).contains(&warning), is_same, "{line} {option}");
        }
    }
    let node = node_without_slurm(1);
    for (line, option) in [("devices --compact", "--compact"), ("devices --full --format json", "--full")] {
        assert_has(&text(&command(&node, line).exits(0).stderr), &format!("{option} has no effect"));
    }
}
