//! Foreign processes on a job's GPU, and the job's own that must not be mistaken for them.

use serde_json::Value;

use super::fake_proc::*;
use crate::node::{Node, job_cgroup};
use crate::support::*;

const BUSY: &str = "gpu_utilization_ratio";
const MEMORY: &str = "gpu_memory_used_bytes";
const OWN_BYTES: u64 = 19 * GIB / 10;
const OTHER: FakeProcess = FakeProcess { pid: 200, environment: "PATH=/bin", ..PROCESS };

fn step_0(job: u32) -> String {
    format!("{}/step_0/user/task_0", job_cgroup(job))
}

/// Job 1's rank uses 5% and 1.9 GiB of GPU 0. With process 200, the board has 94% and 67 GiB.
fn node_with_foreign_use() -> Node {
    let node = node_with_fake_proc(2);
    node.configure("advice.min_runtime = \"0s\"\nadvice.min_coverage = 0.1");
    FakeProcess { environment: "SLURM_PROCID=0", ..PROCESS }.write(&node);
    list_in(&node, &step_0(1), [100]);
    node.gpu(0, &format!("memory_total {}\nmemory_used {}\nutil 94\ngpm 2 10", 80 * GIB, 67 * GIB));
    node.gpu(0, &format!("process 100 {OWN_BYTES} 5\nprocess 200 {} 89", 65 * GIB));
    node
}

fn put_in_cgroup(node: &Node, pid: u32, cgroup: &str) {
    node.write(&format!("proc/{pid}/cgroup"), format!("0::/{cgroup}\n"));
}

/// Runs job 1, while GPU 0 spends 940 J.
fn run_job(node: &Node, gpus: &str) -> Value {
    node.prolog(1, gpus);
    node.run_for(1, 0.1);
    node.spend(0, 940);
    node.epilog(1)
}

#[track_caller]
fn assert_own_figures(job: &Value) {
    for subject in [job, &job["gpus"][0], &job["ranks"][0]] {
        assert_eq!((figure(subject, BUSY, "max"), figure(subject, MEMORY, "max")), (0.05, OWN_BYTES as f64));
    }
    assert_eq!(codes(job), ["foreign-process"]);
}

#[test]
fn another_job_s_process_is_left_out_and_named_and_silences_advice() {
    let node = node_with_foreign_use();
    OTHER.write(&node);
    put_in_cgroup(&node, 200, &step_0(2));
    list_in(&node, &step_0(2), [200]);
    node.prolog(2, "1");
    let job = run_job(&node, "0");
    assert_own_figures(&job);
    assert_near(figure(&job, "gpu_energy_joules", "total"), 50.0, 0.01);
    assert_eq!((&job["gpus"][0]["share"], job["metrics"].get("gpu_sm_active_ratio")), (&1.0.into(), None));

    let finding = &job["findings"][0];
    assert_eq!([&finding["severity"], &finding["owner"]], ["warning", "neither"]);
    assert_eq!(finding["evidence"]["foreign_busy_ratio"], 0.89);
    assert_eq!(finding["evidence"]["foreign_peak_bytes"], (65 * GIB) as f64);
    assert_eq!(job["not_judged"], "others' use of its GPUs may have slowed it");
    let text = node.text_report(1);
    assert_has(&text, "WARNING: others used the job's GPU.");
    let row = text.lines().find(|line| line.starts_with('!')).unwrap();
    assert_eq!(
        row.split_whitespace().take(6).collect::<Vec<_>>(),
        ["!", "0", "n1", "0", "5%", "1.9"],
        "{text}"
    );
    assert!(codes(&node.epilog(2)).contains(&"gpu-mapping"));
}

#[test]
fn a_process_of_no_job_is_foreign() {
    for environment in ["PATH=/bin", "SLURM_JOB_ID=7 SSH_CONNECTION=x"] {
        let node = node_with_foreign_use();
        FakeProcess { environment, ..OTHER }.write(&node);
        assert_own_figures(&run_job(&node, "0"));
    }
}

#[test]
fn another_user_cannot_pass_for_the_job_by_its_environment() {
    let node = node_with_foreign_use();
    FakeProcess { environment: "SLURM_JOB_ID=1", ..OTHER }.write(&node);
    node.hook("prolog", 1, "0").env("SLURM_JOB_UID", "61002").out();
    node.run_for(1, 0.1);
    assert_own_figures(&node.epilog(1));
}

