//! The archive's sums against its records, in both databases.

use std::any::Any;
use std::process::Stdio;

use fastrand::Rng;
use serde_json::{Value, json};

use super::Site;
use super::records::*;
use crate::support::{Run, assert_has, assert_near, eventually, items, text};

/// A site, with direct access to its archive.
pub struct Inspected<'a> {
    pub site: &'a Site,
    /// Runs statements, and returns the first column of the last one's rows, a line each.
    pub sql: &'a dyn Fn(&str) -> String,
    /// Does as a process that is summing, until the result is dropped.
    pub lock: &'a dyn Fn() -> Box<dyn Any>,
}

/// Makes a test of each function here. `$with` calls its argument with an [`Inspected`].
#[macro_export]
macro_rules! sums_suite {
    ($with:expr) => {
        $crate::sums_suite!($with; totals_from_sums_equal_those_from_records, totals_come_from_the_columns,
            a_job_with_absurd_figures_holds_up_no_other,
            a_killed_migration_goes_on_and_readers_answer_meanwhile, a_nodes_jobs_include_those_it_sent_no_record_of);
    };
    ($with:expr; $($test:ident),*) => {
        $(#[test]
        fn $test() {
            $with($crate::site::sums::$test);
        })*
    };
}

impl Site {
    /// Collects records from the spool's newest folder. Unlike `plant`, it has only what changed summed.
    fn deliver(&self, name: &str, records: &[Value]) {
        let now = jiff::Timestamp::now().as_second();
        let folder = jiff::Timestamp::from_second(now - now % 600).unwrap().strftime("%F/%H%M");
        spool(&self.login, &format!("finished/{folder}/{name}"), records);
        self.collect();
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        let words = Vec::from_iter(line.split_whitespace().chain(["--format=json"]));
        self.login.gpuacct(&words).env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3").json()
    }

    /// Answers from the records alone: no sums were made under this threshold, which no job here reaches.
    fn json_from_records(&self, line: &str) -> Value {
        self.login.configure("advice.link_errors = 101");
        let answer = self.json(line);
        self.login.configure("advice.link_errors = 100");
        answer
    }
}

#[track_caller]
fn assert_alike(fast: &Value, slow: &Value, place: &str) {
    match (fast, slow) {
        (Value::Object(fields), Value::Object(others)) if fields.keys().eq(others.keys()) => {
            fields.iter().for_each(|(key, value)| assert_alike(value, &slow[key], &format!("{place}.{key}")));
        }
        (Value::Array(fast), Value::Array(slow)) if fast.len() == slow.len() => {
            (0..fast.len()).for_each(|at| assert_alike(&fast[at], &slow[at], &format!("{place}[{at}]")));
        }
        (Value::Number(fast), Value::Number(slow)) => {
            let (fast, slow) = (fast.as_f64().unwrap(), slow.as_f64().unwrap());
            assert!(
                (fast - slow).abs() <= 1e-5 + 1e-9 * slow.abs(),
                "{place} is {fast}, but {slow} from records"
            );
        }
        _ => assert_eq!(fast, slow, "{place}"),
    }
}

/// One GPU of any kind.
fn any_gpu(rng: &mut Rng, node: &str, index: u32) -> Value {
    let model = if rng.u8(..4) == 0 { "NVIDIA H100" } else { "NVIDIA A100" };
    let busy =
        json!({"mean": rng.f64(), "source": "sampled", "coverage": if rng.u8(..5) == 0 { 0.5 } else { 1.0 }});
    let mut card = gpu(node, index).with(json!({"model": model, "memory_total_bytes": 80u64 << 30}));
    card = card.figure("gpu_utilization_ratio", busy).mean("gpu_memory_used_bytes", rng.f64() * 60e9);
    if rng.u8(..5) > 0 {
        card = card.total("gpu_energy_joules", rng.f64() * 1e7);
    }
    match rng.u8(..8) {
        0 => card.with(json!({"shared": true, "share": 0.5})),
        1 => slice(card, 1, 2.0 / 7.0),
        _ => card,
    }
}

