//! Databases that are locked, corrupt or damaged in one entry.

use std::fs;
use std::os::unix::fs::FileExt;

use rusqlite::Connection;

use super::rig::{Rig, notes, unseen};
use crate::support::{Run, assert_has, eventually};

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
    assert_has(&rig.log(), &aside);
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
    rig.assert_energies(&[70.0, 1000.0]);
    assert_eq!(rig.report(1)["status"], "complete");
    assert_has(&rig.log(), "store.db: database is locked");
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
    rig.assert_energies(&[70.0, 30.0]);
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
    rig.assert_energies(&[70.0, 30.0]);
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
    rig.assert_energies(&[70.0]);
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
    rig.assert_energies(&[70.0, 30.0]);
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
    rig.assert_energies(&[70.0]);
}

#[test]
fn undelivered_records_of_a_corrupt_store_are_sent_from_the_archive() {
    let rig = Rig::with_gpus(1);
    let unit = rig.start_unit();
    fs::remove_dir(rig.path("spool")).unwrap();
    rig.run_job(1, 70);
    drop(unit);
    corrupt(&rig, "store.db");
    fs::create_dir(rig.path("spool")).unwrap();
    rig.run_job(2, 100);
    rig.assert_energies(&[70.0, 30.0]);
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
    rig.assert_energies(&[70.0]);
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
    rig.assert_energies(&[30.0, 70.0]);
    assert_has(&rig.log(), "run lab/1/n1/");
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
    rig.assert_energies(&[70.0]);
    assert!(unseen(&rig.report(1), 0) > 0.99);
    rig.wait_for_log("damaged entry");
}

/// A node without a sampler, whose job 1 of 70 J has ended while the spool was away. It is back now.
fn with_undelivered_job() -> Rig {
    let rig = Rig::with_gpus(1);
    let unit = rig.start_unit();
    fs::remove_dir(rig.path("spool")).unwrap();
    rig.run_job(1, 70);
    eventually("an empty outbox", || (rig.count("state/store.db", "outbox") == 0).then_some(()));
    drop(unit);
    fs::create_dir(rig.path("spool")).unwrap();
    rig
}

/// Changes the file of a database that nobody has open, after moving its WAL into it.
fn edit_file(rig: &Rig, name: &str, edit: impl FnOnce(&mut [u8])) {
    rig.database(name).execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let mut bytes = fs::read(rig.path(name)).unwrap();
    edit(&mut bytes);
    fs::File::options().write(true).open(rig.path(name)).unwrap().write_all_at(&bytes, 0).unwrap();
}

/// Where the first page of a table or an index is in its file.
fn root_page(rig: &Rig, name: &str, table: &str) -> std::ops::Range<usize> {
    let sql = "SELECT rootpage FROM sqlite_schema WHERE name = ?";
    let number: u32 = rig.database(name).query_row(sql, [table], |row| row.get(0)).unwrap();
    (number as usize - 1) * 4096..number as usize * 4096
}

/// Flips the high bit of a byte in a table of the store, `offset` bytes into the last `pattern`.
fn flip_bit(rig: &Rig, table: &str, pattern: &[u8], offset: usize) {
    let page = root_page(rig, "state/store.db", table);
    edit_file(rig, "state/store.db", |file| {
        let page = &mut file[page];
        page[page.windows(pattern.len()).rposition(|bytes| bytes == pattern).unwrap() + offset] ^= 0x80;
    });
}

#[test]
fn a_flipped_bit_in_an_undelivered_record_or_its_key_is_named_and_costs_nothing() {
    let zstd_magic = &[0x28, 0xb5, 0x2f, 0xfd];
    for (pattern, offset) in [(&b"lab/1/n1/"[..], 1), (zstd_magic, 40)] {
        let rig = with_undelivered_job();
        flip_bit(&rig, "outbound", pattern, offset);
        assert_has(&rig.doctor("store"), "in the outbox: damaged entry");
        rig.run_job(2, 100);
        rig.assert_energies(&[70.0, 30.0]);
        assert_has(&rig.log(), "in the outbox: damaged entry");
        assert_has(&rig.log(), "will be delivered from a sound copy");
        assert_eq!(rig.doctor("store"), "");
    }
}

