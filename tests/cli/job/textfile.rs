//! The file for node_exporter. The system tests hand it to the real one.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::node::Node;
use crate::support::{Run, assert_has, eventually};

const FILE: &str = "prom/gpuacct.prom";

fn exporting(gpus: u32, settings: &str) -> Node {
    let node = Node::with_gpus(gpus);
    node.configure(&format!("prometheus.textfile_dir = \"prom\"\n{settings}"));
    node
}

/// The value of each series of one name that has all of these labels.
fn values(node: &Node, name: &str, labels: &[&str]) -> Vec<f64> {
    let text = node.read(FILE);
    let is_wanted = |line: &&str| {
        line.split(['{', ' ']).next() == Some(name) && labels.iter().all(|label| line.contains(label))
    };
    text.lines().filter(is_wanted).map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn a_job_is_there_from_its_prolog_until_it_expires() {
    let node = exporting(1, "prometheus.keep_finished = \"4s\"");
    node.prolog(1, "0");
    assert_eq!(values(&node, "gpuacct_job_running", &["job_id=\"1\""]), [1.0]);
    node.gpu(0, "util 60");
    node.spend(0, 500);
    eventually("new figures", || {
        (values(&node, "gpuacct_current_gpu_utilization_ratio", &[]) == [0.6]).then_some(())
    });
    node.hook("epilog", 1, "0").out();
    assert_eq!(values(&node, "gpuacct_gpu_energy_joules", &["uuid=\"GPU-0\""]), [500.0]);
    assert_eq!(values(&node, "gpuacct_job_running", &[]), [0.0]);
    let text = node.read(FILE);
    assert!(!text.contains("gpuacct_current_") && !text.contains("alice"), "{text}");

    node.wait_for_sampler_to_exit();
    assert!(!node.read(FILE).contains("job_id"));
    assert_eq!(values(&node, "gpuacct_sampler_heartbeat_timestamp_seconds", &[]).len(), 1);
    assert_eq!(fs::read_dir(node.path("prom")).unwrap().count(), 1);
}

#[test]
fn finished_jobs_survive_a_restart_of_the_sampler() {
    let node = exporting(1, "");
    node.prolog(1, "0");
    node.epilog(1);
    nix::sys::signal::kill(node.sampler_pid().unwrap(), nix::sys::signal::Signal::SIGTERM).unwrap();
    node.wait_for_sampler_to_exit();
    node.prolog(2, "0");
    assert_eq!(values(&node, "gpuacct_job_running", &[]), [0.0, 1.0]);
}

#[test]
fn ranks_and_names_are_opt_in() {
    for (settings, expected) in [("", 0), ("prometheus.ranks = true\nprometheus.labels = [\"user\"]", 1)] {
        let node = exporting(1, settings);
        node.prolog(1, "0");
        let _rank = node.rank(1, 5);
        node.report(1);
        assert_eq!(
            values(&node, "gpuacct_rank_cpu_seconds", &["rank=\"5\"", "launch=\"0\""]).len(),
            expected
        );
        assert_eq!(values(&node, "gpuacct_job_running", &["user=\"alice\""]).len(), expected);
    }
}

#[test]
fn the_cap_drops_whole_finished_jobs_before_running_ones() {
    let node = exporting(1, "prometheus.max_series = 90");
    for job in 1..=8 {
        node.prolog(job, "0");
        if job < 8 {
            node.epilog(job);
        }
    }
    node.report(8);
    assert!(node.read(FILE).lines().filter(|line| !line.starts_with('#')).count() <= 90);
    let shown = values(&node, "gpuacct_job_running", &[]);
    assert_eq!(shown, [0.0, 0.0, 1.0]);
    assert_eq!(values(&node, "gpuacct_gpu_energy_joules", &[]).len(), 3);
    assert_eq!(values(&node, "gpuacct_textfile_jobs_left_out", &[]), [5.0]);
    assert_has(&node.read(FILE), "job_id=\"1\"");
}

#[test]
fn a_reader_never_sees_a_torn_or_private_file() {
    let node = exporting(8, "hook_deadline = \"80s\"");
    let under_umask = |which: &str, job: u32| {
        let hook = node.hook(which, job, &(job - 1).to_string());
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "umask 077; exec \"$0\" \"$1\""]).arg(hook.get_program()).arg(which).env_clear();
        shell.envs(hook.get_envs().filter_map(|(name, value)| Some((name, value?)))).spawn().unwrap()
    };
    let all_at_once = |which| {
        let hooks: Vec<_> = (1..=8).map(|job| under_umask(which, job)).collect();
        hooks.into_iter().for_each(|mut hook| assert!(hook.wait().unwrap().success()));
    };
    all_at_once("prolog");
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                assert_eq!(node.path(FILE).metadata().unwrap().permissions().mode() & 0o777, 0o644);
                let text = node.read(FILE);
                let series: Vec<_> = text
                    .lines()
                    .filter(|line| !line.starts_with('#'))
                    .map(|line| line.rsplit_once(' ').unwrap().0)
                    .collect();
                assert_eq!(series.iter().collect::<HashSet<_>>().len(), series.len());
                assert_eq!(series.iter().filter(|name| name.starts_with("gpuacct_job_running{")).count(), 8);
                assert!(text.ends_with("gpuacct_textfile_jobs_left_out 0\n"));
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        });
        all_at_once("epilog");
        is_over.store(true, Ordering::Relaxed);
    });
    assert_eq!(values(&node, "gpuacct_job_running", &[]), [0.0; 8]);
    assert_eq!(node.path("prom").metadata().unwrap().permissions().mode() & 0o777, 0o755);
}

#[test]
fn a_failed_write_is_repeated_and_the_recovery_logged() {
    for (key, is_written_in_job) in
        [("prometheus.dcgm_mapping_dir", true), ("prometheus.textfile_dir", true), ("reports.dir", false)]
    {
        let node = Node::with_gpus(1);
        node.configure(&format!("{key} = \"blocked/out\""));
        node.write("blocked", "a file in the way");
        node.prolog(1, "0");
        if !is_written_in_job {
            node.epilog(1);
        }
        assert_has(&node.read("state/gpuacct.log"), "cannot write");
        std::fs::remove_file(node.path("blocked")).unwrap();
        eventually("the recovery", || node.read("state/gpuacct.log").contains("works again").then_some(()));
        assert!(node.path("blocked/out").read_dir().unwrap().count() > 0, "{key}");
    }
}
