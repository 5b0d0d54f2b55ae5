//! An upgrade under a running job, and what a newer release has written.

use std::fs;

use serde_json::{Value, json};

use super::late::withheld_event;
use super::rig::{Rig, notes};
use crate::support::{Run, assert_has, eventually, text};

fn runs_the_installed_program(rig: &Rig) -> Option<()> {
    let program = fs::read_link(format!("/proc/{}/exe", rig.sampler_pid()?)).ok()?;
    (program == rig.program.with_file_name("gpuacct-sampler")).then_some(())
}

#[test]
fn a_sampler_follows_an_upgrade_and_the_job_goes_on() {
    for has_unit in [false, true] {
        let mut rig = Rig::with_gpus(1);
        rig.node.install_program();
        let unit = has_unit.then(|| rig.start_unit());
        rig.start(1, "0");
        rig.spend(0, 30);
        rig.node.install_program();
        eventually("the new program", || runs_the_installed_program(&rig));
        assert!(unit.iter().all(|unit| rig.sampler_pid() == Some(unit.pid())));
        rig.spend(0, 70);
        rig.end(1);
        rig.assert_energies(&[70.0]);
        assert_has(&notes(&rig.report(1)), "sampler-restarted");
    }
}

#[test]
fn a_sampler_whose_program_is_removed_sees_its_jobs_out_and_leaves_no_textfile() {
    let mut rig = Rig::with_gpus(1);
    rig.configure("prometheus.textfile_dir = \"prom\"");
    rig.node.install_program();
    rig.start(1, "0");
    fs::remove_file(std::mem::replace(&mut rig.node.program, crate::support::GPUACCT.into())).unwrap();
    rig.run_for(1, 1.5);
    rig.spend(0, 70);
    rig.end(1);
    rig.wait_for_sampler_to_exit();
    rig.assert_energies(&[70.0]);
    assert_eq!(rig.files_in("prom"), [""; 0]);
}

#[test]
fn a_newer_database_is_named_left_untouched_and_used_after_the_upgrade() {
    for name in ["store.db", "archive.db"] {
        let mut rig = Rig::with_gpus(1);
        rig.node.install_program();
        rig.start(1, "0");
        let database = rig.database(&format!("state/{name}"));
        let changes =
            || database.pragma_query_value(None, "data_version", |row| row.get::<_, i64>(0)).unwrap();
        // The sampler has the file open already.
        database.pragma_update(None, "user_version", 9).unwrap();
        let before = changes();
        rig.spend(0, 70);
        assert_has(&rig.end(1), &format!("{name}: format version 9 is from a newer gpuacct"));
        rig.kill_sampler();
        rig.run_job(2, 100);
        assert_eq!(changes(), before);
        assert!(!rig.files_in("state").iter().any(|name| name.contains("corrupt")));

        // No newer release is at hand, so the file is made one that this release reads.
        rig.node.install_program();
        eventually("the new program", || runs_the_installed_program(&rig));
        database.pragma_update(None, "user_version", 1).unwrap();
        rig.assert_energies(&[70.0, 30.0]);
    }
}

#[test]
fn a_newer_event_waits_for_the_upgrade_and_a_new_field_is_passed_over() {
    let mut rig = Rig::with_gpus(1);
    rig.node.install_program();
    rig.start(1, "0");
    rig.spend(0, 70);
    rig.report(1);
    let (name, mut event) = withheld_event(&rig, "epilog", 0);
    (event["version"], event["novelty"]) = (json!(9), json!([1]));
    rig.write(&name, event.to_string());
    assert_eq!(rig.report(1)["status"], "running");
    assert_has(&rig.read("state/gpuacct.log"), "format version 9 is from a newer gpuacct");
    assert_eq!(rig.read(&name), event.to_string());

    event["version"] = json!(1);
    rig.write(&name, event.to_string());
    rig.node.install_program();
    rig.assert_energies(&[70.0]);
}

#[test]
fn a_newer_record_in_the_outbox_is_kept_and_holds_up_no_other() {
    let rig = Rig::with_gpus(1);
    let unit = rig.start_unit();
    fs::remove_dir(rig.path("spool")).unwrap();
    rig.run_job(1, 70);
    drop(unit);
    let store = rig.database("state/store.db");
    let packed = || {
        store
            .query_row("SELECT record FROM outbound ORDER BY seq", [], |row| row.get::<_, Vec<u8>>(0))
            .unwrap()
    };
    let relabel = |version: u32| {
        let mut record: Value = serde_json::from_slice(&zstd::decode_all(&packed()[..]).unwrap()).unwrap();
        (record["version"], record["novelty"]) = (json!(version), json!([1]));
        let bytes = zstd::encode_all(record.to_string().as_bytes(), 1).unwrap();
        store.execute("UPDATE outbound SET record = ?", [&bytes]).unwrap();
        bytes
    };
    let newer = relabel(9);
    fs::create_dir(rig.path("spool")).unwrap();
    rig.run_job(2, 100);
    rig.wait_for_sampler_to_exit();
    assert_has(&rig.read("state/gpuacct.log"), "in the outbox: format version 9 is from a newer gpuacct");
    assert_eq!(
        (packed(), store.query_row("SELECT count(*) FROM outbound", [], |row| row.get(0))),
        (newer, Ok(1))
    );

    relabel(1);
    let _unit = rig.start_unit();
    rig.assert_energies(&[70.0, 30.0]);
}

#[test]
fn reports_refuse_a_newer_record_or_archive_by_name() {
    let rig = Rig::with_gpus(1);
    rig.run_job(1, 70);
    rig.run_job(2, 100);
    rig.wait_for_sampler_to_exit();
    let archive = rig.database("state/archive.db");
    archive.execute("UPDATE records SET version = 9 WHERE job_id = '1'", []).unwrap();
    assert_has(&rig.gpuacct(&["1"]).complaint(), "job 1 on n1: format version 9 is from a newer gpuacct");
    assert_eq!(text(&rig.gpuacct(&["list", "-anP", "-o", "jobid"]).exits(0).stdout), "2\n");
    archive.pragma_update(None, "user_version", 9).unwrap();
    assert_has(&rig.gpuacct(&["2"]).complaint(), "archive.db: format version 9 is from a newer gpuacct");
}
