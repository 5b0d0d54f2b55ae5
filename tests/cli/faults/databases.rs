//! Databases that are locked, corrupt or damaged in one entry.

use std::fs;

use rusqlite::Connection;

use super::rig::{Rig, notes, unseen};
use crate::support::{assert_has, eventually};

fn lock(rig: &Rig, name: &str) -> Connection {
    let connection = rig.database(name);
    connection.execute_batch("BEGIN EXCLUSIVE").unwrap();
    connection
}

/// Overwrites a database that nobody has open, and returns what is now in it.
fn corrupt(rig: &Rig, name: &str) -> String {
    let rubbish = "not a database ".repeat(500);
    for suffix in ["", "-wal"] {
        fs::write(rig.path(&format!("state/{name}{suffix}")), &rubbish).unwrap();
    }
    rubbish
}

#[track_caller]
fn assert_set_aside(rig: &Rig, name: &str, contents: &str) {
    let names = rig.files_in("state").into_iter();
    let aside = names.filter(|found| found.starts_with(&format!("{name}.corrupt-"))).min().unwrap();
    assert_eq!(rig.read(&format!("state/{aside}")), contents);
    assert_has(&rig.read("state/gpuacct.log"), &aside);
}

#[test]
fn locked_databases_delay_the_record_but_not_the_figures() {
    let rig = Rig::with_gpus(1);
    rig.start(1, "0");
    let locks = [lock(&rig, "state/store.db"), lock(&rig, "state/archive.db")];
    rig.spend(0, 70);
    assert_has(&rig.end(1), "database is locked");
    rig.run_job(2, 1070);
    rig.kill_sampler();
    drop(locks);
    rig.assert_books(&[70.0, 1000.0]);
    assert_eq!(rig.report(1)["status"], "complete");
    assert_has(&rig.read("state/gpuacct.log"), "store.db: database is locked");
    rig.wait_for_sampler_to_exit();
}

#[test]
fn a_readers_lock_on_the_archive_only_delays_the_record() {
    let rig = Rig::with_gpus(1);
    rig.start(1, "0");
    let index = fs::File::open(rig.path("state/archive.db-shm")).unwrap();
    // SQLite's writer and checkpointer need these bytes to themselves.
    let (l_type, l_whence) = (libc::F_RDLCK as i16, libc::SEEK_SET as i16);
    let bytes = libc::flock { l_type, l_whence, l_start: 120, l_len: 8, l_pid: 0 };
    nix::fcntl::fcntl(&index, nix::fcntl::FcntlArg::F_SETLKW(&bytes)).unwrap();
    rig.spend(0, 70);
    assert_has(&rig.end(1), "archive.db: database is locked");
    rig.run_job(2, 100);
    drop(index);
    rig.assert_books(&[70.0, 30.0]);
}

#[test]
fn a_lost_stores_run_is_closed_once_the_archive_can_be_read() {
    let rig = Rig::with_gpus(1);
    let unit = rig.start_unit();
    rig.start(1, "0");
    rig.spend(0, 70);
    rig.report(1);
    drop(unit);
    corrupt(&rig, "store.db");
    let archive = rig.database("state/archive.db");
    let version: u32 = archive.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    archive.pragma_update(None, "user_version", 99).unwrap();
    rig.start(2, "0");
    archive.pragma_update(None, "user_version", version).unwrap();
    eventually("the archive in use", || rig.gpuacct(&["2"]).output().unwrap().status.success().then_some(()));
    rig.spend(0, 100);
    rig.end(2);
    rig.assert_books(&[70.0, 30.0]);
}

#[test]
fn a_record_waits_in_the_outbox_through_a_samplers_death() {
    let rig = Rig::with_gpus(1);
    rig.start(1, "0");
    let archive = lock(&rig, "state/archive.db");
    rig.spend(0, 70);
    rig.end(1);
    rig.kill_sampler();
    drop(archive);
    rig.assert_books(&[70.0]);
    assert_eq!(rig.report(1)["status"], "complete");
}

#[test]
fn a_corrupt_store_is_set_aside_and_its_open_run_ends_as_last_published() {
    let rig = Rig::with_gpus(1);
    let unit = rig.start_unit();
    rig.start(1, "0");
    rig.spend(0, 70);
    rig.report(1);
    drop(unit);
    let rubbish = corrupt(&rig, "store.db");
    rig.spend(0, 500);
    rig.end(1);
    rig.run_job(2, 530);
    rig.assert_books(&[70.0, 30.0]);
    assert_has(&notes(&rig.report(1)), "store lost the run");
    assert_set_aside(&rig, "store.db", &rubbish);
}

#[test]
fn a_store_that_is_corrupted_under_the_sampler_costs_no_figure() {
    let rig = Rig::with_gpus(1);
    rig.start(1, "0");
    rig.spend(0, 30);
    rig.report(1);
    // Another writer makes the sampler drop the pages that it has cached.
    let store = rig.database("state/store.db");
    let breakage =
        "PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = 'rubbish' WHERE name = 'chunks';
        PRAGMA schema_version = 999";
    store.execute_batch(breakage).unwrap();
    drop(store);
    rig.report(1);
    assert!(rig.files_in("state").iter().any(|name| name.starts_with("store.db.corrupt-")));
    rig.kill_sampler();
    rig.spend(0, 70);
    rig.end(1);
    rig.assert_books(&[70.0]);
}

#[test]
fn records_that_a_corrupt_store_owed_to_the_cluster_still_get_there() {
    let rig = Rig::with_gpus(1);
    let unit = rig.start_unit();
    fs::remove_dir(rig.path("spool")).unwrap();
    rig.run_job(1, 70);
    drop(unit);
    corrupt(&rig, "store.db");
    fs::create_dir(rig.path("spool")).unwrap();
    rig.run_job(2, 100);
    rig.assert_books(&[70.0, 30.0]);
}

#[test]
fn a_corrupt_archive_is_set_aside_and_the_running_job_recorded() {
    let rig = Rig::with_gpus(1);
    let unit = rig.start_unit();
    rig.start(1, "0");
    drop(unit);
    let rubbish = corrupt(&rig, "archive.db");
    rig.spend(0, 70);
    rig.end(1);
    rig.assert_books(&[70.0]);
    assert_set_aside(&rig, "archive.db", &rubbish);
}

#[test]
fn a_damaged_header_spoils_no_other_run() {
    let rig = Rig::with_gpus(2);
    let unit = rig.start_unit();
    rig.start(1, "0");
    rig.start(2, "1");
    rig.spend(0, 30);
    rig.report(1);
    drop(unit);
    rig.database("state/store.db")
        .execute("UPDATE headers SET plan = '{' WHERE run LIKE 'lab/1/%'", [])
        .unwrap();
    rig.spend(1, 70);
    rig.end(1);
    rig.end(2);
    rig.assert_books(&[30.0, 70.0]);
    assert_has(&rig.read("state/gpuacct.log"), "run lab/1/n1/");
}

#[test]
fn a_damaged_chunk_costs_only_its_readings() {
    let rig = Rig::with_gpus(1);
    let unit = rig.start_unit();
    rig.start(1, "0");
    rig.run_for(1, 1.0);
    drop(unit);
    let damage = "UPDATE chunks SET frames = x'00' WHERE seq > (SELECT min(seq) FROM chunks)";
    rig.database("state/store.db").execute(damage, []).unwrap();
    rig.spend(0, 70);
    rig.end(1);
    rig.assert_books(&[70.0]);
    assert!(unseen(&rig.report(1), 0) > 0.99);
    eventually("the complaint", || rig.read("state/gpuacct.log").contains("damaged entry").then_some(()));
}
