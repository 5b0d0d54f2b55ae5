//! Puts findings into words. This is the only place that names sbatch's options or other tools.
//!
//! Each kind of evidence has a function that returns its [`Words`].

mod data;
mod efficiency;
mod hardware;
mod requests;
mod subject;
mod waiting;

use model::evidence::{Evidence, Numbers};
use model::{Code, Finding, Job, NotJudged, Owner, Severity};
use serde::Serialize;
use serde_with::skip_serializing_none;
use subject::Subject;

struct Words {
    /// One line, fit to be the report's verdict.
    headline: String,
    /// The evidence in sentences.
    message: String,
    /// The user's next step.
    action: String,
    admin_action: Option<String>,
}

fn words(headline: impl Into<String>, message: String, action: impl Into<String>) -> Words {
    Words { headline: headline.into(), message, action: action.into(), admin_action: None }
}

fn words_of(job: &Job, finding: &Finding) -> Words {
    let about = Subject { job, finding };
    let own = match &finding.evidence {
        Evidence::GpuLost(evidence) => hardware::lost(about, evidence),
        Evidence::HardwareErrors(evidence) => hardware::errors(about, evidence),
        Evidence::UnclearErrors(evidence) => hardware::unclear_errors(about, evidence),
        Evidence::ApplicationErrors(evidence) => hardware::application_errors(about, evidence),
        Evidence::Throttled(evidence) => hardware::throttled(about, evidence),
        Evidence::RoutineCapping(evidence) => hardware::routine_capping(evidence),
        Evidence::Stall(evidence) => waiting::stall(about, evidence),
        Evidence::Straggler(evidence) => waiting::straggler(about, evidence),
        Evidence::SlowRegion(evidence) => waiting::slow_region(evidence),
        Evidence::IdleGpus(evidence) => efficiency::idle_gpus(about, evidence),
        Evidence::IdlePhase(evidence) => efficiency::idle_phase(job, evidence),
        Evidence::LowGpuUse(evidence) => efficiency::low_use(evidence),
        Evidence::ShallowGpuUse(evidence) => efficiency::shallow_use(evidence),
        Evidence::OversizedGpu(evidence) => efficiency::oversized(evidence),
        Evidence::CpuBound(evidence) => requests::cpu_bound(evidence),
        Evidence::LowCpuUse(evidence) => requests::low_cpu_use(evidence),
        Evidence::OutOfMemory(evidence) => requests::out_of_memory(job, evidence),
        Evidence::MemoryOverrequest(evidence) => requests::memory_overrequest(job, evidence),
        Evidence::Timeout(evidence) => requests::timeout(evidence),
        Evidence::TimeOverrequest(evidence) => requests::time_overrequest(evidence),
        Evidence::GpuMapping(evidence) => data::mapping(evidence),
        Evidence::ForeignProcesses(evidence) => data::foreign_processes(about, evidence),
        Evidence::IncompleteData(evidence) => data::incomplete(about, evidence),
    };
    match &finding.cause {
        Some(cause) => Words { message: own.message, ..words_of(job, cause) },
        None => own,
    }
}

/// A finding as every format shows it. These fields are its JSON.
#[skip_serializing_none]
#[derive(Serialize)]
pub struct WordedFinding<'a> {
    pub code: Code,
    pub severity: Severity,
    owner: Owner,
    pub headline: String,
    pub message: String,
    evidence: Numbers,
    pub action: String,
    pub admin_action: Option<String>,
    caused_by: Option<Code>,
    gpus: &'a [usize],
    ranks: &'a [u32],
    region: Option<&'a str>,
    pub link: Option<&'a str>,
}

impl<'a> WordedFinding<'a> {
    pub fn new(job: &Job, finding: &'a Finding) -> Self {
        let Words { headline, message, action, admin_action } = words_of(job, finding);
        Self {
            code: finding.code,
            severity: finding.severity,
            owner: finding.owner,
            headline,
            message,
            evidence: finding.evidence.numbers(),
            action,
            admin_action,
            caused_by: finding.caused_by,
            gpus: &finding.gpus,
            ranks: &finding.ranks,
            region: finding.region(),
            link: finding.link.as_deref(),
        }
    }

    /// The label before its headline.
    pub fn banner(&self) -> &'static str {
        match (self.owner, self.severity) {
            (Owner::Node, _) => "NODE FAULT",
            (Owner::Job, Severity::Fault) => "JOB FAULT",
            (Owner::Job, Severity::Warning) => "JOB ISSUE",
            (Owner::Job, Severity::Note) => "TIP",
            (Owner::Neither, Severity::Note) => "NOTE",
            (Owner::Neither, _) => "WARNING",
        }
    }
}

/// Groups the job's findings into verdicts. Each is a finding, followed by its effects.
pub fn verdicts(job: &Job) -> Vec<Vec<WordedFinding<'_>>> {
    (job.findings.chunk_by(|earlier, effect| effect.caused_by == earlier.caused_by.or(Some(earlier.code))))
        .map(|verdict| verdict.iter().map(|finding| WordedFinding::new(job, finding)).collect())
        .collect()
}

/// The first line for a job without a fault or a warning.
pub fn default_verdict(job: &Job) -> Option<String> {
    job.findings.iter().all(|finding| finding.severity == Severity::Note).then(|| match not_judged(job) {
        Some(why) => format!("NO ADVICE: {why}."),
        None => "OK: no sign of a fault in the code or the hardware.".to_owned(),
    })
}

/// Why the job gets no advice.
pub fn not_judged(job: &Job) -> Option<String> {
    Some(match job.not_judged? {
        NotJudged::TasksElsewhere => "the tasks that srun started were not measured".into(),
        NotJudged::StepNodesMissing => {
            format!(
                "this report has only {} of the step's {} nodes",
                job.nodes.len(),
                job.info.nodes_expected
            )
        }
        NotJudged::ShorterThan(least) => {
            format!("a run of under {} is too short to judge", humantime::format_duration(least))
        }
        NotJudged::PoorlyCovered if job.gpus.is_empty() => "too little of its CPU use was measured".into(),
        NotJudged::PoorlyCovered => "too little of its GPU use was measured".into(),
        NotJudged::GpuLost => "the loss of a GPU explains any idle or waiting ones".into(),
        NotJudged::GpuMapping => "the GPUs measured may not be the job's".into(),
        NotJudged::Contended => "others' use of its GPUs may have slowed it".into(),
    })
}
