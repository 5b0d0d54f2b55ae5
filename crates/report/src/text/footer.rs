//! Warnings and cancellations, errors, events, traffic, cost, and how far the figures can be trusted.

use jiff::tz::TimeZone;
use model::metrics::{self, Metric, human};
use model::{Cause, Code, Event, EventKind, Job, JobGpu, NoteCode, Origin, Source};

use super::bars::WELL_COVERED;
use super::{Lines, instrumentation, paragraph};
use crate::findings::WordedFinding;

const MAX_EVENTS: usize = 5;
const MAX_NOTES: usize = 5;
/// With less of the run than this, the nodes' energy is not set against that of their parts.
const MOSTLY_COVERED: f64 = 0.8;

pub(super) fn lines(job: &Job, full: bool) -> Lines {
    let mut lines = Lines::new();
    let whole =
        format!("gpuacct report {} --full      (or --format html for a ticket)", job.info.display_id());
    let explain = job.findings.first().map(|finding| format!("gpuacct explain {}", finding.code.name()));
    let more = Vec::from_iter(explain.into_iter().chain((job.info.origin == Origin::Hooks).then_some(whole)));
    let more = (!full).then_some(("More", more));
    for (label, entries) in topics(job, full).into_iter().chain(more) {
        for (position, entry) in entries.iter().enumerate() {
            lines.extend(paragraph(&format!("{:<8}", if position == 0 { label } else { "" }), entry));
        }
    }
    lines
}

/// Each label that has anything to say, with its entries.
pub fn topics(job: &Job, full: bool) -> Vec<(&'static str, Vec<String>)> {
    let limited = |mut entries: Vec<String>, most: usize| {
        if !full && entries.len() > most {
            let more = entries.split_off(most).len();
            entries.push(format!("... and {more} more, which --full shows"));
        }
        entries
    };
    // A figure that rests on a guess must never be shown without it.
    let most_notes = MAX_NOTES.max(job.nodes.iter().flat_map(|node| node.log_notes()).count());
    let mut topics = vec![
        ("Acts", job.acts.iter().map(crate::present::act).collect()),
        ("Errors", vec![errors(job)]),
        ("Events", limited(events(job), MAX_EVENTS)),
        ("Traffic", vec![moved(job)]),
        ("Node", node_wide(job)),
        ("Cost", vec![cost(job)]),
        ("Data", vec![data(job)]),
        ("Note", limited([notes(job), instrumentation::problems(job)].concat(), most_notes)),
        ("Trace", Vec::from_iter(instrumentation::trace_hint(job))),
    ];
    topics.retain(|(_, entries)| entries.iter().any(|entry| !entry.is_empty()));
    topics
}

/// The sum of those that were measured.
fn total(job: &Job, metrics: &[&Metric]) -> Option<f64> {
    metrics.iter().filter_map(|metric| job.metrics.total(metric)).reduce(|a, b| a + b)
}

fn errors(job: &Job) -> String {
    // The rarer kinds are listed only when there are some.
    let kinds: [(&str, &[&Metric], bool); 10] = [
        ("XID", &[metrics::XID_ERRORS], true),
        ("faults or resets", &[metrics::DRIVER_ERRORS], true),
        ("ECC", &[metrics::ECC_CORRECTED, metrics::ECC_UNCORRECTED], true),
        ("of them uncorrected", &[metrics::ECC_UNCORRECTED], false),
        ("pages or rows replaced", &[metrics::RETIRED_PAGES, metrics::REMAPPED_ROWS], false),
        ("PCIe replays", &[metrics::PCIE_REPLAYS], false),
        ("NVLink", &[metrics::NVLINK_ERRORS], true),
        ("XGMI", &[metrics::XGMI_ERRORS], true),
        ("fabric", &[metrics::FABRIC_ERRORS], true),
        ("out-of-memory kills", &[metrics::OOM_KILLS], true),
    ];
    let counts = kinds.into_iter().filter_map(|(name, metrics, even_zero)| {
        total(job, metrics)
            .filter(|count| even_zero || *count > 0.0)
            .map(|count| format!("{count:.0} {name}"))
    });
    counts.collect::<Vec<_>>().join(", ")
}

