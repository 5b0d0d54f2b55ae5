//! Process lists, and drivers that are old or odd.

use super::*;
use crate::support::*;

/// Runs three ranks with 1, 2 and 3 GiB, and checks that each is found with its own.
fn assert_three_ranks_are_told_apart(node: &Node) -> Value {
    node.prolog(1, "0");
    let ranks = [0, 1, 2].map(|rank| start_rank(node, 1, rank));
    for (gib, rank) in (1..).zip(&ranks) {
        node.gpu(0, &format!("process {} {} {}", rank.pid(), gib * GIB, gib * 10));
    }
    eventually("three ranks", || {
        let job = node.report(1);
        let has_memory = |rank: &&Value| rank["metrics"][MEMORY]["max"].as_f64() > Some(0.0);
        (items(&job["ranks"]).iter().filter(has_memory).count() == 3).then_some(())
    });
    let job = node.epilog(1);
    assert_eq!(items(&job["ranks"]).len(), 3);
    for ((gib, task), rank) in (1..).zip(&ranks).zip(items(&job["ranks"])) {
        assert_eq!(rank["pid"], task.pid());
        assert_eq!(figure(rank, MEMORY, "max"), (gib * GIB) as f64);
    }
    job
}

fn with_driver(option: &str) -> Node {
    let node = Node::with_gpus(1);
    standin::install("nvml", Some(option), &node.path("lib/libnvidia-ml.so.1"));
    node
}

#[test]
fn a_long_list_that_grows_while_it_is_read_is_read_whole() {
    let node = Node::with_gpus(1);
    node.script("system ghosts 1");
    node.gpu(0, "process_list_grows 45");
    // Above the kernel's highest pid, so that they are nobody's.
    (5_000_000..5_000_050).for_each(|pid| node.gpu(0, &format!("process {pid} 1000")));
    let job = assert_three_ranks_are_told_apart(&node);
    let busy: Vec<f64> = items(&job["ranks"]).iter().map(|rank| figure(rank, BUSY, "max")).collect();
    assert_eq!(busy, [0.1, 0.2, 0.3]);
}

#[test]
fn drivers_with_wide_process_records_are_read_rightly() {
    let node = with_driver("STANDIN_WIDE_PROCESSES");
    node.script("system driver 535.54.03");
    assert_three_ranks_are_told_apart(&node);
}

#[test]
fn later_drivers_of_that_branch_have_narrow_records_again() {
    let node = Node::with_gpus(1);
    node.script("system driver 535.104.05");
    assert_three_ranks_are_told_apart(&node);
}

#[test]
fn a_driver_with_few_symbols_gives_what_it_has() {
    let node = with_driver("STANDIN_MINIMAL");
    node.gpu(0, &format!("util 40\nmemory_used {GIB}\ntemperature 60\ngpm 2 50"));
    let job = assert_three_ranks_are_told_apart(&node);
    assert_eq!(job["status"], "complete");
    assert_eq!((figure(&job, BUSY, "mean"), figure(&job, MEMORY, "max")), (0.4, GIB as f64));
    assert_eq!(job["metrics"][ENERGY]["source"], "estimated");
    for metric in ["gpu_temperature_celsius", SM_ACTIVE, "gpu_xid_errors", "gpu_power_cap_seconds"] {
        assert_lacks(&job, metric);
    }
    // A rank is idle until it has a GPU process, and after that its part of the 40% is unknown.
    assert!(job["ranks"][0]["metrics"][BUSY]["max"].as_f64() <= Some(0.0));
    assert_row(&fitting(node.gpuacct(&["devices", "--full"]).out()), "0 NVIDIA A100 40%");
    assert_row(&fitting(node.gpuacct(&["watch", "--count", "1"]).out()), "0 - 40%");
}

#[test]
fn a_process_in_two_lists_counts_once_and_unknown_memory_is_not_zero() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    let ranks = [0, 1].map(|rank| start_rank(&node, 1, rank));
    let [both, blind] = [0, 1].map(|rank| ranks[rank].pid());
    node.gpu(0, &format!("process {both} {GIB}\ngraphics_process {both} {GIB}\nprocess {blind} na"));
    let job = eventually("both ranks on the GPU", || {
        Some(node.report(1)).filter(|job| [0, 1].iter().all(|rank| job["ranks"][rank]["gpus"][0] == "GPU-0"))
    });
    assert_eq!(figure(&job["ranks"][0], MEMORY, "current"), GIB as f64);
    assert!(job["ranks"][1]["metrics"][MEMORY].get("current").is_none());
}

#[test]
fn samples_under_the_host_s_pids_leave_a_rank_s_utilisation_unknown() {
    let node = Node::with_gpus(1);
    node.script("system host_pid_offset 5000000");
    node.prolog(1, "0");
    let rank = start_rank(&node, 1, 0);
    node.gpu(0, &format!("util 90\nprocess {} {GIB} 90", rank.pid()));
    let newest = |job: &Value, metric: &str| job["ranks"][0]["metrics"][metric]["current"].as_f64();
    let job = eventually("the rank on the GPU", || {
        Some(node.report(1)).filter(|job| newest(job, MEMORY) > Some(0.0))
    });
    assert_eq!((newest(&job, BUSY), current(&node, 1, BUSY)), (None, Some(0.9)));
    node.script("system host_pid_offset 0");
    assert_eq!(newest(&node.report(1), BUSY), Some(0.9));
}
