//! A node that goes down with jobs on it.

use std::fs;

use super::rig::{Rig, notes};
use crate::support::assert_has;

/// Job 1 has used 60 J when the power goes.
fn after_a_power_cut(keeps_runtime_dir: bool) -> Rig {
    let rig = Rig::with_gpus(1);
    rig.configure("host.proc_root = \"proc\"\nprometheus.textfile_dir = \"prom\"");
    rig.write("proc/sys/kernel/random/boot_id", "before");
    let unit = rig.start_unit();
    rig.start(1, "0");
    rig.spend(0, 60);
    rig.run_for(1, 0.2);
    drop(unit);
    if !keeps_runtime_dir {
        fs::remove_dir_all(rig.path("run")).unwrap();
    }
    rig.write("proc/sys/kernel/random/boot_id", "after");
    rig.spend(0, 5000);
    rig
}

#[test]
fn the_next_job_closes_the_run_at_its_last_reading() {
    for keeps_runtime_dir in [false, true] {
        let rig = after_a_power_cut(keeps_runtime_dir);
        rig.run_job(2, 5030);
        rig.assert_energies(&[60.0, 30.0]);
        assert_eq!(rig.report(1)["status"], "partial");
        assert_has(&notes(&rig.report(1)), "the node was restarted");
        let series = "gpuacct_job_running{cluster=\"lab\",job_id=\"1\",attempt=\"0\",node=\"n1\"} 0";
        assert_has(&rig.read("prom/gpuacct.prom"), series);
        assert_eq!(rig.report(2)["gpus"][0]["shared"], false);
    }
}

#[test]
fn the_unit_closes_it_at_once_and_a_later_epilog_adds_nothing() {
    let rig = after_a_power_cut(false);
    let _unit = rig.start_unit();
    rig.assert_energies(&[60.0]);
    rig.end(1);
    rig.assert_energies(&[60.0]);
}

#[test]
fn an_epilog_that_comes_first_makes_no_second_record() {
    let rig = after_a_power_cut(false);
    rig.end(1);
    rig.assert_energies(&[60.0]);
}

#[test]
fn a_store_that_the_power_cut_took_leaves_no_job_running() {
    let rig = after_a_power_cut(false);
    for name in ["store.db", "store.db-wal", "store.db-shm"] {
        fs::remove_file(rig.path("state").join(name)).unwrap();
    }
    rig.run_job(2, 5030);
    rig.assert_energies(&[60.0, 30.0]);
}
