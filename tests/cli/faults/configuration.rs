//! A configuration that is broken, and the switch beside it.

use std::fs;

use super::rig::{Rig, notes};
use crate::support::{Run, assert_has, eventually};

#[test]
fn with_no_sound_settings_to_go_on_with_the_cause_reaches_syslog() {
    let rig = Rig::with_gpus(1);
    rig.configure("interval = soon");
    rig.run_job(1, 70);
    let logged = rig.syslog();
    for part in ["prolog: ", "epilog: ", "gpuacct.toml", "interval = soon"] {
        assert_has(&logged, part);
    }
    assert!(!rig.path("run").exists() && !rig.path("state").exists());
}

#[test]
fn jobs_are_recorded_with_the_last_sound_settings() {
    let rig = Rig::with_gpus(1);
    rig.start(1, "0");
    let sound = rig.read("gpuacct.toml");
    rig.write("gpuacct.toml", format!("{sound}oops\n"));
    rig.kill_sampler();
    rig.spend(0, 70);
    assert_has(&rig.end(1), "going on with the last sound settings");
    rig.wait_for_sampler_to_exit();
    assert_has(&rig.run_job(2, 100), "oops");
    rig.write("gpuacct.toml", sound);
    rig.assert_energies(&[70.0, 30.0]);
}

#[test]
fn a_mistake_in_settings_that_a_node_does_not_need_loses_no_job() {
    for mistake in [
        "[advice]\nlow_cpu_use = 50.0\n",
        "[advice]\nlow_cpu_use = 50%\n[prometheus]\nranks = true\n",
        "energy.price_per_kwh = \"cheap\"\n",
        "announce.wait = soon\n",
        "cluster.archive = \"mysql://db\"\n",
    ] {
        let rig = Rig::with_gpus(1);
        let sound = rig.read("gpuacct.toml");
        rig.write("gpuacct.toml", format!("{sound}{mistake}"));
        rig.run_job(1, 70);
        assert_has(&rig.read("state/gpuacct.log"), "going on with the node's own settings");
        assert_has(&rig.gpuacct(&["report", "1"]).complaint(), "gpuacct.toml");
        rig.write("gpuacct.toml", sound);
        rig.assert_energies(&[70.0]);
    }
}

#[test]
fn a_misspelt_key_is_logged_and_the_job_recorded() {
    let rig = Rig::with_gpus(1);
    rig.configure("intervall = \"1s\"");
    rig.run_job(1, 70);
    assert_has(&rig.read("state/gpuacct.log"), "unknown key `intervall`; the nearest is `interval`");
    rig.write("gpuacct.toml", rig.read("gpuacct.toml").replace("intervall", "# "));
    rig.assert_energies(&[70.0]);
}

#[test]
fn switched_off_a_hook_does_and_says_nothing_whatever_the_configuration() {
    let rig = Rig::with_gpus(1);
    rig.write("gpuacct.off", "");
    assert_eq!(rig.run_job(1, 70), "");
    rig.configure("interval = soon");
    assert_eq!(rig.run_job(2, 100) + &rig.syslog(), "");
    assert!(!rig.path("run").exists() && !rig.path("state").exists());
}

#[test]
fn switching_off_ends_open_runs_and_withdraws_the_textfile() {
    for has_unit in [false, true] {
        let rig = Rig::with_gpus(1);
        rig.configure("prometheus.textfile_dir = \"prom\"\nprometheus.dcgm_mapping_dir = \"map\"");
        let _unit = has_unit.then(|| rig.start_unit());
        rig.start(1, "0");
        rig.spend(0, 70);
        rig.report(1);
        rig.write("gpuacct.off", "");
        eventually("the files go", || {
            (rig.files_in("prom").len() + rig.files_in("map").len() == 0).then_some(())
        });
        rig.spend(0, 9000);
        rig.assert_energies(&[70.0]);
        assert_has(&notes(&rig.report(1)), "switched off");
        assert!(!rig.holds_driver());
        if !has_unit {
            rig.wait_for_sampler_to_exit();
        }

        fs::remove_file(rig.path("gpuacct.off")).unwrap();
        rig.end(1);
        rig.run_job(2, 9030);
        rig.assert_energies(&[70.0, 30.0]);
        assert_has(&rig.read("prom/gpuacct.prom"), "job_id=\"2\"");
    }
}

#[test]
fn retiring_leaves_no_sampler_open_run_or_textfile() {
    for has_unit in [false, true] {
        let rig = Rig::with_gpus(1);
        rig.configure("prometheus.textfile_dir = \"prom\"");
        rig.write("prom/gpuacct.prom", "");
        rig.gpuacct(&["sampler", "--retire"]).out();
        assert!(rig.files_in("prom").is_empty() && !rig.path("run").exists() && !rig.path("state").exists());

        let _unit = has_unit.then(|| rig.start_unit());
        rig.start(1, "0");
        rig.spend(0, 70);
        rig.report(1);
        rig.gpuacct(&["sampler", "--retire"]).out();
        assert!(rig.files_in("prom").is_empty() && rig.sampler_pid().is_none());
        rig.assert_energies(&[70.0]);
    }
}
