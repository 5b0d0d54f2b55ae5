//! Throttling, errors, lost GPUs, and findings about our own data.

use serde_json::json;

use super::live::{self, JOB};
use super::log::*;
use super::*;
use crate::support::*;

const CAPPED: Row = Row { watts: 400, mhz: Some(1400), reasons: Some(POWER_CAP), ..busy(100) };

#[test]
fn a_hot_gpu_is_the_nodes_fault() {
    let job = Log::hour(1, |_, minute| if minute > 30 { HOT } else { WORKING }).job();
    assert_eq!(codes(&job), ["thermal-throttled"]);
    let hot = finding(&job, "thermal-throttled");
    assert_eq!((&hot["owner"], &hot["severity"]), (&json!("node"), &json!("fault")));
    assert_eq!((evidence(hot, "throttled_seconds"), evidence(hot, "peak_celsius")), (29.5 * 60.0, 90.0));
    assert_has(words(hot, "admin_action"), "cooling of GPU 0");
}

#[test]
fn heat_without_throttling_or_a_moment_of_it_is_no_fault() {
    assert_healthy(&Log::hour(1, |_, _| Row { celsius: 88, ..WORKING }).job());
    assert_healthy(&Log::hour(1, |_, minute| if (30..32).contains(&minute) { HOT } else { WORKING }).job());
}

#[test]
fn thermal_time_is_no_fault_without_heat_or_a_lowered_clock() {
    let cold = Row { celsius: 27, reasons: Some(THERMAL), ..WORKING };
    let is_blamed = |log: Log| codes(&log.job()).contains(&"thermal-throttled");
    assert!(!is_blamed(Log::hour(1, |_, _| cold)));
    assert!(!is_blamed(Log::hour(2, |gpu, _| if gpu == 0 { Row { celsius: 65, ..cold } } else { WORKING })));
    // An idle GPU lowers its clock by itself.
    let resting = Row { busy: Some(0), mhz: Some(120), ..cold };
    assert!(!is_blamed(Log::hour(1, |_, minute| if minute < 20 { resting } else { WORKING })));

    let slow = Row { mhz: Some(1000), ..cold };
    assert!(is_blamed(Log::hour(1, |_, minute| if minute < 20 { slow } else { WORKING })));
    assert!(is_blamed(Log::hour(2, |gpu, _| if gpu == 0 { slow } else { WORKING })));
    assert!(is_blamed(Log::hour(1, |_, _| Row { celsius: 88, ..cold })));
}

#[test]
fn a_cold_card_s_thermal_counter_blames_it_in_no_report() {
    let node = live::node(1);
    node.gpu(0, "temperature 27\nmax_clock sm 1500\nfield 251 0 900000000 1700000000");
    let job = live::run(&node, 1);
    assert!(figure(&job, "gpu_sw_thermal_seconds", "total") > 2.0);
    assert_healthy(&job);
    assert_has(&node.gpuacct(&["health", "--fail-on", "suspect"]).out(), "1 card: 1 ok");
}

#[test]
fn the_hardware_slowdown_bit_is_a_fault_only_with_a_lowered_clock() {
    let job = |mhz| {
        let flagged = Row { reasons: Some(0x8), mhz: Some(mhz), ..WORKING };
        Log::hour(1, |_, minute| if minute < 20 { flagged } else { WORKING }).job()
    };
    assert_healthy(&job(1500));
    assert_eq!(finding(&job(750), "power-capped")["owner"], "node");
}

#[test]
fn an_idle_gpu_that_overheats_is_not_said_to_slow_the_job() {
    let job = Log::hour(2, |gpu, _| if gpu == 0 { WORKING } else { Row { busy: Some(0), ..HOT } }).job();
    assert_eq!(finding(&job, "thermal-throttled")["headline"], "one GPU overheated with no work to do");
}

#[test]
fn capping_that_all_share_blames_nobody_however_their_clocks_differ() {
    let log = Log::hour(4, |gpu, _| Row { mhz: Some(if gpu == 2 { 1150 } else { 1400 }), ..CAPPED });
    let job = log.job();
    assert_eq!(codes(&job), ["power-capped"]);
    let capped = finding(&job, "power-capped");
    assert_eq!((&capped["owner"], &capped["severity"]), (&json!("neither"), &json!("note")));
    assert_eq!(evidence(capped, "capped_ratio"), 1.0);
    assert!(!log.text().contains("FAULT"));
}

