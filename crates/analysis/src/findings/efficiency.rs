//! GPUs that the job held and did not use, or used little.

use model::metrics::{self, human};
use model::{Code, Finding, Owner, Series, Severity};

use super::foreign::is_contended;
use super::peers::Mean;
use super::{Case, Gpu};

/// From here up a GPU looks well used to anyone who goes by utilisation.
const LOOKS_BUSY: f64 = 0.7;
/// Below this a stretch of the run is idle.
const IDLE_PHASE_BUSY: f64 = 0.02;
/// No smaller GPU or slice is to be had than about half of this.
const SMALL_GPU_BYTES: u64 = 12 << 30;

fn jobs(
    code: Code,
    severity: Severity,
    headline: String,
    message: String,
    action: impl Into<String>,
) -> Finding {
    Finding::new(code, severity, Owner::Job, headline, message, action.into())
}

impl<'a> Case<'a> {
    /// The GPUs that did some work, if enough of the whole job was measured to speak of it.
    /// A shared GPU is left out: using a little of it is what sharing is for.
    pub(super) fn working_gpus(&self) -> Option<Vec<Gpu<'a>>> {
        let measured: Vec<Gpu> = self.gpus().filter(|gpu| self.busy(gpu).is_some()).collect();
        let nodes_here = self.job.nodes.len() as f64 / f64::from(self.job.info.nodes_expected);
        let is_enough =
            nodes_here * measured.len() as f64 >= self.advice.min_coverage * self.job.gpus.len() as f64;
        let working: Vec<Gpu> =
            measured.into_iter().filter(|gpu| !self.is_idle(gpu) && !gpu.record.gpu.shared).collect();
        (is_enough && !working.is_empty()).then_some(working)
    }

    /// Weighted by GPU time. `None` unless every GPU has the value.
    pub(super) fn mean_over(&self, gpus: &[Gpu], value: impl Fn(&Gpu) -> Option<f64>) -> Option<f64> {
        let mut mean = Mean::default();
        for gpu in gpus {
            mean.add(value(gpu)?, gpu.gpu_seconds());
        }
        mean.value()
    }
}

/// `excused` are the positions of GPUs whose idleness another finding explains. Strangers may have
/// kept the job off a GPU, so one that they contended is left out too.
pub fn idle_gpus(case: &Case, excused: &[usize]) -> Option<Finding> {
    let idle: Vec<Gpu> = case
        .gpus()
        .filter(|gpu| case.is_idle(gpu) && !is_contended(gpu) && !excused.contains(&gpu.position))
        .collect();
    let busy = case.mean_over(&idle, |gpu| case.busy(gpu))?;
    let (wasted, all) = (idle.iter().map(|gpu| gpu.gpu_seconds()).sum::<f64>(), case.job.gpus.len());
    let subject = match (idle.len(), all) {
        (_, 1) => "the GPU was".to_owned(),
        (1, _) => format!("1 of {all} GPUs was"),
        (some, _) => format!("{some} of {all} GPUs were"),
    };
    let headline = format!("{subject} idle, which wasted {}", human::gpu_time(wasted));
    let mut message = format!(
        "{} averaged {} busy over {}.",
        case.names(&idle),
        human::percent(busy),
        human::duration(case.job.elapsed_seconds)
    );
    let crowded = case.gpus().find(|gpu| !case.is_idle(gpu) && case.ranks(gpu).len() > 1);
    let action = if let Some(gpu) = crowded {
        message += &format!(" Meanwhile {} ranks shared {}.", case.ranks(&gpu).len(), gpu.name());
        "Give each rank its own GPU: use --gpus-per-task=1, or choose the device by local rank".to_owned()
    } else if idle.len() == all {
        "Check that the program is built for GPUs and finds them, or run it without any".to_owned()
    } else {
        format!("Ask for --gpus={}, or start a rank for each GPU", all - idle.len())
    };
    let finding = jobs(Code::IdleGpu, Severity::Warning, headline, message, action).on(&idle);
    Some(
        finding
            .with("idle_gpus", idle.len() as f64)
            .with("wasted_gpu_seconds", wasted)
            .with("busy_ratio", busy),
    )
}

pub fn low_use(case: &Case) -> Option<Finding> {
    let gpus = case.working_gpus()?;
    let busy = case.mean_over(&gpus, |gpu| case.busy(gpu)).filter(|busy| *busy < case.advice.low_gpu_busy)?;
    let held: f64 = gpus.iter().map(|gpu| gpu.gpu_seconds()).sum();
    let subject = if gpus.len() == 1 { "the GPU in use was" } else { "the GPUs in use were" };
    let headline = format!("{subject} busy only {} of the time", human::percent(busy));
    let message = format!(
        "No kernel ran for {} of the {} held.",
        human::gpu_time(held * (1.0 - busy)),
        human::gpu_time(held)
    );
    let action =
        "Profile a few minutes with Nsight Systems to see what the GPU waits for; it is often the input";
    let finding = jobs(Code::LowGpuUse, Severity::Warning, headline, message, action);
    Some(finding.with("busy_ratio", busy).with("unused_gpu_seconds", held * (1.0 - busy)))
}

