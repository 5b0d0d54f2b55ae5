//! Memory that processes share, and memory that ran out between two readings.

use std::process::Command;

use serde_json::Value;

use super::fake_proc::*;
use crate::job::run::await_readings;
use crate::node::{Node, job_cgroup};
use crate::support::*;

const MEMORY: &str = "memory_used_bytes";
const MIB: u64 = 1 << 20;

fn peak_mib(subject: &Value) -> f64 {
    figure(subject, MEMORY, "max") / MIB as f64
}

fn with_forks(mib: u32) -> Node {
    let node = Node::with_gpus(1);
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/host/forks.c");
    Command::new("cc")
        .args(["-Wall", "-Werror", &format!("-DMIB={mib}"), source, "-o"])
        .arg(node.path("forks"))
        .out();
    node
}

fn await_workers(node: &Node) -> Vec<u32> {
    let pids = || node.read("pids").lines().filter_map(|pid| pid.parse().ok()).collect::<Vec<_>>();
    eventually("the workers", || Some(pids()).filter(|pids| pids.len() == 9))
}

#[test]
fn under_run_forked_workers_count_their_200_mib_once() {
    for mode in ["inherit", "map"] {
        let node = with_forks(200);
        let mut run = node.gpuacct(&["run", "--format", "json", "--output", "report.json", "./forks", mode]);
        let mut running = run.envs([("SLURM_STEP_ID", "0"), ("SLURM_PROCID", "0")]).spawn().unwrap();
        await_workers(&node);
        await_readings(&node, 2);
        node.write("go", "");
        assert!(running.wait().unwrap().success());
        let jobs: Value = serde_json::from_str(&node.read("report.json")).unwrap();
        for subject in [&jobs[0], &jobs[0]["ranks"][0]] {
            assert_near(peak_mib(subject), 205.0, 6.0);
        }
    }
}

#[test]
fn pages_that_workers_have_copied_count_again() {
    // The sampler pauses for 500 times as long as it took to read the shares, so they must be small.
    let node = with_forks(24);
    let step = format!("{}/step_0/user/task_0", job_cgroup(1));
    let _rank = node.task(&step, &[("SLURM_PROCID", "0")], "exec ./forks copy");
    list_in(&node, &step, await_workers(&node));
    node.prolog(1, "");
    eventually("the copies", || (peak_mib(&node.report(1)) > 47.0).then_some(()));
    let job = node.epilog(1);
    for subject in [&job, &job["ranks"][0]] {
        assert_near(peak_mib(subject), 53.0, 6.0);
    }
}

/// Gives a fake process this much anonymous memory, and with `share_mib` a `smaps_rollup`.
fn hold(node: &Node, process: FakeProcess, mib: u64, share_mib: Option<u64>) {
    let (pid, pages) = (process.pid, mib * MIB / procfs::page_size());
    node.write(&format!("proc/{pid}/statm"), format!("{pages} {pages} 0 0 0 0 0\n"));
    if let Some(share) = share_mib {
        let rollup = format!("Rss: {} kB\nPss: {} kB\n", mib << 10, share << 10);
        node.write(&format!("proc/{pid}/smaps_rollup"), rollup);
    }
    FakeProcess { resident_pages: pages, ..process }.write(node);
}

const RANK: FakeProcess = FakeProcess { environment: "SLURM_PROCID=0", ..PROCESS };
const FORK: FakeProcess = FakeProcess { pid: 101, parent: 100, ..RANK };

fn start_rank_and_fork(node: &Node) {
    list_in(node, &format!("{}/step_0", job_cgroup(1)), [100, 101]);
    node.prolog(1, "");
}

fn current_mib(node: &Node) -> f64 {
    figure(&node.report(1)["ranks"][0], MEMORY, "current") / MIB as f64
}

#[test]
fn a_fork_too_large_to_measure_counts_what_it_has_added() {
    let node = node_with_fake_proc(0);
    // These shares would show if they were read.
    hold(&node, RANK, 50_000, Some(49_000));
    hold(&node, FORK, 50_000, Some(49_000));
    start_rank_and_fork(&node);
    assert_eq!(current_mib(&node), 50_000.0);
    hold(&node, RANK, 50_100, None);
    hold(&node, FORK, 50_300, None);
    assert_eq!(current_mib(&node), 50_400.0);
}

#[test]
fn a_small_shell_beside_a_program_costs_no_measurement() {
    let node = node_with_fake_proc(0);
    hold(&node, RANK, 4, Some(1));
    hold(&node, FORK, 1000, Some(1));
    start_rank_and_fork(&node);
    assert_eq!(current_mib(&node), 1004.0);
}

/// A job with a limit of 100 MiB and a rank, which a reading has seen at this size and with no kill.
fn seen_at(mib: u64) -> Node {
    let node = node_with_fake_proc(0);
    let cgroup =
        |file: &str, contents: String| node.write(&format!("cgroup/{}/{file}", job_cgroup(1)), contents);
    cgroup("memory.max", format!("{}\n", 100 * MIB));
    cgroup("memory.stat", format!("anon {}\n", mib * MIB));
    cgroup("memory.events", "oom_kill 0\n".to_owned());
    hold(&node, RANK, mib, None);
    start_rank_and_fork(&node);
    node.run_for(1, 0.0);
    node
}

/// Slurm's wait status for a job or step that it found out of memory.
const OUT_OF_MEMORY: &str = "253";

#[test]
fn a_sudden_kill_leaves_no_small_peak_and_no_count_of_zero() {
    for variable in ["SLURM_JOB_EXIT_CODE", "SLURM_JOB_DERIVED_EC"] {
        let node = seen_at(4);
        node.hook("epilog", 1, "").env(variable, OUT_OF_MEMORY).out();
        let job = node.report(1);
        assert_eq!(codes(&job), ["out-of-memory"]);
        for subject in [&job, &job["nodes"][0], &job["ranks"][0]] {
            assert_eq!(
                (subject["metrics"][MEMORY].get("max"), subject["metrics"].get("oom_kills")),
                (None, None)
            );
            assert_eq!(figure(subject, MEMORY, "mean"), (4 * MIB) as f64);
        }
        assert!(!job["launches"].to_string().contains(MEMORY), "{:#}", job["launches"]);
        let text = node.text_report(1);
        assert_has(&text, "Host memory -  ran out between two readings");
        assert!(!text.contains("out-of-memory kills") && !text.contains(" 4M"), "{text}");
        assert_eq!(node.gpuacct(&["list", "-nP", "-o", "jobid,hostmem"]).out(), "1|\n");
    }
}

#[test]
fn a_counted_kill_keeps_its_count_and_loses_a_small_peak() {
    let node = seen_at(4);
    node.write(&format!("cgroup/{}/memory.events", job_cgroup(1)), "oom_kill 1\n");
    let job = node.epilog(1);
    assert_eq!((figure(&job, "oom_kills", "total"), job["metrics"][MEMORY].get("max")), (1.0, None));
}

#[test]
fn a_peak_that_was_seen_to_reach_the_limit_stays() {
    let node = seen_at(97);
    node.hook("epilog", 1, "").env("SLURM_JOB_EXIT_CODE", OUT_OF_MEMORY).out();
    let job = node.report(1);
    assert_eq!(
        (peak_mib(&job), peak_mib(&job["ranks"][0]), job["metrics"].get("oom_kills")),
        (97.0, 97.0, None)
    );
}
