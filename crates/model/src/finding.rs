//! What a report says about a job: one fault, warning or note. The `analysis` crate makes findings,
//! and the `report` crate puts them into words.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::evidence::{Evidence, Meanwhile};

/// The stable name of a kind of finding. Among findings of one severity, those before `PossibleStall` come
/// first, in this order. For the rest, it only breaks ties in the time lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    GpuLost,
    HardwareErrors,
    ThermalThrottled,
    PowerCapped,
    OutOfMemory,
    Timeout,
    ApplicationError,
    Failed,
    GpuMapping,
    ForeignProcess,
    PossibleStall,
    WaitingForPeer,
    IdleGpu,
    Straggler,
    SlowRegion,
    CpuBound,
    LowGpuUse,
    IdlePhase,
    IdleGap,
    PeriodicPause,
    Slowdown,
    UnevenGpus,
    GpuMemoryGrowing,
    GpuMemoryFull,
    ShallowGpuUse,
    LowCpuUse,
    OversizedGpu,
    MemoryOverrequest,
    TimeOverrequest,
    IncompleteData,
}

impl Code {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Fault,
    Warning,
    Note,
}

/// Whose problem a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Job,
    Node,
    /// It is routine, or the figures cannot tell.
    Neither,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub owner: Owner,
    pub evidence: Evidence,
    /// The GPU time that it accounts for.
    pub lost_gpu_seconds: Option<f64>,
    /// What the job did on its hosts while that time was lost.
    pub meanwhile: Option<Meanwhile>,
    /// The GPUs that it is about, as positions in the job's `gpus`. Empty for the whole job.
    pub gpus: Vec<usize>,
    /// The ranks on those GPUs.
    pub ranks: Vec<u32>,
    /// The finding that explains this one, and supplies its headline and next steps.
    pub cause: Option<Box<Finding>>,
    /// The code of the first cause. The two are shown as one verdict.
    pub caused_by: Option<Code>,
    /// The site's page about this code.
    pub link: Option<String>,
}

impl Finding {
    /// Says which GPUs the finding is about.
    pub fn on(self, gpus: &[impl Copy + Into<usize>]) -> Self {
        Self { gpus: gpus.iter().map(|gpu| (*gpu).into()).collect(), ..self }
    }

    /// The code of its first cause, or its own if it has none. The findings of one verdict share it.
    pub fn verdict_code(&self) -> Code {
        self.caused_by.unwrap_or(self.code)
    }

    /// The instrumented region that it is about.
    pub fn region(&self) -> Option<&str> {
        if let Evidence::SlowRegion(slow) = &self.evidence { Some(&slow.region) } else { None }
    }
}

/// Why a job gets no advice. Its hardware events are still reported.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NotJudged {
    TasksElsewhere,
    StepNodesMissing,
    ShorterThan(Duration),
    PoorlyCovered,
    GpuLost,
    GpuMapping,
    Contended,
}
