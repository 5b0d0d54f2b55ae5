//! Which rank a process belongs to, and what is counted for it.

use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use super::processes::*;
use crate::node::Node;
use crate::support::*;

/// Runs a job of one step. Each labelled leaf uses 1 GiB on the GPU that has its position.
fn job_with(step: &str, labels: &[&str], tree: impl Fn(&Step) -> String) -> Value {
    let node = Node::with_gpus(4);
    node.prolog(1, "0,1,2,3");
    let step = Step::new(&node, 1, step);
    let _top = step.start(&tree(&step));
    for (gpu, label) in labels.iter().enumerate() {
        node.gpu(gpu, &format!("process {} {GIB} 50", pid_of(&node, label)));
    }
    node.run_for(1, 0.0);
    node.epilog(1)
}

fn torch(rank: u32) -> String {
    format!("TORCHELASTIC_RUN_ID=none RANK={rank} LOCAL_RANK={}", rank % 2)
}

#[test]
fn each_launcher_numbers_its_ranks() {
    for (program, variables, launch, launcher) in [
        ("slurmstepd", "SLURM_PROCID=#", "0", "srun"),
        ("slurmstepd", "SLURM_PROCID=# PMIX_RANK=#", "0", "srun"),
        // srun was called from a rank of another launch.
        ("slurmstepd", "SLURM_PROCID=# OMPI_COMM_WORLD_RANK=9", "0", "srun"),
        (
            "orted",
            "SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=# PMIX_RANK=# PMIX_NAMESPACE=77",
            "mpirun.77",
            "mpirun",
        ),
        ("hydra_pmi_proxy", "SLURM_PROCID=0 PMI_RANK=#", "0.mpiexec", "mpiexec"),
        ("torchrun", "SLURM_PROCID=0 TORCHELASTIC_RUN_ID=x RANK=# LOCAL_RANK=0", "0.torchrun", "torchrun"),
        (
            "deepspeed",
            "SLURM_PROCID=4 SLURM_NTASKS=5 RANK=# LOCAL_RANK=0 WORLD_SIZE=8",
            "0.launcher",
            "launcher",
        ),
    ] {
        let job = job_with("0", &["a", "b"], |step| {
            let leaves =
                [("a", "4"), ("b", "5")].map(|(label, rank)| step.leaf(label, &variables.replace('#', rank)));
            step.parent(program, "", &leaves)
        });
        assert_eq!(ranks(&job), [format!("{launch} 4 GPU-0"), format!("{launch} 5 GPU-1")], "{variables}");
        for rank in items(&job["ranks"]) {
            assert_eq!((rank["launcher"].as_str(), rank["process"].as_str()), (Some(launcher), Some("app")));
            assert_eq!(figure(rank, "gpu_memory_used_bytes", "max"), GIB as f64);
            assert_eq!(figure(rank, "gpu_utilization_ratio", "max"), 0.5);
        }
    }
}

#[test]
fn the_innermost_launcher_wins_and_what_started_it_is_no_rank() {
    // `python -m torch.distributed.run` has no launcher's process name.
    for launcher in ["torchrun", "python3"] {
        let job = job_with("0", &["a", "b"], |step| {
            let torchrun = step.parent(launcher, "", &[step.leaf("a", &torch(2)), step.leaf("b", &torch(3))]);
            step.parent("slurmstepd", "", &[step.parent("bash", "SLURM_PROCID=1", &[torchrun])])
        });
        assert_eq!(ranks(&job), ["0.torchrun 2 GPU-0", "0.torchrun 3 GPU-1"]);
    }
}

#[test]
fn the_batch_script_and_mpirun_are_no_ranks() {
    let job = job_with("batch", &["a"], |step| {
        let rank = step.leaf("a", "OMPI_COMM_WORLD_RANK=0 PMIX_NAMESPACE=5");
        step.parent("slurm_script", "SLURM_PROCID=0", &[step.parent("mpirun", "", &[rank])])
    });
    assert_eq!(ranks(&job), ["mpirun.5 0 GPU-0"]);
}

#[test]
fn a_cleaned_environment_takes_its_ancestors_rank() {
    let job = job_with("0", &["a", "b"], |step| {
        let inside = step.parent("init", "-i PATH=/usr/bin:/bin", &[step.leaf("a", ""), step.leaf("b", "")]);
        step.parent("apptainer", "SLURM_PROCID=6", &[inside])
    });
    assert_eq!(ranks(&job), ["0 6 GPU-0,GPU-1"]);
    assert_eq!(figure(&job["ranks"][0], "gpu_memory_used_bytes", "max"), 2.0 * GIB as f64);
}

