//! Per-rank figures reduced across the ranks of each launch.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::parts::{JobGpu, JobRank};
use crate::figure::Figures;
use crate::metrics::{self, Metric};

/// One `srun`, `mpirun` or `torchrun`.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Launch {
    pub launch: String,
    pub launcher: Option<String>,
    pub step: Option<String>,
    pub ranks: usize,
    pub reductions: Vec<Reduction>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reduction {
    #[serde(skip)]
    pub of: &'static Metric,
    pub metric: &'static str,
    /// Which of each rank's values is compared: `total`, `mean` or `max`.
    pub statistic: &'static str,
    /// How many ranks had a value.
    pub ranks: usize,
    pub min: Held,
    /// The lower median, so that a rank holds it.
    pub median: Held,
    pub max: Held,
    /// How far the maximum lies above the mean, as a ratio.
    pub imbalance: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Held {
    pub value: f64,
    pub rank: u32,
}

/// Orders ranks by their launch's start, then by number.
pub fn sort_by_launch(ranks: &mut [JobRank]) {
    let mut starts: HashMap<String, Timestamp> = HashMap::new();
    for rank in ranks.iter() {
        let start = starts.entry(rank.identity().launch.clone()).or_insert(rank.record.start);
        *start = rank.record.start.min(*start);
    }
    ranks.sort_by_cached_key(|rank| {
        let identity = rank.identity();
        (starts[&identity.launch], identity.launch.clone(), identity.rank)
    });
}

const OF_GPU: [&Metric; 5] =
    [metrics::SM_ACTIVE, metrics::SM_CLOCK, metrics::POWER, metrics::TEMPERATURE, metrics::ENERGY];

pub fn by_launch(ranks: &[JobRank]) -> impl Iterator<Item = &[JobRank]> {
    ranks.chunk_by(|a, b| a.identity().launch == b.identity().launch)
}

/// The same reduction across GPUs, with their positions in the place of ranks.
pub fn across_gpus(gpus: &[JobGpu]) -> Vec<Reduction> {
    let shown =
        [metrics::UTILIZATION, metrics::GPU_MEMORY].into_iter().chain(OF_GPU).chain(metrics::SLOWDOWNS);
    shown.filter_map(|metric| reduce(metric, (0..).zip(gpus.iter().map(JobGpu::figures)))).collect()
}

/// `ranks` must be sorted by launch.
pub fn launches(ranks: &[JobRank], gpus: &[JobGpu]) -> Vec<Launch> {
    let by_uuid: HashMap<_, _> =
        gpus.iter().filter_map(|gpu| Some(((&gpu.node, gpu.identity().uuid.as_ref()?), gpu))).collect();
    let only_gpu = |rank: &JobRank| match &rank.identity().gpus[..] {
        [uuid] => by_uuid.get(&(&rank.node, uuid)).copied(),
        _ => None,
    };
    by_launch(ranks)
        .map(|members| {
            let own = metrics::PER_RANK.into_iter().filter_map(|metric| {
                reduce(
                    metric,
                    members.iter().filter_map(|rank| Some((rank.identity().rank?, rank.figures()))),
                )
            });
            // A rank with one GPU stands for that GPU's figures over the whole run.
            let of_gpu = OF_GPU.into_iter().chain(metrics::SLOWDOWNS).filter_map(|metric| {
                let with_gpu = members
                    .iter()
                    .filter_map(|rank| Some((rank.identity().rank?, only_gpu(rank)?.figures())));
                reduce(metric, with_gpu)
            });
            let first = members[0].identity();
            Launch {
                launch: first.launch.clone(),
                launcher: first.launcher.clone(),
                step: first.step.clone(),
                ranks: members.len(),
                reductions: own.chain(of_gpu).collect(),
            }
        })
        .collect()
}

/// `None` where no rank has a value, or all are zero.
fn reduce<'a>(metric: &'static Metric, ranks: impl Iterator<Item = (u32, &'a Figures)>) -> Option<Reduction> {
    let (statistic, pick): (_, fn(&Figures, &Metric) -> Option<f64>) = if metric.is_total() {
        ("total", Figures::total)
    } else if matches!(metric.unit, metrics::Unit::Bytes | metrics::Unit::Celsius) {
        ("max", Figures::max)
    } else {
        ("mean", Figures::mean)
    };
    let mut held: Vec<Held> =
        ranks.filter_map(|(rank, figures)| Some(Held { value: pick(figures, metric)?, rank })).collect();
    held.sort_by(|a, b| a.value.total_cmp(&b.value).then(a.rank.cmp(&b.rank)));
    let max = *held.last().filter(|max| max.value > 0.0)?;
    let mean = held.iter().map(|held| held.value).sum::<f64>() / held.len() as f64;
    Some(Reduction {
        of: metric,
        metric: metric.name,
        statistic,
        ranks: held.len(),
        min: held[0],
        median: held[(held.len() - 1) / 2],
        max,
        imbalance: (max.value / mean - 1.0).max(0.0),
    })
}
