//! A disk that is full, read-only or hung.

use std::fs;

use super::rig::{ENERGY, Rig, notes, unseen};
use super::shim::{Disk, Shim};
use crate::support::{Run, assert_has, csv_rows, eventually};

const FAILURES: [(Disk, &str); 2] = [(Disk::Full, "No space left"), (Disk::ReadOnly, "read-only file")];

fn rig() -> (Rig, Shim) {
    let mut rig = Rig::with_gpus(1);
    let shim = Shim::install(&mut rig.node);
    (rig, shim)
}

#[test]
fn jobs_outlast_a_failing_state_directory_and_a_kill_meanwhile() {
    for (failure, _) in FAILURES {
        let (rig, shim) = rig();
        let unit = rig.start_unit();
        rig.start(1, "0");
        shim.disk("state", failure);
        rig.spend(0, 70);
        assert_has(&rig.end(1), "store.db");
        rig.run_job(2, 100);
        rig.start(3, "0");
        rig.spend(0, 110);
        drop(unit);
        let _unit = rig.start_unit();
        rig.spend(0, 140);
        rig.end(3);
        assert_has(&rig.syslog(), "archive.db");
        shim.disk("state", Disk::Sound);
        rig.assert_books(&[70.0, 30.0, 40.0]);
        assert_eq!([1, 2].map(|job| rig.report(job)["status"].clone()), ["complete"; 2]);
        assert_has(&notes(&rig.report(3)), "sampler-restarted");
    }
}

#[test]
fn jobs_outlast_a_disk_that_holds_the_runtime_directory_too() {
    for (failure, cause) in FAILURES {
        let (rig, shim) = rig();
        rig.configure("prometheus.textfile_dir = \"prom\"");
        let _unit = rig.start_unit();
        rig.start(1, "0");
        shim.disk("", failure);
        rig.spend(0, 70);
        assert_has(&rig.end(1), cause);
        assert_has(&rig.run_job(2, 100), cause);
        let logged = rig.syslog();
        let complaints = logged
            .lines()
            .filter(|line| line.contains("sampler: cannot write to") && line.contains("unsaved"));
        assert_eq!(complaints.count(), 1, "{logged}");
        shim.disk("", Disk::Sound);
        eventually("the records", || (rig.report(1)["status"] == "complete").then_some(()));
        rig.assert_books(&[70.0, 30.0]);
    }
}

#[test]
fn an_unusable_state_directory_loses_nothing_once_mended() {
    let rig = Rig::with_gpus(1);
    rig.write("state", "a file where the directory belongs");
    assert_has(&rig.run_job(1, 70), "store.db");
    assert_has(&rig.syslog(), "store.db");
    fs::remove_file(rig.path("state")).unwrap();
    rig.assert_books(&[70.0]);
    assert!(csv_rows(&rig.gpuacct(&["samples", "1"]).out()).iter().any(|row| row[ENERGY] == "1000070"));
}

#[test]
fn a_hung_state_directory_costs_a_deadline_and_shows_in_coverage() {
    let (mut rig, shim) = rig();
    rig.set_deadline(2);
    let _unit = rig.start_unit();
    rig.start(1, "0");
    rig.spend(0, 70);
    rig.run_for(1, 2.0);
    shim.disk("state", Disk::Hung);
    rig.gpuacct(&["driver", "resume"]).complaint();
    assert!(shim.has_hung());
    assert_has(&rig.end(1), "gave up waiting");
    // Past the deadline, the GPU may be the next job's.
    std::thread::sleep(std::time::Duration::from_millis(200));
    rig.spend(0, 9000);
    shim.disk("state", Disk::Sound);
    let (books, job) = (rig.books(), rig.report(1));
    assert_eq!(books, [(1, Some(70.0))].into());
    assert!(job["status"] == "partial" && unseen(&job, 0) > 2.0, "{job:#}");
}

#[test]
fn a_record_whose_write_hung_reaches_a_collector_that_has_moved_on() {
    let (rig, shim) = rig();
    rig.write("collector.toml", rig.read("collector.toml").replace("2years", "10m"));
    let _unit = rig.start_unit();
    shim.disk("spool/finished", Disk::Hung);
    rig.run_job(1, 70);
    eventually("the hang", || shim.has_hung().then_some(()));
    rig.run_job(2, 100);
    shim.skip(3 * 3600);
    rig.ring().unwrap();
    assert_has(&rig.syslog(), "a delivery of records hangs");
    rig.gpuacct(&["collect", "--config", "collector.toml"]).out();
    shim.disk("spool/finished", Disk::Sound);
    rig.assert_books(&[70.0, 30.0]);
}
