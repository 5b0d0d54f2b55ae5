//! Words for cores, host memory and time, with the options to ask for next time.

use model::evidence::{CpuBound, LowCpuUse, MemoryOverrequest, OutOfMemory, TimeOverrequest, Timeout};
use model::metrics::human::{bytes, count, duration, percent};
use model::{Job, metrics};

use super::{Words, words};

/// A suggested request is this many times what the job used.
pub const MEMORY_HEADROOM: f64 = 1.2;
const TIME_HEADROOM: f64 = 1.25;
pub const GIB: f64 = (1u64 << 30) as f64;

/// `--mem`, which is per node, rounded up.
fn mem_option(bytes: f64) -> String {
    if bytes < GIB {
        format!("--mem={}M", (bytes / GIB * 10.24).ceil().max(1.0) * 100.0)
    } else {
        format!("--mem={}G", (bytes / GIB).ceil())
    }
}

/// `--time`, rounded up to a quarter of an hour.
fn time_option(seconds: f64) -> String {
    let minutes = (seconds / 900.0).ceil().max(1.0) as u64 * 15;
    let days = if minutes >= 1440 { format!("{}-", minutes / 1440) } else { String::new() };
    format!("--time={days}{:02}:{:02}:00", minutes / 60 % 24, minutes % 60)
}

pub fn cpu_bound(&CpuBound { cores_used: used, cores_allocated: held, busy_ratio }: &CpuBound) -> Words {
    let busy = percent(busy_ratio);
    words(
        "the GPUs probably waited for the CPUs",
        format!("{used:.1} of {held} cores were in use on average, while the GPUs were {busy} busy."),
        "Ask for more cores with --cpus-per-task and use them for loading data, or move that work to the GPU",
    )
}

pub fn low_cpu_use(&LowCpuUse { cores_used: used, cores_allocated: held }: &LowCpuUse) -> Words {
    let needed = count((used.ceil() as usize).max(1), "core");
    words(
        format!("the job used {} of its cores", percent(used / held)),
        format!("{used:.1} of {held} cores were in use on average."),
        format!("Ask for {needed}, or check that the program runs in parallel"),
    )
}

pub fn memory_overrequest(job: &Job, memory: &MemoryOverrequest) -> Words {
    let [peak, limit] = [memory.peak_bytes, memory.limit_bytes].map(bytes);
    let place = if job.nodes.len() > 1 { " on the fullest node" } else { "" };
    let ask = if job.info.step.is_some() { "Unless another step needs more, ask" } else { "Ask" };
    words(
        format!(
            "the job used {} of the memory that it held",
            percent(memory.peak_bytes / memory.limit_bytes)
        ),
        format!("Memory peaked at {peak} of {limit}{place}, page cache apart."),
        format!("{ask} for {}; smaller jobs start sooner", mem_option(memory.peak_bytes * MEMORY_HEADROOM)),
    )
}

pub fn out_of_memory(job: &Job, OutOfMemory { oom_kills, limit_bytes, node }: &OutOfMemory) -> Words {
    let mut message = match oom_kills.zip(node.as_ref()) {
        Some((kills, node)) => format!("The kernel killed {kills:.0} of the job's processes on {node}"),
        None => "Slurm reports that the job, or a step of it, was killed".to_owned(),
    };
    let of = limit_bytes.map_or(String::new(), |limit| format!(" of {}", bytes(limit)));
    message += &format!(" at its memory limit{of}.");
    if job.metrics.max(metrics::MEMORY).is_none() {
        message += " The peak came between two readings.";
    }
    let action = limit_bytes.map(|limit| format!("Ask for more, such as {}", mem_option(2.0 * limit)));
    words(
        "the job ran out of host memory",
        message,
        action.unwrap_or("Ask for more memory with --mem".into()),
    )
}

pub fn timeout(timeout: &Timeout) -> Words {
    let limit = timeout.limit_seconds.unwrap_or(timeout.elapsed_seconds);
    words(
        "the job ran out of time",
        format!("Slurm ended the job at its time limit of {}.", duration(limit)),
        format!("Save checkpoints and resume, or ask for more, such as {}", time_option(2.0 * limit)),
    )
}

pub fn time_overrequest(&TimeOverrequest { limit_seconds, elapsed_seconds }: &TimeOverrequest) -> Words {
    words(
        format!("the job used {} of its time limit", percent(elapsed_seconds / limit_seconds)),
        format!("It ran for {} of the {} asked for.", duration(elapsed_seconds), duration(limit_seconds)),
        format!("Ask for {}; shorter jobs start sooner", time_option(elapsed_seconds * TIME_HEADROOM)),
    )
}
