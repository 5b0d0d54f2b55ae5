//! CPU time, memory, out-of-memory kills and I/O from a job's cgroup.

use std::fs;
use std::io::Write;

use nix::unistd::getuid;
use serde_json::Value;

use super::processes::*;
use crate::node::{Node, job_cgroup};
use crate::support::*;

fn v1(controller: &str, file: &str) -> String {
    format!("cgroup/{controller}/slurm/uid_{}/job_1/{file}", getuid())
}

fn v2(file: &str) -> String {
    format!("cgroup/{}/{file}", job_cgroup(1))
}

fn finish(node: &Node) -> Value {
    node.prolog(1, "");
    node.run_for(1, 0.0);
    node.epilog(1)
}

#[test]
fn page_cache_is_not_counted_as_need() {
    let [anonymous, shared, cache, limit] = [1, 2, 2 + 7, 10].map(|gib| gib * GIB);
    let v1_stat = format!(
        "cache 0\nrss 0\ntotal_cache {cache}\ntotal_rss_huge 0\ntotal_rss {anonymous}\ntotal_shmem {shared}\n"
    );
    let v2_stat = format!("anon_thp 0\nanon {anonymous}\nfile_mapped 0\nfile {cache}\nshmem {shared}\n");
    for (stat_file, stat, limit_file, no_limit) in [
        (
            v1("memory", "memory.stat"),
            v1_stat,
            v1("memory", "memory.limit_in_bytes"),
            "9223372036854771712\n",
        ),
        (v2("memory.stat"), v2_stat, v2("memory.max"), "max\n"),
    ] {
        for (written, expected) in [(&*format!("{limit}\n"), Some(limit)), (no_limit, None)] {
            let node = Node::with_gpus(0);
            node.write(&stat_file, &stat);
            node.write(&limit_file, written);
            let job = finish(&node);
            assert_eq!(figure(&job, "memory_used_bytes", "max"), 3.0 * GIB as f64);
            assert_eq!(figure(&job, "memory_cache_bytes", "max"), 7.0 * GIB as f64);
            assert_eq!(job["nodes"][0]["memory_limit_bytes"].as_u64(), expected);
        }
    }
}

#[test]
fn v2_counts_kills_and_io() {
    let node = Node::with_gpus(0);
    node.write(&v2("memory.events"), "max 9\noom 3\noom_kill 2\noom_group_kill 0\n");
    node.write(
        &v2("io.stat"),
        "8:0 rbytes=100 wbytes=20 rios=1 wios=1 dbytes=7\n259:0 rbytes=1000 wbytes=300\n",
    );
    let job = finish(&node);
    let totals = ["oom_kills", "io_read_bytes", "io_write_bytes"].map(|metric| figure(&job, metric, "total"));
    assert_eq!((totals, codes(&job)[0]), ([2.0, 1100.0, 320.0], "out-of-memory"));
}

#[test]
fn v1_remembers_kills_in_steps_that_are_gone() {
    let node = Node::with_gpus(0);
    let control = |kills: u32| format!("oom_kill_disable 0\nunder_oom 0\noom_kill {kills}\n");
    node.write(&v1("memory", "memory.oom_control"), control(0));
    node.prolog(1, "");
    await_figure(&node, 1, "oom_kills", "total", 0.0);
    node.write(&v1("memory", "step_0/task_1/memory.oom_control"), control(2));
    await_figure(&node, 1, "oom_kills", "total", 2.0);
    fs::remove_dir_all(node.path(&v1("memory", "step_0"))).unwrap();
    node.write(&v1("memory", "step_1/task_0/memory.oom_control"), control(1));
    assert_eq!(figure(&node.epilog(1), "oom_kills", "total"), 3.0);
}

