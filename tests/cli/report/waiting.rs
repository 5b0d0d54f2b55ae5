//! GPUs that spin: on a peer that comes back, or in a hang.

use serde_json::json;

use super::live;
use super::log::*;
use super::*;
use crate::support::*;

const SPINNING: Row = Row { watts: 70, ..busy(100) };

#[test]
fn busy_gpus_at_idle_power_may_have_stalled_on_the_odd_one() {
    let log = Log::hour(8, |gpu, minute| match (gpu, minute) {
        (_, ..40) => WORKING,
        (7, _) => IDLE,
        _ => SPINNING,
    });
    let job = log.job();
    assert_eq!(codes(&job), ["possible-stall"]);
    let stall = finding(&job, "possible-stall");
    assert_eq!((&stall["owner"], &stall["gpus"]), (&json!("job"), &json!([7])));
    assert_near(evidence(stall, "stalled_seconds"), 1200.0, 40.0);
    assert_near(evidence(stall, "power_watts"), 70.0, 1.0);
    assert_has(&unwrapped(&log.text()), "The odd one out is GPU 7");
}

#[test]
fn a_stall_names_the_odd_rank_and_does_not_call_it_idle() {
    let node = live::node(8);
    (0..8).for_each(|gpu| {
        node.gpu(gpu, if gpu == 7 { "util 0\npower 60000" } else { "util 100\npower 70000" })
    });
    let _ranks = live::rank_on_each(&node, 8);
    let job = live::run(&node, 8);
    let stall = finding(&job, "possible-stall");
    assert_eq!(stall["ranks"], json!([17]));
    assert_has(words(stall, "action"), "rank 17");
    assert!(!codes(&job).contains(&"idle-gpu"));
}

#[test]
fn a_brief_wait_or_more_power_is_no_stall() {
    assert_healthy(
        &Log::hour(4, |_, minute| if (30..34).contains(&minute) { SPINNING } else { WORKING }).job(),
    );
    assert_healthy(&Log::hour(4, |_, _| Row { watts: 110, ..SPINNING }).job());
}

#[test]
fn active_sms_are_no_stall_however_little_they_draw() {
    let node = live::node(1);
    node.gpu(0, "util 100\npower 70000\ngpm 2 80");
    let job = live::run(&node, 1);
    assert!(job["not_judged"].is_null() && !codes(&job).contains(&"possible-stall"), "{:#}", job["findings"]);
}

#[test]
fn throttling_that_looks_like_a_stall_is_not_blamed_on_the_job() {
    let braked = Row { reasons: Some(POWER_BRAKE), mhz: Some(300), ..SPINNING };
    assert_eq!(codes(&Log::hour(4, |_, _| braked).job()), ["power-capped"]);
    let job = Log::hour(4, |gpu, _| if gpu == 1 { HOT } else { SPINNING }).job();
    assert_eq!(codes(&job), ["thermal-throttled", "straggler"]);
}

#[test]
fn the_gpu_that_rests_while_seven_spin_is_named_without_a_power_limit() {
    let log = Log::at_seconds(0..=1200, 8, |gpu, second| {
        let (percent, watts) = match (gpu, second % 20) {
            (_, ..6) => (100, 600),
            (3, _) => (0, 120),
            _ => (100, 150),
        };
        Row { watts, limit: None, ..busy(percent) }
    });
    let job = log.job();
    assert_eq!(codes(&job), ["waiting-for-peer"]);
    let waiting = finding(&job, "waiting-for-peer");
    assert_eq!(waiting["gpus"], json!([3]));
    assert_near(evidence(waiting, "lost_gpu_seconds"), 8.0 * 840.0, 10.0);
    assert_near(booked(&job, "waiting"), 7.0 * 840.0, 10.0);
    assert_near(booked(&job["gpus"][3], "paused"), 840.0, 15.0);
    let text = unwrapped(&log.text());
    assert_has(&text, "JOB ISSUE: waiting for GPU 3 cost 1.9 GPU-hours, 70% of the allocation.");
    assert_has(&text, "GPU 3 rested 59 times, for 14s in every 20s");
}

#[test]
fn of_two_gpus_the_one_that_spins_is_no_straggler() {
    let job = Log::hour(2, |gpu, minute| match (gpu, minute % 4) {
        (_, 0) => WORKING,
        (0, _) => SPINNING,
        _ => Row { gib: 60, ..IDLE },
    })
    .job();
    assert_eq!((codes(&job), &job["findings"][0]["gpus"]), (vec!["waiting-for-peer"], &json!([1])));
}

