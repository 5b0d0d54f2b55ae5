//! `--per time` and `--output`.

use super::live::{self, JOB};
use super::log::*;
use crate::support::*;

#[test]
fn a_row_for_each_gpu_and_stretch_gives_back_the_jobs_means_and_leaves_gaps_out() {
    let log =
        Log::at((0..=20).chain(40..=60), 2, |gpu, minute| busy(if minute < 30 { 20 + gpu } else { 80 }));
    let rows = csv_rows(&log.import(&["--per", "time"]).out());
    assert_eq!(
        [&rows[0]["time"], &rows[0]["subject"], &rows[0]["gpu"]],
        ["2026-03-10T09:00:00.000Z", "gpu", "0"]
    );
    let own = || rows.iter().filter(|row| row["gpu"] == "1");
    let column = |name: &'static str| own().map(move |row| row[name].parse::<f64>().unwrap());
    let seconds: f64 = column("seconds").sum();
    assert_near(seconds, 2400.0, 64.0);
    let busy = column("seconds").zip(column("gpu_utilization_ratio")).map(|(seconds, busy)| seconds * busy);
    assert_near(busy.sum::<f64>() / seconds, 0.505, 0.01);
    assert!(own().all(|row| row["gpu_power_watts"] == "300" && row["gpu_sm_active_ratio"].is_empty()));
}

#[test]
fn report_writes_to_a_file_and_has_rows_for_the_node() {
    let node = live::node(1);
    live::cgroup(&node, "memory.stat", &format!("anon {GIB}\nshmem 0\nfile 0"));
    live::run(&node, 1);
    let report = |options: &[&str]| node.gpuacct(&[&["report", &JOB.to_string()], options].concat());
    assert_eq!(report(&["--per", "time", "--output", "time.csv"]).out(), "");
    let rows = csv_rows(&node.read("time.csv"));
    let of_node = rows.iter().rfind(|row| row["subject"] == "node").unwrap();
    assert_eq!(
        [&of_node["node"], &of_node["memory_used_bytes"], &of_node["gpu_power_watts"]],
        ["n1", "1073741824", ""]
    );
    assert_has(&report(&["--output", "no/such/dir"]).complaint(), "cannot write no/such/dir");
}
