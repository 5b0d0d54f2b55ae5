use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::archived::*;
use crate::node::Node;
use crate::support::*;

const KWH: f64 = 3.6e6;

/// Each row as `KEYS: jobs allocated used idle unmeasured`, in hours; then the total.
#[track_caller]
fn rows_of(command: &mut std::process::Command) -> Vec<String> {
    let usage = command.args(["--format", "json"]).json();
    let line = |row: &Value| {
        let keys = items(&usage["by"]).iter().map(|key| row[key.as_str().unwrap()].as_str().unwrap_or("-"));
        let hours = ["allocated", "used", "idle", "unmeasured"]
            .map(|part| (row[format!("{part}_gpu_seconds")].as_f64().unwrap() / HOUR).to_string());
        format!("{}: {} {}", keys.collect::<Vec<_>>().join(" "), row["jobs"], hours.join(" "))
    };
    items(&usage["rows"]).iter().chain([&usage["total"]]).map(line).collect()
}

#[track_caller]
fn rows(node: &Node, options: &str) -> Vec<String> {
    rows_of(&mut command(node, &format!("usage {options}")))
}

/// Ann has a job on two nodes and one that was requeued. Ben's was read for half of its time.
fn cluster() -> Node {
    let two_nodes = json!({"nodes_expected": 2, "name": "train"});
    let h100 = gpu("n2", 0).with(json!({"model": "NVIDIA H100"}));
    let half_read = json!({"mean": 0.25, "source": "sampled", "coverage": 0.5});
    let energy = "gpu_energy_joules";
    archive([
        record(1, "n1", (0.0, 10.0), [gpu("n1", 0).busy(0.75).total(energy, 3.0 * KWH)])
            .with(two_nodes.clone()),
        record(1, "n2", (0.0, 8.0), [h100.busy(1.0).total(energy, 4.0 * KWH)]).with(two_nodes),
        record(2, "n1", (0.0, 2.0), [gpu("n1", 1).busy(0.0).total(energy, 0.25 * KWH)]),
        record(2, "n1", (3.0, 7.0), [gpu("n1", 1).busy(0.5).total(energy, 0.75 * KWH)])
            .with(json!({"attempt": 1})),
        record(3, "n1", (4.0, 12.0), [gpu("n1", 2).figure("gpu_utilization_ratio", half_read)])
            .with(of_ben()),
        record(4, "n1", (0.0, 50.0), []).with(of_ben()),
    ])
}

#[test]
fn every_key_divides_the_same_total() {
    let node = cluster();
    let by = |keys: &str| {
        let mut rows = rows(&node, &format!("-a --by {keys}"));
        assert!(rows.pop().unwrap().ends_with("-: 3 32 18.5 9.5 4"));
        rows
    };
    assert_eq!(by("user"), ["ann: 2 24 17.5 6.5 0", "ben: 1 8 1 3 4"]);
    assert_eq!(by("account,partition,account"), ["physics gpu: 2 24 17.5 6.5 0", "biology debug: 1 8 1 3 4"]);
    assert_eq!(by("node"), ["n1: 3 24 10.5 9.5 4", "n2: 1 8 8 0 0"]);
    assert_eq!(by("cluster,month"), ["lab 2026-03: 3 32 18.5 9.5 4"]);
    assert_eq!(
        by("model,user"),
        ["NVIDIA A100 ann: 2 16 9.5 6.5 0", "NVIDIA A100 ben: 1 8 1 3 4", "NVIDIA H100 ann: 1 8 8 0 0"]
    );
}

#[test]
fn filters_choose_jobs_and_the_period_cuts_them() {
    let node = cluster();
    for options in
        ["-u ben", "-u 70002", "-a -A Biology,none", "-a -r debug", "-a -M lab -r debug", "-u ben -M all"]
    {
        assert_eq!(rows(&node, options), ["ben: 1 8 1 3 4", "-: 1 8 1 3 4"], "{options}");
    }
    assert_eq!(rows(&node, "-a -M other"), ["-: 0 0 0 0 0"]);
    let period = "-a -S 2026-03-10T05:00 -E 2026-03-10T09:00";
    assert_eq!(rows(&node, period), ["ann: 2 9 7 2 0", "ben: 1 4 0.5 1.5 2", "-: 3 13 7.5 3.5 2"]);
    let total = &command(&node, &format!("usage {period} --format json")).json()["total"];
    assert_eq!(total["gpu_energy_joules"].as_f64(), Some(1.2 * KWH + 1.5 * KWH + 0.375 * KWH));
    // A job that only touches the edge is not in the period.
    assert_eq!(rows(&node, "-a -S 2026-03-10T10:00"), ["ben: 1 2 0.25 0.75 1", "-: 1 2 0.25 0.75 1"]);

    assert_has(&command(&node, "usage -u nobody-at-all").complaint(), "there is no user");
    for wrong in ["--by colour", "-S soon", "-S 2026-03-11 -E 2026-03-10"] {
        command(&node, &format!("usage {wrong}")).exits(2);
    }
}

