//! RAS errors, KFD's faults and resets, and a card that is lost.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;

use super::*;
use crate::faults::shim::Shim;

fn health(node: &Node) -> String {
    in_amd_s_words(&node.gpuacct(&["health", "--fail-on", "never"]).out())
}

#[test]
fn ras_counts_and_bad_pages_blame_the_card() {
    let (node, sys) = node_with(&[("03", MI300X, ""), ("43", MI300X, "")]);
    sys.write("03", "ras/umc_err_count", "ue: 1\nce: 40\nde: 0\n");
    node.prolog(1, "0,1");
    sys.write("03", "ras/umc_err_count", "ue: 2\nce: 45\nde: 1\n");
    sys.write("03", "ras/gfx_err_count", "ue: 0\nce: 2\n");
    sys.write("03", "ras/gpu_vram_bad_pages", "0x00000001 : 0x00001000 : R\n");
    sys.write("43", "ras/xgmi_wafl_err_count", "ue: 3\nce: 900\n");
    let job = node.epilog(1);
    let names =
        ["gpu_ecc_corrected_errors", "gpu_ecc_uncorrected_errors", "gpu_retired_pages", "gpu_xgmi_errors"];
    assert_eq!(names.map(|name| total(&job, name)), [7.0, 2.0, 1.0, 3.0]);
    assert_eq!(codes(&job)[0], "hardware-errors");
    assert_has(&in_amd_s_words(&node.text_report(1)), "GPU 1 on n1: 3 uncorrected XGMI errors");
    let health = health(&node);
    ["amd-smi bad-pages", "If XGMI errors return"].iter().for_each(|step| assert_has(&health, step));
}

#[test]
fn a_block_that_cannot_be_asked_for_a_while_adds_no_errors() {
    let (node, sys) = node_with(&[("03", MI300X, "")]);
    let set = |text| sys.write("03", "ras/umc_err_count", text);
    sys.write("03", "ras/gfx_err_count", "ue: 0\nce: 2\n");
    set("ue: 0\nce: 40\n");
    node.prolog(1, "0");
    set("Query currently inaccessible\n");
    // Another job's hooks have the errors read.
    node.prolog(2, "0");
    node.epilog(2);
    set("ue: 0\nce: 40\n");
    assert_eq!(total(&node.epilog(1), "gpu_ecc_corrected_errors"), 0.0);
}

#[test]
fn a_job_that_has_just_started_has_its_counts_of_errors() {
    let (node, sys) = node_with(&[("03", MI300X, "")]);
    node.prolog(1, "0");
    sys.write("03", "ras/umc_err_count", "ue: 0\nce: 3\n");
    node.run_for(1, 0.3);
    assert_eq!(total(&node.report(1), "gpu_ecc_corrected_errors"), 3.0);
}

#[test]
fn a_card_that_leaves_the_bus_is_lost() {
    let (node, sys) = node_with(&[("03", MI300X, "")]);
    node.prolog(1, "0");
    fs::rename(sys.file("03", ""), node.path("gone")).unwrap();
    let job = node.epilog(1);
    assert_eq!((event_kinds(&job["gpus"][0]), codes(&job)[0]), (vec!["lost"], "gpu-lost"));
    assert_has(&health(&node), "save its kernel log");
}

fn announce(node: &Node, gpu_id: u32, lines: &str) {
    let mut events = OpenOptions::new().append(true).open(node.path(&format!("kfd/{gpu_id}"))).unwrap();
    events.write_all(lines.as_bytes()).unwrap();
}

