//! How serious a loss of GPU time is. That follows both its share of the job and its size.

use model::{Finding, Severity};

use super::Context;

const HOUR: f64 = 3600.0;
/// A loss that is too small for a warning is still a note from this part of the warning's share, or from
/// the second in a job that worked little, whose user wants to know why.
const NOTE_PART: f64 = 0.75;
const NOTE_PART_IF_WORKED_LITTLE: f64 = 0.5;
/// A start-up is ordinary, and a loss is trifling, up to this many times `min_runtime`.
const TRIFLING_RUNTIMES: f64 = 2.0;

/// Whether a loss could have been avoided altogether, or is partly the price of doing the work.
#[derive(Clone, Copy)]
pub enum Loss {
    /// Such as a dead tail, which nobody plans.
    OneOff,
    /// Such as checkpoints and evaluations, of which a sound job has some.
    Recurrent,
}

impl Loss {
    /// Each pair is a part of the threshold share, and the GPU-hours from which that part is enough.
    fn steps(self) -> [(f64, f64); 3] {
        match self {
            Self::OneOff => [(1.0, 0.0), (0.5, 8.0), (0.15, 100.0)],
            Self::Recurrent => [(1.0, 0.0), (0.75, 8.0), (0.5, 100.0)],
        }
    }
}

impl Context<'_> {
    pub fn trifling_seconds(&self) -> f64 {
        TRIFLING_RUNTIMES * self.min_seconds()
    }

    /// The share of the job's accountable GPU time that so many GPU-seconds are.
    pub fn share(&self, gpu_seconds: f64) -> f64 {
        gpu_seconds / self.job.gpu_time.accountable().max(1e-9)
    }

    /// Charges the finding with the GPU-seconds lost. A trifling loss makes it a note.
    pub fn charge(&self, finding: Finding, lost: f64) -> Finding {
        let is_trifling = lost < self.trifling_seconds() && finding.severity == Severity::Warning;
        let severity = if is_trifling { Severity::Note } else { finding.severity };
        Finding { lost_gpu_seconds: Some(lost), severity, ..finding }
    }

    /// The same for a loss that matters from `least_share` of the job, or from less if it is large.
    /// Under that it is a note, or not worth reporting.
    pub fn weigh(&self, finding: Finding, lost: f64, kind: Loss, least_share: f64) -> Option<Finding> {
        let reaches = |part: f64| lost > 0.0 && self.share(lost) >= part * least_share;
        if kind.steps().into_iter().any(|(part, hours)| reaches(part) && lost >= hours * HOUR) {
            return Some(self.charge(finding, lost));
        }
        let note_part = if self.job.worked_little { NOTE_PART_IF_WORKED_LITTLE } else { NOTE_PART };
        reaches(note_part).then(|| Finding { severity: Severity::Note, ..self.charge(finding, lost) })
    }
}
