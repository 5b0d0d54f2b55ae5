//! XIDs, from NVML's events and from the kernel's log.

use std::fs::OpenOptions;
use std::io::Write;

use serde_json::json;

use super::*;
use crate::support::*;

/// GPU N is on PCI bus `aN`.
fn node_with_addresses(gpus: u32) -> Node {
    let node = Node::with_gpus(gpus);
    (0..gpus).for_each(|gpu| node.gpu(gpu, &format!("pci 00000000:A{gpu}:00.0")));
    node
}

/// A record of the kernel's log, as `/dev/kmsg` gives it. `place` is a bus, and any MIG instances.
fn record(place: &str, message: &str) -> String {
    format!("4,1021,5140900,-;NVRM: Xid (PCI:0000:{place}): {message}\n")
}

fn append(node: &Node, text: &str) {
    OpenOptions::new().append(true).open(node.path("kmsg")).unwrap().write_all(text.as_bytes()).unwrap();
}

/// The code of each XID, as often as it came.
fn xids(gpu: &Value) -> Vec<u64> {
    let repeated = |event: &Value| Some(vec![event["code"].as_u64()?; event["count"].as_u64()? as usize]);
    items(&gpu["events"]).iter().filter_map(repeated).flatten().collect()
}

#[test]
fn each_xid_has_its_code_time_meaning_and_cause() {
    let (node, job) = job_across("xid 1 48", "xid 2 31\nxid 3 48\nxid 4 7777");
    let events = items(&job["gpus"][0]["events"]);
    let told: Vec<Value> = events.iter().map(|event| json!([event["code"], event["cause"]])).collect();
    assert_eq!(json!(told), json!([[31, "application"], [48, "hardware"], [7777, "unclear"]]));
    assert_eq!(events[1]["meaning"], "an uncorrectable double-bit memory error");
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!((time(&job["start"])..=time(&job["end"])).contains(&time(&events[0]["time"])));
    assert_eq!(total(&job, "gpu_xid_errors"), 3.0);
    assert_has(&fitting(node.text_report(1)), "XID 48");
}

#[test]
fn xids_from_before_the_job_or_from_other_gpus_are_not_its_own() {
    let node = Node::with_gpus(2);
    node.configure("interval = \"30s\"");
    node.prolog(1, "1");
    node.gpu(0, "xid 1 31");
    node.prolog(2, "0");
    node.gpu(1, "xid 1 13");
    let job = node.epilog(2);
    assert_eq!((event_kinds(&job["gpus"][0]).len(), total(&job, "gpu_xid_errors")), (0, 0.0));
    let neighbour = node.epilog(1);
    assert_eq!(
        (&neighbour["gpus"][0]["events"][0]["code"], total(&neighbour, "gpu_xid_errors")),
        (&json!(13), 1.0)
    );
}

#[test]
fn a_storm_of_xids_is_counted_but_not_listed() {
    let storm: Vec<String> = (0..200).map(|sequence| format!("xid {sequence} 13")).collect();
    let (_node, job) = job_across("util 0", &storm.join("\n"));
    let events = items(&job["gpus"][0]["events"]);
    assert!(events.len() < 5);
    assert_eq!(events.iter().map(|event| event["count"].as_u64().unwrap()).sum::<u64>(), 200);
    assert_eq!(total(&job, "gpu_xid_errors"), 200.0);
}

#[test]
fn without_a_listener_the_xid_count_is_unknown() {
    assert_lacks(&job_across("events error 4", "xid 1 31").1, "gpu_xid_errors");
}

#[test]
fn the_log_adds_what_nvml_does_not_announce_and_doubles_nothing() {
    let node = node_with_addresses(2);
    append(&node, &record("a0:00", "79, GPU has fallen off the bus."));
    node.prolog(1, "0,1");
    node.gpu(0, "xid 1 31");
    node.report(1);
    append(&node, &record("a0:00", "31, pid=7, name=a.out, Ch 00000008, MMU Fault"));
    append(&node, &record("a1:00", "48, An uncorrectable double bit error"));
    node.report(1);
    node.gpu(1, "xid 1 48\nxid 2 119");
    // A reading may come while a line is half written.
    let line = record("a1:00", "119, Timeout waiting for RPC from GSP0!");
    let (begin, end) = line.split_at(line.find("119").unwrap() + 2);
    append(&node, begin);
    node.report(1);
    append(&node, end);
    let job = node.epilog(1);
    assert_eq!([0, 1].map(|gpu| xids(&job["gpus"][gpu])), [vec![31], vec![48, 119]]);
    assert_eq!(total(&job, "gpu_xid_errors"), 3.0);
    assert_eq!(codes(&job), ["hardware-errors", "application-error"]);
}

#[test]
fn lines_from_before_a_job_are_not_its_own_though_the_log_was_open() {
    let node = node_with_addresses(2);
    node.prolog(1, "1");
    append(&node, &record("a0:00", "120, GSP task exception"));
    node.prolog(2, "0");
    assert_eq!([2, 1].map(|job| total(&node.epilog(job), "gpu_xid_errors")), [0.0; 2]);
}

#[test]
fn the_xid_of_a_gpu_that_hangs_or_is_lost_is_still_read() {
    for (fault, message, code, kind) in [
        ("all hang", "119, Timeout waiting for RPC from GSP0!", 119, "unresponsive"),
        ("all error 15", "79, GPU has fallen off the bus.", 79, "lost"),
    ] {
        let node = node_with_addresses(1);
        node.prolog(1, "0");
        node.gpu(0, fault);
        eventually("the fault", || (event_kinds(&node.report(1)["gpus"][0]) == [kind]).then_some(()));
        append(&node, &record("a0:00", message));
        let job = node.epilog(1);
        assert_eq!((xids(&job["gpus"][0]), total(&job, "gpu_xid_errors")), (vec![code], 1.0));
        assert!(codes(&job).contains(&"hardware-errors"));
    }
}

