//! Turning a judged job into the rows that totals are made of, and dividing those among periods.

use std::collections::BTreeMap;

use jiff::Timestamp;
use model::sums::{Amounts, Demand, Labels, Scheduled, Sums, Waits};
use model::{Advice, GpuTime, Job, JobFacts, JobGpu, Origin, Severity, Status, TimeClass, metrics};

use crate::aggregate::holds;
use crate::{Period, Span, measure};

/// A job should have this many times the memory that it was seen to use.
pub const MEMORY_HEADROOM: f64 = 1.2;
/// A job that keeps its GPU this busy would be slowed by a smaller one.
pub const SLOWED_BUSY: f64 = 0.5;

/// Names all that the rows of a job depend on besides its records. Sums that were made under other
/// rules are not used.
pub fn rules(advice: &Advice) -> String {
    let thresholds = Advice { link: None, contact: None, ..advice.clone() };
    format!("{} with {thresholds:?}", env!("CARGO_PKG_VERSION"))
}

/// The rows of one job's attempts.
pub fn of_job(attempts: &[Job], advice: &Advice) -> Vec<Sums> {
    attempts.iter().flat_map(|job| of_attempt(job, advice)).collect()
}

fn of_attempt(job: &Job, advice: &Advice) -> Vec<Sums> {
    let info = &job.info;
    let leading = job.findings.iter().find(|finding| finding.severity != Severity::Note);
    let finding = leading.map(|finding| finding.verdict_code().name());
    let labels = Labels {
        cluster: info.cluster.clone(),
        uid: info.uid,
        user: info.user.clone(),
        account: info.account.clone(),
        partition: info.partition.clone(),
        name: info.name.clone(),
        node: None,
        model: None,
        finding: finding.or(job.not_judged.is_none().then(|| "none".to_owned())),
        has_gpus: false,
        is_hooked: info.origin == Origin::Hooks,
        lacks_nodes: !job.has_all_nodes(),
        is_running: job.status == Status::Running,
        demand: demand(job, advice),
    };
    let (start, end) = (whole_ms(job.start), whole_ms(job.end));
    let empty = Sums { labels, jobs: 1, runs: 1, attempt: info.attempt, start, end, ..Sums::default() };

    let mut rows = BTreeMap::new();
    for (gpu, span) in holds(job) {
        let span = Span { from: whole_ms(span.from), to: whole_ms(span.to) };
        if span.from >= span.to {
            continue;
        }
        let (row, unshared) = rows.entry((&gpu.node, &gpu.identity().model)).or_insert_with(|| {
            let (node, model) = (Some(gpu.node.clone()), gpu.identity().model.clone());
            let labels = Labels { node, model, has_gpus: true, ..empty.labels.clone() };
            (Sums { labels, start: span.from, end: span.to, ..empty.clone() }, 0.0)
        });
        row.amounts.add(&amounts(gpu), 1.0);
        *unshared += if gpu.record.gpu.shared { 0.0 } else { span.seconds() };
    }
    // A node with several models has several rows, of which the first gets the node's own energy.
    let mut host_energies =
        BTreeMap::from_iter(job.nodes.iter().map(|node| &node.name).zip(job.host_energies()));
    for ((node, _), (row, _)) in &mut rows {
        row.amounts.host_joules = host_energies.remove(node).map_or(0.0, |host| host.joules);
    }
    // The scheduler's own rows are used where a collector has fetched them, so that a whole record
    // counts as whole.
    let mut scheduled = Vec::from_iter(job.accounted_sizes.iter().filter_map(|size| accounted(job, size)));
    if scheduled.is_empty() && empty.labels.is_hooked {
        let own = |(row, gpu_seconds): &(Sums, f64)| Scheduled {
            start: row.start,
            end: row.end,
            gpu_seconds: *gpu_seconds,
        };
        scheduled.extend(rows.values().map(own));
        scheduled.extend(rows.is_empty().then_some(Scheduled { start, end, gpu_seconds: 0.0 }));
    }

    let mut rows = Vec::from_iter(rows.into_values().map(|(row, _)| row));
    rows.resize(rows.len().max(scheduled.len()).max(1), empty);
    rows.iter_mut().zip(scheduled).for_each(|(row, scheduled)| row.scheduled = Some(scheduled));
    let waited = job.accounting.as_ref().and_then(|facts| Some(facts.start?.duration_since(facts.eligible?)));
    if let Some((first, waited)) = rows.first_mut().zip(waited) {
        let seconds = waited.as_secs_f64().max(0.0);
        first.waits = Waits { attempts: 1, seconds, longest_seconds: seconds };
    }
    rows
}

