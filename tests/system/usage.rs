//! `usage` and `capacity` against the real sacct and sinfo, and `usage` and `health` against promtool.

use std::fs::{self, File};
use std::process::Command;

use crate::lab::{Lab, Setup, slowly};
use crate::support::*;

#[test]
fn the_recorded_share_is_held_against_sacct() {
    // With the type tracked too, AllocTRES names each GPU twice.
    let lab =
        Lab::with(&Setup { slurm_conf: "AccountingStorageTRES=gres/gpu,gres/gpu:a100", ..Setup::default() });
    fs::create_dir(lab.path("spool")).unwrap();
    let [spool, archive] = ["spool", "central/archive.db"].map(|name| lab.path(name));
    lab.configure(&format!("cluster.deliver_to = {spool:?}\ncluster.archive = {archive:?}"));
    let recorded = lab.run_job(&["--nodes=2", "--gres=gpu:2"], "sleep 2");
    slowly("both nodes' records", || {
        lab.admin(&["gpuacct", "collect"]);
        let job = lab.attempts("ctl", "root", recorded).pop()?;
        (job["status"] == "complete" && job["state"] == "COMPLETED").then_some(())
    });
    // Nothing collects this one.
    let missed = lab.submit("bob", &["--gres=gpu:1"], "sleep 2");
    lab.wait(missed);
    assert_has(&lab.sacct(recorded, "AllocTRES"), "gres/gpu:a100=4");
    let seconds = |job| lab.sacct(job, "ElapsedRaw").parse::<f64>().unwrap();
    let (recorded, missed) = (4.0 * seconds(recorded), seconds(missed));

    let share = |options: &[&str]| {
        let usage = lab.command("ctl", "alice", &["gpuacct", "usage", "--format=json"]).args(options).json();
        ["recorded_gpu_seconds", "allocated_gpu_seconds"].map(|name| usage["slurm"][name].as_f64())
    };
    assert_eq!(share(&["-a"]), [Some(recorded), Some(recorded + missed)]);
    assert_eq!(share(&["-a", "-S", "2020-01-01", "-M", "lab"]), [Some(recorded), Some(recorded + missed)]);
    assert_eq!(share(&["-A", "physics"]), [Some(recorded); 2]);
    assert_eq!(share(&["-u", "bob", "-S", "2020-01-01"]), [Some(0.0), Some(missed)]);

    let capacity = lab.command("ctl", "alice", &["gpuacct", "capacity", "--format=json"]).json();
    let [model] = items(&capacity["models"]) else { panic!("{capacity}") };
    assert_eq!([&model["installed_gpus"], &model["queued_attempts"]], [8, 1]);
    assert_near(model["allocated_ratio"].as_f64().unwrap(), 0.5, 0.2);

    for (words, series) in [
        (&["usage", "--by=user,node,model,month"][..], "gpuacct_usage_slurm_recorded_ratio 0."),
        (&["health"], "gpuacct_health_cards{verdict=\"ok\"} 4"),
    ] {
        let exposition = lab.admin(&[&["gpuacct"], words, &["--format=prometheus"]].concat());
        assert_has(&exposition, series);
        lab.write("linted.prom", &exposition);
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(File::open(lab.path("linted.prom")).unwrap())
            .out();
    }
}
