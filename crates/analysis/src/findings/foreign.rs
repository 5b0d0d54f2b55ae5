//! Others' processes on the job's GPUs.

use model::metrics::{self, human};
use model::{Code, Finding, JobGpu, Origin, Owner, Severity};

use super::{Case, Gpu};

/// Strangers that take this share of a GPU's time or memory may have slowed the job or kept it out.
const DISTURBING_BUSY: f64 = 0.05;
const DISTURBING_MEMORY: f64 = 0.25;

/// Whether strangers took enough of the GPU that the job's use of it says little about the job.
/// Where their utilisation is unknown, they count as busy whenever they were there.
pub fn is_contended(gpu: &JobGpu) -> bool {
    gpu.foreign_seconds().is_some_and(|seconds| {
        let (figures, presence) = (gpu.figures(), seconds / gpu.elapsed_seconds);
        let memory = figures.mean(metrics::FOREIGN_MEMORY).zip(gpu.identity().memory_total_bytes);
        presence * figures.mean(metrics::FOREIGN_UTILIZATION).unwrap_or(1.0) >= DISTURBING_BUSY
            || memory.is_some_and(|(used, total)| presence * used / total as f64 >= DISTURBING_MEMORY)
    })
}

/// Whether the job may have worked on a contended GPU, so that its other GPUs waited for that one.
pub fn may_explain_waiting(case: &Case) -> bool {
    case.gpus().any(|gpu| is_contended(&gpu) && !case.is_idle(&gpu))
}

pub fn find(case: &Case) -> Option<Finding> {
    let gpus: Vec<Gpu> = case.gpus().filter(|gpu| gpu.foreign_seconds().is_some()).collect();
    let most = |value: fn(&JobGpu) -> Option<f64>| gpus.iter().filter_map(|gpu| value(gpu)).reduce(f64::max);
    let seconds = most(JobGpu::foreign_seconds)?;
    let busy = most(|gpu| gpu.figures().mean(metrics::FOREIGN_UTILIZATION));
    let memory = most(|gpu| gpu.figures().max(metrics::FOREIGN_MEMORY));

    let up_to = if gpus.len() > 1 { "up to " } else { "" };
    let mut uses = vec![format!("for {up_to}{}", human::duration(seconds))];
    uses.extend(busy.map(|busy| format!("at {up_to}{} busy", human::percent(busy))));
    uses.extend(memory.map(|memory| format!("with up to {}", human::bytes(memory))));
    let message = format!(
        "Processes from outside the job ran on {} {}. The job's utilisation and GPU memory leave out theirs.",
        case.names(&gpus),
        uses.join(", ")
    );
    let headline = match (gpus.len(), case.job.gpus.len()) {
        (_, 1) => "others used the job's GPU".to_owned(),
        (some, all) => format!("others used {some} of the job's {all} GPUs"),
    };
    let is_allocated = case.job.info.origin == Origin::Hooks || case.job.info.step.is_some();
    let action = if is_allocated {
        format!("Do not trust this run's speed, and send this report to {}", case.advice.contact())
    } else {
        "Choose a free GPU with CUDA_VISIBLE_DEVICES; nvidia-smi shows who uses each".to_owned()
    };
    let admin_action = "Set ConstrainDevices=yes, and look for processes outside jobs with nvidia-smi";
    let severity = if gpus.iter().any(|gpu| is_contended(gpu)) { Severity::Warning } else { Severity::Note };
    let finding = Finding {
        admin_action: is_allocated.then(|| admin_action.to_owned()),
        ..Finding::new(Code::ForeignProcess, severity, Owner::Neither, headline, message, action)
    };
    Some(
        finding
            .on(&gpus)
            .with("foreign_seconds", seconds)
            .with("foreign_busy_ratio", busy)
            .with("foreign_peak_bytes", memory),
    )
}
