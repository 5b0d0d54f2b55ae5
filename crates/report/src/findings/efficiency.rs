//! Words for GPUs that were in use, but did little with that time.

use analysis::sums::MEMORY_HEADROOM;
use model::evidence::{LowGpuUse, OversizedGpu, ShallowGpuUse, Slowdown, UnevenGpus};
use model::metrics::human::{bytes, count, duration, gpu_time, percent};

use super::meanwhile::{self, Doing};
use super::requests::GIB;
use super::subject::was;
use super::{Subject, Words, words};

pub fn low_use(about: Subject, low: &LowGpuUse) -> Words {
    let which = if low.working_gpus == 1 { "the GPU in use was" } else { "the GPUs in use were" };
    let [unused, held] = [low.unused_gpu_seconds, low.held_gpu_seconds].map(gpu_time);
    // As an effect, it follows a message that has said what else went on.
    let meanwhile = if about.finding.caused_by.is_none() { about.meanwhile(1) } else { String::new() };
    let action = if about.doing() == Some(Doing::Reading) {
        "Stage the input on local storage, or read it ahead in more workers".to_owned()
    } else {
        let profiler = about.terms().profiler;
        format!("Profile a few minutes with {profiler} to see what the GPU waits for; it is often the input")
    };
    words(
        format!("{which} busy only {} of the time", percent(low.busy_ratio)),
        format!("No kernel ran for {unused} of the {held} held.{meanwhile}"),
        action,
    )
}

pub fn slowdown(about: Subject, slowdown: &Slowdown) -> Words {
    let [slow, usual] = [slowdown.busy_ratio, slowdown.usual_busy_ratio].map(percent);
    let mut message = format!(
        "{} ran at {slow} busy for {}, {}, against {usual} at other times.{}",
        about.who(),
        duration(slowdown.slow_seconds),
        about.onset(slowdown.since),
        about.meanwhile(1)
    );
    message.extend(
        slowdown.before.map(|before| format!(" Before, it had used {:.1} cores.", meanwhile::cores(&before))),
    );
    let action = "See what was different at that time: another phase or data set, or slower storage";
    words(format!("a slowdown cost {}", about.cost()), message, action)
}

pub fn uneven(about: Subject, uneven: &UnevenGpus) -> Words {
    let [own, peers] = [uneven.busy_ratio, uneven.peers_busy_ratio].map(percent);
    let others = if uneven.peers == 1 {
        "the other".to_owned()
    } else {
        format!("the other {}", count(uneven.peers, "GPU"))
    };
    let message = format!(
        "Over the run, {} {} {own} busy, against {peers} on {others}.{}",
        about.names(0),
        was(about.gpus().len()),
        about.one_program_caveat()
    );
    words(
        format!("uneven work cost {}", about.cost()),
        message,
        "Share out the work more evenly, or use fewer GPUs",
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

pub fn oversized(about: Subject, gpu: &OversizedGpu) -> Words {
    let [peak, total] = [gpu.peak_bytes, gpu.total_bytes].map(bytes);
    let needed = (MEMORY_HEADROOM * gpu.peak_bytes / GIB).ceil().max(1.0);
    words(
        "a smaller GPU would do",
        format!("GPU memory peaked at {peak} of {total}, at {} busy.", percent(gpu.busy_ratio)),
        format!(
            "{} a {} or a smaller GPU with at least {needed:.0} GiB",
            about.in_slurm_or("Ask for", "Use"),
            about.terms().slice
        ),
    )
}