#[test]
fn a_log_that_is_a_fifo_is_emptied_of_old_lines_and_never_waited_for() {
    let node = node_with_addresses(1);
    node.gpu(0, "events error 3");
    std::fs::remove_file(node.path("kmsg")).unwrap();
    nix::unistd::mkfifo(&node.path("kmsg"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut fifo = OpenOptions::new().read(true).write(true).open(node.path("kmsg")).unwrap();
    fifo.write_all(record("a0:00", "79, GPU has fallen off the bus.").as_bytes()).unwrap();
    node.prolog(1, "0");
    fifo.write_all(record("a0:00", "120, GSP task exception").as_bytes()).unwrap();
    drop(fifo);
    let job = node.epilog(1);
    assert_eq!((xids(&job["gpus"][0]), total(&job, "gpu_xid_errors")), (vec![120], 1.0));
}

#[test]
fn run_reads_the_log_and_carries_on_quietly_where_it_cannot() {
    for (log, expected) in [("kmsg", vec![79, 31]), ("absent", vec![31])] {
        let node = node_with_addresses(1);
        node.configure(&format!("gpu.kernel_log = {log:?}"));
        node.write("line", record("a0:00", "79, GPU has fallen off the bus."));
        let script = "cat line >>kmsg; echo gpu0 xid 1 31 >>lib/nvml.script";
        let mut run =
            node.gpuacct(&["run", "--format", "json", "--output", "job", "--", "/bin/sh", "-c", script]);
        assert_eq!(text(&run.env("PATH", "/usr/bin:/bin").exits(0).stderr), "");
        let mut found = xids(&serde_json::from_str::<Value>(&node.read("job")).unwrap()[0]["gpus"][0]);
        found.sort_by(|a, b| b.cmp(a));
        assert_eq!(found, expected);
    }
}

#[test]
fn each_code_has_the_class_that_nvidia_s_catalogue_gives_it() {
    let classes = [
        (&[32][..], json!("application"), &["application-error"][..]),
        (&[38, 63, 92, 106, 107, 121], Value::Null, &[]),
        (&[155, 156, 158, 167, 169, 171, 172, 173], json!("hardware"), &["hardware-errors"]),
    ];
    for (class, cause, findings) in classes {
        let lines: Vec<_> = class.iter().map(|code| format!("xid {code} {code}")).collect();
        let (_node, job) = job_across("util 0", &lines.join("\n"));
        let gpu = &job["gpus"][0];
        assert_eq!((&xids(gpu)[..], &codes(&job)[..]), (class, findings));
        items(&gpu["events"]).iter().for_each(|event| assert_eq!(event["cause"], cause, "{event}"));
    }
}

#[test]
fn an_nvlink_5_error_blames_the_node_only_if_the_log_calls_it_fatal() {
    let node = node_with_addresses(3);
    (0..3).for_each(|gpu| node.prolog(gpu + 1, &gpu.to_string()));
    append(&node, &record("a0:00", "145, RLW_SRC_TRACK Fatal XC0 i0 Link 00 (0x00000007 0x00000001)"));
    append(&node, &record("a1:00", "145, RLW_RXPIPE Nonfatal XC0 i0 Link 00 (0x00000006 0x00000008)"));
    node.report(1);
    (0..3).for_each(|gpu| node.gpu(gpu, "xid 1 145"));
    let verdict = |id| {
        let job = node.epilog(id);
        json!([xids(&job["gpus"][0]), job["findings"][0]["owner"]])
    };
    assert_eq!(json!([1, 2, 3].map(verdict)), json!([[[145], "node"], [[145], null], [[145], "neither"]]));
}

#[test]
fn an_xid_goes_to_the_mig_instance_that_it_names_or_else_to_all() {
    let node = node_with_addresses(1);
    partition(&node);
    node.prolog(1, "MIG-a");
    node.prolog(2, "MIG-b");
    node.gpu(0, "xid 1 31 5 0");
    node.report(1);
    append(&node, &record("a0:00 GPU-I:05 GPU-CI:00", "31, pid=7, name=a.out, MMU Fault"));
    append(&node, &record("a0:00 GPU-I:01", "94, Contained: SM (0x1). RST: No, D-RST: No"));
    node.report(1);
    node.gpu(0, "xid 2 63");
    let [first, second] = [1, 2].map(|job| node.epilog(job));
    assert_eq!([&first, &second].map(|job| xids(&job["gpus"][0])), [[31, 63], [94, 63]]);
    assert_eq!([&first, &second].map(|job| total(job, "gpu_xid_errors")), [2.0; 2]);
    assert_eq!([codes(&first), codes(&second)], [["application-error"], ["hardware-errors"]]);
    assert_eq!(first["findings"][0]["owner"], "job");

    node.prolog(3, "MIG-a,MIG-b");
    node.gpu(0, "xid 3 13 1\nxid 4 63");
    let both = node.epilog(3);
    assert_eq!([0, 1].map(|gpu| xids(&both["gpus"][gpu])), [vec![63], vec![13, 63]]);
    assert_eq!(total(&both, "gpu_xid_errors"), 2.0);
}
