//! Words for GPUs and ranks that wait for another.

use model::evidence::{Comparison, MpiWait, Rhythm, SlowRegion, Stall, Straggler, WaitingForPeer};
use model::metrics::human::{count, duration, gpu_time, megahertz, percent, watts};
use model::{Owner, metrics};

use super::meanwhile::Doing;
use super::subject::was;
use super::{Subject, Words, words};

/// ` of 700 W`, or ` against 600 W at work`.
fn power_scale(working_watts: Option<f64>, limit_watts: Option<f64>) -> String {
    let at_work = working_watts.map(|working| format!(", against {} at work", watts(working)));
    at_work.or(limit_watts.map(|limit| format!(" of {}", watts(limit)))).unwrap_or_default()
}

/// The finding's first rank, or else its GPU.
fn first_peer(about: Subject) -> String {
    about.rank_name(about.first_gpu()).unwrap_or(about.first_gpu().name())
}

pub fn for_peer(about: Subject, wait: &WaitingForPeer) -> Words {
    let waiting = wait.waiting_gpus as usize;
    let power = wait
        .power_watts
        .map(|power| format!(" at only {}{}", watts(power), power_scale(wait.working_watts, None)));
    let mut message = format!(
        "For {} in all, {} looked busy but spun{}.",
        duration(wait.waiting_seconds),
        count(waiting, "GPU"),
        power.unwrap_or_default()
    );
    let awaited = about.gpus().len();
    if awaited == 0 {
        let action = format!(
            "Profile a few minutes with {} to see which collective takes so long",
            about.terms().profiler
        );
        let message = message + " No GPU stands out as the one that they waited for." + &about.meanwhile(1);
        return words(format!("waiting cost {}", about.cost()), message, action);
    }
    message += &match wait.rhythm {
        Some(Rhythm { count, seconds, period, since }) => format!(
            " {} rested {count} times, for {} in every {}, {}.{}",
            about.names(0),
            duration(seconds),
            duration(period),
            about.onset(since),
            about.meanwhile(count)
        ),
        None if wait.is_resting => format!(" {} rested for that time.{}", about.names(0), about.meanwhile(1)),
        None => format!(" {} worked on for that time.", about.names(0)),
    };
    let name = first_peer(about);
    let action = match about.doing() {
        _ if !wait.is_resting => {
            format!("Profile {name} beside one of its peers, and share out the work more evenly")
        }
        Some(Doing::Writing) => {
            format!("If {name} saves checkpoints, save less often, in the background, or from all ranks")
        }
        _ => format!(
            "See what the process for {name} does alone, such as saving or evaluating, and overlap or share it"
        ),
    };
    let whom = if awaited == 1 { name } else { count(awaited, "GPU") };
    words(format!("waiting for {whom} cost {}", about.cost()), message + about.one_program_caveat(), action)
}

pub fn in_mpi(about: Subject, wait: &MpiWait) -> Words {
    let rank = wait.rank;
    let [own, others] = [wait.own_mpi_ratio, wait.mpi_ratio].map(percent);
    let peers = if wait.ranks == 2 {
        "the other rank".to_owned()
    } else {
        format!("the other {} ranks", wait.ranks - 1)
    };
    let cost = about.finding.lost_gpu_seconds.map_or(duration(wait.waiting_seconds), |_| about.cost());
    words(
        format!("waiting for rank {rank} cost {cost}"),
        format!(
            "Rank {rank} spent {own} of its time in MPI, and {peers} {others}. So it came last, and kept them waiting."
        ),
        format!("Profile rank {rank} beside one of its peers, and share out the work more evenly"),
    )
}

