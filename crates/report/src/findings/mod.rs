//! Puts findings into words. This is the only place that names sbatch's options or other tools.
//!
//! Each kind of evidence has a function that returns its [`Words`].

mod data;
mod efficiency;
mod ending;
mod hardware;
mod meanwhile;
pub(crate) mod next_time;
mod requests;
mod rests;
mod subject;
mod waiting;

use model::evidence::{Evidence, Numbers};
use model::metrics::human::percent;
use model::{Code, Finding, Job, NotJudged, Owner, Severity};
use serde::Serialize;
use serde_with::skip_serializing_none;
use subject::Subject;

use crate::present;

struct Words {
    /// One line, fit to be the report's verdict.
    headline: String,
    /// The evidence in sentences.
    message: String,
    /// The user's next step.
    action: String,
    admin_action: Option<String>,
    /// The sbatch option that carries out the action, if there is one.
    option: Option<String>,
}

fn words(headline: impl Into<String>, message: String, action: impl Into<String>) -> Words {
    Words { headline: headline.into(), message, action: action.into(), admin_action: None, option: None }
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
        Evidence::WaitingForPeer(evidence) => waiting::for_peer(about, evidence),
        Evidence::MpiWait(evidence) => waiting::in_mpi(about, evidence),
        Evidence::Straggler(evidence) => waiting::straggler(about, evidence),
        Evidence::SlowRegion(evidence) => waiting::slow_region(evidence),
        Evidence::IdleGpus(evidence) => rests::idle_gpus(about, evidence),
        Evidence::IdlePhase(evidence) => rests::idle_phase(about, evidence),
        Evidence::IdleGap(evidence) => rests::idle_gap(about, evidence),
        Evidence::PeriodicPause(evidence) => rests::periodic_pause(about, evidence),
        Evidence::Slowdown(evidence) => efficiency::slowdown(about, evidence),
        Evidence::UnevenGpus(evidence) => efficiency::uneven(about, evidence),
        Evidence::LowGpuUse(evidence) => efficiency::low_use(about, evidence),
        Evidence::ShallowGpuUse(evidence) => efficiency::shallow_use(evidence),
        Evidence::OversizedGpu(evidence) => efficiency::oversized(about, evidence),
        Evidence::CpuBound(evidence) => requests::cpu_bound(about, evidence),
        Evidence::LowCpuUse(evidence) => requests::low_cpu_use(about, evidence),
        Evidence::OutOfMemory(evidence) => ending::out_of_memory(about, evidence),
        Evidence::Failed(evidence) => ending::failed(about, evidence),
        Evidence::GpuMemoryFull(evidence) => ending::gpu_memory_full(about, evidence),
        Evidence::GpuMemoryGrowing(evidence) => ending::gpu_memory_growing(about, evidence),
        Evidence::MemoryOverrequest(evidence) => requests::memory_overrequest(about, evidence),
        Evidence::Timeout(evidence) => ending::timeout(evidence),
        Evidence::TimeOverrequest(evidence) => requests::time_overrequest(evidence),
        Evidence::GpuMapping(evidence) => data::mapping(about, evidence),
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
    #[serde(skip)]
    option: Option<String>,
    #[serde(skip)]
    explains_loss: bool,
}

impl<'a> WordedFinding<'a> {
    pub fn new(job: &Job, finding: &'a Finding) -> Self {
        let Words { headline, message, action, admin_action, option } = words_of(job, finding);
        let mut evidence = finding.evidence.numbers();
        evidence.extend(finding.lost_gpu_seconds.map(|lost| ("lost_gpu_seconds", lost)));
        Self {
            code: finding.code,
            severity: finding.severity,
            owner: finding.owner,
            headline,
            message,
            evidence,
            action,
            admin_action,
            caused_by: finding.caused_by,
            gpus: &finding.gpus,
            ranks: &finding.ranks,
            region: finding.region(),
            link: finding.link.as_deref(),
            option,
            explains_loss: finding.lost_gpu_seconds.is_some(),
        }
    }

    /// The line with which a verdict starts.
    pub fn first_line(&self) -> String {
        format!("{}: {}.", self.banner(), self.headline)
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

/// A job's findings in words. Each verdict is a finding, followed by its effects.
pub struct Verdicts<'a> {
    /// The first line, for a job without a fault or a warning.
    pub summary: Option<String>,
    /// The faults and warnings. For a job that worked little without any, its largest loss.
    pub leading: Vec<Vec<WordedFinding<'a>>>,
    /// The notes, which come after the figures.
    pub tips: Vec<Vec<WordedFinding<'a>>>,
    /// The options to paste into the job's script.
    pub next_time: Option<String>,
}

impl<'a> Verdicts<'a> {
    pub fn of(job: &'a Job) -> Self {
        let is_effect =
            |earlier: &Finding, effect: &Finding| effect.caused_by == Some(earlier.verdict_code());
        let worded =
            |verdict: &'a [Finding]| Vec::from_iter(verdict.iter().map(|one| WordedFinding::new(job, one)));
        let all: Vec<_> = job.findings.chunk_by(is_effect).map(worded).collect();
        let mut options: Vec<String> = all.iter().filter_map(|verdict| verdict[0].option.clone()).collect();
        options.dedup();
        let (mut leading, mut tips): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|verdict| verdict[0].severity != Severity::Note);
        let summary = leading.is_empty().then(|| summary(job));
        if leading.is_empty() && job.worked_little {
            leading.extend(
                tips.iter().position(|verdict| verdict[0].explains_loss).map(|first| tips.remove(first)),
            );
        }
        let next_time = (!options.is_empty()).then(|| format!("#SBATCH {}", options.join(" ")));
        Self { summary, leading, tips, next_time }
    }
}

/// Whether the job was judged, and nothing is to be said against it.
pub fn is_ok(job: &Job) -> bool {
    job.not_judged.is_none()
        && present::concern(job).is_none()
        && !job.worked_little
        && job.findings.iter().all(|one| one.severity == Severity::Note)
}

fn summary(job: &Job) -> String {
    if let Some(why) = not_judged(job) {
        return format!("NO ADVICE: {why}.");
    }
    match job.gpu_time.working_ratio().zip(job.gpu_time.largest_loss()).filter(|_| job.worked_little) {
        Some((working, class)) => format!(
            "FAIR: no fault, but only {} of the GPU time was work. The largest loss was {} time.",
            percent(working),
            class.metric().label.to_lowercase()
        ),
        None if job.findings.iter().any(|finding| finding.code == Code::PossibleStall) => {
            "OK, unless it hung: see the tip on low power below.".to_owned()
        }
        None if present::concern(job).is_some() => "Until then, there was no sign of a fault.".to_owned(),
        None => "OK: no sign of a fault in the code or the hardware.".to_owned(),
    }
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
