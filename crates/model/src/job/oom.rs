//! What an out-of-memory kill means for a job's figures.
//!
//! A process can fill its memory and be killed between two readings, and Slurm then removes the
//! cgroup that counted the kill. The readings show a small peak and no kill, and both are wrong.

use super::parts::JobNode;
use super::{Job, reduce};
use crate::figure::Figures;
use crate::{ExitStatus, JobState, metrics};

/// A peak from this share of the limit up was the one that met the limit.
const NEAR_LIMIT: f64 = 0.9;

fn has_kills(figures: &Figures) -> bool {
    figures.total(metrics::OOM_KILLS) > Some(0.0)
}

fn was_seen_full(node: &JobNode) -> bool {
    let peak = node.metrics.max(metrics::MEMORY).zip(node.memory_limit_bytes);
    peak.is_some_and(|(peak, limit)| peak >= NEAR_LIMIT * limit as f64)
}

fn forget_peak(figures: &mut Figures) {
    if let Some(mut memory) = figures.remove(metrics::MEMORY) {
        memory.max = None;
        figures.insert(metrics::MEMORY, memory);
    }
}

impl Job {
    /// By the kernel's count, or by Slurm's word on the job or one of its steps.
    pub fn ran_out_of_memory(&self) -> bool {
        has_kills(&self.metrics)
            || self.state() == JobState::OutOfMemory
            || self.info.worst_step_exit_code == Some(ExitStatus::OUT_OF_MEMORY)
    }

    /// Removes the figures that an out-of-memory kill has proved wrong: a count of no kills, and
    /// the memory peaks of each node where the kill may have been and no reading saw it coming.
    pub fn forget_figures_refuted_by_oom(&mut self) {
        if !self.ran_out_of_memory() {
            return;
        }
        let is_counted = has_kills(&self.metrics);
        let is_explained = self.nodes.iter().any(was_seen_full);
        let has_missed_peak = |node: &JobNode| {
            if is_counted { has_kills(&node.metrics) && !was_seen_full(node) } else { !is_explained }
        };
        if !is_counted {
            self.metrics.remove(metrics::OOM_KILLS);
            self.nodes.iter_mut().for_each(|node| drop(node.metrics.remove(metrics::OOM_KILLS)));
        }
        let mut missed = std::collections::HashSet::new();
        for node in self.nodes.iter_mut().filter(|node| has_missed_peak(node)) {
            forget_peak(&mut node.metrics);
            missed.insert(&node.name);
        }
        if !missed.is_empty() {
            let ranks = self.ranks.iter_mut().filter(|rank| missed.contains(&rank.node));
            ranks.for_each(|rank| forget_peak(&mut rank.record.metrics));
            forget_peak(&mut self.metrics);
            self.launches = reduce::launches(&self.ranks, &self.gpus);
        }
    }
}
