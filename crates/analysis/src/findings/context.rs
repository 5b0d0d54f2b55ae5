//! What a rule is given, and the questions that several rules ask of it.

use model::{Advice, Figure, Finding, Job, JobGpu, NoteCode};

use super::peers::Mean;

/// One of the job's GPUs, with its position among them.
#[derive(Clone, Copy)]
pub struct Gpu<'a> {
    pub position: usize,
    gpu: &'a JobGpu,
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
        self.covered(gpu.busy())?.mean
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

    pub fn mean_busy(&self, gpus: &[Gpu]) -> Option<f64> {
        mean_over(gpus, |gpu| self.busy(gpu))
    }
}

/// The mean of a value, weighted by GPU time. `None` unless every GPU has the value.
pub fn mean_over(gpus: &[Gpu], value: impl Fn(&Gpu) -> Option<f64>) -> Option<f64> {
    let mut mean = Mean::default();
    for gpu in gpus {
        mean.add(value(gpu)?, gpu.gpu_seconds());
    }
    mean.value()
}
