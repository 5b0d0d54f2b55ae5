//! Cores, host memory and time, against what the job asked for.

use model::evidence::{CpuBound, LowCpuUse, MemoryOverrequest, OutOfMemory, TimeOverrequest, Timeout};
use model::{Finding, JobState, Status, metrics};

use super::Context;

/// GPUs that are this busy do not wait for the CPUs, however busy those are.
const FED_BUSY: f64 = 0.5;
/// A time limit that is shorter by less than this gets no job started sooner.
const LEAST_SPARE_SECONDS: f64 = 1800.0;
const GIB: f64 = (1u64 << 30) as f64;

/// The mean cores in use, if they were measured for most of the run.
fn cores_used(cx: &Context) -> Option<f64> {
    cx.covered(cx.job.metrics.get(metrics::CPU_TIME)).and(cx.job.mean_cores())
}

pub fn cpu_bound(cx: &Context) -> Option<Finding> {
    let cores_allocated = f64::from(cx.job.cpus().filter(|cpus| *cpus > 0)?);
    let cores_used = cores_used(cx).filter(|used| used / cores_allocated >= cx.advice.cpu_bound_use)?;
    let busy_ratio = cx.mean_busy(&cx.working_gpus()?).filter(|busy| *busy < FED_BUSY)?;
    Some(CpuBound { cores_used, cores_allocated, busy_ratio }.finding())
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

pub fn out_of_memory(cx: &Context) -> Option<Finding> {
    let job = Some(cx.job).filter(|job| job.ran_out_of_memory())?;
    let node = job.nodes.iter().find(|node| node.metrics.total(metrics::OOM_KILLS) > Some(0.0));
    let limit_bytes = node.or(job.nodes.first())?.memory_limit_bytes.map(|limit| limit as f64);
    let oom_kills = job.metrics.total(metrics::OOM_KILLS);
    Some(OutOfMemory { oom_kills, limit_bytes, node: node.map(|node| node.name.clone()) }.finding())
}

pub fn timeout(cx: &Context) -> Option<Finding> {
    let job = Some(cx.job).filter(|job| job.state() == JobState::Timeout)?;
    let limit_seconds = job.time_limit_seconds.map(|limit| limit as f64);
    Some(Timeout { limit_seconds, elapsed_seconds: job.elapsed_seconds }.finding())
}

/// Only a whole job that ran to its own end shows how long it needs. A single step does not.
pub fn time_overrequest(cx: &Context) -> Option<Finding> {
    let job = Some(cx.job).filter(|job| job.state() == JobState::Completed && job.info.step.is_none())?;
    let limit_seconds = job.time_limit_seconds? as f64;
    let is_wasteful = job.elapsed_seconds < cx.advice.low_time_use * limit_seconds
        && limit_seconds - job.elapsed_seconds >= LEAST_SPARE_SECONDS;
    is_wasteful.then(|| TimeOverrequest { limit_seconds, elapsed_seconds: job.elapsed_seconds }.finding())
}
