//! Error counts and changed settings during a job.

use std::os::unix::fs::OpenOptionsExt;

use serde_json::json;

use super::*;
use crate::support::*;

const ERRORS: [(&str, f64); 5] = [
    ("gpu_ecc_corrected_errors", 5.0),
    ("gpu_ecc_uncorrected_errors", 1.0),
    ("gpu_retired_pages", 3.0),
    ("gpu_remapped_rows", 4.0),
    ("gpu_pcie_replays", 7.0),
];

#[test]
fn error_counts_are_differences_of_fields() {
    let (node, job) = job_across(
        "field 3 100\nfield 4 10\nfield 29 2\nfield 30 1\nfield 142 6\nfield 143 0\nfield 94 150",
        "field 3 105\nfield 4 11\nfield 29 4\nfield 30 2\nfield 142 9\nfield 143 1\nfield 94 157",
    );
    ERRORS.iter().for_each(|(metric, count)| assert_eq!(total(&job, metric), *count, "{metric}"));
    assert_has(&fitting(node.text_report(1)), "1 uncorrected ECC error");
}

#[test]
fn error_counts_fall_back_on_the_older_calls() {
    let (_node, job) = job_across(
        "ecc_corrected volatile 100\necc_uncorrected volatile 10\nretired_pages single_bit 2
        retired_pages double_bit 1\nremapped_rows 6 0 0 0\npcie_replays 150",
        "ecc_corrected volatile 105\necc_uncorrected volatile 11\nretired_pages single_bit 4
        retired_pages double_bit 2\nremapped_rows 9 1 0 0\npcie_replays 157",
    );
    ERRORS.iter().for_each(|(metric, count)| assert_eq!(total(&job, metric), *count, "{metric}"));
}

#[test]
fn old_errors_are_zero_and_uncounted_ones_unknown() {
    let (_node, job) = job_across("field 3 100\nfield 4 10", "util 0");
    assert_eq!(total(&job, "gpu_ecc_uncorrected_errors"), 0.0);
    assert_lacks(&job, "gpu_remapped_rows");
    assert_eq!(codes(&job), [""; 0]);
}

#[test]
fn settings_that_differ_between_the_snapshots_are_named() {
    let (node, job) = job_across(
        "mig_mode 0 0\nremapped_rows 0 0 0 0\necc_mode 1 1",
        "mig_mode 0 1\nremapped_rows 0 0 1 0\npower_limit 250000",
    );
    let gpu = &job["gpus"][0];
    let told: Vec<Value> =
        items(&gpu["events"]).iter().map(|event| json!([event["meaning"], event["cause"]])).collect();
    let expected = json!([
        ["power limit changed from 400 W to 250 W", null],
        ["MIG mode after reset changed from off to on", null],
        ["row remap pending changed from no to yes", "hardware"],
    ]);
    assert_eq!(json!(told), expected);
    assert_eq!(gpu["start_snapshot"]["power_limit_watts"], 400.0);
    assert_eq!(gpu["end_snapshot"]["power_limit_watts"], 250.0);
    assert_has(&fitting(node.text_report(1)), "400 W to 250 W");
}

#[test]
fn records_keep_the_inventory_of_their_gpus() {
    let (_node, job) =
        job_across("serial 1650\nvbios 92.00.45\npci 00000000:3B:00.0\ncapability 8 0", "util 0");
    for (key, value) in [
        ("model", "NVIDIA A100"),
        ("serial", "1650"),
        ("vbios", "92.00.45"),
        ("pci_address", "00000000:3B:00.0"),
        ("compute_capability", "8.0"),
        ("driver_version", "570.86.15"),
    ] {
        assert_eq!(job["gpus"][0][key], value);
    }
}

#[test]
fn what_is_read_while_a_slow_epilog_is_on_its_way_is_kept_but_adds_no_time() {
    let node = Node::with_gpus(1);
    node.gpu(0, "energy unset\npower 200000");
    node.prolog(1, "0");
    // The epilog has its stamp by the time that it opens gres.conf, and waits there.
    node.configure("gpu.gres_conf = \"gres.conf\"");
    nix::unistd::mkfifo(&node.path("gres.conf"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut epilog = node.hook("epilog", 1, "0").spawn().unwrap();
    let mut unblocked = std::fs::OpenOptions::new();
    unblocked.write(true).custom_flags(libc::O_NONBLOCK);
    let gres_conf = eventually("the epilog reading", || unblocked.open(node.path("gres.conf")).ok());
    node.gpu(0, "xid 1 31\npower_limit 250000");
    node.run_for(1, 0.3);
    drop(gres_conf);
    assert!(epilog.wait().unwrap().success());
    let job = node.report(1);
    assert_eq!(event_kinds(&job["gpus"][0]), ["xid", "changed"]);
    assert_eq!(job["gpus"][0]["events"][0]["time"], job["end"]);
    assert_near(total(&job, ENERGY), 200.0 * job["elapsed_seconds"].as_f64().unwrap(), 0.01);
}
