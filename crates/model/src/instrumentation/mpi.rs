//! The ranks' time in MPI, which shows who waits for whom without any timers in the program.

use serde::Serialize;

use super::{Member, RankValue, RegionKind, Spread};

/// The others wait for a rank if they spend this much more of their time in MPI than it does.
const AWAITED_GAP: f64 = 0.1;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MpiTime {
    /// How many ranks had their MPI calls timed.
    pub ranks: usize,
    /// A rank's time in MPI as a share of its life: the mean of all, and the spread.
    pub mean_ratio: f64,
    pub ratio: Spread<f64>,
    pub mean_seconds: f64,
    pub seconds: Spread<f64>,
}

impl MpiTime {
    pub(super) fn of(members: &[Member]) -> Option<Self> {
        let own = |member: &Member| {
            let calls = member.processes.iter().flat_map(|process| &process.regions);
            let calls = calls.filter(|region| region.kind == RegionKind::Mpi);
            let seconds = calls.map(|region| region.exclusive_seconds).reduce(|a, b| a + b)?;
            // Several threads can be in MPI at once.
            let ratio = (seconds / member.seconds()).min(1.0);
            Some((
                RankValue { value: ratio, rank: member.rank },
                RankValue { value: seconds, rank: member.rank },
            ))
        };
        let (ratios, seconds): (Vec<_>, Vec<_>) = members.iter().filter_map(own).unzip();
        let mean =
            |values: &[RankValue<f64>]| values.iter().map(|own| own.value).sum::<f64>() / values.len() as f64;
        Some(Self {
            ranks: ratios.len(),
            mean_ratio: mean(&ratios),
            mean_seconds: mean(&seconds),
            ratio: Spread::of(ratios, f64::total_cmp)?,
            seconds: Spread::of(seconds, f64::total_cmp)?,
        })
    }

    fn without_least(&self, mean: f64, spread: &Spread<f64>) -> f64 {
        (mean * self.ranks as f64 - spread.min.value) / (self.ranks - 1).max(1) as f64
    }

    /// The mean share of all ranks but the one with the least.
    pub fn others_ratio(&self) -> f64 {
        self.without_least(self.mean_ratio, &self.ratio)
    }

    pub fn others_seconds(&self) -> f64 {
        self.without_least(self.mean_seconds, &self.seconds)
    }

    /// The rank that spent clearly less time in MPI than most, because it was the last to arrive.
    pub fn awaited_rank(&self) -> Option<u32> {
        let Spread { min, median, max } = self.ratio;
        let most = if self.ranks == 2 { max } else { median };
        min.rank.filter(|_| most.value - min.value >= AWAITED_GAP)
    }
}