pub fn stall(about: Subject, stall: &Stall) -> Words {
    let length = duration(stall.stalled_seconds);
    let mut message = format!(
        "For {length}, {}, {} {} {} busy but drew only {}{}.",
        about.onset(stall.since),
        count(stall.spinning_gpus.len(), "GPU"),
        was(stall.spinning_gpus.len()),
        percent(stall.busy_ratio),
        watts(stall.power_watts),
        power_scale(stall.working_watts, stall.power_limit_watts),
    );
    // As an effect, it follows a message that has said what else went on.
    if about.finding.caused_by.is_none() {
        message += &about.meanwhile(1);
    }
    let headline = match about.finding.lost_gpu_seconds {
        Some(lost) => format!("the job may have hung for {length}, which cost {}", gpu_time(lost)),
        None => format!("the GPUs drew little power for {length}, from light work or from a hang"),
    };
    let Some(odd_busy) = stall.odd_busy_ratio.map(percent) else {
        let action =
            "Check whether the output advanced meanwhile; if not, take a stack trace with gdb or py-spy";
        return words(headline, message, action);
    };
    let odd = if about.gpus().len() == 1 { "one out is" } else { "ones out are" };
    message += &format!(" The odd {odd} {}, {odd_busy} busy.{}", about.names(0), about.one_program_caveat());
    let gpu = about.first_gpu();
    let name = about.rank_name(gpu).unwrap_or(format!("the process for {}", gpu.name()));
    words(
        headline,
        message,
        format!("Look at what {name} was doing: its log, or a stack trace with gdb or py-spy"),
    )
}

/// Ends a headline with what the waiting of so many GPUs cost.
pub fn cost(lost_seconds: Option<f64>, gpus: usize) -> String {
    let known = |lost| format!("cost this job up to {} ({})", duration(lost), gpu_time(lost * gpus as f64));
    lost_seconds.map_or("held up this job".to_owned(), known)
}

pub fn straggler(about: Subject, straggler: &Straggler) -> Words {
    let cost = cost(straggler.lost_seconds, straggler.group.len());
    let message = straggler_message(about, straggler);
    if about.finding.owner == Owner::Node {
        return about.node_fault(format!("one slow GPU {cost}"), message, "Check the clock settings of");
    }
    let name = first_peer(about);
    let action = format!("Profile {name} beside one of its peers, and share out the work more evenly");
    words(format!("waiting for {name} {cost}"), message, action)
}

fn straggler_message(about: Subject, straggler: &Straggler) -> String {
    let gpu = about.first_gpu();
    let rank = about.rank_name(gpu);
    let noun = if rank.is_some() { "rank" } else { "GPU" };
    let peers = straggler.group.len() - 1;
    let others = if peers == 1 { noun.to_owned() } else { count(peers, noun) };
    let [own, theirs] =
        [straggler.own_ratio, straggler.peers_ratio].map(|ratio| percent(ratio.unwrap_or(0.0)));
    let sign = if straggler.is_busier {
        let signal = if straggler.signal == metrics::SM_ACTIVE { "SM activity" } else { "utilisation" };
        let their = if peers == 1 { "the other's" } else { "their" };
        format!(", whose {signal} was {own} against {their} {theirs}")
    } else {
        format!("; all looked busy ({theirs}), as ranks do that spin while they wait")
    };
    // An effect follows its cause, which has given the GPU, the time and the clocks.
    if about.finding.caused_by.is_some() {
        return format!(
            "Meanwhile the other {others} probably waited for {}{sign}.",
            rank.unwrap_or(gpu.name())
        );
    }
    let who = rank.map_or(gpu.name(), |rank| format!("{rank} ({})", gpu.name()));
    let when = format!("For {}, {}", duration(straggler.waiting_seconds), about.onset(straggler.since));
    let mut message = format!("{when}, the other {others} probably waited for {who}{sign}.");
    if let Some(Comparison { own, peers }) = straggler.clocks {
        message += &format!(" It ran at {} against {}.", megahertz(own), megahertz(peers));
    }
    message + about.one_program_caveat()
}

pub fn slow_region(slow: &SlowRegion) -> Words {
    let SlowRegion { rank, region, .. } = slow;
    let [own, median, excess] =
        [slow.own_seconds, slow.median_seconds, slow.own_seconds - slow.median_seconds].map(duration);
    let message = format!(
        "Rank {rank} spent {own} in the region \"{region}\" itself, against {median} for the median of {}.",
        count(slow.ranks, "rank"),
    );
    let mut action = format!("See why rank {rank} has more to do in \"{region}\"");
    if !slow.is_mpi_timed {
        action += ". If it only waits there, it has too little work; `gpuacct exec --mpi` shows which";
    }
    words(format!("rank {rank} spent {excess} longer in \"{region}\" than its peers"), message, action)
}
