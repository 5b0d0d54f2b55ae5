//! A disk that is full, read-only or hung.

use std::fs;

use super::rig::{ENERGY, Rig, notes, unseen};
use super::shim::{Disk, Shim};
use crate::support::{Run, assert_has, csv_rows, eventually, text};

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
        rig.assert_energies(&[70.0, 30.0, 40.0]);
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
        let warnings = logged
            .lines()
            .filter(|line| line.contains("sampler: cannot write to") && line.contains("unsaved"));
        assert_eq!(warnings.count(), 1, "{logged}");
        shim.disk("", Disk::Sound);
        eventually("the records", || (rig.report(1)["status"] == "complete").then_some(()));
        rig.assert_energies(&[70.0, 30.0]);
    }
}

#[test]
fn an_unusable_state_directory_loses_nothing_once_repaired() {
    let rig = Rig::with_gpus(1);
    rig.write("state", "a file where the directory belongs");
    assert_has(&rig.run_job(1, 70), "store.db");
    assert_has(&rig.syslog(), "store.db");
    fs::remove_file(rig.path("state")).unwrap();
    rig.assert_energies(&[70.0]);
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
    let (energies, job) = (rig.energies(), rig.report(1));
    assert_eq!(energies, [(1, Some(70.0))].into());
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
    rig.wake_sampler().unwrap();
    assert_has(&rig.syslog(), "a delivery of records hangs");
    rig.gpuacct(&["collect", "--config", "collector.toml"]).out();
    shim.disk("spool/finished", Disk::Sound);
    rig.assert_energies(&[70.0, 30.0]);
}

#[test]
fn more_records_than_memory_holds_are_all_written_once_the_disk_has_room() {
    const JOBS: u32 = 2010;
    let mut rig = Rig::with_gpus(0);
    let shim = Shim::install(&mut rig.node);
    // They stay in the outbound queue, which spares the test as many synced files.
    fs::remove_dir(rig.path("spool")).unwrap();
    let unit = rig.start_unit();
    shim.disk("state", Disk::Full);
    rig.start(1, "");
    rig.end(1);
    drop(unit);
    // So many hooks would take a minute, so the other jobs are copies of the first.
    let name = rig.files_in("run/unsaved").remove(0);
    let json = zstd::decode_all(fs::File::open(rig.path(&format!("run/unsaved/{name}"))).unwrap()).unwrap();
    for job in 2..JOBS {
        let copy = text(&json).replace("lab/1/", &format!("lab/{job}/"));
        let copy = copy.replace(r#""job_id":"1""#, &format!(r#""job_id":"{job}""#));
        let name = name.replace("lab,1,", &format!("lab,{job},"));
        rig.write(&format!("run/unsaved/{name}"), zstd::encode_all(copy.as_bytes(), 1).unwrap());
    }
    let _unit = rig.start_unit();
    rig.start(JOBS, "");
    rig.end(JOBS);
    assert_has(&rig.syslog(), "over 2000 records are waiting");
    assert_has(&rig.doctor("store"), "the store has not taken 2010 runs");

    shim.disk("state", Disk::Sound);
    eventually("an empty spill directory", || rig.files_in("run/unsaved").is_empty().then_some(()));
    eventually("an empty outbox", || (rig.count("state/store.db", "outbox") == 0).then_some(()));
    assert_eq!(rig.count("state/store.db", "outbound"), JOBS);
    assert_eq!(rig.count("state/archive.db", "records WHERE status <> 'running'"), JOBS);
}

#[test]
fn a_record_waits_while_the_spools_mount_is_away() {
    const WARNING: &str = "so its file system seems not to be mounted";
    let rig = Rig::with_gpus(1);
    rig.run_job(1, 70);
    rig.assert_energies(&[70.0]);
    // Unmounting leaves an empty directory, and mounting hides whatever is in that.
    fs::rename(rig.path("spool"), rig.path("unmounted")).unwrap();
    fs::create_dir(rig.path("spool")).unwrap();
    rig.run_job(2, 100);
    rig.wait_for_log(WARNING);
    assert_has(&rig.doctor("delivery"), WARNING);
    fs::rename(rig.path("unmounted"), rig.path("spool")).unwrap();
    rig.assert_energies(&[70.0, 30.0]);
    assert_has(&rig.log(), "delivery works again");
}
