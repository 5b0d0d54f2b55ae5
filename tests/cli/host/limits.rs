//! Very many processes, huge environments, odd names and reused pids.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::Value;

use super::fake_proc::*;
use super::processes::*;
use crate::node::{Node, job_cgroup};
use crate::support::*;

fn step_0() -> String {
    format!("{}/step_0/user", job_cgroup(1))
}

fn await_ranks(node: &Node, count: usize) -> Value {
    eventually(&format!("{count} ranks"), || Some(node.report(1)).filter(|job| ranks(job).len() == count))
}

#[test]
fn of_ten_thousand_processes_the_first_ranks_are_kept_and_none_hides_its_gpu_use() {
    let node = node_with_fake_proc(1);
    node.configure("interval = \"30s\"");
    // Each has its own launch. The last is on the GPU, whose memory is known only from its processes.
    let pids = 1000..11_000;
    // The others are beyond the limit and never read, so they need no files.
    for pid in pids.clone().take(4100).chain([10_999]) {
        let environment = &format!("OMPI_COMM_WORLD_RANK={pid} PMIX_NAMESPACE=launch{pid}");
        FakeProcess { pid, environment, cpu_ticks: 100, ..PROCESS }.write(&node);
    }
    node.write("proc/10999/cgroup", format!("0::/{}\n", step_0()));
    node.gpu(0, &format!("memory_total unset\nprocess 10999 {GIB}"));
    list_in(&node, &step_0(), pids);
    node.prolog(1, "0");
    eprintln!("T0 {:?}", std::time::SystemTime::now());
    eventually("the limit", || {
        eprintln!("T1 {:?}", std::time::SystemTime::now());
        node.report(1).to_string().contains("only the first 2048 ranks").then_some(())
    });
    eprintln!("T2 {:?}", std::time::SystemTime::now());
    let job = node.epilog(1);
    assert_eq!((ranks(&job).len(), figure(&job, "gpu_memory_used_bytes", "min")), (2048, GIB as f64));
    assert_has(&job.to_string(), "more processes or cgroups on this node than are followed");
    // A sum over some of the processes would pass for the job's.
    assert_eq!((job["metrics"].get("cpu_seconds"), job["metrics"].get("memory_used_bytes")), (None, None));
}

#[test]
fn huge_environments_take_several_readings_and_lose_no_cpu_time() {
    let node = node_with_fake_proc(0);
    let padding = format!("PADDING={} ", "x".repeat(100_000));
    for pid in 100..112 {
        // The last one's rank lies beyond the 2 MiB that are read.
        let environment = &format!("{}SLURM_PROCID={pid}", padding.repeat(if pid < 111 { 20 } else { 22 }));
        FakeProcess { pid, environment, cpu_ticks: 300, ..PROCESS }.write(&node);
    }
    list_in(&node, &step_0(), 100..112);
    node.prolog(1, "");
    await_ranks(&node, 11);
    let samples = csv_rows(&node.gpuacct(&["samples", "1"]).out());
    let in_first_reading =
        samples.iter().filter(|row| row["time"] == samples[0]["time"] && row["subject"] == "rank");
    assert_eq!(in_first_reading.count(), 9);
    let job = node.epilog(1);
    assert_eq!((ranks(&job).len(), figure(&job, "cpu_seconds", "total")), (11, 36.0));
    assert!(items(&job["ranks"]).iter().all(|rank| figure(rank, "cpu_seconds", "total") == 3.0));
}

#[test]
fn a_name_may_hold_any_bytes() {
    let names: [&[u8]; 4] = [b") R 1 1 1 (", b"a\nUid:\t0", b"\xff\xfe\x1b[2J", b" "];
    let node = Node::with_gpus(0);
    let _tasks: Vec<_> = (0..)
        .zip(names)
        .map(|(rank, name)| {
            let dir = node.path(&format!("bin{rank}"));
            std::fs::create_dir(&dir).unwrap();
            std::os::unix::fs::symlink("/bin/sh", dir.join(OsStr::from_bytes(name))).unwrap();
            let script = format!("SLURM_PROCID={rank} exec bin{rank}/* -c 'sleep 600; :'");
            node.task(&step_0(), &[], &script)
        })
        .collect();
    node.prolog(1, "");
    let job = await_ranks(&node, names.len());
    for rank in items(&job["ranks"]) {
        assert_eq!(rank["process"], text(names[rank["rank"].as_u64().unwrap() as usize]));
        assert!(figure(rank, "memory_used_bytes", "max") > 0.0);
    }
    assert!(!node.text_report(1).contains('\x1b'));
}

#[test]
fn a_reused_pid_within_a_job_is_a_new_process() {
    let node = node_with_fake_proc(1);
    FakeProcess { cpu_ticks: 500, ..PROCESS }.write(&node);
    list_in(&node, &step_0(), [100]);
    node.gpu(0, &format!("process 100 {GIB}"));
    node.prolog(1, "0");
    FakeProcess { cpu_ticks: 200, started: PROCESS.started + 50, ..PROCESS }.write(&node);
    let job = node.epilog(1);
    let seconds: Vec<f64> =
        items(&job["ranks"]).iter().map(|rank| figure(rank, "cpu_seconds", "total")).collect();
    assert_eq!((seconds, figure(&job, "cpu_seconds", "total")), (vec![5.0, 2.0], 7.0));
}

#[test]
fn without_cgroups_another_process_with_a_former_pid_is_not_the_job_s() {
    let node = node_with_fake_proc(1);
    FakeProcess { cpu_ticks: 500, environment: "SLURM_JOB_ID=1", ..PROCESS }.write(&node);
    node.gpu(0, &format!("process 100 {GIB}"));
    node.prolog(1, "0");
    node.gpu(0, "process 100 unset");
    node.report(1);
    FakeProcess { cpu_ticks: 9000, started: PROCESS.started + 50, ..PROCESS }.write(&node);
    node.run_for(1, 0.0);
    let job = node.epilog(1);
    assert_eq!((ranks(&job).len(), figure(&job, "cpu_seconds", "total")), (1, 5.0));
}

#[test]
fn a_launcher_with_a_former_launcher_s_pid_starts_another_launch() {
    let node = node_with_fake_proc(0);
    node.prolog(1, "");
    for (launches, worker) in [(1, 101), (2, 102)] {
        let started = PROCESS.started + 100 * launches as u64;
        let environment = "TORCHELASTIC_RUN_ID=x RANK=0 LOCAL_RANK=0";
        FakeProcess { name: "torchrun", started, ..PROCESS }.write(&node);
        FakeProcess { pid: worker, parent: 100, started: started + 1, environment, ..PROCESS }.write(&node);
        list_in(&node, &step_0(), [100, worker]);
        await_ranks(&node, launches);
    }
    assert_eq!(ranks(&node.epilog(1)), ["0.torchrun 0", "0.torchrun.2 0"]);
}