fn whole_ms(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

fn amounts(gpu: &JobGpu) -> Amounts {
    let (seconds, share) = (gpu.elapsed_seconds, gpu.record.share);
    let (busy, coverage) =
        gpu.busy().and_then(|figure| Some((figure.mean?, figure.coverage))).unwrap_or_default();
    // A busy ratio is of the whole GPU or slice, even for a job that shares it. One that
    // took more than its share has used all of it.
    let used = (busy * gpu.identity().mig.as_ref().map_or(1.0, |slice| slice.fraction)).min(share);
    let mut time = GpuTime::default();
    TimeClass::measured().for_each(|class| time[class] = gpu.gpu_time[class]);
    let energy = gpu.figures().get(metrics::ENERGY);
    Amounts {
        allocated: seconds * share,
        used: seconds * coverage * used,
        idle: seconds * coverage * (share - used),
        unmeasured: seconds * (1.0 - coverage) * share,
        time,
        joules: energy.and_then(|energy| energy.total),
        metered: energy.map_or(0.0, |energy| seconds * share * energy.coverage),
        host_joules: 0.0,
    }
}

/// The part of the scheduler's allocation at one size that an attempt's records stand for.
fn accounted(job: &Job, size: &JobFacts) -> Option<Scheduled> {
    let end = match size.end {
        Some(end) if job.status == Status::Complete => end,
        end => end.map_or(job.end, |end| end.min(job.end)),
    };
    let span = Span { from: size.start?, to: whole_ms(end).max(size.start?) };
    let gpus = f64::from(size.gpus).min(job.gpus.len() as f64);
    Some(Scheduled { start: span.from, end: span.to, gpu_seconds: gpus * span.seconds() })
}

fn demand(job: &Job, advice: &Advice) -> Option<Demand> {
    let sizes = job.gpus.iter().map(|gpu| gpu.identity().memory_total_bytes.filter(|_| gpu.is_whole()));
    // A GPU that did no work shows nothing of what the work needs, and a running job's peak may be to come.
    let busy =
        measure::BUSY.of(job, advice).filter(|busy| *busy > advice.idle_gpu_busy && !job.is_running())?;
    Some(Demand {
        needed_gigabytes: (MEMORY_HEADROOM * measure::GPU_MEMORY.of(job, advice)? / 1e9).ceil() as u32,
        card_gigabytes: (sizes.min()?? as f64 / 1e9).round() as u32,
        is_busy: busy >= SLOWED_BUSY,
    })
}

fn span_of(row: &Sums) -> Span {
    Span { from: row.start, to: row.end }
}

/// The share of a row's amounts that falls into a part of its span, over which they are spread evenly.
pub(crate) fn share_of(row: &Sums, part: Span) -> f64 {
    part.seconds() / span_of(row).seconds()
}

/// The rows of each attempt that ran at some time in a period.
pub(crate) fn attempts_in(rows: &[Sums], period: Period) -> impl Iterator<Item = &[Sums]> {
    rows.chunk_by(|a, b| a.attempt == b.attempt).filter(move |rows| {
        period.since.is_none_or(|since| rows.iter().any(|row| row.end > since))
            && period.until.is_none_or(|until| rows.iter().any(|row| row.start < until))
    })
}

/// The rows that held GPUs within a period, each with the part of its span that lies there.
pub(crate) fn held_in(rows: &[Sums], period: Period) -> impl Iterator<Item = (&Sums, Span)> {
    let with_gpus = rows.iter().filter(|row| row.labels.has_gpus);
    with_gpus.filter_map(move |row| Some((row, period.clip(span_of(row))?)))
}