#[test]
fn months_turn_at_local_midnight() {
    let april = 22.0 * 24.0;
    let node = archive([record(1, "n1", (april - 4.0, april + 30.0 * 24.0 + 6.0), [gpu("n1", 0).busy(0.5)])]);
    let months = |zone| rows_of(command(&node, "usage -a --by month").env("TZ", zone));
    let [april, total] = ["2026-04: 1 720 360 360 0", "-: 1 730 365 365 0"];
    assert_eq!(months("UTC"), ["2026-03: 1 4 2 2 0", april, "2026-05: 1 6 3 3 0", total]);
    assert_eq!(
        months("CET-1CEST,M3.5.0,M10.5.0/3"),
        ["2026-03: 1 2 1 1 0", april, "2026-05: 1 8 4 4 0", total]
    );
}

#[test]
fn days_and_weeks_come_in_order_of_time() {
    // 2026-03-15 is a Sunday.
    let node = archive([record(1, "n1", (5.0 * 24.0 + 20.0, 6.0 * 24.0 + 6.0), [gpu("n1", 0).busy(0.5)])]);
    assert_eq!(rows(&node, "-a --by day")[..2], ["2026-03-15: 1 4 2 2 0", "2026-03-16: 1 6 3 3 0"]);
    assert_eq!(rows(&node, "-a --by week"), ["2026-W11: 1 4 2 2 0", "2026-W12: 1 6 3 3 0", "-: 1 10 5 5 0"]);
}

#[test]
fn each_attempt_counts_under_its_first_finding() {
    assert_eq!(
        rows(&cluster(), "-a --by finding"),
        [
            "none: 1 18 15.5 2.5 0",
            "-: 1 8 1 3 4",
            "low-gpu-use: 1 4 2 2 0",
            "idle-gpu: 1 2 0 2 0",
            "-: 3 32 18.5 9.5 4"
        ]
    );
}

#[test]
fn jobs_are_chosen_by_id_array_or_name() {
    let task = |id| {
        record(id, "n1", (0.0, 1.0), [gpu("n1", id)]).with(json!({"array_job_id": "10", "array_task_id": id}))
    };
    let node = archive([
        task(10),
        task(11),
        record(12, "n1", (0.0, 4.0), [gpu("n1", 0)]).with(json!({"name": "Train"})),
    ]);
    for (options, total) in
        [("-j 10", "-: 2 2 0 0 2"), ("-j 10_11,12", "-: 2 5 0 0 5"), ("-a --name train,x", "-: 1 4 0 0 4")]
    {
        assert_eq!(rows(&node, options).last().unwrap(), total, "{options}");
    }
}

#[test]
fn rows_are_sorted_by_any_figure_or_key() {
    let node = cluster();
    let order = |sort: &str| {
        let rows = rows(&node, &format!("-a --by user,node --sort {sort}"));
        Vec::from_iter(rows[..3].iter().map(|row| &row[..6])).join(", ")
    };
    assert_eq!(order("idle"), "ann n2, ben n1, ann n1");
    assert_eq!(order("-gpu_utilization_ratio"), "ann n2, ann n1, ben n1");
    assert_eq!(order("Node,-user"), "ben n1, ann n1, ann n2");
    // Ben's energy is unknown.
    assert_eq!([order("energy"), order("-energy")], ["ann n1, ann n2, ben n1"; 2]);
    assert_has(
        &text(&command(&node, "usage --sort colour").exits(2).stderr),
        "one of jobs, attempts, allocated",
    );
    assert_has(&text(&command(&node, "usage --sort model").exits(2).stderr), "--sort model needs --by model");
}

