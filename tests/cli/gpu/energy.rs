//! Energy from the counter, and from power where there is none.

use super::*;
use crate::support::*;

#[test]
fn a_job_shorter_than_the_interval_has_its_exact_energy() {
    let node = Node::with_gpus(1);
    node.configure("interval = \"30s\"");
    node.prolog(1, "0");
    node.spend(0, 1250);
    let job = node.epilog(1);
    assert_eq!(total(&job, ENERGY), 1250.0);
    assert_eq!(job["metrics"][ENERGY]["source"], "counter");
    assert_eq!(figure(&job, ENERGY, "coverage"), 1.0);
    assert_eq!(job["status"], "complete");
    assert_eq!(codes(&job), [""; 0]);
    assert_has(&fitting(node.text_report(1)), &format!("{} readings", job["nodes"][0]["readings"]));
}

#[test]
fn without_a_counter_energy_is_estimated_from_power() {
    let node = Node::with_gpus(1);
    node.gpu(0, "energy unset\npower 200000");
    node.prolog(1, "0");
    node.run_for(1, 0.3);
    let job = node.epilog(1);
    assert_near(total(&job, ENERGY), 200.0 * job["elapsed_seconds"].as_f64().unwrap(), 1.0);
    assert_eq!(job["metrics"][ENERGY]["source"], "estimated");
    assert_has(&fitting(node.text_report(1)), "estimated");
}

#[test]
fn with_neither_counter_nor_power_there_is_no_energy() {
    let node = Node::with_gpus(1);
    node.gpu(0, "energy unset\npower unset");
    node.prolog(1, "0");
    assert_lacks(&node.epilog(1), ENERGY);
}

#[test]
fn a_reset_counter_keeps_what_came_before_and_after() {
    let node = Node::with_gpus(1);
    // In so short a run, the stretch with the reset could make power the better source.
    node.gpu(0, "power unset");
    node.prolog(1, "0");
    node.spend(0, 400);
    node.report(1);
    node.gpu(0, "energy 30000");
    node.report(1);
    node.gpu(0, "energy 100000");
    let job = node.epilog(1);
    assert_eq!(total(&job, ENERGY), 500.0);
    assert_eq!(event_kinds(&job["gpus"][0]), ["counter-reset"]);
    assert_has(&node.read("state/gpuacct.log"), "job 1: GPU 0: the energy counter started again from zero");
    assert!(figure(&job, ENERGY, "coverage") < 1.0);
}

#[test]
fn a_counter_that_fails_for_a_while_loses_nothing() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    for fault in ["energy error 999", "energy 0xffffffffffffffff"] {
        node.gpu(0, fault);
        node.report(1);
    }
    node.spend(0, 700);
    let job = node.epilog(1);
    assert_eq!((total(&job, ENERGY), figure(&job, ENERGY, "coverage")), (700.0, 1.0));
    assert_eq!(event_kinds(&job["gpus"][0]), [""; 0]);
}

#[test]
fn jobs_on_one_node_are_charged_for_their_own_gpus_only() {
    let node = Node::with_gpus(3);
    node.prolog(1, "0");
    node.prolog(2, "1");
    for (gpu, joules) in [(0, 1000), (1, 3000), (2, 9000)] {
        node.spend(gpu, joules);
    }
    for (id, joules) in [(1, 1000.0), (2, 3000.0)] {
        let job = node.epilog(id);
        assert_eq!(total(&job, ENERGY), joules);
        assert_eq!(job["gpus"][0]["shared"], false);
        assert!(job["metrics"][ENERGY].get("apportioned").is_none());
    }
    assert_has(&fitting(node.text_report(2)), "(GPUs)");
}

#[test]
fn energy_between_two_jobs_is_neither_one_s() {
    let node = Node::with_gpus(2);
    // This one keeps the driver open throughout.
    node.prolog(9, "1");
    node.prolog(1, "0");
    node.spend(0, 100);
    assert_eq!(total(&node.epilog(1), ENERGY), 100.0);
    node.spend(0, 5000);
    node.prolog(2, "0");
    node.spend(0, 5020);
    assert_eq!(total(&node.epilog(2), ENERGY), 20.0);
}
