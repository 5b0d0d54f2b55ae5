//! Cores, host memory and time, against what the job asked for.

use model::evidence::{CpuBound, LowCpuUse, MemoryOverrequest, TimeOverrequest};
use model::{Code, Finding, JobState, Status, TimeClass, metrics};

use super::Context;
use super::context::sum_of;

/// GPUs that are this busy do not wait for the CPUs, however busy those are.
const FED_BUSY: f64 = 0.5;
/// A process with one busy thread uses fewer cores than this, its helper threads included.
const ONE_THREAD: f64 = 1.25;
/// A time limit that is shorter by less than this gets no job started sooner.
const LEAST_SPARE_SECONDS: f64 = 1800.0;
const GIB: f64 = (1u64 << 30) as f64;

/// The mean cores in use, if they were measured for most of the run.
fn cores_used(cx: &Context) -> Option<f64> {
    cx.covered(cx.job.metrics.get(metrics::CPU_TIME)).and(cx.job.mean_cores())
}

/// The job used nearly all of its cores, or just one for each GPU, while its GPUs were short of work.
pub fn cpu_bound(cx: &Context) -> Option<Finding> {
    let gpus = cx.working_gpus()?;
    let cores_allocated = f64::from(cx.job.cpus().filter(|cpus| *cpus > 0)?);
    let cores_used = cores_used(cx)?;
    let busy_ratio = cx.mean_busy(&gpus).filter(|busy| *busy < FED_BUSY)?;
    let is_full = cores_used / cores_allocated >= cx.advice.cpu_bound_use;
    let starved = sum_of(&gpus, TimeClass::Starved);
    let is_mostly_starved = cx.job.gpu_time.largest_loss() == Some(TimeClass::Starved);
    let is_pegged =
        |threads: usize| (cx.advice.cpu_bound_use..ONE_THREAD).contains(&(cores_used / threads as f64));
    // A finding that tells when, or on which GPUs, says more than this one.
    let is_explained = cx.found.iter().any(|other| matches!(other.code, Code::Slowdown | Code::UnevenGpus));
    let has_pegged_core = is_mostly_starved && !is_explained && (is_pegged(gpus.len()) || is_pegged(1));
    let finding = CpuBound { cores_used, cores_allocated, busy_ratio, is_full }.finding();
    let unused = gpus.iter().map(|gpu| gpu.gpu_time.accountable() - gpu.gpu_time.busy()).sum();
    (is_full || has_pegged_core)
        .then(|| Finding { lost_gpu_seconds: Some(starved), ..cx.charge(finding, unused) })
}

/// Only for jobs without GPUs, because sites usually hand out a fixed number of cores with each GPU.
pub fn low_cpu_use(cx: &Context) -> Option<Finding> {
    let cores_allocated = f64::from(cx.job.cpus().filter(|cpus| *cpus > 1 && cx.job.gpus.is_empty())?);
    let cores_used = cores_used(cx).filter(|used| used / cores_allocated < cx.advice.low_cpu_use)?;
    Some(LowCpuUse { cores_used, cores_allocated }.finding())
}

pub fn memory_overrequest(cx: &Context) -> Option<Finding> {
    let job = cx.job;
    // A running job's peak may be yet to come, and a killed one's came between two readings.
    if job.status == Status::Running || job.ran_out_of_memory() {
        return None;
    }
    cx.covered(job.metrics.get(metrics::MEMORY))?;
    let nodes = job.nodes.iter().map(|node| {
        let peak_bytes = node.metrics.max(metrics::MEMORY)?;
        Some(MemoryOverrequest { peak_bytes, limit_bytes: node.memory_limit_bytes? as f64 })
    });
    let nodes: Vec<_> = nodes.collect::<Option<_>>()?;
    let fullest = nodes.into_iter().max_by(|a, b| a.peak_bytes.total_cmp(&b.peak_bytes))?;
    let is_wasteful = fullest.peak_bytes / fullest.limit_bytes < cx.advice.low_memory_use
        && fullest.limit_bytes - fullest.peak_bytes >= f64::from(cx.advice.spare_memory_gib) * GIB;
    is_wasteful.then(|| fullest.finding())
}

/// Only a whole job that ran to its own end shows how long it needs. A single step does not.
pub fn time_overrequest(cx: &Context) -> Option<Finding> {
    let job = Some(cx.job).filter(|job| job.state() == JobState::Completed && job.info.step.is_none())?;
    let limit_seconds = job.time_limit_seconds? as f64;
    let is_wasteful = job.elapsed_seconds < cx.advice.low_time_use * limit_seconds
        && limit_seconds - job.elapsed_seconds >= LEAST_SPARE_SECONDS;
    is_wasteful.then(|| TimeOverrequest { limit_seconds, elapsed_seconds: job.elapsed_seconds }.finding())
}