fn events(job: &Job) -> Vec<String> {
    let mut events: Vec<(&JobGpu, &Event)> =
        job.gpus.iter().flat_map(|gpu| gpu.record.gpu.events.iter().map(move |event| (gpu, event))).collect();
    events.sort_by_key(|(_, event)| event.time);
    events.into_iter().map(|(gpu, event)| describe(job, gpu, event)).collect()
}

pub fn describe(job: &Job, gpu: &JobGpu, event: &Event) -> String {
    let format = if job.elapsed_seconds > 86_400.0 { "%m-%d %H:%M:%S" } else { "%H:%M:%S" };
    let time = event.time.to_zoned_datetime(TimeZone::system());
    let code = event.code.map(|code| format!("XID {code}, ")).unwrap_or_default();
    let cause = match event.announced_cause() {
        Some(Cause::Application) => " (application)",
        Some(Cause::Hardware) => " (hardware)",
        Some(Cause::Unclear) => " (cause unclear)",
        None if event.kind == EventKind::Xid => " (needs no action)",
        None => "",
    };
    let repeats = if event.count > 1 { format!(", {} times", event.count) } else { String::new() };
    format!("{} {}: {code}{}{cause}{repeats}", time.strftime(format), gpu.name(), event.meaning)
}

fn amounts(job: &Job, kinds: &[(&str, &[&Metric])]) -> Vec<String> {
    let amount = |(name, metrics): &(&str, &[&Metric])| {
        let figures = || metrics.iter().filter_map(|metric| job.metrics.get(metric));
        let least = if figures().any(|figure| figure.coverage < WELL_COVERED) { "at least " } else { "" };
        let about = if figures().any(|figure| figure.source == Source::Estimated) { "about " } else { "" };
        total(job, metrics)
            .filter(|total| *total > 0.0)
            .map(|total| format!("{least}{about}{} {name}", human::quantity(metrics[0], total)))
    };
    kinds.iter().filter_map(amount).collect()
}

fn moved(job: &Job) -> String {
    let kinds: [(&str, &[&Metric]); 5] = [
        ("over PCIe", &[metrics::PCIE_TRANSMIT, metrics::PCIE_RECEIVE]),
        ("sent over NVLink", &[metrics::NVLINK_TRANSMIT]),
        ("written over XGMI", &[metrics::XGMI_TRANSMIT]),
        ("read", &[metrics::IO_READ]),
        ("written", &[metrics::IO_WRITE]),
    ];
    amounts(job, &kinds).join(", ")
}

/// The node's traffic and energy. Where one figure is part of another, it says so.
fn node_wide(job: &Job) -> Vec<String> {
    let fabric: [(&str, &[&Metric]); 2] =
        [("sent on the fabric", &[metrics::FABRIC_TRANSMIT]), ("received", &[metrics::FABRIC_RECEIVE])];
    let hosts: [(&str, &[&Metric]); 2] =
        [("for CPUs", &[metrics::CPU_ENERGY]), ("for DRAM", &[metrics::DRAM_ENERGY])];
    let mut parts = if job.gpus_include_cpus() { Vec::new() } else { amounts(job, &hosts) };
    let mut entries = amounts(job, &fabric);
    let nodes = if job.nodes.len() == 1 { "for the whole node" } else { "for the whole nodes" };
    let whole = amounts(job, &[(nodes, &[metrics::NODE_ENERGY])]).pop().map(|whole| {
        let coverage = job.metrics.get(metrics::NODE_ENERGY).map_or(0.0, |figure| figure.coverage);
        if coverage < MOSTLY_COVERED {
            return format!("{whole} in {} of the run", human::percent(coverage));
        }
        let short = Vec::from_iter(job.nodes_with_short_meter().map(|node| node.name.clone()));
        if !short.is_empty() {
            return format!(
                "{whole}, but the meter counted less than the parts drew on {}",
                human::list(short, 3)
            );
        }
        let gpus =
            if job.gpus_include_cpus() { "for the job's GPUs and their CPUs" } else { "for the job's GPUs" };
        let parts = [amounts(job, &[(gpus, &[metrics::ENERGY])]), std::mem::take(&mut parts)].concat();
        if parts.is_empty() { whole } else { format!("{whole}, including {}", human::list(parts, 3)) }
    });
    entries.extend(parts);
    let is_shared = job.nodes.iter().any(|node| node.shared);
    let marked =
        |entry| if is_shared { format!("{entry} (node-wide, and the node was shared)") } else { entry };
    (!entries.is_empty()).then(|| entries.join(", ")).into_iter().chain(whole).map(marked).collect()
}

