//! Everything that a GPU can tell.

mod amd;
mod dcgm;
mod deferred;
mod devices;
mod drivers;
mod energy;
mod fields;
mod health;
mod links;
mod mig;
mod neighbour;
mod profiling;
mod readings;
mod reasons;
mod sharing;
mod starting;
mod watch;
mod xids;

use serde_json::Value;

use crate::node::{Node, Task, job_cgroup};
use crate::support::{GIB, Run, eventually, figure, items};

/// The twelve profiling metrics, each with its GPM ID and its DCGM field.
const PROFILING: [(&str, u32, u32); 12] = [
    ("gpu_graphics_active_ratio", 1, 1001),
    ("gpu_sm_active_ratio", 2, 1002),
    ("gpu_sm_occupancy_ratio", 3, 1003),
    ("gpu_fp16_active_ratio", 13, 1008),
    ("gpu_fp32_active_ratio", 12, 1007),
    ("gpu_fp64_active_ratio", 11, 1006),
    ("gpu_integer_active_ratio", 4, 1016),
    ("gpu_tensor_active_ratio", 5, 1004),
    ("gpu_hmma_active_ratio", 7, 1014),
    ("gpu_imma_active_ratio", 9, 1013),
    ("gpu_dfma_active_ratio", 6, 1015),
    ("gpu_dram_active_ratio", 10, 1005),
];

const ENERGY: &str = "gpu_energy_joules";
const BUSY: &str = "gpu_utilization_ratio";
const MEMORY: &str = "gpu_memory_used_bytes";
const POWER: &str = "gpu_power_watts";
const SM_ACTIVE: &str = "gpu_sm_active_ratio";

#[track_caller]
fn total(subject: &Value, metric: &str) -> f64 {
    figure(subject, metric, "total")
}

#[track_caller]
fn assert_lacks(subject: &Value, metric: &str) {
    assert!(subject["metrics"].is_object(), "no metrics in {subject:#}");
    assert!(subject["metrics"].get(metric).is_none(), "{metric} is {:#}", subject["metrics"][metric]);
}

/// The job that runs while a GPU goes from one state to another.
fn job_across(before: &str, after: &str) -> (Node, Value) {
    let node = Node::with_gpus(1);
    node.gpu(0, before);
    node.prolog(1, "0");
    node.gpu(0, after);
    let job = node.epilog(1);
    (node, job)
}

/// A running job's newest reading of a gauge on its first GPU.
fn current(node: &Node, job: u32, metric: &str) -> Option<f64> {
    node.report(job)["gpus"][0]["metrics"][metric]["current"].as_f64()
}

/// How often the NVML functions with this in their names were called. It needs `system calls 1`.
fn calls(node: &Node, name: &str) -> usize {
    node.read("lib/nvml.calls").matches(name).count()
}

fn event_kinds(gpu: &Value) -> Vec<&str> {
    items(&gpu["events"]).iter().map(|event| event["kind"].as_str().unwrap()).collect()
}

/// Returns text for people, which must fit a terminal. A failing test shows it.
#[track_caller]
fn fitting(text: String) -> String {
    println!("{text}");
    assert!(text.lines().all(|line| line.chars().count() <= 80), "wider than 80 columns");
    text
}

#[track_caller]
fn full_report(node: &Node, job: u32) -> String {
    fitting(node.gpuacct(&["report", &job.to_string(), "--full"]).out())
}

/// Whether some line has just these words, however they are spaced, at its start.
#[track_caller]
fn assert_row(text: &str, start: &str) {
    let squeezed = |line: &str| line.split_whitespace().map(|word| format!("{word} ")).collect::<String>();
    assert!(
        text.lines().any(|line| squeezed(line).starts_with(&squeezed(start))),
        "no {start:?} in:\n{text}"
    );
}

/// Cuts GPU 0 into `MIG-a` (instance 5, two sevenths, 3 GiB used) and `MIG-b` (instance 1, four
/// sevenths, 7 GiB used), with a hole between their indices.
fn partition(node: &Node) {
    node.gpu(0, &format!("mig_mode 1 1\nmig_max 7\nmemory_used {}", 10 * GIB));
    for (index, name, instance, slices, used) in [(0, "a", 5, 2, 3), (2, "b", 1, 4, 7)] {
        let gib = 5 * slices;
        node.gpu(
            format!("0.mig{index}"),
            &format!(
                "uuid MIG-{name}\nname NVIDIA A100 MIG {slices}g.{gib}gb\ngi {instance}\nci 0\nslices {slices}
                sm_count {}\nmemory_total {}\nmemory_used {}",
                14 * slices,
                gib * GIB,
                used * GIB
            ),
        );
    }
}

/// Has the sampler give up on a hung call after two seconds rather than four.
fn shorten_timeouts(node: &Node) {
    node.configure("hook_deadline = \"5s\"");
}

/// A sleeping process that joins its cgroup only once it has started, so that no reading meets
/// it in the middle of an exec, without an environment.
fn start_task(node: &Node, cgroup: &str, environment: &[(&str, &str)]) -> Task {
    let task = node.task("starting", environment, "exec sleep 600");
    let read = |name| std::fs::read(format!("/proc/{}/{name}", task.pid())).unwrap();
    eventually("the exec", || {
        (read("cmdline").starts_with(b"sleep") && !read("environ").is_empty()).then_some(())
    });
    node.enlist(cgroup, task.pid());
    task
}

fn start_rank(node: &Node, job: u32, rank: u32) -> Task {
    let cgroup = format!("{}/step_0/user/task_{rank}", job_cgroup(job));
    start_task(node, &cgroup, &[("SLURM_PROCID", &rank.to_string())])
}
