//! `run` as the tasks of a step, with nothing installed.

use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::node::Node;
use crate::support::{GIB, Run, figure, items, standin, text};

/// A task of step `step` of job 50, which has two tasks on each of two nodes.
fn task(node: &Node, step: u32, rank: u32, config: &str, visible: &str, script: &str) -> Child {
    // The socket that tasks meet at is named after their node, and all tests share its namespace.
    let host = format!("{}-{}", node.path("").file_name().unwrap().display(), rank / 2);
    let mut command = node.gpuacct(&["run", "--config", config, "--", "/bin/sh", "-c", script]);
    command.envs([
        ("SLURM_JOB_ID", "50"),
        ("SLURM_STEP_NUM_NODES", "2"),
        ("SLURM_STEP_TASKS_PER_NODE", "2(x2)"),
        ("PATH", "/usr/bin:/bin"),
    ]);
    command.envs(
        [("SLURM_STEP_ID", step), ("SLURM_PROCID", rank), ("SLURM_NODEID", rank / 2)]
            .map(|(name, value)| (name, value.to_string())),
    );
    command
        .env("SLURMD_NODENAME", host)
        .env("CUDA_VISIBLE_DEVICES", visible)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// Each task's exit status, and how many of them printed a report.
fn wait(tasks: impl IntoIterator<Item = Child>) -> (Vec<i32>, usize) {
    let outputs: Vec<_> =
        Vec::from_iter(tasks).into_iter().map(|task| task.wait_with_output().unwrap()).collect();
    let reports = outputs.iter().filter(|output| text(&output.stderr).contains("Job 50")).count();
    (outputs.iter().map(|output| output.status.code().unwrap()).collect(), reports)
}

fn uses(library: &str, gpu: u32, joules: u32) -> String {
    let script = format!(">>{library}/nvml.script");
    format!(
        "echo gpu{gpu} process $$ {GIB} 70 {script}; sleep 2; echo gpu{gpu} energy {} {script}",
        1_000_000_000 + 1000 * joules
    )
}

fn ranks(job: &Value) -> Value {
    items(&job["ranks"]).iter().map(|rank| json!([rank["rank"], rank["gpus"][0]])).collect()
}

#[test]
fn four_tasks_on_two_nodes_make_one_report_with_a_recorder_each() {
    let node = Node::with_gpus(4);
    let start =
        |rank| task(&node, 0, rank, "gpuacct.toml", &rank.to_string(), &uses("lib", rank, 100 * (rank + 1)));
    assert_eq!(wait((0..4).map(start)), (vec![0; 4], 1));
    let [job] = &node.attempts(50)[..] else { panic!("one attempt") };
    assert_eq!(
        (items(&job["nodes"]).len(), items(&job["gpus"]).len(), &job["status"]),
        (2, 4, &json!("complete"))
    );
    assert_eq!(figure(job, "gpu_energy_joules", "total"), 1000.0);
    assert_eq!(ranks(job), json!([[0, "GPU-0"], [1, "GPU-1"], [2, "GPU-2"], [3, "GPU-3"]]));
}

#[test]
fn tasks_that_see_only_their_own_gpu_lend_it_to_the_recorder() {
    let node = Node::with_gpus(1);
    standin::install("nvml", None, &node.path("other/libnvidia-ml.so.1"));
    node.write("other/nvml.script", node.read("lib/nvml.script").replace("GPU-0", "GPU-other"));
    node.write("other.toml", node.read("gpuacct.toml").replace("lib/", "other/"));
    let tasks = [
        task(&node, 0, 0, "gpuacct.toml", "0", &uses("lib", 0, 100)),
        task(&node, 0, 1, "other.toml", "0", &uses("other", 0, 20)),
    ];
    assert_eq!(wait(tasks), (vec![0; 2], 1));
    let job = node.report(50);
    assert_eq!(
        (figure(&job, "gpu_energy_joules", "total"), ranks(&job)),
        (120.0, json!([[0, "GPU-0"], [1, "GPU-other"]]))
    );
    assert_ne!(job["gpus"][0]["index"], job["gpus"][1]["index"]);
}

#[test]
fn each_task_keeps_its_exit_status_and_each_step_its_report() {
    let node = Node::with_gpus(1);
    let step = |step, scripts: [&str; 2]| {
        wait([0, 1].map(|rank| task(&node, step, rank, "gpuacct.toml", "0", scripts[rank as usize])))
    };
    assert_eq!(step(0, ["true", "true"]), (vec![0, 0], 1));
    assert_eq!(step(1, ["true", "exit 3"]), (vec![0, 3], 1));
    let steps: Value =
        node.attempts(50).iter().map(|job| json!([job["step"], job["exit_code"], job["state"]])).collect();
    assert_eq!(steps, json!([["0", "0:0", "COMPLETED"], ["1", "3:0", "FAILED"]]));
    assert_eq!(node.gpuacct(&["list", "-nP", "-o", "jobidraw"]).out(), "50\n50\n");
}

#[test]
fn where_hooks_record_the_job_theirs_is_the_report() {
    let node = Node::with_gpus(1);
    node.prolog(50, "0");
    node.gpuacct(&["run", "/bin/true"]).envs([("SLURM_JOB_ID", "50"), ("SLURM_CLUSTER_NAME", "lab")]).out();
    node.epilog(50);
    assert_eq!(node.attempts(50).iter().map(|job| &job["origin"]).collect::<Vec<_>>(), ["hooks"]);
}

#[test]
fn ranks_of_mpirun_have_one_recorder_too() {
    let node = Node::with_gpus(1);
    let launch = node.path("").file_name().unwrap().to_owned();
    let start = |rank: &str| {
        let mut command = node.gpuacct(&["run", "/bin/true"]);
        command.envs([
            ("SLURM_JOB_ID", "50"),
            ("OMPI_COMM_WORLD_LOCAL_SIZE", "3"),
            ("OMPI_COMM_WORLD_RANK", rank),
        ]);
        command.env("PMIX_NAMESPACE", &launch).stderr(Stdio::piped()).spawn().unwrap()
    };
    assert_eq!(wait(["0", "1", "2"].map(start)), (vec![0; 3], 1));
    assert_eq!(node.attempts(50).len(), 1);
}

#[test]
fn a_recorder_that_must_leave_early_says_so() {
    let node = Node::with_gpus(1);
    let mut leader = task(&node, 0, 0, "gpuacct.toml", "0", "exit 3");
    let name = node.path("").file_name().unwrap().to_string_lossy().into_owned();
    let is_leading = || std::fs::read_to_string("/proc/net/unix").unwrap().contains(&format!("50.0/{name}"));
    crate::support::eventually("the leader's socket", || is_leading().then_some(()));
    let follower = task(&node, 0, 1, "gpuacct.toml", "0", "until [ -e go ]; do sleep 0.1; done");
    assert_eq!(leader.wait().unwrap().code(), Some(3));
    node.write("go", "");
    assert_eq!(wait([follower]), (vec![0], 0));
    assert_eq!(node.report(50)["nodes"][0]["status"], "partial");
}
