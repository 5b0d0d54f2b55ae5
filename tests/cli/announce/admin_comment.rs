//! `JS1:` in AdminComment.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::*;
use crate::node::job_cgroup;

fn site(version: &str, rows: &str) -> Site {
    let site = Site::new("announce.admin_comment = true");
    site.login.write("bin/sacctmgr.version", format!("{version}\n"));
    site.account(rows);
    site
}

/// Each call's condition, and the document that it stored.
fn stored(site: &Site) -> Vec<(String, Value)> {
    let parse = |call: &str| {
        let call = call.strip_prefix("--immediate modify job where ").unwrap();
        let (condition, comment) = call.split_once(" set AdminComment=JS1:").unwrap();
        let gzip = BASE64_STANDARD.decode(comment).unwrap();
        (condition.to_owned(), serde_json::from_reader(flate2::read::GzDecoder::new(&gzip[..])).unwrap())
    };
    site.login.read("bin/sacctmgr.calls").lines().map(parse).collect()
}

fn conditions(site: &Site) -> Vec<String> {
    stored(site).into_iter().map(|(condition, _)| condition).collect()
}

#[test]
fn one_comment_holds_every_node_by_minor_number_and_nothing_unmeasured() {
    let site = site("slurm 23.02.0", "1|1|COMPLETED|");
    let [n1, n2] = &site.nodes;
    n1.gpu(0, &format!("minor 1\nutil 80\nmemory_used {GIB}"));
    n1.gpu(1, "minor 0\nutil 30");
    n2.gpu(0, "util 55");
    n2.gpu(1, "memory_total 0");
    for (file, contents) in [
        ("memory.max", "4096"),
        ("memory.stat", "anon 1024\nfile 0\nshmem 0"),
        ("cpu.stat", "usage_usec 2500000"),
    ] {
        n1.write(&format!("cgroup/{}/{file}", job_cgroup(1)), format!("{contents}\n"));
    }
    let variables = [&ON_TWO_NODES[..], &[("SLURM_JOB_CPUS_PER_NODE", "4(x2)")]].concat();
    site.run_on(0, 1, &variables);
    site.run_on(1, 1, &variables);
    site.collect();

    let report = site.login.report(1);
    let expected = json!({
        "gpus": 4,
        "total_time": (report["elapsed_seconds"].as_f64().unwrap().round() as u64).max(1),
        "nodes": {
            "n1": {
                "cpus": 4,
                "total_time": figure(&report["nodes"][0], "cpu_seconds", "total"),
                "total_memory": 4096,
                "used_memory": 1024,
                "gpu_total_memory": { "1": 40 * GIB, "0": 40 * GIB },
                "gpu_used_memory": { "1": GIB, "0": 0 },
                "gpu_utilization": { "1": 80.0, "0": 30.0 },
            },
            "n2": {
                "gpu_total_memory": { "0": 40 * GIB },
                "gpu_used_memory": { "0": 0 },
                "gpu_utilization": { "0": 55.0 },
            },
        },
    });
    assert_eq!(stored(&site), [("jobid=1 cluster=lab".to_owned(), expected)]);
}

#[test]
fn slices_of_one_board_get_a_key_each() {
    let site = site("slurm 23.02.0", "1|1|COMPLETED|");
    let node = &site.nodes[0];
    node.gpu(0, "minor 2\nmig_mode 1 1\nmig_max 7");
    for (slice, percent) in [(0, 80), (1, 30)] {
        let settings =
            format!("uuid MIG-{slice}\ngi {slice}\nci 0\nslices 2\nmemory_total {GIB}\ngpm 1 {percent}");
        node.gpu(format!("0.mig{slice}"), &settings);
    }
    site.run_on(0, 1, &[("SLURM_JOB_GPUS", "MIG-0,MIG-1")]);
    assert_eq!(stored(&site)[0].1["nodes"]["n1"]["gpu_utilization"], json!({ "2": 80.0, "2.1": 30.0 }));
}

