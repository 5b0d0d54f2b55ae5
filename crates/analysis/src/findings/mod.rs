//! Judging a job: what held it back, and whose problem that is.
//!
//! A rule reads the job and returns one finding with typed evidence. `ranking` then decides which
//! findings are reported, and in what order. The words are in the `report` crate.

mod context;
mod data;
mod efficiency;
mod foreign;
mod hardware;
mod peers;
mod programs;
mod ranking;
mod regions;
mod requests;
mod stall;
mod straggler;
mod throttling;

use context::{Context, Gpu};
use model::{Advice, EventKind, Finding, Job, NotJudged, NoteCode, Tariff, metrics};

/// A rule may read the findings of the rules before it, but cannot change them.
type Rule = fn(&Context) -> Option<Finding>;

/// The rules for a run of any length and coverage.
const EVENT_RULES: &[Rule] = &[
    hardware::lost,
    hardware::errors,
    hardware::application_errors,
    throttling::thermal,
    throttling::power,
    requests::out_of_memory,
    requests::timeout,
    data::mapping,
    data::incomplete,
    foreign::find,
];

/// The rules that need a long enough run, and figures that cover most of it.
const ADVICE_RULES: &[Rule] = &[
    stall::find,
    straggler::find,
    throttling::routine_capping,
    efficiency::idle_gpus,
    efficiency::idle_phase,
    efficiency::low_use,
    efficiency::shallow_use,
    efficiency::oversized,
    requests::cpu_bound,
    requests::low_cpu_use,
    requests::memory_overrequest,
    requests::time_overrequest,
];

/// Fills in the job's findings, most serious first, and its cost.
pub fn judge(job: &mut Job, advice: &Advice, tariff: &Tariff) {
    job.forget_figures_refuted_by_oom();
    let mut cx = Context { job, advice, found: Vec::new() };
    let not_judged = reason_not_to_judge(&cx);
    let advice_rules = if not_judged.is_none() { ADVICE_RULES } else { &[] };
    // A program's own timers need no GPU or CPU figures, so that rule has conditions of its own.
    for rule in [EVENT_RULES, advice_rules, &[regions::slow_region]].concat() {
        cx.found.extend(rule(&cx));
    }
    let mut findings = ranking::rank(cx.found, job, advice);
    for finding in &mut findings {
        if finding.ranks.is_empty() {
            finding.ranks = finding.gpus.iter().flat_map(|gpu| job.rank_numbers(&job.gpus[*gpu])).collect();
            finding.ranks.sort_unstable();
            finding.ranks.dedup();
        }
        finding.link = advice.link.as_ref().map(|link| link.replace("{code}", &finding.code.name()));
    }
    job.findings = findings;
    job.not_judged = not_judged;
    job.contact.clone_from(&advice.contact);
    job.apply_tariff(tariff);
}

fn reason_not_to_judge(cx: &Context) -> Option<NotJudged> {
    let job = cx.job;
    let is_measured = if job.gpus.is_empty() {
        cx.covered(job.metrics.get(metrics::CPU_TIME)).is_some()
    } else {
        cx.gpus().any(|gpu| cx.busy(&gpu).is_some())
    };
    let lacks_nodes = job.nodes.len() < job.info.nodes_expected as usize;
    let reasons = [
        cx.has_note(NoteCode::TasksElsewhere).then_some(NotJudged::TasksElsewhere),
        (job.info.step.is_some() && lacks_nodes).then_some(NotJudged::StepNodesMissing),
        (job.elapsed_seconds < cx.min_seconds()).then_some(NotJudged::ShorterThan(cx.advice.min_runtime)),
        (!is_measured).then_some(NotJudged::PoorlyCovered),
        cx.gpus().any(|gpu| gpu.record.gpu.has_event(EventKind::Lost)).then_some(NotJudged::GpuLost),
        cx.has_note(NoteCode::GpuMapping).then_some(NotJudged::GpuMapping),
        foreign::may_explain_waiting(cx).then_some(NotJudged::Contended),
    ];
    reasons.into_iter().flatten().next()
}
