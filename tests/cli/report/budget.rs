//! The time budget, and the verdicts that are read from it.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::live::{self, JOB};
use super::log::*;
use super::*;
use crate::node::job_cgroup;
use crate::support::*;

const HOUR: f64 = 3600.0;

/// Checks that a day's only finding is a warning with this code, and returns it. Both the finding and
/// the class must have about so many GPU-hours.
#[track_caller]
fn only_loss(log: &Log, code: &str, class: &str, hours: f64) -> Value {
    let job = log.job();
    assert_eq!(codes(&job), [code]);
    let loss = finding(&job, code);
    assert_eq!(loss["severity"], "warning");
    assert_near(evidence(loss, "lost_gpu_seconds") / HOUR, hours, 1.5);
    assert!(booked(&job, class) / HOUR >= hours - 1.5, "{}", job["gpu_time"]);
    loss.clone()
}

#[test]
fn twelve_idle_hours_in_the_middle_are_a_gap() {
    let log = Log::day(|_, minute| if (360..1080).contains(&minute) { IDLE } else { WORKING });
    let gap = only_loss(&log, "idle-gap", "paused", 96.0);
    assert_eq!(words(&gap, "headline"), "a gap of 12h00m cost 96.0 GPU-hours, 50% of the allocation");
    assert_eq!(words(&gap, "message"), "All 8 GPUs rested for 12h00m, from about 5h59m into the run.");
}

#[test]
fn ten_minutes_in_every_thirty_are_regular_pauses() {
    let log = Log::day(|_, minute| if minute % 30 >= 20 { IDLE } else { WORKING });
    let pause = only_loss(&log, "periodic-pause", "paused", 64.0);
    assert_eq!(
        ["pauses", "pause_seconds", "period_seconds"].map(|name| evidence(&pause, name)),
        [48.0, 600.0, 1800.0]
    );
    let text = log.text();
    assert_has(
        &text,
        "\nWhere the 192.0 GPU-hours went\n  \
         Working     █████████████░░░░░░░  63%  121.6 h  kernels at work\n  \
         Paused      ███████░░░░░░░░░░░░░  33%   64.0 h  48 pauses, longest 10m00s\n  \
         Starved     █░░░░░░░░░░░░░░░░░░░   3%    6.4 h  gaps between kernels\n\n",
    );
    assert_has(&unwrapped(&text), "03-10 09:00 03-10 21:00 03-11 09:00 full bar");
}

#[test]
fn a_dead_tail_of_under_a_quarter_counts_by_its_hours_and_survives_a_blip_at_exit() {
    let log = Log::day(|_, minute| match minute {
        ..1110 => WORKING,
        1438 => busy(5),
        _ => IDLE,
    });
    assert_near(
        evidence(&only_loss(&log, "idle-phase", "tail", 44.0), "idle_tail_seconds"),
        5.5 * HOUR,
        60.0,
    );
}

#[test]
fn a_fall_halfway_is_a_slowdown() {
    let log = Log::day(|_, minute| busy(if minute < 720 { 97 } else { 35 }));
    let slowdown = only_loss(&log, "slowdown", "starved", 0.62 * 96.0);
    assert_near(evidence(&slowdown, "usual_busy_ratio"), 0.97, 0.01);
    assert_has(words(&slowdown, "message"), "All 8 GPUs ran at 35% busy for 11h5");
}

#[test]
fn a_slowdown_may_come_first_or_pass_and_may_befall_only_some_gpus() {
    for (slow, gpus, when) in [(0..540, 8, "from the start"), (480..960, 4, "from about ")] {
        let log = Log::day(|gpu, minute| busy(if gpu < gpus && slow.contains(&minute) { 30 } else { 97 }));
        let hours = slow.len() as f64 / 60.0;
        let slowdown = only_loss(&log, "slowdown", "starved", 0.67 * hours * f64::from(gpus));
        assert_near(evidence(&slowdown, "busy_ratio"), 0.3, 0.025);
        assert_near(evidence(&slowdown, "slow_seconds") / HOUR, hours, 0.3);
        assert_eq!(items(&slowdown["gpus"]).len() as u32, gpus % 8);
        assert_has(words(&slowdown, "message"), when);
    }
}

#[test]
fn losses_that_are_notes_alone_are_a_warning_together() {
    let severities = |tail_from| {
        let rests = |minute| (300..430).contains(&minute) || minute >= tail_from;
        let job = Log::day(|_, minute| if rests(minute) { IDLE } else { WORKING }).job();
        Value::from_iter(items(&job["findings"]).iter().map(|one| json!([one["code"], one["severity"]])))
    };
    assert_eq!(severities(2000), json!([["idle-gap", "note"]]));
    assert_eq!(severities(1300), json!([["idle-phase", "warning"], ["idle-gap", "note"]]));
}

