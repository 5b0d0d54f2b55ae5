//! Findings, and the text and HTML reports.

mod budget;
mod efficiency;
mod ending;
mod h200;
mod hardware;
mod host;
mod html;
mod live;
pub mod log;
mod ranks;
mod settings;
mod straggler;
mod text;
mod timelines;
mod waiting;

use serde_json::Value;

use crate::support::items;

#[track_caller]
fn finding<'a>(job: &'a Value, code: &str) -> &'a Value {
    let found = items(&job["findings"]).iter().find(|finding| finding["code"] == code);
    found.unwrap_or_else(|| panic!("no {code} in {:#}", job["findings"]))
}

#[track_caller]
fn evidence(finding: &Value, name: &str) -> f64 {
    finding["evidence"][name].as_f64().unwrap_or_else(|| panic!("no {name} in {finding:#}"))
}

/// The seconds that a job, a node or a GPU has in one class of its budget.
#[track_caller]
fn booked(part: &Value, class: &str) -> f64 {
    part["gpu_time"][format!("{class}_seconds")]
        .as_f64()
        .unwrap_or_else(|| panic!("no {class} in {}", part["gpu_time"]))
}

#[track_caller]
fn words<'a>(finding: &'a Value, field: &str) -> &'a str {
    finding[field].as_str().unwrap_or_else(|| panic!("no {field} in {finding:#}"))
}

#[track_caller]
fn assert_no_findings(job: &Value) {
    assert!(items(&job["findings"]).is_empty(), "{:#}", job["findings"]);
}

/// No findings, from a job that was judged.
#[track_caller]
fn assert_healthy(job: &Value) {
    assert_no_findings(job);
    assert_eq!(job["not_judged"], Value::Null);
}

#[track_caller]
fn assert_fits(report: &str) {
    for line in report.lines() {
        assert!(textwrap::core::display_width(line) <= 80, "{line:?} is too wide in:\n{report}");
    }
}
