//! Words for jobs that ended badly, and for the GPU memory that may have ended them.

use model::evidence::{Failed, GpuMemoryFull, GpuMemoryGrowing, OutOfMemory, Timeout};
use model::metrics::human::{bytes, duration};
use model::{Owner, Status, metrics};

use super::requests::{mem_option, time_option};
use super::{Subject, Words, words};

pub fn out_of_memory(about: Subject, OutOfMemory { oom_kills, limit_bytes, node }: &OutOfMemory) -> Words {
    let mut message = match oom_kills.zip(node.as_ref()) {
        Some((kills, node)) => format!("The kernel killed {kills:.0} of the job's processes on {node}"),
        None => "Slurm reports that the job, or a step of it, was killed".to_owned(),
    };
    let of = limit_bytes.map_or(String::new(), |limit| format!(" of {}", bytes(limit)));
    message += &format!(" at its memory limit{of}.");
    if about.job.metrics.max(metrics::MEMORY).is_none() {
        message += " The peak came between two readings.";
    }
    let option = limit_bytes.map(|limit| mem_option(2.0 * limit)).filter(|_| about.is_in_slurm());
    let action = match &option {
        Some(option) => &format!("Ask for more, such as {option}"),
        None => about.in_slurm_or("Ask for more memory with --mem", "Raise that limit, or use less memory"),
    };
    Words { option: option.clone(), ..words("the job ran out of host memory", message, action) }
}

pub fn timeout(timeout: &Timeout) -> Words {
    let limit = timeout.limit_seconds.unwrap_or(timeout.elapsed_seconds);
    let option = time_option(2.0 * limit);
    let message = format!("Slurm ended the job at its time limit of {}.", duration(limit));
    let action = format!("Save checkpoints and resume, or ask for more, such as {option}");
    Words { option: Some(option), ..words("the job ran out of time", message, action) }
}

pub fn failed(about: Subject, failed: &Failed) -> Words {
    let after = duration(failed.elapsed_seconds);
    if about.finding.owner == Owner::Node {
        let message = format!("Slurm ended the job as {} after {after}.", about.job.state());
        return words(
            "a node failed under the job",
            message,
            format!("Resubmit, and send this report to {}", about.contact()),
        );
    }
    let how = match (failed.signal, failed.exit_code) {
        (Some(signal), _) => format!("was ended by signal {signal}"),
        (_, Some(code)) => format!("exited with status {code}"),
        _ => "failed".to_owned(),
    };
    let unseen = if about.finding.caused_by.is_none() { " gpuacct saw nothing that says why." } else { "" };
    words(
        "the job failed",
        format!("It {how} after {after}.{unseen}"),
        "Look at the end of its output for the error",
    )
}

pub fn gpu_memory_full(about: Subject, full: &GpuMemoryFull) -> Words {
    let [peak, total] = [full.peak_bytes, full.total_bytes].map(bytes);
    let message = format!("GPU memory peaked at {peak} of {total} on {}.", about.names(0));
    if full.has_failed {
        let action = "Look for \"out of memory\" in its output; if so, use a smaller batch or a larger GPU";
        return words("the job failed with its GPU memory full", message, action);
    }
    let action =
        "Unless the framework takes it all in advance, leave some room: a larger input would not fit";
    words("GPU memory was full", message, action)
}

pub fn gpu_memory_growing(about: Subject, growth: &GpuMemoryGrowing) -> Words {
    let [first, peak, total, hourly] =
        [growth.first_bytes, growth.peak_bytes, growth.total_bytes, growth.bytes_per_second * 3600.0]
            .map(bytes);
    let mut message =
        format!("On {} it rose from {first} to {peak} of {total}, by {hourly} an hour.", about.names(0));
    if about.job.status == Status::Running {
        let left = (growth.total_bytes - growth.peak_bytes).max(0.0) / growth.bytes_per_second;
        message += &format!(" At that rate it is full in {}.", duration(left));
    }
    let action =
        "Look for what each step keeps on the GPU, such as a list of losses or a cache without a limit";
    words("GPU memory grew steadily, as with a leak", message, action)
}
