//! Words for lost GPUs, errors and throttling.

use analysis::errors::ERRORS;
use model::Owner;
use model::evidence::*;
use model::metrics::human::{count, duration, gpu_time, list, megahertz, percent, watts};

use super::subject::was;
use super::waiting::cost;
use super::{Subject, Words, words};

pub fn lost(about: Subject, lost: &GpuLost) -> Words {
    const STEP: &str = "Drain the node, then reset or reseat";
    let gpus = count(about.gpus().len(), "GPU");
    if lost.lost_after_seconds == 0.0 {
        let message = format!("The driver could not reach {}.", about.names(0));
        return about.node_fault(format!("{gpus} had dropped out before the job"), message, STEP);
    }
    let after = duration(lost.lost_after_seconds);
    let message = format!("The driver lost contact with {} after {after}.", about.names(0));
    about.node_fault(format!("{gpus} dropped out during the job"), message, STEP)
}

fn describe(error: &GpuError) -> String {
    match error {
        GpuError::Announced { code, meaning, count } => match (code, count) {
            (Some(code), ..=1) => format!("XID {code} ({meaning})"),
            (Some(code), _) => format!("{count} errors with XID {code} ({meaning})"),
            (None, ..=1) => meaning.clone(),
            (None, _) => format!("{meaning} {count} times"),
        },
        GpuError::Counted { metric, count: total, burst } => {
            let noun = ERRORS.iter().find(|one| one.metric == *metric).map_or(metric.label, |one| one.noun);
            count(*total as usize, noun) + &burst.map_or(String::new(), |burst| format!(" ({burst})"))
        }
        GpuError::FlagRaised { meaning } => meaning.clone(),
    }
}

/// A sentence for each of the first few GPUs with errors.
fn sentences(about: Subject, errors: &[Vec<GpuError>]) -> Vec<String> {
    let first = (about.gpus().zip(errors).take(3))
        .map(|(gpu, own)| format!("{}: {}.", about.name(gpu), list(own.iter().map(describe).collect(), 5)));
    first.chain((errors.len() > 3).then(|| format!("{} more had errors too.", errors.len() - 3))).collect()
}

pub fn errors(about: Subject, HardwareErrors { errors, fabric, .. }: &HardwareErrors) -> Words {
    let mut sentences = sentences(about, errors);
    for FabricErrors { node, count } in fabric.iter().take(3) {
        sentences.push(format!("The fabric ports of {node} counted {count:.0} errors."));
    }
    let headline = "the hardware reported errors during the job";
    let words = about.node_fault(headline, sentences.join(" "), "Run diagnostics on");
    let mut words = about.avoid_nodes(words, fabric.iter().map(|ports| ports.node.as_str()));
    if let Some(ports) = fabric.first().filter(|_| errors.is_empty()) {
        words.admin_action = Some(format!("Check the fabric cables and switch ports of {}", ports.node));
    }
    words
}

pub fn unclear_errors(about: Subject, unclear: &UnclearErrors) -> Words {
    let headline = "the driver reported an error that either code or hardware can cause";
    let action = "Run the job on another node: if the error follows it, it is the code's";
    words(headline, sentences(about, &unclear.errors).join(" "), action)
}

pub fn application_errors(about: Subject, application: &ApplicationErrors) -> Words {
    let message = sentences(about, &application.errors).join(" ");
    let action = format!("Run the program under {} to find the faulty kernel", about.terms().checker);
    if about.finding.owner == Owner::Job {
        return words("the job's own GPU code faulted", message, action);
    }
    let message = message + " Another job on the same board may have caused it.";
    words("some job's GPU code faulted on a shared board", message, action)
}

pub fn throttled(about: Subject, throttled: &Throttled) -> Words {
    let name = about.name(about.first_gpu());
    let (opening, admin_step) = match throttled.reason {
        ThrottleReason::Heat => {
            let peak =
                throttled.peak_celsius.map_or(String::new(), |peak| format!("reached {peak:.0} °C and "));
            (format!("{name} {peak}was thermally throttled"), "Check the cooling of")
        }
        ThrottleReason::Brake => (
            format!("{name} was slowed by the hardware's own protection"),
            "Check the power supply and cooling of",
        ),
        ThrottleReason::PowerLimit => {
            let of =
                throttled.power_limit_watts.map_or(String::new(), |limit| format!(" of {}", watts(limit)));
            (
                format!("Unlike its peers, {name} was held back by its power limit{of}"),
                "Check the power limit of",
            )
        }
    };
    let mut message = format!("{opening} for {}", duration(throttled.throttled_seconds));
    message.extend(throttled.since.map(|since| format!(", {}", about.onset(since))));
    message.extend(throttled.clock.map(|clock| format!(", at {}", megahertz(clock))));
    message.extend(throttled.peers_clock.map(|clock| format!(" against {} on the others", megahertz(clock))));
    let size = about.gpus().len();
    message.extend((size > 1).then(|| format!(". So {} {}", was(size - 1), about.names(1))));

    message += ".";
    if throttled.delayed_gpus.is_none() {
        message.extend(
            about.finding.lost_gpu_seconds.map(|lost| format!(" That cost about {}.", gpu_time(lost))),
        );
    }

    let gpus = |noun| if size == 1 { format!("one {noun}") } else { count(size, noun) };
    let cost = throttled.delayed_gpus.map(|delayed| cost(throttled.lost_seconds, delayed));
    let headline = match (throttled.reason, cost) {
        (ThrottleReason::Heat, Some(cost)) => format!("{} {cost}", gpus("hot GPU")),
        (_, Some(cost)) => format!("{} {cost}", gpus("power-limited GPU")),
        (ThrottleReason::Heat, _) if throttled.were_all_idle => {
            gpus("GPU") + " overheated with no work to do"
        }
        (ThrottleReason::Heat, _) => gpus("hot GPU") + " slowed this job",
        (ThrottleReason::Brake, _) => gpus("power-starved GPU") + " slowed this job",
        (ThrottleReason::PowerLimit, _) => gpus("power-capped GPU") + " slowed this job",
    };
    about.node_fault(headline, message, admin_step)
}

pub fn routine_capping(capping: &RoutineCapping) -> Words {
    let message = format!(
        "The power limit set the clocks for {} of the time. \
         That is routine for GPUs that work hard, and no node is at fault.",
        percent(capping.capped_ratio)
    );
    let action = "Nothing to mend; lower-precision arithmetic does more within the same limit";
    words("the job ran at the GPUs' power limit", message, action)
}