fn cost(job: &Job) -> String {
    let Some(cost) = &job.cost else {
        return String::new();
    };
    let price = cost.price.map(|price| human::money(price, cost.currency.as_deref()));
    let co2 = cost.co2_grams.map(|grams| format!("{} CO2", human::mass(grams)));
    let pue = cost.pue.map(|pue| format!(", at a PUE of {pue}")).unwrap_or_default();
    let parts = human::list(cost.covers.iter().map(|part| part.replace("nodes", "whole nodes")).collect(), 4);
    format!(
        "{} for the {} of {parts}{pue}",
        human::list(price.into_iter().chain(co2).collect(), 2),
        human::energy(cost.energy_joules)
    )
}

fn data(job: &Job) -> String {
    let mut facts = Vec::new();
    if job.info.origin == Origin::Hooks || job.info.nodes_expected > 1 {
        facts.push(format!(
            "{} of {}",
            job.nodes.len(),
            human::count(job.info.nodes_expected as usize, "node")
        ));
    }
    if !job.ranks.is_empty() {
        facts.push(human::count(job.ranks.len(), "rank"));
    }
    facts.push(human::count(
        job.nodes.iter().map(|node| node.readings).max().unwrap_or(0) as usize,
        "reading",
    ));
    facts.push(format!("{} of the run", human::percent(job.coverage())));
    let mut clauses = vec![facts.join(", ")];
    if let Some(energy) = job.metrics.get(metrics::ENERGY) {
        clauses.push(
            if energy.source == Source::Counter {
                "energy from counters"
            } else {
                "energy estimated from power"
            }
            .to_owned(),
        );
        if energy.apportioned {
            clauses.push("board energy is apportioned".to_owned());
        }
    }
    if job.findings.iter().any(|finding| finding.evidence.numbers().contains_key("lost_seconds")) {
        clauses.push("time lost is an estimate".to_owned());
    }
    clauses.join("; ")
}

/// Those that no finding has quoted.
fn notes(job: &Job) -> Vec<String> {
    let about_data =
        job.findings.iter().filter(|finding| matches!(finding.code, Code::IncompleteData | Code::GpuMapping));
    let quoted: String = about_data.map(|finding| WordedFinding::new(job, finding).message).collect();
    let notes = job.nodes.iter().flat_map(|node| node.notes.iter().map(move |note| (node, note)));
    let has_foreign_finding = job.findings.iter().any(|finding| finding.code == Code::ForeignProcess);
    let place = |node: &str| if job.nodes.len() > 1 { format!("{node}: ") } else { String::new() };
    notes
        .filter(|(_, note)| !quoted.contains(&note.message))
        .filter(|(_, note)| !(note.code == NoteCode::ForeignProcesses && has_foreign_finding))
        .map(|(node, note)| format!("{}{}", place(&node.name), note.message))
        .collect()
}
