//! Programs that set their process title, which blanks their environment.

use nix::unistd::getuid;

use super::fake_proc::*;
use super::processes::*;
use crate::job::run::run_until;
use crate::node::{Node, job_cgroup};
use crate::support::*;

fn v1(controller: &str, below: &str) -> String {
    format!("{controller}/slurm/uid_{}/job_1/{below}", getuid())
}

fn v2(step: &str, task: &str) -> String {
    format!("{}/step_{step}/user/task_{task}", job_cgroup(1))
}

/// Two processes without an environment, 100 on GPU 0 and 101 on GPU 1.
fn titled_pair(parent: u32) -> Node {
    let node = node_with_fake_proc(2);
    for (gpu, pid) in [(0, 100), (1, 101)] {
        FakeProcess { pid, parent, ..PROCESS }.write(&node);
        node.gpu(gpu, &format!("process {pid} {GIB} 50"));
    }
    node
}

fn ranks_of_job(node: &Node) -> Vec<String> {
    node.prolog(1, "0,1");
    node.run_for(1, 0.0);
    ranks(&node.epilog(1))
}

#[test]
fn under_v2_a_task_s_cgroup_gives_its_rank() {
    let node = titled_pair(1);
    list_in(&node, &v2("0", "2"), [100]);
    list_in(&node, &format!("{}/container/task_9", v2("0", "3")), [101]);
    assert_eq!(ranks_of_job(&node), ["0 2 GPU-0", "0 3 GPU-1"]);
}

#[test]
fn under_v1_only_cpuacct_gives_it() {
    for (has_cpuacct, expected) in
        [(true, ["0 2 GPU-0", "0 3 GPU-1"]), (false, ["0 null GPU-0", "0 null GPU-1"])]
    {
        let node = titled_pair(1);
        list_in(&node, &v1("freezer", "step_0"), [100, 101]);
        for local in 0..2 {
            list_in(&node, &v1("memory", &format!("step_0/task_{local}")), [100 + local]);
            if has_cpuacct {
                list_in(&node, &v1("cpuacct", &format!("step_0/task_{}", 2 + local)), [100 + local]);
            }
        }
        assert_eq!(ranks_of_job(&node), expected);
    }
}

#[test]
fn mpirun_s_ranks_do_not_get_the_number_of_its_task() {
    for (step, launcher, environment) in
        [("batch", "mpirun", "SLURM_PROCID=0"), ("0", "orted", "SLURM_PROCID=1"), ("0", "orted", "")]
    {
        let node = titled_pair(99);
        FakeProcess { pid: 99, name: launcher, environment, ..PROCESS }.write(&node);
        list_in(&node, &v2(step, "1"), 99..102);
        assert_eq!(ranks_of_job(&node), [0, 1].map(|gpu| format!("{step} null GPU-{gpu}")), "{launcher}");
    }
}

#[test]
fn the_batch_script_s_task_and_the_special_one_are_no_ranks() {
    let node = titled_pair(1);
    list_in(&node, &v2("batch", "0"), [100]);
    list_in(&node, &v2("0", "special"), [101]);
    let mut found = ranks_of_job(&node);
    found.sort();
    assert_eq!(found, ["0 null GPU-1", "batch null GPU-0"]);
}

#[test]
fn a_child_with_the_whole_environment_joins_the_rank_and_names_the_job() {
    let node = node_with_fake_proc(1);
    PROCESS.write(&node);
    let environment = "SLURM_PROCID=2 PMIX_RANK=2 SLURM_JOB_NAME=serve";
    FakeProcess { pid: 101, parent: 100, environment, ..PROCESS }.write(&node);
    list_in(&node, &v2("0", "2"), [100, 101]);
    node.gpu(0, &format!("process 101 {GIB} 50"));
    node.prolog(1, "0");
    let job = node.epilog(1);
    assert_eq!((ranks(&job), job["name"].as_str()), (vec!["0 2 GPU-0".to_owned()], Some("serve")));
}

#[test]
fn under_run_the_command_has_the_rank_that_gpuacct_was_given() {
    let step = [("SLURM_JOB_ID", "1"), ("SLURM_STEP_ID", "4"), ("SLURM_PROCID", "3")];
    let mpirun = [("OMPI_COMM_WORLD_RANK", "6"), ("PMIX_NAMESPACE", "9")];
    for (environment, expected) in [(&step[..], "4 3"), (&mpirun[..], "mpirun.9 6")] {
        let node = Node::with_gpus(0);
        let mut run = node.gpuacct(&["run", "--format", "json", "--output", "report.json"]);
        run.args(["/usr/bin/env", "-i", "/bin/cat"]).envs(environment.iter().copied());
        let job = run_until(&node, &mut run, |job| job["ranks"][0]["rank"].is_number());
        assert_eq!(ranks(&job), [expected]);
    }
}
