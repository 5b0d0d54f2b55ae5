//! The tests that both databases must pass, over made-up records.

use serde_json::{Value, json};

use super::Site;
use super::records::*;
use crate::support::{Run, assert_has, csv_rows, figure, items, text};

impl Site {
    /// Puts the records into the login node's archive, whichever database that is.
    pub fn plant(&self, records: &[Value]) {
        spool(&self.login, "finished/2026-03-10/0000/all", records);
        self.login.gpuacct(&["collect", "--all"]).out();
    }

    #[track_caller]
    fn ask(&self, line: &str) -> String {
        self.login.gpuacct(&line.split_whitespace().collect::<Vec<_>>()).out()
    }

    #[track_caller]
    fn listed(&self, options: &str) -> String {
        self.ask(&format!("list -nP -o jobid {options}")).replace('\n', " ")
    }
}

fn working(job: u32, hours: (f64, f64)) -> Value {
    record(job, "n1", hours, [gpu("n1", 0).busy(0.5).total("gpu_energy_joules", 10.0)])
}

pub fn a_period_finds_what_ran_or_waited_in_it(site: &Site) {
    let seconds = |hours| at(hours).as_second();
    site.sacct_knows(&[json!({"JobIDRaw": 5, "JobID": 5, "State": "COMPLETED", "Submit": seconds(9.0),
                              "Eligible": seconds(10.5), "Start": seconds(900.0), "End": seconds(901.0)})]);
    site.plant(&[
        working(1, (0.0, 1.0)),
        working(2, (0.0, 500.0)),
        working(3, (1.0, 2.0)).with(json!({"status": "running"})),
        working(4, (10.0, 11.0)).with(json!({"uid": null})),
        working(5, (900.0, 901.0)),
        working(6, (10.0, 11.0)).with(of_ben()),
        working(7, (20.0, 21.0)),
    ]);
    let period = "-S 2026-03-10T10:00 -E 2026-03-10T12:00";
    assert_eq!(site.listed(&format!("-a {period}")), "5 2 3 4 6 ");
    assert_eq!(site.listed(&format!("-u ann {period}")), "5 2 3 4 ");
    assert_eq!(site.listed(&format!("-u 70001,ben {period}")), "5 2 3 6 ");
    assert_eq!(site.listed(&format!("-u ann -j 1,2,3,5,6,7 {period}")), "5 2 3 ");
    assert_eq!(site.listed("-u ann -S 2026-03-10T20:30"), "5 2 3 7 ");
    let rows = csv_rows(&site.ask(&format!("usage -a {period} --no-sacct --format csv")));
    let rows: Vec<_> =
        rows.iter().map(|row| format!("{} {}", row["user"], row["allocated_gpu_seconds"])).collect();
    assert_eq!(rows, ["ann 10800", "ben 3600", " 14400"]);

    // The latest job is the one that started last, not the one that ended last.
    let mine = json!({"uid": nix::unistd::getuid().as_raw()});
    site.plant(&[working(8, (0.0, 50.0)).with(mine.clone()), working(9, (5.0, 6.0)).with(mine)]);
    assert_eq!(site.login.gpuacct(&["report", "--format=json"]).json()[0]["job_id"], "9");
}

pub fn many_jobs_come_in_order_and_add_up(site: &Site) {
    site.sacct_knows(&[]);
    let jobs = (1..=1100).map(|job| working(job, (f64::from(job % 7), f64::from(job % 7 + 1))));
    let wide = (1..=70).map(|node| {
        record(
            2000,
            &format!("n{node}"),
            (0.0, 1.0),
            [gpu("n", node).total("gpu_energy_joules", node.into())],
        )
    });
    site.plant(&Vec::from_iter(jobs.chain(wide)));
    assert_eq!(site.login.read("slurm/calls").lines().count(), 3, "sacct is asked for 500 jobs at a time");
    assert_eq!(
        site.listed("-a -S 2026-01-01"),
        (1..=1100).chain([2000]).map(|id| format!("{id} ")).collect::<String>()
    );
    let total = &site.login.gpuacct(&["usage", "-a", "--no-sacct", "--format=json"]).json()["total"];
    assert_eq!([&total["jobs"], &total["used_gpu_seconds"]], [1101, 1100 * 1800]);

    let job = site.login.report(2000);
    let nodes: Vec<_> = items(&job["gpus"]).iter().map(|gpu| gpu["node"].as_str().unwrap()).collect();
    assert_eq!(nodes, Vec::from_iter((1..=70).map(|node| format!("n{node}"))));
    assert_eq!(figure(&job, "gpu_energy_joules", "total"), 70.0 * 71.0 / 2.0);
}

