//! Hung and lost GPUs, and letting go of the driver.

use serde_json::json;

use super::*;
use crate::support::*;

fn series(node: &Node, name: &str) -> Option<f64> {
    let prefix = format!("gpuacct_sampler_{name} ");
    node.read("prom/gpuacct.prom").lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
}

fn wait_for_stuck_calls(node: &Node, count: f64) {
    eventually("the stuck calls", || (series(node, "stuck_driver_calls") == Some(count)).then_some(()));
}

/// One for each call that is stuck, and one more while the driver is open.
fn wait_for_readers(node: &Node, count: usize) {
    eventually(&format!("{count} reader threads"), || {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", node.sampler_pid()?)).ok()?.flatten();
        let names = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("comm")).ok());
        (names.filter(|name| name.trim() == "gpu-reader").count() == count).then_some(())
    });
}

/// The textfile keeps the sampler alive between jobs.
fn monitored(gpus: u32) -> Node {
    let node = Node::with_gpus(gpus);
    shorten_timeouts(&node);
    node.configure("prometheus.textfile_dir = \"prom\"");
    node
}

#[test]
fn a_hung_gpu_shows_in_the_textfile_and_costs_only_its_own_coverage() {
    let node = monitored(2);
    node.script("gpu0 util 80\ngpu1 util 30");
    node.prolog(1, "0,1");
    node.spend(0, 100);
    node.report(1);
    node.gpu(0, "all hang");
    wait_for_stuck_calls(&node, 1.0);
    let (beat, before) = (series(&node, "heartbeat_timestamp_seconds").unwrap(), node.report(1));
    node.run_for(1, 0.3);
    assert!(series(&node, "heartbeat_timestamp_seconds").unwrap() > beat);
    assert_eq!(current(&node, 1, BUSY), None);
    wait_for_readers(&node, 2);

    let job = node.epilog(1);
    let [hung, sound] = [0, 1].map(|gpu| &job["gpus"][gpu]);
    assert_eq!(figure(hung, BUSY, "samples"), figure(&before["gpus"][0], BUSY, "samples"));
    assert_eq!((figure(hung, BUSY, "mean"), total(hung, ENERGY)), (0.8, 100.0));
    assert!(figure(hung, BUSY, "coverage") < 0.9);
    assert_eq!((event_kinds(hung), event_kinds(sound).len()), (vec!["unresponsive"], 0));
    assert_eq!(figure(sound, BUSY, "coverage"), 1.0);
    assert_eq!(job["status"], "partial");
    fitting(node.text_report(1));

    node.gpu(0, "all ok");
    eventually("the driver closed", || (!node.holds_driver()).then_some(()));
}

#[test]
fn threads_do_not_pile_up_on_a_gpu_that_stays_hung() {
    let node = monitored(2);
    node.gpu(0, "all hang");
    for job in 1..=4 {
        node.prolog(job, "GPU-1");
        node.spend(1, u64::from(10 * job));
        assert_eq!(total(&node.epilog(job), ENERGY), 10.0);
    }
    wait_for_readers(&node, 2);
    node.gpu(0, "all ok");
    wait_for_readers(&node, 0);
    node.prolog(5, "GPU-0");
    assert_eq!(node.epilog(5)["status"], "complete");
}

#[test]
fn a_gpu_that_hangs_between_jobs_is_the_unresponsive_card_in_health() {
    let node = Node::with_gpus(2);
    shorten_timeouts(&node);
    node.prolog(1, "0,1");
    node.epilog(1);
    node.gpu(1, "all hang");
    node.prolog(2, "1");
    assert_eq!(event_kinds(&node.epilog(2)["gpus"][0]), ["unresponsive"]);
    let health = node.gpuacct(&["health", "--format", "json"]).json();
    let card = |card: &Value| json!([card["gpu"], card["uuid"], card["verdict"], card["reasons"][0]["code"]]);
    assert_eq!(
        json!(Vec::from_iter(items(&health["cards"]).iter().map(card))),
        json!([[1, "GPU-1", "suspect", "unresponsive"], [0, "GPU-0", "ok", null]])
    );
}

#[test]
fn jobs_without_gpus_add_no_readings_to_a_neighbour_and_take_none_of_its_cpu_energy() {
    let node = Node::with_gpus(1);
    let rapl = |name, value: &str| node.write(&format!("sys/class/powercap/intel-rapl:0/{name}"), value);
    rapl("name", "package-0\n");
    rapl("energy_uj", "0\n");
    node.configure("interval = \"30s\"");
    node.script("system calls 1");
    let began = std::time::Instant::now();
    node.prolog(1, "0");
    for job in 2..12 {
        node.prolog(job, "");
        rapl("energy_uj", &format!("{job}000000\n"));
        node.hook("epilog", job, "").out();
    }
    // The neighbour's own schedule has four readings in its first second, and then one in each.
    assert!(calls(&node, "GetPowerUsage") as u64 <= 4 + began.elapsed().as_secs());
    let job = node.epilog(1);
    assert_eq!(
        (total(&job, "cpu_energy_joules"), figure(&job, "cpu_energy_joules", "coverage")),
        (11.0, 1.0)
    );
    assert_eq!(total(&node.report(11), "cpu_energy_joules"), 1.0);
}