#[test]
fn a_flipped_bit_in_an_open_runs_text_stops_no_delivery() {
    for (table, pattern, is_noticed) in [
        ("headers", "boot_id", true),
        ("headers", "lab/1/n1/", false),
        ("runs", "lab/1/n1/", true),
        ("chunks", "lab/1/n1/", false),
    ] {
        let rig = Rig::with_gpus(1);
        let unit = rig.start_unit();
        rig.start(1, "0");
        rig.spend(0, 70);
        rig.report(1);
        drop(unit);
        flip_bit(&rig, table, pattern.as_bytes(), 1);
        assert_eq!(
            rig.doctor("store").contains("in the store: damaged entry"),
            is_noticed,
            "{table} {pattern}"
        );
        rig.end(1);
        rig.run_job(2, 100);
        rig.assert_energies(&[70.0, 30.0]);
        assert_eq!(rig.log().contains("in the store: damaged entry"), is_noticed, "{table} {pattern}");
    }
}

fn empty(path: std::path::PathBuf) -> std::io::Result<()> {
    fs::write(path, "")
}

#[test]
fn undelivered_records_of_an_emptied_or_removed_store_are_sent_from_the_archive() {
    for lose in [empty, fs::remove_file] {
        let rig = with_undelivered_job();
        lose(rig.path("state/store.db")).unwrap();
        assert_has(&rig.doctor("store"), "store.db is gone or empty, and had undelivered records");
        rig.run_job(2, 100);
        rig.assert_energies(&[70.0, 30.0]);
        assert_has(&rig.log(), "the store lacks 1 record that may be undelivered");
        assert_eq!(rig.doctor("store"), "");
    }
}

#[test]
fn a_store_that_is_emptied_under_the_sampler_loses_no_record() {
    let rig = Rig::with_gpus(1);
    let _unit = rig.start_unit();
    fs::remove_dir(rig.path("spool")).unwrap();
    rig.run_job(1, 70);
    rig.start(2, "0");
    empty(rig.path("state/store.db")).unwrap();
    rig.spend(0, 100);
    rig.end(2);
    fs::create_dir(rig.path("spool")).unwrap();
    rig.assert_energies(&[70.0, 30.0]);
    assert_has(&rig.log(), "store.db has been removed, emptied or replaced");
}

#[test]
fn an_archive_with_a_zeroed_page_is_rebuilt_with_its_records() {
    // The sampler writes to the first, and only readers use the second.
    for table in ["records_by_end", "sqlite_autoindex_accounting_1"] {
        let rig = Rig::with_gpus(1);
        rig.run_job(1, 70);
        rig.wait_for_sampler_to_exit();
        let page = root_page(&rig, "state/archive.db", table);
        edit_file(&rig, "state/archive.db", |file| file[page].fill(0));
        assert_has(&rig.gpuacct(&["list", "-a"]).complaint(), "malformed");
        assert_has(&rig.doctor("archive"), "archive,fault,");
        rig.run_job(2, 100);
        rig.wait_for_log("archive.db has been rebuilt with ");
        rig.assert_energies(&[70.0, 30.0]);
        rig.gpuacct(&["usage", "-a"]).out();
        rig.gpuacct(&["health"]).out();
        assert!(!rig.doctor("archive").contains(",fault,"));
        assert_has(&rig.doctor("store"), "a corrupt database was set aside as");
    }
}

#[test]
fn a_reader_that_lets_the_archives_wal_grow_is_pointed_out() {
    const WARNING: &str = "archive.db-wal has grown beyond 8 MiB, because a reader keeps a transaction open";
    let rig = Rig::with_gpus(1);
    let _unit = rig.start_unit();
    rig.run_job(1, 70);
    let reader = rig.database("state/archive.db");
    reader.execute_batch("BEGIN; SELECT count(*) FROM records").unwrap();
    // This writes as much as 120 jobs would.
    let bulk = "CREATE TABLE bulk AS SELECT zeroblob(9 << 20); DROP TABLE bulk";
    rig.database("state/archive.db").execute_batch(bulk).unwrap();
    rig.run_job(2, 100);
    rig.wait_for_log(WARNING);
    assert_has(&rig.doctor("archive"), WARNING);
    drop(reader);
    rig.run_job(3, 110);
    rig.wait_for_log("emptying the archive's WAL works again");
    assert!(!rig.doctor("archive").contains(WARNING));
    rig.assert_energies(&[70.0, 30.0, 10.0]);
}