#[test]
fn hundreds_of_starved_gpu_hours_get_a_tip() {
    let job = Log::at((0..=1440).step_by(20), 64, |_, _| busy(73)).job();
    assert_eq!((codes(&job), &job["findings"][0]["severity"]), (vec!["low-gpu-use"], &json!("note")));
}

#[test]
fn starved_time_that_is_as_large_as_the_pauses_gets_its_own_verdict() {
    let job = Log::day(|_, minute| if minute % 30 >= 20 { IDLE } else { busy(50) }).job();
    assert_eq!(finding(&job, "low-gpu-use")["caused_by"], Value::Null);
}

#[test]
fn a_pause_that_shows_in_one_reading_or_in_two_is_of_one_kind() {
    let log = Log::at_seconds(
        (0..=14_400).step_by(60),
        2,
        |_, second| if second % 380 >= 290 { IDLE } else { WORKING },
    );
    let job = log.job();
    assert_eq!(codes(&job), ["periodic-pause"]);
    assert_near(evidence(finding(&job, "periodic-pause"), "period_seconds"), 380.0, 3.0);
}

#[test]
fn a_rest_is_told_with_its_own_gpus_and_its_own_time() {
    let log = Log::day(|gpu, minute| if minute < 300 || (gpu < 2 && minute > 720) { IDLE } else { WORKING });
    let headline = "no GPU worked for the first 4h59m, and 2 GPUs did no work for the last 11h59m";
    assert_eq!(words(finding(&log.job(), "idle-phase"), "headline"), headline);
    let log = Log::at(
        (0..=1440).step_by(2),
        8,
        |_, minute| if (20..500).contains(&minute) { IDLE } else { WORKING },
    );
    assert_has(words(finding(&log.job(), "idle-gap"), "message"), "from about 19m00s into the run");
}

#[test]
fn steady_use_of_28_percent_is_low() {
    only_loss(&Log::day(|_, _| busy(28)), "low-gpu-use", "starved", 0.72 * 192.0);
}

#[test]
fn half_of_the_gpus_at_6_percent_are_uneven() {
    let log = Log::day(|gpu, _| busy(if gpu < 4 { 100 } else { 6 }));
    assert_eq!(only_loss(&log, "uneven-gpus", "starved", 0.94 * 96.0)["gpus"], json!([4, 5, 6, 7]));
}

#[test]
fn severity_follows_the_hours_as_well_as_the_share() {
    let small = Log::at(0..=6, 1, |_, minute| if (2..5).contains(&minute) { IDLE } else { WORKING });
    assert_eq!(finding(&small.job(), "idle-gap")["severity"], "note");
    assert_has(&unwrapped(&small.text()), "FAIR: no fault, but only 48% of the GPU time was work.");

    let gap = |gpus| {
        Log::at(
            (0..=1440).step_by(10),
            gpus,
            |_, minute| if (600..700).contains(&minute) { IDLE } else { WORKING },
        )
    };
    assert_healthy(&gap(1).job());
    only_loss(&gap(64), "idle-gap", "paused", 64.0 * 100.0 / 60.0);
}

#[test]
fn a_job_that_worked_little_is_told_of_a_loss_that_a_better_one_is_not() {
    let log = |percent| {
        Log::hour(1, move |_, minute| if (20..28).contains(&minute) { IDLE } else { busy(percent) })
    };
    assert_healthy(&log(95).job());
    assert_has(
        &unwrapped(&log(75).text()),
        "TIP: a gap of 8m00s cost 8.0 GPU-minutes, 13% of the allocation.",
    );
}

#[test]
fn pauses_that_only_begin_at_a_steady_pace_are_not_regular() {
    let rests = |minute: u32| [10, 30, 50, 160].iter().any(|start| (*start..start + 15).contains(&minute));
    assert_eq!(
        codes(&Log::at(0..=200, 1, |_, minute| if rests(minute) { IDLE } else { WORKING }).job()),
        ["idle-gap"]
    );
}

#[test]
fn an_ordinary_start_up_is_no_warning_however_many_gpus_wait() {
    let log = Log::at(0..=20, 256, |_, minute| if minute < 8 { IDLE } else { WORKING });
    assert_eq!(finding(&log.job(), "idle-phase")["severity"], "note");
    assert_has(&unwrapped(&log.text()), "The largest loss was start-up time.");
}

