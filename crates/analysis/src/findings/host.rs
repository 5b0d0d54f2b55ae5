//! CPU cores and host memory against what the job asked for.

use model::metrics::{self, human};
use model::{Code, Finding, Owner, Severity, Status};

use super::Case;

/// Above this the GPUs are kept fed, however busy the cores are.
const STARVED_BUSY: f64 = 0.5;
const MEMORY_HEADROOM: f64 = 1.2;
const GIB: f64 = (1u64 << 30) as f64;

/// `--mem`, which is per node, rounded up.
fn mem_option(bytes: f64) -> String {
    if bytes < GIB {
        format!("--mem={}M", (bytes / GIB * 10.24).ceil().max(1.0) * 100.0)
    } else {
        format!("--mem={}G", (bytes / GIB).ceil())
    }
}

/// Mean cores in use, and cores held.
fn cores(case: &Case) -> Option<(f64, f64)> {
    case.covered(case.job.metrics.get(metrics::CPU_TIME))?;
    Some((case.job.mean_cores()?, case.job.cpus().filter(|cpus| *cpus > 0)?.into()))
}

pub fn cpu_bound(case: &Case) -> Option<Finding> {
    let (used, held) = cores(case).filter(|(used, held)| used / held >= case.advice.cpu_bound_use)?;
    let busy =
        case.mean_over(&case.working_gpus()?, |gpu| case.busy(gpu)).filter(|busy| *busy < STARVED_BUSY)?;
    let message = format!(
        "{used:.1} of {held} cores were in use on average, while the GPUs were {} busy.",
        human::percent(busy)
    );
    let action =
        "Ask for more cores with --cpus-per-task and use them for loading data, or move that work to the GPU"
            .to_owned();
    let finding = Finding::new(
        Code::CpuBound,
        Severity::Warning,
        Owner::Job,
        "the GPUs probably waited for the CPUs".to_owned(),
        message,
        action,
    );
    Some(finding.with("cores_used", used).with("cores_allocated", held).with("busy_ratio", busy))
}

/// Only for jobs without GPUs: those with them are usually handed cores by the GPU.
pub fn low_cpu_use(case: &Case) -> Option<Finding> {
    let is_low = |(used, held): &(f64, f64)| {
        case.job.gpus.is_empty() && *held > 1.0 && used / held < case.advice.low_cpu_use
    };
    let (used, held) = cores(case).filter(is_low)?;
    let headline = format!("the job used {} of its cores", human::percent(used / held));
    let message = format!("{used:.1} of {held} cores were in use on average.");
    let action = format!(
        "Ask for {}, or check that the program runs in parallel",
        human::count((used.ceil() as usize).max(1), "core")
    );
    let finding = Finding::new(Code::LowCpuUse, Severity::Warning, Owner::Job, headline, message, action);
    Some(finding.with("cores_used", used).with("cores_allocated", held))
}

pub fn memory_overrequest(case: &Case) -> Option<Finding> {
    let job = case.job;
    // A running job's peak may be yet to come, and a killed one's came between two readings.
    if job.status == Status::Running || job.ran_out_of_memory() {
        return None;
    }
    case.covered(job.metrics.get(metrics::MEMORY))?;
    let nodes = job
        .nodes
        .iter()
        .map(|node| Some((node.metrics.max(metrics::MEMORY)?, node.memory_limit_bytes? as f64)));
    let (peak, limit) = nodes.collect::<Option<Vec<_>>>()?.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let is_wasteful = peak / limit < case.advice.low_memory_use
        && limit - peak >= f64::from(case.advice.spare_memory_gib) * GIB;
    let place = if job.nodes.len() > 1 { " on the fullest node" } else { "" };
    let message = format!(
        "Memory peaked at {} of {}{place}, page cache apart.",
        human::bytes(peak),
        human::bytes(limit)
    );
    let headline = format!("the job used {} of the memory that it held", human::percent(peak / limit));
    let ask = if job.info.step.is_some() { "Unless another step needs more, ask" } else { "Ask" };
    let action = format!("{ask} for {}; smaller jobs start sooner", mem_option(peak * MEMORY_HEADROOM));
    let finding =
        Finding::new(Code::MemoryOverrequest, Severity::Note, Owner::Job, headline, message, action);
    is_wasteful.then(|| finding.with("peak_bytes", peak).with("limit_bytes", limit))
}

pub fn out_of_memory(case: &Case) -> Option<Finding> {
    let job = case.job;
    if !job.ran_out_of_memory() {
        return None;
    }
    let kills = job.metrics.total(metrics::OOM_KILLS);
    let node = job.nodes.iter().find(|node| node.metrics.total(metrics::OOM_KILLS) > Some(0.0));
    let limit = node.or(job.nodes.first()).and_then(|node| node.memory_limit_bytes).map(|limit| limit as f64);
    let at = limit.map_or("its memory limit".to_owned(), |limit| {
        format!("its memory limit of {}", human::bytes(limit))
    });
    let mut message = match kills.zip(node) {
        Some((kills, node)) => {
            format!("The kernel killed {kills:.0} of the job's processes on {} at {at}.", node.name)
        }
        None => format!("Slurm reports that the job, or a step of it, was killed at {at}."),
    };
    if job.metrics.max(metrics::MEMORY).is_none() {
        message += " The peak came between two readings.";
    }
    let action = limit.map_or("Ask for more memory with --mem".to_owned(), |limit| {
        format!("Ask for more, such as {}", mem_option(2.0 * limit))
    });
    let finding = Finding::new(
        Code::OutOfMemory,
        Severity::Fault,
        Owner::Job,
        "the job ran out of host memory".to_owned(),
        message,
        action,
    );
    Some(finding.with("oom_kills", kills).with("limit_bytes", limit))
}
