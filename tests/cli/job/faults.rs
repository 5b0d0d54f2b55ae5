//! Whatever is broken, a hook exits 0, says why, and loses no more than it must.

use std::fs;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use rusqlite::Connection;
use serde_json::Value;

use crate::node::Node;
use crate::support::{GPUACCT, Run, assert_has, csv_rows, eventually, figure, items, text};

const ENERGY: &str = "gpu_energy_joules";

fn finished(node: &Node, job: u32) -> Value {
    let report = || {
        serde_json::from_slice::<Value>(
            &node.gpuacct(&[&job.to_string(), "--format", "json"]).output().ok()?.stdout,
        )
        .ok()
    };
    eventually("the finished record", || {
        report().map(|mut jobs| jobs[0].take()).filter(|job| job["status"] != "running")
    })
}

fn lock(node: &Node, name: &str) -> Connection {
    let connection = Connection::open(node.path(name)).unwrap();
    connection.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
    connection.execute_batch("BEGIN EXCLUSIVE").unwrap();
    connection
}

#[test]
fn bad_input_to_a_hook_is_logged_and_exits_0() {
    let node = Node::with_gpus(1);
    let cases: [(Command, &str); 3] = [
        (node.gpuacct(&["prolog"]), "SLURM_JOB_ID is not set"),
        (node.gpuacct(&["epilog", "--job-id", "../x"]), "\"../x\" is not a job ID"),
        (node.gpuacct(&["prolog", "--bogus"]), "--bogus"),
    ];
    for (mut hook, cause) in cases {
        assert_has(&text(&hook.exits(0).stderr), cause);
        assert_has(&node.syslog(), cause);
    }
    assert_has(&node.read("state/gpuacct.log"), "prolog: SLURM_JOB_ID is not set");
}

#[test]
fn a_broken_configuration_reaches_syslog() {
    let node = Node::with_gpus(1);
    node.configure("interval = soon");
    for hook in ["prolog", "epilog"] {
        node.hook(hook, 1, "0").exits(0);
        let logged = node.syslog();
        assert_has(&logged, "gpuacct.toml");
        assert_has(&logged, "interval = soon");
    }
}

#[test]
fn a_misspelt_key_is_logged_and_the_job_recorded() {
    let node = Node::with_gpus(1);
    node.configure("intervall = \"1s\"");
    node.prolog(1, "0");
    node.hook("epilog", 1, "0").out();
    assert_has(&node.read("state/gpuacct.log"), "unknown key `intervall`; the nearest is `interval`");
    node.write("gpuacct.toml", node.read("gpuacct.toml").replace("intervall", "# "));
    assert_eq!(node.report(1)["status"], "complete");
}