#[test]
fn time_is_charged_by_model_and_energy_is_priced_with_the_pue() {
    let node = cluster();
    node.configure("charge.per_gpu_hour = { H100 = 2.5, A10 = 9 }\ncharge.currency = \"SU\"");
    let ann_and_ben = |name: &str| {
        let usage = command(&node, "usage -a --format json").json();
        [0, 1].map(|row| usage["rows"][row][name].as_f64())
    };
    assert_eq!(ann_and_ben("charge"), [Some(20.0), None]);
    assert_eq!(ann_and_ben("uncharged_gpu_seconds"), [Some(16.0 * HOUR), Some(8.0 * HOUR)]);
    assert_has(
        &command(&node, "usage -a").out(),
        "No charge is made for 24.0 GPU-hours, whose model has no rate",
    );

    node.configure("charge.per_gpu_hour = { H100 = 2.5, A100 = 1.25 }");
    node.configure("energy.price_per_kwh = 0.25\nenergy.co2_grams_per_kwh = 100\nenergy.pue = 1.5");
    assert_eq!(ann_and_ben("charge"), [Some(40.0), Some(10.0)]);
    assert_eq!(
        [ann_and_ben("energy_cost"), ann_and_ben("co2_grams")],
        [[Some(3.0), None], [Some(1200.0), None]]
    );
    assert_eq!(node.report(1)["cost"]["price"], 7.0 * 1.5 * 0.25);
    assert_has(&command(&node, "usage -a").out(), "\nTotal  50.00 SU         3.00  1.20 kg\n");
    let csv = command(&node, "usage -a -S 2026-03-10T10:00 --format csv").out();
    assert_has(&csv, "host_energy_joules,charge,uncharged_gpu_seconds,energy_cost,co2_grams\n");
    assert_eq!(csv_rows(&csv)[0]["charge"], "2.5");

    for (wrong, why) in [
        ("energy.pue = 0.3", "`energy.pue` is 0.3, but must be a factor from 1 to 10"),
        ("charge.per_gpu_hour = { H100 = -1 }", "`charge.per_gpu_hour.\"H100\"` must be a number from 0 up"),
    ] {
        node.configure(wrong);
        assert_has(&command(&node, "usage").complaint(), why);
    }
}

#[test]
fn the_page_has_each_day_the_period_before_and_verdicts_in_words() {
    let day = |job, day: f64, hours: f64, busy| {
        record(job, "n1", (24.0 * day, 24.0 * day + hours), [gpu("n1", 0).busy(busy)])
    };
    let node = archive([day(1, -2.0, 10.0, 1.0), day(2, 0.0, 10.0, 1.0), day(3, 2.0, 5.0, 0.0)]);
    let html = command(&node, "usage -a -S 2026-03-10 -E 2026-03-13 --format html").out();
    for part in [
        "2 jobs held 15.0 GPU-hours, 50% more than in the period before, from 2026-03-07 00:00 to 2026-03-10 00:00 UTC.",
        "Of the measured time, 67% was work. The largest loss was unused time, at 5.0 GPU-hours.",
        r#"100% of them work"><span class="t-working" style="height:100.00%"></span></div>"#,
        r#"<div title="2026-03-11: 0.00 GPU-hours"></div>"#,
        r#"<span class="t-unused" style="height:50.00%">"#,
        "Job 3, ann <small>5.00 of 5.00 GPU-hours idle</small>",
    ] {
        assert_has(&html, part);
    }
    let headline = node.report(3)["findings"][0]["headline"].take();
    assert_has(&html, headline.as_str().unwrap());
    assert!(!command(&node, "usage -a --format html").out().contains("period before"));
}

#[test]
fn the_page_does_not_show_unmeasured_time_as_no_work() {
    let html =
        command(&archive([record(1, "n1", (0.0, 1.0), [gpu("n1", 0)])]), "usage -a --format html").out();
    assert_has(&html, "<h3>Working</h3><b>-</b><p>not measured</p>");
}

/// A repair copies the marks to a new archive, which has no sums.
#[test]
fn no_job_is_lost_when_the_tables_of_sums_are_made_again() {
    let node = cluster();
    let damage = "DROP TABLE sums; DROP TABLE unsummed; DROP INDEX records_by_node;".to_owned()
        + &["record", "accounting"]
            .map(|table| {
                ["added", "replaced", "removed"].map(|act| format!("DROP TRIGGER {table}_{act};")).concat()
            })
            .concat();
    rusqlite::Connection::open(node.path("state/archive.db")).unwrap().execute_batch(&damage).unwrap();
    node.gpuacct(&["collect"]).out();
    assert_eq!(rows(&node, "-a").last().unwrap(), "-: 3 32 18.5 9.5 4");
}

