//! Records and archives from a newer release, with SQLite.

use rusqlite::Connection;
use serde_json::{Value, json};

use super::site::records::*;
use crate::node::Node;
use crate::support::{Run, assert_has, text};

const NEWER: &str = "format version 2 is from a newer gpuacct";

fn collector() -> Node {
    let node = Node::with_gpus(0);
    node.configure("cluster.slurm_bin_dir = \"slurm\"\nretention.spool = \"0s\"");
    node
}

fn job(id: u32) -> Value {
    record(id, "n1", (0.0, 1.0), [gpu("n1", 0).busy(0.5)])
}

fn archive(node: &Node) -> Connection {
    Connection::open(node.path("state/archive.db")).unwrap()
}

#[test]
fn unknown_fields_are_passed_over_and_kept() {
    let node = collector();
    let novel = gpu("n1", 0).busy(0.5).total("gpu_novel_joules", 3.0).with(json!({"novelty": 1}));
    let record =
        job(1).with(json!({"novelty": [1], "gpus": [novel], "notes": [{"code": "novel", "message": "m"}]}));
    spool(&node, "finished/2026-03-10/0000/1", std::slice::from_ref(&record));
    node.gpuacct(&["collect"]).out();
    assert_eq!(node.report(1)["metrics"]["gpu_utilization_ratio"]["mean"], 0.5);
    let packed: Vec<u8> =
        archive(&node).query_row("SELECT record FROM records", [], |row| row.get(0)).unwrap();
    assert_eq!(text(&zstd::decode_all(&packed[..]).unwrap()), record.to_string());
}

#[test]
fn a_spooled_record_waits_for_the_upgrade_however_old_it_grows() {
    let node = collector();
    spool(&node, "finished/2026-03-09/0000/1", &[job(1)]);
    spool(&node, "finished/2026-03-10/0000/2", &[json!({"version": 2, "job_id": {"reshaped": true}})]);
    spool(&node, "finished/2026-03-11/0000/3", &[job(3)]);
    let file = node.path("spool/finished/2026-03-10/0000/2.json.zst");
    let before = std::fs::read(&file).unwrap();
    for _ in 0..2 {
        assert_has(&node.gpuacct(&["collect"]).complaint(), &format!("2.json.zst: {NEWER}"));
        assert_has(&node.gpuacct(&["prune"]).out(), "Spool: kept 2 records");
    }
    assert_eq!(std::fs::read(&file).unwrap(), before);
    assert_eq!(node.gpuacct(&["list", "-nP", "-o", "jobid", "-j", "1,2,3"]).out(), "1\n3\n");

    // To an upgraded collector, the same file is one that it can read.
    spool(&node, "finished/2026-03-10/0000/2", &[job(2)]);
    assert_has(&node.gpuacct(&["collect"]).out(), "Collected 1 finished record ");
    assert_has(&node.gpuacct(&["prune"]).out(), "Spool: removed 2 records");
}

#[test]
fn of_many_waiting_files_a_few_are_named_and_all_are_counted() {
    let node = collector();
    (0..30)
        .for_each(|file| spool(&node, &format!("finished/2026-03-10/0000/{file}"), &[json!({"version": 2})]));
    let complaint = node.gpuacct(&["collect"]).complaint();
    assert_eq!(complaint.matches(NEWER).count(), 10);
    assert_has(&complaint, "30 files could not be read");
}

#[test]
fn an_archived_record_is_named_by_every_reader_and_its_job_is_not_pruned() {
    let node = collector();
    spool(&node, "finished/2026-03-10/0000/all", &[job(1), record(1, "n2", (0.0, 1.0), []), job(2)]);
    node.gpuacct(&["collect"]).out();
    archive(&node).execute("UPDATE records SET version = 2 WHERE node = 'n2'", []).unwrap();
    for words in [&["1"][..], &["list", "-j", "1"], &["usage", "-a"], &["health"]] {
        assert_has(&text(&node.gpuacct(words).exits(0).stderr), &format!("job 1 on n2: {NEWER}"));
    }
    node.configure("retention.archive = \"0s\"");
    assert_has(&node.gpuacct(&["prune"]).out(), "Archive: removed 1 record.");
}

#[test]
fn a_newer_archive_is_left_untouched_and_the_spool_waits_for_it() {
    let node = collector();
    spool(&node, "finished/2026-03-10/0000/1", &[job(1)]);
    archive_of_version(&node, 2);
    let before = std::fs::read(node.path("state/archive.db")).unwrap();
    node.configure("retention.archive = \"0s\"");
    for command in ["collect", "prune", "list", "usage", "health", "1"] {
        assert_has(&node.gpuacct(&[command]).complaint(), &format!("archive.db: {NEWER}"));
    }
    assert_eq!(std::fs::read(node.path("state/archive.db")).unwrap(), before);
    archive_of_version(&node, 0);
    assert_has(&node.gpuacct(&["collect"]).out(), "Collected 1 finished record ");
}

fn archive_of_version(node: &Node, version: u32) {
    std::fs::create_dir_all(node.path("state")).unwrap();
    archive(node).pragma_update(None, "user_version", version).unwrap();
}
