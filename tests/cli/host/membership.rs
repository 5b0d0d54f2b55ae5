//! Which job a process belongs to.

use nix::unistd::getuid;

use super::processes::*;
use crate::node::{Node, job_cgroup};
use crate::support::*;

const SLUID: &str = "s5K1KKYAYG5D00";

#[test]
fn every_cgroup_layout_gives_the_same_result() {
    let v1 = |root: &str| format!("CONTROLLER/{root}/uid_{}/job_7", getuid());
    for job_dir in [
        v1("slurm"),
        v1("slurm_n1"),
        "system.slice/slurmstepd.scope/job_7".to_owned(),
        "system.slice/n1_slurmstepd.scope/job_7".to_owned(),
        format!("system.slice/slurmstepd.scope/{SLUID}"),
        format!("hpc.slice/hpc-jobs.slice/n1_slurmstepd.scope/{SLUID}"),
    ] {
        let node = Node::with_gpus(1);
        let under = |controller: &str| job_dir.replace("CONTROLLER", controller);
        let write = |controller, file, contents| {
            node.write(&format!("cgroup/{}/{file}", under(controller)), contents)
        };
        // The number of a task's cgroup is not its rank.
        let task_dir = if job_dir.starts_with("CONTROLLER") {
            write("cpuacct", "cpuacct.usage", "3000000000\n");
            write("memory", "memory.stat", "total_rss 4096\n");
            format!("{}/step_2", under("freezer"))
        } else {
            write("", "cpu.stat", "usage_usec 3000000\n");
            write("", "memory.stat", "anon 4096\n");
            format!("{job_dir}/step_2/user/task_3")
        };
        let task = node.task(&task_dir, &[("SLURM_PROCID", "11")], "exec sleep 600");
        node.gpu(0, &format!("process {} {GIB}", task.pid()));
        // Another slurmd on the same host has its own part of the job.
        let elsewhere = task_dir.replace("n1", "n0");
        let _foreign = (elsewhere != task_dir)
            .then(|| node.task(&elsewhere, &[("SLURM_PROCID", "0")], "exec sleep 600"));

        node.hook("prolog", 7, "0").env("SLURM_JOB_SLUID", SLUID).out();
        node.run_for(7, 0.0);
        let job = node.epilog(7);
        assert_eq!(ranks(&job), ["2 11 GPU-0"], "{job_dir}");
        assert_eq!(
            (figure(&job, "cpu_seconds", "total"), figure(&job, "memory_used_bytes", "max")),
            (3.0, 4096.0)
        );
    }
}

#[test]
fn a_cgroup_below_an_unusual_prefix_is_found_through_a_gpu_process() {
    let node = Node::with_gpus(1);
    node.configure(OWN_PROC);
    let cgroup = "kubepods/pod1/system.slice/slurmstepd.scope/job_1/step_0/user/task_0";
    let tasks = ["0", "1"].map(|rank| node.task(cgroup, &[("SLURM_PROCID", rank)], "exec sleep 600"));
    tasks
        .iter()
        .for_each(|task| override_proc_files(&node, task.pid(), &[("cgroup", &format!("0::/{cgroup}\n"))]));
    node.gpu(0, &format!("process {} {GIB}", tasks[0].pid()));
    node.prolog(1, "0");
    node.run_for(1, 0.0);
    assert_eq!(ranks(&node.epilog(1)), ["0 0 GPU-0", "0 1"]);
}

#[test]
fn a_process_cannot_claim_another_job() {
    let node = Node::with_gpus(2);
    node.configure(OWN_PROC);
    let cgroup = format!("{}/step_0/user/task_0", job_cgroup(1));
    let forger = node.task(&cgroup, &[("SLURM_PROCID", "0"), ("SLURM_JOB_ID", "2")], "exec sleep 600");
    override_proc_files(&node, forger.pid(), &[("cgroup", &format!("0::/{cgroup}\n"))]);
    node.gpu(1, &format!("process {} {GIB}", forger.pid()));
    // Job 2 has no cgroup yet, and the process is even on its GPU.
    node.prolog(1, "0");
    node.prolog(2, "1");
    node.run_for(1, 0.0);
    assert_eq!(ranks(&node.epilog(2)), [""; 0]);
    assert_eq!(ranks(&node.epilog(1)), ["0 0 GPU-1"]);
}

#[test]
fn without_cgroups_a_gpu_process_is_the_jobs_by_its_environment_or_its_gpu() {
    let node = Node::with_gpus(3);
    let start = |gpu: u32, environment: &[(&str, &str)]| {
        let task = node.task("unrelated", environment, "exec sleep 600");
        node.gpu(gpu, &format!("process {} {GIB}", task.pid()));
        task
    };
    let _named = start(0, &[("SLURM_JOB_ID", "1"), ("SLURM_STEP_ID", "4"), ("SLURM_PROCID", "2")]);
    let _of_another_job = start(0, &[("SLURM_JOB_ID", "9"), ("SLURM_STEP_ID", "0"), ("SLURM_PROCID", "0")]);
    let _silent = start(1, &[]);
    let _on_another_gpu = start(2, &[]);
    node.prolog(1, "0,1");
    node.run_for(1, 0.0);
    let mut found = ranks(&node.epilog(1));
    found.sort();
    assert_eq!(found, ["4 2 GPU-0", "command null GPU-1"]);
}

#[test]
fn name_and_array_ids_come_from_the_oldest_task() {
    let node = Node::with_gpus(0);
    node.prolog(12, "");
    let step = Step::new(&node, 12, "batch");
    let child = step.leaf("child", "SLURM_JOB_NAME=other SLURM_ARRAY_TASK_ID=9");
    let variables = "SLURM_JOB_NAME=sweep SLURM_ARRAY_JOB_ID=10 SLURM_ARRAY_TASK_ID=2";
    let _script = step.start(&step.parent("slurm_script", variables, &[child]));
    pid_of(&node, "child");
    node.epilog(12);
    let job = &node.gpuacct(&["report", "10_2", "--format", "json"]).json()[0];
    assert_eq!((job["job_id"].as_str(), job["name"].as_str()), (Some("12"), Some("sweep")));
    assert_eq!((job["array_job_id"].as_str(), job["array_task_id"].as_u64()), (Some("10"), Some(2)));
}
