//! Works out each GPU's time budget from its activity. Spinning and throttling show only against the
//! other GPUs, so this looks at all of them.

use std::collections::HashMap;

use super::Job;
use super::parts::JobGpu;
use crate::activity::Mean;
use crate::{Figure, Figures, GpuTime, TimeClass, metrics};

/// A GPU that spins draws no more than this share of the way from its resting to its working power.
const SPINNING_SHARE: f64 = 0.2;
/// A GPU has shown much more than some power if it has kept up this many times as much.
pub const MUCH_MORE: f64 = 1.5;
/// A card that has not been seen at work is taken to draw this share of its limit when it does.
const WORKING_SHARE_OF_LIMIT: f64 = 0.8;

/// What the job's GPUs of one model have shown between them.
#[derive(Clone, Copy, Default)]
struct ModelLevels {
    top_watts: f64,
    free_hertz: Mean,
}

impl JobGpu {
    /// The most that this GPU draws while it spins, if it draws `working_watts` at work.
    pub fn spinning_watts(&self, working_watts: f64) -> f64 {
        // Cards with a context rest at about this: 30 W for a T4, 70 for an A100 and 105 for an H100.
        let typical = 22.0 + 0.12 * working_watts;
        // A card that is said to rest at over half its limit was read just as its work stopped.
        let most = 0.5 * self.record.gpu.power_limit().unwrap_or(working_watts).max(working_watts);
        let resting =
            self.activity.loaded_rest_watts.value().filter(|watts| *watts <= most).unwrap_or(typical);
        (resting + SPINNING_SHARE * (working_watts - resting)).min(working_watts / MUCH_MORE)
    }

    /// The highest power that it kept up for a while. A band's middle can lie above its peak.
    pub fn working_watts(&self) -> Option<f64> {
        Some(self.activity.bands.top_watts()?.min(self.figures().max(metrics::POWER)?))
    }

    /// Its seconds of spinning and their mean power, going by what it has itself shown at work.
    pub fn spinning(&self) -> (f64, Option<f64>) {
        self.spinning_below(self.activity.bands.top_watts().unwrap_or(0.0))
    }

    fn spinning_below(&self, working_watts: f64) -> (f64, Option<f64>) {
        let bands = &self.activity.bands;
        let few_sms_watts =
            if bands.has_filled_the_chip() { f64::INFINITY } else { working_watts / MUCH_MORE };
        bands.spinning(self.spinning_watts(working_watts), few_sms_watts)
    }

    /// The kernel time that a forced clock cost it, if speed follows the clock.
    fn throttled_seconds(&self, levels: ModelLevels) -> Option<f64> {
        let (own, forced) = (self.activity.free_hertz, self.activity.forced_hertz);
        let usual = own.value().or(levels.free_hertz.value()).or(self.identity().max_sm_clock_hertz)?;
        Some(forced.seconds * (1.0 - forced.value()? / usual))
    }
}

impl Job {
    /// Moves the time that GPUs spun or were throttled out of their working time.
    pub(super) fn book_gpu_time(&mut self) {
        let mut models = HashMap::<_, ModelLevels>::new();
        for gpu in &self.gpus {
            let levels = models.entry(gpu.identity().model.clone()).or_default();
            levels.top_watts = levels.top_watts.max(gpu.activity.bands.top_watts().unwrap_or(0.0));
            let free = gpu.activity.free_hertz;
            levels.free_hertz.add(free.value().unwrap_or(0.0), free.seconds);
        }
        let has_peers = self.gpus.len() > 1 || self.info.nodes_expected > 1;
        let longest_rest = self.longest_rest_of_a_peer();
        for gpu in &mut self.gpus {
            let levels = models[&gpu.identity().model];
            let throttled = gpu.throttled_seconds(levels).unwrap_or(0.0);
            gpu.gpu_time.raise(TimeClass::Throttled, throttled * gpu.record.share);
            if has_peers && gpu.is_whole() {
                // A GPU that has never shown more can still be seen to spin, for as long as a peer rests.
                let limit = gpu.record.gpu.power_limit().unwrap_or(0.0);
                let (low, _) = gpu.spinning_below(levels.top_watts.max(WORKING_SHARE_OF_LIMIT * limit));
                let beside_rest = low.min(longest_rest - gpu.gpu_time.resting());
                gpu.gpu_time.raise(TimeClass::Waiting, gpu.spinning().0.max(beside_rest));
            }
        }
        self.sum_gpu_time();
    }

    /// The most that any GPU rested which the others may have waited for. One that the program never
    /// touched is only spare.
    fn longest_rest_of_a_peer(&self) -> f64 {
        let is_touched = |gpu: &&JobGpu| {
            gpu.activity.has_worked()
                || gpu.activity.loaded_rest_watts.seconds > 0.0
                || self.ranks_on(gpu).next().is_some()
        };
        let peers = self.gpus.iter().filter(|gpu| gpu.is_whole() && is_touched(gpu));
        peers.map(|gpu| gpu.gpu_time.resting()).fold(0.0, f64::max)
    }

    /// Brings the budgets of the nodes and the job, and the metrics of all three levels, into line with
    /// the GPUs' budgets.
    pub fn sum_gpu_time(&mut self) {
        let sum = |gpus: &[JobGpu]| gpus.iter().map(|gpu| gpu.gpu_time).sum::<GpuTime>();
        for position in 0..self.nodes.len() {
            let own = self.gpu_positions(&self.nodes[position].name);
            let node = &mut self.nodes[position];
            node.gpu_time = sum(&self.gpus[own.clone()]);
            if !own.is_empty() {
                set_figures(&mut node.metrics, &node.gpu_time);
            }
        }
        self.gpus.iter_mut().for_each(|gpu| set_figures(&mut gpu.record.metrics, &gpu.gpu_time));
        self.gpu_time = sum(&self.gpus);
        if !self.gpus.is_empty() {
            set_figures(&mut self.metrics, &self.gpu_time);
        }
    }
}

/// Copies a budget to its metrics. Their coverage is whole, because unmeasured time is a class too.
fn set_figures(figures: &mut Figures, time: &GpuTime) {
    figures.reserve_for(&metrics::TIME_CLASSES);
    for class in TimeClass::ALL {
        let figure =
            Figure { total: Some(time[class]), source: time.source, coverage: 1.0, ..Figure::default() };
        figures.insert(class.metric(), figure);
    }
}
