use serde_json::{Value, json};

use crate::archived::*;
use crate::site::Site;
use crate::support::*;

fn a100(node: &str, index: u32, busy: f64, gib: f64) -> Value {
    let card = gpu(node, index).with(json!({"memory_total_bytes": 80u64 << 30}));
    card.busy(busy).mean("gpu_memory_used_bytes", gib * GIB as f64)
}

/// No job uses n2, which has the same type as n1, or `old`. n3 has two kinds of card, and n4 only slices.
fn site() -> Site {
    let site = Site::new("", "");
    let nodes = [
        "n1|mix|gpu:big:2(S:0)|gpu:0|",
        "n1|mix|gpu:big:2(S:0)|gpu:0|",
        "n2|down*|gpu:big:2|gpu:0|",
        "n3|idle|gpu:l4:1,gpu:h100:2|gpu:0|",
        "n4|idle|gpu:3g.40gb:1,gpu:2g.20gb:2|gpu:0|",
        "old|idle|gpu:p100:3|gpu:0|",
        "cpu|idle|(null)|(null)|",
    ];
    site.install("sinfo", &format!("#!/bin/sh\necho \"$*\" >\"$0.asked\"\necho '{}'\n", nodes.join("\n")));
    let row = |job: u32, hours: [f64; 3]| {
        let [eligible, start, end] = hours.map(|hours| at(hours).as_second());
        json!({"JobIDRaw": job, "JobID": job, "State": "COMPLETED", "Eligible": eligible, "Start": start, "End": end})
    };
    site.sacct_knows(&[row(1, [-3.0, 0.0, 30.0]), row(2, [1.0, 2.0, 12.0])]);
    site.plant(&[
        record(1, "n1", (0.0, 30.0), [a100("n1", 0, 1.0, 30.0)]),
        record(2, "n1", (2.0, 12.0), [a100("n1", 1, 0.25, 7.0)]),
        record(3, "n3", (0.0, 12.0), [gpu("n3", 0).busy(0.5).with(json!({"model": "NVIDIA H100"}))]),
        record(4, "n4", (0.0, 35.0), [slice(gpu("n4", 0), 1, 2.0 / 7.0)]),
        record(5, "n1", (0.0, 9.0), [gpu("n1", 0)]).with(json!({"origin": "import"})),
    ]);
    site
}

const TWO_DAYS: &str = "capacity -S 2026-03-10 -E 2026-03-12";

#[test]
fn installed_gpus_are_held_against_allocated_and_working() {
    let site = site();
    let expected = "\
GPU capacity
All GPUs from 2026-03-10 00:00 to 2026-03-12 00:00 UTC

             Allocated            Working          Queue
Model  GPUs  GPU-hours  of all  GPU-hours  of all   mean  longest
A100      5      50.00     21%      32.50     14%  2h00m    3h00m
H100      2      12.00     12%       6.00      6%      -        -
l4        1       0.00      0%       0.00      0%      -        -
p100      3       0.00      0%       0.00      0%      -        -
Total    11      62.00     12%      38.50      7%  2h00m    3h00m

By day
                   Allocated            Working          Queue
Day         Model  GPU-hours  of all  GPU-hours  of all   mean  longest
2026-03-10  A100       40.86     34%      26.50     22%  2h00m    3h00m
2026-03-10  H100       12.00     25%       6.00     12%      -        -
2026-03-10  l4          0.00      0%       0.00      0%      -        -
2026-03-10  p100        0.00      0%       0.00      0%      -        -
2026-03-11  A100        9.14      8%       6.00      5%      -        -
2026-03-11  H100        0.00      0%       0.00      0%      -        -
2026-03-11  l4          0.00      0%       0.00      0%      -        -
2026-03-11  p100        0.00      0%       0.00      0%      -        -

Share of the allocated GPU-hours that would have fitted a smaller GPU
                    Fits in  And is under
Model  Smaller GPU   memory      50% busy
A100   MIG 1g.10gb      20%           20%
       MIG 2g.20gb      20%           20%
       MIG 3g.40gb      80%           20%
       T4, 16 GB        20%           20%
       L4, 24 GB        20%           20%
       A100, 40 GB      80%           20%
       L40S, 48 GB      80%           20%

\"Of all\" is of the GPUs that Slurm has now, as if they had been there and up
throughout.
Not measured, and so not counted as working: 20% of the time on A100.
A job fits where 1.2 times its peak of GPU memory does. A busy one would run
slower there.
Not counted as fitting: 35% of the time, in jobs that had a slice or a shared
GPU, never worked, still run, or whose memory is unknown.
";
    assert_eq!(command(&site.login, &format!("{TWO_DAYS} --by day")).out(), expected);
}

