//! What a report says about a job: one fault, warning or note.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// In order of seriousness within a severity.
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
    GpuMapping,
    ForeignProcess,
    PossibleStall,
    IdleGpu,
    Straggler,
    SlowRegion,
    CpuBound,
    LowGpuUse,
    IdlePhase,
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

/// Whose problem it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Job,
    Node,
    /// Routine, or not to be told from here.
    Neither,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub owner: Owner,
    /// One line, fit to be the report's verdict.
    pub headline: String,
    /// The evidence in words.
    pub message: String,
    /// The evidence for programs, in base units.
    pub evidence: BTreeMap<&'static str, f64>,
    /// The user's next step.
    pub action: String,
    pub admin_action: Option<String>,
    /// Another finding of which this is the effect. The two are one verdict.
    pub caused_by: Option<Code>,
    /// Positions in the job's `gpus`.
    pub gpus: Vec<usize>,
    /// The ranks on those GPUs.
    pub ranks: Vec<u32>,
    /// The instrumented region that it is about.
    pub region: Option<String>,
    pub link: Option<String>,
}

impl Finding {
    /// The words that open its verdict.
    pub fn banner(&self) -> &'static str {
        match (self.owner, self.severity) {
            (Owner::Node, _) => "NODE FAULT",
            (Owner::Job, Severity::Fault) => "JOB FAULT",
            (Owner::Job, Severity::Warning) => "JOB ISSUE",
            (Owner::Job, Severity::Note) => "TIP",
            (Owner::Neither, Severity::Note) => "NOTE",
            (Owner::Neither, _) => "WARNING",
        }
    }

    pub fn new(
        code: Code,
        severity: Severity,
        owner: Owner,
        headline: String,
        message: String,
        action: String,
    ) -> Self {
        let (evidence, gpus, ranks) = Default::default();
        Self {
            code,
            severity,
            owner,
            headline,
            message,
            evidence,
            action,
            admin_action: None,
            caused_by: None,
            gpus,
            ranks,
            region: None,
            link: None,
        }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Option<f64>>) -> Self {
        self.evidence.extend(value.into().map(|value| (name, value)));
        self
    }

    pub fn on(mut self, gpus: &[impl Copy + Into<usize>]) -> Self {
        self.gpus = gpus.iter().map(|gpu| (*gpu).into()).collect();
        self
    }
}