/// The records of a job that starts within 40 days of an hour, and sacct's rows of it.
fn any_job(rng: &mut Rng, id: u32, mut from: f64) -> (Vec<Value>, Vec<Value>) {
    from += f64::from(rng.u32(..960 * 4)) / 4.0;
    let nodes = &["n1", "n2", "n3"][..rng.choice([1, 1, 1, 2, 3]).unwrap()];
    let mut facts = json!({"nodes_expected": nodes.len(), "name": rng.choice(["train", "Sweep"]),
                           "cluster": rng.choice(["lab", "lab", "lab", "other"])});
    facts = if rng.bool() { facts.with(of_ben()) } else { facts };
    let (mut records, mut rows) = (Vec::new(), Vec::new());
    for attempt in 0..rng.choice([1, 1, 1, 2]).unwrap() {
        let hours = rng.choice([0.25, 1.0, 3.0, 7.5, 30.0, 200.0]).unwrap();
        let (gpus, is_uniform) = (rng.choice([0, 1, 1, 2]).unwrap(), rng.bool());
        for (position, node) in nodes.iter().enumerate() {
            let to = from + if position == 2 { hours / 2.0 } else { hours };
            let model = if is_uniform { json!({"model": "NVIDIA A100"}) } else { json!({}) };
            let own = Vec::from_iter((0..gpus).map(|index| any_gpu(rng, node, index).with(model.clone())));
            let meter = ["node_energy_joules", "cpu_energy_joules"][id as usize % 2];
            let run = record(id, node, (from, to), own).total(meter, hours * 5e6).with(facts.clone());
            records.push(run.with(json!({"attempt": attempt, "node_shared": id.is_multiple_of(5)})));
        }
        let [eligible, start, end] =
            [from - 5.0 * rng.f64(), from, from + hours].map(|hours| at(hours).as_second());
        rows.push(json!({"JobIDRaw": id, "JobID": id, "State": rng.choice(["COMPLETED", "TIMEOUT"]), "Eligible": eligible,
                         "Start": start - 1, "End": end + 1, "AllocTRES": format!("gres/gpu={}", gpus as usize * nodes.len())}));
        from += hours + 1.0;
        facts = facts.with(json!({"partition": rng.choice(["gpu", "debug"])}));
    }
    (records, rows)
}

/// The allocated GPU-seconds between two hours, worked out here from every attempt's report.
fn allocated_by_reports(site: &Site, (from, to): (f64, f64)) -> f64 {
    let second = |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let of_job = |job: &Value| {
        let of_gpu = |gpu: &Value| {
            let node = items(&job["nodes"]).iter().find(|node| node["name"] == gpu["node"]).unwrap();
            let seconds = second(&node["end"]).min(at(to).as_second())
                - second(&node["start"]).max(at(from).as_second());
            seconds.max(0) as f64 * gpu["share"].as_f64().unwrap()
        };
        items(&job["gpus"]).iter().map(of_gpu).sum::<f64>()
    };
    items(&site.json("list -aD -S 2020-01-01")).iter().map(of_job).sum()
}

/// Every round brings new jobs, some under IDs that were used before, and the records that were held back
/// or provisional in the last. Some rounds prune, and in some the collector cannot sum.
pub fn totals_from_sums_equal_those_from_records(Inspected { site, sql, lock }: &Inspected) {
    let mut rng = Rng::with_seed(17);
    site.login.configure("charge.per_gpu_hour = { H100 = 2.5, A100 = 1.2 }");
    site.install("sinfo", "#!/bin/sh\necho 'n1|idle|gpu:2|gpu:0|'\n");
    let (mut late, mut accounted) = (Vec::new(), Vec::new());
    for round in 0..6 {
        let mut records = std::mem::take(&mut late);
        for id in (1..=12).map(|job| 12 * (round % 4) + job) {
            let (own, rows) = any_job(&mut rng, id, if round < 4 { 0.0 } else { 1500.0 });
            accounted.extend(rows.into_iter().filter(|_| id % 3 > 0));
            for record in own {
                match rng.u8(..8) {
                    0 => late.push(record),
                    1 => {
                        records.push(
                            record
                                .clone()
                                .with(json!({"status": "running", "gpus": [gpu("n1", 0).busy(1.0)]})),
                        );
                        late.push(record.with(json!({"revision": 2})));
                    }
                    _ => records.push(record),
                }
            }
        }
        site.sacct_knows(&accounted);
        let held = (round % 2 == 1).then(lock);
        site.deliver(&format!("round-{round}"), &records);
        if round >= 3 && round != 5 {
            let kept = jiff::Timestamp::now().duration_since(at(f64::from(100 * round))).as_secs();
            site.login.configure(&format!("retention.archive = \"{kept}s\""));
            assert!(!site.login.gpuacct(&["prune"]).out().contains("Archive: removed 0"));
        }
        assert_ne!(sql("SELECT count(*) FROM sums"), "0\n");

        for by in ["user", "node,model", "day,partition", "week,month,account", "finding,cluster"] {
            let from = f64::from(rng.u32(..700));
            let hours = (from, from + f64::from(rng.u32(1..1800)));
            let [since, until] = [hours.0, hours.1].map(|hours| at(hours).as_second());
            let period = format!("-S uts{since} -E uts{until}");
            let choices = ["-a", "-a", "-u ben", "-a -r gpu", "-a -A Physics -M lab", "-a --name sweep"];
            let chosen =
                format!("{} {}", rng.choice(choices).unwrap(), if rng.u8(..4) > 0 { &period } else { "" });
            let capacity = format!("capacity --by week {period}");
            for line in [format!("usage --by {by} --no-sacct {chosen}")]
                .into_iter()
                .chain((by == "user").then_some(capacity))
            {
                assert_alike(
                    &site.json(&line),
                    &site.json_from_records(&line),
                    &format!("round {round}: {line}: "),
                );
            }
            if by == "user" {
                let total = &site.json(&format!("usage -a --no-sacct {period}"))["total"];
                assert_near(
                    total["allocated_gpu_seconds"].as_f64().unwrap(),
                    allocated_by_reports(site, hours),
                    1e-3,
                );
            }
        }
        drop(held);
    }
}

