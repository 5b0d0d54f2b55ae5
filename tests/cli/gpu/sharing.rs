//! Several jobs on one GPU: shards and MPS.

use super::*;
use crate::support::*;

/// Jobs 1 and 2 on GPU 0, with a process each: 60% and 6 GiB, 10% and 1 GiB.
fn two_jobs(node: &Node) -> [Task; 2] {
    node.prolog(1, "0");
    node.prolog(2, "0");
    let tasks = [start_rank(node, 1, 0), start_rank(node, 2, 0)];
    let [first, second] = [0, 1].map(|job| tasks[job].pid());
    node.gpu(0, &format!("util 70\nprocess {first} {} 60\nprocess {second} {GIB} 10", 6 * GIB));
    node.run_for(1, 0.15);
    tasks
}

#[test]
fn each_job_gets_its_own_use_and_energy_in_proportion() {
    let node = Node::with_gpus(1);
    node.gpu(0, "gpm 2 65");
    let tasks = two_jobs(&node);
    assert_eq!([1, 2].map(|job| current(&node, job, BUSY)), [Some(0.6), Some(0.1)]);
    assert_eq!([1, 2].map(|job| current(&node, job, MEMORY)), [6, 1].map(|gib| Some((gib * GIB) as f64)));
    // The board's profile is nobody's own.
    assert_eq!(current(&node, 1, SM_ACTIVE), None);
    node.spend(0, 700);
    let first = node.epilog(1);
    assert_near(total(&first, ENERGY), 599.995, 0.005);
    assert_has(&fitting(node.text_report(1)), "shared");

    // The other job goes on, and now has the board to itself.
    let [ended, _other] = tasks;
    drop(ended);
    node.gpu(0, "util 10");
    assert_eq!(current(&node, 2, BUSY), Some(0.1));
    node.spend(0, 1000);
    let second = node.epilog(2);
    assert_near(total(&second, ENERGY), 399.995, 0.005);
    for job in [first, second] {
        assert_eq!(
            (&job["gpus"][0]["shared"], &job["metrics"][ENERGY]["apportioned"]),
            (&true.into(), &true.into())
        );
        assert!(job["gpus"][0]["share"].as_f64() < Some(1.0));
        assert_eq!(job["status"], "complete");
    }
}

#[test]
fn shares_of_jobs_that_come_and_go_add_up_to_the_board() {
    let node = Node::with_gpus(1);
    for (job, joules) in [(1, 100), (2, 300), (3, 600)] {
        node.prolog(job, "0");
        node.spend(0, joules);
    }
    let shares = [(2, 800), (1, 900), (3, 900)].map(|(job, joules)| {
        let share = total(&node.epilog(job), ENERGY);
        node.spend(0, joules);
        share
    });
    shares
        .iter()
        .zip([200.0, 400.0, 300.0])
        .for_each(|(share, expected)| assert_near(*share, expected, 0.01));
    assert!(shares.iter().sum::<f64>() <= 900.0);
}

#[test]
fn estimated_shares_add_up_to_no_more_than_the_board() {
    let node = Node::with_gpus(1);
    node.gpu(0, "energy unset\npower 700000");
    let _tasks = two_jobs(&node);
    node.run_for(1, 0.5);
    assert_near(current(&node, 2, POWER).unwrap(), 100.0, 0.01);
    let (second, first) = (node.epilog(2), node.epilog(1));
    let board = 700.0 * first["elapsed_seconds"].as_f64().unwrap();
    let sum = total(&first, ENERGY) + total(&second, ENERGY);
    assert!((0.5 * board..=board + 0.01).contains(&sum), "{sum} J of {board} J");
    assert_eq!(second["metrics"][ENERGY]["source"], "estimated");
}

#[test]
fn mps_clients_have_their_memory_but_no_invented_utilisation() {
    let node = Node::with_gpus(1);
    for job in [1, 2] {
        node.hook("prolog", job, "0").env("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "50").out();
        assert_eq!(node.report(job)["gpus"][0]["shared"], true);
    }
    std::os::unix::fs::symlink("/bin/sh", node.path("nvidia-cuda-mps-server")).unwrap();
    let server = node.task("mps", &[], "exec ./nvidia-cuda-mps-server -c 'touch serving; sleep 600; :'");
    eventually("the server", || node.path("serving").exists().then_some(()));
    let clients = [start_rank(&node, 1, 0), start_rank(&node, 2, 0)];
    let [first, second] = [0, 1].map(|job| clients[job].pid());
    node.gpu(
        0,
        &format!(
            "util 90\nprocess {} 1000 90\nmps_process {first} {}\nmps_process {second} {GIB}",
            server.pid(),
            2 * GIB
        ),
    );
    node.run_for(1, 0.1);
    assert_eq!([1, 2].map(|job| current(&node, job, BUSY)), [None; 2]);
    assert_eq!([1, 2].map(|job| current(&node, job, MEMORY)), [2, 1].map(|gib| Some((gib * GIB) as f64)));
    node.spend(0, 1000);
    let jobs = [1, 2].map(|job| node.epilog(job));
    assert_eq!(jobs.each_ref().map(|job| total(job, ENERGY)), [500.0; 2]);
    assert_eq!(codes(&jobs[0]), [""; 0]);
}

#[test]
fn only_slurms_configuration_marks_a_lone_job_as_shared() {
    let node = Node::with_gpus(2);
    node.prolog(3, "1");
    let cgroup = format!("{}/step_0/user/task_0", job_cgroup(3));
    let _task = start_task(&node, &cgroup, &[("SLURM_PROCID", "0"), ("SLURM_SHARDS_ON_NODE", "2")]);
    eventually("its rank", || (!node.report(3)["ranks"][0].is_null()).then_some(()));
    assert_eq!(node.epilog(3)["gpus"][0]["shared"], false);

    node.write("etc/gres.conf", "Name=gpu File=/dev/nvidia[0-1]\nName=shard Count=8\n");
    node.prolog(2, "0,1");
    assert_eq!(node.epilog(2)["gpus"][0]["shared"], false);
    node.prolog(1, "0");
    assert_eq!(node.report(1)["gpus"][0]["shared"], true);
    node.spend(0, 100);
    assert_eq!(total(&node.epilog(1), ENERGY), 100.0);
}
