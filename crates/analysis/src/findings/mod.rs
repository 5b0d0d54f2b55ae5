//! The diagnosis: what held a job back, and whose problem that is.
//!
//! Hardware events are always reported. Advice needs a run of some length and figures that
//! cover most of it, and is withheld where a fault of the node explains what it would blame.

mod data;
mod efficiency;
mod foreign;
mod hardware;
mod host;
mod limits;
mod peers;
mod programs;
mod regions;
mod stall;
mod straggler;
mod throttling;

pub use hardware::AFTERMATH_XIDS;
use model::metrics::{self, human};
use model::{Advice, Code, EventKind, Figure, Finding, Job, JobGpu, NoteCode, Owner, Severity, Tariff};

/// One of the job's GPUs, with its place among them.
#[derive(Clone, Copy)]
struct Gpu<'a> {
    position: usize,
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

impl Gpu<'_> {
    fn is_whole(&self) -> bool {
        self.gpu.is_whole()
    }
}

/// A job and the standards that it is held to.
struct Case<'a> {
    job: &'a Job,
    advice: &'a Advice,
}

impl<'a> Case<'a> {
    fn gpus(&self) -> impl Iterator<Item = Gpu<'a>> + use<'a> {
        self.job.gpus.iter().enumerate().map(|(position, gpu)| Gpu { position, gpu })
    }