/// Each job gives n2 back after one hour, and reaches its limit after three. sacct starts the
/// second row at the resize for job 1, and at the job's own start for job 2.
pub fn a_resized_job_is_one_attempt_and_is_asked_for_once(site: &Site) {
    let row = |job: u32, state: &str, hours: [f64; 3], gpus: u32| {
        let [submit, start, end] = hours.map(|hours| at(hours).as_second());
        json!({"JobIDRaw": job, "JobID": job, "State": state, "Submit": submit, "Start": start, "End": end,
               "ElapsedRaw": end - start, "AllocTRES": format!("gres/gpu={gpus}"), "NNodes": gpus, "TimelimitRaw": 180})
    };
    site.sacct_knows(&[
        row(1, "RESIZING", [0.0, 0.0, 1.0], 2),
        row(1, "TIMEOUT", [1.0, 1.0, 3.0], 1),
        row(2, "RESIZING", [0.0, 0.0, 1.0], 2),
        row(2, "TIMEOUT", [1.0, 0.0, 3.0], 1),
    ]);
    let part =
        |job, node, end| record(job, node, (0.0, end), [gpu(node, job)]).with(json!({"nodes_expected": 2}));
    site.plant(&[part(1, "n1", 3.0), part(1, "n2", 1.0), part(2, "n1", 3.0), part(2, "n2", 1.0)]);
    site.collect();
    assert_eq!(site.login.read("slurm/calls").lines().count(), 1);
    assert_eq!(
        site.ask("list -nPD -j 1,2 -o state,elapsed,nnodes,start,end,finding"),
        "TIMEOUT|03:00:00|2|2026-03-10T00:00:00|2026-03-10T03:00:00|timeout\n".repeat(2)
    );
}

pub fn a_sluid_finds_its_job(site: &Site) {
    let sluids = ["sEKNKTV3WPV50Y", "sEKNKTV3WPV50Z", "sEKNKTV3WPV510"];
    for (job, sluid) in (1..).zip(sluids) {
        site.run_job(job, &[("SLURM_JOB_SLUID", sluid), ("SLURM_CLUSTER_NAME", "zzz")]);
    }
    let resized = "sEKNKTV3WPV999";
    let sacct = "#!/bin/sh\nfor word; do case $word in --delimiter=*) end=${word#*=};; esac; done\n";
    site.install("sacct", &format!("{sacct}case $* in *{resized}) echo \"2$end$end$end$end\";; esac"));
    site.collect();
    for (job, sluid) in (1..).zip(sluids) {
        assert_eq!(site.listed(&format!("-j {sluid}")), format!("{job} "));
    }
    assert_has(&site.login.gpuacct(&[resized]).complaint(), "sacct knows it as job 2");
}

pub fn health_finds_the_hot_card(site: &Site) {
    let card = |index, slowed| gpu("n1", index).busy(0.9).total("gpu_sw_thermal_seconds", slowed);
    site.plant(&[
        record(1, "n1", (0.0, 1.0), [card(0, 0.0), card(1, HOUR / 2.0), card(2, 0.0)]),
        record(2, "n1", (5.0, 6.0), [card(0, 0.0), card(1, 0.0)]),
    ]);
    let verdicts = |options: &str| {
        let rows = csv_rows(&site.ask(&format!("health --fail-on never --format csv {options}")));
        rows.iter()
            .map(|row| format!("{} {} {};", row["gpu"], row["verdict"], row["affected_jobs"]))
            .collect::<String>()
    };
    assert_eq!(verdicts("-E 2026-03-10T02:00"), "1 faulty 1;0 ok ;2 ok ;");
    assert_eq!(verdicts("-S 2026-03-10T02:00"), "0 ok ;1 ok ;");
}