pub fn shallow_use(case: &Case) -> Option<Finding> {
    let gpus = case.working_gpus()?;
    let busy = case.mean_over(&gpus, |gpu| case.busy(gpu)).filter(|busy| *busy >= LOOKS_BUSY)?;
    let active = case.mean_over(&gpus, |gpu| case.covered(gpu.figures().get(metrics::SM_ACTIVE))?.mean);
    let active = active.filter(|active| *active < case.advice.shallow_sm_active)?;
    let headline = "the kernels used only a small part of the chip".to_owned();
    let message = format!(
        "A kernel was running {} of the time, but only {} of the SMs had work.",
        human::percent(busy),
        human::percent(active)
    );
    let action = "Give each kernel more to do, with a larger batch or problem, or use a MIG slice";
    let finding = jobs(Code::ShallowGpuUse, Severity::Warning, headline, message, action);
    Some(finding.with("busy_ratio", busy).with("sm_active_ratio", active))
}

pub fn idle_phase(case: &Case) -> Option<Finding> {
    let gpus = case.working_gpus()?;
    let timelines: Vec<&Series> =
        gpus.iter().map(|gpu| gpu.gpu.busy()?.timeline.as_ref()).collect::<Option<_>>()?;
    let working =
        || timelines.iter().flat_map(|series| series.buckets()).filter(|(.., busy)| *busy >= IDLE_PHASE_BUSY);
    // Only what was measured counts as idle.
    let seen = || timelines.iter().flat_map(|series| series.buckets());
    let (from, to) = case.job.span();
    let start = working().map(|(from, ..)| from).reduce(f64::min)?
        - seen().map(|(from, ..)| from).reduce(f64::min)?.max(from);
    let tail = seen().map(|(_, to, _)| to).reduce(f64::max)?.min(to)
        - working().map(|(_, to, _)| to).reduce(f64::max)?;
    let least = case.min_seconds().max(case.advice.idle_phase_share * case.job.elapsed_seconds);
    let [start, tail] = [start, tail].map(|seconds| Some(seconds).filter(|seconds| *seconds >= least));
    let phases = [("first", start), ("last", tail)].into_iter();
    let phases: Vec<_> = phases
        .filter_map(|(which, seconds)| Some(format!("the {which} {}", human::duration(seconds?))))
        .collect();
    let idle = [start, tail].into_iter().flatten().reduce(|a, b| a + b)?;
    let wasted = idle * gpus.iter().map(|gpu| gpu.record.share).sum::<f64>();
    let headline = format!("no GPU worked for {}", phases.join(" and "));
    let message = format!(
        "Use stayed under {} for that {} of the run, which wasted {}.",
        human::percent(IDLE_PHASE_BUSY),
        human::percent(idle / case.job.elapsed_seconds),
        human::gpu_time(wasted)
    );
    let action = if start >= tail {
        "Move downloading and preprocessing into a CPU job, and start this one with --dependency"
    } else {
        "End the job when its GPU work ends, and move what follows into a CPU job"
    };
    let finding = jobs(Code::IdlePhase, Severity::Warning, headline, message, action);
    Some(
        finding
            .with("idle_start_seconds", start)
            .with("idle_tail_seconds", tail)
            .with("wasted_gpu_seconds", wasted),
    )
}

/// A job that fills its GPU's memory needs that GPU, however little it computes.
pub fn oversized(case: &Case) -> Option<Finding> {
    let gpus = case.working_gpus().filter(|gpus| gpus.iter().all(Gpu::is_whole))?;
    let busy = case.mean_over(&gpus, |gpu| case.busy(gpu)).filter(|busy| *busy < case.advice.low_gpu_busy)?;
    let fill = |gpu: &Gpu| {
        let total = gpu.identity().memory_total_bytes.filter(|total| *total > SMALL_GPU_BYTES)?;
        Some((case.covered(gpu.figures().get(metrics::GPU_MEMORY))?.max?, total as f64))
    };
    let fills: Vec<(f64, f64)> = gpus.iter().map(fill).collect::<Option<_>>()?;
    let (peak, total) = fills.into_iter().max_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)))?;
    let message = format!(
        "GPU memory peaked at {} of {}, at {} busy.",
        human::bytes(peak),
        human::bytes(total),
        human::percent(busy)
    );
    let action = format!(
        "Ask for a MIG slice or a smaller GPU with at least {:.0} GiB",
        (1.2 * peak / f64::from(1 << 30)).ceil().max(1.0)
    );
    let finding =
        jobs(Code::OversizedGpu, Severity::Note, "a smaller GPU would do".to_owned(), message, action);
    (peak / total < case.advice.oversized_memory)
        .then(|| finding.with("peak_bytes", peak).with("total_bytes", total).with("busy_ratio", busy))
}
