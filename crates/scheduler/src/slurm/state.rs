//! Job states as sacct's `--state` takes them.

use model::JobState;

/// The short and the long name of each state. `ENDED` is gpuacct's own: see [`JobState::Ended`].
const STATES: [(&str, &str); 16] = [
    ("BF", "BOOT_FAIL"),
    ("CA", "CANCELLED"),
    ("CD", "COMPLETED"),
    ("DL", "DEADLINE"),
    ("ENDED", "ENDED"),
    ("F", "FAILED"),
    ("NF", "NODE_FAIL"),
    ("OOM", "OUT_OF_MEMORY"),
    ("PD", "PENDING"),
    ("PR", "PREEMPTED"),
    ("R", "RUNNING"),
    ("RQ", "REQUEUED"),
    ("RS", "RESIZING"),
    ("RV", "REVOKED"),
    ("S", "SUSPENDED"),
    ("TO", "TIMEOUT"),
];

#[derive(Debug, thiserror::Error)]
#[error("choose from {}", STATES.map(|(_, long)| long).join(", "))]
pub struct UnknownState;

/// Reads a state by its short or its long name, in any case.
pub fn parse(text: &str) -> Result<JobState, UnknownState> {
    let name = text.to_ascii_uppercase();
    let (_, long) =
        STATES.into_iter().find(|(short, long)| name == *short || name == *long).ok_or(UnknownState)?;
    Ok(long.to_owned().into())
}
