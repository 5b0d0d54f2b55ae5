//! Fields that the driver refuses for a while, and calls that fail whole.

use super::*;
use crate::support::*;

const CORRECTED: &str = "gpu_ecc_corrected_errors";

#[test]
fn a_field_that_is_refused_at_first_counts_from_when_it_answers() {
    for refusal in ["gpu0 field 3 error 3", "system fail nvmlDeviceGetFieldValues 3"] {
        let node = Node::with_gpus(1);
        node.script(refusal);
        node.prolog(1, "0");
        node.run_for(1, 0.1);
        node.script("system fail nvmlDeviceGetFieldValues ok\ngpu0 field 3 100");
        node.report(1);
        node.gpu(0, "field 3 105");
        let job = node.epilog(1);
        assert_eq!(total(&job, CORRECTED), 5.0);
        assert!(figure(&job, CORRECTED, "coverage") < 1.0);
    }
}

#[test]
fn a_link_that_answers_late_or_falls_silent_makes_no_step_in_the_sum() {
    let node = Node::with_gpus(1);
    node.gpu(0, "capability 9 0\nfield 91 2\nfield 163:0 10\nfield 163:1 error 3");
    node.prolog(1, "0");
    for change in
        ["field 163:0 11\nfield 163:1 9000", "field 163:1 9020", "field 163:0 error 3\nfield 163:1 9320"]
    {
        node.gpu(0, change);
        node.report(1);
    }
    node.gpu(0, "field 163:0 4011");
    assert_eq!(total(&node.epilog(1), "gpu_nvlink_crc_errors"), 4321.0);
}

#[test]
fn a_better_field_that_answers_late_does_not_replace_the_one_in_use() {
    let (_node, job) = job_across("field 3 error 3\nfield 5 10", "field 3 9000\nfield 5 12");
    assert_eq!(total(&job, CORRECTED), 2.0);
}

#[test]
fn a_field_that_fails_the_whole_call_costs_only_its_own_metric() {
    let failure = "field_fails_batch 206 999";
    let (before, after) = ("capability 10 0\nfield 3 10\nfield 94 0\nfield 206 0", "field 3 15\nfield 94 7");
    for (before, after) in
        [(&*format!("{before}\n{failure}"), after), (before, &format!("{after}\n{failure}"))]
    {
        let (_node, job) = job_across(before, after);
        assert_eq!([CORRECTED, "gpu_pcie_replays"].map(|metric| total(&job, metric)), [5.0, 7.0]);
        assert_eq!(figure(&job, CORRECTED, "coverage"), 1.0);
    }
}

#[test]
fn fields_that_are_refused_only_together_are_all_read() {
    let (_node, job) = job_across(
        "capability 10 0\nfield_conflict 3 206\nfield 3 10\nfield 206 0",
        "field 3 15\nfield 206 7",
    );
    assert_eq!([CORRECTED, "gpu_nvlink_errors"].map(|metric| total(&job, metric)), [5.0, 7.0]);
}