#[test]
fn faults_and_resets_are_events_and_kfd_has_no_user_left_on_an_idle_node() {
    let (node, _sys) = node_with(&[("03", MI300X, ""), ("43", MI300X, "")]);
    node.start_sampler_with_kfd();
    let sampler = node.sampler_pid().unwrap();
    for (job, user) in [(1, "alice"), (2, "bob"), (3, "bob")] {
        node.hook("prolog", job, "0,1").env("SLURM_JOB_USER", user).out();
        assert_eq!(fs::read(node.path("kfd/1001")).unwrap(), 0x8000_0000_0000_0005u64.to_ne_bytes());
        announce(&node, 1001, "1 2f3a:python\n1 2f3a:python\n");
        announce(&node, 1002, "3 1 job hang\n4 1 job hang\n");
        node.epilog(job);
        let holder = format!("/proc/{}", node.read("kfd/users").lines().last().unwrap());
        eventually("the end of KFD's user", || (!Path::new(&holder).exists()).then_some(()));
    }
    assert_eq!(node.sampler_pid(), Some(sampler));

    let job = node.report(1);
    assert_eq!([0, 1].map(|gpu| event_kinds(&job["gpus"][gpu])), [["page-fault"], ["reset"]]);
    // Others than root are not told of every fault, so they get no count.
    let count = nix::unistd::geteuid().is_root().then_some(3.0);
    assert_eq!(job["metrics"]["gpu_driver_errors"]["total"].as_f64(), count);
    let report = in_amd_s_words(&node.text_report(1));
    for part in [
        "a kernel touched an invalid GPU address 2 times",
        "rocgdb",
        "the driver reset the GPU (cause unclear)",
    ] {
        assert_has(&report, part);
    }
    assert_has(&health(&node), "resets in 3 jobs of 2 users");
}

/// Has a card's files fail, as they do during a reset.
fn refuse(sys: &Sysfs, names: &[&str]) {
    for path in names.iter().map(|name| sys.file("03", name)) {
        fs::remove_file(&path).and_then(|()| fs::create_dir(&path)).unwrap();
    }
}

#[test]
fn a_card_that_refuses_its_readings_for_longer_than_a_reset_is_unresponsive() {
    let (mut node, sys) = node_with(&[("03", MI300X, "")]);
    let shim = Shim::install(&mut node);
    node.start_sampler(node.gpuacct(&["sampler"]));
    node.prolog(1, "0");
    refuse(&sys, &["gpu_metrics", "gpu_busy_percent"]);
    node.run_for(1, 0.3);
    shim.skip(60);
    assert!(event_kinds(&node.report(1)["gpus"][0]).is_empty());
    shim.skip(70);
    assert_eq!(event_kinds(&node.epilog(1)["gpus"][0]), ["unresponsive"]);
}

#[test]
fn a_card_that_refuses_for_a_whole_job_has_no_figures_and_is_a_fault() {
    let (node, sys) = node_with(&[("03", MI300X, "")]);
    refuse(&sys, &["gpu_metrics"]);
    assert_has(&doctor(&node), "gpu_metrics cannot be read");
    refuse(&sys, &["gpu_busy_percent"]);
    node.prolog(1, "0");
    let job = node.epilog(1);
    assert_eq!(event_kinds(&job["gpus"][0]), ["unresponsive"]);
    assert_lacks(&job, "gpu_memory_used_bytes");
    assert_has(&doctor(&node), "drain the node");
}

#[test]
fn a_card_keeps_its_uuid_while_its_id_cannot_be_read() {
    let (node, sys) = node_with(&[("03", MI300X, ""), ("43", MI300X, "")]);
    node.prolog(1, "0");
    refuse(&sys, &["unique_id"]);
    node.prolog(2, "1");
    sys.set("03", "joules=1000700");
    assert_eq!(total(&node.epilog(1), ENERGY), 700.0);
    let devices = node.gpuacct(&["devices", "--format", "json"]).json();
    assert_eq!(uuids(&devices), [uuid("03"), uuid("43")]);
}

#[test]
fn a_partitioned_card_s_reset_is_counted_once() {
    let (node, mut sys) = node_with(&[]);
    sys.add("03", MI300X, 2, "");
    node.start_sampler_with_kfd();
    node.prolog(1, "0,1");
    [1001, 1002].into_iter().for_each(|gpu_id| announce(&node, gpu_id, "3 1 job hang\n"));
    let job = node.epilog(1);
    assert_eq!([0, 1].map(|gpu| event_kinds(&job["gpus"][gpu])), [["reset"]; 2]);
    let count = nix::unistd::geteuid().is_root().then_some(1.0);
    assert_eq!(job["metrics"]["gpu_driver_errors"]["total"].as_f64(), count);
}
