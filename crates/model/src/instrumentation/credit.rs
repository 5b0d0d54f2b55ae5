//! What each rank's GPUs did between two readings, for the regions that are open at the second.

use super::GpuUse;
use crate::metrics::{self, Values};
use crate::{Frame, Run, RunRank, Source, Subject};

#[derive(Default)]
pub struct Meter {
    previous: Option<Frame>,
}

pub struct Stretch<'a> {
    before: Frame,
    now: &'a Frame,
}

impl Meter {
    /// `None` for the first frame, and after a gap in which the ranks could have been anywhere.
    pub fn stretch<'a>(&mut self, now: &'a Frame, max_gap_ms: i64) -> Option<Stretch<'a>> {
        let before = self.previous.replace(now.clone())?;
        (1..=max_gap_ms).contains(&(now.at_ms - before.at_ms)).then_some(Stretch { before, now })
    }
}

impl Stretch<'_> {
    fn seconds(&self) -> f64 {
        (self.now.at_ms - self.before.at_ms) as f64 / 1e3
    }

    /// The run's part of a GPU's energy, from its counter or else from its power.
    fn joules(&self, gpu: &Subject, now: &Values) -> Option<f64> {
        let before = self.before.rows.get(gpu).and_then(|values| values.get(metrics::ENERGY));
        let rise = now.get(metrics::ENERGY).zip(before).map(|(now, before)| now.saturating_sub(before));
        let counted = rise.filter(|rise| *rise >= 0).map(|rise| metrics::ENERGY.unit.to_base(rise as f64));
        let whole = counted.or(now.in_base(metrics::POWER).map(|watts| watts * self.seconds()))?;
        Some(whole * now.in_base(metrics::ENERGY_SHARE).unwrap_or(1.0))
    }

    /// For the rank at this position. Ranks that share a GPU share its energy evenly, and
    /// each has its own processes' utilisation.
    pub fn gpu_use(&self, run: &Run, row: usize) -> Option<GpuUse> {
        let (rank, own) = (run.ranks.get(row)?, self.now.rows.get(&Subject::Rank(row as u32)));
        let (mut busy, mut joules) = (Vec::new(), Vec::new());
        for (position, gpu) in (0..).zip(&run.gpus) {
            let uses = |rank: &RunRank| {
                gpu.identity.uuid.as_ref().is_some_and(|uuid| rank.identity.gpus.contains(uuid))
            };
            let subject = Subject::Gpu(position);
            let Some(values) = self.now.rows.get(&subject).filter(|_| uses(rank)) else {
                continue;
            };
            let users = run.ranks.iter().filter(|rank| rank.ended_ms.is_none() && uses(rank)).count().max(1);
            let ratio = |values: &Values| {
                [metrics::UTILIZATION, metrics::GRAPHICS_ACTIVE]
                    .iter()
                    .find_map(|metric| values.in_base(metric))
            };
            busy.extend(if users == 1 { ratio(values) } else { own.and_then(ratio) });
            joules.extend(self.joules(&subject, values).map(|joules| joules / users as f64));
        }
        let sum = |values: &[f64]| values.iter().copied().reduce(|a, b| a + b);
        (!busy.is_empty() || !joules.is_empty()).then(|| GpuUse {
            source: Source::Sampled,
            samples: 1,
            sampled_seconds: self.seconds(),
            gpu_utilization_ratio: sum(&busy).map(|sum| sum / busy.len() as f64),
            gpu_energy_joules: sum(&joules),
        })
    }
}