#[test]
fn a_t4_can_stall_although_it_rests_at_two_fifths_of_its_limit() {
    for gpus in [1, 4] {
        let t4 = |watts| Row { watts, limit: Some(70), ..busy(100) };
        let job = Log::hour(gpus, |_, minute| t4(if minute < 30 { 67 } else { 31 })).job();
        assert_eq!(codes(&job), ["possible-stall"]);
        assert_near(booked(&job, "waiting"), f64::from(gpus) * 1830.0, f64::from(gpus) * 40.0);
    }
}

#[test]
fn steady_low_power_is_work() {
    for gpus in [1, 4] {
        let log = Log::hour(gpus, |_, _| SPINNING);
        assert_eq!(booked(&log.job(), "working"), f64::from(gpus) * 3600.0);
        assert_has(&log.text(), if gpus == 1 { "\nOK: " } else { "\nOK, unless it hung" });
    }
}

#[test]
fn light_work_beside_a_gpu_that_was_never_touched_is_not_waiting_for_it() {
    let job = Log::hour(4, |gpu, _| if gpu == 3 { IDLE } else { Row { watts: 105, ..busy(98) } }).job();
    assert_eq!((codes(&job), booked(&job, "waiting")), (vec!["idle-gpu"], 0.0));
}

#[test]
fn low_power_with_gaps_between_kernels_is_only_a_note() {
    for (percent, severity) in [(94, "note"), (100, "warning")] {
        let log =
            Log::at(
                0..=240,
                4,
                |_, minute| if minute < 225 { WORKING } else { Row { watts: 95, ..busy(percent) } },
            );
        assert_eq!(finding(&log.job(), "possible-stall")["severity"], severity);
    }
}

#[test]
fn a_hang_of_hours_is_found_in_a_job_of_a_week() {
    let log = Log::at((0..=10_080).step_by(5), 2, |_, minute| if minute < 9890 { WORKING } else { SPINNING });
    assert_near(evidence(finding(&log.job(), "possible-stall"), "stalled_seconds"), 190.0 * 60.0, 600.0);
}

#[test]
fn one_of_several_stalls_keeps_its_own_length() {
    for first in [100, 103, 106] {
        let log = Log::at(0..=720, 2, |_, minute| match minute {
            _ if (first..first + 40).contains(&minute) => SPINNING,
            300..320 | 500..520 => SPINNING,
            _ => WORKING,
        });
        assert_near(evidence(finding(&log.job(), "possible-stall"), "stalled_seconds"), 2400.0, 90.0);
    }
}

#[test]
fn waiting_for_checkpoints_is_told_apart_from_what_then_befalls_all_gpus() {
    for (end, code) in [(SPINNING, "possible-stall"), (IDLE, "idle-phase")] {
        let log = Log::at(0..=720, 4, |gpu, minute| match (gpu, minute % 30) {
            _ if minute > 490 => end,
            (_, ..18) => WORKING,
            (0, _) => Row { gib: 60, ..IDLE },
            _ => SPINNING,
        });
        let job = log.job();
        assert_eq!(codes(&job), [code, "waiting-for-peer"]);
        let [of_all, waiting] = [code, "waiting-for-peer"].map(|code| finding(&job, code));
        assert_eq!([&of_all["gpus"], &waiting["gpus"]], [&json!([]), &json!([0])]);
        assert_near(evidence(of_all, "lost_gpu_seconds") / 240.0, 230.0, 12.0);
        assert_near(evidence(waiting, "lost_gpu_seconds") / 240.0, 16.0 * 12.0, 2.0);
    }
}

#[test]
fn a_disabled_rule_hides_no_other_finding() {
    let log = |gib| Log::hour(4, move |gpu, _| if gpu == 2 { Row { gib, ..IDLE } } else { SPINNING });
    let without_stall = "advice.disabled = [\"possible-stall\"]";
    assert_eq!(codes(&log(0).with(without_stall).job()), ["idle-gpu"]);
    assert_eq!(codes(&log(60).with(without_stall).job()), ["waiting-for-peer"]);
    let without_both = "advice.disabled = [\"possible-stall\", \"waiting-for-peer\"]";
    assert_eq!(codes(&log(60).with(without_both).job()), ["idle-gpu"]);
}
