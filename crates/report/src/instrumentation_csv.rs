//! What instrumented processes recorded, as CSV with a row for each region or statistic of each.

use model::Job;
use model::instrumentation::{JobProfile, Profile};

use crate::csv::{line, number, optional, optional_text, text};

const PROCESS_COLUMNS: [&str; 9] =
    ["cluster", "job_id", "attempt", "launch", "rank", "node", "pid", "component", "fate"];

/// The name that JSON gives a value.
fn word(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

fn table<const N: usize>(
    jobs: &[Job],
    columns: [&str; N],
    rows_of: impl Fn(&Profile) -> Vec<[String; N]>,
) -> String {
    let mut table = line(PROCESS_COLUMNS.iter().chain(&columns));
    for job in jobs {
        for JobProfile { node, profile } in &job.profiles {
            let shared = [
                text(&job.info.cluster),
                text(&job.info.job_id),
                job.info.attempt.to_string(),
                text(&profile.launch),
                optional(profile.rank),
                text(node),
                profile.pid.to_string(),
                optional_text(&profile.component),
                word(profile.fate),
            ];
            table.extend(rows_of(profile).iter().map(|own| line(shared.iter().chain(own))));
        }
    }
    table
}

pub fn regions(jobs: &[Job]) -> String {
    let columns = [
        "region",
        "kind",
        "open",
        "calls",
        "inclusive_seconds",
        "exclusive_seconds",
        "bytes",
        "gpu_utilization_ratio",
        "gpu_energy_joules",
        "gpu_source",
        "gpu_samples",
        "parent",
    ];
    table(jobs, columns, |profile| {
        let rows = profile.regions.iter().map(|region| {
            let gpu = region.gpu.as_ref();
            [
                text(&region.name),
                word(region.kind),
                profile.open.contains(&region.name).to_string(),
                region.calls.to_string(),
                number(Some(region.inclusive_seconds)),
                number(Some(region.exclusive_seconds)),
                optional(region.bytes),
                number(gpu.and_then(|gpu| gpu.gpu_utilization_ratio)),
                number(gpu.and_then(|gpu| gpu.gpu_energy_joules)),
                optional(gpu.map(|gpu| gpu.source.name())),
                optional(gpu.map(|gpu| gpu.samples)),
                optional_text(&region.parent),
            ]
        });
        rows.collect()
    })
}

pub fn statistics(jobs: &[Job]) -> String {
    table(jobs, ["group", "section", "statistic", "value"], |profile| {
        let mut rows = Vec::new();
        for group in &profile.groups {
            let mut section = "";
            for statistic in &group.statistics {
                if statistic.shown.is_empty() {
                    section = &statistic.name;
                } else {
                    rows.push([
                        text(&group.heading),
                        text(section),
                        text(&statistic.name),
                        optional(statistic.value),
                    ]);
                }
            }
        }
        rows
    })
}
