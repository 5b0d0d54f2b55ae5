//! Who starts the sampler when a hook runs in one of Slurm's cgroups. The node's /proc is an
//! imitation, and so is systemd-run; `tests/system/vm` has the real ones.

use std::process::Command;

use crate::node::{Node, job_cgroup};
use crate::support::{Run, assert_has, eventually, text};

/// A node whose hooks run in this cgroup, and whose first process has this name.
fn node_with(cgroup: &str, init: &str, systemd_run: &str) -> Node {
    let mut node = Node::with_gpus(1);
    node.configure("host.proc_root = \"proc\"");
    node.write("proc/self/cgroup", format!("0::/{cgroup}\n"));
    node.write("proc/1/comm", format!("{init}\n"));
    node.write("script", format!("#!/bin/sh\n{systemd_run}\n"));
    Command::new("install").arg("-D").args(["script", "bin/systemd-run"].map(|name| node.path(name))).out();
    node.environment.push(("PATH", node.path("bin")));
    node
}

fn in_job() -> String {
    format!("{}/step_extern/slurm", job_cgroup(1))
}

#[test]
fn without_systemd_a_hook_in_a_jobs_cgroup_starts_nothing_and_says_why() {
    let node = node_with(&in_job(), "init", "exit 1");
    node.prolog(1, "0");
    assert_has(&node.read("state/gpuacct.log"), "none was started: this hook is inside a job's cgroup");
    assert_eq!(node.sampler_pid(), None);

    // A sampler from elsewhere takes up the job.
    let mut sampler = node.gpuacct(&["sampler"]).spawn().unwrap();
    eventually("the job", || node.gpuacct(&["1"]).output().unwrap().status.success().then_some(()));
    assert_eq!(node.report(1)["status"], "running");
    assert_ne!(node.epilog(1)["status"], "running");
    sampler.kill().unwrap();
    sampler.wait().unwrap();
}

#[test]
fn with_systemd_a_hook_in_slurms_cgroups_only_asks_for_a_sampler() {
    for cgroup in [&in_job(), "system.slice/slurmd.service"] {
        let node = node_with(cgroup, "systemd", "echo \"$@\" >asked; echo Access denied >&2; exit 1");
        assert_has(&text(&node.hook("prolog", 1, "0").exits(0).stderr), "systemd-run failed: Access denied");
        let config = node.path("gpuacct.toml");
        assert_has(
            &node.read("asked"),
            &format!("gpuacct sampler --on-demand --config {}\n", config.display()),
        );
        assert_eq!(node.sampler_pid(), None);
    }
}