#[test]
fn a_hook_returns_though_its_configuration_never_opens() {
    let node = Node::with_gpus(0);
    nix::unistd::mkfifo(&node.path("stuck.toml"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let output = node.hook("prolog", 1, "").env("GPUACCT_CONFIG", node.path("stuck.toml")).exits(0);
    assert_has(&text(&output.stderr), "gave up waiting at the deadline");
    // The worker is still there, and finishes once it can.
    let mut pipe = fs::File::create(node.path("stuck.toml")).unwrap();
    node.write("stuck.toml", "not toml");
    std::io::Write::write_all(&mut pipe, b"not toml").unwrap();
    drop(pipe);
    let mut logged = String::new();
    eventually("the worker's complaint", || {
        logged += &node.syslog();
        logged.contains("stuck.toml").then_some(())
    });
}

#[test]
fn the_hook_scripts_exit_0_without_the_binary_and_with_a_failing_one() {
    let node = Node::with_gpus(0);
    for script in ["prolog", "epilog"] {
        let source = fs::read_to_string(format!("{}/slurm/{script}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        // Whatever this machine has installed must not be found.
        let redirected = source.replace("/usr/local/bin:/usr/bin:/bin", &node.path("bin").to_string_lossy());
        assert_ne!(redirected, source);
        let run = || Command::new("/bin/sh").args(["-c", &redirected]).env_clear().exits(0);
        let _ = fs::remove_file(node.path("bin/gpuacct"));
        run();
        fs::create_dir_all(node.path("bin")).unwrap();
        std::os::unix::fs::symlink("/bin/ls", node.path("bin/gpuacct")).unwrap();
        assert_has(&text(&run().stderr), script);
    }
}

#[test]
fn locked_databases_delay_the_record_but_not_the_figures() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    let locks = [lock(&node, "state/store.db"), lock(&node, "state/archive.db")];
    node.spend(0, 70);
    assert_has(&text(&node.hook("epilog", 1, "0").exits(0).stderr), "database is locked");
    node.prolog(2, "0");
    node.spend(0, 1070);
    node.hook("epilog", 2, "0").out();
    drop(locks);
    assert_eq!([1, 2].map(|job| figure(&finished(&node, job), ENERGY, "total")), [70.0, 1000.0]);
    assert_has(&node.read("state/gpuacct.log"), "store.db: database is locked");
    node.wait_for_sampler_to_exit();
    assert_eq!(fs::read_dir(node.path("run/inbox")).unwrap().count(), 0);
}

#[test]
fn a_record_waits_in_the_outbox_through_a_samplers_death() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    let archive = lock(&node, "state/archive.db");
    node.spend(0, 70);
    node.hook("epilog", 1, "0").out();
    kill(node.sampler_pid().unwrap(), Signal::SIGKILL).unwrap();
    drop(archive);
    let job = finished(&node, 1);
    assert_eq!((&job["status"], figure(&job, ENERGY, "total")), (&"complete".into(), 70.0));
}

#[test]
fn an_unusable_state_directory_loses_nothing_once_mended() {
    let node = Node::with_gpus(1);
    node.write("state", "a file where the directory belongs");
    assert_has(&text(&node.hook("prolog", 1, "0").exits(0).stderr), "store.db");
    node.spend(0, 70);
    node.hook("epilog", 1, "0").exits(0);
    assert_has(&node.syslog(), "store.db");
    fs::remove_file(node.path("state")).unwrap();
    assert_eq!(figure(&finished(&node, 1), ENERGY, "total"), 70.0);
    assert!(
        csv_rows(&eventually("the samples", || {
            Some(text(&node.gpuacct(&["samples", "1"]).output().ok()?.stdout)).filter(|csv| !csv.is_empty())
        }))
        .iter()
        .any(|row| row[ENERGY] == "1000070")
    );
}

#[test]
fn a_corrupt_store_is_set_aside_and_the_next_job_recorded() {
    let node = Node::with_gpus(1);
    let rubbish = "not a database ".repeat(500);
    node.write("state/store.db", &rubbish);
    node.prolog(1, "0");
    node.spend(0, 70);
    assert_eq!(figure(&node.epilog(1), ENERGY, "total"), 70.0);
    let names = fs::read_dir(node.path("state"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let aside = names.filter(|name| name.starts_with("store.db.corrupt-")).min().unwrap();
    assert_eq!(node.read(&format!("state/{aside}")), rubbish);
    assert_has(&node.read("state/gpuacct.log"), &aside);
}

#[test]
fn data_from_a_newer_release_is_refused_by_name() {
    let node = Node::with_gpus(1);
    for job in [1, 2] {
        node.prolog(job, "0");
        node.epilog(job);
    }
    node.wait_for_sampler_to_exit();
    let archive = Connection::open(node.path("state/archive.db")).unwrap();
    archive.execute("UPDATE records SET version = 9 WHERE job_id = '1'", []).unwrap();
    assert_has(&node.gpuacct(&["1"]).complaint(), "job 1 on n1: format version 9 is from a newer gpuacct");
    assert_eq!(node.gpuacct(&["list", "-anP", "-o", "jobid"]).out(), "2\n");
    archive.pragma_update(None, "user_version", 9).unwrap();
    assert_has(&node.gpuacct(&["2"]).complaint(), "archive.db: format version 9 is from a newer gpuacct");
}

#[test]
fn a_killed_sampler_is_back_by_itself_and_energy_stays_exact() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    node.spend(0, 10);
    node.run_for(1, 0.2);
    let first = node.sampler_pid().unwrap();
    kill(first, Signal::SIGSTOP).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(1));
    node.spend(0, 25);
    kill(first, Signal::SIGKILL).unwrap();
    eventually("another sampler", || node.sampler_pid().filter(|pid| *pid != first));
    node.spend(0, 70);
    let job = node.epilog(1);
    assert_eq!((figure(&job, ENERGY, "total"), figure(&job, ENERGY, "coverage")), (70.0, 1.0));
    let unseen =
        job["elapsed_seconds"].as_f64().unwrap() * (1.0 - figure(&job, "gpu_power_watts", "coverage"));
    assert!(unseen > 0.99, "{unseen}");
    assert_eq!(job["nodes"][0]["notes"][0]["code"], "sampler-restarted");
}

/// Takes the notice of a hook that ran against another runtime directory, as if it were held up.
fn delayed_notice(node: &Node, which: &str, restarts: u32) -> impl FnOnce() + use<> {
    let config =
        node.read("gpuacct.toml").replace("\"run\"", "\"elsewhere\"").replace("\"20s\"", "\"100ms\"");
    node.write("delayed.toml", config);
    node.write("elsewhere/supervisor.lock", "");
    let no_sampler = fs::File::open(node.path("elsewhere/supervisor.lock")).unwrap();
    no_sampler.lock().unwrap();
    let mut hook = node.hook(which, 1, "0");
    hook.env("GPUACCT_CONFIG", node.path("delayed.toml"))
        .env("SLURM_JOB_RESTART_COUNT", restarts.to_string())
        .out();
    let mut logged = String::new();
    eventually("the worker give up", || {
        logged += &node.syslog();
        logged.contains("did not answer").then_some(())
    });
    let notice = fs::read_dir(node.path("elsewhere/inbox")).unwrap().next().unwrap().unwrap();
    let target = node.path("run/inbox").join(notice.file_name());
    move || fs::rename(notice.path(), target).unwrap()
}

#[test]
fn a_late_epilog_takes_in_nothing_from_after_its_stamp() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    node.spend(0, 70);
    node.report(1);
    let deliver = delayed_notice(&node, "epilog", 0);
    node.spend(0, 9000);
    node.gpu(0, "util 100");
    node.run_for(1, 0.2);
    deliver();
    let job = finished(&node, 1);
    assert_eq!((figure(&job, ENERGY, "total"), figure(&job, "gpu_utilization_ratio", "max")), (70.0, 0.0));
    assert_eq!(
        (&job["status"], &job["nodes"][0]["notes"][0]["code"]),
        (&"partial".into(), &"late-snapshot".into())
    );
    assert!(!node.gpuacct(&["samples", "1"]).out().contains("1009000"));
}

#[test]
fn a_late_epilog_never_closes_the_next_attempt() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    let deliver = delayed_notice(&node, "epilog", 1);
    node.hook("prolog", 1, "0").env("SLURM_JOB_RESTART_COUNT", "1").out();
    deliver();
    node.run_for(1, 0.2);
    let states: Vec<_> = node.attempts(1).iter().map(|job| job["status"].clone()).collect();
    assert_eq!(states, ["partial", "running"]);
}

