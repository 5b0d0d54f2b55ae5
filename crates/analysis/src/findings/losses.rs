//! How serious a loss of GPU time is. That follows both its share of the job and its size.

use model::evidence::Evidence;
use model::{Code, Finding, Severity};

use super::Context;

/// From these amounts of GPU time, ever smaller shares of a job matter.
pub const NOTABLE_GPU_SECONDS: f64 = 8.0 * 3600.0;
pub const LARGE_GPU_SECONDS: f64 = 100.0 * 3600.0;
/// A GPU is among those that a loss befell if it lost this share of what the worst did.
pub const AFFECTED_SHARE: f64 = 0.25;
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

/// A loss reaches a step if it has that part of the threshold share, and so many GPU-seconds.
type Steps = [(f64, f64); 3];

impl Loss {
    fn steps_to_a_warning(self) -> Steps {
        match self {
            Self::OneOff => [(1.0, 0.0), (0.5, NOTABLE_GPU_SECONDS), (0.15, LARGE_GPU_SECONDS)],
            Self::Recurrent => [(1.0, 0.0), (0.75, NOTABLE_GPU_SECONDS), (0.5, LARGE_GPU_SECONDS)],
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
        if self.reaches(lost, kind.steps_to_a_warning(), least_share) {
            return Some(self.charge(finding, lost));
        }
        // The user of a job that worked little wants to know why.
        let part = if self.job.worked_little { 0.5 } else { 0.75 };
        let steps = [(part, 0.0), (0.25, NOTABLE_GPU_SECONDS), (0.05, LARGE_GPU_SECONDS)];
        let note = Finding { severity: Severity::Note, ..self.charge(finding, lost) };
        self.reaches(lost, steps, least_share).then_some(note)
    }

    fn reaches(&self, lost: f64, steps: Steps, least_share: f64) -> bool {
        steps.iter().any(|(part, least)| lost > *least && self.share(lost) >= part * least_share)
    }

    /// Whether this is only a start-up of a few minutes. However many GPUs wait through it, that is no fault.
    pub fn is_ordinary_start_up(&self, finding: &Finding) -> bool {
        matches!(&finding.evidence, Evidence::IdlePhase(phase)
            if phase.idle_tail_seconds.is_none() && phase.idle_start_seconds <= Some(self.trifling_seconds()))
    }

    /// Makes a warning of the largest of several losses that are notes alone, but serious together.
    pub fn weigh_together(&mut self) {
        use Code::*;
        let is_loss = |finding: &Finding| {
            matches!(
                finding.code,
                IdlePhase | IdleGap | PeriodicPause | Slowdown | UnevenGpus | WaitingForPeer
            ) && !matches!(finding.evidence, Evidence::MpiWait(_))
                && finding.lost_gpu_seconds >= Some(self.trifling_seconds())
                && !self.is_ordinary_start_up(finding)
        };
        let losses: Vec<usize> = (0..self.found.len()).filter(|at| is_loss(&self.found[*at])).collect();
        let lost = |at: &usize| self.found[*at].lost_gpu_seconds.unwrap_or(0.0);
        let is_serious = losses.len() > 1
            && losses.iter().all(|at| self.found[*at].severity == Severity::Note)
            && self.reaches(
                losses.iter().map(lost).sum(),
                Loss::Recurrent.steps_to_a_warning(),
                self.advice.loss_share,
            );
        if let Some(largest) =
            losses.into_iter().max_by(|a, b| lost(a).total_cmp(&lost(b))).filter(|_| is_serious)
        {
            self.found[largest].severity = Severity::Warning;
        }
    }
}