#[test]
fn every_level_and_format_has_the_same_budget() {
    let log = Log::at(
        (0..=40).chain(50..=60),
        2,
        |gpu, minute| if gpu == 1 || minute < 10 { IDLE } else { busy(80) },
    );
    let job = log.job();
    let expected = json!({
        "working_seconds": 1944.0, "starved_seconds": 486.0, "waiting_seconds": 0.0, "throttled_seconds": 0.0,
        "startup_seconds": 570.0, "paused_seconds": 0.0, "tail_seconds": 0.0, "unused_seconds": 3000.0,
        "suspended_seconds": 0.0, "unmeasured_seconds": 1200.0,
    });
    let csv = log.import(&["--format", "csv"]).out();
    let series = log.import(&["--format", "prometheus"]).out();
    for (key, seconds) in expected.as_object().unwrap() {
        let (class, metric) = (key.trim_end_matches("_seconds"), format!("gpu_time_{key}"));
        let of_gpus = series.lines().filter(|line| line.starts_with(&format!("gpuacct_{metric}{{")));
        let found = [
            booked(&job, class),
            booked(&job["nodes"][0], class),
            booked(&job["gpus"][0], class) + booked(&job["gpus"][1], class),
            figure(&job, &metric, "total"),
            csv_rows(&csv)[0][&metric].parse().unwrap(),
            of_gpus.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum(),
        ];
        found.into_iter().for_each(|found| assert_near(found, seconds.as_f64().unwrap(), 1e-6));
    }
    assert_eq!(job["gpu_time"]["source"], "sampled");
}

#[test]
fn list_and_usage_have_the_budget_and_the_default_table_has_no_tips() {
    let log = Log::hour(4, |_, minute| if minute < 40 { Row { gib: 79, ..busy(100) } } else { busy(100) });
    log.import(&["--save"]).out();
    let list =
        |options: &[&str]| log.node.gpuacct(&[&["list", "-S", "2026-01-01", "-n"], options].concat()).out();
    assert_eq!(list(&["-P", "-o", "Finding,gpu_time_working_seconds"]), "gpu-memory-full|14400\n");
    assert!(list(&[]).trim_end().ends_with(" ok"), "{}", list(&[]));

    let hung = Log::hour(4, |_, minute| if minute < 15 { busy(100) } else { Row { watts: 70, ..busy(100) } });
    hung.import(&["--save"]).out();
    let usage = |options: &[&str]| hung.node.gpuacct(&[&["usage", "-S", "2026-01-01"], options].concat());
    let total = &usage(&["--format", "json"]).json()["total"];
    let found =
        ["used", "working", "waiting"].map(|name| total[format!("{name}_gpu_seconds")].as_f64().unwrap());
    assert_eq!(found, [14_400.0, 3480.0, 10_920.0]);
    assert_has(&unwrapped(&usage(&[]).out()), "Working Waiting");
    assert_has(&unwrapped(&usage(&[]).out()), "Total 24% 76%");
}

#[test]
fn a_suspension_is_not_held_against_the_job() {
    let freezer = format!("cgroup/{}/step_batch/user/cgroup.freeze", job_cgroup(JOB));
    for is_frozen in [true, false] {
        let node = live::node(1);
        let task = node.rank(JOB, 0);
        let pid = Pid::from_raw(task.pid() as i32);
        node.write(&freezer, "0\n");
        let elapsed = live::start(&node, 1, &[])["elapsed_seconds"].as_f64().unwrap();
        let set_suspended = |is_suspended: bool| match (is_frozen, is_suspended) {
            (true, _) => {
                std::fs::write(node.path(&freezer), format!("{}\n", u8::from(is_suspended))).unwrap()
            }
            (false, true) => kill(pid, Signal::SIGSTOP).unwrap(),
            (false, false) => kill(pid, Signal::SIGCONT).unwrap(),
        };
        set_suspended(true);
        eventually("the suspension", || (booked(&node.report(JOB), "suspended") > 0.0).then_some(()));
        node.gpu(0, "util 0");
        eventually("a long suspension", || {
            (booked(&node.report(JOB), "suspended") > 2.0 * elapsed).then_some(())
        });
        node.gpu(0, "util 95");
        set_suspended(false);
        let job = node.epilog(JOB);
        assert!(figure(&job, "gpu_utilization_ratio", "mean") < 0.5);
        assert_near(booked(&job, "suspended"), figure(&job, "suspended_seconds", "total"), 0.5);
        assert_healthy(&job);
        assert_has(&live::text(&node, &[]), "\nOK: ");
    }
}

#[test]
fn a_rest_says_what_the_job_did_meanwhile() {
    let node = live::node(1);
    live::cgroup(&node, "cpu.stat", "usage_usec 1000");
    let io = |bytes: u64| {
        std::fs::write(
            node.path(&format!("cgroup/{}/io.stat", job_cgroup(JOB))),
            format!("8:0 rbytes=0 wbytes={bytes}\n"),
        )
    };
    io(0).unwrap();
    let elapsed = live::start(&node, 1, &[])["elapsed_seconds"].as_f64().unwrap();
    node.gpu(0, "util 0");
    eventually("a rest", || (booked(&node.report(JOB), "tail") > 0.5).then_some(()));
    io(41 * GIB).unwrap();
    eventually("a long rest", || (booked(&node.report(JOB), "tail") > elapsed).then_some(()));
    let job = node.epilog(JOB);
    assert_has(
        words(finding(&job, "idle-phase"), "message"),
        "Meanwhile the job wrote 41.0 GiB and used almost no CPU.",
    );
}