    fn covered<'f>(&self, figure: Option<&'f Figure>) -> Option<&'f Figure> {
        figure.filter(|figure| figure.coverage >= self.advice.min_coverage && figure.coverage > 0.0)
    }

    /// The GPU's mean busy ratio, if it is known for most of the run.
    fn busy(&self, gpu: &JobGpu) -> Option<f64> {
        self.covered(gpu.busy())?.mean
    }

    fn is_idle(&self, gpu: &JobGpu) -> bool {
        self.busy(gpu).is_some_and(|busy| busy <= self.advice.idle_gpu_busy)
    }

    fn min_seconds(&self) -> f64 {
        self.advice.min_runtime.as_secs_f64()
    }

    /// The ranks on a GPU, in the launch that held it longest.
    fn ranks(&self, gpu: &JobGpu) -> Vec<u32> {
        let numbered = || self.job.ranks_on(gpu).filter(|rank| rank.identity().rank.is_some());
        let longest = numbered().max_by(|a, b| a.seconds().total_cmp(&b.seconds()));
        let of_launch = numbered().filter(|rank| {
            longest.is_some_and(|longest| longest.identity().launch == rank.identity().launch)
        });
        of_launch.filter_map(|rank| rank.identity().rank).collect()
    }

    /// `rank 6`, where the GPU has ranks.
    fn rank_name(&self, gpu: &JobGpu) -> Option<String> {
        let ranks: Vec<String> = self.ranks(gpu).iter().map(u32::to_string).collect();
        let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
        (!ranks.is_empty()).then(|| format!("{noun} {}", human::list(ranks, 4)))
    }

    /// `GPU 2 on gpu18 (rank 6)`
    fn name(&self, gpu: &JobGpu) -> String {
        let ranks = self.rank_name(gpu).map(|ranks| format!(" ({ranks})"));
        format!("{}{}", gpu.name(), ranks.unwrap_or_default())
    }

    fn names(&self, gpus: &[Gpu]) -> String {
        let named = gpus
            .iter()
            .enumerate()
            .map(|(place, gpu)| if place < 3 { self.name(gpu) } else { String::new() });
        human::list(named.collect(), 3)
    }

    /// The user's step when nodes are at fault.
    fn avoid(&self, nodes: impl Iterator<Item = &'a String>) -> String {
        let mut nodes: Vec<&str> = nodes.map(String::as_str).collect();
        nodes.sort_by(|a, b| natord::compare(a, b));
        nodes.dedup();
        let contact = self.advice.contact();
        if self.job.info.origin == model::Origin::Hooks {
            format!("Resubmit with --exclude={} and send this report to {contact}", nodes.join(","))
        } else {
            format!("Use another GPU and send this report to {contact}")
        }
    }

    /// A fault of the nodes that hold these GPUs. `admin_step` is completed by where they are.
    fn node_fault(
        &self,
        code: Code,
        gpus: &[Gpu<'a>],
        headline: String,
        message: String,
        admin_step: &str,
    ) -> Finding {
        let places = gpus.iter().map(|gpu| {
            let identity = gpu.identity();
            let details = [("PCI", &identity.pci_address), ("serial", &identity.serial)];
            let details =
                details.into_iter().filter_map(|(what, value)| Some(format!(", {what} {}", value.as_ref()?)));
            format!("{}{}", gpu.name(), details.collect::<String>())
        });
        let action = self.avoid(gpus.iter().map(|gpu| &gpu.gpu.node));
        Finding {
            admin_action: Some(format!("{admin_step} {}", human::list(places.collect(), 3))),
            ..Finding::new(code, Severity::Fault, Owner::Node, headline, message, action).on(gpus)
        }
    }

    fn has_note(&self, code: NoteCode) -> bool {
        self.job.nodes.iter().any(|node| node.notes.iter().any(|note| note.code == code))
    }

    fn reason_not_to_judge(&self) -> Option<String> {
        let is_measured = if self.job.gpus.is_empty() {
            self.covered(self.job.metrics.get(metrics::CPU_TIME)).is_some()
        } else {
            self.gpus().any(|gpu| self.busy(&gpu).is_some())
        };
        let (here, expected) = (self.job.nodes.len(), self.job.info.nodes_expected as usize);
        if self.has_note(NoteCode::TasksElsewhere) {
            Some("the tasks that srun started were not measured".to_owned())
        } else if self.job.info.step.is_some() && here < expected {
            Some(format!("this report has only {here} of the step's {expected} nodes"))
        } else if self.job.elapsed_seconds < self.min_seconds() {
            Some(format!(
                "a run of under {} is too short to judge",
                humantime::format_duration(self.advice.min_runtime)
            ))
        } else if !is_measured {
            Some(format!(
                "too little of its {} use was measured",
                if self.job.gpus.is_empty() { "CPU" } else { "GPU" }
            ))
        } else if self.gpus().any(|gpu| gpu.record.gpu.has_event(EventKind::Lost)) {
            Some("the loss of a GPU explains any idle or waiting ones".to_owned())
        } else if self.has_note(NoteCode::GpuMapping) {
            Some("the GPUs measured may not be the job's".to_owned())
        } else if foreign::may_explain_waiting(self) {
            Some("others' use of its GPUs may have slowed it".to_owned())
        } else {
            None
        }
    }

    fn findings(&self) -> Vec<Finding> {
        let mut findings: Vec<Finding> = [
            hardware::lost,
            hardware::errors,
            hardware::application_errors,
            host::out_of_memory,
            limits::timeout,
            data::mapping,
            foreign::find,
            data::incomplete,
        ]
        .into_iter()
        .filter_map(|rule| rule(self))
        .collect();
        let throttled = throttling::faults(self);
        if self.reason_not_to_judge().is_none() {
            findings.extend(self.advice_given(throttled));
        } else {
            findings.extend(throttled);
        }
        // Timers are the program's own, and need no GPU or CPU figures behind them.
        if self.job.elapsed_seconds >= self.min_seconds() && !foreign::may_explain_waiting(self) {
            findings.extend(regions::slow_region(self, &findings));
        }
        findings
    }

    fn advice_given(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        let stall = stall::find(self, &findings);
        // The odd one out of a stall only looks idle, and its peers only look shallow.
        let odd_ones = stall.iter().flat_map(|stall| stall.gpus.clone()).collect::<Vec<_>>();
        let straggler = straggler::find(self, &mut findings).filter(|_| odd_ones.is_empty());
        if straggler.is_none() && odd_ones.is_empty() && !throttling::may_explain_waiting(self, &findings) {
            findings.extend(
                [efficiency::low_use, efficiency::shallow_use, efficiency::oversized, host::cpu_bound]
                    .into_iter()
                    .filter_map(|rule| rule(self)),
            );
        }
        findings.extend(efficiency::idle_gpus(self, &odd_ones));
        findings.extend([stall, straggler].into_iter().flatten());
        if findings.iter().all(|finding| finding.code != Code::PowerCapped) {
            findings.extend(throttling::routine_capping(self));
        }
        findings.extend(
            [efficiency::idle_phase, host::low_cpu_use, host::memory_overrequest]
                .into_iter()
                .filter_map(|rule| rule(self)),
        );
        // One step's length does not show how long its job needs.
        findings.extend(limits::overrequest(self).filter(|_| self.job.info.step.is_none()));
        findings
    }
}

/// Fills in the job's findings, most serious first, and its cost.
pub fn judge(job: &mut Job, advice: &Advice, tariff: &Tariff) {
    job.forget_figures_refuted_by_oom();
    let case = Case { job, advice };
    let mut findings = case.findings();
    findings.retain(|finding| !advice.disabled.contains(&finding.code));
    for finding in &mut findings {
        if finding.ranks.is_empty() {
            finding.ranks =
                finding.gpus.iter().flat_map(|position| case.ranks(&job.gpus[*position])).collect();
        }
        finding.ranks.sort_unstable();
        finding.ranks.dedup();
        finding.link = advice.link.as_ref().map(|link| link.replace("{code}", &finding.code.name()));
        finding.caused_by.take_if(|cause| advice.disabled.contains(cause));
    }
    // An effect follows its cause.
    findings
        .sort_by_key(|finding| (finding.severity, finding.caused_by.unwrap_or(finding.code), finding.code));
    (job.not_judged, job.findings) = (case.reason_not_to_judge(), findings);
    job.apply_tariff(tariff);
}