pub fn users_text_stays_text(site: &Site) {
    let typed = "=1+1';DROP TABLE records;-- ?1 $1 \\\"<b>\u{1b}]0;x\u{7}\u{9b}2J\u{202e}\r\n@x";
    // Longer than an entry of PostgreSQL's indexes may be, even compressed.
    let long: String = (1..3000u64).map(|at| format!("{:x}", at.pow(5) % 65_521)).collect();
    let stored = format!("{typed}\0{long}");
    let hostile = |job, words: &str| {
        let names = ["name", "user", "account", "partition", "cluster"].map(|field| (field, words));
        let card = gpu("n1", job).busy(0.0).total("gpu_ecc_uncorrected_errors", 1.0);
        record(job, words, (0.0, 1.0), [card.with(json!({"model": words, "serial": words}))])
            .with(Value::from_iter(names))
    };
    site.plant(&[
        hostile(1, typed),
        hostile(2, &stored),
        working(3, (0.0, 1.0)).with(json!({"job_id": "1\0"})),
    ]);

    let names = site.login.gpuacct(&["list", "-j", "1,2", "-o", "jobname,user", "--format=json"]).json();
    assert_eq!(names, json!([{"JobName": typed, "User": typed}, {"JobName": stored, "User": stored}]));
    let by_name = site
        .login
        .gpuacct(&["list", "-nP", "-o", "jobid", "-S", "2026-01-01", "-u", typed, "-M", typed])
        .out();
    assert_eq!(by_name, "1\n");

    let list = "list -a -S 2026-01-01";
    for (line, formats) in [
        (list, "text csv json prometheus"),
        (&format!("{list} --per gpu"), "text csv json"),
        (&format!("{list} --per node -o all"), "text csv json"),
        (&format!("{list} -P -o all"), "text"),
        ("usage -a --by user,account,partition,node,model,cluster", "text csv json prometheus html"),
        ("health --fail-on never", "text csv json prometheus"),
    ] {
        for format in formats.split(' ') {
            let output = site.ask(&format!("{line} --format {format}"));
            let is_active = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
            assert!(output.contains("=1+1") && !output.contains(is_active), "{line} as {format}: {output:?}");
            match format {
                "csv" => {
                    let cells = csv_rows(&output).into_iter().flat_map(|row| row.into_values());
                    cells.for_each(|cell| {
                        assert!(!cell.starts_with('=') && !cell.contains("\n@"), "{line}: {cell}")
                    });
                }
                "json" => assert!(serde_json::from_str::<Value>(&output).is_ok(), "{line}"),
                "html" => assert!(!output.contains("\"<b>"), "{line}"),
                _ => assert!(!output.contains("\n@x"), "{line} as {format}"),
            }
        }
    }
}

pub fn a_job_cannot_pass_as_a_task_of_anothers_array(site: &Site) {
    let task = |job: u32, task: u32| {
        working(job, (0.0, 1.0))
            .with(json!({"array_job_id": "10", "array_task_id": task, "array_claimed": job != 10}))
    };
    site.plant(&[task(50, 2).with(of_ben())]);
    assert_has(&site.login.gpuacct(&["10_2"]).complaint(), "no job is known for certain to be 10_2");
    assert_eq!(site.listed("-j 10,50"), "50 ");

    site.plant(&[task(12, 2), task(10, 3)]);
    assert_eq!(site.listed("-j 10"), "10_2 10_3 ");
    let reported = site.login.gpuacct(&["10_2", "--format=json"]).json();
    assert_eq!(items(&reported).iter().map(|job| &job["job_id"]).collect::<Vec<_>>(), ["12"]);
}

pub fn a_record_cannot_replace_or_join_anothers(site: &Site) {
    let anns = working(1, (0.0, 1.0)).with(json!({"status": "running", "nodes_expected": 2}));
    site.plant(std::slice::from_ref(&anns));
    let usurper = anns.clone().with(of_ben()).with(json!({"revision": 2, "status": "complete"}));
    let joiner = record(1, "n2", (0.5, 1.0), []).with(of_ben());
    site.plant(&[usurper, anns.with(json!({"revision": 3, "job_id": "2"})), joiner]);
    let jobs = site.login.gpuacct(&["1", "--all", "--format=json"]).json();
    let seen: Value = items(&jobs)
        .iter()
        .map(|job| json!([job["user"], job["status"], items(&job["nodes"]).len()]))
        .collect();
    assert_eq!(seen, json!([["ann", "running", 1], ["ben", "complete", 1]]));
}

pub fn a_job_is_announced_once(site: &Site) {
    site.run_job(1, &[]);
    site.login.configure(
        "cluster.collector_name = \"login\"\nannounce.collector = \"login\"\nannounce.admin_comment = true",
    );
    site.collect();
    let start = super::now();
    site.run_job(2, &[]);
    let row = |job: u32| json!({"JobIDRaw": job, "State": "COMPLETED", "Start": start, "End": super::now()});
    site.sacct_knows(&[row(1), row(2)]);
    site.install("sacctmgr", "#!/bin/sh\necho \"$*\" >>\"${0%/*}/calls\"\necho slurm 24.05.1\n");
    let first = site.login.gpuacct(&["collect"]).exits(0);
    assert!(text(&first.stdout).contains("made 1 announcement"), "{first:?}");
    assert!(!site.collect().contains("announcement"));
    let calls = site.login.read("slurm/calls");
    assert!(calls.matches("modify job").count() == 1 && calls.contains("jobid=2 "), "{calls}");
    site.login.configure("announce.admin_comment = false\nretention.archive = \"0s\"");
    site.collect();
    assert_has(&site.ask("prune"), "Archive: removed 4 records");
}
