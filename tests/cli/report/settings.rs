//! When advice is withheld, its order, and what a site can change.

use super::log::*;
use super::*;
use crate::support::*;

fn idle_and_hot(gpu: u32, _minute: u32) -> Row {
    if gpu == 0 { IDLE } else { HOT }
}

#[test]
fn a_short_run_gets_no_advice_but_its_hardware_events() {
    let log = Log::at(0..=4, 2, idle_and_hot);
    let job = log.job();
    assert_eq!(codes(&job), ["thermal-throttled"]);
    assert_has(words(&job, "not_judged"), "under 5m");
    assert_eq!(codes(&log.with("advice.min_runtime = \"4m\"").job()), ["thermal-throttled", "idle-gpu"]);
    assert_has(&Log::at(0..=4, 1, |_, _| IDLE).text(), "NO ADVICE: a run of under 5m is too short to judge.");
}

#[test]
fn a_poorly_covered_run_gets_no_advice_but_its_hardware_events() {
    let log = Log::at((0..=15).chain(45..=60), 2, idle_and_hot);
    assert_eq!(codes(&log.job()), ["thermal-throttled", "incomplete-data"]);
    assert_has(&log.text(), "measured for only 50% of the run");
    assert_eq!(
        codes(&log.with("advice.min_coverage = 0.5").job()),
        ["thermal-throttled", "idle-gpu", "incomplete-data"]
    );
}

#[test]
fn the_most_serious_finding_comes_first() {
    let log = Log::hour(3, |gpu, minute| match gpu {
        0 => IDLE,
        1 => Row { gib: 2, uncorrected: minute / 60, ..busy(10) },
        _ if minute < 8 => Row { gib: 2, celsius: 90, reasons: Some(THERMAL), ..busy(10) },
        _ => Row { gib: 2, ..busy(10) },
    });
    let order = ["hardware-errors", "thermal-throttled", "low-gpu-use", "idle-gpu", "oversized-gpu"];
    assert_eq!(codes(&log.job()), order);
    let text = log.text();
    assert!(order.map(|code| text.find(&format!("[{code}]")).unwrap()).is_sorted(), "{text}");
}

#[test]
fn each_threshold_moves_its_finding() {
    let one_leads = |gpu, _| busy(if gpu == 0 { 100 } else { 90 });
    let leads_briefly = |gpu, minute| busy(if gpu == 0 || minute > 9 { 100 } else { 50 });
    type Rows = fn(u32, u32) -> Row;
    let cases: [(&str, &str, Rows); 11] = [
        ("idle_gpu_busy = 0.4", "idle-gpu", |_, _| busy(30)),
        ("low_gpu_busy = 0.9", "low-gpu-use", |_, _| busy(80)),
        (
            "loss_share = 0.05",
            "idle-gap",
            |_, minute| if (30..35).contains(&minute) { IDLE } else { WORKING },
        ),
        ("oversized_memory = 0.8", "oversized-gpu", |_, _| busy(10)),
        ("idle_phase_share = 0.1", "idle-phase", |_, minute| if minute < 10 { IDLE } else { WORKING }),
        ("straggler_gap = 0.08", "straggler", one_leads),
        ("straggler_share = 0.1", "straggler", leads_briefly),
        ("slow_clock = 0.95", "straggler", |gpu, _| Row {
            mhz: Some(if gpu == 0 { 1400 } else { 1500 }),
            ..WORKING
        }),
        ("stall_power = 0.8", "possible-stall", |_, _| WORKING),
        ("throttled_share = 0.01", "thermal-throttled", |_, minute| if minute == 30 { HOT } else { WORKING }),
        ("corrected_errors = 5", "hardware-errors", |_, minute| Row { corrected: minute / 10, ..WORKING }),
    ];
    for (setting, code, rows) in cases {
        let log = Log::hour(3, rows);
        assert!(!codes(&log.job()).contains(&code), "{code} without {setting}");
        finding(&log.with(&format!("advice.{setting}")).job(), code);
    }
    let log = Log::hour(1, |_, _| busy(80));
    assert_has(&log.text(), "\nOK: ");
    assert_has(&log.with("advice.min_working = 0.9").text(), "\nFAIR: ");
}

#[test]
fn a_disabled_finding_is_dropped_and_its_effect_stands_alone() {
    let log = Log::hour(4, |gpu, _| if gpu == 2 { HOT } else { busy(66) });
    let job = log.with("advice.disabled = [\"thermal-throttled\"]").job();
    assert_eq!(codes(&job), ["straggler"]);
    assert_eq!(job["findings"][0]["caused_by"], Value::Null);
    assert_has(words(&job["findings"][0], "message"), "It ran at 1000 MHz against 1500 MHz");
}

#[test]
fn a_site_adds_its_link_and_its_contact() {
    let log = Log::hour(1, |_, _| HOT);
    log.with("advice.link = \"https://hpc.example.edu/gpu#{code}\"\nadvice.contact = \"help@example.edu\"");
    assert_eq!(log.job()["findings"][0]["link"], "https://hpc.example.edu/gpu#thermal-throttled");
    let text = log.text();
    assert_has(&text, "  See    https://hpc.example.edu/gpu#thermal-throttled\n");
    assert_has(&text, "send this report to help@example.edu");
}

#[test]
fn a_tariff_gives_cost_and_co2() {
    // 1.2 kWh
    let log = Log::hour(4, |_, _| WORKING);
    assert!(log.job()["cost"].is_null() && !log.text().contains("Cost"));
    log.with("energy.price_per_kwh = 0.25\nenergy.currency = \"EUR\"\nenergy.co2_grams_per_kwh = 300.0");
    let cost = &log.job()["cost"];
    assert_near(cost["price"].as_f64().unwrap(), 0.3, 1e-9);
    assert_near(cost["co2_grams"].as_f64().unwrap(), 360.0, 1e-6);
    assert_has(&log.text(), "Cost    0.30 EUR and 360 g CO2 for the 1.20 kWh of GPUs\n");
    log.with("energy.price_per_kwh = 0.001\nenergy.co2_grams_per_kwh = 1000.0");
    assert_has(&log.text(), "<0.01 EUR and 1.20 kg CO2");
}