#[test]
fn a_leader_is_named_so_that_its_followers_keep_their_own() {
    let site = site("slurm 24.11.5", "11|10_1|COMPLETED|\n10|10_2|FAILED|\n13|13+0|COMPLETED|");
    for job in [10, 11, 13] {
        site.run(job);
    }
    assert_eq!(conditions(&site), ["10_2", "11", "13+0"].map(|id| format!("jobid={id} cluster=lab")));
}

#[test]
fn another_tools_comment_and_a_requeued_jobs_next_run_are_left_alone() {
    let site = site("slurm 24.11.5", "1|1|COMPLETED|JS1:Short\n2|2|REQUEUED|");
    assert_has(&site.run(1), "skips job 1: it has an AdminComment already");
    assert_eq!(site.run(2), "");
    assert_eq!(stored(&site), []);
}

#[test]
fn an_old_or_unknown_sacctmgr_is_declined() {
    for (version, why) in [("slurm-wlm 22.05.8", "22.05.8 lower-cases comments"), ("?", "cannot tell")] {
        let site = site(version, "1|1|COMPLETED|");
        assert_has(&site.run(1), why);
        assert_eq!((stored(&site), site.collect()), (Vec::new(), String::new()));
    }
}

#[test]
fn it_waits_for_the_database_to_know_the_job_and_to_answer() {
    let site = site("slurm 25.05.0-0rc1", "");
    assert_has(&site.run(1), "sacct has yet to learn");
    site.account("1|1|COMPLETED|");
    site.set_down("sacctmgr", true);
    assert_has(&site.collect(), "Connection refused");
    site.set_down("sacctmgr", false);
    site.collect();
    site.collect();
    assert_eq!(conditions(&site), ["jobid=1 cluster=lab"]);
}

/// Two jobs whose comments are owed, because sacctmgr was down when they ended.
fn site_with_arrears() -> Site {
    let site = site("slurm 24.11.5", "1|1|COMPLETED|\n2|2|COMPLETED|");
    site.set_down("sacctmgr", true);
    site.run(1);
    site.run(2);
    site.set_down("sacctmgr", false);
    site
}

#[test]
fn jobs_beyond_the_budget_get_theirs_with_the_next_pass() {
    let site = site_with_arrears();
    site.login.configure("announce.budget = \"0s\"");
    for count in [1, 2, 2] {
        site.collect();
        assert_eq!(stored(&site).len(), count);
    }
}

#[test]
fn a_job_that_ended_more_than_a_day_ago_is_given_up() {
    let site = site_with_arrears();
    let earlier = "UPDATE marks SET value = value - 48 * 3600000 WHERE name LIKE 'announcing %';
        UPDATE records SET end_time = end_time - iif(job_id = '1', 25, 23) * 3600000";
    rusqlite::Connection::open(site.login.path("state/archive.db")).unwrap().execute_batch(earlier).unwrap();
    site.collect();
    assert_eq!(conditions(&site), ["jobid=2 cluster=lab"]);
}

#[test]
fn a_comment_that_slurm_would_cut_short_is_not_stored() {
    let site = site("slurm 24.11.5", "1|1|COMPLETED|\n2|2|COMPLETED|");
    // A name that does not compress stands in for some thousand nodes.
    let noise = |length| -> String {
        let states = std::iter::successors(Some(1u64), |state| {
            Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1))
        });
        states.take(length).map(|state| char::from(b'a' + (state >> 60) as u8)).collect()
    };
    assert_eq!(site.run_on(0, 1, &[("SLURMD_NODENAME", &noise(80_000))]), "");
    assert_has(&site.run_on(0, 2, &[("SLURMD_NODENAME", &noise(90_000))]), "more than Slurm's 65535 bytes");
    assert_eq!(conditions(&site), ["jobid=1 cluster=lab"]);
    assert!((60_000..=65_535).contains(&site.login.read("bin/sacctmgr.calls").len()));
}
