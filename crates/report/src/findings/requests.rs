//! Words for cores, host memory and time, with the options to ask for next time.

use analysis::sums::MEMORY_HEADROOM;
use model::evidence::{CpuBound, LowCpuUse, MemoryOverrequest, TimeOverrequest};
use model::metrics::human::{bytes, count, duration, percent};

use super::{Subject, Words, words};

/// A suggested time limit is this many times what the job took.
pub const TIME_HEADROOM: f64 = 1.25;
pub const GIB: f64 = (1u64 << 30) as f64;

/// `--mem`, which is per node, rounded up.
pub fn mem_option(bytes: f64) -> String {
    if bytes < GIB {
        format!("--mem={}M", (bytes / GIB * 10.24).ceil().max(1.0) * 100.0)
    } else {
        format!("--mem={}G", (bytes / GIB).ceil())
    }
}

/// `--time`, rounded up to a quarter of an hour.
pub fn time_option(seconds: f64) -> String {
    let minutes = (seconds / 900.0).ceil().max(1.0) as u64 * 15;
    let days = if minutes >= 1440 { format!("{}-", minutes / 1440) } else { String::new() };
    format!("--time={days}{:02}:{:02}:00", minutes / 60 % 24, minutes % 60)
}

pub fn cpu_bound(about: Subject, bound: &CpuBound) -> Words {
    let CpuBound { cores_used: used, cores_allocated: held, busy_ratio, is_full } = *bound;
    let busy = percent(busy_ratio);
    let message =
        format!("{used:.1} of {held} cores were in use on average, while the GPUs were {busy} busy.");
    if !is_full {
        let action = "Load the data in several workers, as with num_workers in PyTorch's DataLoader";
        let message = message + " One thread probably prepares all of the input.";
        return words(format!("waiting for one busy core cost {}", about.cost()), message, action);
    }
    let action = about.in_slurm_or(
        "Ask for more cores with --cpus-per-task and use them for loading data, or move that work to the GPU",
        "Move some of the CPUs' work to the GPU, or prepare the data in advance",
    );
    words("the GPUs probably waited for the CPUs", message, action)
}

pub fn low_cpu_use(
    about: Subject,
    &LowCpuUse { cores_used: used, cores_allocated: held }: &LowCpuUse,
) -> Words {
    let needed = count((used.ceil() as usize).max(1), "core");
    let action = if about.is_in_slurm() { format!("Ask for {needed}, or check") } else { "Check".to_owned() };
    words(
        format!("the job used {} of its cores", percent(used / held)),
        format!("{used:.1} of {held} cores were in use on average."),
        action + " that the program runs in parallel",
    )
}

pub fn memory_overrequest(about: Subject, memory: &MemoryOverrequest) -> Words {
    let [peak, limit] = [memory.peak_bytes, memory.limit_bytes].map(bytes);
    let place = if about.job.nodes.len() > 1 { " on the fullest node" } else { "" };
    let ask = if about.job.info.step.is_some() { "Unless another step needs more, ask" } else { "Ask" };
    let enough = memory.peak_bytes * MEMORY_HEADROOM;
    let option = about.is_in_slurm().then(|| mem_option(enough));
    let action = match &option {
        Some(option) => format!("{ask} for {option}; smaller jobs start sooner"),
        None => format!("A limit of {} would do", bytes(enough)),
    };
    let headline = format!(
        "the job used {} of the host memory that it held",
        percent(memory.peak_bytes / memory.limit_bytes)
    );
    Words {
        option,
        ..words(
            headline,
            format!("Host memory peaked at {peak} of {limit}{place}, page cache apart."),
            action,
        )
    }
}

pub fn time_overrequest(&TimeOverrequest { limit_seconds, elapsed_seconds }: &TimeOverrequest) -> Words {
    let option = time_option(elapsed_seconds * TIME_HEADROOM);
    let words = words(
        format!("the job used {} of its time limit", percent(elapsed_seconds / limit_seconds)),
        format!("It ran for {} of the {} asked for.", duration(elapsed_seconds), duration(limit_seconds)),
        format!("Ask for {option}; shorter jobs start sooner"),
    );
    Words { option: Some(option), ..words }
}
