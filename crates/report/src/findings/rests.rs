//! Words for GPUs that rested.

use model::Status;
use model::evidence::{IdleGap, IdleGpus, IdlePhase, PeriodicPause};
use model::metrics::human::{bytes, count, duration, gpu_time, percent};

use super::meanwhile::Doing;
use super::requests::GIB;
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
        format!("{} averaged {busy} busy over {}.", about.names(0), duration(job.active_seconds()));
    // A bare context takes up to about half of this.
    let held = evidence.held_bytes.filter(|held| *held >= GIB);
    message.extend(
        held.map(|held| format!(" A program kept {} of GPU memory, but ran almost nothing.", bytes(held))),
    );
    if idle == all {
        message += &about.meanwhile(1);
    }
    let mut option = None;
    let action = if let Some(gpu) = evidence.crowded_gpu.map(|position| &job.gpus[position]) {
        message += &format!(" Meanwhile {} ranks shared {}.", job.rank_numbers(gpu).len(), gpu.name());
        about.in_slurm_or(
            "Give each rank its own GPU: use --gpus-per-task=1, or choose the device by local rank",
            "Give each rank its own GPU: choose the device by local rank",
        )
    } else if held.is_some() {
        "The program is loaded but idle, like a forgotten notebook or server: end it, or see what it waits for"
    } else if idle == all {
        "Check that the program is built for GPUs and finds them, or run it without any"
    } else if about.is_in_slurm() {
        &format!("Ask for {}, or start a rank for each GPU", option.insert(format!("--gpus={}", all - idle)))
    } else {
        &format!(
            "Start a rank for each GPU, or leave {} to others",
            if idle == 1 { "that one" } else { "those" }
        )
    };
    Words { option, ..words(headline, message, action) }
}

pub fn idle_phase(about: Subject, idle: &IdlePhase) -> Words {
    let phase = |which: &str, seconds: Option<f64>| Some(format!("the {which} {}", duration(seconds?)));
    let phases = [phase("first", idle.idle_start_seconds), phase("last", idle.idle_tail_seconds)];
    let all = about.job.gpus.len();
    let who =
        |gpus: usize| if gpus == all { "no GPU worked".into() } else { count(gpus, "GPU") + " did no work" };
    let named = if about.gpus().len() == 0 { all } else { about.gpus().len() };
    let are_same_gpus = idle.gpus.iter().all(|gpus| [0, named].contains(gpus));
    let headline = match &phases {
        [Some(start), Some(tail)] if !are_same_gpus => {
            format!("{} for {start}, and {} for {tail}", who(idle.gpus[0]), who(idle.gpus[1]))
        }
        _ => format!("{} for {}", who(named), Vec::from_iter(phases.into_iter().flatten()).join(" and ")),
    };
    let headline = headline + if idle.is_staggered { ", on average" } else { "" };
    let rested =
        if are_same_gpus { format!("{} rested for that time, which", about.who()) } else { "That".into() };
    let message = format!("{rested} cost {}.{}", about.cost(), about.meanwhile(1));
    let action = if idle.idle_start_seconds >= idle.idle_tail_seconds {
        about.in_slurm_or(
            "Move downloading and preprocessing into a CPU job, and start this one with --dependency",
            "Download and preprocess in a step of their own, before taking the GPUs",
        )
    } else if idle.gpus[1] < all || idle.is_staggered {
        "Share out the work so that all GPUs finish together, or run the parts on their own"
    } else if about.job.status == Status::Running {
        "Check that the job is still getting on; if not, end it"
    } else if about.doing() == Some(Doing::Nothing) {
        "End the job when its GPU work ends: look at the end of its log for a crash that left it waiting"
    } else {
        about.in_slurm_or(
            "End the job when its GPU work ends, and move what follows into a CPU job",
            "End the job when its GPU work ends, and run what follows without the GPUs",
        )
    };
    words(headline, message, action)
}

pub fn idle_gap(about: Subject, gap: &IdleGap) -> Words {
    let [all, longest] = [gap.paused_seconds, gap.longest_seconds].map(duration);
    let (who, onset) = (about.who(), about.onset(gap.since));
    let (what, message) = if gap.pauses == 1.0 {
        (format!("a gap of {all}"), format!("{who} rested for {all}, {onset}."))
    } else {
        let message = format!(
            "{who} rested {} times, for {all} in all. The longest rest was {longest}, {onset}.",
            gap.pauses
        );
        ("gaps in the work".to_owned(), message)
    };
    let action = match about.doing() {
        Some(Doing::Writing) => "Write the output in the background, or to faster storage",
        Some(Doing::Reading) => "Read the next input while the GPUs work, or stage it on local storage first",
        Some(Doing::Computing) => "Overlap that CPU work with the GPUs' work, or run it without holding them",
        Some(Doing::Nothing) | None => "Look in the job's log for what it was waiting for at that time",
    };
    words(format!("{what} cost {}", about.cost()), message + &about.meanwhile(1), action)
}

pub fn periodic_pause(about: Subject, pause: &PeriodicPause) -> Words {
    let [length, period] = [pause.pause_seconds, pause.period_seconds].map(duration);
    let mut message = format!(
        "{} rested {} times, for {length} in every {period}, {}.",
        about.who(),
        pause.pauses,
        about.onset(pause.since)
    );
    if pause.other_pauses > 0 {
        message += &format!(" There were also {} regular pauses of other lengths.", pause.other_pauses);
    }
    message += &about.meanwhile(if pause.other_pauses > 0 { 1 } else { pause.pauses as u64 });
    let (guess, action) = match about.doing() {
        Some(Doing::Writing) => (" That looks like checkpointing.", "Save less often, or in the background"),
        Some(Doing::Reading) => {
            (" That looks like loading data.", "Read the next part while the GPUs work on this one")
        }
        Some(Doing::Computing) => {
            ("", "Find the CPU step that comes this often, and overlap it with the GPUs' work")
        }
        Some(Doing::Nothing) | None => (
            "",
            "Find what the job does this often, such as a checkpoint, and do it less or in the background",
        ),
    };
    words(format!("regular pauses cost {}", about.cost()), message + guess, action)
}