#[test]
fn a_hot_gpu_stands_out_among_capped_ones() {
    let log = Log::hour(3, |gpu, _| if gpu == 1 { HOT } else { CAPPED });
    assert_eq!(codes(&log.job()), ["thermal-throttled", "straggler", "power-capped"]);
    assert_has(
        &unwrapped(&log.text()),
        "lowered heat 0 100% 60.0 1400 400 65 400 1h00m 0 ! 1 100% 60.0 1000 300 90 300 1h00m 1h00m",
    );
}

#[test]
fn occasional_capping_or_one_gpu_just_at_its_limit_is_not_mentioned() {
    assert_healthy(&Log::hour(4, |_, minute| if minute < 25 { CAPPED } else { WORKING }).job());
    assert_healthy(
        &Log::hour(4, |gpu, _| if gpu == 0 { CAPPED } else { Row { watts: 385, ..WORKING } }).job(),
    );
}

#[test]
fn a_gpu_that_is_capped_in_short_bursts_is_at_fault_only_if_its_clock_is_low() {
    let is_blamed = |busy, mhz| {
        let bursts = Row { busy: Some(busy), watts: 200, mhz: Some(mhz), ..CAPPED };
        let job = Log::hour(4, |gpu, _| if gpu == 0 { bursts } else { WORKING }).job();
        codes(&job).contains(&"power-capped")
    };
    assert_eq!([is_blamed(20, 1450), is_blamed(60, 1450), is_blamed(60, 900)], [false, false, true]);
}

#[test]
fn a_gpu_with_a_lower_limit_than_its_peers_is_the_nodes_fault() {
    let starved = Row { watts: 200, limit: Some(200), mhz: Some(1000), ..CAPPED };
    let job = Log::hour(4, |gpu, _| if gpu == 3 { starved } else { CAPPED }).job();
    assert_eq!(codes(&job), ["power-capped", "straggler"]);
    let capped = finding(&job, "power-capped");
    assert_eq!((&capped["owner"], &capped["gpus"]), (&json!("node"), &json!([3])));
    assert_eq!(
        (evidence(capped, "power_limit_watts"), evidence(capped, "throttled_seconds")),
        (200.0, 3600.0)
    );
    assert_eq!(finding(&job, "straggler")["caused_by"], "power-capped");
}

#[test]
fn a_power_brake_is_the_nodes_fault_even_on_every_gpu() {
    let job = Log::hour(2, |_, _| Row { reasons: Some(POWER_BRAKE), ..WORKING }).job();
    let braked = finding(&job, "power-capped");
    assert_eq!((&braked["owner"], &braked["gpus"]), (&json!("node"), &json!([0, 1])));
    assert_has(words(braked, "admin_action"), "power supply");
}

#[test]
fn ecc_errors_during_the_job_are_the_nodes_fault() {
    let job = Log::hour(2, |gpu, minute| Row { uncorrected: gpu * (minute / 60), ..WORKING }).job();
    let errors = finding(&job, "hardware-errors");
    assert_eq!((&errors["owner"], &errors["gpus"]), (&json!("node"), &json!([1])));
    assert_eq!(evidence(errors, "gpu_ecc_uncorrected_errors"), 1.0);
    let job = Log::hour(1, |_, minute| Row { corrected: 100 * (minute / 60), ..WORKING }).job();
    assert_has(words(finding(&job, "hardware-errors"), "message"), "100 corrected ECC errors");
}

#[test]
fn earlier_errors_and_a_few_corrected_ones_are_no_fault() {
    assert_healthy(
        &Log::hour(1, |_, minute| Row { uncorrected: 3, corrected: 5000 + 99 * (minute / 60), ..WORKING })
            .job(),
    );
}

#[test]
fn each_xid_points_at_whoever_causes_it() {
    let node = live::node(2);
    node.gpu(1, "pci 00000000:9D:00.0\nserial 1650000000042");
    let _ranks = live::rank_on_each(&node, 2);
    live::start(&node, 2, &[]);

    live::xid(&node, 0, 45);
    assert_healthy(&node.report(JOB));

    live::xid(&node, 0, 31);
    let job = node.report(JOB);
    assert_eq!(codes(&job), ["application-error"]);
    let own = finding(&job, "application-error");
    assert_eq!((&own["owner"], &own["ranks"]), (&json!("job"), &json!([10])));

    live::xid(&node, 1, 109);
    assert_eq!(finding(&node.report(JOB), "hardware-errors")["owner"], "neither");

    live::xid(&node, 1, 48);
    let job = node.epilog(JOB);
    assert_eq!(codes(&job)[..2], ["hardware-errors", "application-error"]);
    let errors = finding(&job, "hardware-errors");
    assert_eq!((&errors["owner"], &errors["ranks"]), (&json!("node"), &json!([11])));
    assert_eq!(evidence(errors, "gpu_xid_errors"), 4.0);
    assert_has(words(errors, "action"), "--exclude=n1");
    assert_has(words(errors, "admin_action"), "serial 1650000000042");
    assert_has(
        &unwrapped(&live::text(&node, &[])),
        "GPU 1 on n1: XID 48, an uncorrectable double-bit memory error (hardware)",
    );
}

