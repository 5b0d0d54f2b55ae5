//! Words for GPUs that were idle or little used.

use model::Job;
use model::evidence::{IdleGpus, IdlePhase, LowGpuUse, OversizedGpu, ShallowGpuUse};
use model::metrics::human::{bytes, duration, gpu_time, percent};

use super::requests::{GIB, MEMORY_HEADROOM};
use super::subject::was;
use super::{Subject, Words, words};

pub fn idle_gpus(about: Subject, evidence: &IdleGpus) -> Words {
    let job = about.job;
    let idle = about.gpus().len();
    let all = job.gpus.len();
    let which = if all == 1 { "the GPU".to_owned() } else { format!("{idle} of {all} GPUs") };
    let headline =
        format!("{which} {} idle, which wasted {}", was(idle), gpu_time(evidence.wasted_gpu_seconds));
    let busy = percent(evidence.busy_ratio);
    let mut message =
        format!("{} averaged {busy} busy over {}.", about.names(0), duration(job.elapsed_seconds));
    let action = if let Some(gpu) = evidence.crowded_gpu.map(|position| &job.gpus[position]) {
        message += &format!(" Meanwhile {} ranks shared {}.", job.rank_numbers(gpu).len(), gpu.name());
        "Give each rank its own GPU: use --gpus-per-task=1, or choose the device by local rank"
    } else if idle == all {
        "Check that the program is built for GPUs and finds them, or run it without any"
    } else {
        &format!("Ask for --gpus={}, or start a rank for each GPU", all - idle)
    };
    words(headline, message, action)
}

pub fn idle_phase(job: &Job, idle: &IdlePhase) -> Words {
    let start = idle.idle_start_seconds.map(|seconds| format!("the first {}", duration(seconds)));
    let tail = idle.idle_tail_seconds.map(|seconds| format!("the last {}", duration(seconds)));
    let seconds = idle.idle_start_seconds.unwrap_or(0.0) + idle.idle_tail_seconds.unwrap_or(0.0);
    let [under, share] = [idle.busy_under, seconds / job.elapsed_seconds].map(percent);
    let wasted = gpu_time(idle.wasted_gpu_seconds);
    let message = format!("Use stayed under {under} for that {share} of the run, which wasted {wasted}.");
    let action = if idle.idle_start_seconds >= idle.idle_tail_seconds {
        "Move downloading and preprocessing into a CPU job, and start this one with --dependency"
    } else {
        "End the job when its GPU work ends, and move what follows into a CPU job"
    };
    let phases = Vec::from_iter(start.into_iter().chain(tail)).join(" and ");
    words(format!("no GPU worked for {phases}"), message, action)
}

pub fn low_use(low: &LowGpuUse) -> Words {
    let which = if low.working_gpus == 1 { "the GPU in use was" } else { "the GPUs in use were" };
    let [unused, held] = [low.unused_gpu_seconds, low.held_gpu_seconds].map(gpu_time);
    words(
        format!("{which} busy only {} of the time", percent(low.busy_ratio)),
        format!("No kernel ran for {unused} of the {held} held."),
        "Profile a few minutes with Nsight Systems to see what the GPU waits for; it is often the input",
    )
}

pub fn shallow_use(shallow: &ShallowGpuUse) -> Words {
    let [busy, active] = [shallow.busy_ratio, shallow.sm_active_ratio].map(percent);
    words(
        "the kernels used only a small part of the chip",
        format!("A kernel was running {busy} of the time, but only {active} of the SMs had work."),
        "Give each kernel more to do, with a larger batch or problem, or use a MIG slice",
    )
}

pub fn oversized(gpu: &OversizedGpu) -> Words {
    let [peak, total] = [gpu.peak_bytes, gpu.total_bytes].map(bytes);
    let needed = (MEMORY_HEADROOM * gpu.peak_bytes / GIB).ceil().max(1.0);
    words(
        "a smaller GPU would do",
        format!("GPU memory peaked at {peak} of {total}, at {} busy.", percent(gpu.busy_ratio)),
        format!("Ask for a MIG slice or a smaller GPU with at least {needed:.0} GiB"),
    )
}