#[test]
fn jobs_that_another_archive_has_records_of_count_once_and_whole() {
    let part = |node| record(1, node, (0.0, 1.0), [gpu(node, 0)]).with(json!({"nodes_expected": 2}));
    let (central, own) = (
        archive([part("n1"), record(2, "n1", (0.0, 4.0), [gpu("n1", 1)])]),
        archive([part("n1"), part("n2")]),
    );
    own.configure(&format!("cluster.archive = {:?}", central.path("state/archive.db")));
    assert_eq!(rows(&own, "-a"), ["ann: 2 6 0 0 6", "-: 2 6 0 0 6"]);
}

#[test]
fn slices_and_shared_gpus_count_by_their_share() {
    let shard = |busy| gpu("shared", 0).busy(busy).with(json!({"shared": true, "share": 0.5}));
    let node = archive([
        record(1, "mig", (0.0, 8.0), [slice(gpu("mig", 0), 1, 0.25).mean("gpu_graphics_active_ratio", 0.5)]),
        record(2, "mig", (0.0, 8.0), [slice(gpu("mig", 0), 2, 0.5)]).with(of_ben()),
        record(3, "shared", (0.0, 8.0), [shard(0.75)]),
        record(4, "shared", (0.0, 8.0), [shard(0.125)]).with(of_ben()),
    ]);
    assert_eq!(
        rows(&node, "-a --by node,user"),
        [
            "mig ben: 1 4 0 0 4",
            "shared ann: 1 4 4 0 0",
            "shared ben: 1 4 1 3 0",
            "mig ann: 1 2 1 1 0",
            "- -: 4 14 6 4 4"
        ]
    );
}

#[test]
fn a_reused_id_is_another_job_and_gaps_are_named() {
    let run = |from| record(7, "n1", (from, from + 1.0), [gpu("n1", 0).busy(0.0)]);
    let node = archive([
        run(0.0),
        run(100.0).with(json!({"nodes_expected": 2, "account": null})),
        run(200.0).with(json!({"cluster": "other", "status": "running"})),
    ]);
    assert_eq!(rows(&node, "-a --by account"), ["physics: 2 2 0 2 0", "-: 1 1 0 1 0", "-: 3 3 0 3 0"]);
    let text = command(&node, "usage -a").out();
    assert_has(&text, "Still running, and counted as far as recorded: 1 attempt.");
    assert_has(&text, "Counted without a node that sent no record: 1 attempt.");
}

#[test]
fn the_text_has_totals_and_the_worst_jobs() {
    let node = cluster();
    let expected = "\
GPU-hours by user
All jobs from 2026-03-10 00:00 to 2026-03-10 12:00 UTC

User   Jobs  Allocated   Used  Idle  Unmeasured  Busy    Energy
ann       2      24.00  17.50  6.50        0.00   73%  8.00 kWh
ben       1       8.00   1.00  3.00        4.00   25%         -
Total     3      32.00  18.50  9.50        4.00   66%  8.00 kWh

Where the allocated time went
User   Working  Starved  Unused
ann        73%      19%      8%
ben        12%      38%      0%
Total      58%      23%      6%

Jobs with the most idle GPU-hours
Job  User  Allocated  Idle  Busy  Finding
2    ann        6.00  4.00   33%  idle-gpu
3    ben        8.00  3.00   25%  -

The energy covers 75% of the allocated time.
";
    assert_eq!(command(&node, "usage -a --worst 2").out(), expected);
    let wide = command(&node, "usage -a --by user,account,partition,node,model,month").out();
    assert_fits_a_terminal(&wide);
    assert_has(&wide, "\nben  biology  debug  n1  A100  2026-03\n");
    assert_has(&command(&node, "usage -u ben -A physics").out(), "No job that held a GPU is recorded.");
}

