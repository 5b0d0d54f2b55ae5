//! Logs across a change of the clocks, and dates that must be guessed.

use super::*;

const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

fn log(date: &str, times: &[&str]) -> String {
    let rows = times.iter().map(|time| format!("{date} {time}:00.000, 0, 100\n"));
    format!("timestamp, index, power.draw [W]\n{}", rows.collect::<String>())
}

fn import_in(node: &Node, zone: &str, log: &str) -> Value {
    node.write("log.csv", log);
    node.gpuacct(&["import", "log.csv", "--format", "json"]).env("TZ", zone).json()[0].take()
}

#[test]
fn the_hour_that_comes_twice_is_counted_twice_and_under_utc_asks_for_the_zone() {
    let node = Node::with_gpus(0);
    let autumn = log("2026/10/25", &["01:40", "02:00", "02:20", "02:40", "02:00", "02:20", "02:40", "03:00"]);
    let job = import_in(&node, BERLIN, &autumn);
    assert_eq!((&job["elapsed_seconds"], joules(&job)), (&8400.0.into(), vec![840_000.0]));

    let complaint = refusal(&node, autumn, &[]);
    assert_has(&complaint, "line 6: \"2026/10/25 02:00:00.000\" is earlier than the row before by an hour");
    assert_has(&complaint, "set TZ to the zone in which the log was written");
    assert_has(&complaint, "it was read in UTC");
    assert!(!complaint.contains("sort"), "{complaint}");

    let paused = log("2026/10/25", &["02:38", "02:39", "02:40", "02:30"]);
    assert_has(&refusal(&node, paused, &[]), "if the clocks went back, set TZ");
    let shuffled = log("2026/10/25", &["09:38", "09:39", "09:40", "02:30"]);
    assert_has(&refusal(&node, shuffled, &[]), "the row before; sort the log by time");
}

#[test]
fn the_hour_that_is_skipped_in_spring_is_pointed_out_under_utc() {
    let node = Node::with_gpus(0);
    let spring = log("2026/03/29", &["01:57", "01:58", "01:59", "03:00", "03:01"]);
    let job = import_in(&node, BERLIN, &spring);
    assert_eq!((joules(&job), notes(&job)), (vec![24_000.0], String::new()));
    assert_has(
        &notes(&import(&node, spring, &[])),
        "a change of the clocks: 1, the first on line 5; if so, set TZ",
    );
}

#[test]
fn a_year_of_two_digits_is_a_guess() {
    let job = import(&Node::with_gpus(0), log("26/03/14", &["09:00", "09:01"]), &[]);
    assert_eq!(job["start"], "2014-03-26T09:00:00Z");
    assert_has(&notes(&job), "are read as '%d/%m/%y %H:%M:%S%.f'");
}