#[test]
fn v1_takes_io_from_the_processes() {
    let node = Node::with_gpus(0);
    node.configure(OWN_PROC);
    let step = v1("freezer", "step_0").replace("cgroup/", "");
    let _tasks = [1000, 20].map(|bytes| {
        let task = node.task(&step, &[], "exec sleep 600");
        let io = format!(
            "rchar: 9\nwchar: 9\nsyscr: 9\nsyscw: 9\nread_bytes: {bytes}\nwrite_bytes: {}\ncancelled_write_bytes: 0\n",
            3 * bytes
        );
        override_proc_files(&node, task.pid(), &[("io", &io)]);
        task
    });
    let job = finish(&node);
    assert_eq!(
        ["io_read_bytes", "io_write_bytes"].map(|metric| figure(&job, metric, "total")),
        [1020.0, 3060.0]
    );
}

#[test]
fn v1_cpu_time_adds_up_over_steps_between_which_the_cgroup_went_away() {
    let node = Node::with_gpus(0);
    node.prolog(1, "");
    for (seconds, total) in [(5, 5.0), (8, 13.0), (2, 15.0)] {
        node.write(&v1("cpuacct", "cpuacct.usage"), format!("{seconds}000000000\n"));
        await_figure(&node, 1, "cpu_seconds", "total", total);
        // Moved and not removed, so that its inode is not reused. A real cgroup's never is.
        fs::rename(node.path(&v1("cpuacct", "")), node.path(&format!("gone-{seconds}"))).unwrap();
    }
    node.run_for(1, 0.5);
    let job = node.epilog(1);
    assert_eq!(figure(&job, "cpu_seconds", "total"), 15.0);
    assert!(figure(&job, "cpu_seconds", "coverage") < 1.0);
}

#[test]
fn v2_leaves_out_the_cpu_time_of_slurmstepd_also_after_its_step() {
    let node = Node::with_gpus(0);
    // Overwritten in place, as the kernel's files are, because the sampler holds them open.
    let count = |dir: &str, seconds: u32| {
        fs::create_dir_all(node.path(&v2(dir))).unwrap();
        let mut file = fs::OpenOptions::new();
        let mut file = file
            .create(true)
            .truncate(false)
            .write(true)
            .open(node.path(&v2(&format!("{dir}/cpu.stat"))))
            .unwrap();
        file.write_all(format!("usage_usec {seconds:03}000000\n").as_bytes()).unwrap();
    };
    count("step_batch/slurm", 1);
    count("step_0/slurm", 2);
    count("", 13);
    node.prolog(1, "");
    await_figure(&node, 1, "cpu_seconds", "total", 10.0);
    // The daemon's count runs ahead of the job's for a moment.
    count("step_0/slurm", 4);
    assert_eq!(figure(&node.report(1), "cpu_seconds", "total"), 10.0);
    fs::remove_dir_all(node.path(&v2("step_0"))).unwrap();
    node.report(1);
    count("", 20);
    assert_eq!(figure(&node.epilog(1), "cpu_seconds", "total"), 15.0);
}

#[test]
fn a_job_that_was_not_seen_has_no_cpu_time_rather_than_zero() {
    for has_fresh_cgroup in [false, true] {
        let node = Node::with_gpus(0);
        if has_fresh_cgroup {
            node.write(&v2("cpu.stat"), "usage_usec 0\n");
        }
        let job = finish(&node);
        assert_eq!(job["metrics"], serde_json::json!({}));
    }
}

#[test]
fn each_node_takes_its_own_count_of_cores() {
    let node = Node::with_gpus(0);
    let cases = [
        ("n[1-3]", "4(x2),1", 4),
        ("m[8-9],n1", "4(x2),1", 1),
        ("m1,n[0-1]", "2,16(x2)", 16),
        ("n1", "64", 64),
    ];
    for (job, (nodes, cpus, expected)) in (1..).zip(cases) {
        node.hook("prolog", job, "").env("SLURM_NODELIST", nodes).env("SLURM_JOB_CPUS_PER_NODE", cpus).out();
        assert_eq!(node.epilog(job)["nodes"][0]["cpus"], expected, "{nodes} {cpus}");
    }
}
