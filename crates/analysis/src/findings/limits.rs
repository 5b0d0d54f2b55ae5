//! The job against its time limit, which only Slurm's accounting knows.

use model::metrics::human;
use model::{Code, Finding, JobState, Owner, Severity};

use super::Case;

const HEADROOM: f64 = 1.25;
/// Asking for less than this sooner gets nobody a node.
const LEAST_SPARE_SECONDS: f64 = 1800.0;

/// `--time`, rounded up to a quarter of an hour.
fn time_option(seconds: f64) -> String {
    let minutes = (seconds / 900.0).ceil().max(1.0) as u64 * 15;
    let days = if minutes >= 1440 { format!("{}-", minutes / 1440) } else { String::new() };
    format!("--time={days}{:02}:{:02}:00", minutes / 60 % 24, minutes % 60)
}

pub fn timeout(case: &Case) -> Option<Finding> {
    let job = case.job;
    let limit = job.time_limit_seconds.map(|limit| limit as f64);
    let reached = limit.unwrap_or(job.elapsed_seconds);
    let message = format!("Slurm ended the job at its time limit of {}.", human::duration(reached));
    let action =
        format!("Save checkpoints and resume, or ask for more, such as {}", time_option(2.0 * reached));
    let finding = Finding::new(
        Code::Timeout,
        Severity::Fault,
        Owner::Job,
        "the job ran out of time".to_owned(),
        message,
        action,
    );
    (job.state() == JobState::Timeout)
        .then(|| finding.with("limit_seconds", limit).with("elapsed_seconds", job.elapsed_seconds))
}

/// Only a job that ran to its own end shows how long it needs.
pub fn overrequest(case: &Case) -> Option<Finding> {
    let job = case.job;
    let (used, limit) = (job.elapsed_seconds, job.time_limit_seconds? as f64);
    let is_wasteful = used < case.advice.low_time_use * limit && limit - used >= LEAST_SPARE_SECONDS;
    let headline = format!("the job used {} of its time limit", human::percent(used / limit));
    let message =
        format!("It ran for {} of the {} asked for.", human::duration(used), human::duration(limit));
    let action = format!("Ask for {}; shorter jobs start sooner", time_option(used * HEADROOM));
    let finding = Finding::new(Code::TimeOverrequest, Severity::Note, Owner::Job, headline, message, action);
    (job.state() == JobState::Completed && is_wasteful)
        .then(|| finding.with("limit_seconds", limit).with("elapsed_seconds", used))
}