#[test]
fn programs_get_seconds_and_ratios() {
    let site = site();
    let capacity = command(&site.login, &format!("{TWO_DAYS} --by day --format json")).json();
    let a100 = &capacity["models"][0];
    let figures =
        ["installed_gpu_seconds", "allocated_gpu_seconds", "mean_queue_seconds", "sized_gpu_seconds"];
    assert_eq!(figures.map(|name| a100[name].as_f64().unwrap() / HOUR), [240.0, 50.0, 2.0, 40.0]);
    assert_eq!(
        a100["fits"][2],
        json!({"smaller_gpu": "3g.40gb", "smaller_gpu_kind": "slice", "smaller_gpu_memory_bytes": 40_000_000_000u64,
               "fits_ratio": 0.8, "fits_lightly_ratio": 0.2})
    );
    // A job that runs on into the second day did not wait on it.
    let second_day = items(&capacity["rows"]).iter().find(|row| row["period"] == "2026-03-11").unwrap();
    assert_eq!((&second_day["queued_attempts"], second_day.get("mean_queue_seconds")), (&json!(0), None));

    let rows = csv_rows(&command(&site.login, &format!("{TWO_DAYS} -r gpu -M lab --format csv")).out());
    let total = rows.last().unwrap();
    assert_eq!([&total["scope"], &total["installed_gpus"]], ["total", "11"]);
    assert_has(&site.login.read("slurm/sinfo.asked"), "--clusters=lab --Node --partition=gpu");
}

#[test]
fn time_since_the_last_job_counts_and_unmeasured_work_is_unknown() {
    let site = site();
    let total =
        |options| command(&site.login, &format!("capacity {options} --format json")).json()["total"].take();
    assert_near(total("-S now-1hours")["installed_gpu_seconds"].as_f64().unwrap(), 11.0 * HOUR, 110.0);
    // Only the slice is held then.
    let late = total("-S 2026-03-11T07:00 -E 2026-03-11T10:30");
    assert_eq!((&late["allocated_gpu_seconds"], late.get("working_ratio")), (&json!(3600), None));
}

#[test]
fn without_sinfo_the_installed_gpus_are_unknown_and_not_zero() {
    let node = archive([record(1, "n1", (0.0, 2.0), [a100("n1", 0, 1.0, 30.0)])]);
    let output = command(&node, "capacity --format json").exits(0);
    assert_has(&text(&output.stderr), "sinfo is not installed here; leaving out how many GPUs are installed");
    let total = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["total"];
    assert_eq!((&total["allocated_gpu_seconds"], total.get("allocated_ratio")), (&json!(7200), None));
    assert_has(&command(&node, "capacity -S 2026-04-01").out(), "No job that held a GPU is recorded.");
}

#[test]
fn an_amd_card_is_held_against_its_partitions_and_amd_s_smaller_cards() {
    let site = Site::new("", "");
    let model = json!({"vendor": "amd", "model": "AMD Instinct MI300X", "memory_total_bytes": 192 * GIB});
    let job =
        |id: u32, hours, gib| record(id, "n1", (0.0, hours), [a100("n1", id, 1.0, gib).with(model.clone())]);
    site.plant(&[job(1, 1.0, 10.0), job(2, 3.0, 70.0)]);
    let expected = "\
MI300X  CPX partition, 24 GB      25%            0%
        DPX partition, 96 GB     100%            0%
        MI100, 32 GB              25%            0%
        MI210, 64 GB              25%            0%

";
    assert_has(&command(&site.login, TWO_DAYS).out(), expected);
}