#[test]
fn what_may_be_the_job_s_own_is_not_foreign() {
    type Arrange = fn(&Node);
    let cases: [(&str, Arrange); 7] = [
        ("ended, or in another pid namespace", |_| {}),
        ("the MPS server", |node| FakeProcess { name: "nvidia-cuda-mps", ..OTHER }.write(node)),
        ("exiting", |node| FakeProcess { code_address: 0, ..OTHER }.write(node)),
        ("in the job's cgroup, and missed by the search", |node| {
            OTHER.write(node);
            put_in_cgroup(node, 200, &step_0(1));
        }),
        ("started over SSH", |node| FakeProcess { environment: "SSH_CONNECTION=x", ..OTHER }.write(node)),
        ("started over SSH, with a title", |node| {
            FakeProcess { pid: 199, environment: "SSH_CONNECTION=x", ..OTHER }.write(node);
            FakeProcess { parent: 199, environment: "", ..OTHER }.write(node);
        }),
        ("in the job's container", |node| {
            OTHER.write(node);
            FakeProcess { pid: 101, parent: 100, name: "docker", ..PROCESS }.write(node);
            list_in(node, &step_0(1), [100, 101]);
        }),
    ];
    for (case, arrange) in cases {
        let node = node_with_foreign_use();
        arrange(&node);
        let job = run_job(&node, "0");
        assert_eq!(
            (figure(&job, BUSY, "mean"), figure(&job, "gpu_energy_joules", "total")),
            (0.94, 940.0),
            "{case}"
        );
        assert!(!job.to_string().contains("foreign"), "{case}: {job:#}");
    }
}

#[test]
fn an_x_server_is_passed_over_and_an_idle_foreign_process_takes_only_its_memory() {
    for (bytes, memory, is_named) in [(4 << 20, 67 * GIB, false), (GIB, OWN_BYTES, true)] {
        let node = node_with_foreign_use();
        OTHER.write(&node);
        node.gpu(0, &format!("util 7\nprocess 200 {bytes} 0"));
        let job = run_job(&node, "0");
        assert_eq!((figure(&job, BUSY, "mean"), figure(&job, MEMORY, "max")), (0.07, memory as f64));
        assert_eq!(figure(&job, "gpu_energy_joules", "total"), 940.0);
        assert_eq!(codes(&job), ["low-gpu-use", "foreign-process"][..1 + usize::from(is_named)]);
    }
}

#[test]
fn a_gpu_that_only_a_foreign_process_used_is_not_the_job_s_waste_and_the_others_are_judged() {
    let node = node_with_foreign_use();
    OTHER.write(&node);
    node.gpu(0, "process 100 unset");
    node.gpu(1, &format!("util 10\nprocess 100 {GIB} 10"));
    let job = run_job(&node, "0,1");
    assert_eq!(["mean", "max"].map(|statistic| figure(&job["gpus"][0], BUSY, statistic)), [0.0; 2]);
    assert_eq!(codes(&job)[..2], ["foreign-process", "low-gpu-use"]);
    assert_near(job["findings"][1]["evidence"]["busy_ratio"].as_f64().unwrap(), 0.1, 1e-9);
    assert!(!codes(&job).contains(&"idle-gpu"));
}

#[test]
fn once_the_foreign_process_has_left_the_board_s_figures_are_the_job_s_again() {
    let node = node_with_foreign_use();
    OTHER.write(&node);
    node.prolog(1, "0");
    node.run_for(1, 0.3);
    node.gpu(0, &format!("util 6\nmemory_used {}\nprocess 200 unset", 2 * GIB));
    node.run_for(1, 0.1);
    let job = node.epilog(1);
    assert_eq!((figure(&job, BUSY, "max"), figure(&job, MEMORY, "max")), (0.06, 2.0 * GIB as f64));
    let seconds = figure(&job, "gpu_foreign_seconds", "total");
    assert!(seconds >= 0.3 && Some(seconds) < job["elapsed_seconds"].as_f64(), "{job:#}");
}

#[test]
fn jobs_that_share_a_gpu_are_not_foreign_to_each_other() {
    for has_third in [false, true] {
        let node = node_with_foreign_use();
        OTHER.write(&node);
        put_in_cgroup(&node, 200, &step_0(2));
        list_in(&node, &step_0(2), [200]);
        if has_third {
            FakeProcess { pid: 300, ..OTHER }.write(&node);
            node.gpu(0, &format!("process 300 {GIB} 6"));
        }
        node.prolog(2, "0");
        let job = run_job(&node, "0");
        assert_near(figure(&job, "gpu_energy_joules", "total"), if has_third { 47.0 } else { 50.0 }, 0.01);
        let foreign = job["metrics"]["gpu_foreign_utilization_ratio"]["max"].as_f64();
        assert_eq!(foreign, has_third.then_some(0.06));
    }
}

#[test]
fn a_foreign_mps_client_leaves_the_job_s_utilisation_unknown() {
    let node = node_with_foreign_use();
    OTHER.write(&node);
    FakeProcess { pid: 300, name: "nvidia-cuda-mps", ..OTHER }.write(&node);
    node.gpu(0, &format!("process 200 unset\nmps_process 200 {GIB}\nprocess 300 0 89"));
    let job = run_job(&node, "0");
    assert_eq!((job["metrics"].get(BUSY), figure(&job, MEMORY, "max")), (None, OWN_BYTES as f64));
    assert_eq!(codes(&job), ["foreign-process"]);
}
