//! A driver that is slow to start, and a GPU that is already off the bus.

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::*;
use crate::support::*;

fn without_persistence(gpus: u32) -> Node {
    let node = Node::with_gpus(gpus);
    (0..gpus).for_each(|gpu| node.gpu(gpu, "persistence_mode 0\nutil 60\ntemperature 50"));
    node
}

#[track_caller]
fn assert_no_card_is_blamed(node: &Node, job: &Value) {
    items(&job["gpus"]).iter().for_each(|gpu| assert_eq!(event_kinds(gpu), [""; 0]));
    node.gpuacct(&["health", "--fail-on", "suspect"]).out();
}

#[test]
fn a_start_that_fits_in_the_prolog_s_deadline_costs_the_job_nothing() {
    let node = without_persistence(4);
    node.prolog(1, "0");
    node.spend(0, 70);
    let job = node.epilog(1);
    assert_eq!((total(&job, ENERGY), figure(&job, ENERGY, "coverage")), (70.0, 1.0));
    assert_eq!((&job["status"], &job["nodes"][0]["notes"]), (&json!("complete"), &json!([])));
}

#[test]
fn a_longer_start_is_named_and_the_rest_of_the_job_is_recorded() {
    let node = without_persistence(4);
    shorten_timeouts(&node);
    node.prolog(1, "0,1");
    eventually("a reading", || current(&node, 1, BUSY));
    node.spend(0, 70);
    let job = node.epilog(1);
    let gpu = &job["gpus"][0];
    assert_eq!((total(gpu, ENERGY), figure(gpu, BUSY, "mean")), (70.0, 0.6));
    assert_eq!(
        (&job["status"], &gpu["start_snapshot"]["persistence_enabled"]),
        (&json!("partial"), &json!(false))
    );
    let notes = job["nodes"][0]["notes"].to_string();
    assert_has(&notes, "after the start, because persistence mode is off");
    assert!(!notes.contains("does not answer"), "{notes}");
    assert_no_card_is_blamed(&node, &job);
}

#[test]
fn a_job_that_ends_before_the_driver_has_started_has_a_record_that_says_why() {
    let node = without_persistence(1);
    node.gpu(0, "start_time 25000000");
    shorten_timeouts(&node);
    node.prolog(1, "0");
    node.hook("epilog", 1, "").out();
    let job = eventually("the record", || Some(node.report(1)).filter(|job| job["status"] == "partial"));
    assert_lacks(&job, ENERGY);
    assert_has(&job["findings"].to_string(), "slow without persistence mode");
    assert_no_card_is_blamed(&node, &job);
}

#[test]
fn a_slow_start_under_a_running_job_blames_no_card() {
    for slowness in [
        "gpu0 persistence_mode 0\ngpu0 start_time 5000000",
        "system delay nvmlDeviceGetHandleByIndex_v2 5000000",
    ] {
        let node = Node::with_gpus(1);
        shorten_timeouts(&node);
        node.prolog(1, "0");
        eventually("a reading", || current(&node, 1, BUSY));
        node.script(&format!("{slowness}\ngpu0 util 60"));
        // The report has the sampler save first, so that its successor knows the GPU.
        node.report(1);
        kill(node.sampler_pid().unwrap(), Signal::SIGKILL).unwrap();
        node.spend(0, 70);
        let is_read_again = |job: &Value| {
            job["nodes"][0]["notes"].to_string().contains("restarted")
                && job["gpus"][0]["metrics"][BUSY]["current"] == 0.6
        };
        eventually("a reading by the new sampler", || Some(node.report(1)).filter(is_read_again));
        let job = node.epilog(1);
        assert_eq!(total(&job, ENERGY), 70.0);
        assert_no_card_is_blamed(&node, &job);
    }
}

#[test]
fn a_gpu_that_answers_unknown_is_lost_and_the_others_keep_their_numbers() {
    let node = Node::with_gpus(3);
    node.gpu(0, "all error 999");
    node.prolog(1, "0,1");
    node.prolog(2, "2");
    node.spend(1, 50);
    node.report(1);
    let job = node.epilog(1);
    let gpus = items(&job["gpus"]).iter().map(|gpu| json!([gpu["index"], gpu["uuid"], event_kinds(gpu)]));
    assert_eq!(json!(Vec::from_iter(gpus)), json!([[0, null, ["lost"]], [1, "GPU-1", []]]));
    assert_eq!(
        (total(&job, ENERGY), &job["findings"][0]["headline"]),
        (50.0, &json!("1 GPU had dropped out before the job"))
    );
    assert_row(&text(&node.gpuacct(&["health"]).exits(3).stdout), "FAULTY: GPU 0 on n1");
    assert_row(&node.gpuacct(&["devices"]).out(), "0 the GPU is lost:");

    node.gpu(2, "all error 999");
    assert_eq!(node.epilog(2)["findings"][0]["headline"], "1 GPU dropped out during the job");
}

#[test]
fn under_run_a_lost_gpu_keeps_its_number_and_a_forbidden_one_has_none() {
    for (status, visible, expected) in [
        (999, "1", json!([["GPU-1", []]])),
        (15, "0,2", json!([[null, ["lost"]], ["GPU-2", []]])),
        (4, "1", json!([["GPU-2", []]])),
        (17, "1", json!([["GPU-2", []]])),
    ] {
        let node = Node::with_gpus(3);
        node.gpu(0, &format!("all error {status}"));
        let mut run = node.gpuacct(&["run", "--format", "json", "--output", "job", "--", "/bin/true"]);
        run.env("CUDA_VISIBLE_DEVICES", visible).out();
        let job = &serde_json::from_str::<Value>(&node.read("job")).unwrap()[0];
        let gpus = items(&job["gpus"]).iter().map(|gpu| json!([gpu["uuid"], event_kinds(gpu)]));
        assert_eq!(json!(Vec::from_iter(gpus)), expected);
    }
}
