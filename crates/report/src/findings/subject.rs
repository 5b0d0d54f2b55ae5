//! Phrases that several findings share: names of GPUs and ranks, times, and whom to tell.

use model::metrics::human::{duration, gpu_time, list, percent};
use model::{Finding, Job, JobGpu, Origin};

use super::meanwhile::{self, Doing};
use super::{Words, words};
use crate::vendor::{Terms, terms};

/// A finding, with the job that it is about.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub job: &'a Job,
    pub finding: &'a Finding,
}

impl<'a> Subject<'a> {
    pub fn gpus(self) -> impl ExactSizeIterator<Item = &'a JobGpu> {
        self.finding.gpus.iter().map(|position| &self.job.gpus[*position])
    }

    pub fn first_gpu(self) -> &'a JobGpu {
        &self.job.gpus[self.finding.gpus[0]]
    }

    /// Those of the vendor of the finding's first GPU, or else of the job's.
    pub fn terms(self) -> Terms {
        terms(
            self.gpus().next().or(self.job.gpus.first()).map(|gpu| gpu.identity().vendor).unwrap_or_default(),
        )
    }

    /// `rank 6`, if the GPU has ranks.
    pub fn rank_name(self, gpu: &JobGpu) -> Option<String> {
        let ranks: Vec<String> = self.job.rank_numbers(gpu).iter().map(u32::to_string).collect();
        let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
        (!ranks.is_empty()).then(|| format!("{noun} {}", list(ranks, 4)))
    }

    /// `GPU 2 on gpu18 (rank 6)`
    pub fn name(self, gpu: &JobGpu) -> String {
        self.rank_name(gpu).map_or(gpu.name(), |ranks| format!("{} ({ranks})", gpu.name()))
    }

    /// Names the first few of the finding's GPUs after skipping some, and counts the rest.
    pub fn names(self, skipped: usize) -> String {
        let name = |(index, gpu)| if index < 4 { self.name(gpu) } else { String::new() };
        list(self.gpus().skip(skipped).enumerate().map(name).collect(), 4)
    }

    /// The finding's GPUs as the subject of a sentence. It names none where it is about them all.
    pub fn who(self) -> String {
        match (self.finding.gpus.len(), self.job.gpus.len()) {
            (0, 1) => "The GPU".to_owned(),
            (0, 2) => "Both GPUs".to_owned(),
            (0, all) => format!("All {all} GPUs"),
            _ => self.names(0),
        }
    }

    /// `64.0 GPU-hours, 33% of the allocation`
    pub fn cost(self) -> String {
        let lost = self.finding.lost_gpu_seconds.unwrap_or(0.0);
        format!("{}, {} of the allocation", gpu_time(lost), percent(lost / self.job.gpu_seconds))
    }

    /// A sentence on what else went on, for one of so many occasions. Empty where that is unknown.
    pub fn meanwhile(self, times: u64) -> String {
        self.finding.meanwhile.map(|own| meanwhile::sentence(&own, times)).unwrap_or_default()
    }

    pub fn doing(self) -> Option<Doing> {
        self.finding.meanwhile.as_ref().map(meanwhile::doing)
    }

    /// Whether the job is known to have run under Slurm, so that advice can name its options.
    pub fn is_in_slurm(self) -> bool {
        self.job.info.origin == Origin::Hooks || self.job.info.step.is_some()
    }

    pub fn in_slurm_or(self, in_slurm: &'static str, elsewhere: &'static str) -> &'static str {
        if self.is_in_slurm() { in_slurm } else { elsewhere }
    }

    /// `from about 2h00m into the run`. A time of day would depend on the reader's zone.
    pub fn onset(self, unix_seconds: f64) -> String {
        let offset = unix_seconds - self.job.start.as_duration().as_secs_f64();
        if offset <= (0.02 * self.job.elapsed_seconds).min(60.0) {
            return "from the start".to_owned();
        }
        // A timeline's buckets blur the moment.
        let grain = if offset >= 300.0 { 60.0 } else { 1.0 };
        format!("from about {} into the run", duration((offset / grain).round() * grain))
    }

    /// Ends a finding that compares GPUs. A log cannot tell programs apart that look alike.
    pub fn one_program_caveat(self) -> &'static str {
        const CAVEAT: &str = " This assumes that they ran one program; if not, choose with --only-gpus.";
        if self.job.is_from_log() && self.finding.caused_by.is_none() { CAVEAT } else { "" }
    }

    pub fn contact(self) -> &'a str {
        self.job.contact.as_deref().unwrap_or("your admins")
    }

    /// Makes the action that of avoiding the nodes of the finding's GPUs, and any `more`.
    pub(super) fn avoid_nodes(self, words: Words, more: impl IntoIterator<Item = &'a str>) -> Words {
        let mut nodes: Vec<&str> = self.gpus().map(|gpu| gpu.node.as_str()).chain(more).collect();
        nodes.sort_by(|a, b| natord::compare(a, b));
        nodes.dedup();
        let option = self.is_in_slurm().then(|| format!("--exclude={}", nodes.join(",")));
        let step =
            option.as_ref().map_or("Use another GPU".to_owned(), |option| format!("Resubmit with {option}"));
        Words { action: format!("{step} and send this report to {}", self.contact()), option, ..words }
    }

    /// The words for a fault of the finding's GPUs. `admin_step` is completed by where they are.
    pub(super) fn node_fault(self, headline: impl Into<String>, message: String, admin_step: &str) -> Words {
        let places = self.gpus().map(|gpu| {
            let pci = gpu.identity().pci_address.iter().map(|address| format!(", PCI {address}"));
            let serial = gpu.identity().serial.iter().map(|serial| format!(", serial {serial}"));
            [gpu.name()].into_iter().chain(pci).chain(serial).collect()
        });
        let admin_action = Some(format!("{admin_step} {}", list(places.collect(), 3)));
        self.avoid_nodes(Words { admin_action, ..words(headline, message, "") }, [])
    }
}

pub fn was(count: usize) -> &'static str {
    if count == 1 { "was" } else { "were" }
}
