//! Jobs that failed, and GPU memory that fills up.

use serde_json::json;

use super::live;
use super::log::*;
use super::*;
use crate::node::Node;
use crate::support::*;

/// The report of a command that exits with this status.
fn run(node: &Node, status: u8) -> Value {
    let command = format!("sleep 0.3; exit {status}");
    let output = node
        .gpuacct(&["run", "--format", "json", "--output", "job.json", "--", "sh", "-c", &command])
        .output();
    assert_eq!(output.unwrap().status.code(), Some(status.into()));
    serde_json::from_str::<Value>(&node.read("job.json")).unwrap()[0].take()
}

#[test]
fn a_job_that_failed_is_never_ok() {
    let node = live::node(1);
    assert_no_findings(&run(&node, 0));
    let job = run(&node, 3);
    assert_eq!(codes(&job), ["failed"]);
    let failed = finding(&job, "failed");
    assert_eq!((&failed["severity"], evidence(failed, "exit_code")), (&json!("fault"), 3.0));
    assert_has(words(failed, "message"), "saw nothing that says why");
}

#[test]
fn full_gpu_memory_is_the_likely_cause_of_a_failure_and_otherwise_a_note() {
    let node = live::node(1);
    node.gpu(0, &format!("memory_total {}\nmemory_used {}", 40 * GIB, 398 * GIB / 10));
    let job = run(&node, 1);
    assert_eq!(codes(&job), ["gpu-memory-full", "failed"]);
    assert_eq!(finding(&job, "failed")["caused_by"], "gpu-memory-full");
    assert_has(words(finding(&job, "gpu-memory-full"), "message"), "39.8 GiB of 40.0 GiB");
    assert_eq!(finding(&run(&node, 0), "gpu-memory-full")["severity"], "note");
}

#[test]
fn memory_that_climbs_to_the_top_is_growing_but_a_cache_that_fills_is_not() {
    let job = Log::day(|_, minute| Row { gib: 8 + minute / 20, ..WORKING }).job();
    assert_eq!(codes(&job), ["gpu-memory-growing"]);
    let growing = finding(&job, "gpu-memory-growing");
    assert_eq!(growing["severity"], "warning");
    assert_near(evidence(growing, "bytes_per_second") * 3600.0 / GIB as f64, 3.0, 0.05);
    assert_healthy(&Log::hour(1, |_, minute| Row { gib: (5 * minute).min(70), ..WORKING }).job());
}