fn hours_allocated(site: &Site) -> f64 {
    site.json("usage -a --no-sacct")["total"]["allocated_gpu_seconds"].as_f64().unwrap() / HOUR
}

fn an_hour(job: u32) -> Value {
    record(job, "n1", (0.0, 1.0), [gpu("n1", 0).busy(0.5)])
}

pub fn totals_come_from_the_columns(Inspected { site, sql, lock }: &Inspected) {
    site.deliver("1", &[an_hour(1), an_hour(2).with(json!({"status": "running"}))]);
    assert_eq!(sql("SELECT job_id FROM sums"), "1\n");
    let tamper = || sql("UPDATE sums SET allocated_gpu_seconds = 36000");
    tamper();
    assert_eq!(hours_allocated(site), 11.0);
    let held = lock();
    let mut collector = site
        .login
        .gpuacct(&["collect", "--all"])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!((collector.try_wait().unwrap(), hours_allocated(site)), (None, 11.0));
    drop(held);
    assert!(collector.wait().unwrap().success());
    assert_eq!(hours_allocated(site), 2.0);

    // Sums that were made under other thresholds are not used, and the collector replaces them.
    tamper();
    site.login.configure("advice.min_working = 0.5");
    assert_eq!(hours_allocated(site), 2.0);
    site.collect();
    assert_eq!(sql("SELECT count(*) FROM sums WHERE allocated_gpu_seconds = 3600"), "1\n");

    // The first release prunes so, and knows nothing of sums.
    sql("DELETE FROM records WHERE job_id = '1'");
    assert_eq!(hours_allocated(site), 1.0);
    site.collect();
    assert_eq!(sql("SELECT count(*) FROM sums"), "0\n");
}

pub fn a_job_with_absurd_figures_holds_up_no_other(Inspected { site, sql, .. }: &Inspected) {
    let absurd = record(1, "n1", (0.0, 1.0), [gpu("n1", 0).busy(0.5).with(json!({"share": 1e308}))]);
    site.deliver("all", &[absurd, an_hour(2)]);
    assert_eq!(sql("SELECT job_id FROM sums"), "2\n");
}

pub fn a_killed_migration_goes_on_and_readers_answer_meanwhile(Inspected { site, sql, lock }: &Inspected) {
    const JOBS: u32 = 2000;
    let held = lock();
    site.deliver("all", &Vec::from_iter((1..=JOBS).map(an_hour)));
    drop(held);
    let summed = || sql("SELECT count(*) FROM sums").trim().parse::<u32>().unwrap();
    assert_eq!((summed(), hours_allocated(site)), (0, f64::from(JOBS)));

    // The kill may come too late on a fast machine, and is then tried again.
    let left_at = eventually("a collector that is killed half way", || {
        sql("DELETE FROM marks WHERE name LIKE 'summed by %'; DELETE FROM sums");
        let mut collector =
            site.login.gpuacct(&["collect"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while summed() == 0 && collector.try_wait().unwrap().is_none() {}
        collector.kill().unwrap();
        collector.wait().unwrap();
        Some(summed()).filter(|count| (1..JOBS - 256).contains(count))
    });
    assert_eq!(hours_allocated(site), f64::from(JOBS), "with {left_at} jobs summed");
    // The server frees a killed process's lock a moment later.
    eventually("the rest summed", || {
        site.collect();
        (summed() == JOBS).then_some(())
    });
    assert_eq!(
        (hours_allocated(site), sql("SELECT count(*) FROM unsummed")),
        (f64::from(JOBS), "0\n".to_owned())
    );
}

pub fn a_nodes_jobs_include_those_it_sent_no_record_of(Inspected { site, sql, .. }: &Inspected) {
    let on = |job, node| record(job, node, (0.0, 1.0), [gpu(node, 0)]);
    let of_both = |job| on(job, "n1").with(json!({"nodes_expected": 2, "node_list": "n[1-2]"}));
    site.deliver(
        "all",
        &[on(1, "n1"), on(2, "n2"), of_both(3), of_both(4).with(json!({"status": "running"})), on(5, "n3")],
    );
    // Every reader of a damaged record names it, so silence shows that job 1 is not read.
    sql("UPDATE records SET version = 9 WHERE job_id = '1'; DELETE FROM unsummed WHERE job_id = '1'");
    let list = |nodes| {
        site.login.gpuacct(&["list", "-anP", "-S", "2026-01-01", "-o", "jobid", "-N", nodes]).exits(0)
    };
    assert_eq!([text(&list("n2").stdout), text(&list("n2").stderr)], ["2\n3\n4\n", ""]);
    assert_eq!(text(&list("n[2-3]").stdout), "2\n3\n4\n5\n");
    assert_has(&text(&list("n1").stderr), "job 1 on n1");

    // n4 left this job hours before the period.
    let part = |node, end| record(6, node, (0.0, end), [gpu(node, 0)]).with(json!({"nodes_expected": 2}));
    site.deliver("shrunk", &[part("n4", 1.0), part("n5", 9.0)]);
    assert_eq!(site.json("list -a -N n4 -S 2026-03-10T08:00 -E 2026-03-11")[0]["job_id"], "6");
}
