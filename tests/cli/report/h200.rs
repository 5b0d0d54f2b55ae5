//! Real jobs on an H200, from `tests/hardware/h200`, against what their programs say that they did.

use std::path::{Path, PathBuf};

use super::*;
use crate::archived::{archive, command};
use crate::node::Node;
use crate::support::*;

fn captured(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/hardware/h200").join(name)
}

/// One of the figures that a job's program printed.
fn truth(program: &str, name: &str) -> f64 {
    let programs: Value = serde_json::from_slice(&std::fs::read(captured("programs.json")).unwrap()).unwrap();
    programs[program][name].as_f64().unwrap()
}

/// A site with the jobs in its archive. They last under a minute, so it gives advice early.
fn site() -> Node {
    let json = zstd::decode_all(std::fs::File::open(captured("records.json.zst")).unwrap()).unwrap();
    let node = archive(serde_json::from_slice::<Vec<Value>>(&json).unwrap());
    node.configure("advice.min_runtime = \"10s\"");
    node
}

#[test]
fn each_job_gets_the_findings_of_its_own_fault_and_none_blames_the_card() {
    let node = site();
    // PyTorch takes over ten seconds to start, which is an idle phase at this site.
    let expected: [&[&str]; 7] = [
        &["power-capped", "idle-phase"],
        &["low-gpu-use", "idle-phase", "oversized-gpu"],
        &["possible-stall"],
        &["idle-phase", "low-gpu-use", "oversized-gpu"],
        &[],
        &["foreign-process"],
        &["application-error"],
    ];
    for (id, expected) in (1..).zip(expected) {
        let job = node.report(id);
        assert_eq!(codes(&job), expected, "job {id}");
        assert!(items(&job["findings"]).iter().all(|finding| finding["owner"] != "node"), "job {id}");
    }
    assert_has(&command(&node, "health -S 2027-01-02 -E 2027-01-03").out(), "1 card: 1 ok.");
}

#[test]
fn the_budget_agrees_with_the_programs_own_clocks() {
    let node = site();
    for id in 1..=4 {
        let (job, truth) = (node.report(id), |name| truth(&id.to_string(), name));
        let start: jiff::Timestamp = job["start"].as_str().unwrap().parse().unwrap();
        assert_near(booked(&job, "startup"), truth("began") - start.as_duration().as_secs_f64(), 1.0);
        assert_near(booked(&job, "working"), truth("busy_seconds"), 1.0);
    }
    assert_near(booked(&node.report(2), "starved"), 4.0 * truth("2", "busy_seconds"), 1.0);
    assert_near(booked(&node.report(3), "waiting"), truth("3", "spun_seconds"), 2.0);
    assert_near(booked(&node.report(4), "tail"), truth("4", "rested_seconds"), 2.0);
}

#[test]
fn a_job_is_charged_with_its_own_steps_beside_a_foreign_program() {
    let node = site();
    let step_seconds = truth("1", "busy_seconds") / truth("1", "steps");
    assert_near(booked(&node.report(6), "working"), truth("6", "steps") * step_seconds, 0.5);
    // Its traffic was counted only until the other began.
    assert_has(&node.text_report(6), "at least about 108 MiB over PCIe");
}

#[test]
fn pcie_traffic_is_what_was_copied_and_its_headers() {
    let received = figure(&site().report(5), "gpu_pcie_receive_bytes", "total");
    assert_near(received / truth("5", "copied_bytes"), 1.07, 0.03);
}

#[test]
fn a_region_s_share_is_of_the_whole_run_although_nvtx_loads_the_library_late() {
    let node = site();
    let job = node.report(1);
    let launch = &job["instrumented"][0];
    assert_eq!(launch["regions"][0]["calls"].as_f64(), Some(truth("1", "steps")));
    assert_near(launch["mean_seconds"].as_f64().unwrap(), job["elapsed_seconds"].as_f64().unwrap(), 0.5);
    assert_has(&unwrapped(&node.text_report(1)), "step 72% 346 32s");
}

#[test]
fn nvidia_smi_s_logs_of_the_hang_tell_what_its_record_does() {
    let node = site();
    let joules = |job: &Value| figure(job, "gpu_energy_joules", "total");
    let counted = joules(&node.report(3));
    // The tables are five seconds apart, and dmon's times are whole seconds.
    for (log, share, seconds) in
        [("query.log", 0.01, 1.5), ("dmon.log", 0.04, 1.5), ("tables.log", 0.08, 5.0)]
    {
        let job = node.gpuacct(&["import", "--format", "json"]).arg(captured(log)).json()[0].take();
        assert_near(joules(&job), counted, share * counted);
        let stalled = evidence(finding(&job, "possible-stall"), "stalled_seconds");
        assert_near(stalled, truth("3", "spun_seconds"), seconds);
    }
}
