//! Hook events that reach the sampler long after their hooks have given up.

use std::fs;

use serde_json::Value;

use super::rig::Rig;
use crate::support::{Run, eventually, figure, items};

/// The event of a hook for job 1 that ran against another runtime directory, and where it belongs.
pub fn withheld_event(rig: &Rig, which: &str, restarts: u32) -> (String, Value) {
    let config = rig.read("gpuacct.toml").replace("\"run\"", "\"elsewhere\"").replace("\"20s\"", "\"100ms\"");
    rig.write("delayed.toml", config);
    rig.write("elsewhere/supervisor.lock", "");
    let no_sampler = fs::File::open(rig.path("elsewhere/supervisor.lock")).unwrap();
    no_sampler.lock().unwrap();
    let mut hook = rig.hook(which, 1, "0");
    hook.env("GPUACCT_CONFIG", rig.path("delayed.toml"))
        .env("SLURM_JOB_RESTART_COUNT", restarts.to_string())
        .out();
    let mut logged = String::new();
    eventually("the worker give up", || {
        logged += &rig.syslog();
        logged.contains("did not answer").then_some(())
    });
    let name = rig.files_in("elsewhere/inbox").remove(0);
    (
        format!("run/inbox/{name}"),
        serde_json::from_str(&rig.read(&format!("elsewhere/inbox/{name}"))).unwrap(),
    )
}

#[test]
fn a_late_epilog_takes_in_nothing_from_after_its_stamp() {
    let rig = Rig::with_gpus(1);
    rig.prolog(1, "0");
    rig.spend(0, 70);
    rig.report(1);
    let (name, event) = withheld_event(&rig, "epilog", 0);
    rig.spend(0, 9000);
    rig.gpu(0, "util 100");
    rig.run_for(1, 0.2);
    rig.write(&name, event.to_string());
    rig.assert_energies(&[70.0]);
    let job = rig.report(1);
    assert_eq!(figure(&job, "gpu_utilization_ratio", "max"), 0.0);
    assert_eq!(
        (&job["status"], &job["nodes"][0]["notes"][0]["code"]),
        (&"partial".into(), &"late-snapshot".into())
    );
    assert!(!rig.gpuacct(&["samples", "1"]).out().contains("1009000"));
}

#[test]
fn a_late_epilog_never_closes_the_next_attempt() {
    let rig = Rig::with_gpus(1);
    rig.prolog(1, "0");
    let (name, event) = withheld_event(&rig, "epilog", 1);
    rig.hook("prolog", 1, "0").env("SLURM_JOB_RESTART_COUNT", "1").out();
    rig.write(&name, event.to_string());
    rig.run_for(1, 0.2);
    let states: Vec<_> = rig.attempts(1).iter().map(|job| job["status"].clone()).collect();
    assert_eq!(states, ["partial", "running"]);
}

#[test]
fn a_prolog_that_arrives_after_its_epilog_opens_nothing() {
    let rig = Rig::with_gpus(1);
    rig.prolog(2, "");
    let (name, event) = withheld_event(&rig, "prolog", 0);
    rig.hook("epilog", 1, "0").out();
    rig.write(&name, event.to_string());
    rig.run_for(2, 0.2);
    let jobs = rig.gpuacct(&["1", "--all", "--format", "json"]).json();
    assert_eq!(items(&jobs).iter().map(|job| &job["status"]).collect::<Vec<_>>(), ["partial"]);
}
