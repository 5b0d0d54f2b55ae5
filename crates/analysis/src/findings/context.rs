//! What a rule is given, and the questions that several rules ask of it.

use std::collections::HashSet;

use model::activity::{HostUse, Mean};
use model::evidence::Meanwhile;
use model::{Advice, Code, Figure, Finding, Job, JobGpu, NoteCode, Source, TimeClass, metrics};

use crate::interval::Interval;

/// One of the job's GPUs, with its position among them.
#[derive(Clone, Copy)]
pub struct Gpu<'a> {
    pub position: usize,
    pub gpu: &'a JobGpu,
}

impl<'a> std::ops::Deref for Gpu<'a> {
    type Target = &'a JobGpu;

    fn deref(&self) -> &Self::Target {
        &self.gpu
    }
}

impl From<Gpu<'_>> for usize {
    fn from(gpu: Gpu) -> Self {
        gpu.position
    }
}

pub struct Context<'a> {
    pub job: &'a Job,
    pub advice: &'a Advice,
    /// The findings of the earlier rules.
    pub found: Vec<Finding>,
}

impl<'a> Context<'a> {
    pub fn gpus(&self) -> impl Iterator<Item = Gpu<'a>> + use<'a> {
        self.job.gpus.iter().enumerate().map(|(position, gpu)| Gpu { position, gpu })
    }

    /// Passes a figure only if it covers enough of the run to base advice on.
    pub fn covered<'f>(&self, figure: Option<&'f Figure>) -> Option<&'f Figure> {
        figure.filter(|figure| figure.coverage >= self.advice.min_coverage && figure.coverage > 0.0)
    }

    /// The GPU's mean busy ratio, if it is known for most of the run.
    pub fn busy(&self, gpu: &JobGpu) -> Option<f64> {
        self.covered(gpu.busy())?.mean?;
        if gpu.gpu_time[TimeClass::Suspended] > 0.0 {
            let accountable = gpu.gpu_time.accountable();
            return (accountable > 0.0).then(|| gpu.gpu_time.busy() / accountable);
        }
        gpu.busy()?.mean
    }

    /// The mean of a ratio over the time in which the job was not suspended, if it was 0 in the rest.
    pub fn unsuspended_mean(&self, gpu: &JobGpu, figure: Option<&Figure>) -> Option<f64> {
        let active = 1.0 - gpu.gpu_time[TimeClass::Suspended] / gpu.gpu_seconds();
        Some(self.covered(figure)?.mean? / active)
    }

    pub fn is_idle(&self, gpu: &JobGpu) -> bool {
        self.busy(gpu).is_some_and(|busy| busy <= self.advice.idle_gpu_busy)
    }

    pub fn min_seconds(&self) -> f64 {
        self.advice.min_runtime.as_secs_f64()
    }

    pub fn has_note(&self, code: NoteCode) -> bool {
        self.job.nodes.iter().any(|node| node.notes.iter().any(|note| note.code == code))
    }

    /// The GPUs that did some work. `None` if there are none, or too few GPUs were measured to speak
    /// for the job. A shared GPU is left out, because using little of it is the point of sharing.
    pub fn working_gpus(&self) -> Option<Vec<Gpu<'a>>> {
        let mut gpus: Vec<Gpu> = self.gpus().filter(|gpu| self.busy(gpu).is_some()).collect();
        let nodes_here = self.job.nodes.len() as f64 / f64::from(self.job.info.nodes_expected);
        let is_enough =
            nodes_here * gpus.len() as f64 >= self.advice.min_coverage * self.job.gpus.len() as f64;
        gpus.retain(|gpu| !self.is_idle(gpu) && !gpu.record.gpu.shared);
        (is_enough && !gpus.is_empty()).then_some(gpus)
    }

    /// The GPUs that an earlier finding says the others waited for. It has accounted for their rests.
    pub fn awaited_gpus(&self) -> HashSet<usize> {
        let names_them =
            |finding: &&Finding| matches!(finding.code, Code::PossibleStall | Code::WaitingForPeer);
        self.found.iter().filter(names_them).flat_map(|finding| finding.gpus.iter().copied()).collect()
    }

    pub fn gpus_of_rank(&self, launch: &str, rank: u32) -> Vec<Gpu<'a>> {
        let own = self
            .job
            .ranks
            .iter()
            .find(|one| one.identity().launch == launch && one.identity().rank == Some(rank));
        self.gpus().filter(|gpu| own.is_some_and(|rank| rank.uses(gpu))).collect()
    }

    pub fn mean_busy(&self, gpus: &[Gpu]) -> Option<f64> {
        mean_over(gpus, |gpu| self.busy(gpu))
    }

    /// The Unix time that is so many seconds into the run on a GPU's node.
    pub fn time_on(&self, gpu: &JobGpu, seconds: f64) -> f64 {
        let start = self.job.node(&gpu.node).map_or(self.job.start, |node| node.start);
        start.as_duration().as_secs_f64() + seconds
    }

    /// Whether the records say what the job did on its hosts while its GPUs rested.
    pub fn knows_host_use(&self) -> bool {
        self.job.gpu_time.source == Source::Sampled
            && self.covered(self.job.metrics.get(metrics::CPU_TIME)).is_some()
    }

    /// What the job did on its hosts in an interval, going by its timelines.
    pub fn meanwhile(&self, interval: Interval) -> Option<Meanwhile> {
        let seconds = interval.seconds();
        let amount = |metric| Some(interval.mean(self.job.metrics.timeline(metric)?)? * seconds);
        let [read_bytes, written_bytes, sent, received] =
            metrics::HOST_TRAFFIC.map(|metric| amount(metric).unwrap_or(0.0));
        let cpu_seconds = amount(metrics::CPU_TIME).filter(|_| self.knows_host_use())?;
        Some(Meanwhile {
            seconds,
            host: HostUse { cpu_seconds, read_bytes, written_bytes, fabric_bytes: sent + received },
        })
    }
}

pub fn sum_of(gpus: &[Gpu], class: TimeClass) -> f64 {
    gpus.iter().map(|gpu| gpu.gpu_time[class]).sum()
}

/// How busy the GPUs were in their spells of work.
pub fn busy_in_use(gpus: &[Gpu]) -> Option<f64> {
    let time: model::GpuTime = gpus.iter().map(|gpu| gpu.gpu_time).sum();
    (time.in_use() > 0.0).then(|| time.busy() / time.in_use())
}

/// The mean of a value, weighted by GPU time. `None` unless every GPU has the value.
pub fn mean_over(gpus: &[Gpu], value: impl Fn(&Gpu) -> Option<f64>) -> Option<f64> {
    let mut mean = Mean::default();
    for gpu in gpus {
        mean.add(value(gpu)?, gpu.gpu_seconds());
    }
    mean.value()
}