#[test]
fn machine_formats_have_base_units_and_leave_out_the_unknown() {
    let node = cluster();
    let expected = "\
user,jobs,attempts,allocated_gpu_seconds,used_gpu_seconds,idle_gpu_seconds,unmeasured_gpu_seconds,\
gpu_utilization_ratio,gpu_energy_joules,gpu_energy_coverage_ratio,slurm_allocated_gpu_seconds,slurm_recorded_ratio,scope,\
working_gpu_seconds,starved_gpu_seconds,waiting_gpu_seconds,throttled_gpu_seconds,startup_gpu_seconds,\
paused_gpu_seconds,tail_gpu_seconds,unused_gpu_seconds,suspended_gpu_seconds,host_energy_joules
ann,2,3,86400,63000,23400,0,0.729167,28800000,1,,,group,63000,16200,0,0,0,0,0,7200,0,
ben,1,1,28800,3600,10800,14400,0.25,,0,,,group,3600,10800,0,0,0,0,0,0,0,
,3,4,115200,66600,34200,14400,0.660714,28800000,0.75,,,total,66600,27000,0,0,0,0,0,7200,0,
";
    assert_eq!(command(&node, "usage -a --format csv").out(), expected);
    let series = command(&node, "usage -a --by user,node --format prometheus").out();
    assert_has(&series, "\ngpuacct_usage_idle_gpu_seconds{user=\"ben\",node=\"n1\"} 10800\n");
    assert!(!series.contains("gpu_energy_joules{user=\"ben\""), "{series}");
    let usage = command(&node, "usage -a --format json").json();
    assert_eq!(usage["rows"][1].get("gpu_energy_joules"), None);
    let worst =
        items(&usage["worst_jobs"]).iter().map(|job| format!("{} {}", job["job_id"], job["attempts"]));
    assert_eq!(worst.collect::<Vec<_>>(), [r#""2" 2"#, r#""3" 1"#, r#""1" 1"#]);
}

#[test]
fn users_text_stays_text() {
    let nasty = "=<script>\"x\"</script>\u{1b}[2J\nmore";
    let run = record(1, "n1", (0.0, 4.0), [gpu("n1", 0).busy(0.25)]);
    let node = archive([run.with(json!({"name": nasty, "account": nasty}))]);
    let print = |format| command(&node, &format!("usage -a --by account --format {format}")).out();
    assert_fits_a_terminal(&print("text"));
    assert!(csv_rows(&print("csv"))[0]["account"].starts_with("'=<script>"));
    assert_has(&print("prometheus"), r#"{account="=<script>\"x\"</script>\\u{1b}[2J\nmore"} 14400"#);

    let html = print("html");
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let page = roxmltree::Document::parse_with_options(&html, options).unwrap();
    let of = |tag: &'static str| page.descendants().filter(move |node| node.has_tag_name(tag));
    assert_eq!(of("script").count(), 0);
    let cells: Vec<_> = of("td").filter_map(|cell| cell.text()).take(5).collect();
    assert_eq!(cells, [r#"=<script>"x"</script>\u{1b}[2J\nmore"#, "1", "4.00", "1.00", "3.00"]);
    let widths: Vec<_> = of("i").filter_map(|bar| bar.attribute("style")).collect();
    assert_eq!(widths, ["width:25.0%", "width:75.0%", "width:0.0%"]);
    assert_has(&html, "prefers-color-scheme: dark");
    assert!(!html.contains("http:") && !html.contains("https:"));
}

/// An sacct that gives these rows, with `|` between their cells, whatever it is asked.
fn install_sacct(node: &Node, rows: &[String]) {
    node.write("slurm/rows", rows.concat());
    let script = r#"#!/bin/sh
echo "$@" >>slurm/asked
for word; do case $word in --delimiter=*) delimiter=${word#*=};; esac; done
exec /bin/sed "s/|/$delimiter/g" slurm/rows
"#;
    node.write("slurm/script", script);
    // A file that this process had open for writing may be busy while another test forks.
    std::process::Command::new("cp").arg(node.path("slurm/script")).arg(node.path("slurm/sacct")).out();
    std::fs::set_permissions(node.path("slurm/sacct"), std::fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn the_recorded_share_is_in_slurms_own_units() {
    let node = archive([
        record(1, "n1", (0.0, 30.0), [gpu("n1", 0), gpu("n1", 1)]),
        record(2, "n1", (0.0, 15.0), [slice(gpu("n1", 2), 1, 0.25)]).with(of_ben()),
        record(3, "n1", (0.0, 9.0), [gpu("n1", 3).with(json!({"shared": true, "share": 0.5}))]),
        record(4, "n2", (0.0, 9.0), [gpu("n2", 0)]).with(json!({"origin": "command"})),
    ]);
    let share = |options: &str| {
        let output = command(&node, &format!("usage {options} --format json")).exits(0);
        assert_eq!(text(&output.stderr), "");
        let slurm = serde_json::from_slice::<Value>(&output.stdout).unwrap()["slurm"].take();
        Some((
            slurm["recorded_gpu_seconds"].as_f64()? / HOUR,
            slurm["allocated_gpu_seconds"].as_f64()? / HOUR,
        ))
    };
    assert_eq!(share("-a"), None);

    let submitted_at = |submit: f64, hours: f64, tres: &str, owner: &str| {
        let [submit, start, end] = [submit, 0.0, hours].map(|hours| at(hours).as_second());
        format!("{submit}|{start}|{end}|{tres}|{owner}|\n")
    };
    let row = |hours, tres, owner| submitted_at(0.0, hours, tres, owner);
    let [ann, ben] = ["70001|ann|physics|gpu", "70002|ben|biology|debug"];
    let rows = [
        row(30.0, "cpu=4,gres/gpu:a100=2,gres/gpu=2,gres/gpumem=80,node=1", ann),
        row(15.0, "gres/gpu:2g.10gb=1", ben),
        row(9.0, "gres/shard=4", ann),
        // A job of 25 hours that was resized after 12. Its second row repeats the first one's start.
        row(12.0, "gres/gpu=1", ben),
        submitted_at(12.0, 25.0, "gres/gpu=1", ben),
        format!("0|None|Unknown||{ben}|\n"),
    ];
    install_sacct(&node, &rows);
    assert_eq!(share("-a"), Some((75.0, 100.0)));
    assert_eq!(share("-u ann"), Some((60.0, 60.0)));
    assert_eq!(share("-a -A biology -S 2026-03-10T10:00 -E 2026-03-10T20:00"), Some((5.0, 15.0)));
    assert_has(
        &node.read("slurm/asked"),
        "--clusters=lab --accounts=biology --starttime=2026-03-10T09:00:00 --endtime=2026-03-10T21:00:00",
    );
    assert_eq!(share("-a -S 2026-03-10T16:00 -r debug"), Some((0.0, 9.0)));
    assert_eq!(share("-a --no-sacct"), None);
    let said = command(&node, "usage -a").out();
    assert_has(&said, "Slurm allocated 100.0 GPU-hours, of which 75% was recorded.");
    assert_has(&said, "The totals include 9.0 GPU-hours from gpuacct run and import.");
}

#[test]
fn what_the_hooks_record_adds_up_to_its_reports() {
    let node = node_without_slurm(2);
    node.gpu(0, "util 100");
    node.prolog(1, "0,1");
    node.spend(0, 700);
    node.run_for(1, 0.3);
    let job = node.epilog(1);
    let usage = command(&node, "usage --format json").json();
    let of = |name: &str| usage["rows"][0][name].as_f64().unwrap();
    assert_eq!((&usage["rows"][0]["user"], of("gpu_energy_joules")), (&"alice".into(), 700.0));
    assert_near(of("allocated_gpu_seconds"), job["gpu_seconds"].as_f64().unwrap(), 1e-5);
    let parts = of("used_gpu_seconds") + of("idle_gpu_seconds") + of("unmeasured_gpu_seconds");
    assert_near(parts, of("allocated_gpu_seconds"), 1e-5);
    assert_near(of("gpu_utilization_ratio"), 0.5, 0.01);
}

#[test]
fn a_hung_slurmdbd_is_given_up_on_at_the_first_question() {
    let node = archive([record(1, "n1", (0.0, 1.0), [gpu("n1", 0)])]);
    install_sacct(&node, &[]);
    // The stand-in's sed now waits for ever for a writer.
    std::fs::remove_file(node.path("slurm/rows")).unwrap();
    nix::unistd::mkfifo(&node.path("slurm/rows"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let output = command(&node, "usage -a").exits(0);
    assert_has(&text(&output.stderr), "did not answer; leaving out how much Slurm allocated");
    assert_has(&text(&output.stdout), "Total");
    assert!(!node.read("slurm/asked").contains("--starttime"));
}
