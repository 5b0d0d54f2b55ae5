//! What the next run of the same jobs needs. One request serves all of them, so the largest decides.

use model::evidence::Evidence;
use model::{Advice, Code, Job, JobState, Origin, Owner, Severity, Vendor};

use crate::measure;

/// The highest values among the jobs.
#[derive(Clone, Copy, Default)]
pub struct Need {
    pub used: Option<f64>,
    pub limit: Option<f64>,
    /// A limit at which a job was killed.
    pub exceeded: Option<f64>,
}

/// The peak on the fullest GPU, and the memory of the smallest.
#[derive(Clone, Copy)]
pub struct GpuNeed {
    pub peak_bytes: f64,
    pub total_bytes: f64,
    pub vendor: Vendor,
}

/// What is unknown is left out.
#[derive(Default)]
pub struct Requests {
    pub seconds: Need,
    /// On one node.
    pub memory_bytes: Need,
    /// Set only if every job had whole GPUs.
    pub gpu: Option<GpuNeed>,
}

/// What the jobs used, and each reason to doubt that it is all that they need.
#[derive(Default)]
pub(super) struct Usage {
    requests: Requests,
    has_unfinished_job: bool,
    has_job_outside_scheduler: bool,
    /// Until the scheduler has said how a job ended, it may have been by its time limit.
    has_unknown_ending: bool,
    /// How long the longest attempt ran that was cut short. It needed more, by an unknown amount.
    cut_short_seconds: Option<f64>,
    has_unknown_memory: bool,
    has_unknown_gpu: bool,
    /// Whether any job ran to its end, and long enough for its peaks to have been seen.
    has_judged_job: bool,
}

fn raise(most: &mut Option<f64>, value: Option<f64>) {
    *most = most.iter().copied().chain(value).reduce(f64::max);
}

impl Usage {
    /// Adds an attempt. One that is not the job's last was cut short.
    pub fn add(&mut self, job: &Job, is_last: bool, advice: &Advice) {
        let Requests { seconds, memory_bytes, gpu } = &mut self.requests;
        let state = job.outcome();
        self.has_unfinished_job |= !state.is_over();
        self.has_job_outside_scheduler |= job.info.origin != Origin::Hooks;
        self.has_unknown_ending |= state == JobState::Ended;

        // More time mends neither a hang nor a node's fault.
        let has_node_fault = job.findings.iter().any(|finding| finding.owner == Owner::Node);
        for finding in job.findings.iter().filter(|finding| finding.caused_by.is_none()) {
            match &finding.evidence {
                Evidence::Timeout(timeout) if !has_node_fault => {
                    raise(&mut seconds.exceeded, timeout.limit_seconds.or(Some(timeout.elapsed_seconds)));
                }
                Evidence::OutOfMemory(memory) => raise(&mut memory_bytes.exceeded, memory.limit_bytes),
                _ => {}
            }
        }
        let is_whole = is_last && matches!(state, JobState::Completed | JobState::Ended);
        let has_hung =
            job.findings.iter().any(|one| one.code == Code::PossibleStall && one.severity != Severity::Note);
        raise(&mut seconds.used, (is_whole && !has_node_fault).then(|| job.whole_seconds()));
        raise(&mut self.cut_short_seconds, (!is_whole && !has_hung).then(|| job.whole_seconds()));
        raise(&mut seconds.limit, job.time_limit_seconds.map(|limit| limit as f64));
        let limits = job.nodes.iter().filter_map(|node| node.memory_limit_bytes);
        raise(&mut memory_bytes.limit, limits.max().map(|limit| limit as f64));
        self.has_judged_job |= is_whole && job.not_judged.is_none();

        // A brief job has few readings, and says nothing against what the others showed.
        let must_be_known = job.whole_seconds() >= advice.min_runtime.as_secs_f64();
        let memory = measure::HOST_MEMORY.of(job, advice);
        self.has_unknown_memory |= (must_be_known && memory.is_none())
            || (job.ran_out_of_memory() && memory_bytes.exceeded.is_none());
        raise(&mut memory_bytes.used, memory);

        let sizes = job.gpus.iter().map(|gpu| gpu.identity().memory_total_bytes.filter(|_| gpu.is_whole()));
        // A GPU that did no work shows nothing of what the work needs.
        let has_worked = measure::BUSY.of(job, advice) > Some(advice.idle_gpu_busy);
        match measure::GPU_MEMORY.of(job, advice).filter(|_| has_worked).zip(sizes.min().flatten()) {
            Some((peak_bytes, total_bytes)) => {
                let vendor = job.gpus[0].identity().vendor;
                let need = gpu.get_or_insert(GpuNeed { peak_bytes, total_bytes: f64::MAX, vendor });
                need.peak_bytes = need.peak_bytes.max(peak_bytes);
                need.total_bytes = need.total_bytes.min(total_bytes as f64);
            }
            None => self.has_unknown_gpu |= must_be_known,
        }
    }

    pub fn requests(self, advice: &Advice) -> Requests {
        if self.has_unfinished_job || self.has_job_outside_scheduler {
            return Requests::default();
        }
        let Requests { mut seconds, mut memory_bytes, mut gpu } = self.requests;
        let is_off = |code| advice.disabled.contains(&code);
        let needs_more = self.cut_short_seconds > seconds.used;
        seconds.used.take_if(|_| self.has_unknown_ending || needs_more || is_off(Code::TimeOverrequest));
        memory_bytes
            .used
            .take_if(|_| self.has_unknown_memory || !self.has_judged_job || is_off(Code::MemoryOverrequest));
        gpu.take_if(|_| self.has_unknown_gpu || !self.has_judged_job || is_off(Code::OversizedGpu));
        Requests { seconds, memory_bytes, gpu }
    }
}