#[test]
fn a_child_with_a_copy_of_its_ranks_number_is_no_new_rank() {
    for (variables, expected) in [
        ("SLURM_PROCID=3 SLURM_NTASKS=4", "0 3 GPU-0"),
        ("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=5", "mpirun.5 3 GPU-0"),
    ] {
        let job = job_with("0", &["a"], |step| {
            step.parent("python3", variables, &[step.leaf("a", "RANK=3 LOCAL_RANK=1 WORLD_SIZE=4")])
        });
        assert_eq!(ranks(&job), [expected]);
    }
}

#[test]
fn a_gpu_process_without_a_rank_has_a_row() {
    let job = job_with("batch", &["a"], |step| {
        step.parent("slurm_script", "SLURM_PROCID=0", &[step.leaf("bystander", ""), step.leaf("a", "")])
    });
    assert_eq!(ranks(&job), ["batch null GPU-0"]);
    assert_eq!(job["ranks"][0]["process"], "app");
}

#[test]
fn two_torchruns_in_one_step_stay_apart() {
    let job = job_with("batch", &["a", "b", "c", "d"], |step| {
        let torchrun = |[first, second]: [&str; 2]| {
            step.parent("torchrun", "", &[step.leaf(first, &torch(0)), step.leaf(second, &torch(1))])
        };
        let (first, second) = (torchrun(["a", "b"]), torchrun(["c", "d"]));
        step.process(
            "slurm_script",
            "",
            &format!("{first} &\n{}\n{}\nsleep 0.1\n{second}", until("a.pid"), until("b.pid")),
        )
    });
    let expected = [
        "batch.torchrun 0 GPU-0",
        "batch.torchrun 1 GPU-1",
        "batch.torchrun.2 0 GPU-2",
        "batch.torchrun.2 1 GPU-3",
    ];
    assert_eq!(ranks(&job), expected);
}

#[test]
fn childrens_cpu_time_is_counted_once() {
    let node = Node::with_gpus(0);
    node.prolog(1, "");
    let step = Step::new(&node, 1, "0");
    let seen = step.process("loader", "", &format!("{}\necho $$ >seen.pid\n{}", burn(60), until("go")));
    // The second child never joins the cgroup's list, like one that lives between two readings.
    node.write("unseen", burn(30));
    let _rank =
        step.start(&step.process("app", "SLURM_PROCID=0", &format!("{seen}\nsh unseen\n{}", stay("rank"))));
    pid_of(&node, "seen");
    let cpu = |job: &Value| job["ranks"][0]["metrics"]["cpu_seconds"]["total"].as_f64();
    eventually("the child's time", || cpu(&node.report(1)).filter(|seconds| *seconds >= 0.6));
    node.write("go", "");
    pid_of(&node, "rank");
    let job = node.epilog(1);
    for subject in [&job, &job["ranks"][0]] {
        assert_near(figure(subject, "cpu_seconds", "total"), 1.05, 0.2);
    }
}

#[test]
fn counts_carry_on_over_a_restart_of_the_sampler() {
    let node = Node::with_gpus(0);
    node.prolog(1, "");
    let cpu_stat = format!("cgroup/{}/cpu.stat", crate::node::job_cgroup(1));
    node.write(&cpu_stat, "usage_usec 7000000\n");
    let step = Step::new(&node, 1, "0");
    let body = [burn(40), "echo $$ >half.pid".to_owned(), until("go"), burn(60), stay("rank")].join("\n");
    let _rank = step.start(&step.process("app", "SLURM_PROCID=0", &body));
    pid_of(&node, "half");
    await_figure(&node, 1, "cpu_seconds", "total", 7.0);

    let old = node.sampler_pid().unwrap();
    kill(old, Signal::SIGKILL).unwrap();
    node.write(&cpu_stat, "usage_usec 9000000\n");
    node.write("go", "");
    pid_of(&node, "rank");
    eventually("another sampler", || node.sampler_pid().filter(|pid| *pid != old));
    let job = node.epilog(1);
    assert_eq!((figure(&job, "cpu_seconds", "total"), ranks(&job)), (9.0, vec!["0 0".to_owned()]));
    assert_near(figure(&job["ranks"][0], "cpu_seconds", "total"), 0.72, 0.15);
}