#[test]
fn a_driver_that_hangs_at_init_is_taken_up_when_it_answers() {
    let node = monitored(1);
    node.script("system init hang\ngpu0 util 60");
    node.prolog(1, "0");
    wait_for_stuck_calls(&node, 1.0);
    assert_eq!(series(&node, "last_gpu_reading_timestamp_seconds"), None);
    assert_lacks(&node.report(1), BUSY);
    assert_has(&node.syslog(), "job 1: the driver does not answer");
    node.script("system init ok");
    eventually("a reading", || current(&node, 1, BUSY));
    wait_for_stuck_calls(&node, 0.0);
    node.spend(0, 40);
    let job = node.epilog(1);
    assert_eq!((figure(&job, BUSY, "mean"), &job["status"]), (0.6, &"partial".into()));
    assert!(!node.holds_driver());
    fitting(node.text_report(1));
}

#[test]
fn one_lost_gpu_leaves_three_full_rows_and_one_line_in_the_log() {
    let node = Node::with_gpus(4);
    node.prolog(1, "0,1,2,3");
    (0..4).for_each(|gpu| node.spend(gpu, 100));
    node.run_for(1, 0.2);
    node.gpu(0, "all error 15");
    node.run_for(1, 0.5);
    (0..4).for_each(|gpu| node.spend(gpu, 300));
    let job = node.epilog(1);
    let (lost, others) = items(&job["gpus"]).split_first().unwrap();
    assert_eq!((event_kinds(lost), &lost["uuid"]), (vec!["lost"], &"GPU-0".into()));
    assert!(total(lost, ENERGY) <= 100.0);
    for gpu in others {
        assert_eq!((total(gpu, ENERGY), figure(gpu, BUSY, "coverage")), (300.0, 1.0));
    }
    assert_eq!((&job["status"], codes(&job)[0]), (&"partial".into(), "gpu-lost"));
    assert_eq!(
        node.syslog().lines().filter(|line| line.contains("sampler:") && line.contains("lost")).count(),
        1
    );
    fitting(node.text_report(1));
}

#[test]
fn a_gpu_that_was_lost_before_the_job_is_still_a_row() {
    let node = Node::with_gpus(2);
    node.gpu(0, "all error 15");
    node.prolog(1, "0,1");
    node.spend(1, 50);
    let job = node.epilog(1);
    assert_eq!((event_kinds(&job["gpus"][0]), total(&job["gpus"][1], ENERGY)), (vec!["lost"], 50.0));
    assert_has(&fitting(node.text_report(1)), "GPU 0 on n1");
}

#[test]
fn the_driver_is_closed_when_the_last_gpu_job_s_epilog_returns() {
    let node = monitored(2);
    node.prolog(3, "");
    assert!(!node.holds_driver());
    node.prolog(1, "0");
    node.prolog(2, "1");
    node.epilog(1);
    assert!(node.holds_driver());
    node.hook("epilog", 2, "").out();
    assert!(node.sampler_pid().is_some() && !node.holds_driver());
}

#[test]
fn a_release_lets_a_gpu_be_reset_under_running_jobs() {
    let node = Node::with_gpus(2);
    node.prolog(1, "0,1");
    node.spend(0, 400);
    node.run_for(1, 0.5);
    assert_has(&fitting(node.gpuacct(&["driver", "release"]).out()), "15m");
    node.run_for(1, 0.1);
    assert!(!node.holds_driver());
    assert_eq!(current(&node, 1, BUSY), None);
    node.gpu(0, "energy 25000");
    node.spend(1, 900);
    node.gpuacct(&["driver", "resume"]).out();
    assert!(node.holds_driver());
    let job = node.epilog(1);
    let [reset, other] = [0, 1].map(|gpu| &job["gpus"][gpu]);
    assert_eq!((total(reset, ENERGY), total(other, ENERGY)), (425.0, 900.0));
    assert_eq!(
        (event_kinds(reset), event_kinds(other)),
        (vec!["released", "counter-reset"], vec!["released"])
    );
    assert!(figure(other, BUSY, "coverage") < 1.0);
    fitting(node.text_report(1));
}

#[test]
fn a_job_that_starts_during_a_release_says_so_and_the_release_runs_out() {
    let node = Node::with_gpus(1);
    node.gpuacct(&["driver", "release"]).out();
    node.prolog(1, "0");
    assert!(!node.holds_driver());
    assert_eq!(event_kinds(&node.report(1)["gpus"][0]), ["released"]);
    node.gpuacct(&["driver", "release", "--for", "100ms"]).out();
    assert_eq!(eventually("a reading", || current(&node, 1, POWER)), 50.0);
}

#[test]
fn a_release_fails_while_a_call_is_stuck() {
    let node = monitored(1);
    node.prolog(1, "0");
    node.gpu(0, "all hang");
    wait_for_stuck_calls(&node, 1.0);
    assert_has(&node.gpuacct(&["driver", "release"]).complaint(), "still holds the driver");
}