#[test]
fn a_prolog_that_arrives_after_its_epilog_opens_nothing() {
    let node = Node::with_gpus(1);
    node.prolog(2, "");
    let deliver = delayed_notice(&node, "prolog", 0);
    node.hook("epilog", 1, "0").out();
    deliver();
    node.run_for(2, 0.2);
    let jobs = node.gpuacct(&["1", "--all", "--format", "json"]).json();
    assert_eq!(items(&jobs).iter().map(|job| &job["status"]).collect::<Vec<_>>(), ["partial"]);
}

#[test]
fn a_long_run_is_taken_up_from_its_checkpoint() {
    let node = Node::with_gpus(1);
    node.configure("interval = \"10ms\"");
    node.prolog(1, "0");
    node.gpu(0, "util 77");
    node.report(1);
    node.gpu(0, "util 5");
    let store = Connection::open(node.path("state/store.db")).unwrap();
    let count = |sql| store.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap();
    eventually("a checkpoint", || (count("SELECT count(*) FROM checkpoints") == 1).then_some(()));
    node.spend(0, 70);
    let readings = node.report(1)["nodes"][0]["readings"].as_u64().unwrap();
    let gpu_rows = || {
        csv_rows(&node.gpuacct(&["samples", "1"]).out()).iter().filter(|row| row["subject"] == "gpu").count()
    };
    assert!(readings >= 600 && gpu_rows() as u64 >= readings);

    // With the sealed readings gone, only the checkpoint can know of the early peak.
    store.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
    store.execute("DELETE FROM chunks WHERE sealed", []).unwrap();
    kill(node.sampler_pid().unwrap(), Signal::SIGKILL).unwrap();
    let job = node.epilog(1);
    assert_eq!((figure(&job, "gpu_utilization_ratio", "max"), figure(&job, ENERGY, "total")), (0.77, 70.0));
    assert!(job["nodes"][0]["readings"].as_u64() > Some(readings));
}

#[test]
fn old_samples_go_and_their_record_stays() {
    let node = Node::with_gpus(1);
    node.configure("retention.samples = \"1h\"");
    for job in [1, 2, 3] {
        node.prolog(job, "0");
        node.epilog(job);
        node.wait_for_sampler_to_exit();
        let store = Connection::open(node.path("state/store.db")).unwrap();
        store.execute("UPDATE runs SET touched = touched - 2000", []).unwrap();
    }
    assert_has(&node.gpuacct(&["samples", "1"]).complaint(), "retention.samples");
    assert_has(&node.gpuacct(&["samples", "2"]).out(), "GPU-0");
    assert_eq!(node.report(1)["status"], "complete");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    for args in [["report", "1"], ["samples", "1"], ["list", "-a"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(text(&node.gpuacct(&args).stdout(writer).exits(0).stderr), "", "{GPUACCT} {args:?}");
    }
}
