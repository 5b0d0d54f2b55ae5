//! Phrases that several findings share: names of GPUs and ranks, times, and whom to tell.

use model::metrics::human::{duration, list};
use model::{Finding, Job, JobGpu, Origin};

use super::{Words, words};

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
        let name = |(index, gpu)| if index < 3 { self.name(gpu) } else { String::new() };
        list(self.gpus().skip(skipped).enumerate().map(name).collect(), 3)
    }

    /// `from about 2h00m into the run`. A time of day would depend on the reader's zone.
    pub fn onset(self, unix_seconds: f64) -> String {
        let offset = unix_seconds - self.job.start.as_duration().as_secs_f64();
        if offset <= 0.02 * self.job.elapsed_seconds {
            return "from the start".to_owned();
        }
        // A timeline's buckets blur the moment.
        let grain = if offset >= 300.0 { 60.0 } else { 1.0 };
        format!("from about {} into the run", duration((offset / grain).round() * grain))
    }

    /// Ends a finding that compares GPUs. A log cannot tell programs apart that look alike.
    pub fn one_program_caveat(self) -> &'static str {
        const CAVEAT: &str = " This assumes that they ran one program; if not, choose with --only-gpus.";
        if self.job.is_from_log() { CAVEAT } else { "" }
    }

    pub fn contact(self) -> &'a str {
        self.job.contact.as_deref().unwrap_or("your admins")
    }

    /// Tells the user to avoid the nodes of the finding's GPUs, and any `more`.
    pub fn avoid_nodes(self, more: impl IntoIterator<Item = &'a str>) -> String {
        let mut nodes: Vec<&str> = self.gpus().map(|gpu| gpu.node.as_str()).chain(more).collect();
        nodes.sort_by(|a, b| natord::compare(a, b));
        nodes.dedup();
        if self.job.info.origin == Origin::Hooks {
            format!("Resubmit with --exclude={} and send this report to {}", nodes.join(","), self.contact())
        } else {
            format!("Use another GPU and send this report to {}", self.contact())
        }
    }

    /// The words for a fault of the finding's GPUs. `admin_step` is completed by where they are.
    pub(super) fn node_fault(self, headline: impl Into<String>, message: String, admin_step: &str) -> Words {
        let places = self.gpus().map(|gpu| {
            let pci = gpu.identity().pci_address.iter().map(|address| format!(", PCI {address}"));
            let serial = gpu.identity().serial.iter().map(|serial| format!(", serial {serial}"));
            [gpu.name()].into_iter().chain(pci).chain(serial).collect()
        });
        let admin_action = Some(format!("{admin_step} {}", list(places.collect(), 3)));
        Words { admin_action, ..words(headline, message, self.avoid_nodes([])) }
    }
}

pub fn was(count: usize) -> &'static str {
    if count == 1 { "was" } else { "were" }
}