#[test]
fn fabric_errors_are_the_nodes_fault_from_the_threshold_on() {
    let node = live::node(1);
    let count = |errors: u32| {
        node.write("sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error", format!("{errors}\n"))
    };
    count(7);
    live::start(&node, 1, &[]);
    count(107);
    let job = node.epilog(JOB);
    let errors = finding(&job, "hardware-errors");
    assert_eq!((&errors["owner"], evidence(errors, "fabric_errors")), (&json!("node"), 100.0));
    node.configure("advice.link_errors = 101");
    assert!(!codes(&node.report(JOB)).contains(&"hardware-errors"));
}

#[test]
fn a_lost_gpu_comes_first_and_excuses_idle_ones() {
    let node = live::node(2);
    node.gpu(0, "util 0");
    let _ranks = live::rank_on_each(&node, 2);
    let before = live::start(&node, 2, &[]);
    assert_eq!(codes(&before), ["idle-gpu"]);
    node.gpu(1, "all error 15");
    let job = node.epilog(JOB);
    assert_eq!(codes(&job)[0], "gpu-lost");
    assert!(!codes(&job).contains(&"idle-gpu"));
    let lost = finding(&job, "gpu-lost");
    assert_eq!((&lost["owner"], &lost["ranks"]), (&json!("node"), &json!([11])));
    let seconds = |job: &Value| job["elapsed_seconds"].as_f64().unwrap();
    assert!((seconds(&before) - 0.01..=seconds(&job) + 0.01).contains(&evidence(lost, "lost_after_seconds")));
}

#[test]
fn one_failing_call_is_no_lost_gpu() {
    let node = live::node(1);
    node.gpu(0, "temperature error 999");
    assert_healthy(&live::start(&node, 1, &[]));
}

#[test]
fn a_rank_on_a_gpu_that_the_job_does_not_hold_puts_the_mapping_in_doubt() {
    let node = live::node(2);
    node.gpu(0, "util 0");
    let rank = node.rank(JOB, 0);
    // Another job's process there is no reason for doubt.
    node.gpu(1, &format!("process {} {GIB} 90", std::process::id()));
    assert_eq!(codes(&live::start(&node, 1, &[])), ["idle-gpu"]);
    node.gpu(1, &format!("process {} {GIB} 90", rank.pid()));
    let job = eventually("the doubt", || Some(node.report(JOB)).filter(|job| codes(job) != ["idle-gpu"]));
    assert_eq!(codes(&job), ["gpu-mapping"]);
    let mapping = finding(&job, "gpu-mapping");
    assert_eq!((&mapping["owner"], evidence(mapping, "problems")), (&json!("neither"), 1.0));
    assert_has(words(mapping, "message"), "GPU-1");
}

#[test]
fn a_missing_node_is_named() {
    let node = live::node(1);
    live::start(&node, 1, &[("SLURM_JOB_NODELIST", "n[1-2]")]);
    let job = node.epilog(JOB);
    let incomplete = finding(&job, "incomplete-data");
    assert_eq!(incomplete["owner"], "neither");
    assert_eq!((evidence(incomplete, "nodes"), evidence(incomplete, "nodes_expected")), (1.0, 2.0));
    assert_has(words(incomplete, "message"), "n2 is missing");
}

#[test]
fn a_long_gap_makes_the_data_incomplete_and_a_short_one_does_not() {
    let job = Log::at((0..=40).chain(55..=100), 1, |_, _| WORKING).job();
    assert_eq!(codes(&job), ["incomplete-data"]);
    assert_eq!(evidence(finding(&job, "incomplete-data"), "coverage_ratio"), 0.85);
    assert_healthy(&Log::at((0..=40).chain(48..=100), 1, |_, _| WORKING).job());
}
